package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/handling"
)

// A key whose queue fills the worker would keep all others out. So the rest of that queue is
// spilled: left with JetStream, under a long delay, and called back when the key is ready for it.

const (
	// spillAfter is for how long a queue must have stood in a full worker.
	spillAfter = time.Second
	// spillPace is the time that each spilled message adds to the delay, after which it comes again
	// only to be spilled once more.
	spillPace = time.Millisecond
	// maxRecalls is how often the next message of an ordered key is called back in vain.
	maxRecalls = 4
)

// spill is the messages of the source that come after a lane's queue.
type spill struct {
	sequences  []uint64 // in rising order
	recalled   int      // how many have been called back, and have yet to come
	recalledAt time.Time
	largest    int // of their sizes
	inVain     int // recalls in a row after which nothing came
}

// spillQueues makes room in a worker that is full, and has nothing to do.
func (s *Scheduler) spillQueues(now time.Time) {
	s.lanes.spillAt = time.Time{}
	if !s.load.crowded() {
		return
	}
	s.lanes.spillAt = now.Add(spillAfter / 4)
	if !s.slotFree() || s.runnable.len() > 0 || s.load.active > s.load.activeLimit()/2 || s.intake.storeFailingFor(now) > 0 {
		return
	}
	var long []*lane
	for _, d := range s.lanes.deliveries {
		ln := d.lane
		if len(ln.queue) > 1 && ln.queue[1] == d && now.Sub(d.arrived) >= spillAfter && ln.key != handling.WholeStream && ln != &s.replay.newer {
			long = append(long, ln)
		}
	}
	slices.SortFunc(long, func(a, b *lane) int {
		return cmp.Or(len(b.queue)-len(a.queue), cmp.Compare(a.queue[0].place(), b.queue[0].place()))
	})
	for i := 0; i < len(long) && s.load.crowded(); i++ {
		s.spillTail(long[i])
	}
}

// spillTail leaves a lane its first message, and any that unblocks it.
func (s *Scheduler) spillTail(ln *lane) {
	if ln.spill == nil {
		ln.spill, s.lanes.spilled = new(spill), append(s.lanes.spilled, ln)
	}
	tail := ln.queue[1:]
	ln.queue, ln.spill.recalled = []*Delivery{ln.queue[0]}, 0
	var sequences []uint64
	for _, d := range tail {
		if d.Feed == Source {
			sequences = append(sequences, d.Sequence)
		}
	}
	ln.spill.sequences = append(sequences, ln.spill.sequences...)
	slices.Sort(ln.spill.sequences)
	ln.spill.sequences = slices.Compact(ln.spill.sequences)
	for _, d := range tail {
		if d.Urgent {
			ln.queue = append(ln.queue, d)
		} else {
			s.leave(ln.spill, d)
		}
	}
}

// leave gives a message back, for the server to keep until it is recalled.
func (s *Scheduler) leave(sp *spill, d *Delivery) {
	delay := s.cfg.Lease // a timer or a redrive, which must not overtake what is spilled
	if d.Feed == Source {
		delay, sp.largest = 4*s.cfg.Lease+time.Duration(len(sp.sequences))*spillPace, max(sp.largest, d.Size)
	}
	s.answer(d, broker.Answer{Reply: d.Reply, Verb: broker.Nak, Delay: delay})
}

// spills reports whether a delivery has been spilled, since it is not the next that its lane waits for.
func (s *Scheduler) spills(now time.Time, ln *lane, d *Delivery) bool {
	sp := ln.spill
	if len(sp.sequences) == 0 || d.Urgent {
		return false
	}
	if d.Feed == Source {
		i, known := slices.BinarySearch(sp.sequences, d.Sequence)
		awaited := sp.recalled > 0 || ln.rest == recalling
		if known || i == 0 {
			sp.recalled = max(sp.recalled-1, 0)
		}
		switch {
		case i == 0 && !known: // it has been recalled and forgotten, or is a copy of one that is done
			return false
		case awaited && i == 0:
			sp.sequences, sp.inVain = sp.sequences[1:], 0
			return false
		case !known:
			sp.sequences = slices.Insert(sp.sequences, i, d.Sequence)
		}
	}
	if s.leave(sp, d); ln.rest == recalling && sp.recalled == 0 {
		s.recallAgain(now, ln)
	}
	return true
}

// recall has the server deliver a lane's next spilled messages, if the lane is running short.
func (s *Scheduler) recall(now time.Time, ln *lane) {
	sp := ln.spill
	wanted := max(min(max(4*ln.window, 64), s.load.heldLimit()/4, maxHeldBytes/4/max(sp.largest, 1)), 1)
	if sp.recalled > 0 || len(ln.queue) > wanted/2 {
		return
	}
	sp.recalled, sp.recalledAt = min(wanted, len(sp.sequences)), now
	for _, seq := range sp.sequences[:sp.recalled] {
		s.send(broker.Answer{Reply: s.cfg.AckSubject(seq, s.intake.number), Verb: broker.Nak})
	}
	if !s.cfg.Policy.keepsOrder() { // any worker may get them
		sp.sequences = sp.sequences[sp.recalled:]
	}
}

// tendSpills forgets the spills that are used up, and recalls again for lanes that have run dry.
func (s *Scheduler) tendSpills(now time.Time) {
	s.lanes.spilled = slices.DeleteFunc(s.lanes.spilled, func(ln *lane) bool {
		sp := ln.spill
		if len(sp.sequences) == 0 {
			if ln.spill = nil; ln.rest == recalling {
				s.lanes.remove(ln)
			}
			return true
		}
		overdue := !s.cfg.Policy.keepsOrder() || now.Sub(sp.recalledAt) >= s.cfg.Lease
		if ln.rest == recalling && overdue && s.Room(now, Source) > 0 {
			s.recallAgain(now, ln)
		}
		return false
	})
}

// recallAgain is for a lane whose last recall has not brought its next message.
func (s *Scheduler) recallAgain(now time.Time, ln *lane) {
	ln.spill.recalled = 0
	if ln.spill.inVain++; ln.spill.inVain > maxRecalls && s.cfg.Policy.keepsOrder() {
		s.actions.Rewind = true // the stream may no longer have it, which a rewind finds out
	}
	s.recall(now, ln)
}

// spilledCount returns how many of a lane's messages are spilled.
func (ln *lane) spilledCount() int {
	if ln.spill == nil {
		return 0
	}
	return len(ln.spill.sequences)
}
