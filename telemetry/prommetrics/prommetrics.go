// Package prommetrics exports consumers' and producers' metrics to Prometheus.
//
// [Metrics.Hooks] counts and times what this process does. [Metrics.Watch] adds how
// the consumer stands across all its workers, read at each scrape. Every metric is
// named onceflow_* and labelled with the consumer's or producer's name, never with a key.
package prommetrics

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/producer"
)

// Config configures the metrics. The zero value suits most programs.
type Config struct {
	// Registerer defaults to prometheus.DefaultRegisterer.
	Registerer prometheus.Registerer
	// Timeout is the longest that a scrape waits for NATS and the store. Keep it below
	// Prometheus's scrape_timeout. The default is three seconds.
	Timeout time.Duration
}

// Metrics is the metrics of any number of consumers and producers. It is safe for concurrent use.
type Metrics struct {
	deliveries             *prometheus.CounterVec
	handler, commit, batch *prometheus.HistogramVec
	consumers              *watcher[consumer.Stats]
	producers              *watcher[producer.Stats]
}

var secondBuckets = []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// New registers the metrics. Call it once for each registry.
func New(cfg Config) (*Metrics, error) {
	if cfg.Timeout < 0 {
		return nil, fmt.Errorf("prommetrics: Config.Timeout %v is negative", cfg.Timeout)
	}
	if cfg.Registerer == nil {
		cfg.Registerer = prometheus.DefaultRegisterer
	}
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"consumer"})
	}
	timeout := cmp.Or(cfg.Timeout, 3*time.Second)
	m := &Metrics{
		deliveries: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "onceflow_deliveries_total", Help: "Deliveries to this process, by outcome.",
		}, []string{"consumer", "outcome"}),
		handler:   histogram("onceflow_handler_duration_seconds", "Time of one run of the handler, whatever its outcome.", secondBuckets),
		commit:    histogram("onceflow_commit_duration_seconds", "Time of one commit to the store.", secondBuckets),
		batch:     histogram("onceflow_commit_batch_messages", "Messages in one commit.", prometheus.ExponentialBuckets(1, 2, 11)),
		consumers: &watcher[consumer.Stats]{timeout: timeout, ready: ready, statsUp: statsUp, gauges: gauges, more: ofConsumers},
		producers: newProducerWatcher(timeout),
	}
	if err := cfg.Registerer.Register(collectors{m.deliveries, m.handler, m.commit, m.batch, m.consumers, m.producers}); err != nil {
		return nil, fmt.Errorf("prommetrics: register the metrics (one Metrics serves all the consumers of a registry): %w", err)
	}
	return m, nil
}

// Hooks returns the hooks for the consumer whose Config.Name is name. Its series exist,
// at zero, from now on.
func (m *Metrics) Hooks(name string) consumer.Hooks {
	name = strings.ToValidUTF8(name, "?") // consumer.New says what is wrong with it; a label would panic
	count := func(o consumer.Outcome) prometheus.Counter { return m.deliveries.WithLabelValues(name, string(o)) }
	var (
		done, duplicate        = count(consumer.Done), count(consumer.Duplicate)
		retry, snoozed, dead   = count(consumer.Retry), count(consumer.Snoozed), count(consumer.Dead)
		handler, commit, batch = m.handler.WithLabelValues(name), m.commit.WithLabelValues(name), m.batch.WithLabelValues(name)
		origin                 = time.Now()
	)
	return consumer.Hooks{
		Around: func(ctx context.Context, _ consumer.Meta, next func(context.Context) error) error {
			began := time.Since(origin) // reads one clock, where time.Now reads two
			err := next(ctx)
			handler.Observe((time.Since(origin) - began).Seconds())
			return err
		},
		Settled: func(_ consumer.Meta, outcome consumer.Outcome, _ error) {
			switch outcome {
			case consumer.Done:
				done.Inc()
			case consumer.Duplicate:
				duplicate.Inc()
			case consumer.Retry:
				retry.Inc()
			case consumer.Snoozed:
				snoozed.Inc()
			case consumer.Dead:
				dead.Inc()
			default:
				count(outcome).Inc()
			}
		},
		Committed: func(c consumer.Commit) {
			commit.Observe(c.Took.Seconds())
			batch.Observe(float64(c.Messages))
		},
	}
}

// Watch has each scrape report c's readiness and its [consumer.Consumer.Stats], in place
// of any consumer of the same name that was watched before. While the stats cannot be
// read, onceflow_stats_up is 0 and their series are absent, rather than falsely zero.
func (m *Metrics) Watch(c *consumer.Consumer) { m.consumers.add(c) }

// collectors registers all or nothing.
type collectors []prometheus.Collector

func (cs collectors) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range cs {
		c.Describe(ch)
	}
}

func (cs collectors) Collect(ch chan<- prometheus.Metric) {
	for _, c := range cs {
		c.Collect(ch)
	}
}
