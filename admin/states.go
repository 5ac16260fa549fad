package admin

import (
	"context"
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/core/catalog"
)

func (c *Consumer) readStates(ctx context.Context, s *Status) error {
	counts, err := c.counter.Count(ctx, c.catalog(), time.Now())
	switch s.States, s.StatesAsOf = counts.States, counts.AsOf; {
	case counts.Missing == nil:
	case !errors.Is(counts.Missing, catalog.ErrTooMany):
		s.note("uncounted", "Not all states are counted: %v.", counts.Missing)
	case c.binding.Index == nil:
		s.note("uncounted", "The store is too large to count entities by state without Config.Index.")
	default:
		s.note("uncounted", "Some states are not counted until a worker has audited the index.")
	}
	if err != nil || c.binding.Index == nil {
		return err
	}
	plan, err := c.catalog().Complete(ctx)
	if err == nil && plan == nil {
		s.note("index_incomplete", "The index is not complete, so `onceflow keys` reads every entity. "+
			"A worker completes it once all that run have the same Config.Index; on Redis that needs +scan.")
	}
	return err
}
