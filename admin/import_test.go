package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/format/export"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestImportWritesBackTheIDAndTheCounts(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	ctx, y := t.Context(), newTally(t, rig.SQLite(t))
	y.work("add", "a")
	y.OK(y.Backend().SetCounts(ctx, rig.Name, []store.Count{{ID: store.CounterID{Writer: 7, Index: 1}, Shard: 9, Value: 5, At: time.Now(), Note: []byte("note")}}))
	counts := func() []store.Count {
		counts, _, err := y.Backend().Counts(ctx, rig.Name)
		y.OK(err)
		slices.SortFunc(counts, func(a, b store.Count) int { return bytes.Compare(fmt.Append(nil, a), fmt.Append(nil, b)) })
		return counts
	}
	want, id, file := counts(), rig.Must(y.Own().StoreID(ctx))(t), y.export()
	y.Store = newRedis(t)
	rig.Must(New(y.JS, y.Store).Import(ctx, rig.Name, bytes.NewReader(file), Transfer{Progress: func(Totals) {
		if y.Backend().Verify(ctx, store.Scope{Name: rig.Name, StoreID: id}) == nil || slices.ContainsFunc(counts(), func(c store.Count) bool { return c.ID.Writer == 7 }) {
			t.Error("the id or the counts came before the records")
		}
	}}))(t)
	got := slices.DeleteFunc(counts(), func(c store.Count) bool { // the export's own
		return !slices.ContainsFunc(want, func(w store.Count) bool { return w.ID == c.ID })
	})
	if loss := rig.Must(y.admin().Loss(ctx))(t); !reflect.DeepEqual(got, want) || !loss.None() || rig.Must(y.Own().StoreID(ctx))(t) != id {
		t.Errorf("the counts are %+v, and were %+v; the loss is %+v", got, want, loss)
	}
	wantError(t, y.importTo(y.Store, file), ErrOccupied, "use an empty store")
}

func TestABadFileIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	ctx, y, client := t.Context(), newTally(t, rig.SQLite(t)), testenv.Redis(t, testenv.Redis7).Client(t)
	y.work("arm", keys(10)...)
	file, a := y.export(), New(y.JS, onRedis(t, client, ""))
	var impossible bytes.Buffer
	w := rig.Must(export.NewWriter(&impossible, &export.Head{Stand: export.Stand{Consumer: rig.Name}}))(t)
	y.OK(errors.Join(w.Page(&export.Page{Tokens: []export.Token{{State: 9}}}), w.End(new(export.Tail))))

	size := client.DBSize(ctx).Val()
	for _, wrap := range []func([]byte) io.Reader{
		func(b []byte) io.Reader { return bytes.NewReader(b) },
		func(b []byte) io.Reader { return bytes.NewBuffer(b) }, // cannot seek
	} {
		wantError(t, second(a.Import(ctx, rig.Name, wrap(file[:len(file)-1]), Transfer{})), export.ErrCut, "")
		wantError(t, second(a.Import(ctx, rig.Name, wrap([]byte("{}")), Transfer{})), export.ErrForeign, "")
		wantError(t, second(a.Import(ctx, "other", wrap(file), Transfer{})), nil, `an export of consumer "test"`)
		wantError(t, second(a.Import(ctx, rig.Name, wrap(impossible.Bytes()), Transfer{})), nil, "state 9")
	}
	if now := client.DBSize(ctx).Val(); now != size {
		t.Errorf("refused files took the keys from %d to %d", size, now)
	}
	if got := rig.Must(a.Import(ctx, rig.Name, bytes.NewBuffer(file), Transfer{}))(t); got.Entities != 10 {
		t.Errorf("imported %+v", got)
	}
}

