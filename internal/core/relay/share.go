package relay

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/store"
)

// A worker's partitions may go to several others, who then share its parcels. Each sends the entries
// of its own keys, and takes them out. Nobody takes out what is not published, so a write that is
// lost to another only brings back entries, which a sweep finds in their streams.

// inHand is the parcels that a relay with Config.Mine is sending.
type inHand struct {
	mu  sync.Mutex
	ids map[store.ParcelID]int
}

func (r *Relay) hold(id store.ParcelID, more int) (held bool) {
	if r.Mine == nil {
		return false
	}
	r.inHand.mu.Lock()
	defer r.inHand.mu.Unlock()
	if r.inHand.ids[id] += more; r.inHand.ids[id] > 0 {
		return true
	}
	delete(r.inHand.ids, id)
	return false
}

// inherited reports whether a parcel is one that a new owner must send before it commits. Entries
// without a key are in no order, and may be those of a worker that lives.
func (r *Relay) inherited(p store.Parcel) bool {
	if r.Mine == nil {
		return true
	}
	entries, _ := r.decode(nil, p.Body)
	return slices.ContainsFunc(entries, func(e outbox.Entry) bool { return e.Key != "" && r.Mine(e.Key) })
}

// SweepShare is Sweep for a relay with Config.Mine.
func (r *Relay) SweepShare(ctx context.Context) error {
	if r.Host.Now().Sub(r.swept) < r.Lease/2 {
		return nil
	}
	call, cancel := r.Host.Timeout(ctx, r.CallTimeout)
	defer cancel()
	overdue, _, err := r.Outbox.Overdue(call, r.Scope, r.Lease)
	if err != nil {
		return fmt.Errorf("sweep the outbox: %w", err)
	}
	if r.swept = r.Host.Now(); overdue == 0 {
		return nil
	}
	return r.takeOn(ctx, func(p store.Parcel, age time.Duration) bool {
		if age <= r.Lease || r.hold(p.ID, 0) {
			return false
		}
		entries, _ := r.decode(nil, p.Body)
		return len(entries) == 0 && r.Mine("") || slices.ContainsFunc(entries, func(e outbox.Entry) bool { return r.Mine(e.Key) })
	})
}

// addOthers adds to what is left of a shared parcel the entries that other relays have yet to send.
func (r *Relay) addOthers(ctx context.Context, rest *store.Parcel) error {
	stored, _, err := r.Outbox.ReadParcels(ctx, r.Scope, []store.ParcelID{rest.ID})
	if err != nil || len(stored) == 0 {
		return err
	}
	entries, err := r.decode(nil, stored[0].Body)
	for _, e := range entries {
		if !r.Mine(e.Key) {
			rest.Entries, rest.Body, rest.Since = rest.Entries+1, e.Append(rest.Body), stored[0].Since
		}
	}
	return err
}
