package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/moving"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/ids/reserve"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

var errKilled = errors.New("the command has been killed")

// life is how many more calls a command makes before it is killed. Only calls that write are counted,
// and the check that comes before a copy's last step.
type life struct{ calls atomic.Int64 }

func (l *life) call(do func() error) error {
	if l.calls.Add(-1) < 0 {
		return errKilled
	}
	return do()
}

func (l *life) on(s *idem.Store) *idem.Store {
	return store.Wrap[idem.Store](mortal{store.Unwrap(s), l})
}

type mortal struct {
	store.Backend
	*life
}

func (m mortal) Swap(ctx context.Context, group, name string, prev, next []byte) (swapped bool, err error) {
	err = m.call(func() (err error) { swapped, err = m.Backend.Swap(ctx, group, name, prev, next); return err })
	return swapped, err
}

func (m mortal) Rebind(ctx context.Context, scope string, from, to uint64) error {
	return m.call(func() error { return m.Backend.Rebind(ctx, scope, from, to) })
}

func (m mortal) SetEpoch(ctx context.Context, scope store.Scope) error {
	return m.call(func() error { return m.Backend.SetEpoch(ctx, scope) })
}

func (m mortal) Restore(ctx context.Context, scope store.Scope, b *store.Batch) error {
	return m.call(func() error { return m.Backend.Restore(ctx, scope, b) })
}

func (m mortal) SetCounts(ctx context.Context, scope string, counts []store.Count) error {
	return m.call(func() error { return m.Backend.SetCounts(ctx, scope, counts) })
}

func (m mortal) Verify(ctx context.Context, scope store.Scope) error {
	if scope.Epoch == 0 {
		return m.Backend.Verify(ctx, scope)
	}
	return m.call(func() error { return m.Backend.Verify(ctx, scope) })
}

// eachKill gives each round a life that is step calls longer, until one is long enough.
func eachKill(step int64, round func(name string, l *life)) {
	for calls, enough := int64(0), false; !enough; calls += step {
		l := new(life)
		l.calls.Store(calls)
		round(fmt.Sprint("round", calls), l)
		enough = l.calls.Load() >= 0
	}
}

// runsOn reports whether a worker runs on a store, or else refuses it.
func (y *tally) runsOn(s *idem.Store) bool {
	// The lease of a killed command would run out by itself.
	y.OK(registry.Registry{Store: store.Unwrap(s), Consumer: y.cfg.Name}.Seize(y.T.Context(), 1, 0))
	w := y.startOn(s)
	testenv.Eventually(y.T, "the worker to run or refuse", func() bool {
		err := w.Active()
		return err == nil || errors.Is(err, consumer.ErrMoved) || errors.Is(err, consumer.ErrStoreLost)
	})
	if w.Active() != nil {
		return w.Wait() == nil
	}
	w.Stop()
	return true
}

func TestAKilledCopyLeavesOneStoreAndARerunFinishes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		step        int64
		workBetween bool
	}{"at some calls": {6, false}, "at every call": {1, false}, "at every call, with work in between": {1, true}} {
		t.Run(name, func(t *testing.T) {
			step, workBetween := c.step, c.workBetween
			if step == 1 {
				testenv.Long(t)
			}
			t.Parallel()
			client := testenv.Redis(t, testenv.Redis7).Client(t)
			y := newTally(t, onRedis(t, client, "first:"))
			y.work("arm", keys(3)...)
			kept := map[bool]int{}
			eachKill(step, func(round string, l *life) {
				from, to := y.Store, onRedis(t, client, round+":")
				c := rig.Must(New(y.JS, l.on(from)).Consumer(t.Context(), rig.Name))(t)
				if _, err := c.Copy(t.Context(), l.on(to), Transfer{}); err != nil && !errors.Is(err, errKilled) {
					t.Fatalf("%s: %v", round, err)
				}
				// Each worker adds a worker id. Without them all rounds make the same calls.
				defer y.forgetWorkerIDs()
				if workBetween {
					stays := y.runsOn(from)
					if y.runsOn(to) == stays {
						t.Fatalf("%s: workers run on both stores, or on neither", round)
					}
					if kept[stays]++; !stays {
						y.Store = to
					}
					y.work("disarm "+round, "k0")
					y.work("arm "+round, "k0")
					y.Store = from
				}
				y.copyTo(to)
				if y.runsOn(from) || y.timers() != 3 {
					t.Fatalf("%s: the old store is still used, or the new one has %d timers", round, y.timers())
				}
			})
			if workBetween && (kept[true] < 10 || kept[false] == 0) {
				t.Errorf("the old store was kept, or not, %v times", kept)
			}
			y.checkOnce()
		})
	}
}

