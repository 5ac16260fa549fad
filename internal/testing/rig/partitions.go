package rig

import (
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// KeyIn returns a key of partition p of n.
func KeyIn(p, n int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("k", i); (partition.Layout{Count: n}).OfKey(key) == p {
			return key
		}
	}
}

// AwaitShares waits until the workers hold so many partitions each, in falling order, and read them.
func (r *Rig) AwaitShares(want ...int) (table *registry.Table) {
	r.T.Helper()
	registers := registry.Registry{Store: r.Backend(), Consumer: Name}
	testenv.Eventually(r.T, fmt.Sprint("shares of ", want), func() bool {
		var held []int
		if table = Must(registers.Table(r.T.Context()))(r.T); table != nil {
			for _, seat := range table.Seats {
				held = append(held, -seat.Holds.Len())
			}
		}
		slices.Sort(held)
		workers := Must(registers.Workers(r.T.Context()))(r.T)
		active := len(slices.DeleteFunc(workers, func(w registry.Worker) bool { return w.Standby || w.Trouble != "" }))
		return slices.EqualFunc(held, want, func(h, w int) bool { return -h == w }) && active == len(slices.DeleteFunc(held, func(h int) bool { return h == 0 }))
	})
	return table
}
