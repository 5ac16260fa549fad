package producer_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/idemhttp"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/cli/connect"
	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/producer"
)

// TestHangingRelay is the process that aKilledRelayIsReplaced kills. It hangs between a publish and its clear.
func TestHangingRelay(t *testing.T) {
	natsURL, storeURL, ok := strings.Cut(os.Getenv("HANGING_RELAY"), " ")
	if !ok {
		t.Skip("another test runs this one")
	}
	js := rig.Must(jetstream.New(rig.Must(nats.Connect(natsURL))(t)))(t)
	probe.Hook = func(probe.Point) {
		// A round that was held up past the short duplicate window has sent nothing.
		if rig.Must(js.Stream(t.Context(), "OUT"))(t).CachedInfo().State.Msgs > 0 {
			fmt.Println("published")
			select {}
		}
	}
	s := rig.Must(connect.Options{Store: storeURL}.OpenStore(t.Context(), nil))(t).Store
	t.Fatal(rig.Must(producer.New(js, s, producer.Config{Name: "shop", Lease: time.Second}))(t).Run(t.Context()))
}

func (s *shop) sendNumbers(from, to int) (sent []string) {
	for i := from; i < to; i++ {
		sent = append(sent, strconv.Itoa(i))
		s.send("out.a", strconv.Itoa(i), producer.WithKey("k"))
	}
	return sent
}

func aKilledRelayIsReplaced(t *testing.T, s *shop) {
	awaitWindow := s.forgetful()
	want := s.sendNumbers(0, 5)
	cmd := exec.Command(os.Args[0], "-test.run=^TestHangingRelay$")
	cmd.Env = append(os.Environ(), "HANGING_RELAY="+s.NATS.URL()+" "+s.storeURL)
	relay := testenv.StartCmd(t, cmd)
	relay.WaitOutput("published")
	relay.Kill()
	if len(s.Out()) == 0 || len(s.parcels()) != 5 {
		t.Fatalf("the relay has published %q, and left %d parcels", s.Out(), len(s.parcels()))
	}
	awaitWindow()
	want = append(want, s.sendNumbers(5, 10)...)
	s.run(s.Producer)
	s.wantOut(want...)
}

func TestMessagesWaitWhileNATSIsAway(t *testing.T) {
	t.Parallel()
	s := onSQLite(t)
	s.run(s.Producer)
	want := s.sendNumbers(0, 3)
	s.wantOut(want...)
	s.NATS.Stop()
	want = append(want, s.sendNumbers(3, 6)...)
	s.awaitStats("no relay", func(st producer.Stats) bool { return st.Backlog == 3 && !st.Relaying })
	wantError(t, s.Ready(), "not connected to NATS")
	s.NATS.Start()
	s.wantOut(want...)
	testenv.Eventually(t, "readiness", func() bool { return s.Ready() == nil })
}

func TestARelayThatLosesNATSIsReplaced(t *testing.T) {
	t.Parallel()
	s := onSQLite(t)
	conn, js := s.NATS.Connect(t)
	first := rig.Must(producer.New(js, s.Store, producer.Config{Name: "shop", Lease: time.Second, Logger: rig.Logger(t)}))(t)
	done := make(chan error, 1)
	go func() { done <- first.Run(t.Context()) }()
	want := s.sendNumbers(0, 3)
	s.wantOut(want...)
	wantError(t, first.Run(t.Context()), "running already")
	s.run(s.Producer)
	conn.Close()
	if err := rig.Receive(t, done); !errors.Is(err, nats.ErrConnectionClosed) {
		t.Errorf("Run returned %v", err)
	}
	s.wantOut(append(want, s.sendNumbers(3, 6)...)...)
}