func (y *tally) forgetWorkerIDs() {
	ctx := y.T.Context()
	for _, group := range slices.DeleteFunc(rig.Must(y.Backend().Groups(ctx))(y.T), func(group string) bool { return !reserve.IsGroup(group) }) {
		values, _, err := y.Backend().Registers(ctx, group)
		y.OK(err)
		for name, value := range values {
			rig.Must(y.Backend().Swap(ctx, group, name, value, nil))(y.T)
		}
	}
}

func second[T any](_ T, err error) error { return err }

// beforeRebind runs a function once, before the store's id is replaced.
type beforeRebind struct {
	store.Backend
	run func()
}

func (b *beforeRebind) Rebind(ctx context.Context, scope string, from, to uint64) error {
	if run := b.run; run != nil {
		b.run = nil
		run()
	}
	return b.Backend.Rebind(ctx, scope, from, to)
}

// The command is frozen for longer than its lease, just before its last steps.
func TestACopyThatIsOvertakenMovesNothing(t *testing.T) {
	t.Parallel()
	y, target := newTally(t, newRedis(t)), rig.SQLite(t)
	y.work("add", "a")
	var w *rig.Worker
	frozen := &beforeRebind{Backend: y.Backend(), run: func() {
		y.OK(y.admin().registry.Seize(t.Context(), 1, 0))
		w = y.start()
		y.send("meanwhile", "a")
		y.settle(w)
	}}
	c := rig.Must(New(y.JS, store.Wrap[idem.Store](frozen)).Consumer(t.Context(), rig.Name))(t)
	wantError(t, second(c.Copy(t.Context(), target, Transfer{})), errOvertaken, "again")
	y.AwaitLog("has replaced this store's id")
	y.send("afterwards", "a")
	y.settle(w)
	w.Stop()
	if y.runsOn(target) {
		t.Fatal("a worker runs on the new store too")
	}
	y.copyTo(target)
	y.checkOnce()
}

func TestAConsumerMovesBackAndNothingOldRemains(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *idem.Store{"sqlite": rig.SQLite, "redis": func(t *testing.T) *idem.Store { return newRedis(t) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, first := t.Context(), open(t)
			y := newTally(t, first)
			y.work("arm", keys(20)...)
			y.OK(y.Backend().Restore(ctx, store.Scope{Name: rig.Name}, &store.Batch{
				Parcels: []store.Parcel{{ID: store.ParcelID{Nonce: 1}, Entries: 1, Body: []byte("unreadable")}},
			}))
			if got := y.copyTo(rig.SQLite(t)).Totals; got != (Totals{Entities: 20, Tokens: 20, Timers: 20, Emits: 1}) {
				t.Errorf("copied %+v", got)
			}
			y.OK(y.Backend().Clear(ctx, rig.Name, []store.ParcelID{{Nonce: 1}}))
			y.work("disarm", keys(19)...)
			y.work("brief", "k0")

			y.copyTo(first)
			counts, _, err := y.Backend().Counts(ctx, rig.Name)
			id := rig.Must(y.Own().StoreID(ctx))(t)
			counts = slices.DeleteFunc(counts, func(c store.Count) bool { return c.ID.Writer == id })
			if _, gone := consumer.Get[int](ctx, first, y.cfg, "k0"); !errors.Is(gone, idem.ErrNotFound) || y.timers() != 1 || len(counts) > 0 || err != nil {
				t.Errorf("the expired entity gives %v; there are %d timers, and counts %v (%v)", gone, y.timers(), counts, err)
			}
			y.checkOnce()
		})
	}
}

