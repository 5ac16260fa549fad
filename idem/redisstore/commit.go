package redisstore

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/onceflow/onceflow/internal/store"
)

// Commit implements store.Tokens.
//
// The script writes all of its groups or none, which keeps it short and lets it
// take the parcel in one piece. When it writes none, what it found tells which
// groups are repeats and which have lost a lease, and the others go again.
func (b *backend) Commit(ctx context.Context, commit *store.Commit) error {
	return b.commit(ctx, commit, func(*call) {})
}

// commit lets addCommands add to what each script runs if it writes its groups.
func (b *backend) commit(ctx context.Context, commit *store.Commit, addCommands func(*call)) (err error) {
	if err := checkCommit(commit); err != nil {
		return fmt.Errorf("redis commit: %w", err)
	}
	parts := split(b, commit.Groups, func(g *store.CommitGroup) uint8 { return tokenShard(g.Key, g.Tokens[0].ID) })
	for i := range commit.Groups {
		commit.Groups[i].Committed, commit.Groups[i].Parcel = false, store.ParcelID{}
	}
	cores := b.splitCores(commit)
	defer func() { cores.end(&b.long, err != nil) }()
	counter := startCounting(b, commit.Counter, parts)
	for len(parts) > 0 {
		calls := make([]*call, len(parts))
		for i, p := range parts {
			calls[i] = b.commitCall(commit, p, counter)
			cores.addTo(calls[i], p.items)
			addCommands(calls[i])
		}
		if err := b.run(ctx, commitScript, calls...); err != nil {
			return err
		}
		var again []part[store.CommitGroup]
		var refusals []*call
		for i, p := range parts {
			counter.counted(p.shards, calls[i].reply.at(0))
			sound, lost, err := judge(commit.Nonce, p, calls[i].reply.at(1).text())
			if err != nil {
				return fmt.Errorf("redis commit: %w", err)
			}
			if sound.items != nil {
				again = append(again, sound)
			}
			if lost.items != nil {
				refusals = append(refusals, b.refuseCall(commit, lost))
			}
		}
		if err := b.run(ctx, refuseScript, refusals...); err != nil {
			return err
		}
		parts = again
	}
	counter.finish()
	return nil
}

func checkCommit(commit *store.Commit) error {
	if err := commit.Counter.Check(); err != nil {
		return err
	}
	for i := range commit.Groups {
		g := &commit.Groups[i]
		for j := range g.Tokens {
			if s := g.Tokens[j].Token.State; s != store.Released && s != store.Done && s != store.Dead {
				return fmt.Errorf("a token cannot be committed in state %d", s)
			}
		}
		for _, timers := range [...][]store.Timer{g.SetTimers, g.CancelTimers} {
			for _, t := range timers {
				if g.Key == "" || t.Key != g.Key || len(t.Name) > math.MaxUint8 {
					return fmt.Errorf("timer %d needs its group's key and a name of at most 255 bytes", t.ID)
				}
			}
		}
	}
	return checkBatch(commit.Groups, func(g *store.CommitGroup) (string, int) { return g.Key, len(g.Tokens) })
}

func (b *backend) commitCall(commit *store.Commit, p part[store.CommitGroup], counter *counting) *call {
	var tokens, keys, entries, size int
	shape, format2 := make([]byte, 0, 2*len(p.items)), writesFormat2(commit.Scope)
	for _, g := range p.items {
		tokens += len(g.item.Tokens)
		if shape = appendShape(shape, g.item.Key, len(g.item.Tokens)); g.item.Key != "" {
			keys++
		}
		if g.item.Entries > 0 {
			entries += g.item.Entries
			size += len(g.item.Outbox)
		}
	}
	body := make([]byte, 0, size)
	for _, g := range p.items {
		if g.item.Entries > 0 {
			body = append(body, g.item.Outbox...)
		}
	}

	c := b.newCall(commitScript, commit.Scope, p.shards, 11+2*tokens+3*keys)
	c.add(expectedHeads(p, tokens, keys), max(store.Millis(commit.Retention), 1), tokens, keys)
	c.add(entries, c.roots[p.shards.first()], pack(commit.Nonce), body, store.Millis(commit.Lease), counter.argument(c), shape)
	for _, g := range p.items {
		for i := range g.item.Tokens {
			c.addToken(b.stems[g.shard], &g.item.Tokens[i].ID)
		}
	}
	for _, letter := range [...]string{leaseLetter, entityLetter} {
		for _, g := range p.items {
			if g.item.Key != "" {
				c.addKeyed(g.shard, letter, g.item.Key)
			}
		}
	}
	for _, g := range p.items {
		for i := range g.item.Tokens {
			t := &g.item.Tokens[i]
			if room := c.room(openTokenSize + len(t.Token.Result)); format2 && packable(&t.Token, commit.Retention) {
				c.add(appendToPack(room, g.item.Fence, &t.Token))
			} else {
				c.add(appendToken(room, g.item.Fence, t))
			}
		}
	}
	var timers timerChanges
	for _, g := range p.items {
		switch {
		case g.item.Key == "":
			continue
		case g.item.Entity == nil:
			c.add("")
		default:
			c.add(appendEntity(c.room(entitySize+len(g.item.Entity.Body)), g.item.Entity, format2))
		}
		for i := range g.item.SetTimers {
			timers.set(c, g.shard, &g.item.SetTimers[i])
		}
		for i := range g.item.CancelTimers {
			timers.cancel(c, g.shard, &g.item.CancelTimers[i])
		}
	}
	timers.addTo(c)
	addIndexChanges(c, p.items)
	return c
}

