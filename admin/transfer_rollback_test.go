package admin

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/core/moving"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/record"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// restorable returns a store, and a function that backs it up.
type restorable func(*testing.T) (s *idem.Store, backup func() (restore func()))

// A plain server would count in one shard alone.
func restorableRedis(t *testing.T) (*idem.Store, func() func()) {
	server := testenv.Redis(t, testenv.Redis7)
	client := redis.NewClient(&redis.Options{Addr: testenv.NewRedisService(t, server, testenv.RedisRules{Sharded: true, OneSlot: true}).Addr()})
	t.Cleanup(func() { _ = client.Close() })
	return onRedis(t, client, ""), server.Backup
}

func restorableSQLite(t *testing.T) (*idem.Store, func() func()) {
	db := testenv.SQLite(t)
	return rig.Must(sqlstore.New(t.Context(), db.Open(t), sqlstore.Config{}))(t), func() func() { return db.BackupSQLite(t) }
}

// acrossShards runs a test from a store of one shard to one of sixteen, and the other way.
func acrossShards(t *testing.T, test func(t *testing.T, y *tally, to restorable)) {
	t.Parallel()
	t.Run("to Redis", func(t *testing.T) {
		t.Parallel()
		test(t, newTally(t, rig.SQLite(t)), restorableRedis)
	})
	t.Run("to SQLite", func(t *testing.T) {
		testenv.Long(t)
		t.Parallel()
		from, _ := restorableRedis(t)
		test(t, newTally(t, from), restorableSQLite)
	})
}

func (y *tally) entities(keys ...string) (entities []store.Entity) {
	for _, key := range keys {
		entities = append(entities, rig.Must(y.Backend().Entity(y.T.Context(), y.cfg.Name, key))(y.T))
	}
	return entities
}

// expireJournal deletes all that the journal has, as its time limit would.
func (y *tally) expireJournal() {
	y.OK(rig.Must(y.JS.Stream(y.T.Context(), record.Names(y.cfg.Name).Stream()))(y.T).Purge(y.T.Context()))
}

// forgetProgress leaves the store as workers do that were killed before they could report.
func (y *tally) forgetProgress() {
	rig.Must(y.admin().registry.UpdateProgress(y.T.Context(), func(p *registry.Progress, _ time.Time) error {
		p.Ranges = nil
		return nil
	}))(y.T)
}

// wantHealthy checks that status and doctor find nothing wrong, before a worker starts and afterwards.
func (y *tally) wantHealthy() {
	y.T.Helper()
	if loss := rig.Must(y.admin().Loss(y.T.Context()))(y.T); !loss.None() {
		y.T.Fatalf("the loss is %+v", loss)
	}
	w := y.start()
	defer w.Stop()
	awaitStatus(y.Rig, "no stall and no note", func(s Status) bool { return len(s.Stalls)+len(s.Notes) == 0 })
	c := y.admin()
	for _, f := range rig.Must(New(y.JS, y.Store).Doctor(y.T.Context(), []*Consumer{c}, Hints{}))(y.T) {
		if f.Level == Unsafe {
			y.T.Errorf("doctor finds %+v", f)
		}
	}
}

// wantReplayed checks that a worker notices a rollback, and that a replay mends it with no second emit.
func (y *tally) wantReplayed(keys []string, events int) {
	y.T.Helper()
	w := y.startOn(y.Store)
	testenv.Eventually(y.T, "the worker to notice the rollback", func() bool { return errors.Is(w.Ready(), consumer.ErrRolledBack) })
	y.OK(y.admin().Recover(y.T.Context(), MuteEmits))
	y.AwaitLog("the replay has caught up")
	y.Settle(w)
	w.Stop()
	for i, e := range y.entities(keys...) {
		if e.Version == 0 || rig.Must(consumer.Get[int](y.T.Context(), y.Store, y.cfg, keys[i]))(y.T).Data != events {
			y.T.Errorf("key %s is %+v, want %d events", keys[i], e, events)
		}
	}
	if out := y.Out(); len(out) != len(y.sent) {
		y.T.Errorf("%d events emitted %q", len(y.sent), out)
	}
}

