package sqlstore_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/store"
)

// BenchmarkClaimCommit takes batches through the store from one goroutine,
// starting with empty tables. On Linux it also reports CPU time.
func BenchmarkClaimCommit(b *testing.B) {
	for _, kind := range targets {
		b.Run(kind.name, func(b *testing.B) {
			g := kind.start(b)
			for _, size := range []int{1, 512} {
				for name, step := range map[string]func(*fixture, int, int){"keyless": keylessBatch, "keyed": orderBatch} {
					b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
						f := newFixture(b, g.database(b).Open(b), sqlstore.Config{})
						n, client, server := 0, cpuTime(os.Getpid(), false), g.cpuTime()
						for ; b.Loop(); n++ {
							step(f, n, size)
						}
						b.ReportMetric(float64(n*size)/b.Elapsed().Seconds(), "msgs/s")
						perMessage := func(d time.Duration) float64 { return float64(d.Microseconds()) / float64(n*size) }
						b.ReportMetric(perMessage(cpuTime(os.Getpid(), false)-client), "client-µs/msg")
						b.ReportMetric(perMessage(g.cpuTime()-server), "server-µs/msg")
					})
				}
			}
		})
	}
}

func (g target) cpuTime() time.Duration {
	if g.server == nil {
		return 0
	}
	return cpuTime(g.server.PID(), true)
}

// cpuTime is what a process has used so far, or zero where there is no /proc.
func cpuTime(pid int, withChildren bool) (total time.Duration) {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(stat), ") ")
		fields := strings.Fields(rest) // state, parent, ..., and four times from the twelfth
		if len(fields) < 15 || (path != fmt.Sprintf("/proc/%d/stat", pid) && (!withChildren || fields[1] != strconv.Itoa(pid))) {
			continue
		}
		times := fields[11:13]
		if withChildren {
			times = fields[11:15]
		}
		for _, field := range times {
			ticks, _ := strconv.Atoi(field)
			total += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return total
}

func keylessBatch(f *fixture, n, size int) {
	c := f.newClaim("")
	for i := range size {
		id := store.NewTokenID(f.scope.Name, "", fmt.Sprint(n*size+i))
		c.Groups = append(c.Groups, store.ClaimGroup{Tokens: []store.ClaimToken{{ID: id, Stamp: 1, Fingerprint: 1}}})
	}
	must(f.t, f.Claim(f.t.Context(), c))
	must(f.t, f.Commit(f.t.Context(), commitOf(c, nil)))
}

// orderBatch gives each key four messages, in four batches. Each writes 400 bytes
// of entity and 200 of outbox; the first sets a timer and the second cancels it.
func orderBatch(f *fixture, n, size int) {
	ctx, turn := f.t.Context(), n%4
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprintf("%032x", store.NewTokenID("", "", fmt.Sprint(n/4*size+i)))
	}
	c := f.newClaim(fmt.Sprint(turn), names...)
	for i := range c.Groups {
		c.Groups[i].Tokens[0].Stamp = int64(n*size + i + 1)
	}
	must(f.t, f.Claim(ctx, c))
	body := make([]byte, 400)
	_, _ = rand.Read(body)
	commit := commitOf(c, body)
	for i := range commit.Groups {
		g := &commit.Groups[i]
		g.Outbox = body[:200]
		timer := []store.Timer{{ID: g.Entity.Number, Key: g.Key, Name: "expire", Due: time.UnixMilli(1<<42 + g.Entity.Number)}}
		switch turn {
		case 0:
			g.SetTimers = timer
		case 1:
			g.CancelTimers = timer
		}
	}
	must(f.t, f.Commit(ctx, commit))
	if len(commit.Groups) != size || !commit.Groups[size-1].Committed {
		f.t.Fatal("a batch was not committed")
	}
	must(f.t, f.Clear(ctx, f.scope.Name, []store.ParcelID{commit.Groups[0].Parcel}))
}
