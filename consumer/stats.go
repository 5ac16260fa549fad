package consumer

import (
	"context"
	"time"

	"github.com/onceflow/onceflow/internal/core/engine"
)

// Stats describes a consumer as a whole, across all its workers.
type Stats struct {
	Backlog     int           // messages that have not been delivered yet
	Unsettled   int           // messages being handled or waiting for a retry
	Timers      int           // timers that are set
	ParkedKeys  int           // entities with parked events
	Overdue     int           // outbox entries still unpublished a lease after their commit
	OutboxAge   time.Duration // of the oldest overdue entry
	DeadLetters int
	Lost        int // about how many messages the stream has ever lost before they were handled
	// RolledBack says that the store has gone back in time, and nothing is handled. Mended is when
	// that was last put right or accepted, or zero.
	RolledBack bool
	Mended     time.Time
	// Stuck is the handlers without a timeout that have run for three leases, and Abandoned those that
	// have ignored a timeout and are still running.
	Stuck, Abandoned int
	Throttled        int // messages that workers hold back for a rate or a breaker
	OpenBreakers     int
}

// Stats asks NATS and the store how the consumer stands. It works without Run,
// once some worker has run.
func (c *Consumer) Stats(ctx context.Context) (Stats, error) {
	stats, err := engine.Of(c).Stats(ctx)
	return Stats(stats), err
}
