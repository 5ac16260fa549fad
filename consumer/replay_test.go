package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net"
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

// runToEnd runs a worker that echoes until it has caught up, and stops it.
func runToEnd(r *rig.Rig, cfg consumer.Config) {
	r.T.Helper()
	w := start(r, cfg, echo)
	w.AwaitReady()
	r.OK(w.WaitCaughtUp(r.T.Context()))
	w.Stop()
}

// briefTokens is a real store whose tokens expire sooner than any Config allows.
type briefTokens struct{ store.Backend }

func (b briefTokens) Commit(ctx context.Context, c *store.Commit) error {
	c.Retention = 500 * time.Millisecond
	return b.Backend.Commit(ctx, c)
}

func shortenTokens(r *rig.Rig) { r.Store = store.Wrap[idem.Store](briefTokens{r.Backend()}) }

func awaitExpiry(r *rig.Rig, ids ...string) {
	r.T.Helper()
	for _, id := range ids {
		testenv.Eventually(r.T, "a token to expire", func() bool {
			return rig.Must(r.Backend().Token(r.T.Context(), rig.Name, "", store.NewTokenID(rig.Name, "", id)))(r.T) == nil
		})
	}
}

func TestAReplayAfterTokensExpiredHasNoEffect(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		cfg := r.Config()
		shortenTokens(r)
		values, ids := events(120, 1)
		r.Publish(values[:100]...)
		runToEnd(r, cfg)
		awaitExpiry(r, ids...)

		r.OK(r.JS.DeleteConsumer(t.Context(), "IN", rig.Name))
		r.Publish(values[100:]...)
		runToEnd(r, cfg)
		wantOut(t, r, ids...)
		if n := r.Count(consumer.Duplicate); n != 100 {
			t.Errorf("%d duplicates, want the 100 that were replayed", n)
		}
	})
}

func TestALateStartSettlesNothingBeforeIt(t *testing.T) {
	t.Parallel()
	for name, late := range map[string]func(*consumer.Config, *jetstream.RawStreamMsg){
		"sequence": func(c *consumer.Config, m *jetstream.RawStreamMsg) { c.StartSequence = m.Sequence },
		"time":     func(c *consumer.Config, m *jetstream.RawStreamMsg) { c.StartTime = m.Time },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			values, ids := events(20, 1)
			r.Publish(values...)
			cfg := r.Config()
			shortenTokens(r)
			fromTheStart := cfg
			late(&cfg, r.Messages("IN")[10])
			runToEnd(r, cfg)
			wantOut(t, r, ids[10:]...)

			awaitExpiry(r, ids...)
			r.OK(r.JS.DeleteConsumer(t.Context(), "IN", rig.Name))
			runToEnd(r, fromTheStart)
			wantOut(t, r, ids...)
		})
	}
}

func TestARecreatedStreamIsReadAnew(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	values, ids := events(20, 1)
	r.Publish(values[:10]...)
	runToEnd(r, r.Config())

	w := start(r, r.Config(), echo)
	w.AwaitReady()
	r.OK(r.JS.DeleteStream(t.Context(), "IN"))
	testenv.Eventually(t, "the worker to notice", func() bool { return w.Ready() != nil })
	r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}})
	r.Publish(values[5:]...) // under sequences that were settled in the stream's namesake
	r.Settle(w)
	wantOut(t, r, ids...)
	if message := stall(r, "messages_lost"); message != "" {
		t.Errorf("every message was handled, and status says %q", message)
	}
}

func TestADeletedDurableIsRecreatedWithoutAPullWaiting(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	values, ids := events(20, 1)
	r.Publish(values...)
	cfg := r.Config()
	cfg.Concurrency = 1
	running, release := make(chan struct{}, 40), make(chan struct{})
	w := start(r, cfg, func(ctx context.Context, m *msg) error {
		running <- struct{}{}
		<-release
		return echo(ctx, m)
	})
	rig.Receive(t, running)
	r.OK(r.JS.DeleteConsumer(t.Context(), "IN", rig.Name))
	testenv.Eventually(t, "the worker to notice", func() bool { return w.Ready() != nil })
	close(release)
	r.Settle(w)
	wantOut(t, r, ids...)
}

func TestANameKeepsItsStreamFilterAndKeying(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := r.Config()
	cfg.Subjects = []string{"in.a", "in.b"}
	runToEnd(r, cfg)

	wider, elsewhere := cfg, cfg
	wider.Subjects = nil
	wantError(t, start(r, wider, echo).Wait(), "A filter cannot change", "new Config.Name")
	r.OK(r.JS.DeleteConsumer(t.Context(), "IN", rig.Name))
	wantError(t, start(r, wider, echo).Wait(), "A filter cannot change")
	elsewhere.Stream, elsewhere.Subjects = "OUT", nil
	wantError(t, start(r, elsewhere, echo).Wait(), "used to read stream IN")
	wantError(t, startKeyed(r, cfg, add).Wait(), "used without keys")

	cfg.Subjects = []string{"in.b", "in.a"}
	runToEnd(r, cfg)
}

func TestMutedEmitsAreNotPublished(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	values, _ := events(10, 1)
	r.Publish(values...)
	cfg := r.Config()
	cfg.MuteEmits = true
	w := startKeyed(r, cfg, add)
	r.OK(w.WaitCaughtUp(t.Context()))
	wantTotal(t, r, "k0", 10)
	w.Stop()
	wantOut(t, r)
}

// shortRetention returns a rig with message "a" in its stream, and a consumer whose
// tokens are kept for two seconds.
func shortRetention(t *testing.T) (*rig.Rig, consumer.Config) {
	r := rig.New(t)
	cfg := r.Config()
	cfg.Lease, cfg.Retention = 500*time.Millisecond, 2*time.Second
	r.Publish(event{ID: "a"})
	return r, cfg
}

