package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server/ats.Register.func1"))
}

type event struct{ Key, Name, Padding string }

type (
	msg    = consumer.Msg[event]
	entity = consumer.Entity[int]
)

func start(r *rig.Rig, cfg consumer.Config, handle func(context.Context, *msg, *entity) error) *rig.Worker {
	w := r.Start(consumer.NewKeyed(r.JS, r.Store, cfg, func(m *msg) string { return m.Data.Key }, handle))
	w.AwaitReady()
	return w
}

func lookUp(r *rig.Rig) *Consumer {
	r.T.Helper()
	return rig.Must(New(r.JS, r.Store).Consumer(r.T.Context(), rig.Name))(r.T)
}

func awaitStatus(r *rig.Rig, what string, cond func(Status) bool) {
	r.T.Helper()
	testenv.Eventually(r.T, what, func() bool { return cond(rig.Must(lookUp(r).Status(r.T.Context()))(r.T)) })
}

func awaitStall(r *rig.Rig, code, text string) {
	r.T.Helper()
	awaitStatus(r, code+": "+text, func(s Status) bool {
		return slices.ContainsFunc(s.Stalls, func(s Notice) bool { return s.Code == code && strings.Contains(s.Message, text) })
	})
}

func TestStatusTellsInFlightFromRetrying(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		cfg, release := r.Config(), make(chan struct{})
		cfg.Backoff = func(int) time.Duration { return time.Hour }
		w := start(r, cfg, func(_ context.Context, m *msg, e *entity) error {
			if m.Data.Name == "fail" {
				return errors.New("later")
			}
			<-release
			e.SetTimer("reminder", time.Hour)
			return nil
		})
		r.Publish(event{Key: "a", Name: "fail"}, event{Key: "b", Name: "fail"}, event{Key: "c"})
		awaitStatus(r, "one held and two retrying", func(s Status) bool { return s.InFlight == 1 && s.Retrying == 2 && len(s.Stalls) == 0 })
		close(release)
		r.Await(consumer.Done, 1)
		w.Stop()

		r.Publish(event{Key: "d"})
		awaitStall(r, "no_workers", "No worker")
		awaitStatus(r, "a backlog and a timer", func(s Status) bool { return s.Backlog == 1 && s.Timers == 1 })

		limited := rig.Must(r.JS.Consumer(t.Context(), "IN", rig.Name))(t).CachedInfo().Config
		limited.MaxAckPending = 2
		rig.Must(r.JS.UpdateConsumer(t.Context(), "IN", limited))(t)
		awaitStall(r, "max_ack_pending", "MaxAckPending of 2")
		r.OK(r.JS.DeleteStream(t.Context(), "IN"))
		awaitStall(r, "no_durable", "Stream IN")
	})
}

func TestStatusPassesOnWhatWorkersSay(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	newer := r.Config()
	newer.Version = 2
	handle := func(_ context.Context, _ *msg, e *entity) error { e.Data++; return nil }
	w := start(r, newer, handle)
	r.Publish(event{Key: "a"})
	r.Settle(w)
	w.Stop()
	start(r, r.Config(), handle)
	r.Publish(event{Key: "a"})
	awaitStall(r, "newer_code", "Deploy version 2")

	r.OK(lookUp(r).registry.Beat(t.Context(), registry.Worker{ID: "other", Host: "box", PID: 7, Trouble: "watch NATS: timeout"}))
	awaitStall(r, "worker_trouble", "box (pid 7) is not ready: watch NATS: timeout")
}

func TestAWorkerThatDrainsBesideAnotherIsNoStall(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg, held, release := r.Config(), make(chan struct{}), make(chan struct{})
	defer close(release)
	cfg.DrainTimeout = time.Hour
	handle := func(context.Context, *msg, *entity) error { close(held); <-release; return nil }
	old := start(r, cfg, handle)
	r.Publish(event{Key: "a"})
	rig.Receive(t, held)
	old.Cancel()
	awaitStall(r, "worker_trouble", "stopping")
	start(r, cfg, handle)
	awaitStatus(r, "two workers and no stall", func(s Status) bool { return len(s.Workers) == 2 && len(s.Stalls) == 0 })
}

func TestAnEmitWithoutAStreamShowsEverywhere(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		cfg := r.Config()
		cfg.Lease = time.Second
		start(r, cfg, func(_ context.Context, m *msg, _ *entity) error { return m.Emit("nowhere."+m.Key, 1) })
		r.Publish(event{Key: "a"}, event{Key: "b"})
		r.Await(consumer.Done, 2)
		awaitStall(r, "overdue_outbox", "nowhere.")

		e := rig.Must(lookUp(r).Explain(t.Context(), "a"))(t)
		if len(e.Unsent) != 1 || e.Unsent[0].Subject != "nowhere.a" || e.Entity.State != "" || e.Entity.Text != "0" {
			t.Errorf("explained as %+v, %+v", e, e.Entity)
		}
		expect(t, examine(r, Hints{}), Warning, "outbox", "no stream takes nowhere.b")
	})
}

