// Package relay is the last step of the protocol: it publishes what commits have
// emitted to JetStream, once, and clears it from the outbox.
//
// A stream drops a repeated Nats-Msg-Id only within its duplicate window. So an
// entry is sent only while this worker knows that no earlier copy can be older than
// that: just after its commit, or just after looking for it in the stream.
package relay

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/record"
	"github.com/onceflow/onceflow/internal/store"
)

// Config configures a Relay.
type Config struct {
	Host   host.Host
	Broker broker.Broker
	Outbox store.Outbox
	Scope  string
	Lease  time.Duration
	// CallTimeout bounds each call to the Outbox.
	CallTimeout time.Duration
	Logger      *slog.Logger
	// Order makes the relay ordered: it publishes a key's entries one after another, and keeps
	// what fails and tries it again.
	Order Order
	// Mine, unless it is nil, says which keys' entries an ordered relay sends.
	Mine func(key string) bool
	// Witness is told what the relay does.
	Witness Witness
	// Rulings is registry.Docket.Read. If it is nil, there are none.
	Rulings func(ctx context.Context, nonces []uint64) (map[uint64]registry.Rulings, time.Time, error)
}

// Witness keeps a record, outside the store, of what rests on the store.
type Witness interface {
	// Vouch is asked about parcels that were read from the store, and returns those that may be sent.
	Vouch(ctx context.Context, parcels []store.Parcel) ([]store.Parcel, error)
	// Sending is called before entries are sent, each time.
	Sending()
	// Cleared says that all entries of a parcel are published.
	Cleared(id store.ParcelID)
}

// What the relay has in the air is bounded by bytes, with each entry counting as
// entryWeight more. So is what an ordered relay keeps to try again.
const (
	maxWeight      = 32 << 20
	maxStuckWeight = 64 << 20
	entryWeight    = 2 << 10
)

// Relay publishes one worker's share of a consumer's outbox.
type Relay struct {
	Config
	publisher  broker.Publisher
	records    string // the subject of the entries that are the journal's
	room       room
	sender     host.Lock
	linker     linker
	stuck      atomic.Int64 // the weight of what an ordered relay keeps to try again
	unreadable atomic.Int64 // the entries of the parcels that it has passed over
	inHand     inHand
	swept      time.Time // by SweepShare

	ctx, open         context.Context // end when the relay gives up, and when it begins to close
	cancel, close     context.CancelFunc
	sending, clearing *host.Group
	clearer           clearer
	stopClearing      context.CancelFunc

	failure atomic.Pointer[failure]
}

// New starts a relay. Close stops it.
func New(cfg Config) (*Relay, error) {
	publisher, err := cfg.Broker.NewPublisher(min(max(cfg.Lease/2, time.Second), 5*time.Second))
	if err != nil {
		return nil, err
	}
	r := &Relay{Config: cfg, publisher: publisher, records: record.Names(cfg.Scope).Subject(), sending: host.NewGroup(cfg.Host), clearing: host.NewGroup(cfg.Host)}
	r.sender, r.linker.mu = host.NewLock(cfg.Host), host.NewLock(cfg.Host)
	r.inHand.ids = map[store.ParcelID]int{}
	r.room.host, r.room.freed = cfg.Host, host.NewSignal()
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.open, r.close = context.WithCancel(r.ctx)
	r.clearer = clearer{host: cfg.Host, wake: host.NewSignal(), remove: func(ids []store.ParcelID) error {
		ctx, cancel := r.Host.Timeout(r.ctx, r.CallTimeout)
		defer cancel()
		return r.Outbox.Clear(ctx, r.Scope, ids)
	}}
	var clearing context.Context
	clearing, r.stopClearing = context.WithCancel(r.ctx)
	r.clearing.Go(func() { r.clearer.run(clearing) })
	return r, nil
}

// Close waits for what is in the air, until ctx ends. The rest stays in the outbox.
// No other call may be running.
func (r *Relay) Close(ctx context.Context) {
	r.close()
	if r.sending.Wait(ctx) {
		r.stopClearing()
		r.clearing.Wait(ctx)
	}
	r.cancel()
	r.sending.Join()
	r.clearing.Join()
	r.publisher.Close()
}

