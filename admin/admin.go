package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/catalog"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// ErrNotFound matches the error for a consumer, producer, key or message that does not exist. It is
// idem.ErrNotFound.
var ErrNotFound = idem.ErrNotFound

type notFoundError string

func (e notFoundError) Error() string        { return string(e) }
func (e notFoundError) Is(target error) bool { return target == ErrNotFound }

func notFound(format string, args ...any) error { return notFoundError(fmt.Sprintf(format, args...)) }

// servers is the NATS account and the store. It has no exported method, since the types that
// embed it would show that as their own.
type servers struct {
	js      jetstream.JetStream
	broker  *broker.Client
	backend store.Backend
	counter *catalog.Counter
}

// Admin reaches the consumers of one NATS account and one store. It is safe for
// concurrent use.
type Admin struct{ servers }

// New returns an Admin for the NATS and the store that the workers use. It does no I/O.
func New(js jetstream.JetStream, s *idem.Store) *Admin {
	return &Admin{servers{js: js, broker: broker.New(js), backend: store.Unwrap(s), counter: new(catalog.Counter)}}
}

// ConsumerNames returns, sorted, the consumers that have ever run.
func (a *Admin) ConsumerNames(ctx context.Context) ([]string, error) {
	var names []string
	streams := a.js.StreamNames(ctx)
	for stream := range streams.Name() {
		if name, ok := ownmsg.Consumer(stream); ok {
			names = append(names, name)
		}
	}
	if err := streams.Err(); err != nil {
		return nil, fmt.Errorf("list the streams: %w", err)
	}
	slices.Sort(names)
	return names, nil
}

// Consumer is one consumer. It is safe for concurrent use, and needs no closing. It keeps the
// settings that the workers had when it was looked up, such as their stream, so a program that
// outlasts deploys looks it up for each job.
type Consumer struct {
	servers
	name     string
	own      *ownstream.Stream
	registry registry.Registry
	binding  registry.Binding // zero if the store does not know the consumer
}

// Consumer looks up a consumer by the name in its Config. The error for an unknown name matches
// [ErrNotFound], and lists the known ones.
func (a *Admin) Consumer(ctx context.Context, name string) (*Consumer, error) {
	names, err := a.ConsumerNames(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, notFound("there is no consumer %.100q: none has run on this NATS account", name)
	case !slices.Contains(names, name):
		return nil, notFound("there is no consumer %.100q; there are: %s", name, strings.Join(names, ", "))
	}
	return a.open(ctx, name)
}

// Consumers looks up every consumer.
func (a *Admin) Consumers(ctx context.Context) ([]*Consumer, error) {
	names, err := a.ConsumerNames(ctx)
	consumers := make([]*Consumer, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		consumers[i], err = a.open(ctx, names[i])
	}
	if err != nil {
		return nil, err
	}
	return consumers, nil
}

func (a servers) open(ctx context.Context, name string) (_ *Consumer, err error) {
	c := &Consumer{servers: a, name: name, registry: registry.Registry{Store: a.backend, Consumer: name}}
	if c.own, err = ownstream.Open(ctx, a.broker, name); err != nil {
		return nil, err
	}
	if c.binding, err = c.registry.Binding(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Name is the consumer's name.
func (c *Consumer) Name() string { return c.name }

func (c *Consumer) ownName() string { return ownmsg.Names(c.name).Stream() }

// source returns the durable consumer on the user's stream, or nil if there is none.
func (c *Consumer) source(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	if c.binding.Stream == "" {
		return nil, nil
	}
	return c.durable(ctx, c.binding.Stream, c.binding.Durable)
}

// inbox returns the inbox's durable consumer, or nil if there is none.
func (c *Consumer) inbox(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	return c.durable(ctx, c.ownName(), ownmsg.InboxDurable)
}

func (a servers) durable(ctx context.Context, stream, name string) (*jetstream.ConsumerInfo, error) {
	d, err := a.js.Consumer(ctx, stream, name)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("look up durable consumer %s of stream %s: %w", name, stream, err)
	}
	return d.CachedInfo(), nil
}

// stream returns a stream's settings and state, or nil if there is no such stream.
func (a servers) stream(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	if name == "" {
		return nil, nil
	}
	s, err := a.js.Stream(ctx, name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("look up stream %s: %w", name, err)
	}
	return s.CachedInfo(), nil
}
