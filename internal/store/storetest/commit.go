package storetest

import (
	"fmt"

	"github.com/onceflow/onceflow/internal/store"
)

var commitCases = []testCase{
	{"stores everything and ends the lease", func(e *env) {
		g := effects(e.claim("k", "done", "dead", "released"), 0, "state")
		g.Tokens[1].Token.State, g.Tokens[2].Token.State = store.Dead, store.Released
		e.commit(g)
		for i, id := range []string{"done", "dead", "released"} {
			e.sameToken(id, e.token("k", id), g.Tokens[i].Token)
		}
		e.sameEntity("entity", e.entity("k"), *g.Entity)
		equal(e, "outbox entries", e.entries(), 1)
		equal(e, "timers", e.timerCounts(), [2]int{1, 0})
		e.answers(e.claim("k", "next").Groups[0], store.Yours)
	}},

	{"an expired claim that nobody took is committed", keyedAndNot(func(e *env, key string) {
		e.commit(conclude(e.abandon(key, "m"), 0, store.Done))
		equal(e, "state", e.state(key, "m"), store.Done)
	})},

	{"a repeat writes nothing", func(e *env) {
		for _, state := range []store.State{store.Done, store.Dead, store.Released} {
			key := fmt.Sprint("k", state)
			g := effects(e.claim(key, "a"), 0, "first")
			g.Tokens[0].Token.State = state
			c := e.commit(g)
			parcel := c.Groups[0].Parcel
			e.must(e.b.Clear(e.Context(), e.scope.Name, []store.ParcelID{parcel}))
			e.must(e.b.ClearTimers(e.Context(), e.scope.Name, g.SetTimers))
			e.commit(write(e.claim(key, "b"), 0, "second"))
			e.claim(key, "c")

			equal(e, "parcel", e.verdicts(c).Groups[0].Parcel, parcel)
			equal(e, "entity", string(e.entity(key).Body), "second")
			equal(e, "outbox entries", e.entries(), 0)
			equal(e, "timers", e.timerCounts(), [2]int{})
			e.busy(e.claim(key, "d"))
		}
	}},

	{"one committed token shows a repeat", func(e *env) {
		g := write(e.claim("k", "released", "done"), 0, "state")
		g.Tokens[0].Token.State = store.Released
		c := e.commit(g)
		next := e.claim("k", "released")
		e.verdicts(c, true)
		e.commit(write(next, 0, "next"))
	}},

	{"a repeated release counts once", keyedAndNot(func(e *env, key string) {
		g := conclude(e.claim(key, "m"), 0, store.Released)
		g.Tokens[0].Token.Attempts++
		c := e.verdicts(e.commit(g), true)
		next := e.claim(key, "m")
		equal(e, "attempts", next.Groups[0].Tokens[0].Token.Attempts, 1)
		e.verdicts(c, false)
		e.commit(conclude(next, 0, store.Done))
	})},

	{"a stale fence is refused", keyedAndNot(func(e *env, key string) {
		stale := conclude(e.abandon(key, "m"), 0, store.Dead)
		stale.Outbox, stale.Entries = []byte("stale"), 1
		fresh := e.claim(key, "m")
		c := e.verdicts(e.newCommit(stale), false)
		e.busy(e.claim(key, "m"))
		e.commit(conclude(fresh, 0, store.Done))
		e.verdicts(c, false)
		equal(e, "state", e.state(key, "m"), store.Done)
		e.noEffects("k")
	})},

	{"a fence that ends like the winner's is refused", keyedAndNot(func(e *env, key string) {
		stale := conclude(e.abandon(key, "m"), 0, store.Done)
		fresh := e.newClaim(long, e.group(key, "m"))
		fresh.Fence = stale.Fence ^ 1<<63
		e.commit(conclude(e.send(fresh), 0, store.Done))
		e.verdicts(e.newCommit(stale), false)
	})},

	{"a lost key releases the tokens as they stand", func(e *env) {
		e.abandon("k", "a")
		stale := e.abandon("k", "a", "b")
		fresh := e.claim("k", "c")
		g := effects(stale, 0, "stale")
		g.Tokens[1].Token.State, g.Tokens[1].Token.Attempts, g.Tokens[1].Wait = store.Released, 9, long
		c := e.newCommit(g)
		for range 2 {
			e.verdicts(c, false)
			e.noEffects("k")
			for i, id := range []string{"a", "b"} {
				want := stale.Groups[0].Tokens[i].Token
				want.State = store.Released
				e.sameToken(id, e.token("k", id), want)
			}
		}
		e.commit(write(fresh, 0, "fresh"))
		again := e.claim("k", "a", "b").Groups[0]
		e.answers(again, store.Yours, store.Yours)
		equal(e, "strikes", again.Tokens[0].Token.Strikes, 1)
	}},

	{"one lost token refuses the group", func(e *env) {
		stale := e.abandon("k", "a", "b")
		e.commit(conclude(e.claim("k", "b"), 0, store.Done))
		e.verdicts(e.newCommit(effects(stale, 0, "stale")), false)
		e.noEffects("k")
		equal(e, "state of a", e.state("k", "a"), store.Released)
		equal(e, "state of b", e.state("k", "b"), store.Done)
	}},

	{"an unclaimed token is refused", keyedAndNot(func(e *env, key string) {
		g := conclude(e.claim(key, "m"), 0, store.Done)
		g.Tokens[0].ID = store.NewTokenID(e.scope.Name, key, "unclaimed")
		e.verdicts(e.newCommit(g), false)
		e.check(e.token(key, "unclaimed") == nil, "a refused commit made a token")
	})},

	{"another version is refused and frees the key", func(e *env) {
		e.commit(write(e.claim("k", "m"), 0, "first"))
		e.commit(write(e.claim("k", "n"), 0, "second"))
		for _, version := range []int64{0, 1, 3} {
			for _, writes := range []bool{true, false} {
				c := e.claim("k", "o")
				e.answers(c.Groups[0], store.Yours)
				g := effects(c, 0, "wrong")
				if g.Version = version; !writes {
					g.Entity = nil
				}
				e.verdicts(e.verdicts(e.newCommit(g), false), false)
			}
		}
		equal(e, "entity", string(e.entity("k").Body), "second")
		equal(e, "outbox entries", e.entries(), 0)
	}},

	{"a batch with mixed verdicts", func(e *env) {
		keys := names("k", 40)
		claim := e.newClaim(short)
		for i, key := range keys {
			if i%4 == 2 { // a version can be wrong only for an entity that is there
				e.commit(write(e.claim(key, "first"), 0, "first"))
			}
			claim.Groups = append(claim.Groups, e.group(key, "m"))
		}
		e.send(claim)
		e.pass(short)
		c, want := e.newCommit(), []bool{}
		for i, key := range keys {
			g := effects(claim, i, "<"+key+">")
			switch i % 4 {
			case 0:
				e.claim(key, "m")
			case 2:
				g.Version = 5
			}
			c.Groups, want = append(c.Groups, g), append(want, i%2 == 1)
		}
		for range 2 {
			e.verdicts(c, want...)
			e.parcelsMatch(c)
			equal(e, "timers", e.timerCounts(), [2]int{len(keys) / 2, 0})
		}
		for i, key := range keys {
			equal(e, "state of "+key, e.state(key, "m"), []store.State{store.Claimed, store.Done, store.Released, store.Done}[i%4])
			equal(e, "version of "+key, e.entity(key).Version, min(int64(i%4), 1))
		}
	}},

	{"a batch from several claims", func(e *env) {
		e.commit(write(e.claim("a", "m"), 0, "a"), conclude(e.claim("", "m"), 0, store.Dead), write(e.claim("b", "m", "n"), 0, "b"))
		equal(e, "states", []store.State{e.state("a", "m"), e.state("", "m"), e.state("b", "n")}, []store.State{store.Done, store.Dead, store.Done})
	}},

	{"a full batch of keys", func(e *env) {
		e.fullBatch(func() (groups []store.ClaimGroup) {
			for _, key := range names("k", store.MaxBatch) {
				groups = append(groups, e.group(key, "m"))
			}
			return groups
		})
	}},

	{"a full batch without keys", func(e *env) {
		e.fullBatch(func() (groups []store.ClaimGroup) {
			for _, id := range names("m", store.MaxBatch) {
				groups = append(groups, e.group("", id))
			}
			return groups
		})
	}},

	{"a full batch of one key", func(e *env) {
		e.fullBatch(func() []store.ClaimGroup { return []store.ClaimGroup{e.group("k", names("m", store.MaxBatch)...)} })
	}},
}

