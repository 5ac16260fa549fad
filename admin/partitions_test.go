package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func inPartitions(r *rig.Rig, n int) consumer.Config {
	cfg := r.Config()
	cfg.Ordered, cfg.Partitions, cfg.Backoff = true, n, func(int) time.Duration { return time.Hour }
	return cfg
}

func failIfAsked(_ context.Context, m *msg, _ *entity) error {
	if m.Data.Name == "fail" {
		return errors.New("later")
	}
	return nil
}

func shares(r *rig.Rig) []durable.Share { return rig.Must(lookUp(r).shares(r.T.Context()))(r.T) }

func TestStatusShowsEachPartition(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t), t.Context()
	first, second := start(r, inPartitions(r, 4), failIfAsked), start(r, inPartitions(r, 4), failIfAsked)
	r.AwaitShares(2, 2)
	stuck := rig.KeyIn(3, 4)
	r.Publish(event{Key: stuck}, event{Key: stuck, Name: "fail"}, event{Key: stuck})
	for p := range 3 { // which the anchor counts as a backlog, since it stays behind the stuck key
		r.Publish(event{Key: rig.KeyIn(p, 4)})
	}
	r.Await(consumer.Done, 4)
	var s Status
	awaitStatus(r, "only the stuck key to wait", func(now Status) bool {
		s = now
		return s.Backlog == 0 && s.Retrying == 1 && s.InFlight == 1 && s.Partitions[3].Unsettled == 2 &&
			!slices.ContainsFunc(s.Partitions[:3], func(p Partition) bool { return p.Unsettled > 0 })
	})
	owned := map[string]int{}
	for n, p := range s.Partitions {
		if owned[p.Owner]++; p.Partition != n || p.PID != s.Workers[0].PID || p.OldestSequence != uint64(n/3*2) || (p.OldestAge > 0) != (n == 3) {
			t.Errorf("partition %d is %+v", n, p)
		}
	}
	if owned[s.Workers[0].ID] != 2 || owned[s.Workers[1].ID] != 2 || len(s.Stalls) != 1 || s.Stalls[0].Code != "retrying_keys" {
		t.Errorf("the owners are %v, and the stalls %v", owned, s.Stalls)
	}
	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if err := first.WaitCaughtUp(soon); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a stuck key, WaitCaughtUp returns %v", err)
	}

	first.Stop()
	testenv.Eventually(t, "one share of all", func() bool { return len(rig.Must(lookUp(r).standing(ctx))(t).Source.Readers) == 1 })
	awaitStatus(r, "the stuck key to have moved", func(s Status) bool { return s.Backlog == 0 && s.Retrying+s.InFlight == 2 })
	second.Stop()
	r.Publish(event{Key: "a"}, event{Key: "b"}, event{Key: "c"}, event{Key: "d"}, event{Key: "e"})
	awaitStatus(r, "the new messages", func(now Status) bool { s = now; return s.Backlog == 5 && s.Retrying == 2 })
	if stats := rig.Must(second.Stats(ctx))(t); stats.Backlog != 5 || stats.Unsettled != 2 {
		t.Errorf("with no worker, the stats are %+v", stats)
	}
	if p := s.Partitions[0]; p.Owner != "" || p.Backlog != 2 || p.OldestSequence != 2 || len(s.Stalls) != 1 || s.Stalls[0].Code != "no_workers" {
		t.Errorf("with no worker, a partition is %+v, and the stalls are %v", p, s.Stalls)
	}
}

func TestStatusNamesUnownedPartitionsAndWorkersThatDisagree(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxConsumers: 8})
	start(r, inPartitions(r, 4), failIfAsked)
	r.AwaitShares(4)
	expect(t, examine(r, Hints{}), Warning, "stream IN", "max_consumers=8")
	start(r, inPartitions(r, 6), failIfAsked)
	r.AwaitShares(2, 2)
	s := rig.Must(lookUp(r).Status(t.Context()))(t)
	w := s.Workers[0]
	if want := fmt.Sprintf("partitions: 4 on %s (pid %d); 6 on %[1]s (pid %[2]d).", w.Host, w.PID); len(s.Partitions) != 4 || w.PartitionsWanted != 4 ||
		!slices.ContainsFunc(s.Notes, func(n Notice) bool { return n.Code == "partitions_differ" && strings.Contains(n.Message, want) }) {
		t.Errorf("got %+v", s)
	}

	// This is what a killed worker leaves until its lease has run out.
	r.OK(lookUp(r).registry.UpdateOwner(t.Context(), func(o *registry.Owner, now time.Time) error {
		o.Table.Seats = append(o.Table.Seats, registry.Seat{Worker: "killed", Until: now.Add(time.Hour), Wants: o.Table.Layout})
		return nil
	}))
	awaitStall(r, "unowned_partitions", "No worker runs 1 partition of 4: ")
}