// Without an id in the own stream, a worker would take any store.
func TestAKilledImportIsRefusedUntilARerunFinishes(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	client, y := testenv.Redis(t, testenv.Redis7).Client(t), newTally(t, rig.SQLite(t))
	y.work("arm", keys(3)...)
	file, another, refusals := y.export(), y.export(), 0
	eachKill(1, func(round string, l *life) {
		y.Store = onRedis(t, client, round+":")
		y.OK(y.Own().ForgetStoreID(t.Context()))
		err := y.importTo(l.on(y.Store), file)
		if move := rig.Must(y.admin().registry.Moving(t.Context()))(t); move != nil {
			wantError(t, y.importTo(y.Store, another), ErrOccupied, "")
			if !y.runsOn(y.Store) {
				refusals++
			} else if !move.Complete {
				t.Fatalf("%s: a worker runs on half of the data", round)
			}
		}
		if err != nil {
			y.OK(y.importTo(y.Store, file))
		}
		if y.checkOnce(); y.timers() != 3 {
			t.Fatalf("%s left %d timers", round, y.timers())
		}
	})
	if refusals < 5 {
		t.Errorf("only %d kills came in the middle", refusals)
	}
}

func TestAnExportThatIsOvertakenHasNoEnd(t *testing.T) {
	t.Parallel()
	y := newTally(t, rig.SQLite(t))
	y.work("add", "a")
	var file bytes.Buffer
	wantError(t, second(y.admin().Export(t.Context(), &file, Transfer{Progress: func(Totals) {
		y.OK(y.Backend().SetEpoch(t.Context(), store.Scope{Name: rig.Name, StoreID: rig.Must(y.Own().StoreID(t.Context()))(t)}))
	}})), errOvertaken, "")
	wantError(t, y.importTo(rig.SQLite(t), file.Bytes()), export.ErrCut, "")
}

func TestAnExportThatCannotBeComparedIsWarnedOf(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	y, elsewhere := newTally(t, rig.SQLite(t)), newTally(t, rig.SQLite(t))
	warnedOf := func(file []byte) {
		t.Helper()
		var warned error
		target := rig.SQLite(t)
		rig.Must(New(y.JS, target).Import(t.Context(), rig.Name, bytes.NewReader(file), Transfer{Confirm: func(_ context.Context, warnings []string) error {
			warned = fmt.Errorf("%s", warnings)
			return nil
		}}))(t)
		wantError(t, warned, nil, "accept-loss test")
		if !rig.Must(rig.Must(New(y.JS, target).Consumer(t.Context(), rig.Name))(t).Loss(t.Context()))(t).StoreLost {
			t.Error("the store passes for the consumer's")
		}
	}
	y.work("add", "a")
	elsewhere.work("add", "a")
	warnedOf(elsewhere.export())

	// The journal would seem to heal this one, and has nothing from between the export and the loss.
	file := y.export()
	y.Store, y.cfg.Journal = rig.SQLite(t), time.Hour
	y.OK(y.admin().AcceptLoss(t.Context(), rig.Must(y.admin().Loss(t.Context()))(t)))
	y.work("add", "b")
	warnedOf(file)
}

// An export has the tokens of the store's other consumers. Those must not be newer than their entities.
func TestExportsOfOneStoreAreImportedTogetherOnlyIfTheyAgree(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	y := newTally(t, rig.SQLite(t))
	other := &tally{Rig: y.Rig, cfg: y.Config()}
	other.cfg.Name, other.cfg.Subjects = "other", []string{"in.other"}
	other.runsOn(y.Store)
	y.work("add", "a")
	older := y.export()
	y.work("add", "b")
	current, others := y.export(), other.export()
	y.runsOn(y.Store) // it has run since, and has handled nothing
	later := other.export()

	target := rig.SQLite(t)
	y.OK(y.importTo(target, older))
	wantError(t, other.importTo(target, others), ErrOccupied, "consumer test has been imported")
	target = rig.SQLite(t)
	y.OK(other.importTo(target, later))
	wantError(t, y.importTo(target, older), ErrOccupied, "the tokens of consumer test")
	y.OK(y.importTo(target, current))

	copied := rig.SQLite(t)
	rig.Must(other.admin().Copy(t.Context(), copied, Transfer{}))(t)
	wantError(t, y.importTo(copied, older), ErrOccupied, "the tokens of consumer test")
}
