package engine

import (
	"sync"

	"github.com/onceflow/onceflow/internal/core/scheduler"
)

// What scheduler.Commit.Recycle has emptied waits here for the next messages.
var (
	spareTurns      spare[scheduler.Turn]
	spareDeliveries spare[scheduler.Delivery]
)

type spare[T any] struct{ pool sync.Pool }

func (s *spare[T]) keep(v *T) { s.pool.Put(v) }

func (s *spare[T]) take() *T {
	if v, ok := s.pool.Get().(*T); ok {
		return v
	}
	return new(T)
}
