package rollback_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/store"
)

// echoing is a store that keeps copies of the calls that give permits, and of Restore.
type echoing struct {
	store.Backend
	mu       sync.Mutex
	copies   []func(context.Context) error
	restored int // how many copies there were after the last Restore
}

func (b *echoing) echo(ctx context.Context, restores bool, call func(context.Context) error) error {
	b.mu.Lock()
	if b.copies = append(b.copies, call); restores {
		b.restored = len(b.copies)
	}
	b.mu.Unlock()
	return call(ctx)
}

func (b *echoing) SetEpoch(ctx context.Context, scope store.Scope) error {
	return b.echo(ctx, false, func(ctx context.Context) error { return b.Backend.SetEpoch(ctx, scope) })
}

func (b *echoing) Admit(ctx context.Context, scope store.Scope) error {
	return b.echo(ctx, false, func(ctx context.Context) error { return b.Backend.Admit(ctx, scope) })
}

func (b *echoing) Restore(ctx context.Context, scope store.Scope, batch *store.Batch) error {
	sent := *batch
	return b.echo(ctx, true, func(ctx context.Context) error { return b.Backend.Restore(ctx, scope, &sent) })
}

func (b *echoing) untilRestored() []func(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.copies[:b.restored])
}

func TestLateCopiesOfAHealingOverwriteNothing(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		echoes := &echoing{Backend: s.Backend()}
		s.Store, s.cfg.Journal = store.Wrap[idem.Store](echoes), time.Hour
		w := s.start()
		s.loseThePayments(w)()
		s.awaitHealed(w)
		s.do(w, "ship", "o001")
		w.Stop()

		shipped, copies := s.order("o001"), echoes.untilRestored()
		if len(copies) == 0 {
			t.Fatal("nothing was restored")
		}
		for _, call := range copies {
			if err := call(t.Context()); !errors.Is(err, store.ErrDeposed) {
				s.OK(err)
			}
		}
		if after := s.order("o001"); !reflect.DeepEqual(after, shipped) {
			t.Errorf("the order has gone back:\n got %+v\nwant %+v", after, shipped)
		}
	})
}
