package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/core/relay"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

const timerBatch = 512

// timers moves timers that have come due to the inbox. Workers may race at this: a
// second firing is a duplicate like any other.
type timers struct {
	*env
	binding *binding
	witness *witness
	relay   *relay.Relay
	health  *health
	horizon *horizon
	replay  *replayWatch

	lastLook time.Time
}

func newTimers(e *env, p *pipeline, b *binding, w *witness, r *relay.Relay, h *health, self string) *timers {
	t := &timers{env: e, binding: b, witness: w, relay: r, health: h, horizon: &horizon{env: e, pipeline: p, source: b.source, share: b.progress.share, self: self}}
	t.horizon.Patience = handling.TimerPatience * max(e.cfg.Lease, b.source.Opened.Config.AckWait)
	t.replay = &replayWatch{env: e, pipeline: p, horizon: t.horizon, marks: w.marks, until: b.replay.Awaited()}
	return t
}

func (t *timers) fire(ctx context.Context) error {
	// Time in which this worker was cut off or frozen does not count as patience.
	if t.Host.Now().Sub(t.lastLook) > t.cfg.Lease+time.Second || t.health.failedSince(t.lastLook) {
		t.horizon.Interrupt()
	}
	t.lastLook = t.Host.Now()

	if t.replay.until == 0 && !t.horizon.share.leads() {
		return nil
	}
	now, err := t.registry.Now(ctx)
	if err != nil {
		return err
	}
	if t.replay.until != 0 {
		return t.replay.await(ctx, now)
	}
	if due, err := t.Store.Timers(ctx, t.cfg.Name, now, 1); len(due) == 0 {
		return err
	}
	horizon, err := t.horizon.advance(ctx, now, math.MaxUint64)
	for began := t.Host.Now(); err == nil && !horizon.IsZero() && t.Host.Now().Sub(began) < 5*time.Second; {
		var due []store.Timer
		due, err = t.Store.Timers(ctx, t.cfg.Name, horizon, timerBatch)
		if due = slices.DeleteFunc(due, func(timer store.Timer) bool { return slices.Contains(t.horizon.stuck, timer.Key) }); len(due) == 0 {
			break
		}
		if _, _, err = t.witness.survey(ctx); err == nil { // a rollback brings back timers that were cancelled
			err = t.publish(ctx, due, horizon)
		}
	}
	return err
}

func (t *timers) publish(ctx context.Context, due []store.Timer, horizon time.Time) error {
	t.witness.marks.Fired(horizon)
	t.witness.marks.Flush()
	entries := make([]outbox.Entry, len(due))
	for i, timer := range due {
		entries[i] = ownmsg.Names(t.cfg.Name).Firing(timer.ID, timer.Key, timer.Name)
	}
	// The inbox drops a firing that it has had. After a loss, it must take it again.
	nonce := t.binding.scope.StoreID
	if last := t.binding.progress.latest.Load().LastLoss(); !last.IsZero() {
		nonce ^= uint64(last.UnixMilli())
	}
	var fired []store.Timer
	for i, stored := range t.relay.Publish(ctx, entries, nonce) {
		if stored {
			fired = append(fired, due[i])
		}
	}
	probe.At(probe.Fired)
	if err := t.Store.ClearTimers(ctx, t.cfg.Name, fired); err != nil || len(fired) == len(due) {
		return err
	}
	return errors.New(t.relay.Failure())
}
