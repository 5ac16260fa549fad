package partition_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/format/subject"
)

// deal divides some layout's partitions among three sets.
func deal(d *rand.Rand, token int) []partition.Set {
	layout := partition.Layout{Count: 1 + d.IntN([]int{5, partition.Max}[d.IntN(2)]), Token: token}
	sets := slices.Repeat([]partition.Set{{Layout: layout}}, 3)
	for p := range layout.Count {
		sets[d.IntN(len(sets))].Add(p)
	}
	return sets
}

func TestOneShareTakesEachMessageAndItsFiltersAgree(t *testing.T) {
	t.Parallel()
	filters := []string{"a.*.x", "b.>"}
	for seed := range uint64(20) {
		d := rand.New(rand.NewPCG(seed, 0))
		sets := deal(d, 2*int(seed%2))
		for range 10 {
			name := fmt.Sprintf([]string{"a.%d.x", "b.%d", "b.%d.y.z"}[d.IntN(3)], d.IntN([]int{5, partition.Max}[d.IntN(2)]))
			key, takers := fmt.Sprint("k", d.Uint32()), 0
			for _, s := range sets {
				reads := slices.ContainsFunc(s.Narrow(filters), func(f string) bool { return subject.Matches(f, name) })
				if s.Takes(name, key) {
					takers++
				}
				if want := s.Takes(name, key) || s.Layout.Token == 0; reads != want || s.Takes(name, "") != want {
					t.Fatalf("seed %d: %v reads %s: %v, and takes it without a key: %v", seed, s, name, reads, s.Takes(name, ""))
				}
			}
			if takers != 1 {
				t.Fatalf("seed %d: %d of %v take %s with key %s", seed, takers, sets, name, key)
			}
		}
	}
}

func TestSetsAddUp(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		d := rand.New(rand.NewPCG(seed, 0))
		sets, others := deal(d, 0), deal(d, 1)
		a, b, c, all := sets[0], sets[1], sets[2], sets[0].Layout.All()
		var read partition.Set
		text, _ := a.MarshalText()
		for what, holds := range map[string]bool{
			"it reads its own text":       read.UnmarshalText(text) == nil && read == a,
			"the parts make the whole":    a.With(b).With(c) == all && all.Without(a).Without(b) == c && a.Len()+b.Len()+c.Len() == all.Len(),
			"its members are counted":     len(slices.Collect(a.Members())) == a.Len(),
			"parts do not overlap":        !a.Overlaps(b) && a.Overlaps(all) == (a.Len() > 0),
			"other layouts do":            a.Overlaps(others[0]) == (a.Len() > 0 && others[0].Len() > 0),
			"all parts cover the whole":   all.CoveredBy(sets) && all.CoveredBy(sets[1:]) == (a.Len() == 0),
			"another layout must be full": all.CoveredBy(others) && all.CoveredBy(others[1:]) == (others[0].Len() == 0),
		} {
			if !holds {
				t.Errorf("seed %d: it is not true that %s, for %v and %v", seed, what, sets, others)
			}
		}
	}
}

func TestWhatIsNoPartitionIsRefused(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"", "0", "0/2", "2/2/0", "-1/2/0", "x/2/0", "/0/0", "/257/0", "0/2/-1", "0/2/0x"} {
		if new(partition.Set).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q is read as a set", text)
		}
	}
	layout := partition.Layout{Count: 4, Token: 2}
	for _, name := range []string{"a", "a.x", "a.01", "a.+1", "a.-1", "a.256"} {
		if layout.All().Takes(name, "k") {
			t.Errorf("%s is taken for partition %d", name, layout.InSubject(name))
		}
	}
}
