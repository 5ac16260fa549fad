package redisstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

var _ store.Queues = (*backend)(nil)

// queueGroup has a register for each queue, since only a scan could find them otherwise.
const queueGroup = "queues"

// CommitQueued implements store.Queues. The parcels lie in the token's shard, so that one script
// writes both. A key's last position lies in the key's shard, and is taken first.
func (b *backend) CommitQueued(ctx context.Context, _ store.Tx, commit *store.Commit, msgs []store.Queued) error {
	if err := b.noteQueues(ctx, msgs); err != nil {
		return err
	}
	positions, now, err := b.takePositions(ctx, msgs)
	if err != nil {
		return err
	}
	label := order.AppendUint32(appendMillis(appendMillis(nil, now), now), 1)
	return b.commit(ctx, commit, func(c *call) {
		for i := range msgs {
			m := &msgs[i]
			root, nonce := b.root(c.shards.first(), m.Scope), string(pack(m.Nonce))
			c.addCommand("HSET", root+parcelLetter, []any{nonce, m.Body(positions[m]), nonce + "m", label})
			c.addCommand("ZADD", root+orderLetter, []any{0, nonce})
			c.addCommand("ZADD", root+createdLetter, []any{now, nonce})
			c.addCommand("ZADD", root+dueLetter, []any{now, nonce})
		}
	})
}

// noteQueues gives the messages' queues their registers, once in the life of the backend.
func (b *backend) noteQueues(ctx context.Context, msgs []store.Queued) error {
	for _, m := range msgs {
		if _, noted := b.queues.Load(m.Scope); !noted {
			if _, err := b.Swap(ctx, queueGroup, m.Scope, nil, []byte{1}); err != nil {
				return err
			}
			b.queues.Store(m.Scope, true)
		}
	}
	return nil
}

// takePositions returns the positions of the messages that have a key, and the store's time.
func (b *backend) takePositions(ctx context.Context, msgs []store.Queued) (positions map[*store.Queued]int64, now int64, err error) {
	parts := split(b, msgs, func(m *store.Queued) uint8 { return keyShard(m.Entry.Key) })
	calls := make([]*call, len(parts))
	for i := range parts {
		p := &parts[i]
		calls[i] = b.newCall(positionScript, unchecked(p.items[0].item.Scope), p.shards, 1+len(p.items)).add(store.Millis(store.PositionRetention))
		p.items = slices.DeleteFunc(p.items, func(m placed[store.Queued]) bool { return m.item.Entry.Key == "" })
		for _, m := range p.items {
			key := m.item.PositionKey()
			calls[i].add(b.root(m.shard, m.item.Scope) + positionLetter + string(key[:]))
		}
	}
	if err := b.run(ctx, positionScript, calls...); err != nil {
		return nil, 0, err
	}
	positions = map[*store.Queued]int64{}
	for i, p := range parts {
		now = max(now, calls[i].reply.at(0).number())
		for j, m := range p.items {
			positions[m.item] = calls[i].reply.at(1).at(j).number()
		}
	}
	return positions, now, nil
}

// ParcelIDs implements store.Queues.
func (b *backend) ParcelIDs(ctx context.Context, scope string) (ids []store.ParcelID, _ error) {
	calls := b.newCalls(noncesScript, unchecked(scope), allShards)
	if err := b.run(ctx, noncesScript, calls...); err != nil {
		return nil, err
	}
	for _, c := range calls {
		for i, shard := range c.shards.all() {
			for list, j := c.reply.at(i), 0; j < list.len(); j++ {
				nonce := list.at(j).text()
				if len(nonce) != 8 {
					return nil, fmt.Errorf("redis nonces: %w", errDamaged)
				}
				ids = append(ids, store.ParcelID{Nonce: uint64At(nonce, 0), Shard: shard})
			}
		}
	}
	return ids, nil
}

// ReadParcels implements store.Outbox.
func (b *backend) ReadParcels(ctx context.Context, scope string, ids []store.ParcelID) (parcels []store.Parcel, now time.Time, err error) {
	parts := split(b, ids, parcelShard)
	calls := make([]*call, len(parts))
	for i, p := range parts {
		var nonces [shardCount][]byte
		for _, id := range p.items {
			nonces[id.shard] = order.AppendUint64(nonces[id.shard], id.item.Nonce)
		}
		calls[i] = b.newCall(pickScript, unchecked(scope), p.shards, 1+p.shards.len()).add(store.MaxSweepBytes)
		for _, shard := range p.shards.all() {
			calls[i].add(nonces[shard])
		}
	}
	if err := b.run(ctx, pickScript, calls...); err != nil {
		return nil, now, err
	}
	for _, c := range calls {
		now = later(now, c.reply.at(0))
		for i, shard := range c.shards.all() {
			if parcels, err = appendParcels(parcels, shard, c.reply.at(1).at(i)); err != nil {
				return nil, now, fmt.Errorf("redis pick: %w", err)
			}
		}
	}
	return parcels, now, nil
}

// QueueScopes implements store.Queues.
func (b *backend) QueueScopes(ctx context.Context) ([]string, error) {
	queues, _, err := b.Registers(ctx, queueGroup)
	return slices.Sorted(maps.Keys(queues)), err
}
