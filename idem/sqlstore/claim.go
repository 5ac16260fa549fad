package sqlstore

import (
	"context"
	"math"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// Claim implements store.Tokens. It need not be synced: if a crash undoes it, its
// commit finds no fence and writes nothing. Only a count that vouches for a finished token must be.
func (b *backend) Claim(ctx context.Context, c *store.Claim) error {
	offered := 0
	for i := range c.Groups {
		offered += len(c.Groups[i].Tokens)
	}
	b.purge(ctx, offered, busyStep)

	var rows *batch
	err := hasten(ctx, b.server, lazy, c.Scope, func(s session) error {
		rows = newBatch(c.Scope, offered)
		rows.bodies = true
		if offered > 0 {
			rows.count.Counter = c.Counter
		}
		for i := range c.Groups {
			g := &c.Groups[i]
			rows.addKey(g.Key)
			for j := range g.Tokens {
				rows.addToken(g.Tokens[j].ID)
			}
		}
		if err := rows.lock(ctx, s); err != nil {
			return err
		}
		c.Now = time.UnixMilli(rows.now)
		for i := range c.Groups {
			rows.claim(c, &c.Groups[i])
		}
		return rows.save(ctx, s)
	})
	if err == nil {
		rows.count.report()
	}
	return failed(ctx, "claim", err)
}

// busy is the answer that makes a whole group Busy.
const busy store.Answer = 0

// answer is the table on store.ClaimGroup.
func (t *tokenRow) answer(fence, fingerprint uint64, now int64) store.Answer {
	switch {
	case !t.live(now):
		return store.Yours
	case t.Fingerprint != fingerprint:
		return store.Mismatch
	case t.final():
		return store.Finished
	case t.State == store.Claimed && t.fence != fence && t.deadline > now:
		return busy
	case t.State == store.Released && t.fence == fence:
		return busy
	case t.State == store.Released && t.deadline > now:
		return store.Later
	}
	return store.Yours
}

// claim answers one group. It changes no row until it knows that all can be had.
func (b *batch) claim(c *store.Claim, g *store.ClaimGroup) {
	g.Busy, g.Entity = false, store.Entity{}
	wanted := false
	for i := range g.Tokens {
		ask := &g.Tokens[i]
		ask.Answer = b.byID[ask.ID].answer(c.Fence, ask.Fingerprint, b.now)
		g.Busy = g.Busy || ask.Answer == busy
		wanted = wanted || ask.Answer == store.Yours
	}
	e := b.byKey[g.Key]
	if wanted && e != nil && e.fence != int64(c.Fence) && e.deadline > b.now {
		g.Busy = true
	}
	if g.Busy {
		return
	}

	deadline, retention := b.now+store.Millis(c.Lease), store.Millis(c.Retention)
	for i := range g.Tokens {
		ask := &g.Tokens[i]
		t := b.byID[ask.ID]
		ask.Wait = 0
		switch ask.Answer {
		case store.Yours:
			t.take(c, ask, b.now)
			t.setDeadline(deadline, retention, b.now)
		case store.Later:
			ask.Wait = time.Duration(t.deadline-b.now) * time.Millisecond
		case store.Finished, store.Mismatch:
			b.witnessed = b.witnessed || t.final()
		}
		ask.Token = t.Token
	}
	if wanted && e != nil {
		if e.versionAt(b.now) != e.version {
			e.put(&store.Entity{})
		}
		e.lease(c.Fence, deadline, retention, b.now)
		g.Entity = e.entity()
	}
}

// take puts a token under the claim's fence.
func (t *tokenRow) take(c *store.Claim, ask *store.ClaimToken, now int64) {
	switch {
	case t.claimedBy(c.Fence, now):
		return
	case !t.live(now):
		t.Token = store.Token{Stamp: ask.Stamp, Fingerprint: ask.Fingerprint}
	case t.State == store.Claimed:
		if t.Strikes < math.MaxUint8 {
			t.Strikes++
		}
		if t.alone && t.Deaths < math.MaxUint8 {
			t.Deaths++
		}
	}
	t.State, t.fence, t.alone, t.refused = store.Claimed, c.Fence, c.Alone, false
}

// lease gives the key to a fence. A row that could be purged is kept as long as
// the claim's tokens, since the lease would go with it.
func (e *entityRow) lease(fence uint64, deadline, retention, now int64) {
	e.fence, e.deadline, e.changed = int64(fence), deadline, true
	if e.version == 0 || e.expires != 0 {
		e.keepUntil(max(e.expires, deadline+retention), now)
	}
}

// Renew implements store.Tokens.
func (b *backend) Renew(ctx context.Context, scope store.Scope, lease time.Duration, leased []store.Leased) error {
	return failed(ctx, "renew", transact(ctx, b.server, lazy, scope, func(s session) error {
		rows := newBatch(scope, len(leased))
		for _, h := range leased {
			rows.addKey(h.Key)
			for _, id := range h.Tokens {
				rows.addToken(id)
			}
		}
		if err := rows.lock(ctx, s); err != nil {
			return err
		}
		for i := range leased {
			leased[i].Lost = !rows.renew(&leased[i], rows.now+store.Millis(lease))
		}
		return rows.save(ctx, s)
	}))
}

func (b *batch) renew(h *store.Leased, deadline int64) bool {
	e := b.byKey[h.Key]
	if e != nil && e.fence != int64(h.Fence) {
		return false
	}
	for _, id := range h.Tokens {
		if !b.byID[id].claimedBy(h.Fence, b.now) {
			return false
		}
	}
	var retention int64
	for _, id := range h.Tokens {
		t := b.byID[id]
		retention = t.expires - t.deadline
		t.setDeadline(deadline, retention, b.now)
	}
	if e != nil {
		e.lease(h.Fence, deadline, retention, b.now)
	}
	return true
}

// Forgive implements store.Tokens.
func (b *backend) Forgive(ctx context.Context, scope string, leased []store.Leased) error {
	return b.call(ctx, "forgive", lazy, func(s session) error {
		rows := newBatch(store.Scope{Name: scope}, len(leased))
		for _, h := range leased {
			for _, id := range h.Tokens {
				rows.addToken(id)
			}
		}
		if err := rows.lock(ctx, s); err != nil {
			return err
		}
		for _, t := range rows.tokens {
			if t.live(rows.now) && (t.State == store.Claimed || t.State == store.Released) {
				t.Strikes, t.Deaths, t.changed = 0, 0, true
			}
		}
		return rows.save(ctx, s)
	})
}
