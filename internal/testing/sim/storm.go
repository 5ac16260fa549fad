package sim

import (
	"slices"
	"time"
)

// storm is when faults strike.
type storm struct {
	faults []fault // that this run uses
	traps  []trap
	// calmAt is when every fault so far is over.
	calmAt time.Duration
}

// trap is a strike that waits for some worker to come to a point. A time chosen blindly would
// mostly find workers idle.
type trap struct {
	point string // empty for any
	skip  int    // how often the point is passed first
	fault fault
}

// points is where traps are laid; see worker.at.
var points = []string{
	"pulled", "Claim", "Claim answered", "handle", "Commit", "Commit answered", "ack", "acked", "publish", "published",
	"Clear", "Requeue", "Sweep answered", "Parcels answered", "Next answered", "ClearTimers", "Timers answered", "Renew",
	"Swap", "SetEpoch", "ResetConsumer", "CreateConsumer", "UpdateConsumer answered", "Consumer answered", "Stream answered", "", "",
}

var sharePoints = slices.Concat(points, []string{"Admit", "Admit answered", "UpdateConsumer", "DeleteConsumer", "ConsumerNames answered", "ReadParcels answered"})

// planStorm chooses the run's faults, and how often each strikes.
func (w *world) planStorm() {
	if w.calmAt = w.length; w.calm {
		return
	}
	possible := faults
	if w.partitioned() {
		possible = slices.Concat(faults, partitionFaults)
	}
	w.faults = swarm(w, "faults", possible, func(f fault) string { return f.name })
	for _, f := range w.faults {
		d := w.diceFor(f.name)
		for range scale(d, 1, f.most+1) {
			w.After(time.Duration(d.Float64()*float64(w.length)), func() { w.aim(f) })
		}
	}
}

func (w *world) aim(f fault) {
	if d := (dice{w.Rand}); d.chance(0.25) {
		w.strike(f, pick(d, w.machines...))
	} else {
		places := points
		if w.production != nil {
			places = producerPoints
		} else if w.partitioned() {
			places = sharePoints
		}
		w.traps = append(w.traps, trap{point: pick(d, places...), skip: scale(d, 1, 8) - 1, fault: f})
	}
}

// spring strikes with the first trap that a machine's worker has come to.
func (w *world) spring(point string, m *machine) {
	for i := range w.traps {
		t := &w.traps[i]
		if t.point != point && t.point != "" {
			continue
		}
		if t.skip--; t.skip < 0 {
			f := t.fault
			w.traps = slices.Delete(w.traps, i, i+1)
			w.Tracef(m.worker.process.Name, "is at %q", point)
			w.strike(f, m)
			return
		}
	}
}

// strike strikes, unless the storm is over. Troubles often come in pairs.
func (w *world) strike(f fault, m *machine) {
	if w.Now() > w.length {
		w.traps = nil
		return
	}
	d := dice{w.Rand}
	f.strike(&blow{world: w, dice: d, victim: m, fault: f.name})
	if next := pick(d, w.faults...); d.chance(0.2) {
		w.After(scale(d, ms/10, 2*w.lease), func() { w.strike(next, m) })
	}
}

// blow is one strike of a fault.
type blow struct {
	*world
	dice   dice
	victim *machine
	fault  string
}

// tell counts the blow, and says in the trace what it does.
func (b *blow) tell(format string, args ...any) {
	b.counts[b.fault]++
	b.note(b.fault+": "+format, args...)
}

// lasts keeps the calm from beginning for a while, and returns when that ends.
func (b *blow) lasts(d time.Duration) (until time.Duration) {
	b.calmAt = max(b.calmAt, b.Now()+d)
	return b.Now() + d
}

// span returns for how long a fault lasts: mostly around a lease, and now and then for longer
// than a short duplicate window, the ack window or a short retention.
func (b *blow) span() time.Duration {
	d := scale(b.dice, b.lease/20, 4*b.lease)
	if b.dice.chance(0.15) {
		d = scale(b.dice, 2*time.Second, 15*time.Second)
	}
	if b.retention < longRetention && b.dice.chance(0.05) {
		d = scale(b.dice, b.retention*3/4, 2*b.retention)
	}
	b.lasts(d)
	return d.Round(ms)
}
