package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	adapter "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// watermill is Watermill's router, with its Deduplicator on Redis and its JetStream
// adapter. The adapter's other package, on pull consumers, handles one message at a
// time for each subscriber.
func (p *peer) watermill(ctx context.Context) error {
	store, err := p.openRedis(ctx)
	if err != nil {
		return err
	}
	logger := watermill.NopLogger{}
	subscriber, err := adapter.NewSubscriberWithNatsConn(p.js.Conn(), adapter.SubscriberSubscriptionConfig{
		SubscribersCount: p.Concurrency,
		QueueGroupPrefix: job.Durable,
		JetStream: adapter.JetStreamConfig{
			AckAsync:         true,
			DurablePrefix:    job.Durable,
			SubscribeOptions: []nats.SubOpt{nats.Bind(job.Events, job.Durable), nats.ManualAck()},
		},
	}, logger)
	if err != nil {
		return err
	}
	publisher, err := adapter.NewPublisherWithNatsConn(p.js.Conn(), adapter.PublisherPublishConfig{
		Marshaler: &adapter.NATSMarshaler{}, SubjectCalculator: adapter.DefaultSubjectCalculator,
	}, logger)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	deduplicator := &middleware.Deduplicator{KeyFactory: decodeOnce, Repository: setNX{store}, Timeout: time.Minute}
	router.AddMiddleware(deduplicator.Middleware)
	if p.Work == job.Notify {
		orders := &orderBook{store: store, seed: maphash.MakeSeed()}
		router.AddHandler("orders", job.EventSubject, subscriber, job.NotifySubject, publisher, orders.handle)
	} else {
		router.AddConsumerHandler("count", job.EventSubject, subscriber, func(m *message.Message) error {
			p.tally.Add(eventOf(m))
			return nil
		})
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return router.Run(ctx) })
	select {
	case <-router.Running():
		fmt.Println(job.Subscribed)
	case <-ctx.Done():
	}
	return group.Wait()
}

type eventKey struct{}

// decodeOnce returns the event's id, and saves the handler from decoding again.
func decodeOnce(m *message.Message) (string, error) {
	var e job.Event
	err := json.Unmarshal(m.Payload, &e)
	m.SetContext(context.WithValue(m.Context(), eventKey{}, &e))
	return e.ID, err
}

func eventOf(m *message.Message) job.Event { return *m.Context().Value(eventKey{}).(*job.Event) }

// setNX is the Deduplicator's repository.
type setNX struct{ store redis.Cmdable }

func (r setNX) IsDuplicate(ctx context.Context, id string) (bool, error) {
	first, err := r.store.SetNX(ctx, "seen:"+id, 1, job.Retention).Result()
	return !first, err
}

// orderBook keeps orders in Redis. Its locks spare it a transaction, which is right
// only for a single process.
type orderBook struct {
	store redis.Cmdable
	seed  maphash.Seed
	locks [1 << 16]sync.Mutex
}

func (b *orderBook) handle(m *message.Message) ([]*message.Message, error) {
	ctx, e := m.Context(), eventOf(m)
	key := "order:" + e.OrderID
	lock := &b.locks[maphash.String(b.seed, key)%uint64(len(b.locks))]
	lock.Lock()
	defer lock.Unlock()

	before, err := b.store.Get(ctx, key).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	after, notification, err := apply(before, e)
	if err != nil {
		return nil, err
	}
	if err := b.store.Set(ctx, key, after, 0).Err(); err != nil {
		return nil, err
	}
	data, err := json.Marshal(notification)
	return []*message.Message{message.NewMessage(e.ID, data)}, err
}
