package producer_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/idem/idemhttp"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/producer"
)

type storeTest struct {
	name string
	run  func(*testing.T, *shop)
}

var anyStore = []storeTest{
	{"an emit goes with its result", anEmitGoesWithItsResult},
	{"an emit goes with its response", anEmitGoesWithItsResponse},
	{"a stuck key holds back only itself", aStuckKeyHoldsBackOnlyItself},
	{"an operator frees a stuck key", anOperatorFreesAStuckKey},
	{"a parcel that comes back is not sent twice", aParcelThatComesBackIsNotSentTwice},
	{"a killed relay is replaced", aKilledRelayIsReplaced},
	{"large messages keep their order", largeMessagesKeepTheirOrder},
	{"each tick is fired once", eachTickIsFiredOnce},
}

var sqlOnly = []storeTest{
	{"a message goes with its transaction", aMessageGoesWithItsTransaction},
	{"an emit goes with its rows", anEmitGoesWithItsRows},
	{"an emit goes with the rows of a batch", anEmitGoesWithTheRowsOfABatch},
	{"a key's messages leave in the order of their commits", aKeyLeavesInTheOrderOfItsCommits},
}

func TestSQL(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, newDatabase func(testing.TB) *testenv.Database) {
		for _, test := range slices.Concat(anyStore, sqlOnly) {
			t.Run(test.name, func(t *testing.T) {
				t.Parallel()
				test.run(t, onSQL(t, newDatabase(t)))
			})
		}
		t.Run("tables in a schema of their own", func(t *testing.T) {
			database, schema := newDatabase(t), "outbox"
			db := database.Open(t)
			switch database.Driver {
			case "sqlite":
				t.Skip("SQLite has no schemas")
			case "mysql":
				schema = newDatabase(t).Name
			default:
				rig.Must(db.Exec("CREATE SCHEMA outbox"))(t)
			}
			s := newShop(rig.On(t, rig.Must(sqlstore.New(t.Context(), db, sqlstore.Config{Schema: schema, Logger: rig.Logger(t)}))(t)), db)
			s.run(s.Producer)
			s.wantOut(s.sendNumbers(0, 2)...)
		})
		t.Run("another database is refused", func(t *testing.T) {
			s, other := onSQL(t, newDatabase(t)), newDatabase(t).Open(t)
			publish := func() error {
				tx := rig.Must(other.BeginTx(t.Context(), nil))(t)
				defer tx.Rollback()
				return s.PublishTx(t.Context(), tx, "out.a", 1)
			}
			wantError(t, publish(), "not on the store's database")
			rig.Must(sqlstore.New(t.Context(), other, sqlstore.Config{Logger: rig.Logger(t)}))(t)
			wantError(t, publish(), "not on the store's database")
		})
	})
}

func TestRedis(t *testing.T) {
	t.Parallel()
	for _, test := range anyStore {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(t, onRedis(t))
		})
		t.Run("cluster/"+test.name, func(t *testing.T) {
			testenv.Long(t)
			test.run(t, onRedisCluster(t))
		})
	}
}

var errRefused = errors.New("refused")

func aMessageGoesWithItsTransaction(t *testing.T, s *shop) {
	s.run(s.Producer)
	err := s.inTx(func(tx *sql.Tx) error {
		s.OK(s.PublishTx(t.Context(), tx, "out.a", "never", producer.WithKey("k")))
		return errRefused
	})
	if !errors.Is(err, errRefused) {
		t.Fatal(err)
	}
	s.OK(s.inTx(func(tx *sql.Tx) error {
		return errors.Join(
			s.PublishTx(t.Context(), tx, "out.a", map[string]int{"n": 1}, producer.WithKey("k"), producer.WithID("placed-1"), producer.WithHeader("Tenant", "t")),
			s.PublishTx(t.Context(), tx, "out.b", []byte("'\x00?"), producer.WithKey("k")))
	}))
	s.wantOut(`{"n":1}`, "'\x00?")
	if m := s.Messages("OUT")[0]; m.Subject != "out.a" || m.Header.Get("Nats-Msg-Id") != "placed-1" || m.Header.Get("Tenant") != "t" {
		t.Errorf("got subject %s and header %v", m.Subject, m.Header)
	}
}

