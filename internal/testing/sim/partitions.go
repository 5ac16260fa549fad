package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// sharing is the partitions of a run that has them.
type sharing struct {
	layout  partition.Layout   // of the machines that join now
	layouts []partition.Layout // all that there have been
	mapping partition.Layout   // by which subjects are given a partition
	turns   uint32             // the table's, at the last look
}

// subjectToken is where the subjects of a routed run have their partition.
const subjectToken = 3

func (w *world) partitioned() bool { return w.partitions > 0 }

// newLayout chooses what workers are to be given. One partition is one owner.
func (w *world) newLayout(d dice, count int) {
	w.layout = partition.Layout{Count: count}
	if w.routed && (w.layouts == nil || d.chance(0.7)) {
		w.layout.Token = subjectToken
	}
	w.layouts = append(w.layouts, w.layout)
}

func (w *world) startSharing() {
	if w.partitioned() {
		w.newLayout(w.diceFor("layout"), w.partitions)
		w.mapping = w.layout
	}
}

func (w *world) subjectOf(m *message) string {
	switch {
	case !w.routed:
		return m.key.subject
	case m.strays:
		return m.key.subject + "." + strconv.Itoa(m.strayTo)
	}
	return m.key.subject + "." + strconv.Itoa(w.mapping.OfKey(m.key.name))
}

const (
	maxMachines = 6
	forGood     = longRetention
)

// partitionFaults strike only in a run with partitions.
var partitionFaults = []fault{
	{"join", 4, func(b *blow) {
		if len(b.machines) < maxMachines {
			b.tell("one more machine")
			b.addMachine()
		}
	}},
	{"leave", 6, func(b *blow) {
		d := b.span()
		b.tell("%s for %v", b.victim.worker.process.Name, d)
		b.victim.downUntil = max(b.victim.downUntil, b.Now()+d)
		b.victim.worker.stop()
	}},
	{"exile", 3, exile},
	{"resize", 4, resize},
}

// exile takes a machine away for good. The others must finish without it.
func exile(b *blow) {
	m, p := b.victim, b.victim.worker
	if m.exiled || len(b.present()) == 1 {
		return
	}
	m.exiled = true
	switch b.dice.IntN(5) {
	case 0:
		b.tell("%s stops", p.process.Name)
		p.stop()
	case 1:
		b.tell("%s is killed", p.process.Name)
		p.kill()
	case 2:
		b.tell("%s freezes", p.process.Name)
		p.process.Freeze(forGood)
	case 3:
		b.tell("%s loses NATS", p.process.Name)
		p.conn.Drop(forGood)
	default:
		b.tell("%s loses the store", p.process.Name)
		m.banned = true
	}
}

// present returns the machines that are not exiled.
func (w *world) present() []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.exiled })
}

// resize is a rolling deploy of another Config.Partitions, which may never reach some machines.
func resize(b *blow) {
	b.newLayout(b.dice, pick(b.dice, 1, 1, 2, 3, 4, 7, 16))
	layout, reach := b.layout, pick(b.dice, 1, 1, 0.5)
	b.tell("to %+v", layout)
	if layout.Token > 0 {
		b.After(b.span(), func() { b.mapping = layout })
	}
	for _, m := range b.machines {
		if b.dice.chance(reach) {
			b.After(b.span(), func() {
				m.layout = layout
				m.worker.stop()
			})
		}
	}
}

// reads reports whether a durable consumer's worker is to handle a message, and not just to pass over it.
func (w *world) reads(d *natsmodel.Durable, m *natsmodel.Message) bool {
	if !w.partitioned() {
		return true
	}
	share, ok := durable.AsShare(d.Info())
	if !ok {
		return true
	}
	if kind, firing, _ := ownmsg.ParseInbox(m.Subject, m.Data); kind == ownmsg.Timer {
		return share.Set.Takes("", firing.Key)
	}
	if of := w.messageOf(m.Data); of != nil {
		return share.Set.Takes(m.Subject, of.readKey())
	}
	return true
}

// readKey returns the key that a worker finds in a message.
func (m *message) readKey() string {
	if m.garbled {
		return ""
	}
	return m.key.name
}

