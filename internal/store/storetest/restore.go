package storetest

import (
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// record is a token that lasts an hour.
func (e *env) record(key, id string, state store.State) store.TokenRecord {
	grain := store.ExpiryGrain.Milliseconds()
	return store.TokenRecord{
		ID: store.NewTokenID(e.scope.Name, key, id), Expires: time.UnixMilli(time.Now().Add(long).UnixMilli() / grain * grain),
		Token: store.Token{State: state, Stamp: int64(store.Nonce() >> 1), Fingerprint: store.Fingerprint([]byte(id))},
	}
}

// restore writes records twice, since a repeat must change nothing.
func (e *env) restore(records ...store.Record) {
	e.Helper()
	for range 2 {
		e.must(e.b.Restore(e.Context(), e.scope, &store.Batch{Records: records}))
	}
}

func (e *env) restoreByID(tokens ...store.TokenRecord) {
	e.Helper()
	e.restore(store.Record{Tokens: tokens})
}

func (e *env) restoreParcels(parcels ...store.Parcel) {
	e.Helper()
	for range 2 {
		e.must(e.b.Restore(e.Context(), e.scope, &store.Batch{Parcels: parcels}))
	}
}

// spread is enough keys that most of their tokens' ids name other shards than they do.
var spread = names("k", 40)

var restoreCases = []testCase{
	{"a record replaces what is stored, and ends its leases", func(e *env) {
		e = e.bound()
		old := e.commit(effects(e.claim("k", "first"), 0, "old")).Groups[0]
		claim := e.claim("k", "m", "other")
		entity := store.Entity{Version: 7, Schema: 3, Number: old.Entity.Number ^ 1, Expires: e.now().Add(long), Body: []byte("new")}
		timer := store.Timer{ID: 5, Key: "k", Name: "new", Due: time.UnixMilli(5), Parking: true}
		tokens := []store.TokenRecord{e.record("k", "first", store.Dead), e.record("k", "m", store.Done)}
		tokens[1].Token.Result = []byte("result")
		e.restore(store.Record{Key: "k", Entity: &entity, Tokens: tokens, SetTimers: []store.Timer{timer}, CancelTimers: old.SetTimers})

		e.verdicts(e.newCommit(effects(claim, 0, "late")), false)
		e.sameEntity("entity", e.entity("k"), entity)
		equal(e, "keys of the numbers", []string{e.keyOf(old.Entity.Number), e.keyOf(entity.Number)}, []string{"", "k"})
		e.sameToken("first", e.token("k", "first"), tokens[0].Token)
		e.sameToken("m", e.token("k", "m"), tokens[1].Token)
		timers, err := e.b.Timers(e.Context(), e.scope.Name, e.now().Add(long), 10)
		e.must(err)
		equal(e, "timers", timers, []store.Timer{timer})

		claim = e.claim("k", "m", "next")
		e.answers(claim.Groups[0], store.Finished, store.Yours)
		e.sameEntity("claimed entity", claim.Groups[0].Entity, entity)
		e.restore(store.Record{Key: "k"})
		e.commit(write(e.claim("k", "last"), 0, "state"))
		equal(e, "version", e.entity("k").Version, 8)
	}},

	{"what has expired is absent", func(e *env) {
		old := e.commit(write(e.claim("k", "first"), 0, "old")).Groups[0].Entity
		token := e.record("k", "m", store.Done)
		token.Expires = e.now()
		e.restore(store.Record{Key: "k", Entity: &store.Entity{Version: 2, Number: old.Number, Expires: token.Expires}, Tokens: []store.TokenRecord{token}})
		e.restoreByID(token)
		e.noEffects("k")
		equal(e, "key of the number", e.keyOf(old.Number), "")
		e.answers(e.claim("k", "m").Groups[0], store.Yours)

		var brief []store.TokenRecord
		for _, key := range spread {
			token = e.record(key, "m", store.Done)
			token.Expires = e.now().Add(200 * short)
			brief = append(brief, token)
		}
		e.restoreByID(brief...)
		e.pass(200 * short)
		for _, g := range e.claimKeys("m", spread...).Groups {
			e.answers(g, store.Yours)
		}
	}},

	{"a token without a key is found under any", func(e *env) {
		e = e.bound()
		e.claimKeys("before", "a", "b") // a backend may remember that it need not look
		var tokens []store.TokenRecord
		for _, key := range spread {
			failed, waiting := e.record(key, "failed", store.Released), e.record(key, "waiting", store.Released)
			failed.Token.Attempts, failed.Token.Strikes, failed.Token.Deaths = 3, 2, 1
			waiting.NotBefore = time.Now().Add(long / 2)
			tokens = append(tokens, e.record(key, "done", store.Done), e.record(key, "reused", store.Dead), failed, waiting)
		}
		e.restoreByID(append(tokens, e.record("", "unkeyed", store.Done))...)
		e.answers(e.claim("", "unkeyed").Groups[0], store.Finished)

		counter := newCounter()
		claim := e.countedClaim(counter)
		for i, key := range spread {
			e.sameToken("read", e.token(key, "done"), tokens[4*i].Token)
			g := e.group(key, "done", "reused", "failed", "waiting", "new")
			g.Tokens[1].Fingerprint++
			claim.Groups = append(claim.Groups, g)
		}
		e.send(claim)
		e.counted("the claim", counter)
		commit := e.newCommit()
		for i, g := range claim.Groups {
			e.answers(g, store.Finished, store.Mismatch, store.Yours, store.Later, store.Yours)
			tokens[4*i+2].Token.State = store.Claimed
			e.sameToken("claimed", &g.Tokens[2].Token, tokens[4*i+2].Token)
			commit.Groups = append(commit.Groups, write(claim, i, "state"))
		}
		for _, g := range e.claimKeys("failed", spread...).Groups {
			e.check(g.Busy, "a restored token was claimed twice")
		}
		e.verdicts(commit)
		for _, id := range []string{"done", "failed", "new"} {
			for _, g := range e.claimKeys(id, spread...).Groups {
				e.answers(g, store.Finished)
				equal(e, "state", e.state(g.Key, id), store.Done)
			}
		}
	}},

	{"a token without a key never sets a stored one back", keyedAndNot(func(e *env, prefix string) {
		for _, key := range spread[:8] {
			id := key
			if prefix == "" {
				key = ""
			}
			released := func(id string, attempts uint32) store.TokenRecord {
				r := e.record(key, id, store.Released)
				r.Token.Attempts = attempts
				return r
			}
			done := e.commit(conclude(e.claim(key, id+"done"), 0, store.Done)).Groups[0].Tokens[0].Token
			e.commit(conclude(e.claim(key, id+"behind"), 0, store.Released))
			claim := e.claim(key, id+"claimed")
			e.restoreByID(released(id+"done", 9), released(id+"claimed", 9), released(id+"failed", 2), e.record(key, id+"behind", store.Done))
			e.restoreByID(e.record(key, id+"done", store.Dead), released(id+"failed", 1), released(id+"behind", 9))

			e.sameToken("the finished token", e.token(key, id+"done"), done)
			e.commit(conclude(claim, 0, store.Done))
			equal(e, "attempts", e.token(key, id+"failed").Attempts, 2)
			for _, id := range []string{id + "done", id + "behind"} {
				equal(e, "state", e.state(key, id), store.Done)
				e.answers(e.claim(key, id).Groups[0], store.Finished)
			}
		}
	})},

	{"parcels keep their nonces and times", func(e *env) {
		now := e.now()
		parcel := func(nonce uint64, shard uint8, entries int, body []byte) store.Parcel {
			return store.Parcel{ID: store.ParcelID{Nonce: nonce, Shard: shard}, Created: now.Add(-2 * long), Since: now.Add(-long), Entries: entries, Body: body}
		}
		large := slices.Repeat([]byte("L"), 5<<19)
		e.restoreParcels(parcel(1, 9, 5, []byte("replaced")), parcel(1, 3, 2, large), parcel(1<<63, 0, 1, []byte("x")))
		e.restoreParcels(parcel(1, 0, 7, []byte("replaced")))
		e.restoreParcels(parcel(1, 9, 4, []byte("c")), parcel(1, 0, 1, []byte("a")))

		swept, _, err := e.b.Sweep(e.Context(), e.scope.Name, 10, long)
		e.must(err)
		slices.SortFunc(swept, func(a, b store.Parcel) int { return int(a.ID.Shard) - int(b.ID.Shard) })
		entries, bodies := map[uint64]int{}, map[uint64]string{}
		var ids []store.ParcelID
		for _, p := range swept {
			e.check(p.Created.Equal(now.Add(-2*long)) && p.Since.Equal(now.Add(-long)), "created %v and since %v, at %v", p.Created, p.Since, now)
			entries[p.ID.Nonce] += p.Entries
			bodies[p.ID.Nonce] += string(p.Body)
			ids = append(ids, p.ID)
		}
		equal(e, "entries", entries, map[uint64]int{1: 7, 1 << 63: 1})
		equal(e, "bodies", bodies, map[uint64]string{1: "a" + string(large) + "c", 1 << 63: "x"})
		overdue, _, err := e.b.Overdue(e.Context(), e.scope.Name, long)
		e.must(err)
		equal(e, "overdue", overdue, 8)
		e.must(e.b.Clear(e.Context(), e.scope.Name, ids))
		equal(e, "entries after clearing", e.entries(), 0)
		e.restoreParcels(parcel(1, 0, 1, []byte("a")))
		equal(e, "parcels", e.parcels(), []store.Parcel{parcel(1, 0, 1, []byte("a"))})
	}},

	{"a wrong scope or a bad batch writes nothing", func(e *env) {
		e = e.bound()
		good := store.Record{Key: "k", Entity: &store.Entity{Version: 1, Number: 1}, Tokens: []store.TokenRecord{e.record("k", "m", store.Done)}}
		batch := &store.Batch{Records: []store.Record{good}, Parcels: []store.Parcel{{ID: store.ParcelID{Nonce: 1}, Entries: 1, Body: []byte("x")}}}
		e.fails("another id", e.b.Restore(e.Context(), store.Scope{Name: e.scope.Name, StoreID: e.scope.StoreID ^ 1}, batch), store.ErrForgot)
		e.fails("another epoch", e.b.Restore(e.Context(), store.Scope{Name: e.scope.Name, StoreID: e.scope.StoreID, Epoch: 1}, batch), store.ErrDeposed)
		for _, bad := range []store.Record{
			{Entity: good.Entity},
			{Key: "other", Entity: new(store.Entity)},
			{Key: "other", SetTimers: []store.Timer{{Key: "k"}}},
			{Tokens: []store.TokenRecord{e.record("", "m", store.Claimed)}},
			{Tokens: slices.Repeat(good.Tokens, store.MaxBatch)},
		} {
			batch.Records = []store.Record{good, bad}
			e.check(e.b.Restore(e.Context(), e.scope, batch) != nil, "Restore took %.200v", bad)
		}
		e.noEffects("k")
		equal(e, "state", e.state("k", "m"), 0)
	}},

	{"the largest batch is read back", func(e *env) {
		keys := names("k", store.MaxBatch-1)
		records, entities := make([]store.Record, len(keys)), make([]store.Entity, len(keys)+1)
		tokens, ids := make([]store.TokenRecord, len(keys)+1), make([]store.TokenID, len(keys)+1)
		for i, key := range keys {
			entities[i] = store.Entity{Version: 1, Number: int64(i + 1), Body: []byte(key)}
			if i < 3 {
				entities[i].Body = noise(3 << 20)
			}
			records[i] = store.Record{Key: key, Entity: &entities[i], SetTimers: []store.Timer{{ID: 1, Key: key, Due: time.UnixMilli(1)}}}
			tokens[i] = e.record(key, "m", store.Done)
			ids[i] = tokens[i].ID
		}
		e.restore(append(records, store.Record{Tokens: tokens[:len(keys)]})...)
		gotEntities, gotTokens, err := e.b.Read(e.Context(), e.scope.Name, append(keys, "absent"), ids)
		e.must(err)
		equal(e, "entities", gotEntities, entities)
		equal(e, "tokens", gotTokens, tokens)
		equal(e, "timers", e.timerCounts(), [2]int{len(keys), 0})
	}},
}