func anEmitGoesWithItsResult(t *testing.T, s *shop) {
	s.run(s.Producer)
	second := s.another(func(cfg *producer.Config) { cfg.Name = "second" })
	emit := func(result error, payloads ...string) error {
		return s.do("one", func(ctx context.Context) error {
			for _, data := range payloads {
				s.OK(s.Emit(ctx, "out.a", []byte(data), producer.WithKey("k")))
			}
			s.OK(second.Emit(ctx, "out.b", []byte("second")))
			return result
		})
	}
	if err := emit(errRefused, "failed"); !errors.Is(err, errRefused) {
		t.Fatal(err)
	}
	s.OK(emit(nil, "1", "2", "3", "4", "5"))
	s.OK(emit(nil, "repeated"))
	s.wantOut("1", "2", "3", "4", "5")
	s.run(second)
	s.AwaitOut(6)
	s.wantOut("1", "2", "3", "4", "5", "second")
}

func anEmitGoesWithItsResponse(t *testing.T, s *shop) {
	s.run(s.Producer)
	status := http.StatusBadGateway
	once := rig.Must(idemhttp.New(s.Store, idemhttp.Config{Scope: "orders", Caller: func(*http.Request) string { return "ann" }}))(t)
	handler := once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.OK(s.Emit(r.Context(), "out.a", status))
		w.WriteHeader(status)
	}))
	for _, status = range []int{http.StatusBadGateway, http.StatusCreated, http.StatusAccepted} {
		r := httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", "one")
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
	s.wantOut("201")
}

