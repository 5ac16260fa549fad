package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownership"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/store"
)

// worker is one call of Run: one session after another.
type worker struct {
	*env
	health *health

	world     *world
	heartbeat *heartbeat
	binder    *binder
	seat      *seatKeeper

	bid     ownership.Bid // for partitions
	deposed time.Time     // when it last was
}

func (w *worker) run(ctx context.Context, active func() error) error {
	var ids IDs
	err := w.calls.retry(ctx, ctx, "lease a worker id", func(ctx context.Context) (err error) {
		ids, err = w.NewIDs(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer ids.Close()
	w.world, w.binder, w.seat = &world{env: w.env, ids: ids}, &binder{env: w.env}, &seatKeeper{env: w.env}
	w.heartbeat = newHeartbeat(w.env, w.world, active)
	defer w.heartbeat.start()()
	w.bid.Worker = w.heartbeat.self.ID
	defer w.leaveTable(ctx)

	for {
		err := w.runSession(ctx)
		switch {
		case !isAny(err, endsSession...):
			return err
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errRebalance):
			continue
		}
		w.seat.stop()
		w.health.reset(errStarting)
		w.cfg.Logger.Warn("dropped the messages in flight, which will be delivered again", "reason", err)
		pause := 10 * time.Millisecond
		if errors.Is(err, errYield) {
			pause = 2 * time.Second // for a standby to take over
		}
		w.stepBack(ctx, err)
		if !host.Sleep(ctx, w.Host, pause) {
			return nil
		}
	}
}

// stepBack leaves the partitions to others, if the end of a session says that they would do better.
func (w *worker) stepBack(ctx context.Context, err error) {
	switch now := w.Host.Now(); {
	case errors.Is(err, errYield):
		w.bid.ReluctantUntil = now.Add(time.Minute)
		w.leaveTable(ctx)
	case errors.Is(err, store.ErrDeposed):
		if !w.deposed.IsZero() && now.Sub(w.deposed) < 10*w.cfg.Lease {
			w.bid.ReluctantUntil = now.Add(3 * w.cfg.Lease)
		}
		w.deposed = now
	case isAny(err, store.ErrWentBack, fault.ErrRolledBack): // whoever mends the store needs the whole consumer
		w.leaveTable(ctx)
	}
}

func (w *worker) leaveTable(ctx context.Context) {
	if w.seat.stop(); w.cfg.Partitions.Count > 0 {
		ctx, cancel := w.Host.Timeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		ownership.Leave(ctx, w.registry, w.bid.Worker)
	}
}

// runSession waits for NATS, for the store and for its turn to own the consumer, and then handles
// messages until ctx ends or the session fails.
func (w *worker) runSession(ctx context.Context) error {
	mode := modeOf(w.cfg, w.bid)
	for stoodBy := false; ; stoodBy = true {
		b, err := (&mender{env: w.env, health: w.health, binder: w.binder, seat: w.seat}).bind(ctx)
		if err != nil {
			return err
		}
		if waited, err := w.upgrade(ctx, b); err != nil {
			return err
		} else if waited {
			continue
		}
		owner := mode.ownership(ownership.Config{Host: w.Host, Permits: w.Store, Registry: w.registry, Scope: b.scope, Lease: w.cfg.Lease})
		switch mine, err := w.runAsOwner(ctx, mode, b, owner); {
		case b.justEmptied(err):
			return fmt.Errorf("%w: %s", errRestart, err.Error())
		case mine || err != nil:
			return err
		}
		if !stoodBy {
			w.cfg.Logger.Info("standing by: another worker owns the consumer")
		}
		if err := w.standBy(ctx, b, owner); err != nil {
			return err
		}
	}
}

// runAsOwner runs a session, unless another worker owns the consumer.
func (w *worker) runAsOwner(ctx context.Context, mode mode, b *binding, owner ownership.Ownership) (mine bool, err error) {
	defer func() {
		// Unordered workers that ran between two sessions would still be pulling in the second. That
		// ends an ordered one, and so on for ever.
		var reserve time.Duration
		if ctx.Err() == nil && isAny(err, endsSession...) && !errors.Is(err, errYield) {
			reserve = w.cfg.callTimeout()
		}
		ctx, cancel := w.Host.Timeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		owner.Release(ctx, reserve)
		err = w.restartIfMoving(ctx, b.scope.StoreID, err)
	}()
	began, running := w.Host.Now(), ctx
	err = w.calls.retry(ctx, ctx, "take over", func(ctx context.Context) (err error) {
		if b.scope, mine, err = owner.Acquire(ctx); !mine || err != nil {
			return err
		}
		w.seat.start(running, owner)
		if err = mode.takeOver(ctx, w.env, b, owner); err != nil && !incurable(err) && w.Host.Now().Sub(began) > w.cfg.Lease {
			return fmt.Errorf("%w: %w", errRestart, err) // each try renews the lease, which others could use
		}
		return err
	})
	if !mine || err != nil {
		w.binder.rememberGone(b)
		return false, err
	}
	if set := owner.Partitions(); set.Len() > 0 {
		w.cfg.Logger.Info("running partitions", "partitions", slices.Collect(set.Members()), "of", set.Layout.Count)
	}
	witness := newWitness(w.env, b)
	defer w.binder.remember(b, witness.marks)
	s := &session{env: w.env, binding: b, witness: witness, mode: mode, owner: owner, seat: w.seat, world: w.world, health: w.health, heartbeat: w.heartbeat}
	return true, s.run(ctx)
}

// standBy returns when nobody owns the consumer, or the store has gone back in time.
func (w *worker) standBy(ctx context.Context, b *binding, owner ownership.Ownership) error {
	w.seat.stop()
	w.health.reset(fault.ErrStandby)
	for owned, surveyed := true, w.Host.Now(); owned; {
		if !host.Sleep(ctx, w.Host, min(w.cfg.tick(), 100*time.Millisecond)) {
			return ctx.Err()
		}
		if err := w.Broker.Connected(); incurable(err) {
			return err
		} else if err != nil { // it could not take over
			continue
		}
		err := w.calls.retry(ctx, ctx, "stand by", func(ctx context.Context) (err error) {
			if owned, err = owner.Taken(ctx); owned && w.Host.Now().Sub(surveyed) >= time.Second {
				survey, _ := rollback.Take(ctx, b.own, w.Store, b.scope) // the owner reports what fails
				owned, surveyed = survey.Loss() == nil, w.Host.Now()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	w.seat.start(ctx, owner)
	return nil
}
