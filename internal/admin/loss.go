package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// Loss is what keeps workers from starting until an operator accepts it.
type Loss struct {
	// Store says that the store is not the one that the consumer has used.
	Store bool `json:"store_lost"`
	// Lapse says that deliveries were left unacked for longer than tokens are kept.
	Lapse bool `json:"lapsed"`
	// Details says in words what is gone and what can follow.
	Details []string `json:"details"`
}

// None reports whether there is nothing to accept.
func (l Loss) None() bool { return !l.Store && !l.Lapse }

// Loss finds out what the consumer has lost.
func (c *Consumer) Loss(ctx context.Context) (Loss, error) {
	source, err := c.source(ctx)
	if err != nil {
		return Loss{}, err
	}
	inbox, err := c.inbox(ctx)
	if err != nil {
		return Loss{}, err
	}
	loss := Loss{Details: []string{}}
	if loss.Store, err = c.storeLost(ctx); err != nil {
		return Loss{}, err
	}
	if loss.Store {
		loss.Details = append(loss.Details,
			"The store is not the one that this consumer has used: it has lost its data, or --store names another.",
			"Gone with the data are the entities, the timers, emitted messages not yet published, and the tokens. "+
				"Unacked deliveries and producers' duplicates can therefore take effect a second time.",
			"Dead letters and the position in the stream are kept.")
	}
	idle, retention, err := c.lapse(ctx, source, inbox)
	if loss.Lapse = idle > 0; loss.Lapse {
		loss.Details = append(loss.Details, fmt.Sprintf(
			"Deliveries were left unacked, and no worker has run or the consumer has been paused for %v, longer than tokens are kept (%v). "+
				"Those that had been committed will take effect a second time.", idle.Round(time.Second), retention))
		if source != nil && source.NumAckPending > 0 {
			loss.Details = append(loss.Details, fmt.Sprintf("Unacked: %s of stream %s, between sequences %d and %d.",
				Count(source.NumAckPending, "message"), source.Stream, source.AckFloor.Stream+1, source.Delivered.Stream))
		}
	}
	return loss, err
}

// Accept lets workers start in spite of a loss.
func (c *Consumer) Accept(ctx context.Context, loss Loss) error {
	if loss.Store {
		if err := c.own.ForgetStoreID(ctx); err != nil {
			return fmt.Errorf("forget the store's id: %w", err)
		}
	}
	if loss.Lapse {
		return c.registry.AcceptLapse(ctx)
	}
	return nil
}

func (c *Consumer) storeLost(ctx context.Context) (bool, error) {
	id, err := c.own.StoreID(ctx)
	if err != nil || id == 0 {
		return false, err
	}
	switch err := c.backend.Verify(ctx, store.Scope{Name: c.name, StoreID: id}); {
	case errors.Is(err, store.ErrForgot):
		return true, nil
	case err == nil, errors.Is(err, store.ErrDeposed): // the epoch is an ordered worker's affair
		return false, nil
	default:
		return false, fmt.Errorf("check the store's id: %w", err)
	}
}

// lapse returns for how long no worker has run and for how long tokens were kept, if a
// worker would refuse to start because of that.
func (c *Consumer) lapse(ctx context.Context, source, inbox *jetstream.ConsumerInfo) (idle, retention time.Duration, err error) {
	stream, err := c.stream(ctx, c.binding.Stream)
	if stream == nil {
		return 0, 0, err
	}
	if source == nil {
		source = &jetstream.ConsumerInfo{}
	}
	progress, now, err := c.registry.Progress(ctx)
	if err != nil || !progress.Lapsed(now, stream.Created, registry.WithInbox(source, inbox)) {
		return 0, 0, err
	}
	return now.Sub(progress.Seen), progress.Retention, nil
}
