package sim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/producing"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
	"github.com/onceflow/onceflow/producer"
)

// This file is a run in which the workers are a producer's processes, with a schedule that ticks each
// second. It has the setup, the servers and the storm of any other, and its own traffic and checks.

const producerRun = "producer"

// producerFaults is those that need no consumer.
var producerFaults = []string{
	"kill", "stop", "outage", "freeze", "starve", "store-cut", "store-down", "store-loss", "store-late", "store-repeat", "store-clock",
	"nats-cut", "nats-loss", "nats-late", "nats-restart", "nats-election", "output-full",
}

// producerPoints is where such a run's traps are laid.
var producerPoints = []string{
	"ParcelIDs answered", "ReadParcels answered", "publish", "published", "Clear", "Swap", "Claim answered", "Commit", "Commit answered",
	"Count", "Count answered", "Stream answered", "Next answered", "",
}

// production is what such a run knows.
type production struct {
	*world
	cores    map[*worker]*producing.Producer
	queued   map[string]*queued // by payload
	latest   map[string]*queued // by key
	due      int                // messages that are not in the stream yet
	lastTick time.Time
}

// queued is a message or a tick.
type queued struct {
	emit
	name  string
	after *queued // the one before it of its key
}

// isProducerRun gives a producer one seed in sixteen, unless Only decides.
func (w *world) isProducerRun() bool {
	return slices.Contains(w.only, producerRun) || len(w.only) == 0 && w.diceFor(producerRun).IntN(16) == 0
}

func (w *world) startProduction() (messages int) {
	w.goesBack, w.journal, w.order, w.retention = false, false, unordered, longRetention
	w.only = swarm(w, "faults", producerFaults, func(name string) string { return name })
	w.calm = w.calm || len(w.only) == 0
	w.note("this run is a producer's")
	pr := &production{world: w, cores: map[*worker]*producing.Producer{}, queued: map[string]*queued{}, latest: map[string]*queued{}}
	w.production = pr
	w.startServers()
	w.nats.Watcher = pr
	d := w.diceFor("queue")
	keys := scale(d, 1, 50)
	// A relay lists its whole backlog at each look, which takes real time here and no virtual time.
	size := min(w.size, 5000)
	pr.due = scale(d, max(size/20, 1), size)
	for i := range pr.due {
		at := time.Duration(d.Float64() * float64(w.length)).Round(pick(d, 1, 1, w.length/4)) // in bursts too
		key := pick(d, "", fmt.Sprint("k", d.IntN(keys)), fmt.Sprint("k", d.IntN(keys)))
		w.After(at, func() { pr.commit(fmt.Sprint("m", i), key) })
	}
	w.startWorkers()
	w.planStorm()
	w.After(w.length+ms, pr.awaitSettling)
	return pr.due
}

// commit stores a message with a result, and sends a notice that may be lost.
func (pr *production) commit(name, key string) {
	ctx, scope, token := context.Background(), store.Scope{Name: "calls"}, store.NewTokenID("calls", "", name)
	claim := store.Claim{Scope: scope, Fence: 1, Lease: time.Hour, Retention: time.Hour, Groups: []store.ClaimGroup{{Tokens: []store.ClaimToken{{ID: token}}}}}
	commit := store.Commit{Scope: scope, Nonce: 1, Retention: time.Hour, Groups: []store.CommitGroup{{
		Fence: 1, Tokens: []store.CommitToken{{ID: token, Token: store.Token{State: store.Done}}},
	}}}
	m := store.Queued{Scope: producing.Scope(consumerName), Nonce: pr.Rand.Uint64() | 1, Entry: outbox.Entry{Key: key, Subject: "out.m", Data: []byte(name)}}
	if pr.store.Claim(ctx, &claim) != nil || pr.store.CommitQueued(ctx, nil, &commit, []store.Queued{m}) != nil || !commit.Groups[0].Committed {
		pr.fail(crashed, "%s cannot be committed", name)
	}
	pr.Tracef("store", "takes %s of key %q", name, key)
	pr.queued[name] = &queued{name: name, after: pr.latest[key]}
	if key != "" {
		pr.latest[key] = pr.queued[name]
	}
	for _, machine := range pr.machines {
		if p := machine.worker; !p.process.Dead() && pr.Chance(0.9) {
			p.signals++
			p.process.Go(func() {
				p.signals--
				pr.cores[p].Notice(strconv.AppendUint(nil, m.Nonce, 36))
			})
		}
	}
}

// run makes a worker one of the producer's processes.
func (pr *production) run(p *worker) {
	logger := slog.New(slog.DiscardHandler)
	if p.Tracing() {
		logger = slog.New(slog.NewTextHandler(logWriter{p}, &slog.HandlerOptions{ReplaceAttr: withoutNoise}))
	}
	link := queueLink{storeLink{p}}
	made, err := producer.New(closedJetStream(), store.Wrap[idem.Store](link), producer.Config{
		Name: consumerName, Lease: p.lease, Logger: logger,
		Schedules: []producer.Schedule{{Name: "second", Cron: "* * * * * *", Subject: "out.tick"}},
	})
	if err != nil {
		panic(err)
	}
	cfg := producing.Of(made).Config
	cfg.Host, cfg.Broker, cfg.Hostname, cfg.PID = p.process, p.conn, p.process.Name, 0
	pr.cores[p] = producing.New(cfg)
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	p.note("%s starts", p.process.Name)
	p.process.Go(func() {
		err := pr.cores[p].Run(ctx)
		p.process.Check()
		p.exit(err, ctx.Err() != nil)
	})
}

