package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/ownership"
	"github.com/onceflow/onceflow/internal/core/relay"
	"github.com/onceflow/onceflow/internal/core/scheduler"
)

// mode is the parts in which unordered, ordered and partitioned workers differ. Beyond it, the engine
// asks only whether it has a share.
type mode interface {
	policy() scheduler.Policy
	ownership(ownership.Config) ownership.Ownership
	renewEvery(*Config) time.Duration
	// takeOver readies the durable consumer for a worker that has acquired its ownership.
	takeOver(ctx context.Context, e *env, b *binding, owner ownership.Ownership) error
	// order is the relay's Config.Order.
	order(p *pipeline) relay.Order
	// adoptOutbox is called before the first pull, and sweepOutbox again and again after it.
	adoptOutbox(ctx context.Context, r *relay.Relay) error
	sweepOutbox(ctx context.Context, r *relay.Relay) error
	// needsEveryKey reports whether nothing behind a message of unknown key is safe to handle.
	needsEveryKey() bool
}

func modeOf(cfg *Config, bid ownership.Bid) mode {
	if bid.Layout = cfg.Partitions; bid.Layout.Count > 0 {
		return partitioned{ordered{keyed: true}, bid}
	}
	if cfg.Ordered {
		return ordered{keyed: cfg.Handler.Keyed}
	}
	return unordered{}
}

type unordered struct{}

func (unordered) policy() scheduler.Policy                              { return scheduler.Unordered{} }
func (unordered) ownership(cfg ownership.Config) ownership.Ownership    { return ownership.Shared(cfg) }
func (unordered) order(*pipeline) relay.Order                           { return nil }
func (unordered) adoptOutbox(context.Context, *relay.Relay) error       { return nil }
func (unordered) sweepOutbox(ctx context.Context, r *relay.Relay) error { return r.Sweep(ctx) }
func (unordered) renewEvery(cfg *Config) time.Duration                  { return cfg.Lease / 4 }
func (unordered) needsEveryKey() bool                                   { return false }

func (unordered) takeOver(ctx context.Context, _ *env, b *binding, _ ownership.Ownership) error {
	return b.closeShares(ctx)
}

type ordered struct{ keyed bool }

func (ordered) policy() scheduler.Policy                           { return scheduler.Ordered{} }
func (ordered) ownership(cfg ownership.Config) ownership.Ownership { return ownership.Exclusive(cfg) }
func (ordered) sweepOutbox(context.Context, *relay.Relay) error    { return nil }
func (ordered) renewEvery(cfg *Config) time.Duration               { return cfg.Lease / 4 }
func (o ordered) needsEveryKey() bool                              { return o.keyed }

// takeOver rewinds to the first message that is not acked.
func (ordered) takeOver(ctx context.Context, e *env, b *binding, _ ownership.Ownership) error {
	if err := b.closeShares(ctx); err != nil {
		return err
	}
	err := e.Broker.ResetConsumer(ctx, b.source.Stream, b.source.Name, 0)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return errOldServer(e)
	case err == nil:
		return b.progress.update(ctx, durable.Sighting{}, true, noShares) // the server counts deliveries from zero again
	}
	if _, changed := b.source.Look(ctx, nil); errors.Is(changed, durable.ErrChanged) {
		return changed
	}
	return fmt.Errorf("rewind durable consumer %s: %w", b.source.Name, err)
}

func errOldServer(e *env) error {
	return fault.Refusef(fault.ErrServerRefused, "an ordered consumer needs NATS 2.14 or later, and the server is %s", e.Broker.Server().Version)
}

// adoptOutbox has the earlier owner's emits go first. A second try would count them twice.
func (ordered) adoptOutbox(ctx context.Context, r *relay.Relay) error {
	if err := r.Adopt(ctx); err != nil {
		return fmt.Errorf("%w: %w", errRestart, err)
	}
	return nil
}

func (ordered) order(p *pipeline) relay.Order { return emitOrder{p} }

// partitioned is an ordered worker that has a share of the partitions.
type partitioned struct {
	ordered
	bid ownership.Bid
}

func (partitioned) policy() scheduler.Policy                              { return scheduler.Partitioned{} }
func (partitioned) sweepOutbox(ctx context.Context, r *relay.Relay) error { return r.SweepShare(ctx) }

// A renewal also finds out who has come and gone.
func (partitioned) renewEvery(cfg *Config) time.Duration { return cfg.tick() }

func (p partitioned) ownership(cfg ownership.Config) ownership.Ownership {
	return ownership.Partitioned(cfg, p.bid)
}

func (partitioned) takeOver(ctx context.Context, e *env, b *binding, owner ownership.Ownership) error {
	return b.openShare(ctx, e, owner.Partitions())
}

// emitOrder passes on to the scheduler what an ordered relay has left to publish.
type emitOrder struct{ pipeline *pipeline }

func (o emitOrder) Adopted(keys []string) {
	o.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Unpublished(keys) })
}

func (o emitOrder) Published(keys []string) {
	o.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Published(keys) })
}

func (o emitOrder) Stuck(full func() bool) {
	o.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { s.SetObstacle(now, scheduler.OutboxFull, full()) })
}