// Strands reports whether, of so many entries that are in the outbox now, some would stay there that
// another relay could send: an ordered one does not sweep, and this one has nothing to send or to clear.
func (r *Relay) Strands(entries int) bool {
	return r.Order != nil && r.Mine == nil && int64(entries) > r.unreadable.Load() && r.room.taken.Load() == 0 && r.stuck.Load() == 0 && r.clearer.pending.Load() == 0
}

// room bounds what is in the air.
type room struct {
	host  host.Host
	freed host.Signal
	taken atomic.Int64
}

func (r *room) take(ctx context.Context, weight int64) error {
	for r.taken.Load() >= maxWeight {
		if !r.host.Wait(ctx, r.freed, 0) {
			return ctx.Err()
		}
	}
	if r.taken.Add(weight) < maxWeight {
		r.freed.Notify() // another may be waiting
	}
	return nil
}

func (r *room) free(weight int64) {
	r.taken.Add(-weight)
	r.freed.Notify()
}

// entry is an outbox entry on its way.
type entry struct {
	outbox.Entry
	parcel *parcel
	after  *entry    // which it was last linked to, or nil
	until  time.Time // it may be sent before this time, and no later
	orders *orders   // nil at its first try
	sent   bool
	err    error // why it is not
}

// parcel is a store.Parcel, or the part of it that is still to be sent.
type parcel struct {
	id      store.ParcelID
	entries []entry
	// created and since are store.Parcel's times by the local clock, or earlier ones.
	created, since time.Time
	// storeSince is the latter by the store's clock, which had passed it by the local time passed.
	storeSince, passed time.Time
	shared             bool // it has had entries that are not Mine
}

// Send publishes the entries of a commit that has succeeded. It returns before
// JetStream has answered, but waits if too much is in the air.
//
// began is when the commit was first tried, and storeTime a reading of the store's
// clock from before that. ownedUntil is when another worker may take an ordered consumer
// over, and is zero for an unordered one.
func (r *Relay) Send(ctx context.Context, groups []store.CommitGroup, began, storeTime, ownedUntil time.Time) error {
	var (
		parcels []*parcel
		byID    = map[store.ParcelID]*parcel{}
		sizes   = map[store.ParcelID]int{}
		decoded []outbox.Entry
		err     error
	)
	for i := range groups {
		sizes[groups[i].Parcel] += groups[i].Entries
	}
	// This is the first copy until the parcel's lease is over, when it may be swept, or until the
	// next owner may adopt it.
	until := began.Add(r.Lease)
	if !ownedUntil.IsZero() && ownedUntil.Before(until) {
		until = ownedUntil
	}
	for i := range groups {
		g := &groups[i]
		if !g.Committed || g.Entries == 0 {
			continue
		}
		p := byID[g.Parcel]
		if p == nil {
			p = &parcel{id: g.Parcel, created: began, since: began, storeSince: storeTime, passed: began, entries: make([]entry, 0, sizes[g.Parcel])}
			parcels, byID[g.Parcel] = append(parcels, p), p
		}
		if decoded, err = r.decode(decoded[:0], g.Outbox); err != nil {
			return err
		}
		for _, e := range decoded {
			p.entries = append(p.entries, entry{Entry: e, parcel: p, until: until})
		}
	}
	return r.start(ctx, parcels)
}

// decode returns the entries of a parcel that are to be published, as the journal's records are not.
func (r *Relay) decode(into []outbox.Entry, body []byte) ([]outbox.Entry, error) {
	entries, err := outbox.Decode(into, body)
	return slices.DeleteFunc(entries, func(e outbox.Entry) bool { return e.Subject == r.records }), err
}

