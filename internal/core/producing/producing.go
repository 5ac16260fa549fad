// Package producing publishes a producer's queue, and fires its schedules.
//
// One process at a time holds the producer's lease and relays. The lease only saves work. Each relay
// sends a key's messages in the order of their positions, and package relay sends nothing that may be
// in its stream already, so a relay that has lost the lease without knowing it does no harm.
package producing

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
)

// DefaultLease is the default of Config.Lease.
const DefaultLease = 5 * time.Second

// callTimeout bounds each call to the store.
const callTimeout = 30 * time.Second

// Config configures a Producer.
type Config struct {
	Host   host.Host
	Broker broker.Broker
	Store  store.Queues

	Name      string
	Lease     time.Duration
	Schedules []Schedule
	Logger    *slog.Logger
	// Hostname and PID tell an operator where the relay runs.
	Hostname string
	PID      int
}

// Scope returns the scope of a producer's queue.
func Scope(producer string) string { return store.QueuePrefix + producer }

// Producer is one process's part of a producer.
type Producer struct {
	Config
	scope   string
	running atomic.Bool
	session atomic.Pointer[session] // nil unless this process relays
	vacant  host.Signal             // says that the lease may be free

	mu       sync.Mutex
	troubles [parts]error
	wentBack time.Time // by the store's clock
}

// part is something that can be in trouble.
type part int

const (
	leasing part = iota
	relaying
	scheduling
	marking // which holds no message back, and so has no say in Ready
	parts
)

var (
	errNotRunning = fault.Mark(fault.ErrNotRunning, errors.New("the producer is not running"))
	errStarting   = fault.Mark(fault.ErrNotRunning, errors.New("the producer is starting"))
)

// New does no I/O.
func New(cfg Config) *Producer {
	return &Producer{Config: cfg, scope: Scope(cfg.Name), vacant: host.NewSignal(), troubles: [parts]error{leasing: errNotRunning}}
}

// Ready returns nil while Run is relaying or standing by, and otherwise the reason why not.
func (p *Producer) Ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return errors.Join(p.troubles[:marking]...)
}

// note records how a part stands, and logs the start of a trouble. One that comes of stopping is none.
func (p *Producer) note(ctx context.Context, of part, err error) {
	if ctx.Err() != nil {
		return
	}
	p.mu.Lock()
	before := p.troubles[of]
	p.troubles[of] = err
	p.mu.Unlock()
	switch {
	case err == nil || before != nil && !errors.Is(before, errStarting):
	case of == marking:
		p.Logger.Warn("the producer may not notice a store that goes back in time", "error", err)
	default:
		p.Logger.Warn("the producer cannot get on, and keeps trying", "error", err)
	}
}

func (p *Producer) reset(state error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.troubles = [parts]error{leasing: state}
}

// Run relays or stands by, and fires the schedules, until ctx ends or waiting cannot help.
func (p *Producer) Run(ctx context.Context) error {
	if p.running.Swap(true) {
		return errors.New("it is running already")
	}
	defer p.running.Store(false)
	p.reset(errStarting)
	defer p.reset(errNotRunning)

	ctx, stop := context.WithCancel(ctx)
	scheduler := host.NewGroup(p.Host)
	if len(p.Schedules) > 0 {
		scheduler.Go(func() { p.schedule(ctx) })
	}
	me := registry.Relay{Owner: registry.Owner{Epoch: p.Host.Nonce()}, Lease: p.Lease, Host: p.Hostname, PID: p.PID}
	for _, s := range p.Schedules {
		me.Schedules = append(me.Schedules, s.Name)
	}
	err := p.compete(ctx, me)
	stop()
	scheduler.Join()
	p.resign(context.WithoutCancel(ctx), me)
	return err
}

// compete relays whenever it has the lease.
func (p *Producer) compete(ctx context.Context, me registry.Relay) error {
	var until time.Time
	for ; ctx.Err() == nil; p.Host.Wait(ctx, p.vacant, p.Lease/4) {
		// Without NATS it lets the lease run out, for a process that has it.
		began, held, err := p.Host.Now(), false, p.Broker.Connected()
		if err == nil {
			held, err = p.hold(ctx, me, p.Lease)
		}
		switch {
		case errors.Is(err, nats.ErrConnectionClosed):
			return err
		case held:
			until, err = began.Add(p.Lease), p.startSession()
		case ctx.Err() == nil && (err == nil || p.Host.Now().After(until)):
			p.stopSession(ctx)
		}
		p.note(ctx, leasing, err)
	}
	return nil
}

func (p *Producer) hold(ctx context.Context, me registry.Relay, hold time.Duration) (bool, error) {
	if s := p.session.Load(); s != nil {
		me.Error = text.Clip(s.failure(), 1000)
	}
	p.mu.Lock()
	if me.WentBack = p.wentBack; p.troubles[marking] != nil {
		me.Unmarked = text.Clip(p.troubles[marking].Error(), 1000)
	}
	p.mu.Unlock()
	ctx, cancel := p.Host.Timeout(ctx, p.Lease)
	defer cancel()
	return registry.HoldRelay(ctx, p.Store, p.Name, me, hold)
}

// resign publishes what it can within a lease, and hands the lease on.
func (p *Producer) resign(ctx context.Context, me registry.Relay) {
	s := p.session.Load()
	if s == nil {
		return
	}
	draining, cancel := p.Host.Timeout(ctx, p.Lease)
	defer cancel()
	if left := s.drain(draining); left > 0 {
		p.Logger.Warn("the relay stops, and leaves messages in the store for the next one", "messages", left)
	}
	p.stopSession(draining)
	if released, _ := p.hold(ctx, me, 0); released { // otherwise the lease runs out
		p.announce(vacancy)
	}
}
