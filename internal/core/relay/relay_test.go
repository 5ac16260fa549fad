package relay_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/relay"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/memstore"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// skipping is a host whose clock, which the store shares, can skip ahead.
type skipping struct {
	host.Host
	skipped atomic.Int64
}

func (h *skipping) Now() time.Time       { return time.Now().Add(time.Duration(h.skipped.Load())) }
func (h *skipping) skip(d time.Duration) { h.skipped.Add(int64(d)) }

// stage has one parcel in its outbox, which is due.
type stage struct {
	*rig.Rig
	*memstore.Store
	clock *skipping
	// A sweep takes this long to reach the store, and a batch to begin.
	sweepTakes, batchTakes time.Duration
	rulings                func(context.Context, []uint64) (map[uint64]registry.Rulings, time.Time, error)
}

func newStage(t *testing.T, subjects ...string) *stage {
	s := &stage{Rig: rig.New(t), clock: &skipping{Host: host.Real}}
	s.Store = memstore.New(s.clock.Now)
	var entries []byte
	for i, subject := range subjects {
		entries = (&outbox.Entry{ID: int64(i + 1), Subject: subject}).Append(entries)
	}
	scope := store.Scope{Name: rig.Name}
	s.OK(s.Claim(t.Context(), &store.Claim{Scope: scope, Fence: 1, Groups: []store.ClaimGroup{{Tokens: make([]store.ClaimToken, 1)}}}))
	s.OK(s.Commit(t.Context(), &store.Commit{Scope: scope, Nonce: 1, Groups: []store.CommitGroup{{
		Fence: 1, Tokens: []store.CommitToken{{Token: store.Token{State: store.Done}}},
		Outbox: entries, Entries: len(subjects),
	}}}))
	return s
}

func (s *stage) Sweep(ctx context.Context, scope string, limit int, hold time.Duration) ([]store.Parcel, time.Time, error) {
	s.clock.skip(s.sweepTakes)
	return s.Store.Sweep(ctx, scope, limit, hold)
}

type slowBroker struct {
	broker.Broker
	broker.Publisher
	stage *stage
}

func (b slowBroker) NewPublisher(timeout time.Duration) (_ broker.Publisher, err error) {
	b.Publisher, err = b.Broker.NewPublisher(timeout)
	return b, err
}

func (b slowBroker) Begin(n int) broker.Batch {
	b.stage.clock.skip(b.stage.batchTakes)
	return b.Publisher.Begin(n)
}

// trusting is a witness that lets everything be sent.
type trusting struct{}

func (trusting) Vouch(_ context.Context, p []store.Parcel) ([]store.Parcel, error) { return p, nil }
func (trusting) Sending()                                                          {}
func (trusting) Cleared(store.ParcelID)                                            {}

// sweep has a relay sweep once, and finish.
func (s *stage) sweep() {
	r := rig.Must(relay.New(relay.Config{
		Host: s.clock, Broker: slowBroker{Broker: broker.New(s.JS), stage: s}, Outbox: s, Witness: trusting{}, Scope: rig.Name,
		Lease: time.Hour, CallTimeout: time.Minute, Logger: rig.Logger(s.T), Rulings: s.rulings,
	}))(s.T)
	s.OK(r.Sweep(s.T.Context()))
	r.Close(s.T.Context())
}

func TestASlowSweepDoesNotMakeTheNextSearchBeginTooLate(t *testing.T) {
	t.Parallel()
	s := newStage(t, "no.stream")
	s.sweepTakes = time.Minute
	s.sweep()
	parcels, now, err := s.Parcels(t.Context(), rig.Name, store.ParcelID{}, 1)
	s.OK(err)
	now = now.Add(time.Millisecond) // the store rounds its clock down
	if p := parcels[0]; p.Since.After(now) || p.Since.Before(p.Created.Add(time.Minute/2)) {
		t.Fatalf("the parcel was made at %v, and at %v it says that nothing was sent before %v", p.Created, now, p.Since)
	}
}

func TestAnEntryWhoseStreamStillDropsCopiesDoesNotHoldBackTheNextSearch(t *testing.T) {
	t.Parallel()
	s := newStage(t, "out.old", "refused.young")
	s.CreateStream(jetstream.StreamConfig{Name: "REFUSING", Subjects: []string{"refused.>"}, Duplicates: time.Hour, MaxMsgSize: 1})
	s.clock.skip(time.Minute)
	s.sweep()
	parcels, _, err := s.Parcels(t.Context(), rig.Name, store.ParcelID{}, 1)
	s.OK(err)
	if p := parcels[0]; p.Since.Before(p.Created.Add(time.Minute / 2)) {
		t.Fatalf("the parcel was made at %v, and its next search begins at %v", p.Created, p.Since)
	}
}

// The stream's window is two minutes, and a publish may then be held up for half of that.
func TestAnEntryIsNotSentWithoutASearchInTheSecondHalfOfTheWindow(t *testing.T) {
	t.Parallel()
	s := newStage(t, "out.once")
	s.batchTakes = 70 * time.Second
	if s.sweep(); len(s.Out()) != 0 {
		t.Fatal("it was sent")
	}
	s.clock.skip(time.Hour)
	s.batchTakes = 0
	if s.sweep(); len(s.Out()) != 1 {
		t.Fatal("the next sweep did not send it")
	}
}
