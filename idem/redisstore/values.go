package redisstore

import (
	"context"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// value is a string in Redis.
type value struct {
	shard uint8
	name  string

	text    string // empty if it is absent
	expires int64  // negative for never
}

// readAll fills in the values.
func (b *backend) readAll(ctx context.Context, s *script, scope string, values []value) error {
	return b.readEach(ctx, s, scope, values, func(to *value, read value) error {
		*to = read
		return nil
	})
}

// readEach visits each value with a copy that is filled in, in no order. It reads a bounded number
// of bytes at a time, with valuesScript, anyValuesScript or byIDScript.
func (b *backend) readEach(ctx context.Context, s *script, scope string, values []value, visit func(*value, value) error) error {
	parts := split(b, values, func(v *value) uint8 { return v.shard })
	for len(parts) > 0 {
		calls := make([]*call, len(parts))
		for i, p := range parts {
			calls[i] = b.newCall(s, unchecked(scope), p.shards, 1+len(p.items)).add(store.MaxSweepBytes / len(parts))
			for _, v := range p.items {
				calls[i].add(v.item.name)
			}
		}
		if err := b.run(ctx, s, calls...); err != nil {
			return err
		}
		var left []part[value]
		for i, p := range parts {
			r := calls[i].reply
			for j, v := range p.items[:r.len()/2] {
				if err := visit(v.item, value{v.shard, v.item.name, r.at(2 * j).text(), r.at(2*j + 1).number()}); err != nil {
					return err
				}
			}
			if rest := p.items[r.len()/2:]; len(rest) > 0 {
				left = append(left, part[value]{p.shards, rest})
			}
		}
		parts = left
	}
	return nil
}

// abandonedFor is how long beyond its lease the record of a claim lasts, if the claim itself has no
// expiry. It is a consumer's default retention.
const abandonedFor = 7 * 24 * time.Hour

// tokenRecord is store.NewTokenRecord for a value that is not absent.
func (v *value) tokenRecord() (r store.TokenRecord, ok bool, err error) {
	token, deadline, err := parseToken(v.text)
	if err != nil {
		return r, false, err
	}
	expires := time.UnixMilli(v.expires)
	if v.expires < 0 {
		expires = time.UnixMilli(deadline).Add(abandonedFor)
	}
	r, ok = store.NewTokenRecord(store.TokenID([]byte(v.name[len(v.name)-len(r.ID):])), token, time.UnixMilli(deadline), expires)
	return r, ok, nil
}
