package sqlstore

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/store"
)

// batch is the rows that one call works on, and what it adds to the outbox.
type batch struct {
	scope    store.Scope
	bodies   bool         // whether to load the entities' bodies
	tokens   []*tokenRow  // sorted by lock
	entities []*entityRow // likewise
	byID     map[store.TokenID]*tokenRow
	byKey    map[string]*entityRow

	now            int64
	storeID, epoch int64 // the stored permit; zero if there is none

	// witnessed says that an answer rests on a token which an earlier commit wrote.
	witnessed bool

	// needsLocks says that a verdict rests on rows which save will not write, and
	// so will not check.
	needsLocks bool

	count count

	parts                   []part
	setTimers, cancelTimers []store.Timer
	index                   indexChanges
}

func newBatch(scope store.Scope, groups int) *batch {
	return &batch{
		scope: scope, tokens: make([]*tokenRow, 0, groups),
		byID: make(map[store.TokenID]*tokenRow, groups), byKey: make(map[string]*entityRow, groups),
	}
}

func (b *batch) addToken(id store.TokenID) {
	if b.byID[id] == nil {
		t := &tokenRow{id: id}
		b.byID[id], b.tokens = t, append(b.tokens, t)
	}
}

func (b *batch) addKey(key string) {
	if key != "" && b.byKey[key] == nil {
		e := &entityRow{key: key}
		b.byKey[key], b.entities = e, append(b.entities, e)
	}
}

// lock loads the rows, in the order that every worker uses so that none
// deadlocks, and checks the permit.
func (b *batch) lock(ctx context.Context, s session) error {
	if err := checkName("scope", b.scope.Name); err != nil {
		return err
	}
	for _, e := range b.entities {
		if len(e.key) > limit.Key {
			return fmt.Errorf("a key of %d bytes is over the limit of %d", len(e.key), limit.Key)
		}
	}
	slices.SortFunc(b.tokens, func(x, y *tokenRow) int { return bytes.Compare(x.id[:], y.id[:]) })
	slices.SortFunc(b.entities, func(x, y *entityRow) int { return strings.Compare(x.key, y.key) })
	if err := s.load(ctx, b); err != nil {
		return err
	}
	return b.checkPermit(ctx, s)
}

// save writes the batch's changes and its count, and has the session confirm what it witnessed.
func (b *batch) save(ctx context.Context, s session) error {
	if b.witnessed {
		s.confirm()
	}
	if err := b.count.Check(); err != nil {
		return err
	}
	if b.witnessed && b.count.Counter != nil {
		s.harden()
	}
	return s.save(ctx, b)
}

func (b *batch) checkPermit(ctx context.Context, s session) error {
	switch {
	case b.scope.StoreID == 0:
		return nil
	case uint64(b.storeID) != b.scope.StoreID:
		return store.ErrForgot
	case uint64(b.epoch) != b.scope.Epoch:
		return store.ErrDeposed
	case b.scope.Share.Serial == 0:
		return nil
	}
	shares, err := readShares(ctx, s, b.scope.Name)
	if err != nil {
		return err
	}
	return shares.Check(b.scope)
}

// checkName refuses what MySQL outside its strict mode would cut short.
func checkName(what, name string) error {
	if len(name) > 255 {
		return fmt.Errorf("a %s of %d bytes is over the limit of 255", what, len(name))
	}
	return nil
}

// column returns one value of each row.
func column[R, V any](rows []R, value func(R) V) []V {
	values := make([]V, len(rows))
	for i, r := range rows {
		values[i] = value(r)
	}
	return values
}

// where returns the rows that keep accepts.
func where[R any](rows []R, keep func(R) bool) []R {
	kept := make([]R, 0, len(rows))
	for _, r := range rows {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
