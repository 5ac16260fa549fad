//go:build linux

package chaos

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/cli/connect"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

const module = "github.com/onceflow/onceflow"

func TestMain(m *testing.M) {
	// Scenarios mostly wait, so more of them fit than there are cores. The command
	// line is parsed later, and wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// The stores.
const (
	onRedis    = "redis"
	onSQLite   = "sqlite"
	onPostgres = "postgres"
	onSentinel = "sentinel" // these two have no proxy
	onCluster  = "cluster"
)

// setup is what a scenario runs on. Only the store must be given.
type setup struct {
	Settings
	store  string
	window time.Duration // the output stream's duplicate window
	long   bool          // not in the short part
	binary string        // of a mutant
}

func (s setup) name() string {
	name := s.store + "-" + string(cmp.Or(s.Handler, Keyed))
	if s.Ordered {
		name += "-ordered"
	}
	if s.Partitions > 0 {
		name += "-partitions"
	}
	if s.Journal > 0 {
		name += "-journal"
	}
	return name
}

// scenario runs as a parallel subtest on servers of its own.
func scenario(t *testing.T, name string, s setup, play func(*rig)) {
	t.Helper()
	t.Run(strings.TrimPrefix(name+"-"+s.name(), "-"), func(t *testing.T) {
		if s.long {
			testenv.Long(t)
		}
		t.Parallel()
		play(newRig(t, s))
	})
}

// onEachStore runs a scenario on the three stores, in the short part on those named.
func onEachStore(t *testing.T, s setup, short []string, play func(*rig)) {
	t.Helper()
	t.Parallel()
	for _, s.store = range []string{onRedis, onSQLite, onPostgres} {
		s.long = !slices.Contains(short, s.store)
		scenario(t, "", s, play)
	}
}

// rig is the servers of one scenario, its workers, and the record of its input.
// Workers reach NATS and the store through proxies; the rig goes direct.
type rig struct {
	setup
	t        testing.TB
	rand     *rand.Rand
	patience time.Duration // for a consumer that makes no progress

	nats                  *testenv.NATSNode
	redis                 *testenv.RedisServer        // or nil
	postgres              *testenv.SQLServer          // or nil
	db                    *sql.DB                     // or nil
	sqlite                *testenv.Database           // or nil
	sentinel              *testenv.RedisSentinelNodes // or nil
	cluster               *testenv.RedisClusterNodes  // or nil
	natsProxy, storeProxy *proxy
	direct                connect.Options
	js                    jetstream.JetStream
	kept                  *idem.Store

	workers []*worker

	keys       int     // how many the traffic spreads over
	duplicates bool    // whether the producer repeats itself
	events     []Event // the input, by N-1
	expect     expectation
}

func newRig(t testing.TB, s setup) *rig {
	t.Helper()
	dir := t.TempDir()
	s.Handler = cmp.Or(s.Handler, Keyed)
	s.Lease = cmp.Or(s.Lease, 2*time.Second)
	s.Backoff = cmp.Or(s.Backoff, 50*time.Millisecond)
	s.MaxReconnects = cmp.Or(s.MaxReconnects, -1)
	s.Gate, s.RunLog = filepath.Join(dir, "gate"), filepath.Join(dir, "runs")
	if s.binary == "" {
		s.binary = testenv.Build(t, module+"/internal/testing/chaos/worker")
	}
	r := &rig{setup: s, t: t, rand: seeded(t), patience: testenv.Patience, keys: 16, duplicates: true}

	r.nats = testenv.NATSProcess(t)
	r.direct.NATS = r.nats.URL()
	r.natsProxy = newProxy(t, strings.TrimPrefix(r.nats.URL(), "nats://"))
	r.NATS = "nats://" + r.natsProxy.Listen
	_, r.js = r.nats.Connect(t)
	r.createStream(InStream, InSubject, 0)
	r.createStream(OutStream, OutSubject, r.window)
	r.startStore()
	return r
}

// seeded gives each scenario its own sequence, which the seed and its name decide.
func seeded(t testing.TB) *rand.Rand {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("ONCEFLOW_CHAOS_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("ONCEFLOW_CHAOS_SEED must be a whole number: %v", err)
	}
	t.Logf("ONCEFLOW_CHAOS_SEED=%d", seed)
	name := fnv.New64a()
	name.Write([]byte(t.Name()))
	return rand.New(rand.NewPCG(seed, name.Sum64()))
}

func (r *rig) startStore() {
	var addr string
	switch r.store {
	case onRedis:
		// With everysec, Redis may answer before it writes, which SIGKILL would expose.
		// With no it always writes first, and only a crash of the machine loses anything.
		r.redis = testenv.Redis(r.t, testenv.Redis7, "--appendfsync", "no")
		r.direct.Store, addr = r.redis.URL(), r.redis.Addr()
	case onPostgres:
		r.postgres = testenv.Postgres(r.t)
		db := r.postgres.NewDatabase(r.t)
		r.direct.Store, addr, r.db = db.URL, r.postgres.Addr(), db.Open(r.t)
	case onSQLite:
		r.sqlite = testenv.SQLite(r.t)
		r.direct.Store, r.db = r.sqlite.URL, r.sqlite.Open(r.t)
	case onSentinel:
		r.sentinel = testenv.RedisSentinel(r.t, testenv.Redis7)
		r.direct.Store = r.sentinel.URL()
	case onCluster:
		r.cluster = testenv.RedisCluster(r.t, testenv.Redis7)
		r.direct.Store = r.cluster.URL()
	}
	if r.Store = r.direct.Store; addr != "" {
		r.storeProxy = newProxy(r.t, addr)
		r.Store = strings.Replace(r.Store, addr, r.storeProxy.Listen, 1)
	}
	opened, err := r.direct.OpenStore(r.t.Context(), slog.New(slog.DiscardHandler))
	r.must(err)
	r.t.Cleanup(func() { _ = opened.Close() })
	r.kept = opened.Store
	if r.Handler == Rows {
		_, err := r.db.ExecContext(r.t.Context(), "CREATE TABLE postings (n bigint)")
		r.must(err)
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) await(what string, cond func() bool) {
	r.t.Helper()
	testenv.Eventually(r.t, what, cond)
}

func (r *rig) createStream(name, subject string, window time.Duration) {
	_, err := r.js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{subject}, Duplicates: window})
	r.must(err)
}

