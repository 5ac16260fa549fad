package store

import (
	"context"
	"time"
)

// Outbox holds what commits still owe to JetStream. Entries that are due at
// once travel in parcels, many to a record. Timers are due later and are
// cancelled singly, so each is a record of its own.
//
// Sweep, Requeue, Clear and ClearTimers work even when the store is full.
type Outbox interface {
	// Sweep returns up to limit parcels that are due, and makes them due again
	// after hold, so that racing sweeps get different ones. It stops early once
	// it has MaxSweepBytes. It also returns the store's time.
	Sweep(ctx context.Context, scope string, limit int, hold time.Duration) ([]Parcel, time.Time, error)

	// Parcels lists up to limit parcels, due or not, and changes nothing. The
	// order is the backend's own but fixed: pass the zero ParcelID first and then
	// the last one returned, until none comes. MaxSweepBytes applies.
	Parcels(ctx context.Context, scope string, after ParcelID, limit int) ([]Parcel, time.Time, error)

	// ReadParcels returns those of up to MaxBatch parcels that exist, in any order, and the store's
	// time. It stops early once it has MaxSweepBytes.
	ReadParcels(ctx context.Context, scope string, ids []ParcelID) ([]Parcel, time.Time, error)

	// Requeue replaces a parcel's Since, Entries and Body and makes it due after
	// wait. It does nothing if the parcel has been cleared.
	Requeue(ctx context.Context, scope string, p Parcel, wait time.Duration) error

	// Clear deletes parcels. It need not be durable.
	Clear(ctx context.Context, scope string, ids []ParcelID) error

	// Timers returns up to limit timers that are due at or before the given
	// time, favouring the earliest, and changes nothing.
	Timers(ctx context.Context, scope string, due time.Time, limit int) ([]Timer, error)

	// ClearTimers deletes timers. It need not be durable.
	ClearTimers(ctx context.Context, scope string, timers []Timer) error

	// Overdue counts the entries of parcels created more than age ago, and gives
	// the age of the oldest of those. Workers call it every second, so it reads no
	// bodies, and may stop counting at 100,000.
	Overdue(ctx context.Context, scope string, age time.Duration) (entries int, oldest time.Duration, err error)

	// CountTimers counts the timers without and with the Parking mark.
	CountTimers(ctx context.Context, scope string) (timers, parking int, err error)
}

// MaxSweepBytes is the total of bodies after which a listing takes no more
// parcels. A backend with shards may apply it to each.
const MaxSweepBytes = 4 << 20

// ParcelID names a parcel within its scope.
type ParcelID struct {
	Nonce uint64 // of the commit
	Shard uint8  // the backend's choice
}

// Parcel is the outbox entries of one commit.
type Parcel struct {
	ID      ParcelID
	Created time.Time
	// Since starts as Created. No entry of the parcel reached its stream before it.
	Since   time.Time
	Entries int
	Body    []byte
}

// Timer is an outbox entry that is due later. Cancelling or clearing one takes
// the value that set it.
type Timer struct {
	ID      int64 // a Snowflake ID
	Key     string
	Name    string // at most 255 bytes
	Due     time.Time
	Parking bool // the deadline of a key's parked events, rather than a user's timer
}

// EachParcel visits all the parcels of a scope, in the order of Outbox.Parcels.
func EachParcel(ctx context.Context, o Outbox, scope string, visit func(Parcel) error) error {
	for after := (ParcelID{}); ; {
		parcels, _, err := o.Parcels(ctx, scope, after, MaxBatch)
		if err != nil || len(parcels) == 0 {
			return err
		}
		for _, p := range parcels {
			if err := visit(p); err != nil {
				return err
			}
			after = p.ID
		}
	}
}
