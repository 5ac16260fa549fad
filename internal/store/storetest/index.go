package storetest

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/store"
)

var indexCases = []testCase{
	{"a commit changes entries only with its other effects", commitChangesEntries},
	{"an amendment is made only for the entity that was read", amendmentsAreConditional},
	{"entries come in order, with their entities", entriesComeInOrder},
	{"entries that are ranked by numbers behave alike", entriesRankedByNumbers},
	{"a prefix is text", prefixIsText},
}

func entry(term index.Term, rank int64) []index.Entry { return []index.Entry{{Term: term, Rank: rank}} }

func (e *env) hits(term index.Term) (hits []store.Hit) {
	e.Helper()
	e.must(e.b.Indexed(e.Context(), e.scope.Name, term, func(h store.Hit) error {
		hits = append(hits, h)
		return nil
	}))
	return hits
}

func (e *env) indexed(term index.Term) (keys []string) {
	e.Helper()
	for _, h := range e.hits(term) {
		keys = append(keys, h.Key)
	}
	return keys
}

func (e *env) walk(prefix string) []string {
	e.Helper()
	keys := map[string]bool{}
	e.must(e.b.Walk(e.Context(), e.scope.Name, store.Walk{Prefix: prefix, Visit: func(key string, _ store.Entity) error {
		keys[key] = true
		return nil
	}}))
	return slices.Sorted(maps.Keys(keys))
}

func commitChangesEntries(e *env) {
	first := write(e.claim("k", "1"), 0, "one")
	first.Index.Add = slices.Concat(entry(1, 5), entry(index.MaxTerm, 1<<62))
	repeat := e.commit(first)
	equal(e, "under the last term", e.hits(index.MaxTerm)[0].Entry, first.Index.Add[1])

	second, lost := write(e.claim("k", "2"), 0, "two"), write(e.claim("other", "1"), 0, "lost")
	second.Index, lost.Index.Add = index.Change{Add: entry(2, 6), Remove: slices.Concat(entry(1, 5), entry(9, 9))}, entry(2, 1)
	lost.Fence++
	counted := e.newCommit(second, lost)
	counted.Counter = &store.Counter{ID: store.CounterID{Writer: 1}, Next: 1}
	e.verdicts(counted, true, false)
	e.verdicts(repeat)

	counts, err := e.b.CountIndexed(e.Context(), e.scope.Name, []index.Term{1, 2, index.MaxTerm}, 10)
	e.must(err)
	equal(e, "counts", counts, []int{0, 1, 1})
	equal(e, "all entries", e.indexed(0), []string{"k", "k"})
	equal(e, "another scope's", e.in(store.Scope{Name: e.scope.Name + "x"}).indexed(0), nil)
	equal(e, "timers", e.timerCounts(), [2]int{})
}

func amendmentsAreConditional(e *env) {
	c := e.claimKeys("1", "k", "expired")
	live, expired := write(c, 0, "live"), write(c, 1, "expired")
	expired.Entity.Expires, expired.Index.Add, live.Index.Add = time.UnixMilli(1), entry(1, 1), entry(1, 2)
	e.commit(live, expired)
	e.sameEntity("an expired entity's hit", e.hits(1)[0].Entity, store.Entity{})

	number, remove := live.Entity.Number, index.Change{Remove: entry(1, 2)}
	amendments := []store.Amendment{
		{Key: "k", Version: 1, Number: number, Change: index.Change{Add: slices.Concat(entry(1, 2), entry(3, 3))}},
		{Key: "expired", Change: index.Change{Remove: entry(1, 1)}},
		{Key: "k", Version: 2, Number: number, Change: remove},
		{Key: "k", Version: 1, Number: number + 1, Change: remove},
		{Key: "k", Change: remove},
		{Key: "absent", Version: 1, Number: number, Change: index.Change{Add: entry(1, 1)}},
	}
	forgot := e.b.Amend(e.Context(), store.Scope{Name: e.scope.Name, StoreID: 7}, amendments)
	e.check(errors.Is(forgot, store.ErrForgot), "with a wrong permit: %v", forgot)
	e.must(e.b.Amend(e.Context(), e.scope, amendments))
	for i, a := range amendments {
		e.check(a.Made == (i < 2), "amendment %d: Made is %v", i, a.Made)
	}
	equal(e, "all entries", e.indexed(0), []string{"k", "k"})
}

