package consumer_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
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

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// said returns the messages of the status's stalls and notes, by their codes.
func said(r *rig.Rig) map[string]string {
	r.T.Helper()
	messages := map[string]string{}
	if c, err := admin.New(r.JS, r.Store).Consumer(r.T.Context(), rig.Name); err == nil {
		status := rig.Must(c.Status(r.T.Context()))(r.T)
		for _, stall := range slices.Concat(status.Stalls, status.Notes) {
			messages[stall.Code] = stall.Message
		}
	}
	return messages
}

func awaitSaid(r *rig.Rig, code string, parts ...string) {
	r.T.Helper()
	testenv.Eventually(r.T, fmt.Sprintf("the status to say %s, with %q", code, parts), func() bool {
		message, ok := said(r)[code]
		return ok && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) })
	})
}

// hang returns a function that blocks until the other is called, or the test ends.
func hang(t *testing.T) (block, release func()) {
	released := make(chan struct{})
	return func() {
		select {
		case <-released:
		case <-t.Context().Done():
		}
	}, sync.OnceFunc(func() { close(released) })
}

func TestStuckHandlersAreNamedAndTheirWorkerGivesWay(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Lease, cfg.Concurrency = time.Second, 2
	block, release := hang(t)
	values, ids := events(20, 20)
	r.Publish(values...)
	w := startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
		block()
		return add(ctx, m, e)
	})
	awaitSaid(r, "stuck_handlers", "2 handlers", `message "e0000" (sequence 1) of key "k0" for`, `key "k1"`, "pid")
	if stats := rig.Must(w.Stats(t.Context()))(t); stats.Stuck != 2 {
		t.Errorf("Stats.Stuck is %d", stats.Stuck)
	}

	startKeyed(r, cfg, add)
	r.AwaitOut(18)
	release()
	r.Settle(w)
	wantOut(t, r, ids...)
	testenv.Eventually(t, "the alarm to end", func() bool { return said(r)["stuck_handlers"] == "" })
}

func TestAHandlerThatIsDeclaredSlowIsNoAlarm(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Lease = time.Second
	block, _ := hang(t)
	started := make(chan bool, 10)
	startKeyed(r, cfg, func(_ context.Context, m *msg, _ *total) error {
		if m.ID == "slow" {
			m.SetTimeout(time.Hour)
		}
		started <- true
		block()
		return nil
	})
	r.Publish(event{ID: "slow", Key: "a"})
	rig.Receive(t, started)
	r.Publish(event{ID: "stuck", Key: "b"})
	awaitSaid(r, "stuck_handlers", "1 handler ", `"stuck"`)
}

func TestAHangingKeyFunctionIsNoProgress(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Lease = time.Second
	block, release := hang(t)
	values, ids := events(200, 200)
	r.Publish(values...)
	w := r.Start(consumer.NewKeyed(r.JS, r.Store, cfg, func(m *msg) string { block(); return m.Data.Key }, add, byID))
	awaitSaid(r, "no_progress", "key or id function")
	release()
	r.Settle(w)
	wantOut(t, r, ids...)
}

// lateClaims answers claims only after their leases have run out, while it is set. It does the same
// with renewals, since one that overtook the handler would save the lease.
type lateClaims struct {
	store.Backend
	late *atomic.Bool
}

func (b lateClaims) Claim(ctx context.Context, c *store.Claim) error {
	err := b.Backend.Claim(ctx, c)
	if b.late.Load() {
		time.Sleep(c.Lease)
	}
	return err
}

func (b lateClaims) Renew(ctx context.Context, scope store.Scope, lease time.Duration, leased []store.Leased) error {
	err := b.Backend.Renew(ctx, scope, lease, leased)
	if b.late.Load() {
		time.Sleep(lease)
	}
	return err
}

// stolenClaims presents a fence that the store has never given, while it is set.
type stolenClaims struct {
	store.Backend
	stolen *atomic.Bool
}

