package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// emitEach emits to each subject in the event's name, with the subject for its data.
func emitEach(_ context.Context, m *msg, _ *entity) (err error) {
	for subject := range strings.FieldsSeq(m.Data.Name) {
		data := subject
		if subject == "out.large" {
			data += strings.Repeat(".", 1000)
		}
		err = errors.Join(err, m.Emit(subject, []byte(data), consumer.WithHeader("Tenant", "t1")))
	}
	return err
}

// awaitOverdue returns the overdue messages by their subjects, once there are just so many.
func awaitOverdue(r *rig.Rig, o *Outbox, n int) (emits map[string]Emit) {
	r.T.Helper()
	testenv.Eventually(r.T, "overdue messages", func() bool {
		emits = map[string]Emit{}
		for _, e := range rig.Collect(r.T, o.Overdue(r.T.Context())) {
			emits[e.Subject] = e
		}
		return len(emits) == n
	})
	return emits
}

func testUndeliverable(t *testing.T, r *rig.Rig, ordered bool) {
	r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgSize: 500})
	r.CreateStream(jetstream.StreamConfig{Name: "LARGE", Subjects: []string{"large"}})
	ctx, cfg := t.Context(), r.Config()
	cfg.Lease, cfg.Ordered, cfg.Journal = time.Second, ordered, time.Hour
	w := start(r, cfg, emitEach)
	start(r, cfg, emitEach)
	r.Publish(event{Key: "k", Name: "out.1 typo out.2 out.large junk out.3 later"})
	r.Await(consumer.Done, 1)
	r.Publish(event{Key: "k", Name: "out.4"})
	awaitStall(r, "overdue_outbox", "`onceflow outbox redirect test`")

	o := lookUp(r).Outbox()
	stuck := awaitOverdue(r, o, map[bool]int{false: 4, true: 6}[ordered])
	if e := stuck["out.large"]; !strings.Contains(e.Problem, "too large for stream OUT") || e.Key != "k" || len(e.Text) != 1009 ||
		!strings.Contains(stuck["typo"].Problem, "no stream") || stuck["out.2"].Problem != "" {
		t.Fatalf("%+v", stuck)
	}
	r.OK(o.Discard(ctx, stuck["junk"].ID, stuck["typo"].ID))
	r.OK(o.Redirect(ctx, "out.mended", stuck["typo"].ID))
	r.OK(o.Redirect(ctx, "large", stuck["out.large"].ID))
	r.HastenRulings("consumer/" + rig.Name)
	if left := awaitOverdue(r, o, 1); left["later"].ID != stuck["later"].ID {
		t.Fatalf("the outbox has %+v", left)
	}

	r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>", "typo", "junk", "later"}})
	r.Settle(w)
	got, want := r.Out(), []string{"out.1", "typo", "out.2", "out.3", "later", "out.4"}
	if !ordered {
		slices.Sort(got)
		slices.Sort(want)
	}
	large := r.Messages("LARGE")
	if !slices.Equal(got, want) || len(large) != 1 || large[0].Header.Get("Tenant") != "t1" || large[0].Header.Get(jetstream.MsgIDHeader) != stuck["out.large"].ID {
		t.Errorf("OUT has %.40q, want %q; LARGE has %+v", got, want, large)
	}
}

func TestUndeliverableEmitsAreDiscardedAndRedirected(t *testing.T) {
	t.Parallel()
	t.Run("unordered on Redis", func(t *testing.T) {
		t.Parallel()
		r, _ := rig.OnRedis(t)
		testUndeliverable(t, r, false)
	})
	t.Run("ordered on SQLite", func(t *testing.T) {
		t.Parallel()
		testUndeliverable(t, rig.New(t), true)
	})
	for name, server := range map[string]func(testing.TB, ...string) *testenv.SQLServer{"PostgreSQL": testenv.Postgres, "MariaDB": testenv.MariaDB} {
		t.Run(name, func(t *testing.T) {
			testenv.Long(t)
			t.Parallel()
			s := rig.Must(sqlstore.New(t.Context(), server(t).NewDatabase(t).Open(t), sqlstore.Config{Logger: rig.Logger(t)}))(t)
			testUndeliverable(t, rig.On(t, s), name == "MariaDB")
		})
	}
}

func TestUnsafeRulingsAreRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream(jetstream.StreamConfig{Name: "SMALL", Subjects: []string{"small"}, MaxMsgSize: 10})
	r.CreateStream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"job"}, Retention: jetstream.WorkQueuePolicy, MaxBytes: 1, Discard: jetstream.DiscardNew})
	ctx, cfg := t.Context(), r.Config()
	cfg.Lease = time.Second
	w := start(r, cfg, emitEach)
	own := r.Own().Info().Config
	own.MaxMsgSize = 300
	r.CreateStream(own)
	r.Publish(event{Key: "k", Name: "typo job"}, []byte("?"))
	c := lookUp(r)
	o := c.Outbox()
	stuck := awaitOverdue(r, o, 3)
	w.Stop()

	id := stuck["typo"].ID
	refusals := map[string]error{
		"no stream takes":            o.Redirect(ctx, "other", id),
		"too large for stream SMALL": o.Redirect(ctx, "small", id),
		`redirect to "out.*"`:        o.Redirect(ctx, "out.*", id),
		`redirect to ""`:             o.Redirect(ctx, "", id),
		"onceflow's own":             o.Redirect(ctx, "onceflow.test.dead", id),
		"may have been delivered":    o.Redirect(ctx, "out.x", id, stuck["job"].ID),
		"carries a dead letter":      o.Discard(ctx, stuck["onceflow.test.dead"].ID),
		`no overdue message "1.1"`:   o.Discard(ctx, id, "1.1"),
	}
	r.OK(c.registry.Beat(ctx, registry.Worker{ID: "released", Host: "box"}))
	refusals["of an earlier release"] = o.Discard(ctx, id)
	for want, err := range refusals {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, e := range awaitOverdue(r, o, 3) {
		if e.Discarded || e.RedirectedTo != "" {
			t.Errorf("%+v", e)
		}
	}
}