// wantHealed checks that a worker brings entities back as they were, without running the handler.
func (y *tally) wantHealed(keys []string, want []store.Entity) {
	y.T.Helper()
	w := y.startOn(y.Store)
	testenv.Eventually(y.T, "the worker to heal the store, or give up", func() bool {
		r, err := y.admin().rollback(y.T.Context())
		if r != nil && r.Unhealed != nil {
			y.T.Fatal(r)
		}
		return err == nil && w.Active() == nil
	})
	w.Stop()
	if got := y.entities(keys...); !reflect.DeepEqual(got, want) {
		y.T.Errorf("the entities are %+v, and were %+v", got, want)
	}
	y.checkOnce()
}

// The backup is taken before any worker has run on the new store.
func TestAfterACopyOnlyARealRollbackIsNoticed(t *testing.T) {
	testenv.Long(t)
	acrossShards(t, func(t *testing.T, y *tally, open restorable) {
		y.work("add 1", keys(20)...)
		to, backup := open(t)
		y.copyTo(to)
		restore := backup()
		y.wantHealthy()
		y.work("add 2", keys(20)...)
		restore()
		testenv.Eventually(t, "the store", func() bool { return second(y.Backend().Groups(t.Context())) == nil })
		if plan := rig.Must(y.admin().PlanRecovery(t.Context()))(t); plan.From != 21 || plan.Rollback.Messages != 20 || plan.Rollback.Since.IsZero() {
			t.Errorf("the plan is %+v, for %v", plan, plan.Rollback)
		}
		y.wantReplayed(keys(20), 2)
	})
}

func TestTheJournalGoesOnAfterACopy(t *testing.T) {
	acrossShards(t, func(t *testing.T, y *tally, open restorable) {
		y.cfg.Journal = time.Hour
		y.work("add 1", keys(20)...)
		old := y.Store
		to, backup := open(t)
		y.copyTo(to)
		restore := backup()
		y.expireJournal()
		y.work("add 2", keys(20)...)
		want := y.entities(keys(20)...)
		wantError(t, y.startOn(old).Wait(), consumer.ErrMoved, "has moved to another store")
		restore()
		testenv.Eventually(t, "the store", func() bool { return second(y.Backend().Groups(t.Context())) == nil })
		y.wantHealed(keys(20), want)
	})
}

// The journal is whole, but only its pages since the new id are read. They would rebuild key b alone.
// An old store that has been emptied looks the same to a worker as a new one that has.
func TestAJournalRebuildsNoStoreFromItsRecordsSinceACopy(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*tally){
		"finished": func(y *tally) { y.copyTo(rig.SQLite(y.T)) },
		"undone": func(y *tally) {
			ctx := y.T.Context()
			rig.Must(moving.Undo(ctx, y.Own(), y.Backend(), rig.Name, rig.Must(y.Own().StoreID(ctx))(y.T)))(y.T)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			y := newTally(t, rig.SQLite(t))
			y.cfg.Journal = time.Hour
			y.work("add", "a")
			y.forgetProgress()
			change(y)
			y.work("add", "b")
			w := y.startOn(rig.SQLite(t))
			testenv.Eventually(t, "the worker to run or refuse", func() bool { return w.Active() == nil || errors.Is(w.Active(), consumer.ErrStoreLost) })
			wantError(t, w.Active(), consumer.ErrStoreLost, "")
			wantError(t, w.Wait(), consumer.ErrStoreLost, "in another store")
		})
	}
}

func TestAFreshExportRaisesNoAlarmAndAnOldOneIsARollback(t *testing.T) {
	acrossShards(t, func(t *testing.T, y *tally, open restorable) {
		w := y.start()
		y.send("add 1", keys(20)...)
		y.settle(w)
		y.OK(y.admin().Pause(t.Context(), 0))
		file := y.export()
		testenv.Eventually(t, "the paused worker to go on", func() bool { return w.Active() == nil })
		w.Stop()
		y.OK(y.admin().Resume(t.Context()))
		importNew := func() {
			y.Store, _ = open(t)
			testenv.Eventually(t, "the last pull to end", func() bool {
				err := y.importTo(y.Store, file)
				if !errors.Is(err, ErrRunning) {
					y.OK(err)
				}
				return err == nil
			})
		}
		importNew()
		y.wantHealthy()
		y.work("add 2", keys(20)...)
		importNew()
		y.wantReplayed(keys(20), 2)
	})
}

