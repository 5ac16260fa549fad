package rollback_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

type event struct{ Order, Type string }

type (
	msg  = consumer.Msg[event]
	step = fsm.Step[event, int]
)

// shop is orders that are created, paid and shipped, or expire, on a store that can be put back.
// Each transition emits the order and its new state.
type shop struct {
	*rig.Rig
	workerJS  jetstream.JetStream
	cfg       consumer.Config
	payWithin time.Duration
	backup    func() (restore func())
	redis     *testenv.RedisServer // or nil
	sqlite    *testenv.Database    // or nil

	before func(context.Context, *msg) error // is called before the machine, if set
	runs   atomic.Int64
}

func newShop(r *rig.Rig) *shop {
	s := &shop{Rig: r, workerJS: r.JS, cfg: r.Config(), payWithin: time.Hour}
	s.cfg.Lease = time.Second
	return s
}

func onRedis(t *testing.T) *shop {
	r, redis := rig.OnRedis(t)
	s := newShop(r)
	s.redis, s.backup = redis, redis.Backup
	return s
}

func onSQLite(t *testing.T, configure ...func(*server.Options)) *shop {
	db := testenv.SQLite(t)
	s := newShop(rig.On(t, rig.Must(sqlstore.New(t.Context(), db.Open(t), sqlstore.Config{Logger: rig.Logger(t)}))(t), configure...))
	s.sqlite, s.backup = db, func() func() { return db.BackupSQLite(t) }
	return s
}

// each runs a test with an unordered consumer on Redis, an ordered one on SQLite, and a partitioned one.
func each(t *testing.T, test func(*testing.T, *shop)) {
	t.Parallel()
	t.Run("unordered on Redis", func(t *testing.T) {
		t.Parallel()
		test(t, onRedis(t))
	})
	t.Run("ordered on SQLite", func(t *testing.T) {
		t.Parallel()
		s := onSQLite(t)
		s.cfg.Ordered = true
		test(t, s)
	})
	t.Run("partitioned on Redis", func(t *testing.T) {
		testenv.Long(t)
		t.Parallel()
		s := onRedis(t)
		s.cfg.Ordered, s.cfg.Partitions = true, 3
		test(t, s)
	})
}

func (s *shop) start() *rig.Worker {
	s.T.Helper()
	row := func(from, on, to string, also func(*step)) fsm.Transition[event, int] {
		return fsm.Transition[event, int]{From: []string{from}, Event: on, To: to, Do: func(_ context.Context, st *step) error {
			st.Entity.Data++
			also(st)
			return st.Msg.Emit("out.order", []byte(st.Msg.Key+" "+to))
		}}
	}
	nothing := func(*step) {}
	machine := rig.Must(fsm.New(fsm.Config[event, int]{
		Initial: "new",
		Event:   func(e event) (string, string) { return e.Type, "" },
		Transitions: []fsm.Transition[event, int]{
			row("new", "create", "unpaid", func(st *step) { st.Entity.SetTimer("expire", s.payWithin) }),
			row("unpaid", "pay", "paid", func(st *step) { st.Entity.CancelTimer("expire") }),
			row("unpaid", "expire", "expired", nothing),
			row("paid", "ship", "shipped", nothing),
		},
	}))(s.T)
	return s.Start(consumer.NewKeyed(s.workerJS, s.Store, s.cfg, func(m *msg) string { return m.Data.Order },
		func(ctx context.Context, m *msg, e *consumer.Entity[int]) error {
			if s.runs.Add(1); s.before != nil {
				if err := s.before(ctx, m); err != nil {
					return err
				}
			}
			return machine.Handle(ctx, m, e)
		}, consumer.WithID(func(m *msg) string { return m.Data.Type })))
}

// orders names the orders with numbers from first to last.
func orders(first, last int) (names []string) {
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprintf("o%03d", n))
	}
	return names
}

func (s *shop) send(kind string, orders ...string) {
	s.T.Helper()
	var events []any
	for _, order := range orders {
		events = append(events, event{order, kind})
	}
	s.Publish(events...)
}

// do sends events, and waits until they are settled.
func (s *shop) do(w *rig.Worker, kind string, orders ...string) {
	s.T.Helper()
	s.send(kind, orders...)
	s.OK(w.WaitCaughtUp(s.T.Context()))
	s.Settle(w)
}

// told returns the emits of orders that have gone through some states.
func told(orders []string, states ...string) (emits []string) {
	for _, order := range orders {
		for _, state := range states {
			emits = append(emits, order+" "+state)
		}
	}
	return emits
}

// wantOut waits for so many emits, and checks that there are just those.
func (s *shop) wantOut(lists ...[]string) {
	s.T.Helper()
	want := slices.Sorted(slices.Values(slices.Concat(lists...)))
	s.AwaitOut(len(want))
	if got := slices.Sorted(slices.Values(s.Out())); !slices.Equal(got, want) {
		s.T.Errorf("%d emits, want %d:\n got %.900q\nwant %.900q", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (s *shop) order(name string) *fsm.Snapshot[int] {
	s.T.Helper()
	return rig.Must(fsm.Get[int](s.T.Context(), s.Store, s.cfg, name))(s.T)
}

func (s *shop) awaitState(state string, orders ...string) {
	s.T.Helper()
	for _, name := range orders {
		testenv.Eventually(s.T, name+" to be "+state, func() bool {
			order, err := fsm.Get[int](s.T.Context(), s.Store, s.cfg, name)
			return err == nil && order.State == state
		})
	}
}

func (s *shop) admin() *admin.Consumer {
	s.T.Helper()
	return rig.Must(admin.New(s.JS, s.Store).Consumer(s.T.Context(), rig.Name))(s.T)
}

// said returns the messages of a status's stalls and notes, by their codes.
func (s *shop) said() map[string]string {
	s.T.Helper()
	status, said := rig.Must(s.admin().Status(s.T.Context()))(s.T), map[string]string{}
	for _, stall := range slices.Concat(status.Stalls, status.Notes) {
		said[stall.Code] = stall.Message
	}
	return said
}

func (s *shop) awaitRolledBack(workers ...*rig.Worker) {
	s.T.Helper()
	for _, w := range workers {
		testenv.Eventually(s.T, "the worker to notice the rollback", func() bool { return errors.Is(w.Ready(), consumer.ErrRolledBack) })
	}
}

func (s *shop) recover(mute bool) {
	s.T.Helper()
	how := admin.ResendEmits
	if mute {
		how = admin.MuteEmits
	}
	s.OK(s.admin().Recover(s.T.Context(), how))
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}
