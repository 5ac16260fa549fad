package redisstore

import (
	"context"
	"fmt"

	"github.com/onceflow/onceflow/internal/store"
)

// Bind implements store.Permits. The first shard decides, so racing callers agree.
func (b *backend) Bind(ctx context.Context, scope string, proposed uint64) (uint64, error) {
	first := b.newCall(bindScript, unchecked(scope), only(0), 2).add(pack(proposed), false)
	if err := b.run(ctx, bindScript, first); err != nil {
		return 0, err
	}
	id := first.reply.text()
	if len(id) != 8 {
		return 0, fmt.Errorf("redis bind: %w", errDamaged)
	}
	if err := b.run(ctx, bindScript, b.newCalls(bindScript, unchecked(scope), allShards&^only(0), id, true)...); err != nil {
		return 0, err
	}
	return uint64At(id, 0), nil
}

// Rebind implements store.Permits.
func (b *backend) Rebind(ctx context.Context, scope string, from, to uint64) error {
	return b.run(ctx, rebindScript, b.newCalls(rebindScript, unchecked(scope), allShards, pack(from), pack(to))...)
}

// Verify implements store.Permits.
func (b *backend) Verify(ctx context.Context, scope store.Scope) error {
	return b.run(ctx, verifyScript, b.newCalls(verifyScript, scope, allShards)...)
}

// SetEpoch implements store.Permits.
func (b *backend) SetEpoch(ctx context.Context, scope store.Scope) error {
	return b.run(ctx, epochScript, b.newCalls(epochScript, unchecked(scope.Name), allShards, packPermit(scope))...)
}

// Admit implements store.Permits. A root and a tilde name the shares.
func (b *backend) Admit(ctx context.Context, scope store.Scope) error {
	share := scope.AppendShare(nil)
	scope.Share = store.Share{}
	return b.run(ctx, admitScript, b.newCalls(admitScript, scope, allShards, share)...)
}
