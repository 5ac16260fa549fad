package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// quiet is for how long nothing must be left to do, which gives workers time to notice a durable
// consumer that only seems to have caught up.
const quiet = 3 * time.Second

// patience is for how long a calm may pass with work left and nothing getting done. It covers a
// message that kills six workers in a row, and the longest timer.
func (w *world) patience() time.Duration { return 40*w.lease + 30*time.Second + w.length + w.stepped }

// awaitSettling checks liveness: once the faults have stopped, everything settles. It then stops
// the workers, the last of which begins the audit.
func (w *world) awaitSettling() {
	var (
		quietSince time.Duration
		look       func()
	)
	look = func() {
		left := "the storm is not over"
		if w.Now() > w.calmAt && w.unsent == 0 {
			left = w.workLeft()
		}
		if left != "" {
			quietSince = w.Now()
		}
		switch idle := w.Now() - max(w.progressAt, w.calmAt); {
		case w.Now()-quietSince >= quiet:
			w.close()
		case left != "" && (idle > w.patience() || w.Now()-w.calmAt > 100*w.patience()):
			w.fail(stuck, "%v after the last fault, and with nothing done for %v, %s", (w.Now() - w.calmAt).Round(ms), idle.Round(ms), left)
		default:
			w.After(time.Second, look)
		}
	}
	w.After(w.length, look)
}

// workLeft says what has not settled, or is empty.
func (w *world) workLeft() string {
	ctx := context.Background()
	source, inbox := w.source().Durable(consumerName), w.inbox()
	parcels, _, _ := w.store.Parcels(ctx, consumerName, store.ParcelID{}, 1)
	timers, _ := w.store.Timers(ctx, consumerName, w.clock.now().Add(longRetention), 1)
	switch {
	case w.replaying():
		return "the replay has not caught up"
	case w.desks > 0:
		return "an operator cannot finish an erasure"
	case source == nil || inbox == nil:
		return "a durable consumer is missing"
	case source.Unsettled() > 0:
		first := "nothing"
		if m := w.source().Get(source.Floor() + 1); m != nil && w.messageOf(m.Data) != nil {
			first = w.Name(m) + " of " + w.messageOf(m.Data).key.name
		}
		return fmt.Sprintf("%d messages are unsettled, with %s above the ack floor", source.Unsettled(), first)
	case inbox.Unsettled() > 0:
		return fmt.Sprintf("%d messages of the inbox are unsettled", inbox.Unsettled())
	case len(parcels) > 0:
		return "the outbox is not empty"
	case len(timers) > 0:
		return fmt.Sprintf("timer %s of %s has not fired", timers[0].Name, timers[0].Key)
	case w.lettersWaiting() > 0:
		return "the operator cannot get rid of a dead letter"
	}
	for _, m := range w.present() {
		if p := m.worker; p.process.Dead() {
			return p.process.Name + " is down"
		} else if err := p.engine.Ready(); err != nil {
			return fmt.Sprintf("%s is not ready: %v", p.process.Name, err)
		}
	}
	return w.unbalanced()
}

func (w *world) close() {
	w.note("everything has settled")
	w.closing = true
	for _, m := range w.machines {
		if m.exiled {
			m.worker.kill()
		} else {
			m.worker.stop()
		}
	}
	w.After(w.drainTimeout+time.Minute, func() { w.fail(stuck, "an idle worker does not stop") })
}

// checkLastStop runs the audit if this is the last worker to stop at the end of the run.
func (p *worker) checkLastStop() {
	if p.closing && !slices.ContainsFunc(p.machines, func(m *machine) bool { return m.worker != p && !m.worker.process.Dead() }) {
		if p.production == nil {
			p.audit()
		}
		p.Stop(nil)
	}
}
