package catalog

import (
	"context"
	"maps"
	"sync"
	"time"
)

// skimRate is how many entities a second a Counter reads of one consumer, at most.
const skimRate = 500

// Counter counts for a caller that asks again and again, as an open web page does. It answers
// with its last counts for a second for each skimRate entities that those took. The zero Counter
// is ready, and safe for concurrent use.
type Counter struct {
	mu   sync.Mutex
	last map[string]counted // by consumer
}

type counted struct {
	Counts
	at time.Time
}

// Count is Catalog.Count, or an earlier result with its AsOf set.
func (c *Counter) Count(ctx context.Context, of Catalog, now time.Time) (Counts, error) {
	c.mu.Lock()
	last, known := c.last[of.Consumer]
	c.mu.Unlock()
	if rest := time.Duration(last.skimmed/skimRate) * time.Second; known && rest > 0 && now.Sub(last.at) < rest {
		if last.AsOf.IsZero() {
			last.AsOf = last.at.UTC()
		}
		last.States = maps.Clone(last.States)
		return last.Counts, nil
	}
	counts, err := of.Count(ctx)
	if err != nil {
		return counts, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		c.last = map[string]counted{}
	}
	c.last[of.Consumer] = counted{counts, now}
	counts.States = maps.Clone(counts.States)
	return counts, nil
}
