package main

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// bareWindow bounds both the prefetch and the publishes in flight.
const bareWindow = 2000

// published is a delivery that is acked once the stream has its notification.
type published struct {
	delivery jetstream.Msg
	answer   jetstream.PubAckFuture
}

// bare is the ceiling: JetStream with no store, and so with no deduplication and no
// state. It decodes, publishes without waiting, and acks every message.
func (p *peer) bare(ctx context.Context) error {
	durable, err := p.js.Consumer(ctx, job.Events, job.Durable)
	if err != nil {
		return err
	}
	deliveries, err := durable.Messages(jetstream.PullMaxMessages(bareWindow))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, deliveries.Stop)()
	inFlight := make(chan published, bareWindow)
	group.Go(func() error { return ackPublished(ctx, inFlight) })
	group.Go(func() error {
		for {
			m, err := deliveries.Next()
			if err == nil {
				err = p.handleBare(ctx, m, inFlight)
			}
			if err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

func (p *peer) handleBare(ctx context.Context, m jetstream.Msg, inFlight chan<- published) error {
	var e job.Event
	if err := json.Unmarshal(m.Data(), &e); err != nil {
		return err
	}
	if p.Work != job.Notify {
		p.tally.Add(e)
		return m.Ack()
	}
	data, err := json.Marshal(e.Notification(e.Step() + 1))
	if err != nil {
		return err
	}
	answer, err := p.js.PublishAsync(job.NotifySubject, data)
	if err != nil {
		return err
	}
	select {
	case inFlight <- published{m, answer}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func ackPublished(ctx context.Context, inFlight <-chan published) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case p := <-inFlight:
			select {
			case <-p.answer.Ok():
				err = p.delivery.Ack()
			case err = <-p.answer.Err():
			case <-ctx.Done():
			}
		}
	}
	return err
}
