package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// forever stands in for a pause without end, which the server does not have.
const forever = 100 * 365 * 24 * time.Hour

// bridge is for how long a pause holds the shares of a partitioned consumer. By then a worker has seen
// the pause on the anchor, or has stopped pulling for want of an answer.
const bridge = scheduler.AckWindow + 2*time.Second

// Pause stops the delivery of messages, timers and redrives to all workers, for d
// or, if d is zero, until Resume. Workers finish what they hold. It needs NATS 2.11 or later.
func (c *Consumer) Pause(ctx context.Context, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("pause consumer %s: the duration %v is negative", c.name, d)
	}
	if d == 0 {
		d = forever
	}
	until := time.Now().Add(d)
	return c.eachFeed(ctx, "pause", func(stream, name string, share *jetstream.ConsumerInfo) error {
		end := until
		if share != nil && d > bridge {
			end = share.TimeStamp.Add(bridge)
		}
		_, err := c.js.PauseConsumer(ctx, stream, name, end)
		return err
	})
}

// Resume ends a pause, and closes the breakers.
func (c *Consumer) Resume(ctx context.Context) error {
	if err := c.registry.CloseBreakers(ctx); err != nil {
		return err
	}
	return c.eachFeed(ctx, "resume", func(stream, name string, _ *jetstream.ConsumerInfo) error {
		_, err := c.js.ResumeConsumer(ctx, stream, name)
		return err
	})
}

// eachFeed does something to the consumer's own durable consumers, and then to their shares. A worker
// that makes a share later looks at the anchor before it pulls.
func (c *Consumer) eachFeed(ctx context.Context, verb string, do func(stream, name string, share *jetstream.ConsumerInfo) error) error {
	if version := c.broker.Server().Version; version.Before(2, 11) {
		return fmt.Errorf("%s needs NATS 2.11 or later, and the server is %s", verb, version)
	}
	if c.binding.Stream == "" {
		return fmt.Errorf("%s consumer %s: the store does not know which stream it reads; check --store", verb, c.name)
	}
	for _, feed := range [][2]string{{c.binding.Stream, c.binding.Durable}, {c.ownName(), ownmsg.InboxDurable}} {
		if err := do(feed[0], feed[1], nil); err != nil {
			return fmt.Errorf("%s durable consumer %s of stream %s: %w", verb, feed[1], feed[0], err)
		}
	}
	shares, err := c.shares(ctx)
	if err != nil {
		return fmt.Errorf("%s consumer %s: %w", verb, c.name, err)
	}
	for _, share := range shares {
		if err := do(share.Stream, share.Name, share.ConsumerInfo); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return fmt.Errorf("%s durable consumer %s of stream %s: %w", verb, share.Name, share.Stream, err)
		}
	}
	return nil
}
