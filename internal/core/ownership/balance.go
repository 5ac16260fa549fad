package ownership

import (
	"slices"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// balance says what each seat is due: equal shares, with as few moves as can be. Any worker can serve
// any layout, so that changes only once all want the same.
func balance(t *registry.Table) {
	if len(t.Seats) == 0 {
		return
	}
	if wanted := t.Seats[0].Wants; !slices.ContainsFunc(t.Seats, func(s registry.Seat) bool { return s.Wants != wanted }) {
		t.Layout = wanted
	}
	anyWilling := slices.ContainsFunc(t.Seats, func(s registry.Seat) bool { return !s.Reluctant })
	var willing []*registry.Seat
	for i := range t.Seats {
		s := &t.Seats[i]
		if s.Due.Layout != t.Layout || s.Reluctant && anyWilling {
			s.Due = partition.Set{Layout: t.Layout}
		}
		if !s.Reluctant || !anyWilling {
			willing = append(willing, s)
		}
	}
	slices.SortStableFunc(willing, func(a, b *registry.Seat) int { return b.Due.Len() - a.Due.Len() })

	was := make([]partition.Set, len(willing))
	for i, s := range willing {
		was[i], s.Due = s.Due, partition.Set{Layout: t.Layout}
	}
	free := t.Layout.All()
	deal := func(from func(i int) partition.Set) {
		for i, s := range willing {
			quota := (t.Layout.Count + len(willing) - 1 - i) / len(willing)
			for p := range from(i).Members() {
				if free.Has(p) && s.Due.Len() < quota {
					s.Due.Add(p)
					free = free.Without(s.Due)
				}
			}
		}
	}
	deal(func(i int) partition.Set { return was[i].Without(was[i].Without(willing[i].Holds)) })
	deal(func(i int) partition.Set { return was[i] })
	deal(func(int) partition.Set { return free })
}

// available returns what a seat is due, and no other seat holds.
func available(t *registry.Table, seat *registry.Seat) partition.Set {
	set := seat.Due
	for i := range t.Seats {
		if other := &t.Seats[i]; other != seat && other.Serial != 0 {
			if other.Holds.Layout != set.Layout {
				return partition.Set{Layout: set.Layout}
			}
			set = set.Without(other.Holds)
		}
	}
	return set
}
