package main

import (
	"bytes"
	"slices"
	"testing"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// serialOutput is what a faultless worker publishes, one event after another.
func serialOutput(in input) (out []job.Notification) {
	state := map[string]job.Order{}
	for n := range in.events {
		e := in.event(n)
		order := state[e.OrderID]
		out = append(out, order.Apply(e))
		state[e.OrderID] = order
	}
	return out
}

func TestAuditOfNotifications(t *testing.T) {
	type output = []job.Notification
	swap := func(o output) output { o[4], o[5] = o[5], o[4]; return o }
	for _, c := range []struct {
		name    string
		spoil   func(output) output
		ordered bool
		want    faults
	}{
		{"faultless", func(o output) output { return o }, true, faults{}},
		{"lost", func(o output) output { return slices.Delete(o, 5, 6) }, false, faults{Lost: 1}},
		{"doubled", func(o output) output { return append(o, o[5]) }, false, faults{Doubled: 1}},
		{"one lost and one doubled", func(o output) output { o[5] = o[9]; return o }, false, faults{Lost: 1, Doubled: 1}},
		{"state changed twice", func(o output) output { o[7].Seq++; return o }, false, faults{Miscounted: 1}},
		{"wrong type", func(o output) output { o[5].Type = "order.expired"; return o }, false, faults{Lost: 1, Alien: 1}},
		{"unknown cause", func(o output) output { return append(o, job.Notification{Cause: "timer"}) }, false, faults{Alien: 1}},
		{"disorder, allowed", swap, false, faults{}},
		{"disorder, forbidden", swap, true, faults{Disordered: 1}},
		{"nothing", func(output) output { return nil }, false, faults{Lost: 12}},
	} {
		in := input{events: 12, adjacent: true}
		if got := auditNotifications(in, c.spoil(serialOutput(in)), c.ordered); got != c.want {
			t.Errorf("%s: the audit found %v, want %v", c.name, got, c.want)
		}
	}
}

func TestAuditOfTally(t *testing.T) {
	in, once := input{events: 1000, duplicates: true}, func(int) int { return 1 }
	tally := bytes.Repeat([]byte{1}, in.events)
	if got := auditTally(in, tally, once); got != (faults{}) {
		t.Errorf("a faultless tally has %v", got)
	}
	if got, want := auditTally(in, tally, in.copies), (faults{Lost: 5}); got != want {
		t.Errorf("where every copy should count, the audit found %v, want %v", got, want)
	}
	tally[3], tally[4] = 0, 3
	if got, want := auditTally(in, tally[:990], once), (faults{Lost: 11, Doubled: 2}); got != want {
		t.Errorf("the audit found %v, want %v", got, want)
	}
}

func TestEventsOfAnOrderLieApart(t *testing.T) {
	in := input{events: 3 * apart * len(job.Steps)}
	seen := map[string][]int{}
	for n := range in.events {
		e := in.event(n)
		earlier := seen[e.OrderID]
		if e.Step() != len(earlier) || len(earlier) > 0 && n != earlier[len(earlier)-1]+apart {
			t.Fatalf("event %d is %+v, after events %v of its order", n, e, earlier)
		}
		seen[e.OrderID] = append(earlier, n)
	}
}
