package sim

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/core/durable"
	ledgers "github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// The ways in which a run can fail.
const (
	lost      = "lost"      // a message or timer has neither an effect nor a dead letter
	doubled   = "doubled"   // it has more than one
	copied    = "copied"    // an emit is in its stream twice
	torn      = "torn"      // some of a run's effects have happened, and some have not
	reordered = "reordered" // an ordered consumer has broken its order, or old code has followed new
	mistimed  = "mistimed"  // a timer has fired too soon, or although it was cancelled
	misjudged = "misjudged" // attempts are miscounted, or a dead letter has no reason
	unnoticed = "unnoticed" // the store has lost what an emit rests on, and work has gone on
	rerun     = "rerun"     // a handler has run twice with no fault
	hurried   = "hurried"   // more handlers have started than their rate allows
	revived   = "revived"   // something of an erased key is still there, or is back
	stuck     = "stuck"     // the faults have stopped, and something does not settle
	exited    = "exited"    // Run has returned for no good reason
	leaked    = "leaked"    // a goroutine has outlived Run
	crashed   = "crashed"   // one has panicked, or goes round in circles
)

// audit is the checks at the end of a run. The first must be first, since it finds out which runs
// are committed. A check reads what the world has recorded, and calls fail.
func (w *world) audit() {
	for _, check := range []func(){
		w.checkAllOrNothing, w.checkMended, w.checkOnce, w.checkNoneLost, w.checkTimers, w.checkReasons, w.checkOrder, w.checkSettledRange,
		w.checkDelayed, w.checkCompensated, w.checkRepairs, w.checkErasures, w.checkMisplaced,
	} {
		check()
	}
}

// chain returns the runs that have made a key's entity what it is, the first first.
func (w *world) chain(k *key) (runs []*run) {
	var e entity
	if data := w.stored(k).Data; len(data) > 0 {
		e.Data, _, _ = parse(data)
	}
	for r := w.runOf(&e); r != nil; r = r.previous {
		runs = append(runs, r)
	}
	slices.Reverse(runs)
	return runs
}

// checkAllOrNothing checks that a run has changed its entity, written its row and published all
// its emits, or done none of that.
func (w *world) checkAllOrNothing() {
	for _, k := range w.keys {
		for _, r := range w.everHad(k) {
			r.committed = true
		}
	}
	for _, r := range w.runs {
		missing := slices.IndexFunc(r.emits, func(e emit) bool { return e.Message == nil })
		seen := r.rows > 0 || slices.ContainsFunc(r.emits, func(e emit) bool { return e.Message != nil })
		if !w.workload.keyed {
			r.committed = seen && !r.void
		}
		switch {
		case r.void:
		case r.muted && missing == 0 && r.committed:
			r.message.addRun(r)
		case !r.committed && seen:
			w.fail(torn, "%v has emitted or written a row, but the entity of %s does not come from it", r, r.message.key.name)
		case !r.committed:
		case r.message == nil:
			w.fail(mistimed, "%v has fired, after %v", r, r.previous)
		case missing >= 0:
			w.fail(lost, "%v is committed, but its emit %d was never published", r, missing)
		case !r.timer && r.message.writesRow && r.rows != 1:
			w.fail(torn, "%v is committed, and has written its row %d times", r, r.rows)
		default:
			r.message.addRun(r)
		}
	}
}

func (m *message) addRun(r *run) {
	if !r.timer {
		m.runs = append(m.runs, r)
	}
}

