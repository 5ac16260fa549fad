package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestARepairIsOneCommitWithAllThatFollowsFromIt(t *testing.T) {
	t.Parallel()
	d := newBureau(rig.New(t))
	d.cfg.Ordered = true
	w := d.start()
	d.do(w, "a", "create", "ship")
	before, due := d.order("a"), time.Now().Add(time.Hour).Truncate(time.Second).UTC()
	d.OK(d.repair("a", Repair{
		Who: "desk", Why: "the bank confirmed", State: "paid", Data: []byte(`["by hand"]`), CancelTimers: []string{"expire"},
		SetTimers: []Timer{{Name: "remind", Due: due}}, Emits: []Message{{Subject: "out.note", Header: nats.Header{"Kind": {"note"}}, Data: []byte("note")}},
	}))

	d.wantOut("a unpaid", "note", "a paid", "a shipped")
	e, after := rig.Must(lookUp(d.Rig).Explain(t.Context(), "a"))(t), d.order("a")
	if after.State != "shipped" || !slices.Equal(after.Data, []string{"by hand", "ship"}) || after.Version != before.Version+1 || len(after.Parked) != 0 ||
		!slices.Equal(e.Timers, []Timer{{Name: "remind", Due: due}}) || d.Messages("OUT")[1].Header.Get("Kind") != "note" {
		t.Errorf("got %+v with the timers %v", after, e.Timers)
	}
	if r := after.History[2]; r.Event != fsm.RepairEvent || r.Note != "desk: the bank confirmed" || r.From != "unpaid" || r.To != "paid" ||
		r.Time.Before(before.History[1].Time) || !slices.Equal(r.Emitted, []string{"out.note", "out.order"}) {
		t.Errorf("the history has %+v", r)
	}
	if timers, parking, err := d.Backend().CountTimers(t.Context(), rig.Name); timers != 1 || parking != 0 || err != nil {
		t.Errorf("the store has %d timers, and %d for parked events: %v", timers, parking, err)
	}

	// A worker that lost its ack gets the repair again.
	for _, m := range d.Messages("ONCEFLOW_test") {
		if strings.HasSuffix(m.Subject, "inbox.repair") {
			d.Publish(&nats.Msg{Subject: m.Subject, Data: m.Data})
		}
	}
	d.Await(consumer.Duplicate, 1)
	d.wantOut("a unpaid", "note", "a paid", "a shipped")
}

func TestARepairThatCannotBeMadeChangesNothing(t *testing.T) {
	t.Parallel()
	d := newBureau(rig.New(t))
	d.after = func(error) error { return nil } // which must not let half a repair through
	w := d.start()
	d.do(w, "a", "create", "deliver")
	before, emits := d.order("a"), []Message{{Subject: "out.note"}}
	for want, r := range map[string]Repair{
		`no state "settled"; it has ["new"`: {State: "settled", Emits: emits},
		"an order cannot begin again":       {State: "new", Data: []byte("[]"), Emits: emits},
		"decode the entity":                 {Data: []byte(`{"not":"a list"}`)},
		"server's API":                      {State: "paid", Emits: []Message{{Subject: "$JS.API.STREAM.PURGE.OUT"}}},
		"does not begin with":               {SetTimers: []Timer{{Name: "onceflow.parking", Due: time.Now()}}},
		`no timer "onceflow.parking"`:       {CancelTimers: []string{"onceflow.parking"}},
		`no timer "expiry"`:                 {CancelTimers: []string{"expiry"}},
		"its time is":                       {SetTimers: []Timer{{Name: "expire"}}},
		`message id "a-ship"`:               {Drop: []string{"a-ship"}},
		"named twice":                       {Drop: []string{"a-deliver"}, Release: []string{"a-deliver"}},
		"changes nothing":                   {},
		"needs a reason":                    {State: "paid", Why: " "},
		"the history keeps 256":             {State: "paid", Why: strings.Repeat("x", 256)},
		"is not UTF-8":                      {State: "paid\xff"},
		"must fit in one message":           {Data: make([]byte, 1<<20)},
	} {
		wantFailure(t, d.repair("a", r), want)
	}
	c, paid := lookUp(d.Rig), Repair{Version: before.Version, State: "paid", Why: "a test"}
	testenv.Eventually(t, "the worker to store its machine", func() bool { return rig.Must(c.Diagram(t.Context()))(t) != nil })
	d.OK(c.CheckRepair(t.Context(), "a", paid))
	wantFailure(t, c.CheckRepair(t.Context(), "a", Repair{Version: before.Version, State: "settled", Why: "a test"}), `no state "settled"`)
	wantFailure(t, fsm.Repair(t.Context(), d.JS, d.Store, d.cfg, "a", "a test", func(e *fsm.Edit[[]string]) error {
		e.Release("a-deliver")
		e.Drop("a-deliver")
		return nil
	}), "named twice")
	if err := c.Repair(t.Context(), "b", paid); !errors.Is(err, ErrNotFound) {
		t.Errorf("without an entity: %v", err)
	}
	if err := c.Repair(t.Context(), "a", Repair{Version: 1, State: "paid", Why: "a test"}); !errors.Is(err, ErrChanged) {
		t.Errorf("at another version: %v", err)
	}
	d.OK(c.registry.Beat(t.Context(), registry.Worker{ID: "old", Host: "box", PID: 7}))
	wantFailure(t, c.Repair(t.Context(), "a", paid), "box (pid 7) is of an earlier release")
	d.OK(c.registry.Leave(t.Context(), "old"))
	d.Settle(w)
	w.Stop()
	if err := c.Repair(t.Context(), "a", paid); !errors.Is(err, consumer.ErrNotRunning) {
		t.Errorf("without a worker: %v", err)
	}
	if d.wantOut("a unpaid"); d.order("a").Version != before.Version || len(d.Letters(0)) != 0 {
		t.Errorf("got %+v", d.order("a"))
	}
}

