package storetest

import (
	"context"
	"errors"
	"math"

	"github.com/onceflow/onceflow/internal/store"
)

// bound returns the case with a store id in its scope.
func (e *env) bound() *env {
	e.Helper()
	id, err := e.b.Bind(e.Context(), e.scope.Name, store.Nonce())
	e.must(err)
	return e.in(store.Scope{Name: e.scope.Name, StoreID: id})
}

func (e *env) fails(what string, err, want error) {
	e.Helper()
	e.check(errors.Is(err, want), "%s: got error %v, want %v", what, err, want)
}

// refuses checks that every call that checks the permit fails under a wrong one, whatever the
// shard, and writes nothing.
func (e *env) refuses(wrong store.Scope, want error) {
	e.Helper()
	ctx, w := e.Context(), e.in(wrong)
	e.fails("Verify", e.b.Verify(ctx, wrong), want)
	keys := names("k", 40)
	claim := e.newClaim(short)
	for _, key := range keys {
		e.fails("Claim", e.b.Claim(ctx, w.newClaim(long, e.group(key, "refused"))), want)
		e.check(e.token(key, "refused") == nil, "a refused claim wrote a token")
		claim.Groups = append(claim.Groups, e.group(key, "m"))
	}
	e.send(claim)
	for i, key := range keys {
		e.fails("Renew", e.b.Renew(ctx, wrong, long, []store.Leased{leased(claim, i)}), want)
		e.fails("Commit", e.b.Commit(ctx, w.newCommit(effects(claim, i, "refused"))), want)
		equal(e, "state", e.state(key, "m"), store.Claimed)
	}
	e.pass(short)
	for _, g := range e.claimKeys("m", keys...).Groups {
		e.answers(g, store.Yours)
		e.sameEntity("entity", g.Entity, store.Entity{})
	}
	e.noEffects(keys[0])
}

// fencesOff races commits with a call that deposes their scope.
func (e *env) fencesOff(change func(next *store.Scope), fence func(context.Context, store.Scope) error) {
	for round := range 5 {
		keys := names(string(rune('a'+round)), 8)
		claim, next := e.claimKeys("m", keys...), e.scope
		change(&next)
		seen := make([]int64, len(keys))
		e.race(len(keys), func(i int) error {
			if i != len(keys)/2 {
				if err := e.b.Commit(e.Context(), e.newCommit(write(claim, i, "old"))); !errors.Is(err, store.ErrDeposed) {
					return err
				}
				return nil
			}
			err := fence(e.Context(), next)
			for j := 0; j < len(keys) && err == nil; j++ {
				var entity store.Entity
				entity, err = e.b.Entity(e.Context(), e.scope.Name, keys[j])
				seen[j] = entity.Version
			}
			return err
		})
		for i, key := range keys {
			equal(e, "version, against that just after the fence", e.entity(key).Version, seen[i])
		}
		e.scope = next
	}
}

