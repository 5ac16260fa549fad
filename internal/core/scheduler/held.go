package scheduler

import (
	"slices"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// Held returns what the worker holds or has spilled, for those of its partitions that have any.
func (s *Scheduler) Held(set partition.Set) []registry.Held {
	if len(s.lanes.deliveries)+len(s.lanes.spilled) == 0 {
		return nil
	}
	held := make([]registry.Held, set.Layout.Count)
	first := slices.Collect(set.Members())[0]
	of := func(p int) *registry.Held {
		if !set.Has(p) { // the message has no key
			p = first
		}
		held[p].Partition = p
		return &held[p]
	}
	for _, d := range s.lanes.deliveries {
		if d.Feed == Inbox {
			of(set.Layout.OfKey(d.Group)).Messages++
			continue
		}
		p, _ := set.Layout.Of(d.Meta.Subject, d.Group)
		h := of(p)
		if h.Messages++; h.Oldest.Sequence == 0 || d.Sequence < h.Oldest.Sequence {
			h.Oldest = durable.Position{Sequence: d.Sequence, Stored: d.Meta.Stored}
		}
	}
	for _, ln := range s.lanes.spilled {
		of(set.Layout.OfKey(ln.key)).Messages += ln.spilledCount()
	}
	return slices.DeleteFunc(held, func(h registry.Held) bool { return h.Messages == 0 })
}
