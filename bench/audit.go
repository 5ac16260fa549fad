package main

import (
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// faults is what is wrong with a contender's output.
type faults struct {
	Lost    int `json:",omitempty"` // events with no effect
	Doubled int `json:",omitempty"` // effects beyond an event's first
	// Miscounted is the orders whose notifications are all there, once, but are not
	// numbered 1, 2, 3...: a change of state was lost or doubled.
	Miscounted int `json:",omitempty"`
	Alien      int `json:",omitempty"` // notifications that no event should cause
	Disordered int `json:",omitempty"` // notifications after a later event's, where order is promised
}

func (f faults) String() string {
	return fmt.Sprintf("%d lost, %d doubled, %d orders miscounted, %d alien, %d out of order",
		f.Lost, f.Doubled, f.Miscounted, f.Alien, f.Disordered)
}

func (f *faults) count(got, want int) {
	f.Lost += max(0, want-got)
	f.Doubled += max(0, got-want)
}

// auditTally compares how often the handler ran for each event with what is wanted.
func auditTally(in input, tally []byte, want func(event int) int) (f faults) {
	for n := range in.events {
		got := 0
		if n < len(tally) {
			got = int(tally[n])
		}
		f.count(got, want(n))
	}
	return f
}

// auditNotifications wants one notification for each event. They are given in stream order.
func auditNotifications(in input, notifications []job.Notification, ordered bool) (f faults) {
	type order struct {
		seqs       []int
		latest     int  // event
		incomplete bool // already counted as lost or doubled
	}
	orders := map[string]*order{}
	orderOf := make([]*order, in.events)
	wanted := make([]job.Notification, in.events)
	for n := range in.events {
		e := in.event(n)
		if orders[e.OrderID] == nil {
			orders[e.OrderID] = &order{}
		}
		orderOf[n], wanted[n] = orders[e.OrderID], e.Notification(0)
	}

	effects := make([]int, in.events)
	for _, got := range notifications {
		n, seq := job.Number(got.Cause), got.Seq
		if got.Seq = 0; n < 0 || n >= in.events || got != wanted[n] {
			f.Alien++
			continue
		}
		effects[n]++
		o := orderOf[n]
		if ordered && n < o.latest {
			f.Disordered++
		}
		o.seqs, o.latest = append(o.seqs, seq), max(o.latest, n)
	}
	for n, got := range effects {
		f.count(got, 1)
		orderOf[n].incomplete = orderOf[n].incomplete || got != 1
	}
	for _, o := range orders {
		if !o.incomplete && !countsFromOne(o.seqs) {
			f.Miscounted++
		}
	}
	return f
}

func countsFromOne(seqs []int) bool {
	for i, seq := range slices.Sorted(slices.Values(seqs)) {
		if seq != i+1 {
			return false
		}
	}
	return true
}
