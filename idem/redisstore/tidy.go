package redisstore

import (
	"context"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

var _ store.Tidier = (*backend)(nil)

const (
	// passesARetention weighs the memory that expired tokens hold against the time to look for them.
	passesARetention = 8
	// tidyFor bounds one call of Tidy. Each of its scripts takes a few milliseconds.
	tidyFor = 200 * time.Millisecond
)

// Tidy implements store.Tidier. Redis 7.0 cannot expire part of a value.
func (b *backend) Tidy(ctx context.Context, scope string, retention time.Duration) error {
	for began, shards := time.Now(), allShards; shards != 0 && time.Since(began) < tidyFor; {
		calls := b.newCalls(tidyScript, unchecked(scope), shards, store.Millis(retention/passesARetention))
		if err := b.run(ctx, tidyScript, calls...); err != nil {
			return err
		}
		for _, c := range calls {
			if c.reply.number() == 0 {
				shards &^= c.shards
			}
		}
	}
	return nil
}
