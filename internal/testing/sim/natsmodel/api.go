package natsmodel

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/subject"
)

// This file is the requests of JetStream's API.

func onStream[T any](ctx context.Context, c *Conn, method, name string, serve func(*Stream) (T, error)) (T, error) {
	return request(ctx, c, method, func() (none T, _ error) {
		if s := c.server.Stream(name); s != nil {
			return serve(s)
		}
		return none, errNoSuchStream
	})
}

func onDurable[T any](ctx context.Context, c *Conn, method, stream, name string, serve func(*Durable) (T, error)) (T, error) {
	return onStream(ctx, c, method, stream, func(s *Stream) (none T, _ error) {
		if d := s.Durable(name); d != nil {
			return serve(d)
		}
		return none, errNoSuchDurable
	})
}

// done traces a change that a request has made, and is the answer to that request.
func (c *Conn) done(err error, format string, args ...any) (struct{}, error) {
	if err == nil {
		c.server.loop.Tracef("nats", format+", for %s", append(args, c.process.Name)...)
	}
	return struct{}{}, err
}

// Stream implements broker.Broker.
func (c *Conn) Stream(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	return onStream(ctx, c, "Stream", name, func(s *Stream) (*jetstream.StreamInfo, error) { return s.info(), nil })
}

// StreamOf implements broker.Broker.
func (c *Conn) StreamOf(ctx context.Context, subject string) (string, error) {
	return request(ctx, c, "StreamOf", func() (string, error) {
		if s := c.server.streamOf(subject); s != nil {
			return s.Config.Name, nil
		}
		return "", nil
	})
}

// Subjects implements broker.Broker.
func (c *Conn) Subjects(ctx context.Context, stream, filter string) (map[string]uint64, error) {
	return onStream(ctx, c, "Subjects", stream, func(s *Stream) (map[string]uint64, error) { return s.subjects(filter), nil })
}

// Get implements broker.Broker.
func (c *Conn) Get(ctx context.Context, stream string, seq uint64) (*jetstream.RawStreamMsg, error) {
	return onStream(ctx, c, "Get", stream, func(s *Stream) (*jetstream.RawStreamMsg, error) { return s.Get(seq).raw(), nil })
}

// Next implements broker.Broker.
func (c *Conn) Next(ctx context.Context, stream string, from uint64, filter string) (*jetstream.RawStreamMsg, error) {
	return onStream(ctx, c, "Next", stream, func(s *Stream) (*jetstream.RawStreamMsg, error) { return s.next(from, filter).raw(), nil })
}

// Last implements broker.Broker.
func (c *Conn) Last(ctx context.Context, stream, subject string) (*jetstream.RawStreamMsg, error) {
	return onStream(ctx, c, "Last", stream, func(s *Stream) (*jetstream.RawStreamMsg, error) { return s.lastOn(subject).raw(), nil })
}

// Skim implements broker.Broker. It reads from a replica that may be behind.
func (c *Conn) Skim(ctx context.Context, span broker.Span, visit func(*jetstream.RawStreamMsg) bool) {
	messages, _ := onStream(ctx, c, "Skim", span.Stream.Config.Name, func(s *Stream) ([]*Message, error) {
		messages := s.Messages(span.From)
		return messages[:max(len(messages)-c.server.loop.Rand.IntN(c.server.ReplicaLag+1), 0)], nil
	})
	for _, m := range messages {
		if subject.Matches(span.Filter, m.Subject) && !visit(m.raw()) {
			return
		}
	}
}

// CreateStream implements broker.Broker.
func (c *Conn) CreateStream(ctx context.Context, cfg jetstream.StreamConfig) error {
	_, err := request(ctx, c, "CreateStream", func() (struct{}, error) {
		c.server.CreateStream(cfg)
		return c.done(nil, "creates stream %s", cfg.Name)
	})
	return err
}

// UpdateStream implements broker.Broker.
func (c *Conn) UpdateStream(ctx context.Context, cfg jetstream.StreamConfig) error {
	_, err := onStream(ctx, c, "UpdateStream", cfg.Name, func(s *Stream) (struct{}, error) {
		s.Config = cfg
		return c.done(nil, "updates stream %s", cfg.Name)
	})
	return err
}

// Purge implements broker.Broker.
func (c *Conn) Purge(ctx context.Context, stream, filter string, below uint64) error {
	_, err := onStream(ctx, c, "Purge", stream, func(s *Stream) (struct{}, error) {
		return c.done(nil, "purges %d messages on %s below %d", len(s.Purge(filter, below)), filter, below)
	})
	return err
}

// Delete implements broker.Broker.
func (c *Conn) Delete(ctx context.Context, stream string, seq uint64) error {
	_, err := onStream(ctx, c, "Delete", stream, func(s *Stream) (struct{}, error) {
		m := s.Get(seq)
		if m == nil {
			return struct{}{}, errNoSuchMessage
		}
		s.remove(m)
		return struct{}{}, nil
	})
	return err
}

// Consumer implements broker.Broker.
func (c *Conn) Consumer(ctx context.Context, stream, name string) (*jetstream.ConsumerInfo, error) {
	return onDurable(ctx, c, "Consumer", stream, name, func(d *Durable) (*jetstream.ConsumerInfo, error) { return d.Info(), nil })
}

// ConsumerNames implements broker.Broker.
func (c *Conn) ConsumerNames(ctx context.Context, stream string) ([]string, error) {
	return onStream(ctx, c, "ConsumerNames", stream, func(s *Stream) (names []string, _ error) {
		for _, d := range s.durables {
			names = append(names, d.config.Durable)
		}
		return names, nil
	})
}

// CreateConsumer implements broker.Broker.
func (c *Conn) CreateConsumer(ctx context.Context, stream string, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return onStream(ctx, c, "CreateConsumer", stream, func(s *Stream) (*jetstream.ConsumerInfo, error) {
		d, err := s.CreateDurable(cfg)
		if _, err := c.done(err, "creates durable %s from sequence %d", cfg.Durable, cfg.OptStartSeq); err != nil {
			return nil, err
		}
		return d.Info(), nil
	})
}

// UpdateConsumer implements broker.Broker.
func (c *Conn) UpdateConsumer(ctx context.Context, stream string, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return onStream(ctx, c, "UpdateConsumer", stream, func(s *Stream) (*jetstream.ConsumerInfo, error) {
		d := s.Durable(cfg.Durable)
		if d == nil {
			return nil, errNothingToAlter
		}
		if _, err := c.done(d.Update(cfg), "updates durable %s", cfg.Durable); err != nil {
			return nil, err
		}
		return d.Info(), nil
	})
}

// DeleteConsumer implements broker.Broker.
func (c *Conn) DeleteConsumer(ctx context.Context, stream, name string) error {
	_, err := onDurable(ctx, c, "DeleteConsumer", stream, name, func(d *Durable) (struct{}, error) {
		d.Delete()
		return c.done(nil, "deletes durable %s", name)
	})
	if errors.Is(err, errNoSuchDurable) {
		return nil
	}
	return err
}

// ResetConsumer implements broker.Broker.
func (c *Conn) ResetConsumer(ctx context.Context, stream, name string, seq uint64) error {
	if version := c.Server().Version; version.Before(2, 14) {
		return fmt.Errorf("%w: the server is %s", errors.ErrUnsupported, version)
	}
	_, err := onDurable(ctx, c, "ResetConsumer", stream, name, func(d *Durable) (struct{}, error) {
		err := d.reset(seq)
		return c.done(err, "resets durable %s to sequence %d", name, d.floor+1)
	})
	return err
}