func TestUnackedDeliveriesOlderThanTheirTokensStopTheWorker(t *testing.T) {
	t.Parallel()
	r, cfg := shortRetention(t)
	w := start(r, cfg, func(context.Context, *msg) error { return consumer.Snooze(4 * time.Second) })
	r.Await(consumer.Snoozed, 1)
	w.Stop()
	awaitStoreTime(r, time.Now().Add(6*time.Second))

	cfg.Retention = time.Hour // too late for the tokens that are gone
	wantError(t, start(r, cfg, echo).Wait(), "longer than tokens are kept (2s)", "onceflow accept-loss test")
	acceptLoss(r)
	runToEnd(r, cfg)
	wantOut(t, r, "a")
}

func TestAPauseLongerThanTheTokensOfUnackedDeliveriesStopsTheWorker(t *testing.T) {
	t.Parallel()
	r, cfg := shortRetention(t)
	w := start(r, cfg, func(context.Context, *msg) error { return consumer.Snooze(time.Hour) })
	r.Await(consumer.Snoozed, 1)
	rig.Must(r.JS.PauseConsumer(t.Context(), "IN", rig.Name, time.Now().Add(time.Hour)))(t)
	wantError(t, w.Wait(), "has been paused", "onceflow accept-loss test")
}

func TestAnUnackedRedriveOlderThanItsTokenStopsTheWorker(t *testing.T) {
	t.Parallel()
	r, cfg := shortRetention(t)
	w := start(r, cfg, func(_ context.Context, m *msg) error {
		if m.Redriven {
			return consumer.Snooze(time.Hour)
		}
		return consumer.Permanent(errors.New("bug"))
	})
	letter := r.Letters(1)[0]
	r.Settle(w)
	r.OK(r.Own().Redrive(t.Context(), letter))
	r.Await(consumer.Snoozed, 1)
	w.Stop()
	awaitStoreTime(r, time.Now().Add(6*time.Second))
	wantError(t, start(r, cfg, echo).Wait(), "onceflow accept-loss test")
}

func TestARewindDuringAPauseDoesNotHideALapse(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := r.Config()
	cfg.Ordered, cfg.Lease, cfg.Retention = true, 2*time.Second, time.Second
	snooze := func(context.Context, *msg) error { return consumer.Snooze(time.Hour) }
	r.Publish(event{ID: "a"})
	w := start(r, cfg, snooze)
	r.Await(consumer.Snoozed, 1)
	rig.Must(r.JS.PauseConsumer(t.Context(), "IN", rig.Name, time.Now().Add(time.Hour)))(t)
	w.Stop()
	wantError(t, start(r, cfg, snooze).Wait(), "has been paused")
}

func TestAnAckWaitsOutAnOutageAndSparesANamesake(t *testing.T) {
	t.Parallel()
	for name, recreate := range map[string]bool{"same stream": false, "recreated stream": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			away := new(gatedDialer)
			conn, js := r.NATS.Connect(t, nats.SetCustomDialer(away))
			r.Publish(event{ID: "old"})
			running, release := make(chan struct{}, 2), make(chan struct{})
			w := r.Start(consumer.New(js, r.Store, r.Config(), func(context.Context, *msg) error {
				running <- struct{}{}
				<-release
				return nil
			}, byID))
			rig.Receive(t, running)
			away.shut.Store(true)
			r.OK(conn.ForceReconnect())
			close(release)
			r.Await(consumer.Done, 1)

			if !recreate {
				away.shut.Store(false)
				r.Settle(w) // which would time out, had it to wait for a redelivery
				return
			}
			// Another worker has the namesake's first message, and has not committed it.
			durable := rig.Must(r.JS.Consumer(t.Context(), "IN", rig.Name))(t).CachedInfo().Config
			r.OK(r.JS.DeleteStream(t.Context(), "IN"))
			r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}})
			r.Publish(event{ID: "new"})
			other := rig.Must(r.JS.CreateConsumer(t.Context(), "IN", durable))(t)
			rig.Must(other.Next())(t)
			away.shut.Store(false)
			r.Publish(event{ID: "later"})
			r.Await(consumer.Done, 2)
			w.Stop()
			if info := rig.Must(other.Info(t.Context()))(t); info.AckFloor.Stream != 0 {
				t.Error("an ack for the deleted stream settled a message of its namesake")
			}
		})
	}
}

// gatedDialer keeps a connection away from its server while it is shut.
type gatedDialer struct{ shut atomic.Bool }

func (d *gatedDialer) Dial(network, address string) (net.Conn, error) {
	if d.shut.Load() {
		return nil, net.ErrClosed
	}
	return net.Dial(network, address)
}

func TestAStoreThatForgotStopsTheWorker(t *testing.T) {
	t.Parallel()
	r, redis := rig.OnRedis(t)
	r.Publish(event{ID: "a"})
	w := start(r, r.Config(), echo)
	r.Settle(w)
	r.OK(redis.Client(t).FlushAll(t.Context()).Err())
	r.Publish(event{ID: "a"})
	wantError(t, w.Wait(), "lost its data", "onceflow accept-loss test")
	wantError(t, start(r, r.Config(), echo).Wait(), "lost its data")
	wantOut(t, r, "a")

	r.OK(r.Own().ForgetStoreID(t.Context()))
	r.Publish(event{ID: "b"})
	start(r, r.Config(), echo)
	testenv.Eventually(t, "the next message", func() bool { return fmt.Sprint(r.Out()) != "[a]" })
}
