package sim

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/store/memstore"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// setup is the settings that a seed chooses.
type setup struct {
	workload *workload
	order    order
	block    bool // Config.BlockOnFailure
	naming   naming

	workers, concurrency, maxAttempts int
	lease, retention, drainTimeout    time.Duration

	oldServer   bool          // NATS 2.10
	window      time.Duration // the output stream's duplicate window
	maxUnacked  int           // the source's limit on max_ack_pending, or zero
	natsLatency time.Duration
	// storeLatency is well below the lease, as docs/guarantees.md demands.
	storeLatency time.Duration

	length time.Duration // of the storm
	calm   bool          // no fault strikes

	timeout time.Duration // Config.Timeout
	rate    int           // of each group, a second; zero for none
	maxHeld int           // by a worker, or zero for the usual limit

	journal  bool // Config.Journal
	goesBack bool // the store may go back in time

	repairs, erases bool // operators do so

	partitions int  // at first, or zero in a run without
	routed     bool // subjects carry a partition
}

// order is whether workers are ordered.
type order string

const (
	unordered order = "unordered"
	ordered   order = "ordered"
	mixed     order = "ordered or not" // each time that one starts, as in a rolling deploy
)

// naming is where a message's id comes from.
type naming string

const (
	byHeader   naming = "header"
	byContent  naming = "content"
	byPosition naming = "position"
)

const (
	ms = time.Millisecond
	// maxPayload is small, so that a dead letter in parts is cheap.
	maxPayload = 8 << 10
	// longRetention is longer than any run.
	longRetention = 7 * 24 * time.Hour
)

// dice makes random choices.
type dice struct{ *rand.Rand }

// diceFor returns dice for one purpose, so that adding a purpose changes no other's choices.
func (w *world) diceFor(purpose string) dice {
	hash := fnv.New64a()
	hash.Write([]byte(purpose))
	return dice{rand.New(rand.NewPCG(w.seed, hash.Sum64()))}
}

func (d dice) chance(p float64) bool { return d.Float64() < p }

// pick returns one of the choices. Repeat one to favour it.
func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// scale returns a number from least to most, as likely in one order of magnitude as in another.
func scale[N ~int | ~int64 | ~float64](d dice, least, most N) N {
	return N(float64(least) * math.Pow(float64(most)/float64(least), d.Float64()))
}

// swarm returns the items that a run uses. Each seed takes a share of its own, since some faults
// hide what others would find.
func swarm[T any](w *world, kind string, items []T, name func(T) string) []T {
	named := func(item T) bool { return slices.Contains(w.only, name(item)) }
	narrowed, share := slices.ContainsFunc(items, named), pick(w.diceFor(kind), 0.1, 0.25, 0.25, 0.5, 0.9)
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		if narrowed {
			return !named(item)
		}
		return !w.diceFor("use " + name(item)).chance(share)
	})
}

func (w *world) chooseSetup() {
	d := w.diceFor("setup")
	s := setup{
		workload: pick(d, workloads...), order: pick(d, unordered, unordered, unordered, ordered, ordered, mixed),
		naming:  pick(d, byHeader, byContent, byContent, byPosition),
		workers: pick(d, 1, 2, 2, 3, 3, 4), concurrency: pick(d, 1, 2, 4, 8, 16), maxAttempts: pick(d, 1, 3, 5),
		lease:  pick(d, 250*ms, 500*ms, time.Second, time.Second, 2*time.Second, 2*time.Second, 5*time.Second, 15*time.Second),
		window: pick(d, 0, 2*time.Second, 2*time.Second, 10*time.Second, 2*time.Minute), maxUnacked: pick(d, 0, 0, 0, 20, 500),
		natsLatency: scale(d, ms/10, 5*ms), storeLatency: scale(d, ms/10, 5*ms), calm: d.chance(0.05),
	}
	s.journal, s.goesBack = d.chance(0.3), d.chance(0.5)
	if i := slices.IndexFunc(workloads, func(wl *workload) bool { return slices.Contains(w.only, wl.name) }); i >= 0 {
		s.workload = workloads[i]
	}
	s.block, s.oldServer = d.chance(0.4), d.chance(0.2)
	s.retention = pick(d, longRetention, longRetention, longRetention, scale(d, 4*s.lease, 20*s.lease))
	s.drainTimeout, s.length = pick(d, s.lease/2, 5*s.lease), min(scale(d, 4*s.lease, 30*s.lease), 2*time.Minute)
	flow := w.diceFor("flow")
	s.timeout, s.rate, s.maxHeld = pick(flow, 0, 0, time.Hour), pick(flow, 0, 0, 0, 0, w.size/10, w.size), pick(flow, 0, 40, 200)
	desk := w.diceFor("desk")
	s.repairs, s.erases = desk.chance(0.3) && len(w.only) == 0, desk.chance(0.3) && len(w.only) == 0
	shares := w.diceFor("shares")
	count := pick(shares, 2, 2, 3, 4, 6, 16)
	if s.routed = shares.chance(0.35); shares.chance(0.5) && len(w.only) == 0 {
		s.partitions = count
	}
	if slices.ContainsFunc(w.only, func(name string) bool { return slices.Contains(partitionSettings, name) }) {
		s.partitions, s.order = count, pick(shares, ordered, ordered, ordered, ordered, mixed)
		if !s.workload.keyed {
			s.workload = pick(shares, workloads[1:]...)
		}
	}
	for _, named := range settings {
		if slices.Contains(w.only, named.name) {
			named.set(&s)
		}
	}
	if s.order == mixed && (!s.workload.keyed || s.calm) { // a change of order needs keys, and is a fault
		s.order = unordered
	}
	if s.order == unordered || !s.workload.keyed {
		s.partitions = 0
	}
	s.routed = s.routed && s.partitions > 0
	s.block, s.oldServer = s.block && s.order == ordered, s.oldServer && s.order == unordered
	if slices.Contains(w.only, goBack) || slices.Contains(w.only, emptyStore) {
		s.goesBack, s.retention = true, longRetention
	}
	s.goesBack = s.goesBack && s.retention == longRetention // a replay of what is older than its token is a stated limit
	s.repairs, s.erases = s.repairs && s.workload.keyed, s.erases && s.workload.keyed
	w.setup = s
	w.note("%v", s)
}

