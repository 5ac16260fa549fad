package scheduler

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// lane is the deliveries of one key, or of one token where there is no key. It is
// at any time in one place: in a queue for the claim, in a turn, or resting.
type lane struct {
	key   string
	token store.TokenID
	queue []*Delivery  // those not in its turn
	first [1]*Delivery // holds queue in the usual case

	window   int           // the most messages to claim in one turn
	busyWait time.Duration // how long it last waited for another worker
	streak   time.Time     // since when it has had one turn after another
	urgent   bool          // the queue holds a message that is Urgent
	wasted   int           // its last turns that have come to nothing, for want of a lease

	rest   rest
	wakeAt time.Time

	parked    *Turn // its turn, which sleeps until its slot
	invitedBy *group
	spill     *spill // or nil
}

// rest is why a lane is neither queued nor in a turn.
type rest uint8

const (
	notResting  rest = iota
	busy             // another worker has the key, or deserves a chance at it
	recalling        // all its messages are spilled
	throttled        // it waits for its group's rate or breaker
	retrying         // its first message waits to be tried again
	unpublished      // its last emits are not published yet
	blocked          // a dead letter holds it back
)

// heldBack reports whether the lane waits because something has gone wrong with its key.
func (ln *lane) heldBack() bool { return ln.rest >= retrying }

// lanes is every delivery that a worker holds.
type lanes struct {
	byKey      map[string]*lane
	byToken    map[store.TokenID]*lane
	deliveries map[uint64]*Delivery // by their place

	ready    fifo[*lane] // waiting for a claim
	suspects fifo[*lane] // waiting to run alone
	sleeping wakeHeap
	spilled  []*lane   // that have a spill
	spillAt  time.Time // when to see whether a queue must be spilled, or zero

	unpublished map[string]int // how many commits of each key have emits to publish
}

func newLanes() lanes {
	return lanes{
		byKey: map[string]*lane{}, byToken: map[store.TokenID]*lane{}, deliveries: map[uint64]*Delivery{},
		unpublished: map[string]int{},
	}
}

func (l *lanes) holds(d *Delivery) bool { return l.deliveries[d.place()] != nil }

// of returns a delivery's lane, and whether it has just been made.
func (l *lanes) of(d *Delivery) (ln *lane, fresh bool) {
	if d.Group == "" {
		ln = l.byToken[d.Token]
	} else {
		ln = l.byKey[d.Group]
	}
	if ln != nil {
		return ln, false
	}
	ln = &lane{key: d.Group, token: d.Token, window: 1}
	ln.queue = ln.first[:0]
	if d.Group == "" {
		l.byToken[d.Token] = ln
	} else {
		l.byKey[d.Group], ln.window = ln, maxWindow
	}
	return ln, true
}

func (l *lanes) remove(ln *lane) {
	if ln.key == "" {
		delete(l.byToken, ln.token)
	} else {
		delete(l.byKey, ln.key)
	}
}

// inOrder returns the deliveries that keep accepts, in the order of their streams.
func (l *lanes) inOrder(keep func(*Delivery) bool) (kept []*Delivery) {
	for _, d := range l.deliveries {
		if keep(d) {
			kept = append(kept, d)
		}
	}
	slices.SortFunc(kept, func(a, b *Delivery) int { return cmp.Compare(a.place(), b.place()) })
	return kept
}

// nextWake returns when the first sleeping lane is due, or zero.
func (l *lanes) nextWake() time.Time {
	if len(l.sleeping) == 0 {
		return time.Time{}
	}
	return l.sleeping[0].wakeAt
}

// due takes out a lane that has slept long enough, or returns nil.
func (l *lanes) due(now time.Time) *lane {
	if len(l.sleeping) == 0 || now.Before(l.sleeping[0].wakeAt) {
		return nil
	}
	return heap.Pop(&l.sleeping).(*lane)
}

// rouse takes out a lane that is sleeping.
func (l *lanes) rouse(ln *lane) { heap.Remove(&l.sleeping, slices.Index(l.sleeping, ln)) }

// wake puts a lane that is new or has been resting in line.
func (s *Scheduler) wake(ln *lane) {
	ln.rest = notResting
	s.load.active++
	s.enqueue(ln)
}

// enqueue puts an active lane in line for the claim.
func (s *Scheduler) enqueue(ln *lane) {
	if len(s.lanes.unpublished) > 0 && s.lanes.unpublished[ln.key] > 0 {
		s.rest(ln, unpublished, time.Time{})
		return
	}
	if ln.urgent {
		ln.urgent = false
		later := slices.DeleteFunc(slices.Clone(ln.queue), func(d *Delivery) bool { return d.Urgent })
		ln.queue = append(slices.DeleteFunc(ln.queue, func(d *Delivery) bool { return !d.Urgent }), later...)
	}
	if ln.queue[0].suspect {
		s.lanes.suspects.push(ln)
	} else {
		s.lanes.ready.push(ln)
	}
}

// rest takes an active lane out of line until a time or, if that is zero, until it is woken.
func (s *Scheduler) rest(ln *lane, why rest, until time.Time) {
	ln.rest, ln.wakeAt, ln.streak = why, until, time.Time{}
	s.load.active--
	if !until.IsZero() {
		s.lanes.sleep(ln, nil, until)
	}
}

// sleep has a lane woken at a time or, if it is in a turn, that turn run.
func (l *lanes) sleep(ln *lane, parked *Turn, until time.Time) {
	ln.parked, ln.wakeAt = parked, until
	heap.Push(&l.sleeping, ln)
}

// giveBack leaves all of an active lane's messages to any worker.
func (s *Scheduler) giveBack(now time.Time, ln *lane, delay time.Duration) {
	for _, d := range ln.queue {
		s.nak(now, d, delay)
	}
	if ln.queue = nil; ln.spill != nil {
		ln.spill.sequences = nil // they come when their delays are over
	}
	s.load.active--
	s.lanes.remove(ln)
	s.arrived(now, ln)
}

// Unpublished names a key for each commit whose emits an ordered relay has yet to publish.
func (s *Scheduler) Unpublished(keys []string) {
	for _, key := range keys {
		if key != "" {
			s.lanes.unpublished[key]++
		}
	}
}

// Published names a key for each commit whose emits an ordered relay has published.
func (s *Scheduler) Published(keys []string) {
	for _, key := range keys {
		if s.lanes.unpublished[key] > 1 {
			s.lanes.unpublished[key]--
			continue
		}
		delete(s.lanes.unpublished, key)
		if ln := s.lanes.byKey[key]; ln != nil && ln.rest == unpublished {
			s.wake(ln)
		}
	}
}
