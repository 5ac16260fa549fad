package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// Errors of Copy, Export and Import, which have then changed nothing.
var (
	// ErrRunning means that workers are running, and the consumer is not paused.
	ErrRunning = errors.New("workers are running")
	// ErrOccupied means that the store to be written has data that the consumer's must not be mixed with.
	ErrOccupied = errors.New("the store is in use")
)

// Transfer is the settings of Copy, Export and Import. Any of them may be left out.
type Transfer struct {
	// Confirm is called by Copy and Import before they change anything, and an error stops them.
	// The warnings, if there are any, say what else they would do or what may follow.
	Confirm func(ctx context.Context, warnings []string) error
	// Progress is called after each batch of records.
	Progress func(Totals)
}

func (t Transfer) confirm(ctx context.Context, warnings []string) error {
	if t.Confirm == nil {
		return nil
	}
	return t.Confirm(ctx, warnings)
}

// Transferred is the result of Copy, Export or Import.
type Transferred struct {
	Consumer string `json:"consumer"`
	Totals
	// Already says that an earlier call had done the work, so the Totals are zero.
	Already bool `json:"already_done"`
	// LeftOut says in words what else the store holds that Copy and Export do not take: producers.
	LeftOut []string `json:"left_out,omitempty"`
}

// Totals counts what has been transferred. Parked events are part of their entities.
type Totals struct {
	Entities int `json:"entities"`
	// Tokens includes those of the store's other consumers and of package idem, since a token does
	// not say whose it is.
	Tokens int `json:"tokens"`
	// Timers includes the deadlines of parked events.
	Timers int `json:"timers"`
	Emits  int `json:"unsent_emits"`
}

// add counts a batch, and reports the progress.
func (t *Totals) add(b *store.Batch, settings Transfer) {
	for i := range b.Records {
		r := &b.Records[i]
		if r.Entity != nil {
			t.Entities++
		}
		t.Tokens, t.Timers = t.Tokens+len(r.Tokens), t.Timers+len(r.SetTimers)
	}
	for _, p := range b.Parcels {
		t.Emits += p.Entries
	}
	if settings.Progress != nil {
		settings.Progress(*t)
	}
}

// feeds returns those of the consumer's two durable consumers that exist.
func (c *Consumer) feeds(ctx context.Context) (feeds []*jetstream.ConsumerInfo, err error) {
	for _, find := range []func(context.Context) (*jetstream.ConsumerInfo, error){c.source, c.inbox} {
		feed, err := find(ctx)
		if err != nil {
			return nil, err
		}
		if feed != nil {
			feeds = append(feeds, feed)
		}
	}
	return feeds, nil
}

// Paused reports whether the consumer is paused.
func (c *Consumer) Paused(ctx context.Context) (bool, error) {
	feeds, err := c.feeds(ctx)
	paused := len(feeds) > 0
	for _, feed := range feeds {
		paused = paused && feed.Paused
	}
	return paused, err
}

// drainPatience is how long the workers of a paused consumer get to finish what they hold.
const drainPatience = 5 * time.Second

// awaitIdle fails with ErrRunning unless a store's workers are gone or, during a pause, at rest. The
// heartbeat of one that was killed is left behind, so it watches whether each goes on.
func awaitIdle(ctx context.Context, r registry.Registry, paused bool) error {
	first := map[string]time.Time{}
	for began := time.Now(); ; {
		workers, err := r.Workers(ctx)
		if err != nil {
			return err
		}
		now, err := r.Now(ctx)
		if err != nil {
			return err
		}
		idle := true
		for _, w := range workers {
			if now.Sub(w.Seen) >= registry.SeenSlack || paused && w.InFlight <= w.HeldBack {
				continue
			}
			idle = false
			switch seen, known := first[w.ID]; {
			case !known:
				first[w.ID] = w.Seen
			case !paused && w.Seen.After(seen):
				return fmt.Errorf("%w, such as the one on %s (pid %d)", ErrRunning, w.Host, w.PID)
			case time.Since(began) > drainPatience:
				return fmt.Errorf("%w: the one on %s (pid %d) still has messages in flight", ErrRunning, w.Host, w.PID)
			}
		}
		if idle || !host.Sleep(ctx, host.Real, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
}
