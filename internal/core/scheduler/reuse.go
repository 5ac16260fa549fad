package scheduler

import (
	"sync"

	"github.com/onceflow/onceflow/internal/core/handling"
)

// Turns and deliveries are half of what a worker would allocate, so those whose lives were
// uneventful are used again. After anything else, something may still refer to them: a renewal,
// a batch of rows, or a goroutine that a failed handler has left behind.
var (
	spareTurns      = sync.Pool{New: func() any { return new(Turn) }}
	spareDeliveries = sync.Pool{New: func() any { return new(Delivery) }}
)

// NewDelivery returns a zero Delivery.
func NewDelivery() *Delivery { return spareDeliveries.Get().(*Delivery) }

// uneventful reports whether each message of a committed turn was done at its first run, and
// nothing else has had to do with the turn.
func (t *Turn) uneventful() bool {
	for i := range t.items {
		if it := &t.items[i]; it.result.Outcome != handling.Done || it.runs != 1 {
			return false
		}
	}
	return !t.renewed && t.Cause == nil && !t.HasRows()
}

// Recycle is called after Committed, once its actions are carried out. The commit's turns and
// their deliveries must not be touched again. It can be called beside other calls of the scheduler.
func (c *Commit) Recycle() {
	for _, t := range c.Turns {
		if t.spent {
			for i := range t.items {
				d := t.items[i].Delivery
				*d = Delivery{}
				spareDeliveries.Put(d)
			}
			clear(t.items)
			*t = Turn{items: t.items[:0]}
			spareTurns.Put(t)
		}
	}
}
