//go:build linux

package chaos

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// The default lease, which a benchmark has no reason to shorten.
const benchLease = 15 * time.Second

// Run with -benchtime 1x.
func BenchmarkBacklogMemory(b *testing.B) {
	peaks := map[int]float64{}
	defer func() {
		// One peak differs from the next by a fifth, with the moment of a collection.
		if small, large := peaks[100_000], peaks[1_000_000]; small > 0 && large > 1.3*small {
			b.Errorf("memory grows with the backlog: %.0f MB for 100,000 events and %.0f for a million", small, large)
		}
	}()
	for _, backlog := range []struct {
		name            string
		events, payload int
		limitMB         float64
	}{
		{"100000", 100_000, 0, 200},
		{"1000000", 1_000_000, 0, 200},
		{"2000x1MB", 2000, 1_000_000, 500},
	} {
		b.Run(backlog.name, func(b *testing.B) {
			peak := 0.0
			for b.Loop() {
				peak = max(peak, drain(b, backlog.events, backlog.payload))
			}
			peaks[backlog.events] = peak
			b.ReportMetric(peak, "peak-MB")
			if peak > backlog.limitMB {
				b.Errorf("the worker took %.0f MB; the limit is %.0f", peak, backlog.limitMB)
			}
		})
	}
}

// drain returns the peak resident memory, in MB, of a worker that handles a backlog.
// Each event emits a message of its own size.
func drain(b *testing.B, events, payload int) float64 {
	r := newRig(b, setup{store: onRedis, Settings: Settings{Lease: benchLease}})
	r.RunLog, r.NATS, r.Store, r.keys = "", r.direct.NATS, r.direct.Store, events/10
	backlog, pad := r.traffic(events), strings.Repeat("x", payload)
	for i := range backlog {
		backlog[i].Pad = pad
	}
	r.publish(backlog...)
	w := r.start()
	r.settle()

	// Unlike a child's rusage, this does not start from its parent's peak.
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.PID()))
	r.must(err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kiB float64
	_, err = fmt.Sscan(line, &kiB)
	r.must(err)
	r.finish()
	return kiB * 1024 / 1e6
}

// BenchmarkOldEntity times single events, from publish to emit, by turns on a machine's
// entity that has had 100 events and on one that has had 10,000. Run with
// -benchtime 200x, since every turn makes both older.
func BenchmarkOldEntity(b *testing.B) {
	r := newRig(b, setup{store: onRedis, Settings: Settings{Handler: Machine, Lease: benchLease}})
	r.RunLog, r.NATS, r.Store, r.duplicates = "", r.direct.NATS, r.direct.Store, false
	young, old := Event{Key: "young"}, Event{Key: "old"}
	r.start()
	r.publish(slices.Repeat([]Event{young}, 100)...)
	r.publish(slices.Repeat([]Event{old}, 10_000)...)
	r.settle()

	emits, err := r.js.Conn().SubscribeSync(OutSubject)
	r.must(err)
	var took [2][]time.Duration
	for b.Loop() {
		for i, e := range []Event{young, old} {
			began := time.Now()
			r.publish(e)
			_, err := emits.NextMsg(testenv.Patience)
			r.must(err)
			took[i] = append(took[i], time.Since(began))
		}
	}
	r.finish()
	median := func(ds []time.Duration) float64 {
		slices.Sort(ds)
		return float64(ds[len(ds)/2].Microseconds())
	}
	b.ReportMetric(median(took[0]), "µs/100th")
	b.ReportMetric(median(took[1]), "µs/10000th")
	b.ReportMetric(median(took[1])/median(took[0]), "ratio")
}