func anEmitGoesWithItsRows(t *testing.T, s *shop) {
	s.run(s.Producer)
	rig.Must(s.db.Exec("CREATE TABLE orders (id integer PRIMARY KEY)"))(t)
	place := func(id int, result error) error {
		return s.do(strconv.Itoa(id), func(ctx context.Context) error {
			tx := rig.Must(sqlstore.Tx(ctx))(t)
			rig.Must(tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO orders VALUES (%d)", id)))(t)
			if strings.Contains(t.Name(), "postgres") {
				rig.Must(tx.ExecContext(ctx, "SET LOCAL search_path = nowhere"))(t)
			}
			tx.QueryRowContext(ctx, "SELECT 1") // and left open
			return errors.Join(s.Emit(ctx, "out.a", id, producer.WithKey("k")), result)
		})
	}
	if err := place(1, errRefused); !errors.Is(err, errRefused) {
		t.Fatal(err)
	}
	s.OK(place(2, nil))
	s.wantOut("2")
	var sum int
	if s.OK(s.db.QueryRow("SELECT sum(id) FROM orders").Scan(&sum)); sum != 2 {
		t.Errorf("the orders add up to %d", sum)
	}
}

func anEmitGoesWithTheRowsOfABatch(t *testing.T, s *shop) {
	s.run(s.Producer)
	rig.Must(s.db.Exec("CREATE TABLE orders (id integer CHECK (id > 0))"))(t)
	orders := sqlstore.NewBatch(func(ctx context.Context, ids []int) error {
		_, err := rig.Must(sqlstore.Tx(ctx))(t).ExecContext(ctx, fmt.Sprintf("INSERT INTO orders VALUES (%d)", ids[0]))
		return err
	})
	for _, id := range []int{-1, 2} {
		err := s.do(strconv.Itoa(id), func(ctx context.Context) error {
			return errors.Join(s.Emit(ctx, "out.a", id, producer.WithKey("k")), orders.Add(ctx, id))
		})
		if (err != nil) != (id < 0) {
			t.Fatalf("order %d: %v", id, err)
		}
	}
	s.wantOut("2")
	var sum int
	if s.OK(s.db.QueryRow("SELECT sum(id) FROM orders").Scan(&sum)); sum != 2 {
		t.Errorf("the orders add up to %d", sum)
	}
}

// Each transaction publishes first, and only then learns its place among the commits, from a row that it locks.
func aKeyLeavesInTheOrderOfItsCommits(t *testing.T, s *shop) {
	rig.Must(s.db.Exec("CREATE TABLE commits (names text)"))(t)
	rig.Must(s.db.Exec("INSERT INTO commits VALUES ('')"))(t)
	var writers errgroup.Group
	var stops []func()
	for w := range 4 {
		p := s.another(func(*producer.Config) {})
		stops = append(stops, s.run(p))
		writers.Go(func() (err error) {
			for i := 0; i < 10 && err == nil; i++ {
				err = s.inTx(func(tx *sql.Tx) error {
					name := fmt.Sprint(w, "-", i)
					err := p.PublishTx(t.Context(), tx, "out.a", []byte(name), producer.WithKey("k"))
					time.Sleep(time.Duration((w+i)%3) * time.Millisecond)
					_, noted := tx.Exec("UPDATE commits SET names = concat(names, ' " + name + "')")
					return errors.Join(err, noted)
				})
			}
			return err
		})
	}
	for i, stop := range stops[:3] {
		s.AwaitOut(10 * (i + 1))
		stop()
	}
	s.OK(writers.Wait())
	var names string
	s.OK(s.db.QueryRow("SELECT names FROM commits").Scan(&names))
	s.wantOut(strings.Fields(names)...)
}

func aStuckKeyHoldsBackOnlyItself(t *testing.T, s *shop) {
	s.send("late.a", "stuck", producer.WithKey("k"))
	s.send("out.a", "behind", producer.WithKey("k"))
	s.send("late.a", "stuck alone")
	s.send("out.a", "other key", producer.WithKey("other"))
	s.awaitStats("a backlog", func(st producer.Stats) bool { return st.Backlog == 4 && st.BacklogAge > 0 && !st.Relaying })
	s.run(s.Producer)
	s.awaitStats("the error", func(st producer.Stats) bool {
		return st.Backlog == 3 && st.Relaying && strings.Contains(st.Error, "late.a: no stream takes the subject")
	})
	s.send("out.a", "no key")
	s.AwaitOut(2)
	if got := s.Out(); !slices.Equal(got, []string{"other key", "no key"}) {
		t.Fatalf("stream OUT has %q", got)
	}
	s.CreateStream(jetstream.StreamConfig{Name: "LATE", Subjects: []string{"late.>"}})
	s.wantOut("other key", "no key", "behind")
	late := s.Messages("LATE")
	if i := slices.IndexFunc(late, func(m *jetstream.RawStreamMsg) bool { return string(m.Data) == "stuck" }); len(late) != 2 || late[i].Time.After(s.Messages("OUT")[2].Time) {
		t.Errorf("stream LATE has %v", late)
	}
	s.awaitStats("no error", func(st producer.Stats) bool { return st == producer.Stats{Relaying: true} })
}

// So it is after a kill between the publish and the clear, and after a restore of the store.
func aParcelThatComesBackIsNotSentTwice(t *testing.T, s *shop) {
	awaitWindow := s.forgetful()
	s.send("out.a", "1", producer.WithKey("k"))
	s.send("out.a", "2", producer.WithKey("k"), producer.WithID("two"))
	s.send("out.b", "2", producer.WithKey("k"), producer.WithID("two"))
	backup := s.parcels()
	stop := s.run(s.Producer)
	s.settle()
	stop()
	sent := s.Out()
	awaitWindow()
	s.OK(s.Backend().Restore(t.Context(), store.Scope{Name: "producer:shop"}, &store.Batch{Parcels: backup}))
	s.send("out.a", "3", producer.WithKey("k"))
	s.run(s.Producer)
	s.wantOut(append(sent, "3")...)
}

// They are more than the store returns at once.
func largeMessagesKeepTheirOrder(t *testing.T, s *shop) {
	testenv.Long(t)
	var want []string
	for i := range 7 {
		want = append(want, strings.Repeat(strconv.Itoa(i), 1<<20-100))
		s.send("out.a", want[i], producer.WithKey("k"))
	}
	s.run(s.Producer)
	if s.settle(); !slices.Equal(s.Out(), want) {
		t.Error("the messages differ")
	}
}

func eachTickIsFiredOnce(t *testing.T, s *shop) {
	s.forgetful()
	began := time.Now()
	for range 3 {
		s.run(s.scheduled("* * * * * *"))
	}
	s.AwaitOut(2)
	s.wantTicksEverySecond(began)
}
