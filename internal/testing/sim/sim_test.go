package sim_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/internal/testing/sim"
)

// small keeps these tests quick under the race detector. `make sim` runs far more.
var small = sim.Options{Size: 200}

func TestSeeds(t *testing.T) {
	t.Parallel()
	sim.Campaign{First: 1, Seeds: 12, Parallel: 2, Options: small}.Run(t.Context(), func(r sim.Result) bool {
		if r.Failure != nil {
			sim.Explain(t.Output(), r, small)
			t.Fail()
		}
		return r.Failure == nil
	})
}

func TestSeedsWithPartitions(t *testing.T) {
	t.Parallel()
	for i, subjects := range []string{"plain-subjects", "plain-subjects", "routed"} {
		opts := sim.Options{Size: 100, Only: []string{subjects, "short-lease", "emits", "garbled", "misplaced", "join", "leave", "resize", "freeze"}}
		if r := sim.Run(uint64(i), opts); r.Failure != nil {
			sim.Explain(t.Output(), r, opts)
			t.Fail()
		}
	}
}

func TestSeedsOfAProducer(t *testing.T) {
	t.Parallel()
	opts := sim.Options{Size: 200, Only: []string{"producer"}}
	for seed := range uint64(6) {
		r := sim.Run(seed, opts)
		if r.Failure != nil {
			sim.Explain(t.Output(), r, opts)
			t.Fail()
		}
		if seed == 0 && (r.Counts["tick"] == 0 || !reflect.DeepEqual(r, sim.Run(seed, opts))) {
			t.Errorf("the run has no tick, or does not replay: %+v", r)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	t.Parallel()
	traced := func(seed uint64, opts sim.Options) (r sim.Result, digest string, lines int) {
		hash := sha256.New()
		opts.Trace = func(line string) {
			_, _ = io.WriteString(hash, line)
			lines++
		}
		r = sim.Run(seed, opts)
		return r, fmt.Sprintf("%x", hash.Sum(nil)), lines
	}
	// Every fault and every quirk is in these runs.
	names := sim.Names()
	everything, digests := names[slices.Index(names, "emits"):], map[string]bool{}
	for i, workload := range []string{"keyed", "machine"} {
		seed, opts := uint64(i+1), sim.Options{Size: 500, Only: append([]string{workload}, everything...)}
		first, digest, lines := traced(seed, opts)
		if _, again, _ := traced(seed, opts); again != digest || lines < 300 {
			t.Errorf("seed %d: a trace of %d lines has the digest %s, and then %s", seed, lines, digest, again)
		}
		if untraced := sim.Run(seed, opts); !reflect.DeepEqual(untraced, first) {
			t.Errorf("seed %d: the trace changes the run:\n%+v\n%+v", seed, untraced, first)
		}
		digests[digest] = true
	}
	if len(digests) != 2 {
		t.Error("two seeds have one trace")
	}
}

func TestAFailureIsExplained(t *testing.T) {
	t.Parallel()
	opts := sim.Options{Size: 100, Only: []string{"keyed", "emits", "kill"}}
	failed := sim.Run(3, opts)
	failed.Failure = &sim.Failure{Check: "lost", Text: "m2 is made up to be"}
	var out strings.Builder
	sim.Explain(&out, failed, opts)
	for text, wanted := range map[string]bool{
		"workload keyed": true, "publishes m2 ": true, "acks m2 ": true, "publishes m3 ": false, "seed 3 fails: lost": true,
		"simulate -seed 3 -size 100 -only keyed,emits,kill": true, "the replay ended otherwise": true,
	} {
		if strings.Contains(out.String(), text) != wanted {
			t.Errorf("%q is there: %v, in\n%s", text, !wanted, &out)
		}
	}
}