// Stored checks that each message and tick is published once, and in its turn.
func (pr *production) Stored(s *natsmodel.Stream, m *natsmodel.Message, heldUp time.Duration) {
	if s.Config.Name != outputName {
		return
	}
	q := pr.queued[string(m.Data)]
	if q == nil {
		q = &queued{name: m.ID}
		pr.queued[string(m.Data)] = q
		pr.sawTick(m)
		pr.due++
	}
	switch {
	case q.Message == nil && q.after != nil && q.after.Message == nil:
		pr.fail(reordered, "%s is published before %s", q.name, q.after.name)
	case q.Message == nil:
		if pr.due--; m.Subject != "out.tick" {
			pr.progressAt = pr.Now()
		}
	case q.ID != m.ID || !pr.mayCopy(s, &q.emit, heldUp):
		pr.fail(copied, "%s is published twice", q.name)
	}
	q.Message, q.storedAt = m, pr.Now()
}

func (pr *production) sawTick(m *natsmodel.Message) {
	tick, _ := time.Parse(consumerName+"/second/"+time.RFC3339, m.ID)
	switch {
	case tick.After(pr.clock.highest()):
		pr.fail(mistimed, "tick %s is early", m.ID)
	case !pr.lastTick.IsZero() && tick.Sub(pr.lastTick) != time.Second:
		pr.fail(reordered, "tick %s follows that of %v", m.ID, pr.lastTick)
	}
	pr.lastTick = tick
	pr.counts["tick"]++
}

// awaitSettling checks that all is published once the faults have stopped, and that no loss of the store is made up.
func (pr *production) awaitSettling() {
	stats, _ := producing.ReadStats(context.Background(), pr.store, consumerName)
	left := ""
	switch {
	case !stats.Relay.WentBack.IsZero():
		pr.fail(misjudged, "the store is said to have gone back")
	case pr.Now() <= pr.calmAt:
		left = "the storm is not over"
	case pr.due > 0 || stats.Oldest > time.Second:
		left = fmt.Sprintf("%d messages are unpublished, and %d in the store", pr.due, stats.Backlog)
	case pr.clock.now().Sub(pr.lastTick) > 2*time.Second:
		left = fmt.Sprint("the last tick is that of ", pr.lastTick)
	}
	for _, m := range pr.machines {
		if p := m.worker; left == "" && (p.process.Dead() || pr.cores[p].Ready() != nil) {
			left = fmt.Sprintf("%s is down or not ready: %v", p.process.Name, pr.cores[p].Ready())
		}
	}
	if left == "" {
		pr.close()
	} else if pr.Now()-max(pr.progressAt, pr.calmAt) > pr.patience() {
		pr.fail(stuck, "%s", left)
	} else {
		pr.After(700*ms, pr.awaitSettling)
	}
}

// Name names a message in the trace.
func (pr *production) Name(m *natsmodel.Message) string {
	if m.Subject == "out.m" {
		return string(m.Data)
	}
	return m.Subject + " " + m.ID
}

// queueLink is a producer's store. Its claims and commits have no counter, and are no consumer's.
type queueLink struct{ storeLink }

func (s queueLink) Claim(ctx context.Context, c *store.Claim) error {
	answer, err := call(ctx, s.storeLink, "Claim", func() (store.Claim, error) {
		sent := *c
		sent.Groups = slices.Clone(c.Groups)
		sent.Groups[0].Tokens = slices.Clone(c.Groups[0].Tokens)
		err := s.p.store.Claim(ctx, &sent)
		return sent, err
	})
	if err == nil {
		*c = answer
	}
	return err
}

func (s queueLink) Commit(ctx context.Context, c *store.Commit) error {
	committed, err := call(ctx, s.storeLink, "Commit", func() (bool, error) {
		sent := *c
		sent.Groups = slices.Clone(c.Groups)
		err := s.p.store.Commit(ctx, &sent)
		return sent.Groups[0].Committed, err
	})
	c.Groups[0].Committed = committed
	return err
}

func (s queueLink) Count(ctx context.Context, scope store.Scope, c *store.Counter) error {
	asked := *c
	answer, err := call(ctx, s.storeLink, "Count", func() (store.Counter, error) {
		sent := asked
		err := s.p.store.Count(ctx, scope, &sent)
		return sent, err
	})
	if err == nil {
		*c = answer
	}
	return err
}

func (s queueLink) CommitQueued(ctx context.Context, tx store.Tx, c *store.Commit, msgs []store.Queued) error {
	return command(ctx, s.storeLink, "CommitQueued", func() error { return s.p.store.CommitQueued(ctx, tx, c, msgs) })
}

// ParcelIDs is no snapshot: like a Redis Cluster, it reads one half of the parcels after the other.
func (s queueLink) ParcelIDs(ctx context.Context, scope string) (all []store.ParcelID, _ error) {
	for half := range uint64(2) {
		ids, err := call(ctx, s.storeLink, "ParcelIDs", func() ([]store.ParcelID, error) { return s.p.store.ParcelIDs(ctx, scope) })
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(ids, func(id store.ParcelID) bool { return id.Nonce>>1&1 != half })...)
	}
	return all, nil
}

func (s queueLink) QueueScopes(ctx context.Context) ([]string, error) {
	return call(ctx, s.storeLink, "QueueScopes", func() ([]string, error) { return s.p.store.QueueScopes(ctx) })
}
