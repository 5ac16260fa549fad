package sim

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Campaign is seeds that follow each other.
type Campaign struct {
	First    uint64
	Seeds    int // zero for no end
	Parallel int
	Options
}

// Run runs the seeds until ctx ends or each returns false. It calls each for one seed at a time,
// in their order, so which failure comes first does not depend on the machine.
func (c Campaign) Run(ctx context.Context, each func(Result) (more bool)) {
	var (
		started atomic.Uint64
		runners sync.WaitGroup
		results = make(chan Result)
	)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for range max(c.Parallel, 1) {
		runners.Go(func() {
			for ctx.Err() == nil {
				n := started.Add(1)
				if c.Seeds > 0 && n > uint64(c.Seeds) {
					return
				}
				results <- runWatched(c.First+n-1, c.Options)
			}
		})
	}
	go func() {
		runners.Wait()
		close(results)
	}()

	early, next, more := map[uint64]Result{}, c.First, true
	for r := range results {
		for early[r.Seed] = r; more && early[next].Counts != nil; next++ {
			if more = each(early[next]); !more {
				stop()
			}
			delete(early, next)
		}
	}
}

// runWatched names the seed if a run hangs, as it does when a goroutine waits on anything but its host.
func runWatched(seed uint64, opts Options) Result {
	watchdog := time.AfterFunc(10*time.Minute, func() { panic(fmt.Sprintf("seed %d hangs", seed)) })
	defer watchdog.Stop()
	return Run(seed, opts)
}

// shownLines is the most lines of a trace that Explain shows.
const shownLines = 200

// Explain runs a seed that has failed again, with a trace. It writes the failure, the command that
// replays it, and the lines about the faults and about what the failure names.
func Explain(out io.Writer, failed Result, opts Options) {
	var lines []string
	relevant, last := concerns(failed.Failure), 0
	opts.Trace = func(line string) {
		if relevant(line) {
			lines = append(lines, line)
			last = len(lines)
		} else if background.MatchString(line) {
			lines = append(lines, line)
		}
	}
	again := Run(failed.Seed, opts)
	if last > 0 && failed.Failure.Check != stuck {
		lines = lines[:min(last+10, len(lines))]
	}
	if cut := len(lines) - shownLines; cut > 0 {
		lines = slices.Replace(lines, shownLines/4, shownLines/4+cut, fmt.Sprintf("    (%d lines are left out)", cut))
	}

	command := fmt.Sprint("go run ./internal/testing/sim/simulate -seed ", failed.Seed)
	if opts.Size != 0 && opts.Size != DefaultSize {
		command += fmt.Sprint(" -size ", opts.Size)
	}
	if len(opts.Only) > 0 {
		command += " -only " + strings.Join(opts.Only, ",")
	}
	fmt.Fprintf(out, "%s\n\nseed %d fails: %v\nReplay it, and add -trace for every line:\n  %s\n", strings.Join(lines, "\n"), failed.Seed, failed.Failure, command)
	if again.Failure == nil || again.Failure.Check != failed.Failure.Check || again.Took != failed.Took {
		fmt.Fprintf(out, "But the replay ended otherwise (%v), so something depends on real time, real chance or the order of a map.\n", again.Failure)
	}
}

var (
	messageName = regexp.MustCompile(`\bm\d+\b`)
	keyName     = regexp.MustCompile(`\bk\d+\b`)
	background  = regexp.MustCompile(regexp.QuoteMeta(notable) + `|logs msg="(dropped|stream|durable)|nats +(creates|updates|deletes|resets)`)
)

// concerns returns a test for the lines about what a failure names. If that is messages, the other
// messages of their key are left out.
func concerns(f *Failure) func(line string) bool {
	messages, keys := messageName.FindAllString(f.Text, -1), keyName.FindAllString(f.Text, -1)
	return func(line string) bool {
		if m := messageName.FindString(line); m != "" && messages != nil {
			return slices.Contains(messages, m)
		}
		return slices.Contains(keys, keyName.FindString(line))
	}
}

// Names returns what Options.Only can name.
func Names() (names []string) {
	for _, wl := range workloads {
		names = append(names, wl.name)
	}
	names = append(names, producerRun)
	for _, s := range settings {
		names = append(names, s.name)
	}
	for _, q := range quirks {
		names = append(names, q.name)
	}
	for _, f := range slices.Concat(faults, partitionFaults) {
		names = append(names, f.name)
	}
	return names
}
