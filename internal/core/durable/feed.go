package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
)

// ErrChanged means that a durable consumer or its stream is no longer what a Feed was opened
// on. Acks for what it has delivered could now settle other messages.
var ErrChanged = errors.New("a stream or durable consumer has changed")

// Feed is a durable consumer that is ready to be read. It is safe for concurrent use.
type Feed struct {
	Spec
	Opened *jetstream.ConsumerInfo
	// Rewound is the Track's Rewind that was carried out when it was opened.
	Rewound uint64

	broker broker.Broker

	mu      sync.Mutex
	stream  *jetstream.StreamInfo   // as of the last look
	durable *jetstream.ConsumerInfo // likewise
	tip     Position                // the furthest that the stream has been seen to reach
	gone    Position
	// paused is the tip, of those since the last look, after which nothing was stored for longest.
	// Had the stream lost its tail in that pause and grown again, no later tip would show it.
	paused Position
	pause  time.Duration
}

// Latest returns the durable consumer as it was at the last look. It must not be changed.
func (f *Feed) Latest() *jetstream.ConsumerInfo {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.durable
}

// AcksAll reports whether an ack settles all earlier messages too.
func (f *Feed) AcksAll() bool { return cumulative(f.Opened.Config) }

// Gone returns a position that the stream had reached and has lost, for the next Plan, or zero.
func (f *Feed) Gone() Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.gone
}

func (f *Feed) lose(p Position) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gone = p
	return f.changed("has lost its last messages")
}

// Saw takes note of a delivery's position.
func (f *Feed) Saw(p Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.Sequence <= f.tip.Sequence {
		return
	}
	if pause := p.Stored.Sub(f.tip.Stored); pause > f.pause && f.tip != tip(f.stream) {
		f.paused, f.pause = f.tip, pause
	}
	f.tip = p
}

func (f *Feed) changed(how string) error {
	return fmt.Errorf("%w: stream %s or its durable consumer %s %s", ErrChanged, f.Stream, f.Name, how)
}

// Look asks the server about the feed, and fails with ErrChanged unless its answers can be
// believed. With a track, the view is one that Track.Observe can take.
func (f *Feed) Look(ctx context.Context, t *Track) (View, error) { return f.look(ctx, t) }

// look is also given other positions that the stream has reached.
func (f *Feed) look(ctx context.Context, t *Track, others ...Position) (v View, err error) {
	f.mu.Lock()
	before, paused := f.stream, f.paused
	reached := append([]Position{tip(before), f.tip, paused}, others...)
	f.mu.Unlock()
	v.Before = before
	if v.Durable, err = f.broker.Consumer(ctx, f.Stream, f.Name); err == nil {
		v.Stream, err = f.broker.Stream(ctx, f.Stream)
	}
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrStreamNotFound):
		return v, f.changed("was deleted")
	case err != nil:
		return v, err
	case !v.Durable.Created.Equal(f.Opened.Created), !v.Stream.Created.Equal(before.Created), t != nil && !t.Stream.Equal(before.Created):
		return v, f.changed("was deleted and created again")
	case ahead(v.Durable, v.Stream):
		return v, f.lose(reached[1])
	case t != nil && t.Rewind != 0:
		return v, f.changed("is to be rewound")
	}
	for _, found := range f.faults(v.Durable.Config) {
		return v, f.changed("has been given " + found.Setting)
	}

	if t != nil {
		reached = append(reached, t.tip())
		if v.Uncounted, err = t.Recount(ctx, f.broker, v.Durable, before.State.LastSeq); err != nil {
			return v, err
		}
	}
	for _, p := range slices.Compact(reached) {
		lost, err := lostTail(ctx, f.broker, v.Stream, p)
		if lost {
			err = f.lose(p)
		}
		if err != nil {
			return v, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stream, f.durable = v.Stream, new(*v.Durable)
	if f.paused == paused {
		f.paused, f.pause = Position{}, 0
	}
	if v.Stream.State.LastSeq > f.tip.Sequence {
		f.tip = tip(v.Stream)
	}
	return v, nil
}