// start sends what it may of the parcels at once, so that commits are published in
// the order of the calls, and leaves the rest of the work to a goroutine.
func (r *Relay) start(ctx context.Context, parcels []*parcel) error {
	if len(parcels) == 0 {
		return nil
	}
	for _, p := range parcels {
		r.hold(p.id, +1)
	}
	weight := weigh(parcels)
	if err := r.room.take(ctx, weight); err != nil {
		return err
	}
	if r.Order != nil {
		chains := chainsOf(parcels)
		r.sending.Go(func() { r.deliverInOrder(parcels, chains, weight) })
		return nil
	}
	entries := unsent(parcels)
	r.confirmOrders(entries)
	flight := r.publish(entries)
	r.sending.Go(func() {
		defer r.room.free(weight)
		flight.wait(r.ctx)
		r.finish(parcels)
	})
	return nil
}

func weigh(parcels []*parcel) (weight int64) {
	for _, p := range parcels {
		for i := range p.entries {
			weight += int64(entryWeight + len(p.entries[i].Data))
		}
	}
	return weight
}

// finish clears the parcels that are sent. It stores what is left of the others,
// and returns them with how long to wait.
func (r *Relay) finish(parcels []*parcel) (left []*parcel, wait time.Duration) {
	probe.At(probe.Published)
	for _, p := range parcels {
		rest := store.Parcel{ID: p.id, Since: p.storeSince}
		for _, e := range unsent([]*parcel{p}) {
			if rest.Entries == 0 {
				r.report(e)
			}
			rest.Entries, rest.Body = rest.Entries+1, e.Append(rest.Body)
		}
		delay := min(max(r.Host.Now().Sub(p.created)/4, 100*time.Millisecond), r.Lease)
		if rest.Entries > 0 {
			left, wait = append(left, p), delay
		} else {
			r.hold(p.id, -1)
		}
		if rest.Entries == 0 && !p.shared || r.requeue(rest, p.shared, delay) {
			r.Witness.Cleared(p.id)
			r.clearer.add(p.id)
		}
	}
	return left, wait
}

// requeue stores what is left of a parcel, or reports that nothing is. If it fails, a sweep finds the
// whole parcel, and the stream what was sent.
func (r *Relay) requeue(rest store.Parcel, shared bool, wait time.Duration) (empty bool) {
	ctx, cancel := r.Host.Timeout(r.ctx, r.CallTimeout)
	defer cancel()
	if shared && r.addOthers(ctx, &rest) != nil {
		return false
	}
	if rest.Entries > 0 {
		_ = r.Outbox.Requeue(ctx, r.Scope, rest, wait)
	}
	return rest.Entries == 0
}

func unsent(parcels []*parcel) (entries []*entry) {
	for _, p := range parcels {
		for i := range p.entries {
			if !p.entries[i].sent {
				entries = append(entries, &p.entries[i])
			}
		}
	}
	return entries
}

// Publish sends entries whose copies are harmless, and reports which of them the
// stream has stored.
func (r *Relay) Publish(ctx context.Context, entries []outbox.Entry, nonce uint64) (stored []bool) {
	p := &parcel{id: store.ParcelID{Nonce: nonce}}
	for _, e := range entries {
		p.entries = append(p.entries, entry{Entry: e, parcel: p, until: r.Host.Now().Add(time.Hour)})
	}
	r.publish(unsent([]*parcel{p})).wait(ctx)
	for i := range p.entries {
		e := &p.entries[i]
		if stored = append(stored, e.sent); !e.sent {
			r.report(e)
		}
	}
	return stored
}

type failure struct {
	text         string
	time, logged time.Time
}

// report notes why an entry was not sent, and logs it now and then.
func (r *Relay) report(e *entry) {
	if e.err == nil || r.ctx.Err() != nil {
		return
	}
	f := &failure{text: e.destination() + ": " + e.err.Error(), time: r.Host.Now()}
	if last := r.failure.Load(); last != nil && f.time.Sub(last.logged) < 10*time.Second {
		f.logged = last.logged
	} else {
		f.logged = f.time
		r.Logger.Warn("an emitted message stays in the outbox, and will be tried again", "subject", e.destination(), "error", e.err)
	}
	r.failure.Store(f)
}

// Failure says why an entry has lately stayed in the outbox, or is empty.
func (r *Relay) Failure() string {
	if f := r.failure.Load(); f != nil && r.Host.Now().Sub(f.time) < 2*r.Lease {
		return f.text
	}
	return ""
}
