package prommetrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/onceflow/onceflow/consumer"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"consumer"}, labels...), nil)
}

var (
	ready    = describe("onceflow_ready", "1 if this worker is handling messages or standing by.")
	statsUp  = describe("onceflow_stats_up", "1 if this scrape could read the consumer's stats from NATS and the store.")
	entities = describe("onceflow_entities", "Entities in each state of the consumer's machine.", "state")

	gauges = []gauge[consumer.Stats]{
		{describe("onceflow_backlog_messages", "Messages that have not been delivered yet."),
			func(s consumer.Stats) float64 { return float64(s.Backlog) }},
		{describe("onceflow_unsettled_messages", "Messages being handled or waiting for a retry."),
			func(s consumer.Stats) float64 { return float64(s.Unsettled) }},
		{describe("onceflow_outbox_overdue_entries", "Outbox entries still unpublished a lease after their commit."),
			func(s consumer.Stats) float64 { return float64(s.Overdue) }},
		{describe("onceflow_outbox_age_seconds", "Age of the oldest overdue outbox entry, or 0."),
			func(s consumer.Stats) float64 { return s.OutboxAge.Seconds() }},
		{describe("onceflow_timers", "Timers that are set."),
			func(s consumer.Stats) float64 { return float64(s.Timers) }},
		{describe("onceflow_parked_keys", "Entities with parked events."),
			func(s consumer.Stats) float64 { return float64(s.ParkedKeys) }},
		{describe("onceflow_dead_letters", "Dead letters that have not been redriven or discarded."),
			func(s consumer.Stats) float64 { return float64(s.DeadLetters) }},
		{describe("onceflow_lost_messages", "About how many messages the stream has ever lost before they were handled."),
			func(s consumer.Stats) float64 { return float64(s.Lost) }},
		{describe("onceflow_stuck_handlers", "Handlers without a timeout that have run for three leases."),
			func(s consumer.Stats) float64 { return float64(s.Stuck) }},
		{describe("onceflow_abandoned_handlers", "Handlers that have ignored their timeouts, and are still running."),
			func(s consumer.Stats) float64 { return float64(s.Abandoned) }},
		{describe("onceflow_throttled_messages", "Messages that workers hold back for a rate or a breaker."),
			func(s consumer.Stats) float64 { return float64(s.Throttled) }},
		{describe("onceflow_open_breakers", "Groups whose service is taken to be down."),
			func(s consumer.Stats) float64 { return float64(s.OpenBreakers) }},
		{describe("onceflow_store_rolled_back", "1 while the store lacks commits that acks or emits rest on, and nothing is handled."),
			func(s consumer.Stats) float64 { return oneIf(s.RolledBack) }},
		{describe("onceflow_store_mended_timestamp_seconds", "When a rollback of the store was last healed, replayed or accepted, or 0."),
			func(s consumer.Stats) float64 { return float64(max(s.Mended.Unix(), 0)) }},
	}
)

// watcher collects the gauges of one kind of thing, whose stats are an S.
type watcher[S any] struct {
	timeout        time.Duration
	ready, statsUp *prometheus.Desc
	gauges         []gauge[S]
	more           []*prometheus.Desc // with further labels

	watched sync.Map // of watched[S], by name
	reads   singleflight.Group
}

type gauge[S any] struct {
	desc  *prometheus.Desc
	value func(S) float64
}

// watched is a consumer or a producer.
type watched[S any] interface {
	Name() string
	Ready() error
	Stats(context.Context) (S, error)
}

func (w *watcher[S]) add(c watched[S]) {
	w.watched.Store(c.Name(), c)
}

func (w *watcher[S]) Describe(ch chan<- *prometheus.Desc) {
	ch <- w.ready
	ch <- w.statsUp
	for _, desc := range w.more {
		ch <- desc
	}
	for _, g := range w.gauges {
		ch <- g.desc
	}
}

func (w *watcher[S]) Collect(ch chan<- prometheus.Metric) {
	var wg sync.WaitGroup
	for name, c := range w.watched.Range {
		wg.Go(func() { w.collect(ch, name.(string), c.(watched[S])) })
		if counted, ok := c.(*consumer.Consumer); ok {
			wg.Go(func() { w.collectStates(ch, name.(string), counted) })
			wg.Go(func() { w.collectPartitions(ch, name.(string), counted) })
		}
	}
	wg.Wait()
}

func (w *watcher[S]) collect(ch chan<- prometheus.Metric, name string, c watched[S]) {
	send := func(desc *prometheus.Desc, value float64) {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, name)
	}
	send(w.ready, oneIf(c.Ready() == nil))
	stats, ok := read(w, name, c.Stats)
	if send(w.statsUp, oneIf(ok)); ok {
		for _, g := range w.gauges {
			send(g.desc, g.value(stats))
		}
	}
}

func (w *watcher[S]) collectStates(ch chan<- prometheus.Metric, name string, c *consumer.Consumer) {
	states, _ := read(w, name+" states", c.States)
	for state, n := range states {
		if m, err := prometheus.NewConstMetric(entities, prometheus.GaugeValue, float64(n), name, state); err == nil { // unless it is damaged
			ch <- m
		}
	}
}

// read gives up at the timeout even if the store's client ignores its context, as
// go-redis does by default. Later scrapes join a read that is still under way, so a
// name never has two of one kind.
func read[S, T any](w *watcher[S], name string, call func(context.Context) (T, error)) (none T, ok bool) {
	answer := w.reads.DoChan(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), w.timeout)
		defer cancel()
		return call(ctx)
	})
	select {
	case a := <-answer:
		return a.Val.(T), a.Err == nil
	case <-time.After(w.timeout):
		return none, false
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
