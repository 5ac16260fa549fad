package storetest

import (
	"fmt"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

var entityCases = []testCase{
	{"is found by key and by number", func(e *env) {
		keys := names("k", 40)
		claim, commit := e.claimKeys("m", keys...), e.newCommit()
		for i, key := range keys {
			commit.Groups = append(commit.Groups, write(claim, i, key))
		}
		for _, g := range e.verdicts(commit).Groups {
			e.sameEntity("entity", e.entity(g.Key), *g.Entity)
			equal(e, "key", e.keyOf(g.Entity.Number), g.Key)
		}
		e.sameEntity("absent", e.entity("absent"), store.Entity{})
		equal(e, "key of an unknown number", e.keyOf(12345), "")
	}},

	{"a claim loads what the last commit wrote", func(e *env) {
		var want store.Entity
		for i, body := range []string{"first", "", "third"} {
			c := e.claim("k", "m"+body)
			e.sameEntity("loaded", c.Groups[0].Entity, want)
			g := write(c, 0, body)
			g.Entity.Version += int64(i) // a group of several messages may raise it by several
			if g.Entity.Schema = uint32(i); body == "" {
				g.Entity.Body = nil
			}
			e.commit(g)
			want = *g.Entity
			equal(e, "key", e.keyOf(want.Number), "k")
		}
	}},

	{"nil leaves it as it is", func(e *env) {
		e.commit(conclude(e.claim("k", "a"), 0, store.Done))
		e.noEffects("k")
		g := write(e.claim("k", "b"), 0, "state")
		g.Entity.Expires = e.now().Add(long)
		e.commit(g)
		e.commit(conclude(e.claim("k", "c"), 0, store.Done))
		e.sameEntity("entity", e.entity("k"), *g.Entity)
	}},

	{"outlives its tokens", func(e *env) {
		c := e.newCommit(write(e.claim("k", "m"), 0, "state"))
		c.Retention = short
		e.verdicts(c)
		e.pass(short)
		e.sameEntity("entity", e.entity("k"), *c.Groups[0].Entity)
	}},

	{"its tokens outlive it, however many they are", func(e *env) {
		ids := names("m", 12)
		var commits []*store.Commit
		for _, id := range ids {
			commits = append(commits, e.commit(write(e.claim("k", id), 0, "state")))
		}
		last := write(e.claim("k", "last"), 0, "gone")
		last.Entity.Expires = time.UnixMilli(1)
		e.commit(last)
		e.commit(write(e.claim("k", "reborn"), 0, "reborn"))
		for i, id := range ids {
			e.answers(e.claim("k", id).Groups[0], store.Finished)
			e.sameToken(id, e.token("k", id), e.verdicts(commits[i]).Groups[0].Tokens[0].Token)
		}
	}},

	{"any version and schema are kept", func(e *env) {
		for i, version := range []int64{254, 255, 256, 1 << 62} {
			g := write(e.claim("k", fmt.Sprint(version)), 0, "state")
			g.Entity.Version, g.Entity.Schema = version, []uint32{0, 1 << 31, 1<<32 - 1, 64}[i]
			e.commit(g)
			e.sameEntity("entity", e.entity("k"), *g.Entity)
		}
		e.commit(write(e.claim("k", "last"), 0, "state"))
	}},

	{"its body is never taken for a token", func(e *env) {
		id := store.NewTokenID(e.scope.Name, "k", "next")
		for size := range 48 {
			e.commit(write(e.claim("k", fmt.Sprint(size)), 0, string(id[:])+strings.Repeat("\x7f", size)))
			e.check(e.token("k", "next") == nil, "found with %d bytes after it", size)
		}
	}},

	{"a token that has expired beside it can be used again", func(e *env) {
		c := e.newCommit(write(e.claim("k", "m"), 0, "first"))
		c.Retention = short
		e.verdicts(c)
		e.pass(short)
		again := e.commit(write(e.claim("k", "m"), 0, "second"))
		e.sameToken("the second", e.token("k", "m"), again.Groups[0].Tokens[0].Token)
		e.verdicts(c, false)
	}},

	{"expires with its number", func(e *env) {
		for key, after := range map[string]time.Duration{"soon": 20 * short, "already": -long} {
			e.commit(write(e.claim(key, "a"), 0, "lasting"))
			g := write(e.claim(key, "b"), 0, "expiring")
			g.Entity.Expires = e.now().Add(after)
			e.commit(g)
			e.pass(max(after, 0))
			e.sameEntity("expired", e.entity(key), store.Entity{})
			equal(e, "key of the expired number", e.keyOf(g.Entity.Number), "")

			c := e.claim(key, "c")
			e.sameEntity("loaded", c.Groups[0].Entity, store.Entity{})
			reborn := write(c, 0, "reborn")
			e.commit(reborn)
			e.sameEntity("reborn", e.entity(key), *reborn.Entity)
			equal(e, "key of the new number", e.keyOf(reborn.Entity.Number), key)
			equal(e, "key of the old number", e.keyOf(g.Entity.Number), "")
		}
	}},

	{"an expiry can be lifted", func(e *env) { e.moveExpiry(time.Time{}) }},
	{"an expiry can be put off", func(e *env) { e.moveExpiry(e.now().Add(long)) }},

	{"one that expires under a claim is written all the same", func(e *env) {
		c := e.claimExpiring()
		e.eventually("the entity to expire", func() bool { return e.entity(c.Groups[0].Key).Version == 0 })
		g := write(c, 0, "late")
		e.verdicts(e.newCommit(g), true)
		e.sameEntity("entity", e.entity(g.Key), *g.Entity)
		equal(e, "key", e.keyOf(g.Entity.Number), g.Key)
	}},
}

// claimExpiring claims a key whose entity is about to expire. A slow machine may
// miss it, so it tries longer lives.
func (e *env) claimExpiring() *store.Claim {
	for life := 200 * short; ; life *= 2 {
		if c := e.claimWithLife(life); c.Groups[0].Entity.Version != 0 {
			return c
		}
	}
}

func (e *env) claimWithLife(life time.Duration) *store.Claim {
	e.check(life < patience, "no entity lived long enough")
	g := write(e.claim(life.String(), "a"), 0, "expiring")
	g.Entity.Expires = e.now().Add(life)
	e.commit(g)
	return e.claim(life.String(), "b")
}

func (e *env) moveExpiry(to time.Time) {
	for life := 200 * short; ; life *= 2 {
		claim := e.claimWithLife(life)
		c := e.newCommit(write(claim, 0, "saved"))
		g := &c.Groups[0]
		g.Entity.Expires = to
		e.must(e.b.Commit(e.Context(), c))
		if g.Version != 0 && g.Committed {
			e.pass(life)
			e.sameEntity("entity", e.entity(g.Key), *g.Entity)
			equal(e, "key", e.keyOf(g.Entity.Number), g.Key)
			return
		}
	}
}
