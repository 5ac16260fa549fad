package prommetrics

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/core/engine"
)

var (
	partitionsWanted = describe("onceflow_partitions_wanted", "The number of partitions that this worker is set to, or 0.")

	partitionOwned     = describe("onceflow_partition_owned", "1 if a worker runs the partition, with its host and pid as the owner.", "partition", "owner")
	partitionBacklog   = describe("onceflow_partition_backlog_messages", "About how many of the partition's messages have not been delivered yet.", "partition")
	partitionUnsettled = describe("onceflow_partition_unsettled_messages", "Messages of the partition that its owner holds.", "partition")
	partitionAge       = describe("onceflow_partition_oldest_age_seconds", "Age of the partition's oldest message that is not settled, or 0.", "partition")

	// ofConsumers is what a watcher has beyond its gauges, for consumers.
	ofConsumers = []*prometheus.Desc{entities, partitionsWanted, partitionOwned, partitionBacklog, partitionUnsettled, partitionAge}
)

func (w *watcher[S]) collectPartitions(ch chan<- prometheus.Metric, name string, c *consumer.Consumer) {
	send := func(desc *prometheus.Desc, value float64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{name}, labels...)...)
	}
	e := engine.Of(c)
	send(partitionsWanted, float64(e.Config().Partitions.Count))
	partitions, _ := read(w, name+" partitions", e.Partitions)
	for i, p := range partitions {
		n, owner := strconv.Itoa(i), ""
		if p.Owner != nil {
			owner = fmt.Sprintf("%s:%d", strings.ToValidUTF8(p.Owner.Host, "?"), p.Owner.PID)
		}
		send(partitionOwned, oneIf(p.Owner != nil), n, owner)
		send(partitionBacklog, float64(p.Backlog), n)
		send(partitionUnsettled, float64(p.Unsettled), n)
		send(partitionAge, p.Age.Seconds(), n)
	}
}
