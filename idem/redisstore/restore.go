package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// restoring is what one call of restore.lua writes.
type restoring struct {
	shards                shardSet
	tokens, keys, parcels []any
	timers                []placed[store.Record]
}

// Restore implements store.Records.
func (b *backend) Restore(ctx context.Context, scope store.Scope, batch *store.Batch) error {
	if err := batch.Check(); err != nil {
		return fmt.Errorf("redis restore: %w", err)
	}
	var parts [shardCount]restoring
	byShard := b.byShard.Load()
	in := func(shard uint8) *restoring {
		p := &parts[0]
		if byShard {
			p = &parts[shard]
		}
		p.shards |= only(shard)
		return p
	}

	var lookUntil int64
	format2 := writesFormat2(scope)
	for i := range batch.Records {
		r := &batch.Records[i]
		for j := range r.Tokens {
			t := &r.Tokens[j]
			shard := tokenShard(r.Key, t.ID)
			p := in(shard)
			p.tokens = append(p.tokens, b.stems[shard]+tokenLetter+string(t.ID[:]), restoredToken(t), t.Expires.UnixMilli(), r.Key == "",
				format2 && packable(&t.Token, time.Until(t.Expires)))
			if r.Key == "" {
				lookUntil = max(lookUntil, t.Expires.UnixMilli())
			}
		}
		if r.Key == "" {
			continue
		}
		var entity []byte
		if r.Entity != nil {
			entity = appendEntity(nil, withoutCore(*r.Entity), format2)
		}
		shard := keyShard(r.Key)
		p := in(shard)
		p.keys = append(p.keys, b.root(shard, scope.Name), r.Key, entity)
		p.timers = append(p.timers, placed[store.Record]{r, shard})
	}
	for _, parcel := range batch.Parcels {
		p := in(parcel.ID.Shard)
		p.parcels = append(p.parcels, b.root(parcel.ID.Shard, scope.Name), pack(parcel.ID.Nonce),
			parcel.Created.UnixMilli(), parcel.Since.UnixMilli(), parcel.Entries, parcel.Body)
	}
	batch.Upgraded = lookUntil > 0 || format2 && len(batch.Records) > 0
	if lookUntil > 0 {
		for _, shard := range allShards.all() {
			in(shard)
		}
	}

	var calls []*call
	for i := range parts {
		if parts[i].shards != 0 {
			calls = append(calls, b.restoreCall(scope, &parts[i], lookUntil))
		}
	}
	return b.run(ctx, restoreScript, calls...)
}

func (b *backend) restoreCall(scope store.Scope, p *restoring, lookUntil int64) *call {
	c := b.newCall(restoreScript, scope, p.shards, 4+len(p.tokens)+len(p.keys)+len(p.parcels))
	c.add(lookUntil, len(p.keys)/3, len(p.tokens)/5, len(p.parcels)/6).add(p.keys...).add(p.tokens...).add(p.parcels...)
	var timers timerChanges
	for _, r := range p.timers {
		if r.item.Entity != nil {
			core{}.addTo(c, r.shard, r.item.Key)
		}
		for i := range r.item.SetTimers {
			timers.set(c, r.shard, &r.item.SetTimers[i])
		}
		for i := range r.item.CancelTimers {
			timers.cancel(c, r.shard, &r.item.CancelTimers[i])
		}
	}
	timers.addTo(c)
	return c
}

// restoredToken has no fence, so that no commit takes it for its own success.
func restoredToken(r *store.TokenRecord) []byte {
	token := appendToken(nil, 0, &store.CommitToken{Token: r.Token})
	if r.Token.State == store.Released && !r.NotBefore.IsZero() {
		token = appendMillis(token[:openTokenSize-8], r.NotBefore.UnixMilli())
	}
	return token
}

// Read implements store.Records.
func (b *backend) Read(ctx context.Context, scope string, keys []string, ids []store.TokenID) ([]store.Entity, []store.TokenRecord, error) {
	stored := make([]value, len(keys))
	for i, key := range keys {
		stored[i] = value{shard: keyShard(key), name: b.root(keyShard(key), scope) + entityLetter + key}
	}
	err := b.readAll(ctx, valuesScript, scope, stored)
	entities := make([]store.Entity, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		if stored[i].text != "" {
			entities[i], err = b.wholeEntity(ctx, scope, keys[i], stored[i].text)
		}
	}
	if err == nil {
		stored, err = b.readByID(ctx, scope, ids)
	}
	tokens := make([]store.TokenRecord, len(ids))
	for i := 0; i < len(ids) && err == nil; i++ {
		if stored[i].text != "" {
			tokens[i], _, err = stored[i].tokenRecord()
		}
	}
	return entities, tokens, err
}
