package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
)

const (
	// grace is how long a handler has to return once it has timed out.
	grace = time.Second
	// StuckAfter is for how many leases a handler without a timeout may run before it is reported.
	StuckAfter = 3
	// minSpare is the least number of abandoned handlers that take no slot.
	minSpare = 100
)

// handlers is the turns that have a slot.
type handlers struct {
	running   int
	abandoned int         // they have timed out, have no turn, and have yet to return
	checkAt   time.Time   // no deadline is earlier; zero if there is none
	overdue   fifo[*Turn] // whose handlers have ignored their timeouts
	jammed    bool        // every slot is stuck
}

// slotFree reports whether another handler may start. Abandoned ones take slots once there are too many.
func (s *Scheduler) slotFree() bool {
	return s.handlers.running+max(s.handlers.abandoned-max(s.cfg.Concurrency, minSpare), 0) < s.cfg.Concurrency
}

// start notes that a turn's Current handler is about to be called.
func (s *Scheduler) start(now time.Time, t *Turn) {
	t.started, t.deadline = now, time.Time{}
	t.Current().runs++
	if s.cfg.Timeout > 0 {
		s.SetTimeout(now, t, s.cfg.Timeout)
	}
}

// SetTimeout gives a turn's running handler that long from now, unless it has timed out.
func (s *Scheduler) SetTimeout(now time.Time, t *Turn, d time.Duration) {
	if !t.timedOut {
		t.deadline = now.Add(d)
		s.handlers.checkAt = earliest(s.handlers.checkAt, t.deadline)
	}
}

// Started returns when a turn's running handler was called.
func (t *Turn) Started() time.Time { return t.started }

// checkDeadlines cancels the handlers that have timed out, and gives up on those that have not returned since.
func (s *Scheduler) checkDeadlines(now time.Time) {
	s.handlers.checkAt = time.Time{}
	for _, t := range s.leased {
		if t.started.IsZero() || t.deadline.IsZero() {
			continue
		}
		if !now.Before(t.deadline) {
			if t.timedOut {
				s.handlers.overdue.push(t)
			}
			t.timedOut, t.deadline = true, now.Add(grace)
			s.interrupt(t, handling.ErrTimeout)
		}
		s.handlers.checkAt = earliest(s.handlers.checkAt, t.deadline)
	}
}

// HasOverdue reports whether NextOverdue may have work.
func (s *Scheduler) HasOverdue() bool { return s.handlers.overdue.len() > 0 }

// NextOverdue returns a turn whose handler has ignored its timeout, or nil. The driver seizes it if it can.
func (s *Scheduler) NextOverdue() *Turn {
	for s.HasOverdue() {
		if t := s.handlers.overdue.pop(); !t.started.IsZero() {
			return t
		}
	}
	return nil
}

// Seized returns a turn that replaces one whose handler is abandoned, and shares nothing with it that
// either will change. The driver must call Handled for its Current message.
func (s *Scheduler) Seized(old *Turn, state handling.Turn) *Turn {
	t := new(*old)
	t.Turn, t.Cancel, t.items = state, nil, slices.Clone(old.items)
	it := t.Current()
	it.Delivery = new(*it.Delivery)
	s.lanes.deliveries[it.place()], s.leased[t.index] = it.Delivery, t
	old.started, t.deadline = time.Time{}, time.Time{}
	s.handlers.abandoned++
	return t
}

// SetAbandoned says how many abandoned handlers have yet to return, of this scheduler and earlier ones.
func (s *Scheduler) SetAbandoned(n int) { s.handlers.abandoned = n }

// stuck returns the turns whose handlers have no timeout and have run for too long, the longest first.
func (s *Scheduler) stuck(now time.Time) (turns []*Turn) {
	for _, t := range s.leased {
		if !t.started.IsZero() && t.deadline.IsZero() && now.Sub(t.started) >= StuckAfter*s.cfg.Lease {
			turns = append(turns, t)
		}
	}
	slices.SortFunc(turns, func(a, b *Turn) int {
		return cmp.Or(a.started.Compare(b.started), cmp.Compare(a.Current().place(), b.Current().place()))
	})
	return turns
}

// checkJam leaves to other workers what this one holds and has no slot for.
func (s *Scheduler) checkJam(now time.Time) {
	s.handlers.jammed = !s.slotFree() && len(s.stuck(now)) == s.handlers.running
	if !s.givesUp() {
		return
	}
	for s.runnable.len() > 0 {
		s.release(s.runnable.pop())
	}
	for s.lanes.ready.len() > 0 {
		s.giveBack(now, s.lanes.ready.pop(), 0)
	}
}

func (s *Scheduler) givesUp() bool { return s.handlers.jammed && s.cfg.Policy.sharesKeys() }

// earliest takes zero for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
