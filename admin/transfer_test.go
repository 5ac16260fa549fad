package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/redisstore"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func onRedis(t testing.TB, client redis.UniversalClient, prefix string) *idem.Store {
	return rig.Must(redisstore.New(t.Context(), client, redisstore.Config{Prefix: prefix}))(t)
}

func onSQL(t testing.TB, database *testenv.Database) *idem.Store {
	return rig.Must(sqlstore.New(t.Context(), database.Open(t), sqlstore.Config{}))(t)
}

func newRedis(t testing.TB) *idem.Store {
	return onRedis(t, testenv.Redis(t, testenv.Redis7).Client(t), "")
}

// tally is a consumer that counts each key's events, and emits each count. An event's name is its id,
// and may ask for more.
type tally struct {
	*rig.Rig
	cfg  consumer.Config
	sent []any
	runs atomic.Int64
}

func newTally(t *testing.T, s *idem.Store) *tally {
	r := rig.On(t, s)
	return &tally{Rig: r, cfg: r.Config()}
}

func (y *tally) handle(_ context.Context, m *msg, e *entity) error {
	y.runs.Add(1)
	subject := "out.count"
	switch name, _, _ := strings.Cut(m.Data.Name, " "); name {
	case "arm":
		e.SetTimer("reminder", time.Hour)
	case "disarm":
		e.CancelTimer("reminder")
	case "lasting":
		e.ExpireAfter(time.Hour)
	case "brief":
		e.ExpireAfter(time.Millisecond)
	case "late":
		subject = "late.count" // no stream takes it at first
	}
	e.Data++
	return m.Emit(subject, fmt.Append(nil, m.Data.Key, "=", e.Data))
}

// startOn starts a worker, and does not wait for it.
func (y *tally) startOn(s *idem.Store) *rig.Worker {
	return y.Start(consumer.NewKeyed(y.JS, s, y.cfg, func(m *msg) string { return m.Data.Key }, y.handle,
		consumer.WithID(func(m *msg) string { return m.Data.Name })))
}

func (y *tally) start() *rig.Worker {
	w := y.startOn(y.Store)
	testenv.Eventually(y.T, "the worker to be active", func() bool { return w.Active() == nil })
	return w
}

func (y *tally) send(name string, keys ...string) {
	for _, key := range keys {
		y.sent = append(y.sent, event{Key: key, Name: name})
		y.Publish(event{Key: key, Name: name})
	}
}

// work has a worker handle an event for each key, and stops it.
func (y *tally) work(name string, keys ...string) {
	w := y.start()
	y.send(name, keys...)
	y.settle(w)
	w.Stop()
}

// settle waits until every event has been handled, acked and emitted.
func (y *tally) settle(w *rig.Worker) {
	y.Await(consumer.Done, len(y.sent))
	y.Settle(w)
}

// checkOnce sends every event again, and checks that each has been handled and emitted once.
func (y *tally) checkOnce() {
	y.T.Helper()
	w := y.start()
	y.settle(w)
	before := y.Count(consumer.Duplicate) + y.Count(consumer.Done)
	y.Publish(y.sent...)
	testenv.Eventually(y.T, "the copies", func() bool { return y.Count(consumer.Duplicate)+y.Count(consumer.Done) >= before+len(y.sent) })
	y.Settle(w)
	w.Stop()
	if out := y.Out(); len(out) != len(y.sent) || len(slices.Compact(slices.Sorted(slices.Values(out)))) != len(out) || int(y.runs.Load()) != len(out) {
		y.T.Fatalf("%d events were handled %d times, and emitted %q", len(y.sent), y.runs.Load(), out)
	}
}

func (y *tally) timers() int {
	timers, _, err := y.Backend().CountTimers(y.T.Context(), y.cfg.Name)
	y.OK(err)
	return timers
}

func (y *tally) admin() *Consumer {
	return rig.Must(New(y.JS, y.Store).Consumer(y.T.Context(), y.cfg.Name))(y.T)
}

func (y *tally) copyTo(s *idem.Store) Transferred {
	y.T.Helper()
	result := rig.Must(y.admin().Copy(y.T.Context(), s, Transfer{}))(y.T)
	y.Store = s
	return result
}

func (y *tally) export() []byte {
	var file bytes.Buffer
	rig.Must(y.admin().Export(y.T.Context(), &file, Transfer{}))(y.T)
	return file.Bytes()
}

func (y *tally) importTo(s *idem.Store, file []byte) error {
	_, err := New(y.JS, s).Import(y.T.Context(), y.cfg.Name, bytes.NewReader(file), Transfer{})
	return err
}

