package producing

import (
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// Stats is how a producer stands, across all its processes.
type Stats struct {
	Backlog int
	Oldest  time.Duration
	// Relay is zero if none has ever run.
	Relay    registry.Relay
	Relaying bool
	Now      time.Time // by the store's clock
}

// ReadStats asks the store how a producer stands.
func ReadStats(ctx context.Context, b store.Backend, producer string) (s Stats, err error) {
	relays, now, err := registry.Relays(ctx, b, producer)
	if err != nil {
		return s, err
	}
	s.Relay, s.Now = relays[producer], now
	s.Relaying = s.Relay.Until.After(now)
	if s.Backlog, s.Oldest, err = b.Overdue(ctx, Scope(producer), 0); err != nil {
		return s, fmt.Errorf("count the producer's messages: %w", err)
	}
	return s, nil
}