func entriesComeInOrder(e *env) {
	keys := names("k", store.MaxBatch+50)
	var amendments []store.Amendment
	for i, key := range keys { // the first hundred share a rank
		amendments = append(amendments, store.Amendment{Key: key, Change: index.Change{Add: entry(5, int64(max(i, 99)))}})
	}
	amendments = append(amendments,
		store.Amendment{Key: "before", Change: index.Change{Add: entry(4, 1<<40)}}, store.Amendment{Key: "after", Change: index.Change{Add: entry(6, 0)}})
	for some := range slices.Chunk(amendments, store.MaxBatch) {
		e.must(e.b.Amend(e.Context(), e.scope, some))
	}
	c := e.claimKeys("1", "k0", "k1")
	large, small := write(c, 0, strings.Repeat("x", 10_000)), write(c, 1, "small")
	e.commit(large, small)

	slices.Sort(keys[:100])
	equal(e, "one term", e.indexed(5), keys)
	equal(e, "all terms", e.indexed(0), slices.Concat([]string{"before"}, keys, []string{"after"}))
	hits := e.hits(5)
	e.sameEntity("a large entity", hits[0].Entity, *large.Entity)
	e.sameEntity("a small entity", hits[1].Entity, *small.Entity)

	counts, err := e.b.CountIndexed(e.Context(), e.scope.Name, []index.Term{5}, 10)
	e.must(err)
	e.check(counts[0] == 10 || counts[0] == len(keys), "counted %d", counts[0])
	enough := errors.New("enough")
	err = e.b.Indexed(e.Context(), e.scope.Name, 5, func(store.Hit) error { return enough })
	e.check(errors.Is(err, enough), "the visit's error became %v", err)
}

func entriesRankedByNumbers(e *env) {
	const number = 1 << 60
	keys := names("k", 100)
	amend := func(term func(i int) index.Term, remove func(i int) bool) {
		amendments := make([]store.Amendment, len(keys))
		for i, key := range keys {
			if amendments[i].Key = key; remove(i) {
				amendments[i].Remove = entry(term(i), number+int64(i))
			} else {
				amendments[i].Add = entry(term(i), number+int64(i))
			}
		}
		e.must(e.b.Amend(e.Context(), e.scope, amendments))
	}
	shared, own := func(int) index.Term { return index.MaxTerm }, func(i int) index.Term { return index.Term(i + 1) }
	for _, from := range []int{0, 0, 50, 50, 20, 100} {
		for _, term := range []func(int) index.Term{shared, own} {
			amend(term, func(i int) bool { return i < from })
		}
		want := append([]string(nil), keys[from:]...)
		equal(e, "the shared term", e.indexed(index.MaxTerm), want)
		equal(e, "all terms", slices.Sorted(slices.Values(e.indexed(0))), slices.Sorted(slices.Values(slices.Concat(want, want))))
		counts, err := e.b.CountIndexed(e.Context(), e.scope.Name, []index.Term{index.MaxTerm, own(30)}, 1000)
		e.must(err)
		equal(e, "counts", counts, []int{len(want), len(e.hits(own(30)))})
		equal(e, "a term of one key", counts[1] == 1, from <= 30)
	}
}

func prefixIsText(e *env) {
	keys := []string{"\x00", "%", "'; --", "*", "*a", "?", "A", "[a]", `\`, "_", "a", "a ", "ab", "b", "{u0}", "\xff", "\xff\xff"}
	c := e.claimKeys("1", append(slices.Clone(keys), "a-only-leased")...)
	var groups []store.CommitGroup
	for i := range keys {
		groups = append(groups, write(c, i, "body"))
		groups[i].Index.Add = entry(1, 1)
	}
	e.commit(groups...)
	equal(e, "entries", e.indexed(1), keys)
	for _, prefix := range []string{"", "\x00", "%", "*", "?", "[a]", `\`, "_", "a", "\xff"} {
		equal(e, "keys after "+prefix, e.walk(prefix), slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) }))
	}
}
