package engine

import (
	"context"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
)

// upgrade keeps workers of format 1 away from what this one is about to store, which they would
// misread. It stands by until their heartbeats have ended, and then takes two steps:
//
//  1. The own stream gets the new format. They read it whenever they begin a session, and refuse.
//  2. The consumer's lease is barred to them, for one that had read the stream just before.
//
// Taking the ownership then changes the epoch, which ends the session of one that was only paused.
// The store's id stays, so none of them takes the upgrade for a loss.
//
// upgrade reports whether it has stood by instead, after which the binding is out of date.
func (w *worker) upgrade(ctx context.Context, b *binding) (stoodBy bool, err error) {
	for {
		var older bool
		err := w.calls.retry(ctx, ctx, "upgrade", func(ctx context.Context) (err error) {
			if older, err = w.olderWorkers(ctx); older || stoodBy || err != nil {
				return err
			}
			if err := b.own.Upgrade(ctx); err != nil {
				return err
			}
			return w.registry.BarFormat1(ctx)
		})
		if !older || err != nil {
			return stoodBy, err
		}
		if !stoodBy {
			stoodBy = true
			w.health.reset(fault.ErrStandby)
			w.cfg.Logger.Info("standing by until the workers of the first release have stopped; after that, they cannot run this consumer again")
		}
		if !host.Sleep(ctx, w.Host, min(w.cfg.tick(), 100*time.Millisecond)) {
			return true, ctx.Err()
		}
		if err := w.Broker.Connected(); incurable(err) {
			return true, err
		}
	}
}

// olderWorkers reports whether a worker of format 1 is alive, and can still handle messages.
func (w *worker) olderWorkers(ctx context.Context) (bool, error) {
	if barred, err := w.registry.Format1Barred(ctx); barred || err != nil {
		return false, err
	}
	workers, err := w.registry.Workers(ctx)
	return slices.ContainsFunc(workers, func(other registry.Worker) bool { return other.Format < registry.Format }), err
}