func keys(n int) (list []string) {
	for i := range n {
		list = append(list, fmt.Sprint("k", i))
	}
	return list
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one that is %v and says %q", err, kind, text)
	}
}

// eachWay runs a test with a copy, and with an export and an import.
func eachWay(t *testing.T, test func(t *testing.T, move func(*tally, *idem.Store))) {
	t.Parallel()
	t.Run("copy", func(t *testing.T) {
		t.Parallel()
		test(t, func(y *tally, to *idem.Store) { y.copyTo(to) })
	})
	t.Run("export", func(t *testing.T) {
		t.Parallel()
		test(t, func(y *tally, to *idem.Store) {
			y.OK(y.importTo(to, y.export()))
			y.Store = to
		})
	})
}

func TestAConsumerGoesThroughEveryKindOfStore(t *testing.T) {
	testenv.Long(t)
	eachWay(t, func(t *testing.T, move func(*tally, *idem.Store)) {
		ctx, y := t.Context(), newTally(t, newRedis(t))
		service := testenv.NewRedisService(t, testenv.Redis(t, testenv.Valkey), testenv.RedisRules{Sharded: true, OneSlot: true, MaxArguments: 3999})
		client := redis.NewClient(&redis.Options{Addr: service.Addr()})
		defer client.Close()
		result := func(text string) string {
			return rig.Must(idem.Do(ctx, y.Store, idem.Request{Scope: "refund", ID: "r1"}, func(context.Context) (string, error) { return text, nil }))(t)
		}
		result("first")
		secret := rig.Must(idem.Secret(ctx, y.Store, "links"))(t)
		y.work("arm", keys(30)...)
		y.work("lasting", "expiring")

		for i, next := range []*idem.Store{
			onSQL(t, testenv.Postgres(t).NewDatabase(t)),
			onRedis(t, testenv.RedisCluster(t, testenv.Redis7).Client(t), ""),
			onRedis(t, client, ""),
			onSQL(t, testenv.MariaDB(t).NewDatabase(t)),
			rig.SQLite(t),
			onRedis(t, testenv.Redis(t, testenv.Redis8).Client(t), ""),
		} {
			before := rig.Must(y.Backend().Entity(ctx, rig.Name, "expiring"))(t)
			move(y, next)
			after := rig.Must(y.Backend().Entity(ctx, rig.Name, "expiring"))(t)
			if !sameEntity(&after, &before) || after.Expires.IsZero() || rig.Must(y.Backend().KeyOf(ctx, rig.Name, before.Number))(t) != "expiring" {
				t.Fatalf("move %d made %+v of %+v", i, after, before)
			}
			if y.timers() != 30-i || result("again") != "first" || !bytes.Equal(rig.Must(idem.Secret(ctx, y.Store, "links"))(t), secret) {
				t.Fatalf("move %d left %d timers, or lost the result or the secret", i, y.timers())
			}
			y.send("disarm", fmt.Sprint("k", i+1))
			y.send(fmt.Sprint("add ", i), keys(30)...)
			y.checkOnce()
		}
	})
}

func TestTransfersNeedOnlyTheDocumentedPermissions(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	page := strings.NewReplacer("billing", rig.Name, "ORDERS", "IN").Replace(string(rig.Must(os.ReadFile("../docs/backup.md"))(t)))
	var publish []string
	for _, line := range regexp.MustCompile(`(?m)^  "(.+)"`).FindAllStringSubmatch(page, -1) {
		publish = append(publish, line[1])
	}
	r := rig.New(t, func(o *server.Options) {
		o.NoAuthUser = "admin"
		o.Users = []*server.User{{Username: "admin", Password: "a"}, {Username: "operator", Password: "o", Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: append(publish, "nothing.else")},
			Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}},
		}}}
	})
	y := &tally{Rig: r, cfg: r.Config()}
	y.cfg.Journal = time.Hour
	y.work("add", "a")
	conn, js := r.NATS.Connect(t, nats.UserInfo("operator", "o"))
	y.JS = js
	file := y.export()
	y.copyTo(rig.SQLite(t))
	y.OK(errors.Join(y.importTo(newRedis(t), file), conn.Flush(), conn.LastError()))
}

