// Package rig sets up consumers on real servers, for tests.
package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/redisstore"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/engine"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/standing"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// Name is the consumer's name in Config. It reads stream IN, on subjects in.>, and
// stream OUT takes out.>.
const Name = "test"

// Rig is a NATS server with the streams IN and OUT, and a store.
type Rig struct {
	T     *testing.T
	NATS  *testenv.NATSServer
	JS    jetstream.JetStream
	Store *idem.Store

	mu       sync.Mutex
	outcomes map[consumer.Outcome]int
	log      strings.Builder
}

// New returns a rig on SQLite, which needs no program.
func New(t *testing.T, configure ...func(*server.Options)) *Rig {
	t.Helper()
	return On(t, SQLite(t), configure...)
}

// SQLite returns an empty store.
func SQLite(t *testing.T) *idem.Store {
	t.Helper()
	return Must(sqlstore.New(t.Context(), testenv.SQLite(t).Open(t), sqlstore.Config{Logger: Logger(t)}))(t)
}

// Connector is a NATS server or a cluster.
type Connector interface {
	Connect(t testing.TB, opts ...nats.Option) (*nats.Conn, jetstream.JetStream)
}

// OnNATS returns a rig on SQLite and the given NATS. Its field NATS is nil.
func OnNATS(t *testing.T, server Connector) *Rig {
	t.Helper()
	r := &Rig{T: t, Store: SQLite(t), outcomes: map[consumer.Outcome]int{}}
	_, js := server.Connect(t)
	r.Use(js)
	return r
}

// OnRedis returns a rig on a Redis server of its own.
func OnRedis(t *testing.T) (*Rig, *testenv.RedisServer) {
	t.Helper()
	redis := testenv.Redis(t, testenv.Redis7, "--appendfsync", "no") // everysec may answer before it writes, which a backup would show
	return On(t, Must(redisstore.New(t.Context(), redis.Client(t), redisstore.Config{Logger: Logger(t)}))(t)), redis
}

// Each runs a test on SQLite and on Redis, in parallel.
func Each(t *testing.T, test func(*testing.T, *Rig)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, New(t))
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		r, _ := OnRedis(t)
		test(t, r)
	})
}

// On returns a rig on the given store.
func On(t *testing.T, s *idem.Store, configure ...func(*server.Options)) *Rig {
	t.Helper()
	r := &Rig{T: t, NATS: testenv.NATS(t, configure...), Store: s, outcomes: map[consumer.Outcome]int{}}
	_, js := r.NATS.Connect(t)
	r.Use(js)
	return r
}

// Use moves the rig to another NATS server, and creates the streams there.
func (r *Rig) Use(js jetstream.JetStream) {
	r.T.Helper()
	r.JS = js
	r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}})
	r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}})
}

