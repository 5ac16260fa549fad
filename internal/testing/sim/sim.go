// Package sim attacks the real engine in a simulated world. One seed decides everything: the
// consumer's settings, its messages, which faults strike and when, and the order in which
// goroutines run. So a seed that fails does so again, in the same way.
//
// A run has a storm, in which messages are published and faults strike, and then a calm, in which
// everything must settle. The files are in the order of a run:
//
//	setup.go      the settings that a seed chooses
//	traffic.go    the messages, and their quirks                  add a quirk here
//	workloads.go  the consumers, written against the public API   add a workload here
//	handler.go    what their handlers have in common
//	flow.go       timeouts, groups and rates
//	worker.go     the processes that run them
//	storelink.go  the way to the store (package natsmodel has that to NATS)
//	operator.go   who redrives and discards dead letters
//	repairs.go    who repairs entities, and the checks of that
//	erasures.go   likewise for erasing them
//	faults.go     what can go wrong                               add a fault here
//	partitions.go what goes wrong with those, and their checks
//	storm.go      when it does
//	rollback*.go  a store that goes back in time: when, who mends it, its checks and its limits
//	witness.go    what is seen on the way, and checked at once
//	settle.go     the check that everything settles
//	audit.go      the checks at the end                           add a check here
//	limits.go     what docs/guarantees.md allows, and so the checks do
//	producer.go   a run of a producer in place of a consumer
//
// Code in this package takes the time and every random choice from the world's loop, and never
// lets the order of a map decide anything.
package sim

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/store/memstore"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// The names in every run.
const (
	consumerName = "sim"
	sourceName   = "IN"
	outputName   = "OUT"
)

// DefaultSize is small, since many short runs find more than a few long ones.
const DefaultSize = 2000

// Options shape or trace a run. A seed replays only with the same Size and Only.
type Options struct {
	// Size is the most messages of a run, and twenty times the fewest. Zero is DefaultSize.
	Size int
	// Only names the faults, quirks, workload and settings to use, in place of those that the seed
	// would choose. A kind of which it names none is left to the seed.
	Only []string
	// Trace is given each line of the trace.
	Trace func(line string)
}

// Result is what came of a seed.
type Result struct {
	Seed    uint64
	Failure *Failure // nil if every check held

	Messages int           // that were published, without their producer's duplicates
	Took     time.Duration // by the virtual clock
	// Counts says how often each fault struck, and some other things happened.
	Counts map[string]int
}

// Failure is a broken promise.
type Failure struct {
	Check string // one of the constants in audit.go
	Text  string // the trace of each message (m7) and key (k3) that it names is shown with it
}

func (f *Failure) Error() string { return f.Check + ": " + f.Text }

// world is one run.
type world struct {
	*loop.Loop
	setup
	seed uint64
	only []string
	size int

	nats     *natsmodel.Server
	store    *memstore.Store
	clock    storeClock
	swapped  bool // the store is an empty one, for now
	machines []*machine
	version  int   // the Config.Version of workers that start now
	lastID   int64 // of all workers' Snowflake IDs

	desks int // operators that may still repair or erase

	traffic
	storm
	witness
	setbacks
	sharing
	production *production // nil unless the run is a producer's
	counts     map[string]int
}

// Run runs one seed.
func Run(seed uint64, opts Options) Result {
	w := &world{Loop: loop.New(seed), seed: seed, only: opts.Only, size: cmp.Or(opts.Size, DefaultSize), counts: map[string]int{}}
	w.Trace = opts.Trace
	w.chooseSetup()
	produced := 0
	if w.isProducerRun() {
		w.partitions = 0
		produced = w.startProduction()
	} else {
		w.startSharing()
		w.startServers()
		w.startTraffic()
		w.startWorkers()
		w.startOperator()
		w.planStorm()
		w.awaitSettling()
	}

	err := w.Run()
	failure, ok := errors.AsType[*Failure](err)
	if err != nil && !ok {
		failure = &Failure{Check: crashed, Text: err.Error()}
	}
	return Result{Seed: seed, Failure: failure, Messages: len(w.messages) + produced, Took: w.Now(), Counts: w.counts}
}

// fail ends the run.
func (w *world) fail(check, format string, args ...any) {
	w.Stop(&Failure{Check: check, Text: fmt.Sprintf(format, args...)})
}

// note adds a line to the trace that is shown with every failure.
func (w *world) note(format string, args ...any) { w.Tracef(notable, format, args...) }

// notable stands for the speaker in such a line.
const notable = "***"
