package sim

import (
	"math"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// This file is the limits that docs/rollback.md states.

// beyondLimit ends a run of which nothing more is promised.
func (w *world) beyondLimit(why string) {
	w.note("the run ends at a stated limit: %s", why)
	w.counts["ended, as "+why]++
	w.Stop(nil)
}

// Dropped implements natsmodel.Watcher. Only marks are sent with no receipt.
func (w *world) Dropped(m *natsmodel.Message) {
	if w.goesBack {
		w.sawMark(m, false)
		w.checkRollbackLimits()
	}
}

// checkRollbackLimits ends a run in which only marks that were dropped would show a loss.
func (w *world) checkRollbackLimits() {
	if len(w.undone) > 0 && w.showLoss(w.lostMarks) && !w.showLoss(w.marks) {
		w.beyondLimit("a mark was lost")
	}
}

// mayNotHaveNoticed reports whether a worker that made no call in the lost time may still be at
// work, at some time after the rollback. It has a second, once it can reach both servers.
func (p *worker) mayNotHaveNoticed(at time.Duration) bool {
	accounted := []string{goBack, emptyStore, "kill", "stop", "outage", "deploy", "redeliver", "store-cut", "store-down"}
	return at < max(p.alarmAt, p.machine.refusedUntil)+1500*ms || slices.ContainsFunc(p.faults, func(f fault) bool { return !slices.Contains(accounted, f.name) })
}

// mayEmpty keeps a run within two limits: a store must not go back while it is being mended, and
// one that is rebuilt takes the durable consumer as it finds it.
func (w *world) mayEmpty() bool {
	moves := []string{"delete-durable", "edit-durable", "source-tail", "source-recreated"}
	return !w.showLoss(w.marks) && !slices.ContainsFunc(w.faults, func(f fault) bool { return slices.Contains(moves, f.name) })
}

// checkUnhealed checks that the journal has had a reason to give up.
func (w *world) checkUnhealed(left *registry.Unhealed) {
	w.counts["unhealed"]++
	if left.Reason != "" && !w.replayed {
		w.fail(unnoticed, "the journal is whole, and yet: %s", left.Reason)
	}
}

// checkVoidLetter is given a dead letter whose commit is void, and that the replay has not deleted.
func (w *world) checkVoidLetter(l *letter) {
	m := w.messageAt(l.Stored)
	handled := func(r *run) bool { return r.message == m && r.redriven && r.commit != nil && w.kept(r.commit) } // by a worker that had not noticed
	switch second := w.workload.facts || l.Timer == "" && (len(m.letters) > 1 || slices.ContainsFunc(w.runs, handled)) ||
		l.Timer != "" && l.ID != w.firstLetterOf(l.TimerID); {
	case second && l.fate == "": // of two letters, only one is redriven
		l.fate = ownmsg.Discard
	case second && l.fate == ownmsg.Redrive:
		w.beyondLimit("a second letter was redriven")
	}
}

func (w *world) firstLetterOf(timer idgen.ID) idgen.ID {
	return w.timerLetters[slices.IndexFunc(w.timerLetters, func(l *letter) bool { return l.TimerID == timer })].ID
}

// mayBeMuted reports whether a run may lack its emits.
func (w *world) mayBeMuted(r *run) bool {
	return w.muted && r.message != nil && (r.timer || r.message.mute || r.parked || r.redriven && r.message.void)
}

// noteRewound marks the messages that an ordered worker is reading again as a replay is prepared: the
// first that was acked and awaits another ack, and all after it. JetStream no longer knows their acks.
func (w *world) noteRewound() {
	from := math.MaxInt
	for _, m := range w.messages {
		for _, c := range m.copies {
			if c.ackedAt > 0 && c.pending && w.order != unordered {
				from = min(from, c.place)
			}
		}
	}
	for _, m := range w.messages {
		m.rewound = m.rewound || len(m.copies) > 0 && m.copies[0].place >= from
	}
}

// mustBeMuted reports whether a run's emits would repeat those of a run that a muted replay has made void.
func (w *world) mustBeMuted(r *run) bool {
	m := r.message
	return r.muted && w.counts["replay"] == 1 && m.void && m.mute && !m.rewound && len(m.copies) == 1 && !m.key.troubled && !w.workload.facts && w.replays == 1 && w.setBack == nil
}