// expectedHeads is how the tokens, then the leases, then the entities must begin.
func expectedHeads(p part[store.CommitGroup], tokens, keys int) []byte {
	heads := make([]byte, 0, headSize*(tokens+2*keys))
	for _, g := range p.items {
		for range g.item.Tokens {
			heads = appendHead(heads, store.Claimed, g.item.Fence)
		}
	}
	for _, g := range p.items {
		if g.item.Key != "" {
			heads = appendHead(heads, store.Claimed, g.item.Fence)
		}
	}
	for _, g := range p.items {
		if g.item.Key != "" {
			heads = order.AppendUint64(heads, uint64(g.item.Version))
		}
	}
	return heads
}

// judge marks the groups that are committed, given the script's answer. Of the
// others it returns those that can still be committed and those that cannot.
func judge(nonce uint64, p part[store.CommitGroup], found string) (sound, lost part[store.CommitGroup], err error) {
	committed := func(g *store.CommitGroup) {
		g.Committed = true
		if g.Entries > 0 {
			g.Parcel = store.ParcelID{Nonce: nonce, Shard: p.shards.first()}
		}
	}
	var tokens, keys int
	for _, g := range p.items {
		if found == "" {
			committed(g.item)
		}
		tokens += len(g.item.Tokens)
		if g.item.Key != "" {
			keys++
		}
	}
	if found == "" {
		return sound, lost, nil
	}
	if len(found) != headSize*(tokens+keys)+8*keys {
		return sound, lost, errDamaged
	}

	heads := slices.Collect(slices.Chunk([]byte(found[:headSize*(tokens+keys)]), headSize))
	tokenHeads, leaseHeads, versions := heads[:tokens], heads[tokens:], found[headSize*(tokens+keys):]
	// A call's one parcel is in the first of its shards. Parts keep their shards
	// when groups drop out, so that a repeat names the same parcel.
	sound.shards, lost.shards = p.shards, p.shards
	for _, placed := range p.items {
		g := placed.item
		claim := appendHead(nil, store.Claimed, g.Fence)
		leased, repeat := true, false
		for _, head := range tokenHeads[:len(g.Tokens)] {
			leased = leased && slices.Equal(head, claim)
			repeat = repeat || committedUnder(head, g.Fence)
		}
		tokenHeads = tokenHeads[len(g.Tokens):]
		if g.Key != "" {
			version := int64(uint64At(versions, 0))
			if leased = leased && slices.Equal(leaseHeads[0], claim); leased && version == 0 {
				g.Version = 0 // it has expired; under the lease nobody else has written it
			}
			leased = leased && version == g.Version
			leaseHeads, versions = leaseHeads[1:], versions[8:]
		}
		switch {
		case repeat:
			committed(g)
		case leased:
			sound.items = append(sound.items, placed)
		default:
			lost.items = append(lost.items, placed)
		}
	}
	return sound, lost, nil
}

// committedUnder allows for a packed token, which has only the last three bytes of its fence. A
// restored one has none.
func committedUnder(head []byte, fence uint64) bool {
	state, stored := store.State(head[0]), order.Uint64(head[1:])
	if state.Final() && stored != 0 && stored == fence&(1<<24-1) {
		return true
	}
	return stored == fence && (state == store.Released || state.Final())
}

func (b *backend) refuseCall(commit *store.Commit, p part[store.CommitGroup]) *call {
	c := b.newCall(refuseScript, commit.Scope, p.shards, 1+4*len(p.items)).add(max(store.Millis(commit.Retention), 1))
	for _, g := range p.items {
		claim := appendHead(nil, store.Claimed, g.item.Fence)
		for i := range g.item.Tokens {
			c.addToken(b.stems[g.shard], &g.item.Tokens[i].ID)
			c.add(claim)
		}
		if g.item.Key != "" {
			c.addKeyed(g.shard, leaseLetter, g.item.Key)
			c.add(claim)
		}
	}
	return c
}