func (b stolenClaims) Commit(ctx context.Context, c *store.Commit) error {
	for i := 0; i < len(c.Groups) && b.stolen.Load(); i++ {
		c.Groups[i].Fence++
	}
	return b.Backend.Commit(ctx, c)
}

func TestAMessageThatKeepsLosingItsLeaseIsNamed(t *testing.T) {
	t.Parallel()
	for name, faulty := range map[string]func(store.Backend, *atomic.Bool) store.Backend{
		"before its handler": func(b store.Backend, on *atomic.Bool) store.Backend { return lateClaims{b, on} },
		"at its commit":      func(b store.Backend, on *atomic.Bool) store.Backend { return stolenClaims{b, on} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, _ := rig.OnRedis(t)
			cfg := r.Config()
			cfg.Lease = time.Second
			var on atomic.Bool
			on.Store(true)
			values, ids := events(1, 1)
			r.Publish(values...)
			w := r.Start(consumer.NewKeyed(r.JS, store.Wrap[idem.Store](faulty(r.Backend(), &on)), cfg, func(m *msg) string { return m.Data.Key }, add, byID))
			awaitSaid(r, "losing_leases", `message "e0000" (sequence 1) of key "k0"`, "Config.Lease (1s)")
			on.Store(false)
			r.Settle(w)
			wantOut(t, r, ids...)
			testenv.Eventually(t, "the alarm to end", func() bool { return said(r)["losing_leases"] == "" })
		})
	}
}

func TestAStuckKeyHoldsBackOnlyItsOwnTimers(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Lease = time.Second
	block, release := hang(t)
	w := startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
		switch m.Data.ID {
		case "create":
			e.SetTimer("expire", 2*time.Second)
		case "hang":
			block()
		case "pay":
			e.CancelTimer("expire")
		default:
			return m.Emit("out.expired", []byte(m.Key))
		}
		return nil
	})
	r.Publish(event{ID: "create", Key: "stuck"}, event{ID: "create", Key: "other"})
	r.Await(consumer.Done, 2)
	r.Publish(event{ID: "hang", Key: "stuck"}, event{ID: "pay", Key: "stuck"})
	r.AwaitOut(1)
	if stats := rig.Must(w.Stats(t.Context()))(t); stats.Timers != 1 {
		t.Errorf("%d timers are set, want that of the stuck key", stats.Timers)
	}
	release()
	r.Settle(w)
	wantOut(t, r, "other")
}

// paddedCodec reads the JSON of padded, and is quick about the padding.
type paddedCodec struct{}

func (paddedCodec) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

func (paddedCodec) Unmarshal(data []byte, v any) error {
	data, _, _ = bytes.Cut(data, []byte{0})
	return json.Unmarshal(data, v)
}

func padded(e event, by int) []byte {
	data, _ := json.Marshal(e)
	return append(data, make([]byte, by)...)
}

func TestOtherKeysPassTheQueueOfAHungOne(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered ", ordered), func(t *testing.T) {
			t.Parallel()
			r, _ := rig.OnRedis(t)
			cfg := r.Config()
			cfg.Ordered, cfg.Codec = ordered, paddedCodec{}
			// A worker holds 32 MiB at most.
			const queued = 60
			for i := range queued {
				r.Publish(padded(event{ID: fmt.Sprint("h", i), Key: "hung", N: i}, 1000<<10))
			}
			values, ids := events(20, 20)
			r.Publish(values...)
			block, release := hang(t)
			w := startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
				if m.Key != "hung" {
					return echo(ctx, m)
				}
				if block(); ordered && m.Data.N != e.Data {
					t.Errorf("message %d comes after %d others", m.Data.N, e.Data)
				}
				e.Data++
				return nil
			})
			r.AwaitOut(len(ids))
			release()
			r.Settle(w)
			wantOut(t, r, ids...)
			if wantTotal(t, r, "hung", queued); r.Logged("dropped the messages in flight") {
				t.Error("the worker has started over")
			}
		})
	}
}