func TestARepairReleasesAndDropsParkedEvents(t *testing.T) {
	t.Parallel()
	d := newBureau(rig.New(t))
	w := d.start()
	d.do(w, "a", "create", "ship", "deliver")
	d.OK(d.repair("a", Repair{Drop: []string{"a-ship"}, Release: []string{"a-deliver"}}))
	if l, a := d.Letters(1)[0], d.order("a"); l.MessageID != "a-deliver" || !strings.Contains(l.Error, "its turn never came") ||
		len(a.Parked) != 0 || a.History[4].Outcome != fsm.Ignored || a.History[4].MessageID != "a-ship" {
		t.Errorf("got %+v and %+v", l, a)
	}
	d.do(w, "a", "pay")
	d.Publish(event{Key: "a", Name: "ship"}) // which is no repeat
	d.wantOut("a unpaid", "a dead", "a paid", "a shipped")
}

func TestARepairIsRefusedIfAHandlerGetsInFirst(t *testing.T) {
	t.Parallel()
	d := newBureau(rig.New(t))
	held, release := d.hold("pay")
	w := d.start()
	d.do(w, "a", "create")
	d.Publish(event{Key: "a", Name: "pay"})
	rig.Receive(t, held)
	c, r, told := lookUp(d.Rig), Repair{Version: 1, Why: "a test", Emits: []Message{{Subject: "out.note"}}}, make(chan error)
	go func() { told <- c.Repair(t.Context(), "a", r) }()
	d.awaitOwn("inbox.repair")
	release()
	if err := rig.Receive(t, told); !errors.Is(err, ErrChanged) {
		t.Errorf("got %v", err)
	}
	d.Settle(w)
	d.wantOut("a unpaid", "a paid")
}

func TestARepairReachesAnOrderedKeyThatIsHeldUp(t *testing.T) {
	t.Parallel()
	d := newBureau(rig.New(t))
	d.cfg.Ordered, d.cfg.BlockOnFailure, d.cfg.Backoff = true, true, func(int) time.Duration { return time.Hour }
	var fixed atomic.Bool
	d.before = func(m *msg) error {
		switch {
		case m.Data.Name != "pay" || fixed.Load():
			return nil
		case m.Key == "blocked":
			return consumer.Permanent(errors.New("never"))
		}
		return errors.New("later")
	}
	w := d.start()
	d.do(w, "retrying", "create")
	d.do(w, "blocked", "create", "deliver", "pay")
	d.Publish(event{Key: "retrying", Name: "pay"}, event{Key: "blocked", Name: "ship"})
	awaitStatus(d.Rig, "both keys to be held up", func(s Status) bool { return s.Retrying == 1 && len(s.Workers) == 1 && s.Workers[0].HeldBack == 1 })

	d.OK(d.repair("retrying", Repair{Data: []byte("[]")}))
	d.OK(d.repair("blocked", Repair{Data: []byte("[]")}))
	wantFailure(t, d.repair("blocked", Repair{Release: []string{"blocked-deliver"}}), "while a dead letter blocks the key")
	if e := rig.Must(lookUp(d.Rig).Explain(t.Context(), "blocked"))(t); e.Entity.BlockedBy == 0 || e.Entity.State != "unpaid" {
		t.Errorf("got %+v", e.Entity)
	}
	fixed.Store(true)
	d.OK(redriveAll(t.Context(), lookUp(d.Rig)))
	d.wantOut("retrying unpaid", "blocked unpaid", "blocked dead", "blocked paid", "blocked shipped", "blocked delivered")
}

