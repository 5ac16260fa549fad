package redisstore

import (
	"context"

	"github.com/onceflow/onceflow/internal/store"
)

// A keyed message's token lies in its key's shard. One that is restored without its key can lie
// only where its id says, like the token of a message that has none.
//
// Restore then gives every shard of the scope the key byIDLetter, which expires with the last such
// token. While that exists, claim.lua takes no keyed group until its caller has looked for the
// tokens by their ids. What was found counts if the key's shard has nothing, or if it alone is
// final. It is never moved, since no script can reach both shards of a cluster.

// findByID returns those tokens of the keyed groups that lie in other shards than their keys.
// The map is not nil.
func (b *backend) findByID(ctx context.Context, scope string, parts []part[store.ClaimGroup]) (map[store.TokenID]string, error) {
	var ids []store.TokenID
	for _, p := range parts {
		for _, g := range p.items {
			for i := range g.item.Tokens {
				if id := g.item.Tokens[i].ID; idShard(id) != g.shard {
					ids = append(ids, id)
				}
			}
		}
	}
	values, err := b.readByID(ctx, scope, ids)
	found := map[store.TokenID]string{}
	for i, v := range values {
		if v.text != "" {
			found[ids[i]] = v.text
		}
	}
	return found, err
}

func (b *backend) readByID(ctx context.Context, scope string, ids []store.TokenID) ([]value, error) {
	values := make([]value, len(ids))
	for i, id := range ids {
		values[i] = value{shard: idShard(id), name: b.stems[idShard(id)] + tokenLetter + string(id[:])}
	}
	return values, b.readAll(ctx, byIDScript, scope, values)
}