func TestStatusNamesTheKeyThatUsesUpMaxAckPending(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	r.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: 50}})
	values, _ := events(60, 1)
	r.Publish(values...)
	block, _ := hang(t)
	cfg := r.Config()
	cfg.Concurrency = 1 // the first pull takes two
	startKeyed(r, cfg, func(context.Context, *msg, *total) error { block(); return nil })
	awaitSaid(r, "max_ack_pending", `behind key "k0"`)
}

func TestAnOwnerThatIsCutOffFromNATSLetsGo(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Ordered, cfg.Lease = true, time.Second
	nc := rig.Must(nats.Connect(r.JS.Conn().ConnectedUrl(), nats.MaxReconnects(-1), nats.ReconnectWait(time.Hour)))(t)
	t.Cleanup(nc.Close)
	owner := r.Start(consumer.NewKeyed(rig.Must(jetstream.New(nc))(t), r.Store, cfg, byKey, add, byID))
	testenv.Eventually(t, "an owner", func() bool { return owner.Active() == nil })
	standby := startKeyed(r, cfg, add)
	standby.AwaitReady()

	r.OK(r.NATS.Server().DisconnectClientByID(rig.Must(nc.GetClientID())(t)))
	values, ids := events(20, 4)
	r.Publish(values...)
	r.Settle(standby)
	wantOut(t, r, ids...)
}

func TestCopiesOfAMessageShareItsClaim(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	r.Publish(slices.Repeat([]any{event{ID: "same", Key: "k", N: 1}}, 500)...)
	counting := &countingClaims{Backend: r.Backend()}
	r.Settle(r.Start(consumer.NewKeyed(r.JS, store.Wrap[idem.Store](counting), r.Config(), byKey, add, byID)))
	if wantOut(t, r, "same"); counting.claims.Load() > 100 || r.Count(consumer.Duplicate) != 499 {
		t.Errorf("%d claims for %d duplicates", counting.claims.Load(), r.Count(consumer.Duplicate))
	}
}

type countingClaims struct {
	store.Backend
	claims atomic.Int64
}

func (c *countingClaims) Claim(ctx context.Context, claim *store.Claim) error {
	c.claims.Add(1)
	return c.Backend.Claim(ctx, claim)
}

func TestAHotKeysEmitsAreLinkedAndKeepTheirOrder(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Ordered = true
	values, ids := events(200, 1)
	r.Publish(values...)
	// The stream refuses an entry in the middle of a chain, and another publisher cuts in.
	r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgSize: 1000})
	var cutting sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	cutting.Go(func() {
		for i := 0; i < 100 && ctx.Err() == nil; i++ {
			_, _ = r.JS.Publish(ctx, "out.other", []byte("other"))
			time.Sleep(2 * time.Millisecond)
		}
	})
	w := startKeyed(r, cfg, func(_ context.Context, m *msg, _ *total) error {
		if m.ID == "e0100" {
			return m.Emit("out.echo", []byte(m.ID), consumer.WithHeader("Padding", strings.Repeat("x", 1000)))
		}
		return m.Emit("out.echo", []byte(m.ID))
	})
	mine := func() []string { return slices.DeleteFunc(r.Out(), func(p string) bool { return p == "other" }) }
	testenv.Eventually(t, "the emits before the refused one", func() bool { return len(mine()) >= 100 })
	stop()
	cutting.Wait()
	r.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}})
	r.Settle(w)
	someLinked := slices.ContainsFunc(r.Messages("OUT"), linked)
	if got := mine(); !slices.Equal(got, ids) || !someLinked {
		t.Errorf("linked: %v; the stream has %q", someLinked, got)
	}
}

func TestEmitsToAStreamThatRepublishesAreNotLinked(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Ordered = true
	r.ReplaceStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, RePublish: &jetstream.RePublish{Source: "out.>", Destination: "copy.>"}})
	r.Publish(event{ID: "a", Key: "k"})
	r.Settle(startKeyed(r, cfg, func(ctx context.Context, m *msg, _ *total) (err error) {
		for i := 0; i < 10 && err == nil; i++ {
			err = echo(ctx, m)
		}
		return err
	}))
	if out := r.Messages("OUT"); len(out) != 10 || slices.ContainsFunc(out, linked) {
		t.Errorf("the stream has %d messages, and the last has the headers %v", len(out), out[len(out)-1].Header)
	}
}