func TestATypedRepairOfARoutedMachineThatHasEvolved(t *testing.T) {
	t.Parallel()
	d := newBureau(rig.New(t))
	w := d.start()
	d.do(w, "a", "create")
	d.do(w, "b", "create")
	w.Stop()

	// The new code counts the events, and has no state "unpaid".
	d.cfg.Upgrades = []consumer.Upgrade{consumer.NewUpgrade(func(events []string) (int, error) { return len(events), nil })}
	kind := consumer.Type[event]{Name: "in.test", Key: func(m *msg) string { return m.Data.Key }}
	machine := rig.Must(fsm.New(fsm.Config[any, int]{
		Initial: "new", Transitions: []fsm.Transition[any, int]{fsm.On(kind, fsm.Transition[event, int]{From: []string{"new"}, To: "open"})},
	}))(t)
	d.Start(consumer.NewRouted(d.JS, d.Store, d.cfg, fsm.Routes(machine))).AwaitReady()
	edit := func(key string, change func(*fsm.Edit[int]) error) error {
		return fsm.Repair(t.Context(), d.JS, d.Store, d.cfg, key, "a test", change)
	}
	wantFailure(t, edit("a", func(e *fsm.Edit[int]) error { e.Data++; return nil }), "which the machine lacks")
	d.OK(edit("a", func(e *fsm.Edit[int]) error {
		e.State, e.Data = "open", e.Data+10
		e.CancelTimer("expire")
		e.CancelTimer("not set")
		return e.Emit("out.note", e.Data, consumer.WithHeader("By", "desk"), consumer.WithDelay(time.Millisecond))
	}))
	d.OK(lookUp(d.Rig).Repair(t.Context(), "b", Repair{Version: 1, Why: "a test", State: "open", Data: []byte(`["in","the old","shape"]`)}))
	for key, want := range map[string]int{"a": 11, "b": 3} {
		if got := rig.Must(fsm.Get[int](t.Context(), d.Store, d.cfg, key))(t); got.Data != want || got.State != "open" || !strings.Contains(got.History[1].Note, "@") {
			t.Errorf("%s is %+v", key, got)
		}
	}
	d.AwaitOut(3)
	if !slices.ContainsFunc(d.Messages("OUT"), func(m *jetstream.RawStreamMsg) bool { return string(m.Data) == "11" && m.Header.Get("By") == "desk" }) {
		t.Error("the emit has lost its header")
	}
	d.wantOut("a unpaid", "b unpaid", "11")
	if err := edit("c", func(*fsm.Edit[int]) error { return nil }); !errors.Is(err, idem.ErrNotFound) {
		t.Errorf("without an entity: %v", err)
	}
}

// Every message, timer, redrive and repair adds one to a plain entity, and emits the sum.
func TestRepairsRaceHandlersTimersAndRedrives(t *testing.T) {
	everyStore(t, func(t *testing.T, r *rig.Rig) {
		const rounds, repairers = 12, 2
		cfg, ctx := r.Config(), t.Context()
		handle := func(_ context.Context, m *msg, e *entity) error {
			if m.Data.Name == "dies" && !m.Redriven {
				return consumer.Permanent(errors.New("not yet"))
			}
			if e.Data++; m.Data.Name == "sets" {
				e.SetTimer(m.ID, 0)
			}
			return m.Emit("out.sum", e.Data)
		}
		w := start(r, cfg, handle)
		start(r, cfg, handle)
		r.Publish(event{Key: "a"})
		r.AwaitOut(1)

		var group sync.WaitGroup
		for range repairers {
			group.Go(func() {
				for made := 0; made < rounds; {
					switch err := fsm.Repair(ctx, r.JS, r.Store, cfg, "a", "a test", func(e *fsm.Edit[int]) error { e.Data++; return e.Emit("out.sum", e.Data) }); {
					case err == nil:
						made++
					case !errors.Is(err, fsm.ErrChanged):
						t.Error(err)
						return
					}
				}
			})
		}
		c := lookUp(r)
		for i := range rounds {
			r.Publish(event{Key: "a", Name: "sets"}, event{Key: "a", Name: "dies"})
			r.Await(consumer.Dead, i+1)
			r.Letters(1)
			r.OK(redriveAll(ctx, c))
		}
		group.Wait()

		const sum = 1 + rounds*(3+repairers)
		r.AwaitOut(sum)
		r.Settle(w)
		out, a := r.Out(), rig.Must(fsm.Get[int](ctx, r.Store, cfg, "a"))(t)
		for n := 1; n <= sum; n++ {
			if !slices.Contains(out, fmt.Sprint(n)) || len(out) != sum || a.Data != sum || len(a.History) != rounds*repairers {
				t.Fatalf("the sum is %d, with %d lines of history and the emits %v", a.Data, len(a.History), out)
			}
		}
		wantFailure(t, c.Repair(ctx, "a", Repair{Version: a.Version, Why: "a test", State: "paid"}), "no state machine")
		wantFailure(t, c.Repair(ctx, "a", Repair{Version: a.Version, Why: "a test", Data: []byte("many")}), "decode the entity")
	})
}

// everyStore runs a test on Redis and, in the long part, on the SQL stores.
func everyStore(t *testing.T, test func(*testing.T, *rig.Rig)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		r, _ := rig.OnRedis(t)
		test(t, r)
	})
	for name, open := range map[string]func(*testing.T) *testenv.Database{
		"sqlite":   func(t *testing.T) *testenv.Database { return testenv.SQLite(t) },
		"postgres": func(t *testing.T) *testenv.Database { return testenv.Postgres(t).NewDatabase(t) },
		"mysql":    func(t *testing.T) *testenv.Database { return testenv.MySQL(t).NewDatabase(t) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Long(t)
			test(t, rig.On(t, rig.Must(sqlstore.New(t.Context(), open(t).Open(t), sqlstore.Config{Logger: rig.Logger(t)}))(t)))
		})
	}
}
