package consumer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func partitioned(r *rig.Rig, n int) consumer.Config {
	cfg := ordered(r)
	cfg.Partitions = n
	return cfg
}

func registers(r *rig.Rig) registry.Registry {
	return registry.Registry{Store: r.Backend(), Consumer: rig.Name}
}

func awaitDurables(r *rig.Rig, n int) {
	r.T.Helper()
	testenv.Eventually(r.T, fmt.Sprint(n, " durable consumers"), func() bool {
		return len(rig.Must(broker.New(r.JS).ConsumerNames(r.T.Context(), "IN"))(r.T)) == n
	})
}

func TestWorkersShareThePartitionsAsTheyComeAndGo(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		values, _ := events(500, 23)
		var handled [4]atomic.Int64
		join := func(i int) *rig.Worker {
			return startKeyed(r, partitioned(r, 3), keyed(func(ctx context.Context, m *msg) error {
				handled[i].Add(1)
				return flaky(ctx, m)
			}))
		}
		r.Publish(values[:100]...)
		first := join(0)
		r.AwaitShares(3)
		second, third := join(1), join(2)
		r.Publish(values[100:200]...)
		before := r.AwaitShares(1, 1, 1)
		last := join(3)
		if after := r.AwaitShares(1, 1, 1, 0); after.Turns != before.Turns {
			t.Errorf("a worker too many has moved partitions: %+v, then %+v", before, after)
		}
		r.Publish(values[200:400]...)
		r.Await(consumer.Done, 400)
		if handled[1].Load() == 0 || handled[2].Load() == 0 || handled[3].Load() > 0 {
			t.Errorf("the later workers have run %d, %d and %d handlers", handled[1].Load(), handled[2].Load(), handled[3].Load())
		}
		for _, w := range []*rig.Worker{first, second, third} {
			w.Cancel() // nobody may have to wait for the lease
		}
		r.Publish(values[400:]...)
		r.AwaitShares(3)
		r.Settle(last)
		wantOrder(t, r, 1000)
		awaitDurables(r, 2)
	})
}

func TestTheNumberOfPartitionsChangesOnceAllWorkersAgree(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	values, _ := events(400, 23)
	handle := keyed(flaky)
	r.Publish(values[:100]...)
	alone := startKeyed(r, ordered(r), handle)
	r.Await(consumer.Done, 50)
	four := startKeyed(r, partitioned(r, 4), handle)
	four.AwaitReady()
	r.Publish(values[100:200]...)
	alone.Stop()
	r.AwaitShares(4)
	six := startKeyed(r, partitioned(r, 6), handle)
	r.AwaitShares(2, 2)
	r.Publish(values[200:300]...)
	four.Stop()
	r.AwaitShares(6)
	alone = startKeyed(r, ordered(r), handle)
	r.Publish(values[300:]...)
	six.Stop()
	r.Settle(alone)
	wantOrder(t, r, 800)
	awaitDurables(r, 1)
}

func TestAMessageWithoutAKeyIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	startKeyed(r, partitioned(r, 2), keyed(echo))
	w := startKeyed(r, partitioned(r, 2), keyed(echo))
	r.AwaitShares(1, 1)
	r.Publish([]byte("{"), event{ID: "no key"}, event{"a", rig.KeyIn(0, 2), 1}, event{"b", rig.KeyIn(1, 2), 1})
	r.Settle(w)
	wantOut(t, r, "a", "b")
	if letters := r.Letters(2); len(letters) != 2 {
		t.Errorf("%d dead letters, want 2", len(letters))
	}
}