func linked(m *jetstream.RawStreamMsg) bool {
	return m.Header.Get(jetstream.ExpectedLastMsgIDHeader) != ""
}

func TestATimeoutIsAFailedAttempt(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		cfg := r.Config()
		cfg.Timeout, cfg.MaxAttempts = 50*time.Millisecond, 2
		r.Publish(event{ID: "hangs"}, event{ID: "slow"})
		timedOut := make(chan bool)
		w := start(r, cfg, func(ctx context.Context, m *msg) error {
			if m.ID == "slow" {
				m.SetTimeout(time.Hour)
				<-timedOut
				return cmp.Or(ctx.Err(), echo(ctx, m))
			}
			if <-ctx.Done(); !errors.Is(context.Cause(ctx), consumer.ErrTimeout) {
				t.Errorf("the cause is %v", context.Cause(ctx))
			}
			return ctx.Err()
		})
		if l := r.Letters(1)[0]; l.MessageID != "hangs" || l.Attempts != 2 || !strings.Contains(l.Error, "timed out") {
			t.Errorf("the letter is %+v", l)
		}
		close(timedOut)
		r.Settle(w)
		wantOut(t, r, "slow")
	})
}

func TestAHandlerThatIgnoresItsTimeoutLosesItsSlotAndItsEffects(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := r.Config()
	cfg.Ordered, cfg.Concurrency = true, 1
	block, release := hang(t)
	late := make(chan error, 1)
	r.Publish(event{ID: "before", Key: "k", N: 1}, event{ID: "hangs", Key: "k", N: 10}, event{ID: "after", Key: "k", N: 100})
	w := startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
		if m.ID == "hangs" && m.Attempt == 1 {
			// SQLite has one writer, so the turn can be committed only once this is rolled back.
			if _, err := sqlstore.Tx(ctx); err != nil {
				return err
			}
			m.SetTimeout(time.Millisecond)
			block()
			defer func() { late <- m.Emit("out.late", []byte("late")) }()
			e.Data = -1
			return nil
		}
		return add(ctx, m, e)
	})
	r.AwaitOut(3)
	awaitSaid(r, "abandoned_handlers", `message "hangs" (sequence 2) of key "k"`)
	release()
	if err := rig.Receive(t, late); err == nil {
		t.Error("the abandoned handler could emit")
	}
	testenv.Eventually(t, "the handler to be forgotten", func() bool { return said(r)["abandoned_handlers"] == "" })
	r.Settle(w)
	if wantTotal(t, r, "k", 111); !slices.Equal(r.Out(), []string{"before", "hangs", "after"}) {
		t.Errorf("the stream has %q", r.Out())
	}
}

func TestAbandonedHandlersAreBounded(t *testing.T) {
	t.Parallel()
	r, _ := rig.OnRedis(t)
	cfg := r.Config()
	cfg.Lease, cfg.Concurrency, cfg.Timeout = 2*time.Second, 100, time.Millisecond
	block, release := hang(t)
	values, ids := events(300, 300)
	r.Publish(values...)
	var hanging atomic.Int64
	var released atomic.Bool
	w := start(r, cfg, func(ctx context.Context, m *msg) error {
		if released.Load() {
			m.SetTimeout(time.Hour)
			return echo(ctx, m)
		}
		hanging.Add(1)
		block()
		return errors.New("too late")
	})
	awaitSaid(r, "abandoned_handlers", "starts no more")
	if hanging.Load() != 200 {
		t.Errorf("%d handlers hang", hanging.Load())
	}
	released.Store(true)
	release()
	r.Settle(w)
	wantOut(t, r, ids...)
}
