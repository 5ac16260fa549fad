package scheduler

import "github.com/onceflow/onceflow/internal/core/handling"

// Turns and deliveries are half of what a worker would allocate, so those whose lives were
// uneventful are used again. After anything else, something may still refer to them: a renewal,
// a batch of rows, or a goroutine that a failed handler has left behind.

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

// Recycle empties the turns and deliveries that may be used again, and hands them over. It is called
// once the actions of Committed are carried out, and can be called beside other calls of the scheduler.
func (c *Commit) Recycle(keepTurn func(*Turn), keepDelivery func(*Delivery)) {
	for _, t := range c.Turns {
		if t.spent {
			for i := range t.items {
				d := t.items[i].Delivery
				*d = Delivery{}
				keepDelivery(d)
			}
			clear(t.items)
			*t = Turn{items: t.items[:0]}
			keepTurn(t)
		}
	}
}
