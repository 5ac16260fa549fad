package registry

import (
	"cmp"
	"context"
	"time"
)

// Owner is the lease on an ordered consumer. It keeps standbys waiting; what makes
// a deposed owner harmless is its Epoch, which the store checks in every commit.
type Owner struct {
	Epoch uint64    `json:"epoch,string"`
	Until time.Time `json:"until"`
	// Reserved is until when only an ordered worker may follow.
	Reserved time.Time `json:"reserved,omitzero"`
	// Table is nil unless the consumer is partitioned.
	Table *Table `json:"table,omitempty"`

	// Barred is what workers of format 1 take for Until, since they match names in any case and the
	// last one counts. It must stay after Until. See BarFormat1.
	Barred time.Time `json:"UNTIL,omitzero"`
}

// UpdateOwner changes the lease by compare-and-swap. A bar on it stays.
func (r Registry) UpdateOwner(ctx context.Context, change func(owner *Owner, now time.Time) error) error {
	_, err := update(ctx, r, "owner", func(owner *Owner, now time.Time) error {
		barred := owner.Barred
		err := change(owner, now)
		owner.Barred = cmp.Or(owner.Barred, barred)
		return err
	})
	return err
}

// Owned reports whether some worker has the lease.
func (r Registry) Owned(ctx context.Context) (bool, error) {
	owner, _, now, err := read[Owner](ctx, r, "owner")
	return owner.Until.After(now), err
}

// Reserved reports whether some worker has the lease, or it is kept for an ordered one.
func (r Registry) Reserved(ctx context.Context) (bool, error) {
	owner, _, now, err := read[Owner](ctx, r, "owner")
	return owner.Until.After(now) || owner.Reserved.After(now), err
}

// Release gives up the lease, unless another worker has had it since, and reserves it for a while.
func (r Registry) Release(ctx context.Context, epoch uint64, reserve time.Duration) error {
	return r.UpdateOwner(ctx, func(owner *Owner, now time.Time) error {
		if owner.Epoch != epoch {
			return ErrKeep
		}
		owner.Until, owner.Reserved = now, now.Add(reserve)
		return nil
	})
}

// Acquire takes the lease if it is free, and reports whether epoch holds it.
func (r Registry) Acquire(ctx context.Context, epoch uint64, lease time.Duration) (bool, error) {
	return r.leaseOwner(ctx, epoch, lease, true)
}

// Seize takes the lease from whoever holds it.
func (r Registry) Seize(ctx context.Context, epoch uint64, lease time.Duration) error {
	return r.UpdateOwner(ctx, func(owner *Owner, now time.Time) error {
		*owner = Owner{Epoch: epoch, Until: now.Add(lease)}
		return nil
	})
}

// Extend renews the lease, expired or not, unless another worker has had it since.
// Extending it by zero gives it up.
func (r Registry) Extend(ctx context.Context, epoch uint64, lease time.Duration) (bool, error) {
	return r.leaseOwner(ctx, epoch, lease, false)
}

func (r Registry) leaseOwner(ctx context.Context, epoch uint64, lease time.Duration, takeOver bool) (bool, error) {
	var mine bool
	err := r.UpdateOwner(ctx, func(owner *Owner, now time.Time) error {
		if mine = owner.Epoch == epoch || takeOver && !owner.Until.After(now); !mine {
			return ErrKeep
		}
		*owner = Owner{Epoch: epoch, Until: now.Add(lease)}
		return nil
	})
	return err == nil && mine, err
}
