package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// This file is the emits that keep no order with a run's own: delayed ones, and compensations for
// dead letters. They have a stream of their own. A replay may lose or repeat them, as it may a
// timer's, so only a run without one is held to their number.

const sideName, sideSubject = "SIDE", "side"

func delayedName(r *run) string { return "r" + strconv.Itoa(int(r.number)) + " delayed" }

func compensationName(m *message) string { return m.name + " compensated" }

func (p *worker) emitLater(m *msg, r *run, delay time.Duration) error {
	if delay == 0 {
		return nil
	}
	return m.Emit(sideSubject, []byte(delayedName(r)), consumer.WithDelay(delay))
}

func (w *world) deadOption() consumer.Option[ref] {
	return consumer.WithOnDead(func(m *msg, _ error) error {
		if m.Timer != "" {
			return nil
		}
		return m.Emit(sideSubject, []byte(compensationName(w.messages[m.Data])))
	})
}

func (w *world) sawSide(m *natsmodel.Message) {
	if w.side == nil {
		w.side = map[string][]string{}
	}
	name := string(m.Data)
	if !slices.Contains(w.side[name], m.ID) {
		w.side[name], w.progressAt = append(w.side[name], m.ID), w.Now()
	}
	if number, _, _ := parse(m.Data); name[0] == 'r' {
		r := w.runs[number-1]
		if early := r.at.Add(r.message.delay - ms).Sub(w.clock.highest()); early > 0 {
			w.fail(mistimed, "%s is published %v early", name, early)
		}
	}
}

// checkDelayed checks that a run's delayed emit is published once if the run is committed, and else never.
func (w *world) checkDelayed() {
	for _, r := range w.runs {
		if r.timer || r.message.delay == 0 || r.void {
			continue
		}
		switch n := len(w.side[delayedName(r)]); {
		case n > 0 && !r.committed:
			w.fail(torn, "%v is not committed, and its delayed emit is published", r)
		case w.replayed:
		case n > 1:
			w.fail(doubled, "the delayed emit of %v is published %d times", r, n)
		case n == 0 && r.committed:
			w.fail(lost, "%v is committed, but its delayed emit was never published", r)
		default:
			w.counts["delayed emit"] += n
		}
	}
}

// checkCompensated checks that a message has one compensation if it has become a dead letter, and else none.
func (w *world) checkCompensated() {
	for i := 0; i < len(w.messages) && !w.replayed; i++ {
		m := w.messages[i]
		deaths := slices.DeleteFunc(slices.Clone(m.letters), func(l *letter) bool { return l.Unread || l.ReusedID })
		times, surplus := endings(m.runs, m.letters)
		switch n := len(w.side[compensationName(m)]); {
		case n > len(deaths) && w.mayBeErased(m): // its letter was dropped from the outbox
		case n == 0 && len(deaths) > 0 && !deaths[0].says(died):
			w.fail(lost, "%s is a dead letter without a compensation", m.name)
		case n > len(deaths) || n > 1+max(surplus, 0) && !w.mayRepeat(m, times):
			w.fail(doubled, "%s has %d compensations, and %d dead letters", m.name, n, len(deaths))
		default:
			w.counts["compensation"] += n
		}
	}
}
