package idgen

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

var (
	policies = map[string]ClockPolicy{"Wait": Wait, "Refuse": Refuse, "CarryOn": CarryOn, "WeakClock": WeakClock}
	// bubbleEpoch is before the time at which a synctest bubble starts.
	bubbleEpoch = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)
)

// skewed is a bubble's clock plus an error that the test sets.
type skewed struct{ offset atomic.Int64 }

func (c *skewed) now() time.Time       { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *skewed) step(d time.Duration) { c.offset.Add(int64(d)) }

func newSkewed(t *testing.T, cfg Config) (*Generator, *skewed) {
	t.Helper()
	if cfg.Layout.Epoch.IsZero() {
		cfg.Layout.Epoch = bubbleEpoch
	}
	clock := new(skewed)
	g, err := newWithClock(cfg, clock.now)
	if err != nil {
		t.Fatal(err)
	}
	return g, clock
}

func next(t *testing.T, g *Generator) ID {
	t.Helper()
	id, err := g.Next()
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestOneMillisecondBackAndForthRepeatsNothing(t *testing.T) {
	for name, policy := range policies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, clock := newSkewed(t, Config{Clock: policy})
				var last ID
				for _, step := range []time.Duration{0, -time.Millisecond, time.Millisecond} {
					clock.step(step)
					id, err := g.Next()
					if policy == Refuse && step < 0 {
						if !errors.Is(err, ErrClockBack) || id != 0 {
							t.Fatalf("got %d, %v", id, err)
						}
						continue
					}
					if err != nil || id <= last {
						t.Fatalf("after %d came %d, %v", last, id, err)
					}
					last = id
				}
			})
		})
	}
}

func TestToleranceBoundsAStepBack(t *testing.T) {
	for policy, wantWait := range map[ClockPolicy]time.Duration{Wait: time.Second, CarryOn: 0} {
		synctest.Test(t, func(t *testing.T) {
			g, clock := newSkewed(t, Config{Clock: policy})
			first, start := next(t, g), time.Now()
			clock.step(-1001 * time.Millisecond)
			if _, err := g.Next(); !errors.Is(err, ErrClockBack) {
				t.Fatalf("policy %d, past the tolerance: %v", policy, err)
			}
			clock.step(time.Millisecond)
			if id := next(t, g); id != first+1 || time.Since(start) != wantWait {
				t.Fatalf("policy %d: after %d came %d, in %v", policy, first, id, time.Since(start))
			}
		})
	}
}

func TestWaitGivesUpOnAClockThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now()
		g, err := newWithClock(Config{Layout: Layout{Epoch: bubbleEpoch}}, func() time.Time { return now })
		if err != nil {
			t.Fatal(err)
		}
		now = now.Add(-300 * time.Millisecond)
		start := time.Now()
		if _, err := g.Next(); !errors.Is(err, ErrClockBack) || time.Since(start) > time.Second {
			t.Fatalf("%v after %v", err, time.Since(start))
		}
	})
}

func TestAFullSequence(t *testing.T) {
	layout := Layout{Epoch: bubbleEpoch, TimeBits: 51, WorkerBits: 10, SequenceBits: 2}
	lead := func(t *testing.T, policy ClockPolicy, step time.Duration) (most time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			g, clock := newSkewed(t, Config{Layout: layout, Clock: policy})
			clock.step(step)
			for range 40 {
				most = max(most, layout.Split(next(t, g)).Time.Sub(clock.now()))
			}
		})
		return most
	}
	if got := lead(t, Wait, 0); got != 0 {
		t.Errorf("Wait ran %v ahead of the clock", got)
	}
	if got := lead(t, CarryOn, -50*time.Millisecond); got != 50*time.Millisecond {
		t.Errorf("CarryOn began 50ms ahead, and got %v ahead", got)
	}
	if got := lead(t, WeakClock, 0); got != 10*time.Millisecond {
		t.Errorf("40 IDs at 4 a millisecond moved WeakClock by %v", got)
	}
}