// settings is what Options.Only can demand of the setup.
var settings = []struct {
	name string
	set  func(*setup)
}{
	{"ordered", func(s *setup) { s.order = ordered }},
	{"unordered", func(s *setup) { s.order = unordered }},
	{"blocking", func(s *setup) { s.order, s.block = ordered, true }},
	{"old-server", func(s *setup) { s.order, s.oldServer = unordered, true }},
	{"short-lease", func(s *setup) { s.lease, s.length = 250*ms, min(s.length, 5*time.Second) }},
	{"short-retention", func(s *setup) { s.retention = 4 * s.lease }},
	{"short-window", func(s *setup) { s.window = 2 * time.Second }},
	{"journal", func(s *setup) { s.journal = true }},
	{"no-journal", func(s *setup) { s.journal = false }},
	{"rate", func(s *setup) { s.rate = 50 }},
	{"small-buffer", func(s *setup) { s.maxHeld = 40 }},
	{"repairs", func(s *setup) { s.repairs = true }},
	{"erasures", func(s *setup) { s.erases = true }},
	{"calm", func(s *setup) { s.calm = true }},
	{"mixed", func(s *setup) { s.order = mixed }},
	{"partitions", func(*setup) {}},
	{"plain-subjects", func(s *setup) { s.routed = false }},
	{"routed", func(s *setup) { s.routed = true }},
}

// partitionSettings is those that give a run partitions.
var partitionSettings = []string{"partitions", "plain-subjects", "routed"}

func (s setup) String() string {
	return fmt.Sprintf("workload %s, %s, block on failure %v, ids by %s; %d workers with %d handlers, %d attempts, lease %v, retention %v, journal %v; "+
		"NATS 2.10 %v, duplicate window %v, max_ack_pending %d; timeout %v, rate %d, buffer %d; repairs %v, erasures %v; %d partitions, in subjects %v; a storm of %v",
		s.workload.name, s.order, s.block, s.naming, s.workers, s.concurrency, s.maxAttempts, s.lease, s.retention.Round(ms), s.journal,
		s.oldServer, s.window, s.maxUnacked, s.timeout, s.rate, s.maxHeld, s.repairs, s.erases, s.partitions, s.routed, s.length.Round(ms))
}

func (w *world) startServers() {
	d := w.diceFor("servers")
	w.clock = storeClock{loop: w.Loop, skew: time.Duration(d.NormFloat64() * float64(time.Hour))}
	w.store = memstore.New(w.clock.now)

	info := broker.Server{Version: "2.15.0", MaxPayload: maxPayload}
	if w.oldServer {
		info.Version = "2.10.29"
	}
	w.nats = natsmodel.NewServer(w.Loop, info)
	w.nats.Watcher, w.nats.ReplicaLag = w, pick(d, 0, 10, 1000)
	if skew := time.Duration(d.NormFloat64() * float64(time.Hour)); !w.goesBack {
		w.nats.StepClock(skew)
	} else { // a replayed handler is told the time by NATS
		w.nats.StepClock(w.clock.skew)
	}
	w.createSource()
	w.nats.CreateStream(jetstream.StreamConfig{Name: sideName, Subjects: []string{sideSubject}, Duplicates: w.window})
	createOutput := func() {
		w.nats.CreateStream(jetstream.StreamConfig{Name: outputName, Subjects: []string{"out.>"}, Duplicates: w.window})
	}
	if w.calm || d.chance(0.9) {
		createOutput()
	} else { // until then, no stream takes the emits
		w.After(w.Within(w.length), createOutput)
	}
}

// createSource creates a stream with no duplicate window, which lets a producer's duplicates in.
func (w *world) createSource() {
	w.nats.CreateStream(jetstream.StreamConfig{
		Name: sourceName, Subjects: []string{"in.>"}, ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: w.maxUnacked},
	})
}