// unbalanced says what is wrong with the shares of workers that have had time to agree, or is empty.
func (w *world) unbalanced() string {
	if !w.partitioned() {
		return ""
	}
	var wanted []partition.Layout
	for _, m := range w.present() {
		if m.worker.layout.Count > 1 {
			wanted = append(wanted, m.worker.layout)
		}
	}
	table, _ := w.registry().Table(context.Background())
	if table == nil || len(table.Seats) == 0 {
		if len(wanted) == len(w.present()) {
			return "no worker has a seat"
		}
		return w.strayDurables(nil)
	}

	turns := w.turns
	switch w.turns = table.Turns; {
	case turns != table.Turns:
		return "partitions keep moving"
	case len(table.Seats) != len(wanted):
		return fmt.Sprintf("%d workers have %d seats", len(wanted), len(table.Seats))
	case len(slices.Compact(wanted)) == 1 && table.Layout != wanted[0]:
		return fmt.Sprintf("all workers want %+v, and have %+v", wanted[0], table.Layout)
	}
	left, even := table.Layout.All(), table.Layout.Count/len(table.Seats)
	for _, seat := range table.Seats {
		n := seat.Holds.Len()
		if n != even && n != even+1 || left.Len()-left.Without(seat.Holds).Len() != n {
			return fmt.Sprintf("the shares are not balanced: %+v", table.Seats)
		}
		left = left.Without(seat.Holds)
	}
	if left.Len() > 0 {
		return fmt.Sprintf("nobody has the partitions %v", left)
	}
	return w.strayDurables(table.Seats)
}

// strayDurables says how the durable consumers differ from those of some seats, or is empty.
func (w *world) strayDurables(seats []registry.Seat) string {
	for _, anchor := range []*natsmodel.Durable{w.source().Durable(consumerName), w.inbox()} {
		info := anchor.Info()
		want := []string{info.Name}
		for _, seat := range seats {
			if seat.Serial != 0 {
				want = append(want, durable.ShareName(info.Name, seat.Serial))
			}
		}
		var have []string
		for _, d := range w.nats.Stream(info.Stream).Durables() {
			have = append(have, d.Config().Name)
		}
		slices.Sort(have)
		if slices.Sort(want); !slices.Equal(have, want) || durable.IsAnchor(info) != (seats != nil) {
			return fmt.Sprintf("stream %s has the durable consumers %v in place of %v; the first is an anchor: %v", info.Stream, have, want, durable.IsAnchor(info))
		}
	}
	return ""
}

const misplaced = "belongs to partition"

// sawMisplaced is given a letter which says that its message's subject has the wrong partition. Like a
// garbled one, each copy is a dead letter of its own.
func (w *world) sawMisplaced(m *message, l *letter) {
	w.counts["misplaced letter"]++
	m.misplaced = append(m.misplaced, l)
	if !slices.ContainsFunc(w.layouts, func(by partition.Layout) bool { return misplaces(by, l.Subject, m) }) {
		w.fail(misjudged, "%s of %s is a dead letter on %s: %s", m.name, m.key.name, l.Subject, l.Error)
	}
}

func misplaces(by partition.Layout, subject string, m *message) bool {
	return by.Token > 0 && by.Count > 1 && by.InSubject(subject) != by.OfKey(m.key.name)
}

// checkMisplaced checks that a misplaced message is one dead letter, and is handled only by a redrive.
func (w *world) checkMisplaced() {
	for _, m := range w.messages {
		for i, l := range m.misplaced {
			for _, earlier := range m.misplaced[:i] {
				if earlier.Stored.Equal(l.Stored) && !w.mayRepeat(m, slices.SortedFunc(slices.Values([]time.Time{earlier.Time, l.Time}), time.Time.Compare)) {
					w.fail(doubled, "%s is misplaced, and has %d dead letters", m.name, len(m.misplaced))
				}
			}
		}
		fits := func(c sourceCopy) bool {
			return slices.ContainsFunc(w.layouts, func(by partition.Layout) bool { return !misplaces(by, c.Subject, m) })
		}
		if w.routed && w.order == ordered && !slices.ContainsFunc(m.copies, fits) && slices.ContainsFunc(m.runs, func(r *run) bool { return !r.redriven && !r.parked }) {
			w.fail(reordered, "%s of %s is handled by the partition of another key", m.name, m.key.name)
		}
	}
}