// fullBatch takes a batch through a claim, a takeover, a renewal, a commit and
// their repeats.
func (e *env) fullBatch(batch func() []store.ClaimGroup) {
	all := func(c *store.Claim, want store.Answer) {
		e.Helper()
		for _, g := range c.Groups {
			for _, t := range g.Tokens {
				e.check(!g.Busy && t.Answer == want, "group %q: busy %v, answer %d, want %d", g.Key, g.Busy, t.Answer, want)
			}
		}
	}
	all(e.send(e.newClaim(short, batch()...)), store.Yours)
	e.pass(short)
	claim := e.send(e.newClaim(long, batch()...))
	all(claim, store.Yours)
	commit := e.newCommit()
	var leases []store.Leased
	for i, g := range claim.Groups {
		leases = append(leases, leased(claim, i))
		if g.Key == "" {
			commit.Groups = append(commit.Groups, conclude(claim, i, store.Done))
		} else {
			commit.Groups = append(commit.Groups, effects(claim, i, g.Key))
		}
	}
	e.must(e.b.Forgive(e.Context(), e.scope.Name, leases))
	for _, lost := range e.renew(long, leases...) {
		e.check(!lost, "a lease is lost")
	}
	e.verdicts(e.verdicts(commit))
	e.parcelsMatch(commit)
	all(e.send(e.newClaim(long, batch()...)), store.Finished)
}
