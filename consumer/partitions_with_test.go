package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// This file tries partitions together with other features.

func TestTheDocumentedPermissionsSufficeForPartitions(t *testing.T) {
	t.Parallel()
	lists := rig.Permissions(t, "../docs/nats.md")
	r := rig.New(t, rig.Restrict("worker", slices.Concat(lists[0], lists[len(lists)-2])))
	useEverything(t, r, r.As("worker"), partitioned(r, 3))
}

func TestPartitionsShareARateAndDelayEmits(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	r := rig.New(t)
	const n, perSecond = 20, 20
	cfg := partitioned(r, 2)
	cfg.Rate = consumer.Rate{N: perSecond, Per: time.Second}
	starts := make(chan time.Time, 2*n)
	handle := keyed(func(ctx context.Context, m *msg) error {
		starts <- time.Now()
		return remind(ctx, m)
	})
	first, second := startKeyed(r, cfg, handle), startKeyed(r, cfg, handle)
	r.AwaitShares(1, 1)
	var ids []string
	began := time.Now()
	for i := range n {
		ids = append(ids, fmt.Sprint(i))
		r.Publish(event{ids[i], rig.KeyIn(i%2, 2), 300})
	}
	r.OK(first.WaitCaughtUp(t.Context()))
	first.Stop() // with the last emits still to come
	r.AwaitOut(n)
	r.Settle(second)
	wantOut(t, r, ids...)
	var last time.Time
	for range n {
		last = rig.Receive(t, starts)
	}
	if least := (n - 1) * time.Second / perSecond; last.Sub(began) < least {
		t.Errorf("the last handler started after %v, want at least %v", last.Sub(began), least)
	}
}

func TestPartitionsReadADeletedDurableAgainWithoutEffect(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	r := rig.New(t)
	values, ids := events(40, 7)
	lasting := r.Store
	shortenTokens(r)
	r.Publish(values[:30]...)
	w := startKeyed(r, partitioned(r, 2), keyed(echo))
	r.Settle(w)
	w.Stop()
	awaitStoreTime(r, time.Now().Add(500*time.Millisecond)) // the tokens are gone
	r.Store = lasting
	w = startKeyed(r, partitioned(r, 2), keyed(echo))
	startKeyed(r, partitioned(r, 2), keyed(echo))
	r.AwaitShares(1, 1)

	r.OK(r.JS.DeleteConsumer(t.Context(), "IN", rig.Name))
	r.Publish(values[30:]...)
	r.OK(w.WaitCaughtUp(t.Context()))
	r.Settle(w)
	wantOut(t, r, ids...)
	awaitDurables(r, 3)
}

func TestAHandoverDuringAPauseDoesNotHideALapse(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	r := rig.New(t)
	cfg := partitioned(r, 2)
	cfg.Lease, cfg.Retention = 2*time.Second, time.Second
	snooze := keyed(func(context.Context, *msg) error { return consumer.Snooze(4 * time.Second) })
	r.Publish(event{ID: "a", Key: "k"})
	w := startKeyed(r, cfg, snooze)
	r.Await(consumer.Snoozed, 1)
	c := operator(r)
	r.OK(c.Pause(t.Context(), 0))
	w.Stop()
	wantError(t, startKeyed(r, cfg, snooze).Wait(), "has been paused")

	acceptLoss(r)
	r.OK(c.Resume(t.Context()))
	r.Settle(startKeyed(r, cfg, keyed(echo)))
	wantOut(t, r, "a")
}
