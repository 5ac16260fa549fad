// Package engine drives the protocol for one worker. Package scheduler decides; this package
// owns the goroutines, and makes the calls to NATS and the store. Each step has a file:
//
//	intake.go   pull messages, and find out what they are
//	claim.go    lease their tokens and entities
//	handle.go   run the handler
//	commit.go   store its effects, and hand the outbox to package relay
//	ack.go      tell JetStream, the log and the hooks
//
// A worker (worker.go) binds to its streams and its store (bind.go), waits for its turn to own the
// consumer, and then runs a session (session.go) until something that it has bound to changes.
// The session leaves evidence of what rests on the store (witness.go). If the store has gone back
// in time, the worker waits until that is mended, or heals it (mend.go).
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/store"
)

// Config is a consumer.Config that has been checked and completed.
type Config struct {
	handling.Rules
	Source durable.Spec
	// Partitions is zero unless the consumer is ordered, and has several.
	Partitions partition.Layout

	Concurrency                    int
	Lease, Retention, DrainTimeout time.Duration
	Journal, Timeout               time.Duration
	Breaker                        bool
	MaxHeld                        int // see scheduler.Config; the simulation lowers it
	References                     registry.References

	Logger    *slog.Logger
	Settled   []func(*handling.Meta, handling.Outcome, error)
	Committed []func(messages int, took time.Duration)
}

// tick is how often a worker looks at things that nobody tells it about.
func (c *Config) tick() time.Duration { return min(c.Lease/4, 500*time.Millisecond) }

// callTimeout bounds every call to the store, since a connection can go silent.
func (c *Config) callTimeout() time.Duration { return min(max(c.Lease, 10*time.Second), time.Minute) }

// Ports is all that a worker can reach. The simulation gives it other ones.
type Ports struct {
	Host   host.Host
	Broker broker.Broker
	Store  store.Backend
	// NewIDs leases a worker id.
	NewIDs func(context.Context) (IDs, error)
}

// IDs issues Snowflake IDs, as idgen.Generator does.
type IDs interface {
	Next() (idgen.ID, error)
	Close() error
}

// env is what every part of a worker is given: the settings, the outside world, and the way to
// call it. No part can reach another through it.
type env struct {
	Ports
	cfg      *Config
	registry registry.Registry
	calls    *calls
}

// Engine is one worker.
type Engine struct {
	env     *env
	health  *health
	running atomic.Bool
}

// New returns a worker that has not started.
func New(ports Ports, cfg Config) *Engine {
	health := &health{host: ports.Host, logger: cfg.Logger, down: fault.ErrNotRunning}
	return &Engine{health: health, env: &env{
		Ports: ports, cfg: &cfg, registry: registry.Registry{Store: ports.Store, Consumer: cfg.Name},
		calls: &calls{host: ports.Host, health: health, timeout: cfg.callTimeout(), longestPause: cfg.tick()},
	}}
}

// Config returns the configuration.
func (e *Engine) Config() Config { return *e.env.cfg }

// Store returns the store.
func (e *Engine) Store() store.Backend { return e.env.Store }

// Ready implements consumer.Consumer.Ready.
func (e *Engine) Ready() error {
	if err := e.Active(); !errors.Is(err, fault.ErrStandby) {
		return err
	}
	return nil
}

// Active implements consumer.Consumer.Active.
func (e *Engine) Active() error {
	err := e.health.check()
	if !errors.Is(err, fault.ErrNotRunning) && e.env.Broker.Connected() != nil {
		return broker.ErrDisconnected // which is why other things fail
	}
	return err
}

// Run implements consumer.Consumer.Run.
func (e *Engine) Run(ctx context.Context) error {
	name := e.env.cfg.Name
	if !e.running.CompareAndSwap(false, true) {
		return fmt.Errorf("consumer %s: Run has been called already, and has not returned", name)
	}
	defer e.running.Store(false)
	e.health.reset(errStarting)
	err := (&worker{env: e.env, health: e.health}).run(ctx, e.Active)

	switch {
	case err == nil, ctx.Err() != nil && errors.Is(err, ctx.Err()):
		e.health.reset(fault.ErrNotRunning)
		return nil
	case errors.Is(err, store.ErrForgot):
		err = fmt.Errorf("%w, so earlier messages could take effect again. "+
			"Check the store's address, or restore its data. To go on without its tokens, entities, timers and unsent messages, "+
			"run `onceflow accept-loss %s`", err, name)
	case errors.Is(err, nats.ErrConnectionClosed):
		err = fmt.Errorf("%w; to wait for NATS however long it is away, connect with nats.MaxReconnects(-1)", err)
	}
	e.health.reset(fmt.Errorf("%w: %w", fault.ErrNotRunning, err))
	return fmt.Errorf("consumer %s: %w", name, err)
}
