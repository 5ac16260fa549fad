package redisstore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// maxOverdue is where Overdue stops counting.
const maxOverdue = 100_000

// sizes returns the size of a sorted set in each shard, and the store's time.
func (b *backend) sizes(ctx context.Context, scope, letter string, dueOnly bool) (counts [shardCount]int, now time.Time, err error) {
	calls := b.newCalls(sizesScript, unchecked(scope), allShards, letter, dueOnly)
	if err := b.run(ctx, sizesScript, calls...); err != nil {
		return counts, now, err
	}
	for _, c := range calls {
		now = later(now, c.reply.at(0))
		for i, shard := range c.shards.all() {
			counts[shard] = int(c.reply.at(1).at(i).number())
		}
	}
	return counts, now, nil
}

func later(t time.Time, millis reply) time.Time {
	if u := time.UnixMilli(millis.number()); u.After(t) {
		return u
	}
	return t
}

// Sweep implements store.Outbox. It counts first, to share the limit among the
// shards. So the usual sweep, which finds nothing, writes nothing.
func (b *backend) Sweep(ctx context.Context, scope string, limit int, hold time.Duration) ([]store.Parcel, time.Time, error) {
	due, now, err := b.sizes(ctx, scope, dueLetter, true)
	if err != nil {
		return nil, time.Time{}, err
	}
	quotas, shards := share(limit, due)
	if shards == 0 {
		return nil, now, nil
	}
	calls := b.newCalls(sweepScript, unchecked(scope), shards, store.Millis(hold), store.MaxSweepBytes)
	for _, c := range calls {
		for _, shard := range c.shards.all() {
			c.add(quotas[shard])
		}
	}
	if err := b.run(ctx, sweepScript, calls...); err != nil {
		return nil, time.Time{}, err
	}
	var parcels []store.Parcel
	for _, c := range calls {
		now = later(now, c.reply.at(0))
		for i, shard := range c.shards.all() {
			if parcels, err = appendParcels(parcels, shard, c.reply.at(1).at(i)); err != nil {
				return nil, time.Time{}, fmt.Errorf("redis sweep: %w", err)
			}
		}
	}
	return parcels, now, nil
}

// share deals limit out to the shards that want some, starting anywhere so that
// none is always last.
func share(limit int, want [shardCount]int) (quotas [shardCount]int, shards shardSet) {
	for shard, idle := uint8(rand.N(shardCount)), 0; limit > 0 && idle < shardCount; shard = (shard + 1) % shardCount {
		if idle++; quotas[shard] < want[shard] {
			quotas[shard]++
			shards |= only(shard)
			limit, idle = limit-1, 0
		}
	}
	return quotas, shards
}

func appendParcels(parcels []store.Parcel, shard uint8, list reply) ([]store.Parcel, error) {
	for i := 0; i < list.len(); i += 3 {
		nonce, label := list.at(i).text(), list.at(i+1).text()
		if len(nonce) != 8 || len(label) != labelSize {
			return nil, errDamaged
		}
		parcels = append(parcels, store.Parcel{
			ID:      store.ParcelID{Nonce: uint64At(nonce, 0), Shard: shard},
			Created: time.UnixMilli(millisAt(label, 0)),
			Since:   time.UnixMilli(millisAt(label, 8)),
			Entries: int(uint32At(label, 16)),
			Body:    bytesOrNil(list.at(i + 2).text()),
		})
	}
	return parcels, nil
}

// Parcels implements store.Outbox. The order is by shard, then by nonce.
func (b *backend) Parcels(ctx context.Context, scope string, after store.ParcelID, limit int) ([]store.Parcel, time.Time, error) {
	counts, now, err := b.sizes(ctx, scope, dueLetter, false)
	if err != nil {
		return nil, time.Time{}, err
	}
	var parcels []store.Parcel
	room := store.MaxSweepBytes
	for ; after.Shard < shardCount && len(parcels) < limit && room > 0; after = (store.ParcelID{Shard: after.Shard + 1}) {
		if counts[after.Shard] == 0 {
			continue
		}
		had := len(parcels)
		c := b.newCall(parcelsScript, unchecked(scope), only(after.Shard), 3).add(pack(after.Nonce), limit-had, room)
		if err := b.run(ctx, parcelsScript, c); err != nil {
			return nil, time.Time{}, err
		}
		if parcels, err = appendParcels(parcels, after.Shard, c.reply); err != nil {
			return nil, time.Time{}, fmt.Errorf("redis parcels: %w", err)
		}
		for _, p := range parcels[had:] {
			room -= len(p.Body)
		}
	}
	return parcels, now, nil
}

func parcelShard(id *store.ParcelID) uint8 { return id.Shard % shardCount }

// Requeue implements store.Outbox.
func (b *backend) Requeue(ctx context.Context, scope string, p store.Parcel, wait time.Duration) error {
	c := b.newCall(requeueScript, unchecked(scope), only(parcelShard(&p.ID)), 5)
	return b.run(ctx, requeueScript, c.add(pack(p.ID.Nonce), p.Since.UnixMilli(), p.Entries, p.Body, store.Millis(wait)))
}

// Clear implements store.Outbox.
func (b *backend) Clear(ctx context.Context, scope string, ids []store.ParcelID) error {
	parts := split(b, ids, parcelShard)
	calls := make([]*call, len(parts))
	for i, p := range parts {
		var nonces, fields [shardCount][]any
		for _, id := range p.items {
			nonce := string(pack(id.item.Nonce))
			nonces[id.shard] = append(nonces[id.shard], nonce)
			fields[id.shard] = append(fields[id.shard], nonce, nonce+"m")
		}
		c := b.newCall(clearScript, unchecked(scope), p.shards, 12*p.shards.len()+5*len(p.items))
		for _, shard := range p.shards.all() {
			for _, letter := range [...]string{dueLetter, createdLetter, orderLetter} {
				c.addCommand("ZREM", c.roots[shard]+letter, nonces[shard])
			}
			c.addCommand("HDEL", c.roots[shard]+parcelLetter, fields[shard])
		}
		calls[i] = c
	}
	return b.run(ctx, clearScript, calls...)
}

// Overdue implements store.Outbox.
func (b *backend) Overdue(ctx context.Context, scope string, age time.Duration) (entries int, oldest time.Duration, err error) {
	calls := b.newCalls(overdueScript, unchecked(scope), allShards, store.Millis(age), maxOverdue)
	if err := b.run(ctx, overdueScript, calls...); err != nil {
		return 0, 0, err
	}
	for _, c := range calls {
		entries += int(c.reply.at(0).number())
		oldest = max(oldest, time.Duration(c.reply.at(1).number())*time.Millisecond)
	}
	return entries, oldest, nil
}
