// Package natsmodel is JetStream in a simulation: a Server, and a Conn that is a broker.Broker.
//
// It has what onceflow uses and what can hurt it, and nothing else: streams that keep their
// messages until told otherwise, and pull consumers with explicit acks. The package's test
// compares it with a real server. The methods of Server, Stream and Durable act at once, as an
// administrator or a misfortune on the server would.
package natsmodel

import (
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
)

// Server is a NATS server, or a cluster of them.
type Server struct {
	Info broker.Server
	// Watcher may be nil.
	Watcher Watcher
	// ReplicaLag is the most messages by which the replica of a Skim is behind.
	ReplicaLag int

	loop    *loop.Loop
	streams []*Stream
	conns   []*Conn

	skew            time.Duration // of its clock
	lastReading     time.Time
	leaderlessUntil time.Duration
	deliveries      []delivery // all that were ever made; their reply subjects end in the index
}

// Watcher hears what happens on a server.
type Watcher interface {
	// Stored is given a message that a client has published, and how long it was on its way.
	Stored(s *Stream, m *Message, heldUp time.Duration)
	// Dropped is given a message that is not stored, although those after it on its connection may be.
	// Its sender is not told.
	Dropped(m *Message)
	Delivered(s *Stream, d *Durable, m *Message)
	// Acked is given a message that an ack has settled, the one whose delivery the ack was for,
	// and when the ack was sent.
	Acked(s *Stream, d *Durable, m, meant *Message, sent time.Duration)
	// Name names a message in the trace.
	Name(m *Message) string
}

// NewServer returns a server with no streams.
func NewServer(l *loop.Loop, info broker.Server) *Server { return &Server{Info: info, loop: l} }

// Clock returns the server's time.
func (s *Server) Clock() time.Time { return loop.Epoch.Add(s.loop.Now() + s.skew) }

// now never gives the same reading twice in a row, as a clock of nanoseconds would not.
func (s *Server) now() time.Time {
	now := s.Clock()
	if !now.After(s.lastReading) {
		now = s.lastReading.Add(1)
	}
	s.lastReading = now
	return now
}

// StepClock sets the server's clock forward or back.
func (s *Server) StepClock(by time.Duration) {
	s.skew, s.lastReading = s.skew+by, s.lastReading.Add(by)
}

// Restart closes every connection for a while. The duplicate windows then know only the messages
// that are still stored.
func (s *Server) Restart(down time.Duration) {
	for _, c := range s.conns {
		c.Drop(down)
		for _, earlier := range c.sockets {
			earlier.up.Keep(0)
		}
	}
	for _, st := range s.streams {
		st.rebuildWindow()
		for _, d := range st.durables {
			d.pulls = nil
			d.forgetCount(down)
		}
	}
}

// Elect leaves a cluster without a leader for a while. The connections stay.
func (s *Server) Elect(d time.Duration) {
	s.leaderlessUntil = max(s.leaderlessUntil, s.loop.Now()+d)
	for _, st := range s.streams {
		for _, durable := range st.durables {
			durable.endPulls(errLeaderChanged)
			durable.forgetCount(d)
		}
	}
}

func (s *Server) leaderless() bool { return s.loop.Now() < s.leaderlessUntil }

// Stream returns nil if there is none of that name.
func (s *Server) Stream(name string) *Stream {
	for _, st := range s.streams {
		if st.Config.Name == name {
			return st
		}
	}
	return nil
}

// streamOf returns nil if no stream takes the subject.
func (s *Server) streamOf(name string) *Stream {
	for _, st := range s.streams {
		if matchesAny(st.Config.Subjects, name) {
			return st
		}
	}
	return nil
}

func matchesAny(filters []string, name string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return subject.Matches(filter, name) })
}

// CreateStream returns the stream of that name, which it creates unless there is one. Of the
// settings it obeys Subjects, Duplicates (where zero is none), MaxMsgs (as with DiscardNew) and
// ConsumerLimits.MaxAckPending.
func (s *Server) CreateStream(cfg jetstream.StreamConfig) *Stream {
	if s.Stream(cfg.Name) == nil {
		s.streams = append(s.streams, &Stream{Config: cfg, server: s, created: s.now(), first: 1, seen: map[string]sighting{}, onSubject: map[string][]*Message{}})
	}
	return s.Stream(cfg.Name)
}

// DeleteStream deletes a stream with its durable consumers, and returns its messages.
func (s *Server) DeleteStream(st *Stream) []*Message {
	for len(st.durables) > 0 {
		st.durables[0].Delete()
	}
	s.streams = slices.DeleteFunc(s.streams, func(other *Stream) bool { return other == st })
	return st.Messages(1)
}

func (s *Server) name(m *Message) string {
	if s.Watcher == nil {
		return m.Subject
	}
	return s.Watcher.Name(m)
}

func refusal(status int, code jetstream.ErrorCode, description string) error {
	return &jetstream.APIError{Code: status, ErrorCode: code, Description: description}
}

// The server's refusals.
var (
	errNoSuchStream   = refusal(http.StatusNotFound, jetstream.JSErrCodeStreamNotFound, "stream not found")
	errNoSuchDurable  = refusal(http.StatusNotFound, jetstream.JSErrCodeConsumerNotFound, "consumer not found")
	errDurableExists  = refusal(http.StatusBadRequest, jetstream.JSErrCodeConsumerExists, "consumer already exists")
	errNothingToAlter = refusal(http.StatusBadRequest, jetstream.JSErrCodeConsumerDoesNotExist, "consumer does not exist")
	errUnalterable    = refusal(http.StatusInternalServerError, jetstream.JSErrCodeConsumerCreate, "the start cannot be updated")
	errNoSuchMessage  = refusal(http.StatusInternalServerError, 10057, "no message found")
	errOtherStream    = refusal(http.StatusBadRequest, 10060, "expected stream does not match")
	errOtherSequence  = refusal(http.StatusBadRequest, jetstream.JSErrCodeStreamWrongLastSequence, "wrong last sequence")
	errOtherLastID    = refusal(http.StatusBadRequest, 10070, "wrong last msg ID")
	errFull           = refusal(http.StatusServiceUnavailable, 10077, "maximum messages exceeded")
	errNoLeader       = refusal(http.StatusServiceUnavailable, 10008, "JetStream system temporarily unavailable")
)
