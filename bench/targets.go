package main

import (
	"fmt"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// defaultConcurrency is that of consumer.Config.
const defaultConcurrency = 64

// target is a bound on a figure of one workload.
type target struct {
	workload, what string
	// figure has a value for each round, and none if a contender that it needs has not run.
	figure          func(measurement) []float64
	atLeast, atMost float64 // zero for no bound
}

var targets = []target{
	{"dedupe", "Deduplication: rate against bare JetStream", ratio(sample.rate, "onceflow", "bare"), 0.55, 0},
	{"dedupe", "Deduplication, ordered: rate against bare JetStream", ratio(sample.rate, "ordered", "bare"), 0.7, 0},
	{"orders", "Orders: rate against bare JetStream", ratio(sample.rate, "onceflow", "bare"), 0.6, 0},
	{"orders", "Orders: rate against Watermill", ratio(sample.rate, "onceflow", "watermill"), 4.5, 0},
	{"orders", "Orders: rate against Watermill with Redis pipelined", ratio(sample.rate, "onceflow", "pipelined"), 2.5, 0},
	{"always", "Orders, `appendfsync always`: rate against Watermill", ratio(sample.rate, "onceflow", "watermill"), 4, 0},
	{"always", "Orders, `appendfsync always`: rate against Watermill with Redis pipelined", ratio(sample.rate, "onceflow", "pipelined"), 4, 0},
	{"postgres", "Orders on PostgreSQL: rate against River", ratio(sample.rate, "onceflow", "river"), 12, 0},
	{"postgres", "Orders on PostgreSQL: rate against the faster of River and DBOS", ratio(sample.rate, "onceflow", "river", "dbos"), 4, 0},
	{"rows", "Rows on PostgreSQL, one refused: rate against a handler without rows", ratio(sample.rate, "rows", "empty"), 0.7, 0},
	{"orders", "Ordered: rate against unordered", ratio(sample.rate, "ordered", "onceflow"), 0.8, 0},
	{"orders", "Ordered: rate against `MaxAckPending` 1", ratio(sample.rate, "ordered", "serial"), 10, 0},
	{"orders", "Journal: rate against none", ratio(sample.rate, "journal", "onceflow"), 0.75, 0},
	{"orders", "Journal: rate against `appendfsync always`", ratio(sample.rate, "journal", "fsync"), 1, 0},
	{"hot", "One hot key: rate against spread keys", ratio(sample.rate, "hot", "spread"), 0.5, 0},
	{"copies", "Copies of one event: rate against different events", ratio(sample.rate, "copies", "different"), 1, 0},
	{"copies", "The same, with a lease of 30 s", ratio(sample.rate, "copies30", "different30"), 1, 0},
	{"link", "Ordered, 20 ms away: other keys' rate beside a hot key against without", ratio(sample.rate, "others", "spread"), 0.8, 0},
	{"slow", "A 20 ms handler: rate against what its concurrency allows", func(m measurement) []float64 {
		return m.greatest(func(s sample) float64 { return s.rate() * job.Wait.Seconds() / defaultConcurrency }, "onceflow")
	}, 0.9, 0},
	{"partitions", "Partitions, a 20 ms handler: four workers' rate against one's", ratio(sample.rate, "four", "one"), 3.5, 0},
	{"growth", "Ten times the events and orders: rate against the smaller run", ratio(sample.rate, "large", "small"), 0.85, 0},
	{"replay", "Replay: rate against bare JetStream", ratio(sample.rate, "onceflow", "bare"), 0.8, 0},
	{"latency", "Idle latency: p50 against the hand-written worker", ratio(sample.p50, "onceflow", "handwritten"), 0, 1.2},
	{"latency", "Idle latency: p99 against the hand-written worker", ratio(sample.p99, "onceflow", "handwritten"), 0, 1.2},
	{"facts", "An entity's 10,000th event with a fact: time against its 100th", ratio(sample.p50, "old", "young"), 0, 1.2},
	{"memory", "Bytes for a finished token on Redis 7, at worst", func(m measurement) []float64 {
		return m.greatest(sample.bytesPerEvent, "few7", "short7", "many7", "long7")
	}, 0, 55},
	{"memory", "Bytes for a delivered order on Redis 7, with its tokens, history and index", func(m measurement) []float64 {
		return m.greatest(func(s sample) float64 { return s.bytesPerEvent() * float64(len(job.Steps)) }, "order7")
	}, 0, 600},
}

// greatest returns the greatest of the contenders' figures in each round.
func (m measurement) greatest(figure func(sample) float64, contenders ...string) []float64 {
	most := make([]float64, len(m.Samples[contenders[0]]))
	for _, name := range contenders {
		most = most[:min(len(most), len(m.Samples[name]))]
		for round := range most {
			most[round] = max(most[round], figure(m.Samples[name][round]))
		}
	}
	return most
}

// ratio compares within each round, since the machine's speed drifts between rounds.
func ratio(figure func(sample) float64, of string, to ...string) func(measurement) []float64 {
	return func(m measurement) (ratios []float64) {
		ours, theirs := m.greatest(figure, of), m.greatest(figure, to...)
		for round := range min(len(ours), len(theirs)) {
			ratios = append(ratios, ours[round]/theirs[round])
		}
		return ratios
	}
}

func (r results) targetTable() table {
	t := table{{"figure", "measured", "least to most", "target", "met"}}
	for _, target := range targets {
		values := target.figure(r[target.workload])
		if len(values) == 0 {
			continue
		}
		s := spreadOfValues(values)
		value := s.median
		bound, met := fmt.Sprintf("at least %g", target.atLeast), value >= target.atLeast
		if target.atMost > 0 {
			bound, met = fmt.Sprintf("at most %g", target.atMost), value <= target.atMost
		}
		verdict := "no"
		if met {
			verdict = "yes"
		}
		t = append(t, []string{target.what, threeDigits(value), threeDigits(s.low) + " to " + threeDigits(s.high), bound, verdict})
	}
	return t
}

func threeDigits(figure float64) string {
	if figure >= 100 {
		return rounded(figure)
	}
	return fmt.Sprintf("%.3g", figure)
}