func TestIDsRiseUnderAnyClock(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		l := Layout{Epoch: bubbleEpoch}
		l.TimeBits = rapid.Uint8Range(36, 55).Draw(rt, "time bits")
		l.SequenceBits = rapid.Uint8Range(5, 63-l.TimeBits).Draw(rt, "sequence bits")
		l.WorkerBits = rapid.Uint8Max(63-l.TimeBits-l.SequenceBits).Draw(rt, "worker bits")
		l.DatacenterBits = 63 - l.TimeBits - l.SequenceBits - l.WorkerBits
		datacenter := rapid.IntRange(0, int(mask(l.DatacenterBits))).Draw(rt, "datacenter")
		worker := rapid.IntRange(0, int(mask(l.WorkerBits))).Draw(rt, "worker")
		policy := ClockPolicy(rapid.IntRange(int(Wait), int(WeakClock)).Draw(rt, "policy"))
		steps := rapid.SliceOf(rapid.IntRange(-1500, 1500)).Draw(rt, "steps")
		rapid.SyncTest(rt, func(rt *rapid.T) {
			clock := new(skewed)
			g, err := newWithClock(Config{Layout: l, Datacenter: &datacenter, Worker: &worker, Clock: policy}, clock.now)
			if err != nil {
				rt.Fatal(err)
			}
			var last ID
			for _, step := range steps {
				clock.step(time.Duration(step) * time.Millisecond)
				id, err := g.Next()
				if errors.Is(err, ErrClockBack) && policy != WeakClock {
					continue
				}
				p := l.Split(id)
				if err != nil || id <= last || p.Datacenter != datacenter || p.Worker != worker {
					rt.Fatalf("after %d came %d, %+v, %v", last, id, p, err)
				}
				if (policy == Wait || policy == Refuse) && !p.Time.Equal(clock.now()) {
					rt.Fatalf("made at %v, dated %v", clock.now(), p.Time)
				}
				last = id
			}
		})
	})
}

func TestGoroutinesShareAGenerator(t *testing.T) {
	for _, policy := range []ClockPolicy{Wait, WeakClock} {
		g, err := New(Config{Clock: policy})
		if err != nil {
			t.Fatal(err)
		}
		const goroutines, each = 8, 20_000
		all := make([]ID, goroutines*each)
		var wg sync.WaitGroup
		for ids := range slices.Chunk(all, each) {
			wg.Go(func() {
				for i := range ids {
					ids[i], _ = g.Next()
				}
				if !slices.IsSorted(ids) || ids[0] == 0 {
					t.Error("one goroutine's IDs do not rise")
				}
			})
		}
		wg.Wait()
		slices.Sort(all)
		if distinct := len(slices.Compact(all)); distinct != goroutines*each {
			t.Errorf("policy %d: %d distinct IDs", policy, distinct)
		}
		if n := testing.AllocsPerRun(100, func() { _, _ = g.Next() }); n != 0 {
			t.Errorf("policy %d: %v allocations", policy, n)
		}
	}
}

func TestASuccessorStartsInALaterMillisecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, _ := newSkewed(t, Config{})
		first := next(t, g)
		if err := g.Close(); err != nil {
			t.Fatal(err)
		}
		if _, err := g.Next(); !errors.Is(err, ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
		if g, _ = newSkewed(t, Config{}); next(t, g) <= first {
			t.Error("the successor repeated an ID")
		}
	})
}

func TestTimestampsRunOut(t *testing.T) {
	for name, policy := range policies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				layout := Layout{Epoch: time.Now(), TimeBits: 3, WorkerBits: 58, SequenceBits: 2}
				g, _ := newSkewed(t, Config{Layout: layout, Clock: policy})
				for range 27 { // from the second ID of millisecond 1 to the end of 7
					if id := next(t, g); id <= 0 {
						t.Fatal(id)
					}
				}
				for range 2 {
					if id, err := g.Next(); id != 0 || !errors.Is(err, ErrExhausted) {
						t.Fatalf("got %d, %v", id, err)
					}
				}
			})
		})
	}
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	for want, cfg := range map[string]Config{
		"Config.Worker is 32":     {Worker: new(32)},
		"Config.Worker is -1":     {Worker: new(-1)},
		"Config.Datacenter is 32": {Datacenter: new(32)},
		"Config.Datacenter is 1":  {Datacenter: new(1), Layout: Layout{TimeBits: 41, WorkerBits: 10, SequenceBits: 12}},
		"Config.Clock":            {Clock: 9},
		"Config.Tolerance":        {Tolerance: -1},
		"add up to 53":            {Layout: Layout{TimeBits: 41, SequenceBits: 12}},
		"add up to 319":           {Layout: Layout{TimeBits: 200, SequenceBits: 119}},
		"neither may be zero":     {Layout: Layout{TimeBits: 63}},
		"is in the future":        {Layout: Layout{Epoch: time.Now().Add(time.Hour)}},
		"no timestamps left":      {Layout: Layout{TimeBits: 20, WorkerBits: 31, SequenceBits: 12}},
	} {
		if g, err := New(cfg); g != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
