package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/engine"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// machine runs one worker after another, as a supervisor would.
type machine struct {
	name   string
	starts int
	worker *worker // the latest, which may be dead

	nats, store duplex
	// Until these times no worker starts, the store refuses it, and it has no Snowflake IDs.
	downUntil, refusedUntil, noIDsUntil time.Duration
	repeats                             loop.Spell // of its requests to the store

	layout         partition.Layout // of its next worker
	exiled, banned bool             // it starts no more workers, and the store refuses it for good
}

// duplex is the links to a server and back.
type duplex [2]loop.Link

const up, down = 0, 1

func newDuplex(latency time.Duration) duplex { return duplex{{Latency: latency}, {Latency: latency}} }

// worker is one process with the real engine in it.
type worker struct {
	*world
	machine     *machine
	process     *loop.Process
	conn        *natsmodel.Conn
	engine      *engine.Engine
	codeVersion int
	layout      partition.Layout   // that it wants
	hanging     int                // handlers that ignore their timeouts
	cancel      context.CancelFunc // of Run
	signals     int                // goroutines that are about to call cancel
}

func (w *world) startWorkers() {
	for range w.workers {
		w.addMachine()
	}
}

func (w *world) addMachine() {
	m := &machine{name: string(rune('A' + len(w.machines))), nats: newDuplex(w.natsLatency), store: newDuplex(w.storeLatency), layout: w.layout}
	w.machines = append(w.machines, m)
	w.start(m)
}

func (w *world) start(m *machine) {
	if m.exiled {
		return
	}
	if wait := m.downUntil - w.Now(); wait > 0 {
		w.After(wait, func() { w.start(m) })
		return
	}
	m.starts++
	p := &worker{world: w, machine: m, process: w.NewProcess(fmt.Sprint(m.name, m.starts)), codeVersion: w.version}
	p.process.Skew = w.Within(48*time.Hour) - 24*time.Hour
	p.conn = w.nats.Connect(p.process, &m.nats[up], &m.nats[down])
	p.conn.At, m.worker = p.at, p
	if w.production != nil {
		w.production.run(p)
		return
	}

	ports := engine.Ports{
		Host: p.process, Broker: p.conn, Store: storeLink{p},
		NewIDs: func(context.Context) (engine.IDs, error) { return ids{p}, nil },
	}
	cfg := p.config()
	c, err := w.workload.build(p, closedJetStream(), store.Wrap[idem.Store](ports.Store), cfg)
	if err != nil {
		panic(err)
	}
	settings := engine.Of(c).Config()
	settings.MaxHeld = p.maxHeld
	p.engine = engine.New(ports, settings)
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	w.note("%s starts, with version %d, ordered %v and the partitions %+v", p.process.Name, cfg.Version, cfg.Ordered, p.layout)
	p.process.Go(func() {
		err := p.engine.Run(ctx)
		p.process.Check()
		p.exit(err, ctx.Err() != nil)
	})
}

func (p *worker) config() consumer.Config {
	cfg := consumer.Config{
		Name: consumerName, Stream: sourceName, Version: p.codeVersion, Codec: codec{}, EntityCodec: codec{},
		Ordered: p.order == ordered || p.order == mixed && p.Chance(0.5), BlockOnFailure: p.block,
		Concurrency: p.concurrency, MaxAttempts: p.maxAttempts,
		Lease: p.lease, Retention: p.retention, DrainTimeout: p.drainTimeout, Timeout: p.timeout,
		Backoff: func(attempt int) time.Duration { return p.lease / 64 << attempt },
		Logger:  slog.New(slog.DiscardHandler),
	}
	if p.journal {
		cfg.Journal = longRetention
	}
	if p.filtered {
		cfg.Subjects = sourceSubjects
	}
	if p.routed {
		cfg.Subjects = []string{"in.*.*"}
	}
	if cfg.Ordered {
		p.layout = p.machine.layout
		cfg.Partitions, cfg.PartitionToken = p.layout.Count, p.layout.Token
	}
	if p.Tracing() {
		cfg.Logger = slog.New(slog.NewTextHandler(logWriter{p}, &slog.HandlerOptions{ReplaceAttr: withoutNoise}))
	}
	return cfg
}

// at is where a worker is about to call a server, or has its answer. A fault may strike there.
func (p *worker) at(point string) {
	p.process.Check()
	p.spring(point, p.machine)
	p.process.Check()
}

// stop asks the worker to stop, as SIGTERM does.
func (p *worker) stop() {
	p.signals++
	p.process.Go(func() {
		p.signals--
		p.cancel()
	})
}

// kill ends the worker at once, unless it has ended.
func (p *worker) kill() {
	if !p.process.Dead() {
		p.crashes++
		p.end()
	}
}

func (p *worker) end() {
	p.process.Kill()
	p.conn.Drop(0)
	if !p.closing {
		p.After(p.Within(p.lease), func() { p.start(p.machine) })
	}
}

// exit judges what Run has returned, and ends the process.
func (p *worker) exit(err error, asked bool) {
	p.note("%s exits: %v", p.process.Name, err)
	switch {
	case err == nil && asked:
		if n := p.process.Goroutines() - 1 - p.signals - p.hanging; n > 0 {
			p.fail(leaked, "%d goroutines of %s have outlived Run", n, p.process.Name)
		}
		p.checkLastStop()
	case errors.Is(err, consumer.ErrDrainTimeout) && !p.closing:
		p.crashes++
	case errors.Is(err, consumer.ErrLapsed) && p.retention < longRetention:
		p.acceptLapse()
	case errors.Is(err, consumer.ErrStoreLost) && p.counts[wrongStore] > 0:
	default:
		p.fail(exited, "%s: Run returned %v", p.process.Name, err)
	}
	p.end()
}

// ids stands in for a generator of Snowflake IDs, whose reservations have tests of their own.
type ids struct{ *worker }

var errNoIDs = errors.New("no span of timestamps is reserved")

func (g ids) Next() (idgen.ID, error) {
	if g.Now() < g.machine.noIDsUntil {
		return 0, errNoIDs
	}
	g.lastID++
	return idgen.ID(g.lastID), nil
}

func (ids) Close() error { return nil }

// logWriter adds a worker's log to the trace.
type logWriter struct{ *worker }

func (l logWriter) Write(line []byte) (int, error) {
	if !l.process.Dead() {
		text, _, _ := strings.Cut(string(line), `\n`) // the rest is a stack
		l.Tracef(l.process.Name, "logs %s", text)
	}
	return len(line), nil
}

func withoutNoise(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey || a.Key == slog.LevelKey || a.Key == "consumer" {
		return slog.Attr{}
	}
	return a
}

// closedJetStream is for the public constructors, which want a handle. Nothing is sent over it.
func closedJetStream() jetstream.JetStream {
	js, err := broker.ClosedJetStream()
	if err != nil {
		panic(err)
	}
	return js
}
