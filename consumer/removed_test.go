package consumer_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// This file has messages that their stream removes before they are handled.

func operator(r *rig.Rig) *admin.Consumer {
	r.T.Helper()
	return rig.Must(admin.New(r.JS, r.Store).Consumer(r.T.Context(), rig.Name))(r.T)
}

// stall returns what status says under a code, or "".
func stall(r *rig.Rig, code string) string {
	r.T.Helper()
	for _, s := range rig.Must(operator(r).Status(r.T.Context()))(r.T).Stalls {
		if s.Code == code {
			return s.Message
		}
	}
	return ""
}

func awaitStall(r *rig.Rig, code, text string) {
	r.T.Helper()
	testenv.Eventually(r.T, "status to say "+text, func() bool { return strings.Contains(stall(r, code), text) })
}

func acceptLoss(r *rig.Rig) {
	r.T.Helper()
	c := operator(r)
	r.OK(c.AcceptLoss(r.T.Context(), rig.Must(c.Loss(r.T.Context()))(r.T)))
}

func purge(r *rig.Rig) { r.OK(rig.Must(r.JS.Stream(r.T.Context(), "IN"))(r.T).Purge(r.T.Context())) }

// eachFilter runs a test with and without a filter on the durable consumer.
func eachFilter(t *testing.T, test func(*testing.T, *rig.Rig, consumer.Config)) {
	t.Parallel()
	for name, subjects := range map[string][]string{"whole": nil, "filtered": {"in.test"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			cfg := r.Config()
			cfg.Subjects = subjects
			test(t, r, cfg)
		})
	}
}

func TestMessagesThatAgeOutWhileNoWorkerRunsAreCounted(t *testing.T) {
	eachFilter(t, func(t *testing.T, r *rig.Rig, cfg consumer.Config) {
		values, ids := events(20, 1)
		r.Publish(values[:5]...)
		runToEnd(r, cfg)
		r.Publish(values[5:12]...)
		r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: 100 * time.Millisecond})
		testenv.Eventually(t, "the messages to age out", func() bool { return awaitStream(r, "IN").State.Msgs == 0 })
		r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: time.Hour})
		r.Publish(values[12:]...)
		awaitStall(r, "messages_lost", " 7 messages")

		runToEnd(r, cfg)
		r.AwaitLog("lost=7")
		wantOut(t, r, append(ids[:5:5], ids[12:]...)...)
		awaitStall(r, "messages_lost", " 7 messages")
		acceptLoss(r)
		if message := stall(r, "messages_lost"); message != "" {
			t.Errorf("after the loss was accepted, status says %q", message)
		}
	})
}

func TestAPurgedBacklogIsCounted(t *testing.T) {
	eachFilter(t, func(t *testing.T, r *rig.Rig, cfg consumer.Config) {
		runToEnd(r, cfg)
		r.OK(operator(r).Pause(t.Context(), 0))
		values, _ := events(9, 1)
		r.Publish(values...)
		start(r, cfg, echo).AwaitReady()
		purge(r)
		r.AwaitLog("lost=9")
		awaitStall(r, "messages_lost", " 9 messages")
	})
}

func TestABacklogThatGoesWithItsStreamIsCounted(t *testing.T) {
	faults := map[string]func(*rig.Rig) (strike func()){
		"deleted": func(r *rig.Rig) func() {
			return func() { r.ReplaceStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}}) }
		},
		"lost tail": func(r *rig.Rig) func() {
			var restore func()
			restart(r, r.NATS.Stop, func() { restore = backUp(r, filepath.Join(r.NATS.Dir(), sourceFiles)) }, r.NATS.Start)
			return func() { restart(r, r.NATS.Stop, restore, r.NATS.Start) }
		},
	}
	t.Parallel()
	for name, prepare := range faults {
		for _, partitions := range []int{0, 3} {
			t.Run(fmt.Sprint(name, " ", partitions), func(t *testing.T) {
				eachFilter(t, func(t *testing.T, r *rig.Rig, cfg consumer.Config) {
					cfg.Ordered, cfg.Partitions = partitions > 0, partitions
					values, _ := events(13, 13)
					w := startKeyed(r, cfg, add)
					r.Publish(values[:4]...)
					r.Settle(w)
					w.Stop()
					strike := prepare(r)

					r.Publish(values[4:]...)
					w = startKeyed(r, cfg, func(context.Context, *msg, *total) error { return consumer.Snooze(time.Hour) })
					r.Await(consumer.Snoozed, 9)
					w.Stop()
					strike()
					startKeyed(r, cfg, add).AwaitReady()
					r.AwaitLog("lost=9")
					awaitStall(r, "messages_lost", " 9 messages")
				})
			})
		}
	}
}