func TestPauseHoldsMessagesTimersAndRedrives(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	held, release := make(chan struct{}), make(chan struct{})
	handle := func(_ context.Context, m *msg, e *entity) error {
		switch {
		case m.Data.Name == "die" && !m.Redriven:
			return consumer.Permanent(errors.New("no"))
		case m.Data.Name == "hold":
			close(held)
			<-release
			e.SetTimer("now", time.Millisecond)
		}
		return nil
	}
	w := start(r, r.Config(), handle)
	r.Publish(event{Key: "a", Name: "die"}, event{Key: "b", Name: "hold"})
	r.Letters(1)
	rig.Receive(t, held)

	c := lookUp(r)
	r.OK(c.Pause(t.Context(), 0))
	close(release)
	r.Await(consumer.Done, 1) // what a worker holds is finished
	w.Stop()
	cfg := r.Config()
	cfg.Lease /= 2 // so that the next worker updates the durable consumers
	w = start(r, cfg, handle)
	r.Publish(event{Key: "c"})
	rig.Must(rig.Must(c.Select(t.Context(), Filter{}))(t).Redrive(t.Context(), Pace{}))(t)
	awaitStall(r, "paused", "paused. Run `onceflow resume test`")
	awaitStatus(r, "the worker to have idled, with all three held", func(s Status) bool {
		return len(s.Workers) == 1 && s.Workers[0].Seen.Sub(s.Workers[0].Started) > 2*time.Second && s.Backlog == 2 && s.Timers == 1
	})

	r.OK(c.Resume(t.Context()))
	r.Await(consumer.Done, 4)
	r.Settle(w)

	r.OK(c.Pause(t.Context(), time.Hour))
	awaitStall(r, "paused", "for another ")
}

func TestAPauseOutlastsADurableConsumer(t *testing.T) {
	t.Parallel()
	for _, gone := range [][2]string{{"IN", rig.Name}, {"ONCEFLOW_" + rig.Name, "inbox"}} {
		t.Run(gone[1], func(t *testing.T) {
			t.Parallel()
			r, ctx := rig.New(t), t.Context()
			w := start(r, r.Config(), failIfAsked)
			w.AwaitReady()
			c := lookUp(r)
			r.OK(c.Pause(ctx, 0))
			w.Stop()
			r.OK(r.JS.DeleteConsumer(ctx, gone[0], gone[1]))
			r.Publish(event{Key: "a"})
			start(r, r.Config(), failIfAsked).AwaitReady()
			if !rig.Must(c.Paused(ctx))(t) || r.Count(consumer.Done) > 0 {
				t.Error("the durable consumer that was made again is not paused")
			}
			r.OK(c.Resume(ctx))
			r.Await(consumer.Done, 1)
		})
	}
}

func TestExplain(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		type step = fsm.Step[event, int]
		m := rig.Must(fsm.New(fsm.Config[event, int]{
			Initial: "new",
			Event:   func(e event) (string, string) { return e.Name, "once" },
			Transitions: []fsm.Transition[event, int]{
				{Event: "create", From: []string{"new"}, To: "open", Do: func(_ context.Context, s *step) error {
					s.Entity.SetTimer("expire", time.Hour)
					return s.Msg.Emit("out.created", 1)
				}},
				{Event: "pay", From: []string{"open"}, To: "paid"},
				{Event: "waive", From: []string{"open"}, To: "paid", If: func(*step) bool { return false }},
				{Event: "cancel", From: []string{"open"}, To: "cancelled"},
				{Event: "deliver", From: []string{"cancelled"}, If: func(*step) bool { return false }},
				{Event: "ship", From: []string{"paid"}, To: "shipped"},
				{Event: "deliver", From: []string{"shipped"}, To: "delivered"},
			},
		}))(t)
		w := start(r, r.Config(), m.Handle)
		for _, e := range []any{
			event{Key: "A-1", Name: "deliver"}, []byte(`{"Key":"A-1",`), []byte(`{"Key":"A-10",`), event{Key: "A-1", Name: "create"},
			event{Key: "A-1", Name: "create"}, event{Key: "A-1", Name: "waive"}, event{Key: "A-1", Name: "nonsense"},
		} {
			r.Publish(e)
			r.Settle(w)
		}
		c := lookUp(r)
		testenv.Eventually(t, "the diagram", func() bool { return rig.Must(c.Diagram(t.Context()))(t) != nil })

		e := rig.Must(c.Explain(t.Context(), "A-1"))(t)
		var lines []string
		for _, m := range e.Timeline {
			lines = append(lines, fmt.Sprintln(m.Event, m.Outcome, m.To, m.Emitted, m.Letter != 0))
		}
		for _, p := range e.Parked {
			lines = append(lines, fmt.Sprintln(p.Event, "waits for", p.WaitsFor))
		}
		const want = `deliver early new [] false
in.test dead  [] true
create applied open [out.created] false
create repeat open [] false
waive early open [] false
nonsense dead open [] true
deliver waits for pay or waive, then ship, to reach state shipped; or cancel, to reach state cancelled, if its guard agrees there
waive waits for its guard or action to agree: state open takes it, but they said "not yet"
`
		slices.Sort(lines[:2]) // they may fall in one millisecond
		if got := strings.Join(lines, ""); got != want || e.Entity.State != "open" || len(e.Timers) != 1 || e.Timers[0].Name != "expire" {
			t.Errorf("got\n%swith %+v and %+v", got, e.Entity, e.Timers)
		}
		if byNumber := rig.Must(c.Explain(t.Context(), e.Entity.Number.String()))(t); byNumber.Key != "A-1" || len(byNumber.Letters) != 2 {
			t.Errorf("by number: %+v", byNumber)
		}
		if e := rig.Must(c.Explain(t.Context(), "A-10"))(t); e.Entity != nil || len(e.Timeline) != 1 {
			t.Errorf("without an entity: %+v", e)
		}
		for _, key := range []string{"A-2", "42", "", strings.Repeat("x", 2000)} {
			if _, err := c.Explain(t.Context(), key); !errors.Is(err, ErrNotFound) {
				t.Errorf("%.10q: %v", key, err)
			}
		}
	})
}