// restartNATS starts the server after a Kill, and waits until the rig can use it.
func (r *rig) restartNATS() {
	r.nats.Start()
	r.await("NATS to be back", func() bool { return r.js.Conn().IsConnected() && r.outputs() >= 0 })
}

// outputs counts the output stream's messages, or is -1 if it cannot.
func (r *rig) outputs() int {
	stream, err := r.js.Stream(r.t.Context(), OutStream)
	if err != nil {
		return -1
	}
	return int(stream.CachedInfo().State.Msgs)
}

// durable describes the durable consumer, or is zero if it cannot.
func (r *rig) durable() jetstream.ConsumerInfo {
	c, err := r.js.Consumer(r.t.Context(), InStream, Consumer)
	if err != nil {
		return jetstream.ConsumerInfo{}
	}
	return *c.CachedInfo()
}

// operate runs the command onceflow, which must succeed.
func (r *rig) operate(args ...string) {
	r.t.Helper()
	cmd := exec.Command(testenv.Build(r.t, module+"/cmd/onceflow"), args...)
	cmd.Env = append(os.Environ(), r.direct.Env()...)
	if out, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

func (r *rig) openGate() { r.must(os.WriteFile(r.Gate, nil, 0o600)) }

// publish numbers events, and returns once the input stream has them.
func (r *rig) publish(events ...Event) {
	r.t.Helper()
	r.must(r.send(events))
}

// send is publish for any goroutine.
func (r *rig) send(events []Event) error {
	var acks []jetstream.PubAckFuture
	for i, e := range events {
		e.N = len(r.events) + 1
		data, err := json.Marshal(e)
		if err != nil {
			return err
		}
		copies := 1
		if r.duplicates && r.rand.IntN(20) == 0 {
			copies = 2
		}
		for range copies {
			ack, err := r.js.PublishAsync(InSubject, data)
			if err != nil {
				return err
			}
			acks = append(acks, ack)
		}
		r.events = append(r.events, e)
		if len(acks) < 1000 && e.Pad == "" && i < len(events)-1 {
			continue
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				return fmt.Errorf("publish the input: %w", err)
			case <-time.After(testenv.Patience):
				return errors.New("publish the input: no answer")
			}
		}
		acks = acks[:0]
	}
	return nil
}

// traffic makes ordinary events. A few fail once, and a few set timers, except where
// the result must be a serial run's: a timer's place among the events is not fixed.
func (r *rig) traffic(n int) []Event {
	timers := !r.Ordered && (r.Handler == Keyed || r.Handler == Rows)
	events := make([]Event, n)
	for i := range events {
		events[i].Key = fmt.Sprint("account-", r.rand.IntN(r.keys))
		switch dice := r.rand.IntN(100); {
		case dice == 0:
			events[i].Fail = 1
		case dice <= 4:
			events[i].Timer = timers
		}
	}
	return events
}

// each makes n copies of an event, with a key of its own for each.
func each(n int, e Event) []Event {
	events := slices.Repeat([]Event{e}, n)
	for i := range events {
		events[i].Key = fmt.Sprint(e.Key, "-", i)
	}
	return events
}

// feedUntil keeps traffic coming until something has happened.
func (r *rig) feedUntil(what string, happened func() bool) {
	r.t.Helper()
	r.await(what, func() bool {
		r.publish(r.traffic(10)...)
		time.Sleep(20 * time.Millisecond)
		return happened()
	})
}

// flow feeds traffic until the workers are seen to be at it.
func (r *rig) flow() {
	r.t.Helper()
	before := r.outputs()
	r.feedUntil("output", func() bool { return r.outputs() > before+20 })
}