// In between, the consumer runs on the other kind of store.
func TestAStoreIsRebuiltFromAnExportAndTheJournalSince(t *testing.T) {
	acrossShards(t, func(t *testing.T, y *tally, open restorable) {
		y.cfg.Journal = time.Hour
		y.work("arm", keys(20)...)
		file := y.export()
		y.expireJournal()
		y.Store, _ = open(t)
		y.OK(y.importTo(y.Store, file))
		y.work("disarm", keys(30)[10:]...)
		want := y.entities(keys(30)...)

		y.Store, _ = open(t)
		wantError(t, y.startOn(y.Store).Wait(), consumer.ErrStoreLost, "no longer has the first")
		y.OK(y.importTo(y.Store, file))
		if y.wantHealed(keys(30), want); y.timers() != 10 {
			t.Errorf("there are %d timers", y.timers())
		}
	})
}

// A parcel that comes with an export brings its records to the journal once more. Their tokens are
// then known by their ids alone, and must show that the store has those commits.
func TestHealingKnowsTheCommitsThatAnExportHas(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	y := newTally(t, rig.SQLite(t))
	y.cfg.Journal = time.Hour
	w := y.start()
	y.send("late", keys(10)...)
	y.Await(consumer.Done, 10)
	w.Stop()
	file, client := y.export(), testenv.Redis(t, testenv.Redis7).Client(t)
	y.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>", "late.>"}})
	y.work("add", keys(10)...)
	want := y.entities(keys(10)...)
	y.Store = onRedis(t, client, "")
	y.OK(y.importTo(y.Store, file))
	y.wantHealed(keys(10), want)
}

func TestAnExportFromBeforeACopyIsARollback(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	y := newTally(t, rig.SQLite(t))
	y.work("add 1", keys(5)...)
	file := y.export()
	y.work("add 2", keys(5)...)
	y.copyTo(rig.SQLite(t))
	y.Store = rig.SQLite(t)
	y.OK(y.importTo(y.Store, file))
	y.wantReplayed(keys(5), 2)
}

func TestAStoreThatAwaitsMendingIsNeitherCopiedNorExported(t *testing.T) {
	t.Parallel()
	s, backup := restorableSQLite(t)
	ctx, y, target := t.Context(), newTally(t, s), rig.SQLite(t)
	refused := func(why string) {
		t.Helper()
		wantError(t, second(y.admin().Copy(ctx, target, Transfer{})), nil, why)
		wantError(t, second(y.admin().Export(ctx, new(bytes.Buffer), Transfer{})), nil, why)
	}
	y.work("add 1", "a")
	restore := backup()
	y.work("add 2", "a")
	wantError(t, second(y.admin().Copy(ctx, target, Transfer{Confirm: func(context.Context, []string) error {
		restore()
		return nil
	}})), nil, "gone back in time")
	refused("onceflow recover test")
	y.OK(y.admin().Recover(ctx, MuteEmits))
	refused("replay")
	if groups := rig.Must(store.Unwrap(target).Groups(ctx))(t); groups != nil {
		t.Errorf("refused calls wrote %q", groups)
	}

	// A replay that has caught up still mutes its messages that wait for a retry.
	w := y.start()
	y.AwaitLog("the replay has caught up")
	w.Stop()
	y.OK(y.admin().registry.SetUnhealed(ctx, registry.Unhealed{Loss: time.UnixMilli(1), Reason: "of the old store"}))
	replay := rig.Must(y.admin().registry.Replay(ctx))(t)
	y.copyTo(target)
	c := y.admin()
	if got, left := rig.Must(c.registry.Replay(ctx))(t), rig.Must(c.registry.Unhealed(ctx, time.UnixMilli(1)))(t); !reflect.DeepEqual(got, replay) || left != nil {
		t.Errorf("the new store has the replay %+v, and the unhealed %+v", got, left)
	}
	if notes := rig.Must(c.Status(ctx))(t).Notes; !slices.ContainsFunc(notes, func(n Notice) bool { return n.Code == "mended" }) {
		t.Errorf("the notes are %v", notes)
	}
}