func TestAStoreInUseIsNotCopiedInto(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	ctx, y := t.Context(), newTally(t, rig.SQLite(t))
	rig.Must(idem.Secret(ctx, y.Store, "links"))(t)
	y.work("add", "a")
	wantError(t, second(y.admin().Copy(ctx, y.Store, Transfer{})), ErrOccupied, "the same")

	elsewhere := newTally(t, rig.SQLite(t))
	elsewhere.work("add", "a")
	left := elsewhere.Store
	wantError(t, second(y.admin().Copy(ctx, left, Transfer{})), ErrOccupied, "has data of consumer test")
	elsewhere.copyTo(rig.SQLite(t))
	wantError(t, second(y.admin().Copy(ctx, left, Transfer{})), ErrOccupied, "has data of consumer test")

	bound := rig.SQLite(t)
	rig.Must(store.Unwrap(bound).Bind(ctx, rig.Name, 5))(t)
	wantError(t, second(y.admin().Copy(ctx, bound, Transfer{})), ErrOccupied, "has data of consumer test")

	y.copyTo(rig.SQLite(t))
	y.checkOnce()
}

func TestASecretIsReplacedOnlyWithAWarningAndIfNoConsumerUsesIt(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	ctx, y, shared, unused := t.Context(), newTally(t, rig.SQLite(t)), rig.SQLite(t), rig.SQLite(t)
	secret := func(s *idem.Store) string { return string(rig.Must(idem.Secret(ctx, s, "links"))(t)) }
	ours, theirs := secret(y.Store), secret(shared)
	secret(unused)
	y.work("add", "a")
	other := &tally{Rig: y.Rig, cfg: y.Config()}
	other.cfg.Name = "other"
	other.runsOn(shared)
	wantError(t, second(y.admin().Copy(ctx, shared, Transfer{})), ErrOccupied, `secret named "links", which consumer other`)

	no := errors.New("no")
	wantError(t, second(y.admin().Copy(ctx, unused, Transfer{Confirm: func(_ context.Context, warnings []string) error {
		return fmt.Errorf("%w: %s", no, warnings)
	}})), no, `"links", which will be replaced`)
	if secret(shared) != theirs || secret(unused) == ours {
		t.Error("a refused copy changed a secret")
	}
	if y.copyTo(unused); secret(unused) != ours {
		t.Error("the secret has not come along")
	}
}

// The first consumer to move finishes messages that had failed. The second then brings their tokens
// along as they were.
func TestConsumersOfOneStoreMoveOneAfterTheOther(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *idem.Store{"sqlite": rig.SQLite, "redis": func(t *testing.T) *idem.Store { return newRedis(t) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			y, target := newTally(t, rig.SQLite(t)), open(t)
			old := y.Store
			y.cfg.MaxAttempts = math.MaxInt32
			failing := y.Start(consumer.NewKeyed(y.JS, old, y.cfg, func(m *msg) string { return m.Data.Key },
				func(context.Context, *msg, *entity) error { return errors.New("not yet") }, consumer.WithID(func(m *msg) string { return m.Data.Name })))
			y.send("add", keys(20)...)
			y.Await(consumer.Retry, 100)
			failing.Stop()
			other := y.Config()
			other.Name, other.Subjects = "other", []string{"in.other"}
			start(y.Rig, other, y.handle).Stop()

			y.copyTo(target)
			y.checkOnce()
			rig.Must(rig.Must(New(y.JS, old).Consumer(t.Context(), "other"))(t).Copy(t.Context(), target, Transfer{}))(t)
			y.checkOnce()
		})
	}
}

// faulty is a store that changes each batch before it writes it.
type faulty struct {
	store.Backend
	spoil func(*store.Batch)
}

func (f faulty) Restore(ctx context.Context, scope store.Scope, b *store.Batch) error {
	var spoilt store.Batch
	encoded, err := json.Marshal(b)
	if err := errors.Join(err, json.Unmarshal(encoded, &spoilt)); err != nil {
		return err
	}
	f.spoil(&spoilt)
	return f.Backend.Restore(ctx, scope, &spoilt)
}