// Must returns a function that gives the value, or ends the test with the error.
func Must[V any](v V, err error) func(testing.TB) V {
	return func(t testing.TB) V {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// OK ends the test if there is an error.
func (r *Rig) OK(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// Logger writes to the test's output.
func Logger(t *testing.T) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// Backend returns the store's insides.
func (r *Rig) Backend() store.Backend { return store.Unwrap(r.Store) }

// CreateStream creates or updates a stream.
func (r *Rig) CreateStream(cfg jetstream.StreamConfig) {
	r.T.Helper()
	Must(r.JS.CreateOrUpdateStream(r.T.Context(), cfg))(r.T)
}

// ReplaceStream deletes a stream, and creates it with settings that an update could not give it.
func (r *Rig) ReplaceStream(cfg jetstream.StreamConfig) {
	r.T.Helper()
	r.OK(r.JS.DeleteStream(r.T.Context(), cfg.Name))
	r.CreateStream(cfg)
}

// logWriter adds to what Logged searches.
type logWriter struct{ *Rig }

func (w logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

// Logged reports whether a consumer with the rig's Config has logged the text.
func (r *Rig) Logged(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(r.log.String(), text)
}

// AwaitLog waits until the text is Logged.
func (r *Rig) AwaitLog(text string) {
	r.T.Helper()
	testenv.Eventually(r.T, "the log to say "+text, func() bool { return r.Logged(text) })
}

// Config returns a configuration with quick retries, whose outcomes Count sees.
// Its lease is so long that a test which waits for one times out.
func (r *Rig) Config() consumer.Config {
	return consumer.Config{
		Name: Name, Stream: "IN", Lease: 10 * time.Minute,
		Logger:  slog.New(slog.NewTextHandler(io.MultiWriter(r.T.Output(), logWriter{r}), nil)),
		Backoff: func(int) time.Duration { return 5 * time.Millisecond },
		Hooks: []consumer.Hooks{{Settled: func(_ consumer.Meta, outcome consumer.Outcome, _ error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.outcomes[outcome]++
		}}},
	}
}

// Count returns how many deliveries have had an outcome.
func (r *Rig) Count(outcome consumer.Outcome) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outcomes[outcome]
}

// Await waits until at least n deliveries have had an outcome.
func (r *Rig) Await(outcome consumer.Outcome, n int) {
	r.T.Helper()
	testenv.Eventually(r.T, "outcome "+string(outcome), func() bool { return r.Count(outcome) >= n })
}

// Worker is a running consumer.
type Worker struct {
	*consumer.Consumer
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	seen   bool
}

// Start runs a consumer until the test ends, which fails if Run does and the test
// has not asked why.
func (r *Rig) Start(c *consumer.Consumer, err error) *Worker {
	r.T.Helper()
	r.OK(err)
	ctx, cancel := context.WithCancel(context.Background())
	w := &Worker{Consumer: c, t: r.T, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.err = c.Run(ctx)
	}()
	r.T.Cleanup(w.Stop)
	return w
}

// Cancel asks the worker to stop.
func (w *Worker) Cancel() { w.cancel() }

// Stop stops the worker and waits for it.
func (w *Worker) Stop() {
	w.t.Helper()
	w.cancel()
	if <-w.done; w.err != nil && !w.seen {
		w.seen = true
		w.t.Errorf("Run: %v", w.err)
	}
}

// Wait waits for Run to return by itself.
func (w *Worker) Wait() error {
	w.t.Helper()
	Receive(w.t, w.done)
	w.seen = true
	return w.err
}

// AwaitReady waits until the worker is ready.
func (w *Worker) AwaitReady() {
	w.t.Helper()
	testenv.Eventually(w.t, "the worker to be ready", func() bool { return w.Ready() == nil })
}

// AwaitTrouble waits until the worker is not ready, for a reason that holds the text.
func (w *Worker) AwaitTrouble(text string) {
	w.t.Helper()
	testenv.Eventually(w.t, "the worker to be unready with "+text, func() bool {
		err := w.Ready()
		return err != nil && strings.Contains(err.Error(), text)
	})
}

// AwaitOut waits until stream OUT has at least n messages.
func (r *Rig) AwaitOut(n int) {
	r.T.Helper()
	testenv.Eventually(r.T, fmt.Sprint(n, " messages in stream OUT"), func() bool {
		ctx, cancel := context.WithTimeout(r.T.Context(), time.Second)
		defer cancel()
		s, err := r.JS.Stream(ctx, "OUT")
		return err == nil && s.CachedInfo().State.Msgs >= uint64(n)
	})
}

// Settle waits until the consumer has acked everything and its outbox is empty.
func (r *Rig) Settle(w *Worker) {
	r.T.Helper()
	testenv.Eventually(r.T, "the consumer to settle", func() bool {
		stats, err := w.Stats(r.T.Context())
		if err != nil || stats.Backlog+stats.Unsettled > 0 || !r.acked(w) {
			return false
		}
		parcels, _, err := r.Backend().Parcels(r.T.Context(), Name, store.ParcelID{}, 1)
		return err == nil && len(parcels) == 0
	})
}

// acked asks the stream too, since a server counts a message as pending only a moment after its receipt.
func (r *Rig) acked(w *Worker) bool {
	ctx, b, cfg := r.T.Context(), broker.New(r.JS), engine.Of(w.Consumer).Config()
	stream, err := b.Stream(ctx, cfg.Source.Stream)
	if err != nil {
		return false
	}
	source, err := b.Consumer(ctx, cfg.Source.Stream, cfg.Source.Name)
	if err != nil {
		return false
	}
	if durable.IsAnchor(source) {
		done, _ := standing.CaughtUp(ctx, b, registry.Registry{Store: engine.Of(w.Consumer).Store(), Consumer: cfg.Name}, source, stream.State.LastSeq)
		return done
	}
	_, err = durable.Recount(ctx, b, source, stream.State.LastSeq)
	return err == nil && durable.Acked(source, stream.State.LastSeq)
}

// Receive takes a value from a channel, or ends the test after a long wait.
func Receive[V any](t testing.TB, ch <-chan V) V {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(2 * time.Minute):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

// Publish sends each value to stream IN, as it is if it is a []byte or a *nats.Msg,
// and otherwise as JSON.
func (r *Rig) Publish(values ...any) {
	r.T.Helper()
	for _, v := range values {
		msg, ok := v.(*nats.Msg)
		if !ok {
			msg = &nats.Msg{Subject: "in.test"}
			if msg.Data, ok = v.([]byte); !ok {
				msg.Data = Must(json.Marshal(v))(r.T)
			}
		}
		Must(r.JS.PublishMsg(r.T.Context(), msg))(r.T)
	}
}

// Messages returns everything in a stream.
func (r *Rig) Messages(stream string) (msgs []*jetstream.RawStreamMsg) {
	r.T.Helper()
	s := Must(r.JS.Stream(r.T.Context(), stream))(r.T)
	state := s.CachedInfo().State
	for seq := state.FirstSeq; uint64(len(msgs)) < state.Msgs; {
		msg := Must(s.GetMsg(r.T.Context(), seq, jetstream.WithGetMsgSubject(">")))(r.T)
		msgs, seq = append(msgs, msg), msg.Sequence+1
	}
	return msgs
}

// Out returns the payloads in stream OUT.
func (r *Rig) Out() (payloads []string) {
	r.T.Helper()
	for _, msg := range r.Messages("OUT") {
		payloads = append(payloads, string(msg.Data))
	}
	return payloads
}

// Own opens the consumer's own stream.
func (r *Rig) Own() *ownstream.Stream {
	r.T.Helper()
	return Must(ownstream.Open(r.T.Context(), broker.New(r.JS), Name))(r.T)
}

// Letters waits for n dead letters, and returns all that there are, filled.
func (r *Rig) Letters(n int) (letters []ownmsg.Letter) {
	r.T.Helper()
	testenv.Eventually(r.T, "dead letters", func() bool {
		own, err := ownstream.Open(r.T.Context(), broker.New(r.JS), Name)
		if letters = nil; err != nil {
			return false
		}
		for l, err := range own.Letters(r.T.Context()) {
			r.OK(err)
			letters = append(letters, Must(own.Fill(r.T.Context(), l))(r.T))
		}
		return len(letters) >= n
	})
	return letters
}