func TestAStoreThatGoesBackIsReported(t *testing.T) {
	t.Parallel()
	for _, running := range []bool{false, true} {
		test := func(t *testing.T, s *shop, backup func() (restore func())) {
			awaitWindow := s.forgetful()
			s.send("out.a", "unsent in the backup")
			restore := backup()
			stop := s.run(s.Producer)
			s.settle()
			s.send("out.a", "lost")
			s.settle()
			stop()
			stop = s.run(s.Producer)
			s.awaitStats("a relay", func(st producer.Stats) bool { return st == producer.Stats{Relaying: true} })
			if !running {
				stop()
			}
			awaitWindow()
			if s.Logged("gone back") {
				t.Fatal("the alarm comes too early")
			}
			if restore(); !running {
				stop = s.run(s.Producer)
			}
			s.awaitStats("the alarm", func(st producer.Stats) bool { return !st.RolledBackAt.IsZero() })
			s.AwaitLog("the store has gone back in time")
			s.send("out.a", "later")
			s.wantOut("unsent in the backup", "lost", "later")
			stop()
			s.run(s.another(func(*producer.Config) {}))
			s.awaitStats("the next relay to know", func(st producer.Stats) bool { return st.Relaying && !st.RolledBackAt.IsZero() })
		}
		t.Run(fmt.Sprint("redis/running=", running), func(t *testing.T) {
			t.Parallel()
			r, redis := rig.OnRedis(t)
			test(t, newShop(r, nil), redis.Backup)
		})
		t.Run(fmt.Sprint("postgres/running=", running), func(t *testing.T) {
			testenv.Long(t)
			postgres := testenv.Postgres(t)
			test(t, onSQL(t, postgres.NewDatabase(t)), postgres.BackupPostgres)
		})
	}
}

func TestTheLossOfOneMessageUnderARunningRelayIsReported(t *testing.T) {
	t.Parallel()
	r, redis := rig.OnRedis(t)
	s := newShop(r, nil)
	s.run(s.Producer)
	awaitMark := func(after uint64) (sequence uint64) {
		testenv.Eventually(t, "a mark", func() bool {
			if stream, err := s.JS.Stream(t.Context(), "ONCEFLOW-PRODUCER_shop"); err == nil {
				sequence = stream.CachedInfo().State.LastSeq
			}
			return sequence > after
		})
		return sequence
	}
	first := awaitMark(0)
	restore := redis.Backup()
	s.send("out.a", "lost")
	awaitMark(first)
	restore()
	s.awaitStats("the alarm", func(st producer.Stats) bool { return !st.RolledBackAt.IsZero() })
}

// refusing is a store whose results with emits come too late.
type refusing struct{ store.Queues }

func (refusing) CommitQueued(context.Context, store.Tx, *store.Commit, []store.Queued) error {
	return nil
}

func TestAnEmitThatIsNotStoredIsNoSuccess(t *testing.T) {
	t.Parallel()
	s := newShop(rig.On(t, store.Wrap[idem.Store](refusing{store.Unwrap(rig.SQLite(t)).(store.Queues)})), nil)
	if err := s.do("one", func(ctx context.Context) error { return s.Emit(ctx, "out.a", 1) }); err == nil || errors.Is(err, idem.ErrNotStored) {
		t.Errorf("got %v", err)
	}
	once := rig.Must(idemhttp.New(s.Store, idemhttp.Config{Scope: "orders", Caller: func(*http.Request) string { return "ann" }}))(t)
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header.Set("Idempotency-Key", "one")
	once(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.OK(s.Emit(r.Context(), "out.a", 1)) })).ServeHTTP(w, r)
	if w.Code != http.StatusServiceUnavailable {
		t.Errorf("the client got %d", w.Code)
	}
}

func TestAProducerNeedsOnlyTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	lists := rig.Permissions(t, "../docs/nats.md")
	database := testenv.SQLite(t).Open(t)
	st := rig.Must(sqlstore.New(t.Context(), database, sqlstore.Config{Logger: rig.Logger(t)}))(t)
	s := newShop(rig.On(t, st, rig.Restrict("shop", lists[3]), func(o *server.Options) {
		o.Users[1].Permissions.Subscribe.Allow = append(o.Users[1].Permissions.Subscribe.Allow, "onceflow-producer.shop")
	}), database)
	awaitWindow := s.forgetful()
	s.OK(s.inTx(func(tx *sql.Tx) error { return s.PublishTx(t.Context(), tx, "out.a", 1) }))
	awaitWindow()
	rig.Must(s.JS.Publish(t.Context(), "out.a", []byte("other")))(t) // which the relay reads, as it looks for its own
	stop := s.run(rig.Must(producer.New(s.As("shop"), s.Store, producer.Config{Name: "shop", Logger: rig.Logger(t)}))(t))
	s.wantOut("other", "1")
	if stop(); len(s.Messages("ONCEFLOW-PRODUCER_shop")) != 1 {
		t.Error("there is no mark")
	}
}