// endings returns when a message was done or became a dead letter, by the store's clock, and how
// many of those are too many.
func endings(runs []*run, letters []*letter) (times []time.Time, surplus int) {
	for _, r := range runs {
		times = append(times, r.at)
	}
	for _, l := range letters {
		if times = append(times, l.Time); l.fate == ownmsg.Redrive {
			surplus--
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times, surplus + len(times) - 1
}

// checkOnce checks that a message has ended once, and once more for each redrive.
func (w *world) checkOnce() {
	applied := map[*message]*run{}
	for _, m := range w.messages {
		if len(m.runs)+len(m.letters) > 1 {
			if times, surplus := endings(m.runs, m.letters); surplus > 0 && !w.mayRepeat(m, times) {
				w.fail(doubled, "%s has the effects %v and %d dead letters", m.name, m.runs, len(m.letters))
			} else if surplus > 0 {
				w.counts["allowed repeat"]++
			}
		}
		for i := 0; w.workload.facts && m.key.erasure == nil && i < len(m.runs); i++ {
			if other := applied[m.fact]; other != nil {
				w.fail(doubled, "one fact has the effects %v and %v", other, m.runs[i])
			}
			applied[m.fact] = m.runs[i]
		}
	}
}

func discarded(l *letter) bool { return l.fate == ownmsg.Discard }

// checkNoneLost checks that each fact has had its effect, unless the operator has discarded it.
func (w *world) checkNoneLost() {
	ended := func(m *message) bool {
		return len(m.runs) > 0 || m.fact.dropped || slices.ContainsFunc(slices.Concat(m.letters, m.misplaced), discarded) || w.mayBeErased(m)
	}
	for _, m := range w.messages {
		if ended(m) || len(m.letters) == 0 && !slices.ContainsFunc(m.copies, func(c sourceCopy) bool { return !c.lost }) {
			continue
		}
		if !slices.ContainsFunc(m.key.messages, func(other *message) bool { return other.fact == m.fact && ended(other) }) {
			w.fail(lost, "%s of %s has no effect, and %d dead letters of which none was discarded", m.name, m.key.name, len(m.letters))
		}
	}
}

// checkTimers checks that no entity still waits for a timer, a dead letter or a parked event's turn.
func (w *world) checkTimers() {
	for i := 0; w.workload.keyed && i < len(w.keys); i++ {
		k := w.keys[i]
		body := w.stored(k)
		ledger, _ := ledgers.Decode(body.Machine)
		if !body.Erased() && len(body.Timers)+len(ledger.Parked) > 0 || body.Blocked != 0 {
			w.fail(lost, "%s is left with the timers %v, %d parked events, and blocked by letter %d", k.name, body.Timers, len(ledger.Parked), body.Blocked)
		}
		if chain := w.chain(k); len(chain) > 0 {
			for slot, setBy := range chain[len(chain)-1].timers {
				given := func(l *letter) bool { return l.Key == k.name && l.Timer == timerNames[slot] && discarded(l) }
				if setBy != nil && !slices.ContainsFunc(w.timerLetters, given) {
					w.fail(lost, "the timer that %s has set for %s has had no effect", setBy.name, k.name)
				}
			}
		}
	}
	byTimer := map[int64][]*letter{}
	for _, l := range w.timerLetters {
		byTimer[int64(l.TimerID)] = append(byTimer[int64(l.TimerID)], l)
		if times, surplus := endings(nil, byTimer[int64(l.TimerID)]); surplus > 0 && !w.outlastsToken(times) {
			w.fail(doubled, "timer %s of %s has %d dead letters", l.TimerID, l.Key, len(times))
		}
	}
}

// checkReasons checks that only a handler's failures have used up attempts, and that each dead
// letter has the reason that its message's script gives it.
func (w *world) checkReasons() {
	for _, m := range w.messages {
		for _, r := range m.runs {
			if !r.redriven && !r.parked && r.attempt != m.fails+1 {
				w.fail(misjudged, "%v is done at attempt %d, after %d failures", r, r.attempt, m.fails)
			}
		}
		for _, l := range m.letters {
			if !w.deserves(m, l) {
				w.fail(misjudged, "%s is a dead letter after %d attempts: %s", m.name, l.Attempts, l.Error)
			}
		}
	}
	for _, l := range w.timerLetters {
		if deserved := l.says(errScripted.Error()) && l.Attempts == w.maxAttempts || l.says(died) && w.mayDieInnocent(); !deserved {
			w.fail(misjudged, "timer %s of %s is a dead letter after %d attempts: %s", l.Timer, l.Key, l.Attempts, l.Error)
		}
	}
}

const died = "the process died"

func (l *letter) says(text string) bool { return strings.Contains(l.Error, text) }

func (w *world) deserves(m *message, l *letter) bool {
	switch {
	case l.says(consumer.ErrTimeout.Error()):
		return m.hangs && m.fails >= w.maxAttempts && l.Attempts == w.maxAttempts
	case l.says(errScripted.Error()):
		return m.permanent && l.Attempts == 1 || m.fails >= w.maxAttempts && l.Attempts == w.maxAttempts
	case l.says(errGarbled.Error()):
		return m.garbled
	case l.says(died):
		return m.kills || w.mayDieInnocent()
	case l.ReusedID:
		return m.sharesID
	}
	return w.workload.facts && l.says("conflict")
}

// checkOrder checks that no entity has gone back to older code and, for an ordered consumer, that
// each key's messages and emits are in the order of the source.
func (w *world) checkOrder() {
	var lines [][]*run
	for i := 0; w.workload.keyed && i < len(w.keys); i++ {
		chain, seq := w.chain(w.keys[i]), int64(0)
		for _, r := range chain {
			if !r.conflict && w.workload.facts {
				if r.seq <= seq {
					w.fail(reordered, "%v is transition %d, after %d", r, r.seq, seq)
				}
				seq = r.seq
			}
			if r.version < pointee(r.previous).version {
				w.fail(reordered, "%v, of version %d, follows %v of version %d", r, r.version, r.previous, r.previous.version)
			}
		}
		lines = append(lines, chain)
	}
	if w.order != ordered {
		return
	}
	if !w.workload.keyed { // the whole stream is one key
		all := slices.DeleteFunc(slices.Clone(w.runs), func(r *run) bool { return !r.committed })
		slices.SortFunc(all, func(a, b *run) int { return cmp.Compare(a.emits[0].place, b.emits[0].place) })
		lines = append(lines, all)
	}
	for _, line := range lines {
		w.checkEmitOrder(line)
		w.checkSourceOrder(line)
	}
}

func (w *world) checkEmitOrder(line []*run) {
	var last emit
	for _, r := range line {
		for _, e := range r.emits {
			if e.Message == nil { // which has been reported
				return
			}
			if e.place < last.place {
				w.fail(reordered, "%s is published before %s", w.Name(e.Message), w.Name(last.Message))
			}
			last = e
		}
	}
}

func (w *world) checkSourceOrder(line []*run) {
	var (
		last  *run
		place int
	)
	for _, r := range line {
		// Timers and parked events join their key when they come, and so does a redrive unless
		// its key has waited for it.
		if r.timer || r.parked || r.redriven && (!w.block || w.workload.facts) {
			continue
		}
		if _, surplus := endings(r.message.runs, r.message.letters); surplus > 0 || w.mayBeOutOfPlace(r.message) || slices.ContainsFunc(r.message.copies, w.mayBeOvertaken) {
			continue
		}
		// A later copy counts only if those before it are lost.
		i := slices.IndexFunc(r.message.copies, func(c sourceCopy) bool { return c.place > place || !c.lost })
		if i < 0 || r.message.copies[i].place < place {
			w.fail(reordered, "%v is handled after %v", r, last)
			return
		}
		last, place = r, r.message.copies[i].place
	}
}

// checkSettledRange checks that a replay would now be harmless without any token.
func (w *world) checkSettledRange() {
	progress, _, _ := w.registry().Progress(context.Background())
	for _, stored := range w.source().Messages(1) {
		if m := w.messageOf(stored.Data); m != nil && !w.mayBeUnsettled(stored) && !progress.Contains(durable.Position{Sequence: stored.Sequence, Stored: stored.Stored}) {
			w.fail(doubled, "%s would be, in a replay: it is not in the settled range %v", m.name, progress.Ranges)
			return
		}
	}
}
