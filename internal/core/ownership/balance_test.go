package ownership

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
)

func TestBalanceGivesEqualSharesWithTheFewestMoves(t *testing.T) {
	t.Parallel()
	for seed := range uint64(60) {
		d := rand.New(rand.NewPCG(seed, 0))
		layout := partition.Layout{Count: 1 + d.IntN([]int{4, 20, partition.Max}[seed%3])}
		table := &registry.Table{Layout: layout}
		for step := range 20 {
			for range 1 + d.IntN(3) {
				switch i := d.IntN(max(len(table.Seats), 1)); {
				case len(table.Seats) < 2 || d.IntN(2) == 0:
					table.Seats = append(table.Seats, registry.Seat{Wants: layout})
				case d.IntN(3) == 0:
					table.Seats[i].Reluctant = !table.Seats[i].Reluctant
				default:
					table.Seats = slices.Delete(table.Seats, i, i+1)
				}
			}
			balance(table)
			if err := checkBalance(table); err != nil {
				t.Fatalf("seed %d, step %d: %v, in %+v", seed, step, err, table.Seats)
			}
			for i := range table.Seats {
				table.Seats[i].Holds = table.Seats[i].Due
			}
			settled := slices.Clone(table.Seats)
			if balance(table); !slices.Equal(settled, table.Seats) {
				t.Fatalf("seed %d, step %d: partitions move for no reason, from %+v to %+v", seed, step, settled, table.Seats)
			}
		}
	}
}

func checkBalance(t *registry.Table) error {
	willing := slices.DeleteFunc(slices.Clone(t.Seats), func(s registry.Seat) bool { return s.Reluctant })
	if len(willing) == 0 {
		willing = t.Seats
	}
	even, larger := t.Layout.Count/len(willing), t.Layout.Count%len(willing)
	left, due, kept, mayKeep := t.Layout.All(), 0, 0, 0
	for _, s := range t.Seats {
		due += s.Due.Len()
	}
	for _, s := range willing {
		if n := s.Due.Len(); n != even && n != even+1 {
			return fmt.Errorf("a seat is due %d", n)
		}
		left, kept = left.Without(s.Due), kept+s.Holds.Len()-s.Holds.Without(s.Due).Len()
		if mayKeep += min(s.Holds.Len(), even); s.Holds.Len() > even && larger > 0 {
			mayKeep, larger = mayKeep+1, larger-1
		}
	}
	if left.Len() > 0 || due != t.Layout.Count || kept != mayKeep {
		return fmt.Errorf("%d are due, and %v to nobody; %d stay where %d could", due, left, kept, mayKeep)
	}
	return nil
}

func TestALayoutChangesOnceAllWantItAndNobodyHoldsTheOld(t *testing.T) {
	t.Parallel()
	four, six := partition.Layout{Count: 4}, partition.Layout{Count: 6}
	table := &registry.Table{Layout: four, Seats: []registry.Seat{{Wants: six}, {Wants: four, Holds: four.All(), Serial: 1}}}
	if balance(table); table.Layout != four {
		t.Fatalf("one worker has changed the layout to %+v", table.Layout)
	}
	table.Seats[1].Wants = six
	if balance(table); table.Layout != six || available(table, &table.Seats[0]).Len() > 0 {
		t.Fatalf("the table is %+v, and %v is to be had", table, available(table, &table.Seats[0]))
	}
	table.Seats[1].Serial = 0
	if got := available(table, &table.Seats[0]); got.Len() != 3 {
		t.Errorf("%v is to be had", got)
	}
}
