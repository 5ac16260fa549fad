package registry

import (
	"context"
	"time"
)

// BarFormat1 makes the consumer's lease look taken for ever to workers of format 1. They set an epoch
// only when it is free.
func (r Registry) BarFormat1(ctx context.Context) error {
	return r.UpdateOwner(ctx, func(owner *Owner, _ time.Time) error {
		if !owner.Barred.IsZero() {
			return ErrKeep
		}
		owner.Barred = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
		return nil
	})
}

// Format1Barred reports whether BarFormat1 has been called on this store.
func (r Registry) Format1Barred(ctx context.Context) (bool, error) {
	owner, _, _, err := read[Owner](ctx, r, "owner")
	return !owner.Barred.IsZero(), err
}
