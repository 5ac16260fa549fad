package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// sweepLimit is the most parcels taken from the store at once.
const sweepLimit = 256

// Sweep publishes the parcels that are overdue: those of workers that died, and
// those that JetStream did not take.
func (r *Relay) Sweep(ctx context.Context) error {
	for {
		began := r.Host.Now()
		call, cancel := r.Host.Timeout(ctx, r.CallTimeout)
		stored, now, err := r.Outbox.Sweep(call, r.Scope, sweepLimit, r.Lease)
		if err == nil {
			stored, err = r.Witness.Vouch(call, stored) // the others come due again
		}
		cancel()
		if err != nil {
			return fmt.Errorf("sweep the outbox: %w", err)
		}
		if err := r.resend(ctx, stored, began, now); err != nil || len(stored) < sweepLimit {
			return err
		}
	}
}

// Adopt takes on the outbox, as the new owner of an ordered consumer must
// before it commits anything. From then on its keys need no sweeps.
func (r *Relay) Adopt(ctx context.Context) error {
	return r.takeOn(ctx, func(p store.Parcel, _ time.Duration) bool { return r.inherited(p) })
}

// takeOn lists the outbox, and starts on the parcels that are wanted.
func (r *Relay) takeOn(ctx context.Context, wanted func(p store.Parcel, age time.Duration) bool) error {
	for after := (store.ParcelID{}); ; {
		began := r.Host.Now()
		call, cancel := r.Host.Timeout(ctx, r.CallTimeout)
		page, now, err := r.Outbox.Parcels(call, r.Scope, after, sweepLimit)
		stored := slices.DeleteFunc(slices.Clone(page), func(p store.Parcel) bool { return !wanted(p, now.Sub(p.Created)) })
		if listed := len(stored); err == nil {
			if stored, err = r.Witness.Vouch(call, stored); err == nil && len(stored) < listed {
				err = errors.New("by the store's clock, some of it was committed in the future")
			}
		}
		cancel()
		if err != nil {
			return fmt.Errorf("list the outbox: %w", err)
		}
		if err := r.resend(ctx, stored, began, now); err != nil || len(page) == 0 {
			return err
		}
		after = page[len(page)-1].ID
	}
}

// resend starts on parcels that were read from the store after began, when its
// clock said now.
func (r *Relay) resend(ctx context.Context, stored []store.Parcel, began, now time.Time) error {
	parcels := r.unpack(stored, began, now)
	r.lookUp(ctx, parcels)
	if r.Order != nil {
		var keys []string
		for _, c := range chainsOf(parcels) {
			keys = append(keys, c.key)
		}
		r.Order.Adopted(keys)
	}
	return r.start(ctx, parcels)
}

// unpack decodes such parcels, and puts their times on the local clock.
func (r *Relay) unpack(stored []store.Parcel, began, now time.Time) (parcels []*parcel) {
	read := r.Host.Now()
	for _, s := range stored {
		entries, err := r.decode(nil, s.Body)
		if err != nil {
			r.Logger.Error("a parcel in the outbox cannot be read, and stays there", "parcel", s.ID, "error", err)
			r.unreadable.Add(int64(s.Entries))
			continue
		}
		p := &parcel{
			id: s.ID, created: began.Add(s.Created.Sub(now)), since: began.Add(s.Since.Sub(now)),
			storeSince: s.Since, passed: read.Add(s.Since.Sub(now)),
		}
		for _, e := range entries {
			if r.Mine == nil || r.Mine(e.Key) {
				p.entries = append(p.entries, entry{Entry: e, parcel: p})
			} else {
				p.shared = true
			}
		}
		parcels = append(parcels, p)
	}
	return parcels
}
