package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Consumer implements Broker.
func (c *Client) Consumer(ctx context.Context, stream, name string) (*jetstream.ConsumerInfo, error) {
	info, err := request[jetstream.ConsumerInfo](ctx, c, "CONSUMER.INFO."+stream+"."+name, nil)
	if err == nil && leaderless(info.Cluster) {
		err = errNoLeader
	}
	if err != nil {
		return nil, fmt.Errorf("look up durable consumer %s of stream %s: %w", name, stream, err)
	}
	return info, nil
}

// ConsumerNames implements Broker.
func (c *Client) ConsumerNames(ctx context.Context, stream string) (names []string, _ error) {
	for {
		page, err := request[struct {
			Total     int
			Consumers []string
		}](ctx, c, "CONSUMER.NAMES."+stream, map[string]any{"offset": len(names)})
		if err != nil {
			return nil, fmt.Errorf("list the consumers of stream %s: %w", stream, err)
		}
		if names = append(names, page.Consumers...); len(page.Consumers) == 0 || len(names) >= page.Total {
			return names, nil
		}
	}
}

// CreateConsumer implements Broker.
func (c *Client) CreateConsumer(ctx context.Context, stream string, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return c.written(c.js.CreateConsumer(ctx, stream, cfg))
}

// UpdateConsumer implements Broker.
func (c *Client) UpdateConsumer(ctx context.Context, stream string, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return c.written(c.js.UpdateConsumer(ctx, stream, cfg))
}

func (c *Client) written(consumer jetstream.Consumer, err error) (*jetstream.ConsumerInfo, error) {
	if err != nil {
		return nil, unanswered(c.js.Conn(), "CONSUMER.CREATE.", err)
	}
	return consumer.CachedInfo(), nil
}

// DeleteConsumer implements Broker.
func (c *Client) DeleteConsumer(ctx context.Context, stream, name string) error {
	_, err := request[struct{}](ctx, c, "CONSUMER.DELETE."+stream+"."+name, nil)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil
	}
	return err
}

// ResetConsumer implements Broker.
func (c *Client) ResetConsumer(ctx context.Context, stream, name string, seq uint64) error {
	if version := c.Server().Version; version.Before(2, 14) {
		return fmt.Errorf("%w: the server is %s", errors.ErrUnsupported, version)
	}
	_, err := request[struct{}](ctx, c, "CONSUMER.RESET."+stream+"."+name, map[string]any{"seq": seq})
	if errors.Is(err, jetstream.ErrConsumerInvalidReset) {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return err
}

var ackBody, extendBody = []byte("+ACK"), []byte("+WPI")

// Answer implements Broker. Losing an answer costs only a redelivery.
func (c *Client) Answer(a Answer) {
	body := ackBody
	switch {
	case a.Verb == Extend:
		body = extendBody
	case a.Verb == Nak && a.Delay > 0:
		body = fmt.Appendf(nil, `-NAK {"delay":%d}`, a.Delay)
	case a.Verb == Nak:
		body = []byte("-NAK")
	}
	_ = c.js.Conn().Publish(a.Reply, body)
}

// Flush implements Broker.
func (c *Client) Flush(ctx context.Context) error { return c.js.Conn().FlushWithContext(ctx) }
