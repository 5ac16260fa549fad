package message

import (
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/format/partition"
)

// Replay is the messages that are handled again after a store has gone back in time. It is
// stored as JSON.
type Replay struct {
	// Loss names what the store has lost, by the time of the last call.
	Loss time.Time `json:"loss"`
	// Mute drops the emits of the messages that JetStream had acked, and of the timers that had fired.
	Mute bool `json:"mute"`
	// Acked has a span of the source, and one of the inbox.
	Acked [2]Span `json:"acked"`
	// Fired is the time up to which timers had been fired.
	Fired time.Time `json:"fired,omitzero"`
	// CaughtUp says that newer messages and timers no longer wait for the source's span.
	CaughtUp bool `json:"caught_up,omitempty"`
	// Lifts is the keys that were erased, and are in use again. They are about no message after Last.
	Lifts []Lift `json:"lifts,omitempty"`
	Last  uint64 `json:"last,omitempty"`
}

// Lift is the messages of a key that had been stored when its tombstone was lifted.
type Lift struct {
	Key    []byte    `json:"key"`
	Stored time.Time `json:"stored"`
}

// Erased reports whether the message at a position is older than the lift of its key's tombstone.
func (r *Replay) Erased(key string, p Position) bool {
	return p.Sequence <= r.Last && p.Stream == r.Acked[0].Stream && slices.ContainsFunc(r.Lifts, func(l Lift) bool {
		return string(l.Key) == key && !p.Stored.After(l.Stored)
	})
}

// Span is the messages of a stream up to a sequence, stored no later than Stored, but for some.
type Span struct {
	Stream string    `json:"stream"`
	Until  uint64    `json:"until"`
	Stored time.Time `json:"stored"`
	Except []uint64  `json:"except,omitempty"` // in rising order
	Dead   []uint64  `json:"dead,omitempty"`   // those of Except that had become dead letters, likewise
	// Shares is what some partitions had acked beyond that.
	Shares []ShareSpan `json:"shares,omitempty"`
}

// ShareSpan is the messages of some partitions up to a sequence, but for some.
type ShareSpan struct {
	Set    partition.Set `json:"partitions"`
	Until  uint64        `json:"until"`
	Except []uint64      `json:"except,omitempty"` // in rising order
}

// Last returns the span's last sequence in any partition.
func (s *Span) Last() uint64 {
	last := s.Until
	for _, share := range s.Shares {
		last = max(last, share.Until)
	}
	return last
}

func (s *Span) covers(p Position) bool {
	has := func(sequences []uint64) bool {
		_, found := slices.BinarySearch(sequences, p.Sequence)
		return found
	}
	return p.Sequence <= s.Until && !has(s.Except) || !has(s.Dead) && slices.ContainsFunc(s.Shares, func(share ShareSpan) bool {
		return p.Sequence <= share.Until && !has(share.Except) && share.Set.Takes(p.Subject, p.Key)
	})
}

// Awaited returns the source's last sequence that newer messages wait for, or zero. r may be nil.
func (r *Replay) Awaited() uint64 {
	if r == nil || r.CaughtUp {
		return 0
	}
	return r.Acked[0].Last()
}

// Covers reports whether the message at a position had been acked before the replay.
func (r *Replay) Covers(p Position) bool {
	for i := range r.Acked {
		if s := &r.Acked[i]; s.Stream == p.Stream && !p.Stored.After(s.Stored) {
			return s.covers(p)
		}
	}
	return false
}

// Died reports whether the message at a position had become a dead letter before the replay.
func (r *Replay) Died(p Position) bool {
	s := &r.Acked[0]
	_, dead := slices.BinarySearch(s.Dead, p.Sequence)
	return dead && s.Stream == p.Stream && !p.Stored.After(s.Stored)
}

// Excepts reports whether the message at a position is of the source, and had not been acked.
func (r *Replay) Excepts(p Position) bool { return p.Stream == r.Acked[0].Stream && !r.Covers(p) }

// CoversTimer is Covers for a timer's firing at a position in the inbox. One that was put there
// since can be of a timer that had fired before.
func (r *Replay) CoversTimer(p Position, due time.Time) bool {
	if p.Stored.After(r.Acked[1].Stored) {
		return !due.After(r.Fired)
	}
	return r.Covers(p)
}

// Position is where a message is stored.
type Position struct {
	Stream   string
	Sequence uint64
	Stored   time.Time
	// Subject and Key say which partition it is in.
	Subject, Key string
}

// Position returns the message's position.
func (m *Meta) Position() Position { return Position{m.Stream, m.Sequence, m.Stored, m.Subject, m.Key} }
