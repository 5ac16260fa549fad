// Package producer publishes messages to JetStream exactly when a transaction commits.
//
// A program that writes a row and then publishes can lose the message, and one that publishes first can
// announce a row that never comes. [Producer.PublishTx] stores the message in the transaction that writes the row,
// and [Producer.Emit] with the result of idem.Do or of an idemhttp request. [Producer.Run] then
// publishes it, once. It also publishes the ticks of each [Schedule].
//
// Any number of processes may run the same producer.
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/producing"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/store"
)

// Errors to match with errors.Is. They are those of package consumer.
var (
	// ErrConfig is a wrong argument or Config of [New].
	ErrConfig = fault.ErrConfig
	// ErrNotRunning is the error of [Producer.Ready] while Run has not been called, is starting, or has returned.
	ErrNotRunning = fault.ErrNotRunning
)

// Config configures a producer. Only Name is required.
type Config struct {
	// Name is the producer's identity: its unsent messages are kept under it, and processes with the
	// same name share them. It has up to 100 letters, digits, '-' and '_'. A consumer may have the same.
	Name string
	// Codec encodes messages. The default is JSON.
	Codec Codec
	// Inject is called with the context of PublishTx or Emit, and may add to the message's header.
	// For OpenTelemetry, use oteltrace.Hooks(cfg).Inject.
	Inject func(ctx context.Context, header nats.Header)
	// Schedules are published by Run.
	Schedules []Schedule
	// Lease is how long messages wait after the process that relays them has died. It defaults to
	// 5 seconds, and is from 100 ms to an hour.
	Lease time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Codec turns values into bytes. A []byte never goes through it. Every consumer.Codec is one.
type Codec interface {
	Marshal(v any) ([]byte, error)
}

func (c Config) withDefaults() Config {
	if c.Codec == nil {
		c.Codec = handling.JSON{}
	}
	c.Lease = cmp.Or(c.Lease, producing.DefaultLease)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) validate() error {
	if c.Lease < 100*time.Millisecond || c.Lease > time.Hour {
		return fmt.Errorf("Config.Lease is %v: it must be from 100ms to an hour", c.Lease)
	}
	return limit.CheckName("Config.Name", c.Name)
}

// Producer is one process's part of a producer. Its methods are safe for concurrent use.
type Producer struct {
	handle //nolint:unused // producing.Attach and Of reach it
	conn   *nats.Conn
	codec  Codec
	inject func(context.Context, nats.Header)
}

type handle = producing.Handle //nolint:unused // see Producer

// New makes a producer that keeps its messages in s until they are published. It checks its
// arguments and does no I/O.
func New(js jetstream.JetStream, s *idem.Store, cfg Config) (*Producer, error) {
	cfg = cfg.withDefaults()
	backend := store.Unwrap(s)
	queues, hasQueues := backend.(store.Queues)
	schedules, err := compile(cfg.Name, cfg.Schedules)
	if js == nil || js.Conn() == nil {
		err = errors.New("the JetStream handle or its connection is nil")
	} else if !hasQueues {
		err = errors.New("the store cannot keep a producer's messages: in a test, use producertest.NewStore")
	}
	if err = cmp.Or(store.Check(backend), cfg.validate(), err); err != nil {
		return nil, fmt.Errorf("producer: %w", fault.Mark(ErrConfig, err))
	}
	hostname, _ := os.Hostname() // only for operators to read
	p := &Producer{conn: js.Conn(), codec: cfg.Codec, inject: cfg.Inject}
	producing.Attach(p, producing.New(producing.Config{
		Host: host.Real, Broker: broker.New(js), Store: queues,
		Name: cfg.Name, Lease: cfg.Lease, Schedules: schedules, Logger: cfg.Logger.With("producer", cfg.Name),
		Hostname: hostname, PID: os.Getpid(),
	}))
	return p, nil
}

// Name returns Config.Name.
func (p *Producer) Name() string { return producing.Of(p).Name }

// Run publishes committed messages and the schedules' ticks until ctx ends. It then publishes what
// is left, for up to Config.Lease, and returns nil. Of the processes that run a producer, one relays
// the messages of all, and the others stand by.
//
// While NATS or the store is away, Run waits, for as long as it takes. It fails if it is running
// already, or with nats.ErrConnectionClosed (connect with nats.MaxReconnects(-1)).
func (p *Producer) Run(ctx context.Context) error {
	core := producing.Of(p)
	notices, err := p.conn.Subscribe(producing.NoticeSubject(core.Name), func(m *nats.Msg) { core.Notice(m.Data) })
	if err != nil {
		return p.failed("run", err)
	}
	defer notices.Unsubscribe() //nolint:errcheck // fails only if the connection is closed
	return p.failed("run", core.Run(ctx))
}

// Ready returns nil while Run is relaying or standing by, and otherwise the reason why not. It does
// no I/O, and suits a readiness probe. PublishTx and Emit work even when it fails.
func (p *Producer) Ready() error { return producing.Of(p).Ready() }

// Stats describes a producer as a whole, across all its processes.
type Stats struct {
	Backlog      int           // messages that are committed and still in the store; Redis may stop counting at 100,000
	BacklogAge   time.Duration // the age of the oldest of them
	Relaying     bool          // some process is relaying
	Error        string        // why that process has lately failed to publish, if it has
	RolledBackAt time.Time     // when the store was last found to have gone back in time, or zero
}

// Stats asks the store how the producer stands. It works without Run.
func (p *Producer) Stats(ctx context.Context) (Stats, error) {
	s, err := producing.ReadStats(ctx, producing.Of(p).Store, p.Name())
	stats := Stats{Backlog: s.Backlog, BacklogAge: s.Oldest, Relaying: s.Relaying, RolledBackAt: s.Relay.WentBack}
	if s.Relaying {
		stats.Error = s.Relay.Error
	}
	return stats, p.failed("read the stats", err)
}

// failed says which call an error is from. It returns nil for nil.
func (p *Producer) failed(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("producer %s: %s: %w", p.Name(), what, err)
}
