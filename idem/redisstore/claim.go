package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// Claim implements store.Tokens.
func (b *backend) Claim(ctx context.Context, claim *store.Claim) error {
	describe := func(g *store.ClaimGroup) (string, int) { return g.Key, len(g.Tokens) }
	if err := errors.Join(checkBatch(claim.Groups, describe), claim.Counter.Check()); err != nil {
		return fmt.Errorf("redis claim: %w", err)
	}
	parts := split(b, claim.Groups, func(g *store.ClaimGroup) uint8 { return tokenShard(g.Key, g.Tokens[0].ID) })
	counter := startCounting(b, claim.Counter, parts)
	for _, byID := b.byID.Load(claim.Scope.Name); len(parts) > 0; byID = true {
		var found map[store.TokenID]string
		var err error
		if byID {
			if found, err = b.findByID(ctx, claim.Scope.Name, parts); err != nil {
				return err
			}
		}
		if parts, err = b.claimParts(ctx, claim, parts, counter, found); err != nil {
			return err
		}
	}
	counter.finish()
	return b.joinClaimed(ctx, claim)
}

// claimParts claims what it can. found is the answer of findByID. If that is nil, it returns the
// parts which need one.
func (b *backend) claimParts(ctx context.Context, claim *store.Claim, parts []part[store.ClaimGroup], counter *counting,
	found map[store.TokenID]string,
) (left []part[store.ClaimGroup], err error) {
	calls := make([]*call, len(parts))
	for i, p := range parts {
		calls[i] = b.claimCall(claim, p, counter, found)
	}
	if err := b.run(ctx, claimScript, calls...); err != nil {
		return nil, err
	}
	byID := false
	for i, p := range parts {
		r := calls[i].reply
		byID = byID || r.at(0).number() == 1
		if r.len() == 1 {
			left = append(left, p)
			continue
		}
		claim.Now = time.UnixMilli(r.at(2).number())
		counter.counted(p.shards, r.at(1))
		if err := answerClaim(p, r); err != nil {
			return nil, fmt.Errorf("redis claim: %w", err)
		}
	}
	if byID {
		b.byID.Store(claim.Scope.Name, true)
	} else if found != nil {
		b.byID.Delete(claim.Scope.Name)
	}
	return left, nil
}

// checkBatch refuses a batch that the scripts could not finish.
func checkBatch[G any](groups []G, describe func(*G) (key string, tokens int)) error {
	total := 0
	for i := range groups {
		key, tokens := describe(&groups[i])
		if tokens == 0 || (key == "" && tokens > 1) {
			return errors.New("a group needs a token, and a key if it has several")
		}
		total += tokens
	}
	if total > store.MaxBatch {
		return fmt.Errorf("%d tokens in one call; the limit is %d", total, store.MaxBatch)
	}
	return nil
}

// appendShape adds a group to what groupSize in packed.lua reads.
func appendShape(shape []byte, key string, tokens int) []byte {
	if key == "" {
		tokens = 0
	}
	return order.AppendUint16(shape, uint16(tokens))
}

func (b *backend) claimCall(claim *store.Claim, p part[store.ClaimGroup], counter *counting, found map[store.TokenID]string) *call {
	shape := make([]byte, 0, 2*len(p.items))
	var tokens, keys int
	for _, g := range p.items {
		tokens += len(g.item.Tokens)
		if shape = appendShape(shape, g.item.Key, len(g.item.Tokens)); g.item.Key != "" {
			keys++
		}
	}
	var keep int64
	if claim.Orphan {
		keep = max(store.Millis(claim.Retention), 1)
	}

	c := b.newCall(claimScript, claim.Scope, p.shards, 9+2*tokens+2*keys)
	c.add(appendHead(c.room(headSize), store.Claimed, claim.Fence), store.Millis(claim.Lease), keep, claim.Alone, shape, tokens, keys)
	c.add(counter.argument(c), found != nil)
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
			c.add(order.AppendUint64(order.AppendUint64(c.room(16), t.Fingerprint), uint64(t.Stamp)))
		}
	}
	if len(found) > 0 {
		at := 0
		for _, g := range p.items {
			for i := range g.item.Tokens {
				at++
				if token, ok := found[g.item.Tokens[i].ID]; ok {
					c.add(at, token)
				}
			}
		}
	}
	return c
}

func answerClaim(p part[store.ClaimGroup], r reply) error {
	now, entities, tokens, busy := r.at(2).number(), r.at(3), r.at(4), r.at(5)
	var nextEntity, nextToken, nextBusy int
	for n, placed := range p.items {
		g := placed.item
		g.Entity = store.Entity{}
		g.Busy = nextBusy < busy.len() && busy.at(nextBusy).number() == int64(n)
		if g.Busy {
			nextBusy++
			nextToken += len(g.Tokens)
			continue
		}
		leased := false
		for i := range g.Tokens {
			if err := answerToken(&g.Tokens[i], tokens.at(nextToken), now); err != nil {
				return err
			}
			nextToken++
			leased = leased || g.Tokens[i].Answer == store.Yours
		}
		if leased && g.Key != "" {
			var err error
			if g.Entity, err = parseEntity(entities.at(nextEntity)); err != nil {
				return err
			}
			nextEntity++
		}
	}
	return nil
}

// answerToken reads the answer off what the claim left in a group that is not busy.
func answerToken(t *store.ClaimToken, stored reply, now int64) error {
	t.Answer, t.Wait = store.Yours, 0
	if stored.absent() {
		t.Token = store.Token{State: store.Claimed, Stamp: t.Stamp, Fingerprint: t.Fingerprint}
		return nil
	}
	token, deadline, err := parseToken(stored.text())
	if err != nil {
		return err
	}
	t.Token = token
	switch {
	case token.Fingerprint != t.Fingerprint:
		t.Answer = store.Mismatch
	case token.State == store.Done || token.State == store.Dead:
		t.Answer = store.Finished
	case token.State == store.Released:
		t.Answer, t.Wait = store.Later, time.Duration(deadline-now)*time.Millisecond
	}
	return nil
}
