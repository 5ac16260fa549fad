package prommetrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceflow/onceflow/producer"
)

// WatchProducer is [Metrics.Watch] for a producer. Its metrics are named onceflow_producer_*, and
// labelled with its name.
func (m *Metrics) WatchProducer(p *producer.Producer) { m.producers.add(p) }

func newProducerWatcher(timeout time.Duration) *watcher[producer.Stats] {
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"producer"}, nil)
	}
	return &watcher[producer.Stats]{
		timeout: timeout,
		ready:   describe("onceflow_producer_ready", "1 if this process is relaying or standing by."),
		statsUp: describe("onceflow_producer_stats_up", "1 if this scrape could read the producer's stats from the store."),
		gauges: []gauge[producer.Stats]{
			{describe("onceflow_producer_backlog_messages", "Messages that are committed and still in the store."),
				func(s producer.Stats) float64 { return float64(s.Backlog) }},
			{describe("onceflow_producer_backlog_age_seconds", "Age of the oldest message in the store, or 0."),
				func(s producer.Stats) float64 { return s.BacklogAge.Seconds() }},
			{describe("onceflow_producer_relaying", "1 if some process is relaying."),
				func(s producer.Stats) float64 { return oneIf(s.Relaying) }},
			{describe("onceflow_producer_store_rolled_back_timestamp_seconds", "When the store was last found to have gone back in time, or 0."),
				func(s producer.Stats) float64 { return float64(max(s.RolledBackAt.Unix(), 0)) }},
		},
	}
}
