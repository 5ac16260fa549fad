// Command worker is onceflow's contender in the workloads that orderworker cannot
// play. It uses the public API, with its default settings unless a workload needs others.
package main

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/redisstore"
)

type message = consumer.Msg[job.Event]

func orderID(m *message) string { return m.Data.OrderID }

func main() { job.Main(run) }

func run(ctx context.Context, s job.Settings, tally job.Tally) error {
	nc, err := nats.Connect(s.NATS, nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	store, err := openStore(ctx, s.Store)
	if err != nil {
		return err
	}
	c, err := newConsumer(js, store, s, tally)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

// openStore returns a store that lasts as long as the process.
func openStore(ctx context.Context, url string) (*idem.Store, error) {
	if strings.HasPrefix(url, "postgres") {
		return openPostgres(ctx, url)
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled = true
	return redisstore.New(ctx, redis.NewClient(options), redisstore.Config{})
}

func newConsumer(js jetstream.JetStream, store *idem.Store, s job.Settings, tally job.Tally) (*consumer.Consumer, error) {
	cfg := consumer.Config{Name: job.Durable, Stream: job.Events, Ordered: s.Ordered}
	if s.Partitions > 0 {
		cfg.Subjects, cfg.Partitions, cfg.PartitionToken, cfg.Concurrency = job.Subjects(s), s.Partitions, s.PartitionToken, s.Concurrency
	}
	id := consumer.WithID(func(m *message) string { return m.Data.ID })
	switch s.Work {
	case job.Insert:
		return newInserter(js, store, cfg, s, id)
	case job.Remember:
		return newRememberer(js, store, cfg, id)
	case job.Notify:
		return consumer.NewKeyed(js, store, cfg, orderID,
			func(_ context.Context, m *message, order *consumer.Entity[job.Order]) error {
				if s.Wait > 0 {
					time.Sleep(s.Wait)
				}
				return m.Emit(job.NotifySubject, order.Data.Apply(m.Data))
			}, id)
	}
	return consumer.New(js, store, cfg, func(_ context.Context, m *message) error {
		if s.Work == job.Slow {
			time.Sleep(job.Wait)
		}
		tally.Add(m.Data)
		return nil
	}, id)
}