func TestADeletedStreamsBacklogCanBeAcceptedBeforeAWorkerRuns(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	values, _ := events(3, 1)
	r.Publish(values...)
	w := start(r, r.Config(), func(context.Context, *msg) error { return consumer.Snooze(time.Hour) })
	r.Await(consumer.Snoozed, 3)
	w.Stop()
	r.ReplaceStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}})
	awaitStall(r, "messages_lost", " 3 messages")
	acceptLoss(r)
	runToEnd(r, r.Config())

	r.OK(r.JS.DeleteStream(t.Context(), "IN"))
	if s := rig.Must(operator(r).Status(t.Context()))(t); s.Lost != 3 || stall(r, "messages_lost") != "" {
		t.Errorf("the worker counts otherwise, or the count goes with the stream: %+v", s)
	}
}

func TestMessagesRemovedWhileTheyAwaitARetryAreCounted(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		for when, restarts := range map[string]bool{"at once": false, "after a restart": true} {
			t.Run(retention.String()+" "+when, func(t *testing.T) {
				t.Parallel()
				r := rig.New(t)
				source := jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: retention}
				r.ReplaceStream(source)
				values, _ := events(3, 1)
				r.Publish(values...)
				snooze := func(context.Context, *msg) error { return consumer.Snooze(time.Hour) }
				w := start(r, r.Config(), snooze)
				r.Await(consumer.Snoozed, 3)
				if restarts {
					w.Stop()
					start(r, r.Config(), snooze).AwaitReady()
				}
				source.MaxAge = 100 * time.Millisecond
				r.CreateStream(source)
				awaitStall(r, "messages_lost", " 3 messages")
			})
		}
	}
}

func TestMessagesRemovedAfterTheyWereHandledAreNoLoss(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			eachFilter(t, func(t *testing.T, r *rig.Rig, cfg consumer.Config) {
				r.ReplaceStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: retention})
				cfg.Ordered = cfg.Subjects == nil // whose handovers rewind the durable consumer
				values, ids := events(90, 3)
				for round := range 3 {
					w := startKeyed(r, cfg, add)
					w.AwaitReady()
					for _, v := range values[30*round:][:30] {
						r.Publish(v, &nats.Msg{Subject: "in.other", Data: []byte(`{"ID":"other","Key":"k"}`)})
						time.Sleep(40 * time.Millisecond) // so that the worker takes stock in between
					}
					r.Settle(w)
					purge(r)
					w.Stop()
				}
				if message := stall(r, "messages_lost"); message != "" || len(r.Out()) < len(ids) {
					t.Errorf("%d emits, and status says %q", len(r.Out()), message)
				}
			})
		})
	}
}

func TestDeleteMarkersAreNoMessages(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: 3 * time.Second, AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Hour})
	w := r.Start(consumer.New(r.JS, r.Store, r.Config(), func(_ context.Context, m *consumer.Msg[[]byte]) error { return m.Emit("out.x", m.Data) }))
	w.AwaitReady()
	r.Publish([]byte("real"))
	testenv.Eventually(t, "the marker", func() bool { return awaitStream(r, "IN").State.LastSeq == 2 })
	r.Settle(w)
	wantOut(t, r, "real")
}
