package main

import (
	"time"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// store is the server that a contender keeps its state in.
type store struct {
	redis    testenv.Flavor
	args     string // of redis-server
	postgres bool
}

var (
	noStore  = store{}
	everysec = store{redis: testenv.Redis7, args: "--appendfsync everysec"}
	always   = store{redis: testenv.Redis7, args: "--appendfsync always"}
	postgres = store{postgres: true}
	// Redis's histograms of latency and its log of slow commands would count as memory for tokens.
	redis7 = store{redis: testenv.Redis7, args: "--latency-tracking no --slowlog-max-len 0"}
	redis8 = store{redis: testenv.Redis8, args: "--latency-tracking no --slowlog-max-len 0"}
)

// contender is a program with its settings and, once it is in a workload, its task.
type contender struct {
	name    string // for flags and the results file
	title   string // for people
	program program
	peer    string // which of program peer's contenders

	ordered       bool
	journal       bool
	push          bool
	maxAckPending int
	concurrency   int
	pipeline      bool
	workers       int           // of a partitioned consumer
	wait          time.Duration // of their handler
	lease         time.Duration // zero for defaultLease
	sweep         []int         // the concurrencies that -sweep tries
	recovery      time.Duration // how long work that was acked may wait after a kill

	work  job.Work
	store store
	input input
}

var (
	onceflow  = contender{name: "onceflow", title: "onceflow", program: worker}
	orders    = contender{name: "onceflow", title: "onceflow", program: orderworker}
	inOrder   = contender{name: "ordered", title: "onceflow, ordered", program: orderworker, ordered: true}
	journal   = contender{name: "journal", title: "onceflow with the journal", program: orderworker, journal: true}
	bare      = contender{name: "bare", title: "bare JetStream", program: peer, peer: "bare"}
	watermill = contender{
		name: "watermill", title: "Watermill", program: peer, peer: "watermill", push: true,
		maxAckPending: 4000, concurrency: 256, sweep: []int{32, 64, 128, 256, 512},
	}
	// Automatic pipelining is an experimental feature of go-redis.
	pipelined = contender{
		name: "pipelined", title: "Watermill, Redis pipelined", program: peer, peer: "watermill", push: true, pipeline: true,
		maxAckPending: 4000, concurrency: 256, sweep: []int{64, 128, 256, 512, 1024},
	}
	handwritten = contender{
		name: "handwritten", title: "hand-written", program: peer, peer: "handwritten",
		concurrency: 512, sweep: []int{32, 64, 128, 256, 512},
	}
	serial = contender{
		name: "serial", title: "hand-written, MaxAckPending 1", program: peer, peer: "handwritten",
		ordered: true, maxAckPending: 1, concurrency: 1,
	}
	// River rescues jobs only on its leader, every 30 seconds.
	river = contender{
		name: "river", title: "River", program: peer, peer: "river",
		concurrency: 32, sweep: []int{16, 32, 64, 128}, recovery: time.Minute,
	}
	dbos = contender{
		name: "dbos", title: "DBOS", program: peer, peer: "dbos",
		concurrency: 16, sweep: []int{8, 16, 32, 64}, recovery: 10 * time.Second,
	}
)

func (c contender) as(name, title string) contender {
	c.name, c.title = name, title
	return c
}

func (c contender) playedBy(p program) contender {
	c.program = p
	return c
}

// with sets the concurrency, where a workload favours another than the usual.
func (c contender) with(concurrency int) contender {
	c.concurrency = concurrency
	return c
}

func (c contender) does(work job.Work, on store, in input) contender {
	c.work, c.store, c.input = work, on, in
	return c
}

// counts gives the contender events to deduplicate.
func (c contender) counts(on store, events int) contender {
	return c.does(job.Count, on, input{events: events, duplicates: true})
}

// notifies gives the contender orders to handle.
func (c contender) notifies(on store, events int) contender {
	return c.does(job.Notify, on, input{events: events})
}

// unit is what a workload's runs yield.
type unit int

const (
	rate unit = iota
	latency
	memory
	damage
)

// workload is contenders that are compared with each other.
type workload struct {
	name, title string
	unit        unit
	measure     func(*run) sample
	contenders  []contender
}

// once says that the workload is not timed, and one run tells all.
func (w workload) once() bool { return w.unit == memory || w.unit == damage }

// A store's memory for each token depends on how many it has.
const (
	fewTokens    = 20_000
	memoryTokens = 100_000
	manyTokens   = 3_000_000
	memoryEvents = 64_000
	longID       = 200
)

var workloads = []workload{
	{"dedupe", "Deduplication on Redis", rate, measureRate, []contender{
		onceflow.counts(everysec, 240_000), inOrder.playedBy(worker).counts(everysec, 240_000), bare.counts(noStore, 240_000),
		watermill.with(128).counts(everysec, 32_000), pipelined.with(128).counts(everysec, 32_000), handwritten.counts(everysec, 24_000),
	}},
	{"orders", "Orders on Redis", rate, measureRate, []contender{
		orders.notifies(everysec, 96_000), inOrder.notifies(everysec, 96_000),
		journal.notifies(everysec, 96_000), orders.as("fsync", "onceflow, appendfsync always").notifies(always, 96_000), bare.notifies(noStore, 96_000),
		watermill.notifies(everysec, 16_000), pipelined.notifies(everysec, 16_000),
		handwritten.notifies(everysec, 16_000), serial.notifies(everysec, 2000),
	}},
	{"always", "Orders on Redis, appendfsync always", rate, measureRate, []contender{
		orders.notifies(always, 32_000), watermill.notifies(always, 8000), pipelined.with(1024).notifies(always, 16_000), handwritten.notifies(always, 8000),
	}},
	{"postgres", "Orders on PostgreSQL", rate, measureRate, []contender{
		orders.notifies(postgres, 16_000), river.notifies(postgres, 8000), dbos.notifies(postgres, 2400),
	}},
	rowsWorkload,
	{"hot", "One hot key", rate, measureRate, []contender{
		onceflow.as("spread", "onceflow, spread keys").notifies(everysec, 40_000),
		onceflow.as("hot", "onceflow, one key").does(job.Notify, everysec, input{events: 40_000, hotEvery: 1}),
	}},
	copiesWorkload,
	linkWorkload,
	{"slow", "A handler that waits 20 ms", rate, measureRate, []contender{
		onceflow.does(job.Slow, everysec, input{events: 6400}),
	}},
	partitionsWorkload,
	{"growth", "Ten times the orders", rate, measureRate, []contender{
		orders.as("small", "onceflow").notifies(everysec, 24_000),
		orders.as("large", "onceflow, ten times").notifies(everysec, 240_000),
	}},
	{"replay", "Replay", rate, measureReplay, []contender{
		onceflow.counts(everysec, 120_000), bare.counts(noStore, 120_000),
	}},
	{"latency", "Publish to notification, idle", latency, measureLatency, []contender{
		orders.does(job.Notify, everysec, input{events: 2000, adjacent: true}),
		handwritten.with(32).does(job.Notify, everysec, input{events: 2000, adjacent: true}),
	}},
	factsWorkload,
	{"memory", "Redis memory", memory, measureMemory, []contender{
		onceflow.as("few7", "a token, 12-byte id, Redis 7").does(job.Count, redis7, input{events: fewTokens}),
		onceflow.as("short7", "a token, 12-byte id, Redis 7").does(job.Count, redis7, input{events: memoryTokens}),
		onceflow.as("many7", "a token, 12-byte id, Redis 7").does(job.Count, redis7, input{events: manyTokens}),
		onceflow.as("long7", "a token, 200-byte id, Redis 7").does(job.Count, redis7, input{events: memoryTokens, idLength: longID}),
		orders.as("order7", "an order with its four tokens, Redis 7").notifies(redis7, memoryEvents),
		onceflow.as("short8", "a token, 12-byte id, Redis 8").does(job.Count, redis8, input{events: memoryTokens}),
		onceflow.as("long8", "a token, 200-byte id, Redis 8").does(job.Count, redis8, input{events: memoryTokens, idLength: longID}),
		orders.as("order8", "an order with its four tokens, Redis 8").notifies(redis8, memoryEvents),
	}},
	{"kills", "Ten kills", damage, measureKills, []contender{
		orders.as("onceflow", "onceflow on Redis").notifies(everysec, 48_000),
		orders.as("onceflow-postgres", "onceflow on PostgreSQL").notifies(postgres, 24_000),
		bare.notifies(noStore, 48_000), watermill.notifies(everysec, 16_000), handwritten.notifies(everysec, 16_000),
		river.notifies(postgres, 4000), dbos.notifies(postgres, 2400),
	}},
}
