package consumer_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// This file has output streams whose answers are not what they seem.

// emptyReceipt answers as a 2.10 cluster answers the retry of a message that it has refused.
func emptyReceipt(m *nats.Msg) { _ = m.Respond([]byte(`{"stream":"OUT","seq":0,"duplicate": true}`)) }

func TestAReceiptWithoutASequenceStoresNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	liar := rig.Must(r.JS.Conn().Subscribe("late.x", emptyReceipt))(t)
	r.Publish(event{ID: "a"})
	cfg := r.Config()
	cfg.Lease = time.Second
	w := start(r, cfg, func(_ context.Context, m *msg) error { return m.Emit("late.x", []byte(m.ID)) })
	r.Await(consumer.Done, 1)
	awaitStall(r, "overdue_outbox", "duplicate window")
	r.OK(liar.Unsubscribe())
	r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>", "late.>"}})
	r.Settle(w)
	wantOut(t, r, "a")
}

func TestEmitsOutlastAFullStreamOnAnOldCluster(t *testing.T) {
	t.Parallel()
	r := rig.OnNATS(t, testenv.NATSClusterOf(t, testenv.NATSRelease(t, "v2.10.29")))
	out := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Replicas: 3, MaxMsgs: 2, Discard: jetstream.DiscardNew, Duplicates: 5 * time.Second}
	r.ReplaceStream(out)
	values, ids := events(10, 1)
	r.Publish(values...)
	cfg := r.Config()
	cfg.Lease = time.Second
	w := start(r, cfg, echo)
	r.Await(consumer.Done, 10)
	awaitStall(r, "overdue_outbox", "duplicate window")
	out.MaxMsgs = -1
	r.CreateStream(out)
	r.Settle(w)
	wantOut(t, r, ids...)
}

// countsSweeps is a real store that keeps its parcels, and so hands them to sweep after sweep.
type countsSweeps struct {
	neverClears
	sweeps *atomic.Int64
}

func (c countsSweeps) Sweep(ctx context.Context, scope string, limit int, hold time.Duration) ([]store.Parcel, time.Time, error) {
	parcels, now, err := c.neverClears.Sweep(ctx, scope, limit, hold)
	if len(parcels) > 0 {
		c.sweeps.Add(1)
	}
	return parcels, now, err
}

func TestALookUpDoesNotTrustAReplicaThatIsBehind(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	cluster := testenv.NATSClusterOf(t, testenv.NATSProgram(t), "jetstream { max_outstanding_catchup: 1 }") // a message a round trip
	r := rig.OnNATS(t, cluster)
	const window, filler = time.Second, 100_000
	r.ReplaceStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Replicas: 3, Duplicates: window})
	leader := cluster.StreamLeader("OUT")
	lagger := cluster.Nodes[(slices.Index(cluster.Nodes, leader)+1)%3]
	values, ids := events(300, 1)
	r.Publish(values...)
	cfg := r.Config()
	cfg.Lease = time.Second
	keeping := neverClears{r.Backend()}
	w := r.Start(consumer.New(r.JS, store.Wrap[idem.Store](keeping), cfg, func(context.Context, *msg) error { return consumer.Snooze(time.Millisecond) }, byID))
	w.AwaitReady()
	w.Stop()

	// The replica misses so much that it has to catch up from the stream, not the log.
	lagger.Kill()
	_, r.JS = leader.Connect(t)
	for range filler / 1000 {
		for range 1000 {
			rig.Must(r.JS.PublishAsync("out.filler", make([]byte, 200)))(t)
		}
		rig.Receive(t, r.JS.PublishAsyncComplete())
	}
	lagger.Start()
	var sweeps atomic.Int64
	r.Start(consumer.New(r.JS, store.Wrap[idem.Store](countsSweeps{keeping, &sweeps}), cfg, echo, byID))
	r.AwaitOut(filler + len(ids))
	for n := range int64(26) { // together they take longer than one wait may
		testenv.Eventually(t, "another look-up", func() bool { return sweeps.Load() > n })
	}
	if stored := awaitStream(r, "OUT").State.Msgs - filler; stored != uint64(len(ids)) {
		t.Errorf("%d emits are in the stream, want %d", stored, len(ids))
	}
}
