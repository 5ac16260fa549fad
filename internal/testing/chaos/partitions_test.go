//go:build linux

package chaos

import (
	"slices"
	"testing"

	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// awaitShares waits until workers hold so many partitions each, in rising order.
func (r *rig) awaitShares(want ...int) {
	r.t.Helper()
	r.await("the partitions to be shared out", func() bool {
		table, _ := registry.Registry{Store: store.Unwrap(r.kept), Consumer: Consumer}.Table(r.t.Context())
		var held []int
		for i := 0; table != nil && i < len(table.Seats); i++ {
			held = append(held, table.Seats[i].Holds.Len())
		}
		slices.Sort(held)
		return slices.Equal(held, want)
	})
}

func TestPartitionsUnderRandomFaults(t *testing.T) {
	s := setup{Settings: Settings{Ordered: true, Partitions: 6}, window: stormWindow}
	onEachStore(t, s, []string{onRedis}, func(r *rig) {
		r.keys = 30
		r.storm(3000, 25)
	})
}

func TestTheNumberOfPartitionsChangesUnderTraffic(t *testing.T) {
	t.Parallel()
	for _, store := range []string{onRedis, onPostgres, onCluster} {
		scenario(t, "", setup{Settings: Settings{Ordered: true}, store: store, window: stormWindow, long: store != onRedis}, func(r *rig) {
			crew := []*worker{r.start(), r.start()}
			for _, n := range []int{4, 6, 2, 0} {
				r.Partitions = n
				for i, old := range crew {
					r.flow()
					if crew[i] = r.start(); i == 0 {
						old.Kill()
					} else {
						old.stop()
					}
					r.publish(r.traffic(50)...)
				}
				if n > 0 {
					r.awaitShares(n/2, n/2)
				}
			}
			r.finish()
		})
	}
}

func TestAFrozenWorkersPartitionsAreTakenOver(t *testing.T) {
	t.Parallel()
	for _, at := range []probe.Point{probe.Pulled, probe.Claimed, probe.Handled, probe.Committed, probe.Acked} {
		s := setup{Settings: Settings{Ordered: true, Partitions: 6}, store: onRedis, window: shortWindow, long: at != probe.Committed}
		scenario(t, string(at), s, func(r *rig) {
			sleeper := r.start()
			r.start()
			r.start()
			r.awaitShares(2, 2, 2)
			sleeper.arm(Hold, at, 1+r.rand.IntN(5))
			r.feedUntil("the point", sleeper.holding)
			sleeper.freeze()
			r.publish(r.traffic(50)...)
			r.awaitShares(3, 3)
			r.settle()
			r.outlastWindow()

			sleeper.Thaw()
			sleeper.tell(Proceed)
			r.publish(r.traffic(50)...)
			r.awaitShares(2, 2, 2)
			r.publish(r.traffic(50)...)
			r.finish()
		})
	}
}