// In a rolling deploy, each of two workers could take such a message for the other's.
func TestAMessageThatOnlyAnotherPartitionCanReadIsNotLost(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	startKeyed(r, partitioned(r, 2), keyed(echo))
	r.AwaitShares(2)
	blind := r.Start(consumer.NewKeyed(r.JS, r.Store, partitioned(r, 2), func(*msg) string { return "" }, keyed(echo), byID))
	r.AwaitShares(1, 1)
	r.Publish(event{"a", rig.KeyIn(1, 2), 1})
	r.Settle(blind)
	if letters := r.Letters(1); len(r.Out()) > 0 || !letters[0].Unread {
		t.Errorf("OUT has %q, and the letters are %+v", r.Out(), letters)
	}
}

func TestSubjectsThatCarryAPartitionAreReadOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.ReplaceStream(jetstream.StreamConfig{
		Name: "IN", Subjects: []string{"in.*", "raw.>"}, Retention: jetstream.InterestPolicy,
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "in.*", Destination: "raw.{{partition(4,1)}}.{{wildcard(1)}}"},
	})
	cfg := partitioned(r, 4)
	cfg.Subjects, cfg.PartitionToken = []string{"raw.>"}, 2
	startKeyed(r, cfg, keyed(echo))
	w := startKeyed(r, cfg, keyed(echo))
	r.AwaitShares(2, 2)
	awaitDurables(r, 3)

	values, ids := events(60, 11)
	send := func(subject string, e event) {
		r.Publish(&nats.Msg{Subject: subject, Data: rig.Must(json.Marshal(e))(t)})
	}
	for _, v := range values {
		send("in."+v.(event).Key, v.(event))
	}
	send("raw.3.x", event{"misplaced", rig.KeyIn(0, 4), 1})
	send("raw.200.x", event{"stray", rig.KeyIn(1, 4), 1})
	r.Settle(w)
	wantOut(t, r, ids...)
	var deliveries uint64
	for info := range rig.Must(r.JS.Stream(t.Context(), "IN"))(t).ListConsumers(t.Context()).Info() {
		deliveries += info.Delivered.Consumer
	}
	if deliveries != 62 {
		t.Errorf("%d deliveries of 62 messages", deliveries)
	}
	testenv.Eventually(t, "the interest stream to empty", func() bool {
		return rig.Must(r.JS.Stream(t.Context(), "IN"))(t).CachedInfo().State.Msgs == 0
	})

	for _, l := range r.Letters(2) {
		if !strings.Contains(l.Error, "belongs to partition") || l.Key == "" { // by which an erasure finds it
			t.Errorf("the letter of key %q says %q", l.Key, l.Error)
		}
		r.OK(r.Own().Redrive(t.Context(), l))
	}
	r.AwaitOut(62)
	wantOut(t, r, append(ids, "misplaced", "stray")...)
}

func TestAWorkerWhosePartitionIsTakenCommitsNothing(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		r.Publish(event{"a", rig.KeyIn(0, 2), 1})
		running, release := make(chan struct{}), make(chan struct{})
		w := startKeyed(r, partitioned(r, 2), func(ctx context.Context, m *msg, e *total) error {
			close(running)
			<-release
			return add(ctx, m, e)
		})
		rig.Receive(t, running)
		next := store.Scope{Name: rig.Name, StoreID: rig.Must(r.Own().StoreID(t.Context()))(t)}
		r.OK(registers(r).UpdateOwner(t.Context(), func(o *registry.Owner, _ time.Time) error {
			next.Epoch, next.Share = o.Epoch, store.Share{Serial: o.Table.Seats[0].Serial + 1, Partitions: [32]byte{1}}
			return registry.ErrKeep
		}))
		r.OK(r.Backend().Admit(t.Context(), next))
		w.Cancel()
		close(release)
		w.Stop()
		if wantOut(t, r); r.Count(consumer.Done) > 0 {
			t.Error("the deposed worker committed")
		}
	})
}

