package idgen_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/bwmarrin/snowflake"

	"github.com/onceflow/onceflow/idgen"
)

// BenchmarkNext gives the time between IDs from one generator. At 41/10/12 no
// generator that follows the clock can go below 244 ns. The uncapped pair has 22
// bits of sequence, which shows what a call itself costs.
func BenchmarkNext(b *testing.B) {
	ours := func(policy idgen.ClockPolicy, sequenceBits uint8) func(*testing.B) func() {
		return func(b *testing.B) func() {
			layout := idgen.Layout{TimeBits: 41, WorkerBits: 22 - sequenceBits, SequenceBits: sequenceBits}
			g, err := idgen.New(idgen.Config{Layout: layout, Clock: policy})
			if err != nil {
				b.Fatal(err)
			}
			return func() {
				if _, err := g.Next(); err != nil {
					b.Error(err)
				}
			}
		}
	}
	theirs := func(sequenceBits uint8) func(*testing.B) func() {
		return func(b *testing.B) func() {
			snowflake.NodeBits, snowflake.StepBits = 22-sequenceBits, sequenceBits
			node, err := snowflake.NewNode(0)
			if err != nil {
				b.Fatal(err)
			}
			return func() { node.Generate() }
		}
	}
	for _, c := range []struct {
		name  string
		build func(*testing.B) func()
	}{
		{"idgen", ours(idgen.Wait, 12)},
		{"bwmarrin", theirs(12)},
		{"idgen-uncapped", ours(idgen.Wait, 22)},
		{"bwmarrin-uncapped", theirs(22)},
		{"idgen-weak", ours(idgen.WeakClock, 12)},
	} {
		for _, goroutines := range []int{1, 8} {
			b.Run(fmt.Sprintf("%s/goroutines=%d", c.name, goroutines), func(b *testing.B) {
				next := c.build(b)
				b.ReportAllocs()
				b.ResetTimer()
				var wg sync.WaitGroup
				for i := range goroutines {
					wg.Go(func() {
						for range (b.N + i) / goroutines {
							next()
						}
					})
				}
				wg.Wait()
			})
		}
	}
}
