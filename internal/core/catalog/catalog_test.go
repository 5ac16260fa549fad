package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/memstore"
)

var (
	scope = store.Scope{Name: "orders"}
	plan  = &index.Plan{Except: []string{"delivered"}}
)

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// order returns an entity that has come into a state at its version, in seconds.
func order(number, version int64, state string, payments ...string) *store.Entity {
	ledger := machine.Ledger{State: state}
	ledger.Add(&machine.Record{Time: time.Unix(version, 0), Outcome: machine.Applied, From: "before", To: state})
	e := envelope.Envelope{Machine: ledger.Encode()}
	e.Attributes, _ = e.Attributes.With("payment", payments)
	return &store.Entity{Version: version, Number: number, Body: e.Encode()}
}

// put writes an entity without its entries.
func put(t testing.TB, s store.Backend, key string, e *store.Entity) {
	t.Helper()
	ok(t, s.Restore(t.Context(), scope, &store.Batch{Records: []store.Record{{Key: key, Entity: e}}}))
}

func audit(t testing.TB, s store.Backend) map[string]int {
	t.Helper()
	a := Audit{Store: s, Scope: scope, Plan: plan, Alive: func() {}}
	states, err := a.Census(t.Context(), true)
	ok(t, err)
	ok(t, a.Prune(t.Context()))
	return states
}

func under(t testing.TB, s store.Backend, term index.Term) (keys []string) {
	t.Helper()
	ok(t, Catalog{s, scope.Name}.Under(t.Context(), term, func(item *Item) error {
		keys = append(keys, item.Key)
		return nil
	}))
	return keys
}

// raced is a store in which something happens just before the first amendment.
type raced struct {
	store.Backend
	first func()
}

func (r *raced) Amend(ctx context.Context, scope store.Scope, amendments []store.Amendment) error {
	if r.first != nil {
		r.first()
		r.first = nil
	}
	return r.Backend.Amend(ctx, scope, amendments)
}

func TestAnAuditReadsAgainWhatHasMoved(t *testing.T) {
	s := &raced{Backend: memstore.New(time.Now)}
	put(t, s, "a", order(1, 1, "paid", "p-1"))
	s.first = func() { put(t, s, "a", order(1, 2, "delivered", "p-1")) }
	audit(t, s)
	if got := under(t, s, index.Value("p-1")); !slices.Equal(got, []string{"a"}) {
		t.Errorf("under its payment: %q", got)
	}
}

func TestStaleEntriesAreNotShownAndArePruned(t *testing.T) {
	s := memstore.New(time.Now)
	for i, key := range []string{"stays", "moves", "returns", "expires", "is erased"} {
		put(t, s, key, order(int64(i+1), 1, "paid", key))
	}
	audit(t, s)
	expired, tombstone := order(4, 2, "paid"), envelope.Tombstone(time.Now())
	expired.Expires = time.UnixMilli(1)
	put(t, s, "moves", order(2, 2, "delivered"))
	put(t, s, "returns", order(3, 3, "paid"))
	put(t, s, "expires", expired)
	put(t, s, "is erased", &store.Entity{Version: 2, Number: 5, Body: tombstone.Encode()})
	put(t, s, handling.WholeStream, &store.Entity{Version: 1, Number: 6})
	if got := under(t, s, index.State("paid")); !slices.Equal(got, []string{"stays"}) {
		t.Errorf("before the audit: %q", got)
	}

	audit(t, s)
	var entries, walked []string
	ok(t, s.Indexed(t.Context(), scope.Name, 0, func(h store.Hit) error { entries = append(entries, h.Key); return nil }))
	ok(t, Catalog{s, scope.Name}.Walk(t.Context(), "", func(item *Item) error { walked = append(walked, item.Key); return nil }))
	if slices.Sort(entries); !slices.Equal(entries, []string{"returns", "stays", "stays"}) || !slices.Equal(walked, []string{"moves", "returns", "stays"}) {
		t.Errorf("entries of %q, entities of %q", entries, walked)
	}
}

// metered counts the entities that are read.
type metered struct {
	store.Backend
	read int
}

func (m *metered) Walk(ctx context.Context, scope string, w store.Walk) error {
	visit := w.Visit
	w.Visit = func(key string, e store.Entity) error { m.read++; return visit(key, e) }
	return m.Backend.Walk(ctx, scope, w)
}

func TestManyEntitiesAreNotReadToBeCounted(t *testing.T) {
	const delivered = skimEntities + 100
	s, ctx := &metered{Backend: memstore.New(time.Now)}, t.Context()
	c, entity := Catalog{s, scope.Name}, order(1, 1, "delivered")
	ok(t, c.registry().Bind(ctx, registry.Binding{Index: plan}))
	ok(t, c.registry().SetDiagram(ctx, []byte(`{"states":["paid","delivered"]}`)))
	_, err := c.registry().UpdateProgress(ctx, func(p *registry.Progress, _ time.Time) error {
		p.Index = &registry.Coverage{Plan: *plan, Complete: true}
		return nil
	})
	ok(t, err)
	for i := range delivered {
		put(t, s, fmt.Sprint(i), entity)
	}
	put(t, s, "paid", order(2, 1, "paid"))
	census := registry.Census{At: time.Unix(5, 0), States: audit(t, s)}

	s.read = 0
	counts, err := c.Count(ctx)
	if ok(t, err); !maps.Equal(counts.States, map[string]int{"paid": 1}) || !errors.Is(counts.Missing, ErrTooMany) || s.read >= delivered {
		t.Errorf("without a census: %+v, from %d entities", counts, s.read)
	}
	s.read, census.States["paid"] = 0, 7
	ok(t, c.registry().SetCensus(ctx, census))
	counts, err = c.Count(ctx)
	if ok(t, err); !maps.Equal(counts.States, map[string]int{"paid": 1, "delivered": delivered}) || !counts.AsOf.Equal(census.At) || s.read > 0 {
		t.Errorf("with a census: %+v, from %d entities", counts, s.read)
	}
}

func TestACounterRestsAfterMuchReading(t *testing.T) {
	s, began := &metered{Backend: memstore.New(time.Now)}, time.Unix(100, 0)
	c, entity := Catalog{s, scope.Name}, order(1, 1, "paid")
	ok(t, c.registry().SetDiagram(t.Context(), []byte(`{"states":["paid"]}`)))
	var (
		counter Counter
		stored  int
	)
	for _, step := range []struct {
		after         time.Duration
		stored, count int
		asOf          time.Time
	}{
		{0, 1, 1, time.Time{}},
		{0, 2 * skimRate, 2 * skimRate, time.Time{}}, // a few are always counted anew
		{time.Second, 2*skimRate + 1, 2 * skimRate, began},
		{2 * time.Second, 2*skimRate + 1, 2*skimRate + 1, time.Time{}},
	} {
		for ; stored < step.stored; stored++ {
			put(t, s, fmt.Sprint(stored), entity)
		}
		s.read = 0
		counts, err := counter.Count(t.Context(), c, began.Add(step.after))
		if ok(t, err); counts.States["paid"] != step.count || !counts.AsOf.Equal(step.asOf) || (s.read > 0) != step.asOf.IsZero() {
			t.Errorf("%+v: got %+v, from %d entities", step, counts, s.read)
		}
		clear(counts.States)
	}
}
