package storetest

import (
	"math"

	"github.com/onceflow/onceflow/internal/store"
)

// shareOf returns the scope of a share.
func (e *env) shareOf(serial uint64, partitions ...int) store.Scope {
	scope := e.scope
	scope.Share = store.Share{Serial: serial}
	for _, p := range partitions {
		scope.Share.Partitions[p/8] |= 1 << (p % 8)
	}
	return scope
}

var shareCases = []testCase{
	{"a share deposes those that it overlaps, and no others", func(e *env) {
		e = e.bound()
		old, other, next := e.shareOf(0xff, 0, 255), e.shareOf(0x100, 1), e.shareOf(math.MaxUint64, 2, 255)
		e.fails("Verify before Admit", e.b.Verify(e.Context(), old), store.ErrDeposed)
		for _, scope := range []store.Scope{old, other, old, next, next} {
			e.must(e.b.Admit(e.Context(), scope))
			e.must(e.b.Verify(e.Context(), scope))
		}
		e.fails("a late Admit", e.b.Admit(e.Context(), old), store.ErrDeposed)
		e.must(e.b.Verify(e.Context(), other))
		e.in(next).refuses(old, store.ErrDeposed)
	}},

	{"a new epoch deposes every share", func(e *env) {
		e = e.bound()
		old := e.shareOf(7, 3)
		e.must(e.b.Admit(e.Context(), old))
		e.scope.Epoch = 1
		e.must(e.b.SetEpoch(e.Context(), e.scope))
		e.fails("Verify", e.b.Verify(e.Context(), old), store.ErrDeposed)
		e.fails("Admit", e.b.Admit(e.Context(), old), store.ErrDeposed)
		e.fails("Verify under the new epoch", e.b.Verify(e.Context(), e.shareOf(7, 3)), store.ErrDeposed)
		e.must(e.b.Admit(e.Context(), e.shareOf(1, 3))) // serials begin again
	}},

	{"a turn at healing stays ended when its epoch comes back", func(e *env) {
		e = e.bound()
		ended, last := e.shareOf(1), e.shareOf(2)
		e.must(e.b.Admit(e.Context(), ended))
		e.must(e.b.Admit(e.Context(), last))
		e.scope.Epoch = 1
		e.must(e.b.SetEpoch(e.Context(), e.scope))
		e.must(e.b.Admit(e.Context(), e.shareOf(1, 3)))

		e.must(e.b.SetEpoch(e.Context(), ended))
		e.fails("a late Admit", e.b.Admit(e.Context(), ended), store.ErrDeposed)
		e.fails("Verify", e.b.Verify(e.Context(), ended), store.ErrDeposed)
		e.must(e.b.Verify(e.Context(), last))
	}},

	{"nothing is written once Admit returns", func(e *env) {
		e = e.bound()
		e.scope = e.shareOf(1, 0)
		e.must(e.b.Admit(e.Context(), e.scope))
		e.fencesOff(func(next *store.Scope) { next.Share.Serial++ }, e.b.Admit)
	}},
}
