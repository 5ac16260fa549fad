package scheduler

import (
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	maxWindow = 512  // messages in one turn
	maxTwins  = 2048 // their duplicates

	// A lane asks for a busy key again after a wait that doubles up to maxBusyWait.
	// One that has had its key for maxStreak leaves it free for longer than that, so
	// that workers which contend for a key take turns.
	minBusyWait = time.Millisecond
	maxBusyWait = 50 * time.Millisecond
	maxStreak   = 2 * time.Second
)

// Turn is the first messages of a lane on their way from one claim to its commit.
type Turn struct {
	// Turn is the key's state. It belongs to the driver, which begins it and plays on it.
	handling.Turn
	// Cause is why no more of its handlers may run.
	Cause error
	// Cancel is the driver's, for acting on Actions.Interrupts.
	Cancel func(cause error)

	lane  *lane
	items []Item
	first [1]Item // holds items in the usual case

	// Set by the claim.
	fence       uint64
	leasedUntil time.Time
	index       int // in Scheduler.leased
	loaded      int // bytes of its entity
	playable    int // items from here on must not run

	// Set while it runs.
	current           int
	played            int
	began             time.Time
	took              time.Duration
	started, deadline time.Time // of the handler that is running; zero if there is none
	slot              time.Time // of its group's rate, or zero
	size              int       // about how many bytes its commit carries

	// What is to become of its lane.
	window     int // for the next turn; zero leaves it
	wait       time.Duration
	rest       rest
	keepsPlace bool // at the head of its group's line

	alone    bool // it is a suspect's
	probe    bool // it may pass an open breaker
	timedOut bool
	renewed  bool // a Renewal has named it
	spent    bool // it is committed, and may be recycled
}

// Item is one message of a turn.
type Item struct {
	*Delivery
	// Claimed is its token, as the claim left it.
	Claimed store.Token

	twins    []*Delivery   // its producer's duplicates, which share its fate
	id       store.TokenID // as claimed; the job may be given another
	result   handling.Result
	leased   bool
	answered bool // it has been acked or given back
}

// leases names the turn's leases.
func (t *Turn) leases() store.Leased {
	leased := store.Leased{Key: t.lane.key, Fence: t.fence}
	for i := range t.items {
		if it := &t.items[i]; it.leased {
			leased.Tokens = append(leased.Tokens, it.id)
		}
	}
	return leased
}

// fill moves up to n of a lane's messages into an empty turn. seen is scratch space.
func (t *Turn) fill(ln *lane, n int, seen map[store.TokenID]int) {
	if t.items == nil {
		t.items = t.first[:0]
	}
	t.lane, t.items = ln, slices.Grow(t.items, min(n, len(ln.queue)))
	several, taken := len(ln.queue) > 1, 0
	for _, d := range ln.queue {
		if i, known := seen[d.Token]; known { // a claim names no token twice
			it := &t.items[i]
			if !d.twinOf(it.Delivery) || taken-len(t.items) == maxTwins {
				break
			}
			it.twins, it.Again = append(it.twins, d), it.Again || d.Again
		} else {
			if len(t.items) == n || d.suspect && taken > 0 {
				break
			}
			if several {
				seen[d.Token] = len(t.items)
			}
			t.items = append(t.items, Item{Delivery: d})
		}
		taken++
	}
	for i := 0; several && i < len(t.items); i++ {
		delete(seen, t.items[i].Token)
	}
	ln.queue = slices.Delete(ln.queue, 0, taken)
}

// twinOf reports whether a delivery with another's token needs nothing but that one's answer. One with
// other content is no duplicate, and a redrive may have a key to unblock.
func (d *Delivery) twinOf(first *Delivery) bool {
	return d.Fingerprint == first.Fingerprint && d.Letter == 0 && first.Letter == 0
}

// end puts a turn's unanswered messages back at the head of its lane, and decides when the lane
// has its next turn.
func (s *Scheduler) end(now time.Time, t *Turn) {
	ln := t.lane
	var back []*Delivery
	for i := range t.items {
		if it := &t.items[i]; !it.answered {
			back = append(append(back, it.Delivery), it.twins...)
		}
	}
	ln.queue = slices.Insert(ln.queue, 0, back...)
	if t.window > 0 {
		ln.window = t.window
	}
	if ln.streak.IsZero() {
		ln.streak = now
	}
	staysBlocked := t.rest == blocked && !ln.urgent
	if staysBlocked {
		ln.queue = slices.DeleteFunc(ln.queue, func(d *Delivery) bool {
			if d.mustNotWait() {
				s.letGo(d)
			}
			return d.mustNotWait()
		})
	}

	if ln.spill != nil && (t.rest == notResting || len(ln.queue) == 0) {
		s.recall(now, ln)
	}
	s.arrived(now, ln)
	switch {
	case len(ln.queue) == 0 && ln.spilledCount() > 0:
		s.rest(ln, recalling, time.Time{})
	case len(ln.queue) == 0:
		s.load.active--
		s.lanes.remove(ln)
	case t.rest == busy:
		ln.busyWait = min(max(2*ln.busyWait, minBusyWait), maxBusyWait)
		s.rest(ln, busy, now.Add(ln.busyWait))
	case t.rest == retrying:
		s.rest(ln, retrying, now.Add(t.wait))
	case t.rest == throttled:
		s.throttle(now, ln, t.keepsPlace)
	case staysBlocked:
		s.rest(ln, blocked, time.Time{})
	case s.cfg.Policy.sharesKeys() && now.Sub(ln.streak) > maxStreak:
		s.rest(ln, busy, now.Add(maxBusyWait+10*time.Millisecond))
	default:
		s.enqueue(ln)
	}
}
