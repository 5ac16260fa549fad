package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/relay"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/core/scheduler"
)

// watcher notices a durable consumer that is deleted, recreated or edited, and a stream that has
// lost its tail, which a pull does not.
type watcher struct {
	*env
	pipeline *pipeline
	binding  *binding
	marks    *rollback.Writer
	world    *world

	stalled bool
}

func (w *watcher) watch(ctx context.Context) error {
	if err := w.Broker.Connected(); err != nil {
		w.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Disconnected(nil) })
		return err
	}
	ctx, cancel := w.Host.Timeout(ctx, scheduler.AckWindow)
	defer cancel()
	asked := w.Host.Now()
	source, err := w.binding.source.Look(ctx, nil)
	if err != nil {
		return err
	}
	inbox, err := w.binding.inbox.Look(ctx, nil)
	if err != nil {
		return err
	}
	paused := source.Durable.Paused
	if p := w.binding.progress; p.share != nil {
		anchor, err := p.anchors[scheduler.Source].Look(ctx, nil)
		if err != nil {
			return err
		}
		paused = anchor.Durable.Paused
		w.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { s.SetObstacle(now, scheduler.Paused, paused) })
	}
	if limit := w.Broker.Server().MaxPayload; limit > 0 {
		w.world.maxPayload.Store(int64(limit))
	}
	if durable.Stalled(source.Durable) && !w.stalled {
		w.cfg.Logger.Warn("the durable consumer's MaxAckPending is reached, so no new messages are delivered",
			"max_ack_pending", source.Durable.Config.MaxAckPending)
	}
	w.stalled = durable.Stalled(source.Durable)
	ackWait := min(source.Durable.Config.AckWait, inbox.Durable.Config.AckWait)
	w.pipeline.do(func(s *scheduler.Scheduler, now time.Time) {
		if !s.CanAck(now) { // the acks that have waited may rest on a mark that was dropped in an election
			w.marks.Resend()
		}
		s.Confirmed(now, asked, ackWait)
		s.SetBacklog(now, source.Durable.NumPending > 0 && !paused)
	})
	return nil
}

func (w *watcher) trimInbox(ctx context.Context) error {
	inbox, err := w.binding.inbox.Look(ctx, nil)
	if err != nil {
		return err
	}
	p, floor := w.binding.progress, inbox.Durable.AckFloor.Stream
	if p.share != nil {
		floor = min(floor, p.latest.Load().Inbox.Floor().Sequence)
	}
	return w.binding.own.TrimInbox(ctx, floor, p.retention)
}

// maxOverdue is how many overdue outbox entries slow the intake to a trickle.
const maxOverdue = 10_000

// storeChecker notices, even on an idle worker, a store that has lost its data, has gone back in time
// or has been given to another NATS, and an outbox that is not being emptied.
type storeChecker struct {
	*env
	pipeline *pipeline
	binding  *binding
	witness  *witness
	relay    *relay.Relay

	overdue  int // entries in the outbox, at the last check
	stranded bool
}

func (c *storeChecker) check(ctx context.Context) error {
	if err := c.Store.Verify(ctx, c.binding.scope); err != nil {
		return err
	}
	if err := c.witness.check(ctx); err != nil {
		return err
	}
	if err := c.registry.CheckHome(ctx, c.binding.home); err != nil {
		return err
	}
	overdue, _, err := c.Store.Overdue(ctx, c.cfg.Name, c.cfg.Lease)
	if err != nil {
		return err
	}
	if overdue > maxOverdue && c.overdue <= maxOverdue {
		c.cfg.Logger.Warn("slowing the intake, since too many emitted messages are overdue", "overdue", overdue, "error", c.relay.Failure())
	}
	// A rollback that has lost nothing but a clear brings back a parcel, and an interrupted erasure
	// leaves one. The next session adopts it.
	stranded := c.relay.Strands(overdue)
	if stranded && c.stranded {
		return fmt.Errorf("%w: the outbox has entries that this worker does not know", errRestart)
	}
	c.overdue, c.stranded = overdue, stranded
	c.pipeline.do(func(s *scheduler.Scheduler, now time.Time) {
		s.SetObstacle(now, scheduler.OutboxOverdue, overdue > maxOverdue)
	})
	return c.binding.progress.report(ctx, c.pipeline, false)
}
