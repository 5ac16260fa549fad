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

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/idemhttp"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/producer"
	"github.com/onceflow/onceflow/producer/producertest"
)

func TestNewRefusesBadSettings(t *testing.T) {
	t.Parallel()
	r := rig.On(t, producertest.NewStore())
	with := func(schedules ...producer.Schedule) producer.Config {
		return producer.Config{Name: "shop", Schedules: schedules}
	}
	daily := producer.Schedule{Name: "a", Cron: "0 9 * * *", Subject: "out.a"}
	cron := func(expression string) producer.Config {
		return with(producer.Schedule{Name: "a", Cron: expression, Subject: "out.a"})
	}
	for _, c := range []struct {
		cfg  producer.Config
		want string
	}{
		{producer.Config{}, "Config.Name"},
		{producer.Config{Name: "a.b"}, "Config.Name"},
		{producer.Config{Name: "shop", Lease: -1}, "Config.Lease"},
		{with(daily, daily), "the same name"},
		{with(producer.Schedule{Name: "a b", Cron: daily.Cron, Subject: "out.a"}), `Name "a b"`},
		{with(producer.Schedule{Name: "a", Cron: daily.Cron, Subject: "out.*"}), "wildcard"},
		{with(producer.Schedule{Name: "a", Cron: daily.Cron, Subject: "out.a", Zone: time.Local}), "time.Local"},
		{cron(""), "Cron is empty"},
		{cron("@every 1h"), "is not like"},
		{cron("61 * * * *"), "is not like"},
		{cron("H * * * *"), "is not like"},
		{cron("TZ=Asia/Tokyo 0 9 * * *"), "set Zone instead"},
		{cron("0 9 30 2 *"), "no day that exists"},
	} {
		_, err := producer.New(r.JS, r.Store, c.cfg)
		wantError(t, err, c.want)
	}
	_, err := producer.New(nil, r.Store, with())
	if idle := rig.Must(producer.New(r.JS, r.Store, with()))(t).Ready(); !errors.Is(err, producer.ErrConfig) || !errors.Is(idle, producer.ErrNotRunning) {
		t.Errorf("got %v and %v", err, idle)
	}
	wantError(t, err, "JetStream handle")
	_, err = producer.New(r.JS, nil, with())
	wantError(t, err, "there is no store")
}

func TestAMessageThatCouldNeverLeaveIsRefused(t *testing.T) {
	t.Parallel()
	s := onSQLite(t)
	publish := func(subject string, v any, opts ...producer.Option) error {
		return s.inTx(func(tx *sql.Tx) error { return s.PublishTx(t.Context(), tx, subject, v, opts...) })
	}
	wantError(t, publish("out.>", 1), "wildcard")
	wantError(t, publish("$JS.API.STREAM.DELETE.OUT", 1), "server's API")
	wantError(t, publish("out.a", func() {}), "unsupported type")
	wantError(t, publish("out.a", make([]byte, 1<<20)), "bytes")
	wantError(t, publish("out.a", 1, producer.WithID("")), "the id has 0 bytes")
	wantError(t, publish("out.a", 1, producer.WithID("a\r\nb")), "control character")
	wantError(t, publish("out.a", 1, producer.WithKey(strings.Repeat("k", 1025))), "the key has 1025 bytes")
	wantError(t, publish("out.a", 1, producer.WithHeader("Nats-Msg-Id", "a")), "Nats-")
	wantError(t, s.PublishTx(t.Context(), nil, "out.a", 1), "transaction is nil")
	wantError(t, s.Emit(t.Context(), "out.a", 1), "no result to commit it with")

	other := rig.Must(producer.New(s.JS, producertest.NewStore(), producer.Config{Name: "shop"}))(t)
	wantError(t, other.PublishTx(t.Context(), nil, "out.a", 1), "on Redis, use Emit")
	var kept context.Context
	s.OK(s.do("one", func(ctx context.Context) error {
		kept = ctx
		wantError(t, other.Emit(ctx, "out.a", 1), "another store")
		return nil
	}))
	wantError(t, s.Emit(kept, "out.a", 1), "has returned")
	wantError(t, s.do("two", func(ctx context.Context) (err error) {
		for err == nil {
			err = s.Emit(ctx, "out.a", make([]byte, 1e6))
		}
		return err
	}), "at most")
	if n := len(s.parcels()); n != 0 {
		t.Errorf("%d messages are stored", n)
	}
}

type traceKey struct{}

// A request's emit reaches a consumer with its trace, and the request gets that consumer's verdict.
func TestFromARequestToItsAnswer(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		s := newShop(r, nil)
		p := s.another(func(cfg *producer.Config) {
			cfg.Inject = func(ctx context.Context, h nats.Header) { h.Set("Traceparent", ctx.Value(traceKey{}).(string)) }
		})
		s.run(p)
		s.Start(consumer.NewKeyed(s.JS, s.Store, s.Config(), func(m *consumer.Msg[string]) string { return m.Data },
			func(_ context.Context, m *consumer.Msg[string], e *consumer.Entity[string]) error {
				e.Data += m.Header.Get("Traceparent")
				return nil
			})).AwaitReady()
		protect := rig.Must(idemhttp.New(s.Store, idemhttp.Config{Scope: "orders", Caller: func(*http.Request) string { return "ann" }}))(t)
		handler := protect(idemhttp.Then(func(_ http.ResponseWriter, r *http.Request) (string, error) {
			return "A", p.Emit(r.Context(), "in.placed", "A")
		}, func(w http.ResponseWriter, r *http.Request, id string) error {
			wantError(t, p.Emit(r.Context(), "in.placed", id), "no result to commit it with")
			e, err := consumer.Wait(r.Context(), s.JS, s.Store, s.Config(), id, func(*consumer.Entity[string]) bool { return true })
			if err == nil {
				_, err = fmt.Fprint(w, e.Data)
			}
			return err
		}))
		for range 2 {
			w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(context.WithValue(t.Context(), traceKey{}, "trace"), http.MethodPost, "/", nil)
			req.Header.Set("Idempotency-Key", "one")
			handler.ServeHTTP(w, req)
			if s.settle(); w.Body.String() != "trace" || len(s.Messages("IN")) != 1 {
				t.Errorf("got %d %q, after %d messages", w.Code, w.Body, len(s.Messages("IN")))
			}
		}
	})
}

// TestLatency measures the time from the start of a transaction or of idem.Do until a subscriber has its message, which
// another instance of the producer relays. Run it with -v.
func TestLatency(t *testing.T) {
	testenv.Long(t)
	measure := func(t *testing.T, s *shop) {
		s.run(s.another(func(*producer.Config) {}))
		s.awaitStats("a relay", func(st producer.Stats) bool { return st.Relaying })
		arrivals := rig.Must(s.JS.Conn().SubscribeSync("out.a"))(t)
		var took []time.Duration
		for i := range 200 {
			began := time.Now()
			s.send("out.a", strconv.Itoa(i), producer.WithKey("k"))
			rig.Must(arrivals.NextMsg(testenv.Patience))(t)
			took = append(took, time.Since(began))
		}
		slices.Sort(took)
		t.Logf("median %v, 99th percentile %v", took[100], took[197])
	}
	t.Run("redis", func(t *testing.T) { measure(t, onRedis(t)) })
	eachDatabase(t, func(t *testing.T, newDatabase func(testing.TB) *testenv.Database) {
		measure(t, onSQL(t, newDatabase(t)))
	})
}