func TestSuccessorsShareAParcelThatCannotBeSent(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		keys := []string{rig.KeyIn(0, 2), rig.KeyIn(1, 2)}
		handle := func(_ context.Context, m *msg, _ *total) error {
			subject := map[string]string{"1": "late." + m.Key, "2": "out.x"}[m.ID]
			return errors.Join(m.Emit(subject, []byte(m.Key+" "+m.ID+"a")), m.Emit("out.x", []byte(m.Key+" "+m.ID+"b")))
		}
		r.Publish(event{"1", keys[0], 0}, event{"1", keys[1], 0})
		w := startKeyed(r, partitioned(r, 2), handle)
		r.Await(consumer.Done, 2)
		startKeyed(r, partitioned(r, 2), handle)
		r.AwaitShares(1, 1)
		r.Publish(event{"2", keys[0], 0}, event{"2", keys[1], 0})
		subjects := []string{"out.>"}
		for i, key := range keys {
			subjects = append(subjects, "late."+key)
			r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: subjects})
			r.AwaitOut(4 * (i + 1))
			testenv.Eventually(t, "the outbox to keep only the other key's entries", func() bool {
				parcels, _, err := r.Backend().Parcels(t.Context(), rig.Name, store.ParcelID{}, 10)
				return err == nil && len(parcels) == 1-i && (i == 1 || parcels[0].Entries == 2)
			})
		}
		r.Settle(w)
		wantOrder(t, r, 8)
	})
}

func TestATimerWaitsForTheBacklogOfEveryPartition(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := partitioned(r, 2)
	cfg.Concurrency = 1
	release := make(chan struct{})
	handle := func(ctx context.Context, m *msg, e *total) error {
		if m.ID == "slow" {
			<-release
		}
		return deadline(ctx, m, e)
	}
	startKeyed(r, cfg, handle)
	w := startKeyed(r, cfg, handle)
	r.AwaitShares(1, 1)
	paid, unpaid := rig.KeyIn(1, 2), rig.KeyIn(3, 4)
	if unpaid == paid {
		unpaid = rig.KeyIn(1, 4)
	}
	r.OK(setPaused(r, true))
	r.Publish(event{"open", paid, 1}, event{"open", unpaid, 1}, event{"open", rig.KeyIn(0, 2), 1}, event{"slow", paid, 0}, event{"pay", paid, 0})
	r.OK(setPaused(r, false))
	r.Await(consumer.Done, 1)
	awaitStoreTime(r, time.Now().Add(1500*time.Millisecond))
	wantOut(t, r)
	close(release)
	r.AwaitOut(2)
	r.Settle(w)
	wantOut(t, r, unpaid+" expire", rig.KeyIn(0, 2)+" expire")
}

// setPaused pauses or resumes every durable consumer of the source.
func setPaused(r *rig.Rig, paused bool) error {
	ctx, until := r.T.Context(), time.Time{}
	if paused {
		until = time.Now().Add(time.Hour)
	}
	names, err := broker.New(r.JS).ConsumerNames(ctx, "IN")
	for _, name := range names {
		if _, failed := r.JS.PauseConsumer(ctx, "IN", name, until); !errors.Is(failed, jetstream.ErrConsumerNotFound) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

func TestPartitionsAreRefusedWhereTheyCannotWork(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for want, change := range map[string]func(*consumer.Config){
		"needs Ordered":                 func(c *consumer.Config) { c.Ordered = false },
		"from 0 to 256":                 func(c *consumer.Config) { c.Partitions = 257 },
		"needs Partitions and Subjects": func(c *consumer.Config) { c.PartitionToken = 2 },
		"no wildcard as its token 2":    func(c *consumer.Config) { c.PartitionToken, c.Subjects = 2, []string{"in.x.*"} },
	} {
		cfg := partitioned(r, 2)
		change(&cfg)
		_, err := consumer.NewKeyed(r.JS, r.Store, cfg, byKey, add)
		wantError(t, err, want)
	}
	_, err := consumer.New(r.JS, r.Store, partitioned(r, 2), echo)
	wantError(t, err, "with keys")
	r.ReplaceStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
	wantError(t, startKeyed(r, partitioned(r, 2), add).Wait(), "work queue")
}