func examine(r *rig.Rig, hints Hints) []Finding {
	r.T.Helper()
	c := lookUp(r)
	return rig.Must(New(r.JS, r.Store).Doctor(r.T.Context(), []*Consumer{c}, hints))(r.T)
}

func expect(t *testing.T, findings []Finding, level Level, part, setting string) {
	t.Helper()
	if !slices.ContainsFunc(findings, func(f Finding) bool {
		return f.Level == level && f.Part == part && strings.HasPrefix(f.Setting, setting) && (level == OK || f.Risk != "" && f.Fix != "")
	}) {
		t.Errorf("no %s finding %q of %s in %+v", level, setting, part, findings)
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	port := testenv.Port(t)
	r := rig.New(t, func(o *server.Options) {
		o.HTTPHost, o.HTTPPort, o.SyncInterval, o.MaxPayload = "127.0.0.1", port, time.Minute, 32<<10
	})
	start(r, r.Config(), func(context.Context, *msg, *entity) error { return nil }).Stop()
	findings := examine(r, Hints{})
	expect(t, findings, Unknown, "NATS", "sync_interval")
	expect(t, findings, Warning, "NATS", "max_payload=32768")
	for _, part := range []string{"store", "stream IN", "durable test", "stream ONCEFLOW_test", "durable inbox", "possible output OUT"} {
		expect(t, findings, OK, part, "")
	}

	change := func(name string, edit func(*jetstream.StreamConfig)) {
		cfg := rig.Must(r.JS.Stream(t.Context(), name))(t).CachedInfo().Config
		edit(&cfg)
		r.CreateStream(cfg)
	}
	change("IN", func(c *jetstream.StreamConfig) { c.MaxMsgs, c.MaxMsgsPerSubject, c.MaxAge = 100, 10, time.Hour })
	change("ONCEFLOW_test", func(c *jetstream.StreamConfig) { c.MaxAge, c.MaxBytes = time.Hour, 1<<20 })
	r.CreateStream(jetstream.StreamConfig{Name: "JOBS", Storage: jetstream.MemoryStorage, Retention: jetstream.WorkQueuePolicy, Duplicates: time.Second})
	capped := rig.Must(r.JS.Consumer(t.Context(), "IN", rig.Name))(t).CachedInfo().Config
	capped.MaxDeliver = 5
	rig.Must(r.JS.UpdateConsumer(t.Context(), "IN", capped))(t)

	findings = examine(r, Hints{Outputs: []string{"JOBS"}, Monitor: fmt.Sprint("http://127.0.0.1:", port)})
	expect(t, findings, Warning, "NATS", "sync_interval=1m0s")
	expect(t, findings, Unsafe, "stream IN", "max_msgs=100")
	expect(t, findings, Unsafe, "stream IN", "max_msgs_per_subject=10")
	expect(t, findings, Warning, "stream IN", "max_age=1h0m0s")
	expect(t, findings, Unsafe, "durable test", "max_deliver=5")
	expect(t, findings, Unsafe, "stream ONCEFLOW_test", "max_age=1h0m0s")
	for _, setting := range []string{"storage=memory", "retention=workqueue", "duplicate_window=1s"} {
		expect(t, findings, Warning, "output JOBS", setting)
	}
	if slices.ContainsFunc(findings, func(f Finding) bool { return strings.HasPrefix(f.Setting, "max_bytes") }) {
		t.Error("a limit with discard=new loses nothing, but was reported")
	}

	expect(t, examineServer("2.12.1", 1<<20, true), Warning, "NATS", "version 2.12.1")
	expect(t, examineServer("2.12.1", 1<<20, false), OK, "NATS", "version 2.12.1")
	expect(t, examineOutput(jetstream.StreamConfig{Name: "X", Replicas: 1}, true, true), Warning, "output X", "num_replicas=1")
}
