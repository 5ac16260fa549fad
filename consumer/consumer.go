// Package consumer handles JetStream messages with exactly-once effects.
//
// A handler's state change, emitted messages and timers, and on SQL its own rows,
// are committed together, once, whatever is killed, paused, duplicated or
// redelivered. Every message ends as done, or as a dead letter that says why.
//
// The body of a handler can run again after a fault, so a call to the outside
// world should pass on [Meta.IdempotencyKey]. Without a fault it runs once.
//
// [New] makes a consumer of independent messages. [NewKeyed] makes one whose
// messages are about entities, such as orders, each with state of its own.
// [NewRouted] gives each type of message a Go type and a handler. Any number of
// processes may run the same consumer.
//
// Other programs can read an entity with [Get], wait for one with [Wait], and get a
// handler's reply with [Call].
package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/engine"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/ids/reserve"
	"github.com/onceflow/onceflow/internal/store"
)

// Consumer is one worker of a consumer. Its methods are safe for concurrent use.
type Consumer struct {
	handle //nolint:unused // engine.Attach and Of reach it
	conn   *nats.Conn
}

type handle = engine.Handle //nolint:unused // see Consumer

// New makes a consumer that calls handle for each message, with up to
// Config.Concurrency calls at once. It checks its arguments and does no I/O.
//
// If handle returns nil, its effects are committed. If it returns an error, panics
// or calls runtime.Goexit, they are dropped and the message is retried; see also [Permanent] and
// [Snooze]. Its context ends with the cause [ErrTimeout], [ErrLeaseLost] or [ErrDrainTimeout].
func New[T any](js jetstream.JetStream, s *idem.Store, cfg Config,
	handle func(context.Context, *Msg[T]) error, opts ...Option[T],
) (*Consumer, error) {
	if handle == nil {
		return nil, configError(errors.New("the handler is nil"))
	}
	return build(js, s, cfg, newReader(cfg, opts).handler(withoutEntity(handle)))
}

func withoutEntity[T any](handle func(context.Context, *Msg[T]) error) func(context.Context, *Msg[T], *handling.Run) error {
	return func(ctx context.Context, m *Msg[T], _ *handling.Run) error { return handle(ctx, m) }
}

// NewKeyed is [New] for messages that are about an entity, which key names. The
// messages of one key are handled one at a time, across all workers, and each
// call of handle is given the entity as the one before left it. A message whose
// key is empty becomes a dead letter.
func NewKeyed[T, S any](js jetstream.JetStream, s *idem.Store, cfg Config, key func(*Msg[T]) string,
	handle func(context.Context, *Msg[T], *Entity[S]) error, opts ...Option[T],
) (*Consumer, error) {
	if key == nil || handle == nil {
		return nil, configError(errors.New("the key function or the handler is nil"))
	}
	reader := newReader(cfg, opts)
	reader.key = key
	handler := reader.handler(withEntity(handle))
	handler.CheckData = checkData[S]
	return build(js, s, cfg, handler)
}

func checkData[S any](c handling.Codec, data []byte) error {
	return handling.UnmarshalEntity(c, data, new(S))
}

func withEntity[T, S any](handle func(context.Context, *Msg[T], *Entity[S]) error) func(context.Context, *Msg[T], *handling.Run) error {
	return func(ctx context.Context, m *Msg[T], run *handling.Run) error {
		e := &Entity[S]{Version: run.Version, Number: run.Number, run: run}
		codec := run.Handler().EntityCodec
		err := handling.UnmarshalEntity(codec, run.Entity.Data, &e.Data)
		if err != nil {
			return err
		}
		if err = handle(ctx, m, e); err != nil {
			return err
		}
		run.Entity.Data, err = handling.MarshalEntity(codec, &e.Data)
		return err
	}
}

func build(js jetstream.JetStream, s *idem.Store, cfg Config, handler handling.Handler) (*Consumer, error) {
	cfg, backend := cfg.withDefaults(), store.Unwrap(s)
	err := cmp.Or(store.Check(backend), cfg.validate(), cfg.validateFinding(handler.Keyed), cfg.validatePartitions(handler.Keyed))
	if !handler.Keyed && len(cfg.Upgrades)+len(cfg.RenamedStates) > 0 {
		err = errors.New("Config.Upgrades and RenamedStates need a consumer with keys")
	}
	if js == nil || js.Conn() == nil {
		err = errors.New("the JetStream handle or its connection is nil")
	}
	if err != nil {
		return nil, configError(err)
	}
	handler.Codec, handler.EntityCodec = cfg.Codec, cfg.EntityCodec
	c := &Consumer{conn: js.Conn()}
	engine.Attach(c, engine.New(engine.Ports{
		Host: host.Real, Broker: broker.New(js), Store: backend,
		NewIDs: func(ctx context.Context) (engine.IDs, error) {
			return reserve.NewGenerator(ctx, backend, idgen.Config{})
		},
	}, cfg.forEngine(handler)))
	return c, nil
}

func configError(err error) error { return fault.Mark(ErrConfig, fmt.Errorf("consumer: %w", err)) }

// Name returns Config.Name.
func (c *Consumer) Name() string { return engine.Of(c).Config().Name }

// Run handles messages until ctx ends. It then lets the running handlers finish
// and commit, gives the other messages back, and returns nil.
//
// While NATS or the store is away, or the store has gone back in time, Run waits, for as long as
// it takes. It returns an error
// only when waiting cannot help, and the error says what to do. It matches [ErrRefused],
// [ErrStoreLost], [ErrNewerFormat], [ErrDrainTimeout], or nats.ErrConnectionClosed (connect
// with nats.MaxReconnects(-1)).
func (c *Consumer) Run(ctx context.Context) error {
	e := engine.Of(c)
	if n := c.conn.Opts.MaxReconnect; n >= 0 {
		e.Config().Logger.Info("the NATS connection gives up after a long outage, which stops the consumer; "+
			"nats.MaxReconnects(-1) makes it wait", "max_reconnects", n)
	}
	return e.Run(ctx)
}

// Ready returns nil while Run is handling messages or standing by. Otherwise it returns the
// reason why not: [ErrRolledBack], [ErrNotRunning] along with the error that Run has returned, or the
// error of a call that the worker keeps trying. It does no I/O, and suits a readiness probe.
func (c *Consumer) Ready() error { return engine.Of(c).Ready() }

// Active is Ready, but returns [ErrStandby] while the worker stands by.
func (c *Consumer) Active() error { return engine.Of(c).Active() }

// WaitCaughtUp returns once every message that was in the stream when it was
// called is done or dead, whichever workers handled them. Use it beside Run, to
// learn when a rebuilt projection can take readers.
func (c *Consumer) WaitCaughtUp(ctx context.Context) error {
	return engine.Of(c).WaitCaughtUp(ctx)
}
