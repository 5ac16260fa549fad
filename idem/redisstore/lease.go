package redisstore

import (
	"context"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

func leasedShard(h *store.Leased) uint8 {
	if len(h.Tokens) == 0 {
		return keyShard(h.Key)
	}
	return tokenShard(h.Key, h.Tokens[0])
}

// Renew implements store.Tokens.
func (b *backend) Renew(ctx context.Context, scope store.Scope, lease time.Duration, leased []store.Leased) error {
	parts := split(b, leased, leasedShard)
	calls := make([]*call, len(parts))
	for i, p := range parts {
		c := b.newCall(renewScript, scope, p.shards, 1+4*len(p.items)).add(store.Millis(lease))
		for _, h := range p.items {
			c.add(appendHead(c.room(headSize), store.Claimed, h.item.Fence))
			if h.item.Key == "" {
				c.add(len(h.item.Tokens))
			} else {
				c.add(len(h.item.Tokens)+1).addKeyed(h.shard, leaseLetter, h.item.Key)
			}
			for j := range h.item.Tokens {
				c.addToken(b.stems[h.shard], &h.item.Tokens[j])
			}
		}
		calls[i] = c
	}
	if err := b.run(ctx, renewScript, calls...); err != nil {
		return err
	}
	for i := range leased {
		leased[i].Lost = false
	}
	for i, p := range parts {
		for j := range calls[i].reply.len() {
			p.items[calls[i].reply.at(j).number()].item.Lost = true
		}
	}
	return nil
}

// Forgive implements store.Tokens.
func (b *backend) Forgive(ctx context.Context, scope string, leased []store.Leased) error {
	parts := split(b, leased, leasedShard)
	calls := make([]*call, len(parts))
	for i, p := range parts {
		calls[i] = b.newCall(forgiveScript, unchecked(scope), p.shards, len(p.items))
		for _, h := range p.items {
			for j := range h.item.Tokens {
				calls[i].addToken(b.stems[h.shard], &h.item.Tokens[j])
			}
		}
	}
	return b.run(ctx, forgiveScript, calls...)
}
