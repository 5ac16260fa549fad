package redisstore

import (
	"context"
	"time"
)

// Registers implements store.Registers.
func (b *backend) Registers(ctx context.Context, group string, names ...string) (map[string][]byte, time.Time, error) {
	c := b.newKeyCall(registersScript, keyShard(group), registerLetter+group)
	for _, name := range names {
		c.add(name)
	}
	if err := b.run(ctx, registersScript, c); err != nil {
		return nil, time.Time{}, err
	}
	found := c.reply.at(1)
	values := make(map[string][]byte, found.len()/2)
	for i := 0; i < found.len(); i += 2 {
		values[found.at(i).text()] = []byte(found.at(i + 1).text())
	}
	return values, time.UnixMilli(c.reply.at(0).number()), nil
}

// Swap implements store.Registers.
func (b *backend) Swap(ctx context.Context, group, name string, prev, next []byte) (bool, error) {
	c := b.newKeyCall(swapScript, keyShard(group), registerLetter+group).add(name, prev, next)
	if err := b.run(ctx, swapScript, c); err != nil {
		return false, err
	}
	return c.reply.number() == 1, nil
}
