package sqlstore

import (
	"context"

	"github.com/onceflow/onceflow/internal/store"
)

// verdict is what a commit finds of one group.
type verdict uint8

const (
	accepted verdict = iota // every fence and the version are as claimed
	repeated                // an earlier call wrote the group
	refused
)

// Commit implements store.Tokens.
func (b *backend) Commit(ctx context.Context, c *store.Commit) error {
	var rows *batch
	err := hasten(ctx, b.server, durable, c.Scope, func(s session) (err error) {
		if rows, err = lockCommit(ctx, s, c); err != nil {
			return err
		}
		rows.commit(c)
		return rows.save(ctx, s)
	})
	if err == nil {
		rows.count.report()
	}
	return failed(ctx, "commit", err)
}

// lockCommit locks the rows that c is about.
func lockCommit(ctx context.Context, s session, c *store.Commit) (*batch, error) {
	rows := newBatch(c.Scope, len(c.Groups))
	if len(c.Groups) > 0 {
		rows.count.Counter = c.Counter
	}
	for i := range c.Groups {
		g := &c.Groups[i]
		rows.addKey(g.Key)
		for j := range g.Tokens {
			rows.addToken(g.Tokens[j].ID)
		}
	}
	return rows, rows.lock(ctx, s)
}

// judge is the rule on store.CommitGroup.
func (b *batch) judge(g *store.CommitGroup) verdict {
	v := accepted
	for i := range g.Tokens {
		t := b.byID[g.Tokens[i].ID]
		if t.found && t.fence == g.Fence && t.State != store.Claimed && !t.refused {
			b.witnessed = true
			return repeated
		}
		if !t.claimedBy(g.Fence, b.now) {
			v = refused
		}
	}
	if e := b.byKey[g.Key]; e != nil && (e.fence != int64(g.Fence) || e.version != g.Version) {
		return refused
	}
	return v
}

// commit answers every group, and gathers the entries of those that it accepts
// into one parcel.
func (b *batch) commit(c *store.Commit) {
	size := 0
	for i := range c.Groups {
		size += len(c.Groups[i].Outbox)
	}
	parcel := store.Parcel{ID: store.ParcelID{Nonce: c.Nonce}, Body: make([]byte, 0, size)}
	for i := range c.Groups {
		g := &c.Groups[i]
		v := b.judge(g)
		report(c, g, v)
		b.needsLocks = b.needsLocks || v != accepted
		switch v {
		case accepted:
			b.accept(g, store.Millis(c.Retention))
			if g.Entries > 0 {
				parcel.Entries += g.Entries
				parcel.Body = append(parcel.Body, g.Outbox...)
			}
		case refused:
			b.refuse(g, store.Millis(c.Retention))
		case repeated:
		}
	}
	if parcel.Entries > 0 {
		b.parts = split(parcel, b.now, b.now, b.now+store.Millis(c.Lease))
	}
}

// report fills in a group's answers.
func report(c *store.Commit, g *store.CommitGroup, v verdict) {
	g.Committed, g.Parcel = v != refused, store.ParcelID{}
	if g.Committed && g.Entries > 0 {
		g.Parcel.Nonce = c.Nonce
	}
}

func (b *batch) accept(g *store.CommitGroup, retention int64) {
	for i := range g.Tokens {
		next := &g.Tokens[i]
		t := b.byID[next.ID]
		t.Token, t.alone = next.Token, false
		if t.State != store.Done {
			t.Result = nil
		}
		deadline := b.now
		if t.State == store.Released {
			deadline += store.Millis(next.Wait)
		}
		t.setDeadline(deadline, retention, b.now)
	}
	if e := b.byKey[g.Key]; e != nil {
		if g.Entity != nil {
			e.put(g.Entity)
		}
		e.release(b.now)
	}
	b.setTimers = append(b.setTimers, g.SetTimers...)
	b.cancelTimers = append(b.cancelTimers, g.CancelTimers...)
	b.changeIndex(g.Key, &g.Index)
}

// refuse releases what the group's fence has still leased. The tokens keep the fence,
// which stops a stray repeat of their claim, and are marked, so that a repeat of
// this commit does not take them for its own success.
func (b *batch) refuse(g *store.CommitGroup, retention int64) {
	for i := range g.Tokens {
		if t := b.byID[g.Tokens[i].ID]; t.claimedBy(g.Fence, b.now) {
			t.State, t.alone, t.refused = store.Released, false, true
			t.setDeadline(b.now, retention, b.now)
		}
	}
	if e := b.byKey[g.Key]; e != nil && e.fence == int64(g.Fence) {
		e.release(b.now)
	}
}

// put replaces the entity.
func (e *entityRow) put(next *store.Entity) {
	e.moved = e.moved || e.number != next.Number
	e.version, e.schema, e.number, e.expires = next.Version, int64(next.Schema), next.Number, 0
	if !next.Expires.IsZero() {
		e.expires = max(next.Expires.UnixMilli(), 1)
	}
	e.body, e.newBody, e.changed = nil, blob(next.Body), true
}

// release ends the key's lease. A row with no entity is left for the next purge.
func (e *entityRow) release(now int64) {
	e.fence, e.deadline = 0, 0
	if e.version == 0 {
		e.keepUntil(now, now)
	} else {
		e.keepUntil(e.expires, now)
	}
}
