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
	if err := checkBatch(claim.Groups, func(g *store.ClaimGroup) (string, int) { return g.Key, len(g.Tokens) }); err != nil {
		return fmt.Errorf("redis claim: %w", err)
	}
	parts := split(b, claim.Groups, func(g *store.ClaimGroup) uint8 { return tokenShard(g.Key, g.Tokens[0].ID) })
	calls := make([]*call, len(parts))
	for i, p := range parts {
		calls[i] = b.claimCall(claim, p)
	}
	if err := b.run(ctx, claimScript, calls...); err != nil {
		return err
	}
	for i, p := range parts {
		claim.Now = time.UnixMilli(calls[i].reply.at(0).number())
		if err := answerClaim(p, calls[i].reply); err != nil {
			return fmt.Errorf("redis claim: %w", err)
		}
	}
	return nil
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

func (b *backend) claimCall(claim *store.Claim, p part[store.ClaimGroup]) *call {
	shape := make([]byte, 0, 2*len(p.items))
	var tokens, keys int
	for _, g := range p.items {
		tokens += len(g.item.Tokens)
		count := 0
		if g.item.Key != "" {
			count = len(g.item.Tokens)
			keys++
		}
		shape = order.AppendUint16(shape, uint16(count))
	}
	var keep int64
	if claim.Orphan {
		keep = max(millis(claim.Retention), 1)
	}

	c := b.newCall(claimScript, claim.Scope, p.shards, 7+2*tokens+2*keys)
	c.add(appendHead(c.room(headSize), store.Claimed, claim.Fence), millis(claim.Lease), keep, claim.Alone, shape, tokens, keys)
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
	return c
}

func answerClaim(p part[store.ClaimGroup], r reply) error {
	now, entities, tokens, busy := r.at(0).number(), r.at(1), r.at(2), r.at(3)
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