func TestAPauseReachesEveryShareAtOnce(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t), t.Context()
	first, second := start(r, inPartitions(r, 2), failIfAsked), start(r, inPartitions(r, 2), failIfAsked)
	r.AwaitShares(1, 1)
	testenv.Eventually(t, "two shares of each feed", func() bool { return len(shares(r)) == 4 })
	c := lookUp(r)
	r.OK(c.Pause(ctx, 0))
	r.Publish(event{Key: rig.KeyIn(0, 2)}, event{Key: rig.KeyIn(1, 2)})
	awaitStall(r, "paused", "paused. Run")
	if s := rig.Must(c.Status(ctx))(t); s.Backlog != 2 || s.Partitions[1].OldestSequence != 1 {
		t.Errorf("during the pause: %+v", s)
	}

	first.Stop() // the share that comes of this is held only by the anchor
	r.AwaitShares(2)
	since := rig.Must(c.registry.Now(ctx))(t)
	awaitStatus(r, "the worker to have idled", func(s Status) bool { return s.Workers[0].Seen.Sub(since) > 500*time.Millisecond })
	if n := r.Count(consumer.Done); n > 0 {
		t.Errorf("%d messages were handled during the pause", n)
	}
	r.OK(errors.Join(c.Pause(ctx, 0), c.Resume(ctx)))
	if slices.ContainsFunc(shares(r), func(s durable.Share) bool { return s.Paused }) {
		t.Error("a share is still paused")
	}
	r.OK(second.WaitCaughtUp(ctx))
	r.Await(consumer.Done, 2)
}

func TestBlockedKeysOfPartitionsAreFreedAfterAHandover(t *testing.T) {
	t.Parallel()
	d, ctx := newBureau(rig.New(t)), t.Context()
	d.cfg = inPartitions(d.Rig, 4)
	d.cfg.BlockOnFailure = true
	var fixed atomic.Bool
	d.before = func(m *msg) error {
		if m.Data.Name == "pay" && !fixed.Load() {
			return consumer.Permanent(errors.New("never"))
		}
		return nil
	}
	first := d.start()
	redriven, discarded, erased, repaired := rig.KeyIn(3, 4), rig.KeyIn(0, 4), rig.KeyIn(2, 4), rig.KeyIn(1, 4)
	for _, key := range []string{redriven, discarded, erased} {
		d.do(first, key, "create", "pay")
	}
	d.do(first, repaired, "create", "ship") // which is parked
	d.Publish(event{Key: redriven, Name: "ship"}, event{Key: discarded, Name: "pay"}, event{Key: erased, Name: "ship"})
	second := d.start()
	d.AwaitShares(2, 2)
	awaitStatus(d.Rig, "three blocked keys", func(s Status) bool { return len(s.BlockedKeys) == 3 && s.InFlight == 3 && s.Backlog == 0 })

	fixed.Store(true)
	c := lookUp(d.Rig)
	d.erase(erased)
	d.OK(d.repair(repaired, Repair{State: "paid"}))
	rig.Must(rig.Must(c.Select(ctx, Filter{Key: discarded}))(t).Discard(ctx, Pace{}))(t)
	d.OK(c.Pause(ctx, 0))
	d.OK(redriveAll(ctx, c))
	second.Stop() // with the redrive on its way to it
	d.OK(c.Resume(ctx))
	d.OK(first.WaitCaughtUp(ctx))
	d.Settle(first)

	told := map[string]string{}
	for _, emit := range d.Out() {
		key, state, _ := strings.Cut(emit, " ")
		told[key] += state + " "
	}
	for key, want := range map[string]string{
		redriven: "unpaid dead paid shipped ", discarded: "unpaid dead paid ", erased: "unpaid dead ", repaired: "unpaid paid shipped ",
	} {
		if told[key] != want {
			t.Errorf("%s was told %q, want %q", key, told[key], want)
		}
	}
	if e := rig.Must(c.Explain(ctx, redriven))(t); e.Entity.State != "shipped" || len(d.Letters(0)) > 0 || d.Count(consumer.Erased) != 1 {
		t.Errorf("got %+v, with the letters %+v", e.Entity, d.Letters(0))
	}
}

func TestAPartitionedConsumerMoves(t *testing.T) {
	testenv.Long(t)
	eachWay(t, func(t *testing.T, move func(*tally, *idem.Store)) {
		ctx, y := t.Context(), newTally(t, rig.SQLite(t))
		y.cfg = inPartitions(y.Rig, 2)
		first, second := y.start(), y.start()
		y.AwaitShares(1, 1)
		y.send("arm", keys(10)...)
		y.settle(first)
		c := y.admin()
		y.OK(c.Pause(ctx, 0))
		y.send("add", keys(10)...)
		first.Stop()
		second.Stop()
		move(y, rig.SQLite(t))
		awaitStatus(y.Rig, "the backlog and the timers", func(s Status) bool { return s.Backlog == 10 && s.Timers == 10 })
		y.OK(y.admin().Resume(ctx))
		y.checkOnce()
	})
}