var permitCases = []testCase{
	{"the first id stays", func(e *env) {
		for _, proposed := range []uint64{math.MaxUint64, math.MaxUint64, 5} {
			id, err := e.b.Bind(e.Context(), e.scope.Name, proposed)
			e.must(err)
			equal(e, "id", id, math.MaxUint64)
		}
		g := e.in(store.Scope{Name: e.scope.Name, StoreID: math.MaxUint64})
		e.must(e.b.Verify(e.Context(), g.scope))
		c := g.claim("k", "m")
		equal(e, "lost", g.renew(long, leased(c, 0)), []bool{false})
		g.commit(write(c, 0, "state"))

		other, err := e.b.Bind(e.Context(), e.scope.Name+" ", 6)
		e.must(err)
		equal(e, "another scope's id", other, 6)
	}},

	{"racing binds agree", func(e *env) {
		ids := make([]uint64, 8)
		e.race(len(ids), func(i int) (err error) {
			ids[i], err = e.b.Bind(e.Context(), e.scope.Name, store.Nonce())
			return err
		})
		for _, id := range ids {
			equal(e, "id", id, ids[0])
		}
		e.must(e.b.Verify(e.Context(), store.Scope{Name: e.scope.Name, StoreID: ids[0]}))
	}},

	{"an unbound scope has forgotten", func(e *env) {
		wrong := store.Scope{Name: e.scope.Name, StoreID: 5, Epoch: 6}
		e.fails("SetEpoch", e.b.SetEpoch(e.Context(), wrong), store.ErrForgot)
		e.refuses(wrong, store.ErrForgot)
	}},

	{"another id has forgotten, whatever the epoch", func(e *env) {
		e = e.bound()
		wrong := store.Scope{Name: e.scope.Name, StoreID: e.scope.StoreID ^ 1}
		e.refuses(wrong, store.ErrForgot)
		wrong.Epoch = 6
		e.fails("Verify", e.b.Verify(e.Context(), wrong), store.ErrForgot)
		e.fails("Claim", e.b.Claim(e.Context(), e.in(wrong).newClaim(long, e.group("k", "m"))), store.ErrForgot)
		e.fails("SetEpoch", e.b.SetEpoch(e.Context(), wrong), store.ErrForgot)
		e.must(e.b.Verify(e.Context(), e.scope))
	}},

	{"a new epoch deposes the old", func(e *env) {
		e = e.bound()
		old := e.scope
		e.scope.Epoch = math.MaxUint64
		e.fails("Verify before SetEpoch", e.b.Verify(e.Context(), e.scope), store.ErrDeposed)
		for range 2 {
			e.must(e.b.SetEpoch(e.Context(), e.scope))
		}
		e.refuses(old, store.ErrDeposed)
		e.bound()
		e.must(e.b.Verify(e.Context(), e.scope)) // binding again keeps the epoch
		e.scope.Epoch = 1
		e.must(e.b.SetEpoch(e.Context(), e.scope)) // epochs are nonces, with no order
		e.must(e.b.Verify(e.Context(), e.scope))
	}},

	{"a zero id turns the check off", func(e *env) {
		owner := e.bound().scope
		owner.Epoch = 5
		e.must(e.b.SetEpoch(e.Context(), owner))
		e.must(e.b.Verify(e.Context(), e.scope))
		e.commit(write(e.claim("k", "m"), 0, "state"))
	}},

	{"nothing is written once SetEpoch returns", func(e *env) {
		e = e.bound()
		e.fencesOff(func(next *store.Scope) { next.Epoch = store.Nonce() }, e.b.SetEpoch)
	}},

	{"an id is replaced only if it is the one expected", func(e *env) {
		ctx, name := e.Context(), e.scope.Name
		e.fails("Rebind of an unbound scope", e.b.Rebind(ctx, name, 5, 6), store.ErrForgot)
		for range 2 {
			e.must(e.b.Rebind(ctx, name, 0, 5))
		}
		old := store.Scope{Name: name, StoreID: 5, Epoch: 9}
		e.must(e.b.SetEpoch(ctx, old))
		e.fails("Rebind of a bound scope", e.b.Rebind(ctx, name, 0, 6), store.ErrForgot)
		e.fails("Rebind of another id", e.b.Rebind(ctx, name, 4, 6), store.ErrForgot)
		e.must(e.b.Verify(ctx, old))
		for range 2 {
			e.must(e.b.Rebind(ctx, name, 5, math.MaxUint64))
		}
		e.scope = store.Scope{Name: name, StoreID: math.MaxUint64, Epoch: 9}
		e.must(e.b.Verify(ctx, e.scope))
		e.refuses(old, store.ErrForgot)
	}},

	{"findings say what to do", func(e *env) {
		findings, err := e.b.Inspect(e.Context())
		e.must(err)
		for _, f := range findings {
			e.check(f.Setting != "" && f.Risk != "" && f.Fix != "", "incomplete finding %+v", f)
		}
	}},
}
