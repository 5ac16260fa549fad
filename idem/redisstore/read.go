package redisstore

import (
	"context"
	"fmt"

	"github.com/onceflow/onceflow/internal/store"
)

// Token implements store.Tokens.
func (b *backend) Token(ctx context.Context, scope, key string, id store.TokenID) (*store.Token, error) {
	shard := tokenShard(key, id)
	c := b.newCall(peekScript, unchecked(scope), only(shard), 2)
	if c.addToken(b.stems[shard], &id); key == "" {
		c.add("")
	} else {
		c.addKeyed(shard, entityLetter, key)
	}
	if err := b.run(ctx, peekScript, c); err != nil {
		return nil, err
	}
	stored := c.reply.at(0).text()
	if byID := !c.reply.at(1).absent(); byID && !isFinal(stored) && idShard(id) != shard {
		found, err := b.readByID(ctx, scope, []store.TokenID{id})
		if err != nil {
			return nil, err
		}
		if stored == "" || isFinal(found[0].text) {
			stored = found[0].text
		}
	}
	if stored == "" {
		return nil, nil
	}
	token, _, err := parseToken(stored)
	if err != nil {
		return nil, fmt.Errorf("redis token: %w", err)
	}
	return &token, nil
}

// Entity implements store.Entities.
func (b *backend) Entity(ctx context.Context, scope, key string) (store.Entity, error) {
	entity, err := b.storedEntity(ctx, scope, key)
	if err == nil {
		_, err = b.joinCore(ctx, scope, key, &entity)
	}
	return entity, err
}

// wholeEntity is parseEntity with the whole body. The entity may turn out to be gone.
func (b *backend) wholeEntity(ctx context.Context, scope, key, stored string) (store.Entity, error) {
	entity, err := parseEntity(reply{stored})
	if err == nil {
		_, err = b.joinCore(ctx, scope, key, &entity)
	}
	return entity, err
}

// storedEntity may return a stub.
func (b *backend) storedEntity(ctx context.Context, scope, key string) (store.Entity, error) {
	shard := keyShard(key)
	c := b.newCall(getScript, unchecked(scope), only(shard), 1)
	c.addKeyed(shard, entityLetter, key)
	if err := b.run(ctx, getScript, c); err != nil {
		return store.Entity{}, err
	}
	entity, err := parseEntity(c.reply.at(0))
	if err != nil {
		return store.Entity{}, fmt.Errorf("redis entity: %w", err)
	}
	return entity, nil
}

// KeyOf implements store.Entities. A number is kept in its entity's shard, which
// the number does not tell, so every shard is asked.
func (b *backend) KeyOf(ctx context.Context, scope string, number int64) (string, error) {
	calls := b.newCalls(keyOfScript, unchecked(scope), allShards, pack(uint64(number)))
	if err := b.run(ctx, keyOfScript, calls...); err != nil {
		return "", err
	}
	for _, c := range calls {
		if key := c.reply.text(); key != "" {
			return key, nil
		}
	}
	return "", nil
}