func TestTransfersSeeTheSharesBehindAnAnchor(t *testing.T) {
	t.Parallel()
	ctx, y := t.Context(), newTally(t, rig.SQLite(t))
	y.cfg = inPartitions(y.Rig, 2)
	y.work("add", "a")
	file := y.export()
	start(y.Rig, y.cfg, failIfAsked)
	y.Publish(event{Key: "stuck", Name: "fail"})
	y.Await(consumer.Retry, 1)
	before := rig.Must(y.admin().stand(ctx))(t)
	y.Publish(event{Key: "b"})
	y.Await(consumer.Done, 2)
	if rig.Must(y.admin().stand(ctx))(t).Position == before.Position {
		t.Error("an export would take the consumer to have stood still")
	}
	testenv.Eventually(t, "an import to see the worker's pulls", func() bool { return errors.Is(y.importTo(rig.SQLite(t), file), ErrRunning) })
}

func TestMessagesThatPartitionsLoseWithNoWorkerAreCounted(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t), t.Context()
	w := start(r, inPartitions(r, 2), failIfAsked)
	r.Publish(event{Key: "a"})
	r.Settle(w)
	w.Stop()
	r.OK(w.WaitCaughtUp(ctx))
	r.Publish(event{Key: "b"}, event{Key: "c"}, event{Key: "d"})
	r.OK(rig.Must(r.JS.Stream(ctx, "IN"))(t).Purge(ctx))
	awaitStall(r, "messages_lost", "about 3 messages")
	c := lookUp(r)
	r.OK(c.AcceptLoss(ctx, rig.Must(c.Loss(ctx))(t)))
	start(r, inPartitions(r, 2), failIfAsked)
	if s := rig.Must(c.Status(ctx))(t); s.Lost != 3 || !rig.Must(c.Loss(ctx))(t).None() {
		t.Errorf("the next worker counts otherwise: %+v", s)
	}
}

func TestALapseThatOnlyAShareShows(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t), t.Context()
	w := start(r, inPartitions(r, 2), failIfAsked)
	w.Stop()
	// A worker takes a message and is killed before its next report, long ago.
	r.Publish(event{Key: "a"})
	rig.Must(rig.Must(r.JS.Consumer(ctx, "IN", shares(r)[0].Name))(t).Next())(t)
	c := lookUp(r)
	rig.Must(c.registry.UpdateProgress(ctx, func(p *registry.Progress, now time.Time) error {
		p.Seen = now.Add(-2 * p.Retention)
		return nil
	}))(t)
	loss := rig.Must(c.Loss(ctx))(t)
	if !loss.Lapsed || !slices.Contains(loss.Details, "Unacked: 1 message of stream IN, between sequences 1 and 1.") {
		t.Fatalf("got %+v", loss)
	}
	refused := r.Start(consumer.NewKeyed(r.JS, r.Store, inPartitions(r, 2), func(m *msg) string { return m.Data.Key }, failIfAsked))
	wantFailure(t, refused.Wait(), "accept-loss")
	r.OK(c.AcceptLoss(ctx, loss))
	start(r, inPartitions(r, 2), failIfAsked)
	r.Await(consumer.Done, 1)
}

// The share of partition 0 has a filter for each number that is too high.
func TestPartitionsInSubjectsAreCountedWithNoWorker(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t), t.Context()
	cfg := inPartitions(r, 2)
	cfg.Subjects, cfg.PartitionToken = []string{"in.*.x"}, 2
	w := start(r, cfg, failIfAsked)
	w.Stop()
	r.Publish(&nats.Msg{Subject: "in.other"})
	soon, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	r.OK(w.WaitCaughtUp(soon))
	r.Publish(&nats.Msg{Subject: "in.1.x"}, &nats.Msg{Subject: "in.0.x"})
	awaitStatus(r, "a backlog", func(s Status) bool { return s.Backlog == 2 && s.Partitions[1].OldestSequence == 2 })
}

func TestOneIdleOwnerOfPartitionsIsAStall(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	start(r, inPartitions(r, 2), failIfAsked)
	awaitStatus(r, "the idle worker to be named", func(s Status) bool {
		r.OK(lookUp(r).registry.Beat(t.Context(), registry.Worker{ID: "idle", Host: "box", PID: 7, IdleFor: time.Minute}))
		return len(s.Workers) == 2 && len(s.Stalls) == 1 && strings.Contains(s.Stalls[0].Message, "worker on box (pid 7)")
	})
}
