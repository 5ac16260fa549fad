package scheduler

import (
	"errors"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/store"
)

// Renewal is one call that extends the leases of turns.
type Renewal struct {
	Leased []store.Leased
	turns  []*Turn
}

// NextRenewals returns the calls for the turns that have used up a quarter of their leases.
func (s *Scheduler) NextRenewals(now time.Time) (renewals []Renewal) {
	tokens := store.MaxBatch
	for _, t := range s.leased {
		if t.leasedUntil.Sub(now) > s.cfg.Lease*3/4 {
			continue
		}
		if tokens += len(t.items); tokens > store.MaxBatch {
			renewals, tokens = append(renewals, Renewal{}), len(t.items)
		}
		t.renewed = true
		r := &renewals[len(renewals)-1]
		r.Leased, r.turns = append(r.Leased, t.leases()), append(r.turns, t)
	}
	return renewals
}

// Renewed acts on the store's answers to a renewal that was made at began.
func (s *Scheduler) Renewed(began time.Time, r Renewal) {
	for i, t := range r.turns {
		if r.Leased[i].Lost {
			s.interrupt(t, fault.ErrLeaseLost)
		} else {
			t.leasedUntil = began.Add(s.cfg.Lease)
		}
	}
}

// interruptExpired cancels the handlers whose leases have run out, without waiting for the store
// to say so.
func (s *Scheduler) interruptExpired(now time.Time) {
	for _, t := range s.leased {
		if !now.Before(t.leasedUntil) {
			s.interrupt(t, fault.ErrLeaseLost)
		}
	}
}

// countWaste notes whether a turn whose commit has been answered has come to nothing, for want of a lease.
func (t *Turn) countWaste(now time.Time, committed bool) {
	lost := !now.Before(t.leasedUntil) || errors.Is(t.Cause, fault.ErrLeaseLost)
	if !committed || lost && !slices.ContainsFunc(t.items, func(it Item) bool { return it.leased && it.answered }) {
		t.lane.wasted++
	} else {
		t.lane.wasted = 0
	}
}

func (s *Scheduler) interruptAll(cause error) {
	for _, t := range s.leased {
		s.interrupt(t, cause)
	}
}

// interrupt cancels a turn's running handler, and keeps the next from starting.
func (s *Scheduler) interrupt(t *Turn, cause error) {
	if t.Cause == nil {
		t.Cause = cause
		s.actions.Interrupts = append(s.actions.Interrupts, t)
	}
}