// On a cluster, one commit leaves a parcel in each shard.
func TestAnOrderedConsumersUnsentEmitsKeepTheirIDsAndOrder(t *testing.T) {
	testenv.Long(t)
	eachWay(t, func(t *testing.T, move func(*tally, *idem.Store)) {
		y := newTally(t, onRedis(t, testenv.RedisCluster(t, testenv.Redis7).Client(t), ""))
		y.cfg.Ordered = true
		y.send("late 1", keys(40)...)
		w := y.start()
		y.Await(consumer.Done, 40)
		w.Stop()
		y.send("late 2", keys(40)...) // each must wait for its key's emit
		var ids []string
		y.OK(store.EachParcel(t.Context(), y.Backend(), rig.Name, func(p store.Parcel) error {
			for _, e := range rig.Must(outbox.Decode(nil, p.Body))(t) {
				ids = append(ids, e.MsgID(p.ID.Nonce))
			}
			return nil
		}))

		move(y, rig.SQLite(t))
		move(y, newRedis(t))
		y.CreateStream(jetstream.StreamConfig{Name: "LATE", Subjects: []string{"late.>"}})
		y.settle(y.start())
		seen := map[string]int{}
		for _, m := range y.Messages("LATE") {
			key, count, _ := strings.Cut(string(m.Data), "=")
			seen[key]++
			if count != fmt.Sprint(seen[key]) || slices.Contains(ids, m.Header.Get(jetstream.MsgIDHeader)) != (count == "1") {
				t.Errorf("emit %d of its key is %s, with %v", seen[key], m.Data, m.Header)
			}
		}
		if n := len(y.Messages("LATE")); n != 80 || y.runs.Load() != 80 {
			t.Errorf("%d emits from %d runs, want 80", n, y.runs.Load())
		}
	})
}

func TestRunningWorkersAreRefusedUnlessPausedAndAtRest(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	ctx, y, release := t.Context(), newTally(t, rig.SQLite(t)), make(chan struct{})
	y.work("add", "a")
	file, target := y.export(), rig.SQLite(t)
	w := start(y.Rig, y.cfg, func(context.Context, *msg, *entity) error { <-release; return nil })
	_, err := y.admin().Copy(ctx, target, Transfer{})
	wantError(t, err, ErrRunning, "onceflow pause test")
	_, err = y.admin().Export(ctx, new(bytes.Buffer), Transfer{})
	wantError(t, err, ErrRunning, "onceflow pause test")
	wantError(t, y.importTo(target, file), ErrRunning, "asking NATS")

	y.send("slow", "a")
	awaitStatus(y.Rig, "a message in flight", func(s Status) bool { return s.InFlight == 1 })
	y.OK(y.admin().Pause(ctx, 0))
	_, err = y.admin().Copy(ctx, target, Transfer{})
	wantError(t, err, ErrRunning, "in flight")
	if groups := rig.Must(store.Unwrap(target).Groups(ctx))(t); groups != nil {
		t.Errorf("refused calls wrote %q", groups)
	}

	close(release)
	y.export()
	y.OK(y.admin().Resume(ctx))
	y.send("after the export", "a")
	y.settle(w)
}

// Whatever comes during a transfer is left for afterwards. The journal must not heal either store.
func TestAResumeInTheMiddleDoesNoHarm(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]int{"unordered": 0, "ordered": 1, "partitioned": 3} {
		t.Run(name, func(t *testing.T) {
			if partitions > 1 {
				testenv.Long(t)
			}
			t.Parallel()
			ctx, y, target := t.Context(), newTally(t, newRedis(t)), rig.SQLite(t)
			y.cfg.Ordered, y.cfg.Partitions, y.cfg.Lease, y.cfg.Journal = partitions > 0, partitions, 2*time.Second, time.Hour
			old := y.start()
			y.send("add", keys(10)...)
			y.settle(old)
			c := y.admin()
			y.OK(c.Pause(ctx, 0))
			rig.Must(c.Copy(ctx, target, Transfer{Progress: func(Totals) {
				y.OK(c.Resume(ctx))
				y.send("during", keys(10)...)
				testenv.Eventually(t, "the worker to stand by", func() bool { return errors.Is(old.Active(), consumer.ErrStandby) })
				wantError(t, y.startOn(target).Wait(), consumer.ErrMoved, "has not finished")
			}}))(t)

			for _, w := range []*rig.Worker{old, y.startOn(y.Store)} {
				err := w.Wait()
				wantError(t, err, consumer.ErrMoved, "has moved to another store")
				if strings.Contains(err.Error(), "accept-loss") {
					t.Errorf("the refusal advises a loss: %v", err)
				}
			}
			awaitStall(y.Rig, "moved", "has moved to another store")
			y.Store = target
			y.checkOnce()
		})
	}
}
