package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func sourceDurable(r *rig.Rig) jetstream.Consumer {
	return rig.Must(r.JS.Consumer(r.T.Context(), "IN", rig.Name))(r.T)
}

func TestOnlyANewDurableOfOneLaneTakesCumulativeAcks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare func(*rig.Rig)
		keyed   bool
		want    jetstream.AckPolicy
	}{
		"new":   {want: jetstream.AckAllPolicy},
		"keyed": {keyed: true},
		"work queue": {prepare: func(r *rig.Rig) {
			r.ReplaceStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
		}},
		"existing": {prepare: func(r *rig.Rig) {
			rig.Must(r.JS.CreateConsumer(r.T.Context(), "IN", durable.Spec{Owner: rig.Name, Name: rig.Name}.Config()))(r.T)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			if c.prepare != nil {
				c.prepare(r)
			}
			values, _ := events(20, 1)
			r.Publish(slices.Concat(values[:10], values)...)
			if c.keyed {
				r.Settle(startKeyed(r, ordered(r), keyed(flaky)))
			} else {
				r.Settle(start(r, ordered(r), flaky))
			}
			wantOrder(t, r, 40)
			if cfg := sourceDurable(r).CachedInfo().Config; cfg.AckPolicy != c.want || durable.Inspect(cfg) != nil {
				t.Errorf("the durable consumer has %v and the findings %v, want %v and none", cfg.AckPolicy, durable.Inspect(cfg), c.want)
			}
		})
	}
}

func TestADuplicateBehindAnUnfinishedMessageDoesNotAckIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Publish(event{ID: "a"})
	first := start(r, ordered(r), echo)
	r.Settle(first)
	first.Stop()

	r.Publish(event{ID: "b"}, event{ID: "a"})
	failing := start(r, ordered(r), func(context.Context, *msg) error { return consumer.Snooze(1) })
	r.Await(consumer.Duplicate, 1)
	failing.Stop()
	r.Settle(start(r, ordered(r), echo))
	wantOut(t, r, "a", "b")
}

// A look at the next message with the nats command acks it.
func TestAStrangersCumulativeAckLosesNothingThatTheOwnerHolds(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := ordered(r)
	cfg.Concurrency = 1
	var healthy atomic.Bool
	r.Publish(event{ID: "a"}, event{ID: "b"})
	handle := func(ctx context.Context, m *msg) error {
		if !healthy.Load() {
			return consumer.Snooze(1)
		}
		return echo(ctx, m)
	}
	w := start(r, cfg, handle)
	w.AwaitReady()
	testenv.Eventually(t, "both are delivered", func() bool { return sourceDurable(r).CachedInfo().NumAckPending == 2 })
	rig.Must(r.JS.Conn().RequestWithContext(t.Context(), "$JS.ACK.IN."+rig.Name+".1.2.2.0.0", nil))(t)
	r.AwaitLog("somebody else has acked")
	w.Stop()

	healthy.Store(true)
	w = start(r, cfg, handle)
	r.AwaitOut(2)
	r.Settle(w)
	wantOut(t, r, "a", "b")
}

func TestCumulativeAcksDoNotOutlastTheirConnection(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Publish(event{ID: "a"})
	nc := r.JS.Conn()
	reconnect := sync.OnceValue(nc.ForceReconnect)
	w := start(r, ordered(r), func(ctx context.Context, m *msg) error {
		if err := reconnect(); err != nil || nc.Stats().Reconnects == 0 {
			return errors.Join(err, consumer.Snooze(1))
		}
		return echo(ctx, m)
	})
	r.Await(consumer.Duplicate, 1) // the next session has acked it
	r.Settle(w)
	wantOut(t, r, "a")
}