func TestWhatWasWrittenIsChecked(t *testing.T) {
	t.Parallel()
	ctx, y := t.Context(), newTally(t, rig.SQLite(t))
	w := y.start()
	y.send("arm", "a")
	y.send("late", "a")
	y.Await(consumer.Done, 2)
	w.Stop()
	for what, spoil := range map[string]func(*store.Batch){
		"entity of key": func(b *store.Batch) { b.Records[0].Entity.Body = nil },
		"token":         func(b *store.Batch) { b.Records[1].Tokens = b.Records[1].Tokens[1:] },
		"timers":        func(b *store.Batch) { b.Records[0].SetTimers[0].Due = time.Now() },
		"unsent emits":  func(b *store.Batch) { b.Parcels[0].ID.Nonce++ },
	} {
		target := store.Wrap[idem.Store](faulty{store.Unwrap(rig.SQLite(t)), spoil})
		wantError(t, second(y.admin().Copy(ctx, target, Transfer{})), errNotKept, what)
	}

	target := rig.SQLite(t)
	wantError(t, second(y.admin().Copy(ctx, target, Transfer{Progress: func(Totals) {
		counts, _, err := store.Unwrap(target).Counts(ctx, rig.Name)
		counts[0].Value--
		y.OK(errors.Join(err, store.Unwrap(target).SetCounts(ctx, rig.Name, counts)))
	}})), store.ErrWentBack, "")
	if !y.runsOn(y.Store) {
		t.Error("the old store is no longer used")
	}
}

type slowClock struct{ store.Backend }

func (s slowClock) Registers(ctx context.Context, group string, names ...string) (map[string][]byte, time.Time, error) {
	values, now, err := s.Backend.Registers(ctx, group, names...)
	return values, now.Add(-time.Hour), err
}

func TestCopyRefusesAWrongClockAndAWrongSource(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	ctx, y := t.Context(), newTally(t, rig.SQLite(t))
	y.work("add", "a")
	wantError(t, second(y.admin().Copy(ctx, store.Wrap[idem.Store](slowClock{store.Unwrap(rig.SQLite(t))}), Transfer{})), nil, "differ by 1h0m0s")
	y.Store = rig.SQLite(t)
	wantError(t, second(y.admin().Copy(ctx, rig.SQLite(t), Transfer{})), store.ErrForgot, "--store")
	wantError(t, second(y.admin().Export(ctx, new(bytes.Buffer), Transfer{})), store.ErrForgot, "--store")
}

// Workers of the first release know nothing of a move but the ids, and the format beside that in the stream.
func TestTheFirstReleaseIsKeptFromWhatItWouldMisread(t *testing.T) {
	testenv.Long(t)
	eachWay(t, func(t *testing.T, move func(*tally, *idem.Store)) {
		y := newTally(t, rig.SQLite(t))
		y.work("add", "a")
		format := func() int {
			own := rig.Must(y.JS.Stream(t.Context(), ownmsg.Names(rig.Name).Stream()))(t)
			var identity struct{ Format int }
			y.OK(json.Unmarshal(rig.Must(own.GetLastMsgForSubject(t.Context(), ownmsg.Names(rig.Name).Store()))(t).Data, &identity))
			return identity.Format
		}
		oldID := rig.Must(y.Own().StoreID(t.Context()))(t)
		rig.Must(y.JS.Publish(t.Context(), ownmsg.Names(rig.Name).Store(), fmt.Appendf(nil, `{"format":1,"store_id":"%d"}`, oldID)))(t)
		old := y.Backend()
		if move(y, rig.SQLite(t)); format() != 1 {
			t.Error("it is kept from an SQL store")
		}
		if id := rig.Must(y.Own().StoreID(t.Context()))(t); id != oldID && rig.Must(moving.HasID(t.Context(), old, rig.Name, oldID))(t) {
			t.Error("a running worker could go on with the old store")
		}
		if move(y, newRedis(t)); format() != 2 {
			t.Error("it would run on Redis, and miss the tokens")
		}
	})
}

func TestTheOldStoreCanBeTakenBackAsALoss(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	ctx, y := t.Context(), newTally(t, rig.SQLite(t))
	y.work("add", "a")
	old := y.Store
	y.copyTo(rig.SQLite(t))
	y.Store = old
	y.OK(y.Own().ForgetStoreID(ctx)) // as if the own stream had been lost
	if y.runsOn(old) {
		t.Fatal("a worker runs on the old store")
	}
	y.OK(y.admin().AcceptLoss(ctx, rig.Must(y.admin().Loss(ctx))(t)))
	y.checkOnce()
}
