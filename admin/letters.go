package admin

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// Letter is a dead letter: a message or a timer that has failed for good.
type Letter struct {
	ID        idgen.ID  `json:"id"`
	Time      time.Time `json:"time"`
	Consumer  string    `json:"consumer"`
	Key       string    `json:"key"`
	MessageID string    `json:"message_id"`
	Stamp     idgen.ID  `json:"stamp"`
	Error     string    `json:"error"`
	Cause     string    `json:"cause"` // the ID of its Cause
	Attempts  int       `json:"attempts"`
	Build     string    `json:"build"`
	Subject   string    `json:"subject"`
	Timer     string    `json:"timer,omitempty"`
	Blocking  bool      `json:"blocking"`  // its key waits until it is redriven or discarded
	ReusedID  bool      `json:"reused_id"` // see Filter.SkipReusedIDs
	Position  Position  `json:"position"`

	// Header and Content are the message. Only [Consumer.Letter] returns them; lists leave them out.
	Header nats.Header `json:"header,omitempty"`
	Content

	seq uint64 // in onceflow's own stream
	// These two are there only while it is being visited.
	data   []byte
	header nats.Header
}

// Position is where a message was stored.
type Position struct {
	Stream   string    `json:"stream"`
	Sequence uint64    `json:"sequence"`
	Stored   time.Time `json:"stored"`
}

func newLetter(l ownmsg.Letter) *Letter {
	return &Letter{
		ID: l.ID, Time: l.Time, Consumer: l.Consumer, Key: l.Key, MessageID: l.MessageID, Stamp: l.Stamp,
		Error: l.Error, Cause: causeID(patternOf(l.Error)), Attempts: l.Attempts, Build: l.Build,
		Subject: l.Subject, Timer: l.Timer, Blocking: l.Blocking, ReusedID: l.ReusedID,
		Position: Position{Stream: l.Stream, Sequence: l.Sequence, Stored: l.Stored},
		seq:      l.Seq, data: l.Data, header: l.Header,
	}
}

// Letters yields the dead letters that the filter chooses, in stream order, in bounded memory.
func (c *Consumer) Letters(ctx context.Context, f Filter) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		s, err := c.Select(ctx, f)
		if err != nil {
			yield(Letter{}, err)
			return
		}
		s.Letters(ctx)(yield)
	}
}

func (c *Consumer) collect(ctx context.Context, keep func(*Letter) bool) ([]Letter, error) {
	letters := []Letter{}
	err := c.scan(ctx, func(l *Letter) bool {
		if keep(l) {
			l.data, l.header = nil, nil
			letters = append(letters, *l)
		}
		return true
	})
	return letters, err
}

// Letter returns one dead letter with its message.
func (c *Consumer) Letter(ctx context.Context, id idgen.ID) (Letter, error) {
	var found *Letter
	err := c.scan(ctx, func(l *Letter) bool {
		if l.ID == id {
			found = l
		}
		return found == nil
	})
	if err != nil {
		return Letter{}, err
	}
	if found == nil {
		return Letter{}, c.noLetter(id)
	}
	stored, err := c.reread(ctx, found)
	if errors.Is(err, errGone) {
		return Letter{}, c.noLetter(id)
	}
	if err == nil {
		stored, err = c.own.Fill(ctx, stored)
	}
	whole := newLetter(stored)
	whole.Header, whole.Content = stored.Header, newContent(stored.Data)
	return *whole, err
}

func (c *Consumer) noLetter(id idgen.ID) error {
	return notFound("consumer %s has no dead letter %s; it may have been redriven or discarded", c.name, id)
}
