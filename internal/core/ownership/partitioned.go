package ownership

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/store"
)

// partitioned is the ownership of a worker that runs some partitions. It has a seat at the consumer's
// table, and a share that the store checks beside the table's epoch.
type partitioned struct {
	cfg  Config
	seat Bid

	set      partition.Set
	outgrown atomic.Bool
}

// Bid is what a worker asks of the table.
type Bid struct {
	Worker string
	Layout partition.Layout
	// ReluctantUntil is the local time until which others are better at the work.
	ReluctantUntil time.Time
}

// Partitioned returns an ownership for one share.
func Partitioned(cfg Config, bid Bid) Ownership { return &partitioned{cfg: cfg, seat: bid} }

func (p *partitioned) Partitions() partition.Set { return p.set }

func (p *partitioned) Outgrown() bool { return p.outgrown.Load() }

// sitting is the table at one moment, with this worker's seat at it.
type sitting struct {
	*registry.Owner
	seat *registry.Seat
	now  time.Time
}

// sit takes or renews the worker's seat, and has visit look at the table or change it. It does
// nothing while the consumer has an owner of another kind.
func (p *partitioned) sit(ctx context.Context, visit func(sitting)) error {
	return p.cfg.Registry.UpdateOwner(ctx, func(o *registry.Owner, now time.Time) error {
		if o.Table == nil && o.Until.After(now) {
			visit(sitting{})
			return registry.ErrKeep
		}
		if o.Table == nil {
			*o = registry.Owner{Epoch: p.cfg.Host.Nonce(), Table: &registry.Table{Layout: p.seat.Layout}}
		}
		t, epoch := o.Table, o.Epoch
		seats, fenced := slices.Clone(t.Seats), t.Fenced
		visit(sitting{o, p.renewSeat(t, now), now})
		if slices.Equal(seats, t.Seats) && fenced == t.Fenced && epoch == o.Epoch {
			return registry.ErrKeep
		}
		leaseTable(o, now)
		return nil
	})
}

func (p *partitioned) renewSeat(t *registry.Table, now time.Time) *registry.Seat {
	mine := func(s registry.Seat) bool { return s.Worker == p.seat.Worker }
	if i := slices.IndexFunc(t.Seats, mine); i >= 0 && !t.Seats[i].Until.After(now) { // the store may have been away for all
		for i := range t.Seats {
			if !t.Seats[i].Until.After(now) {
				t.Seats[i].Until = now.Add(p.cfg.Lease / 2)
			}
		}
	}
	t.Expire(now)
	if !slices.ContainsFunc(t.Seats, mine) {
		t.Seats = append(t.Seats, registry.Seat{Worker: p.seat.Worker, Wants: p.seat.Layout})
	}
	seat := &t.Seats[slices.IndexFunc(t.Seats, mine)]
	if seat.Reluctant = p.cfg.Host.Now().Before(p.seat.ReluctantUntil); seat.Until.Before(now.Add(p.cfg.Lease * 7 / 8)) {
		seat.Until = now.Add(p.cfg.Lease)
	}
	balance(t)
	return seat
}

// leaseTable makes the consumer's lease last as long as any seat.
func leaseTable(o *registry.Owner, now time.Time) {
	o.Until = now
	for _, s := range o.Table.Seats {
		if s.Until.After(o.Until) {
			o.Until = s.Until
		}
	}
}

// holds reports whether the seat still has the share that Acquire took.
func (p *partitioned) holds(s sitting) bool {
	return s.seat != nil && s.seat.Serial != 0 && s.seat.Serial == p.cfg.Scope.Share.Serial && s.Epoch == p.cfg.Scope.Epoch
}

// startOver gives the table a new epoch, which ends every share.
func (p *partitioned) startOver(s sitting) {
	s.Epoch, s.Table.Fenced = p.cfg.Host.Nonce(), partition.Layout{}
	for i := range s.Table.Seats {
		s.Table.Seats[i].Holds, s.Table.Seats[i].Serial = partition.Set{}, 0
	}
}

// Acquire takes what the worker is due and nobody holds, fences off those who held it, and checks
// that it still has it.
func (p *partitioned) Acquire(ctx context.Context) (store.Scope, bool, error) {
	var taken, fenced bool
	scope := &p.cfg.Scope
	err := p.sit(ctx, func(s sitting) {
		if taken = p.holds(s) || s.seat != nil && p.take(s); taken {
			fenced = s.Table.Fenced == p.set.Layout
		}
	})
	if !taken || err != nil {
		return *scope, false, err
	}
	if !fenced {
		err = p.cfg.Permits.SetEpoch(ctx, *scope)
	}
	if err == nil {
		err = p.cfg.Permits.Admit(ctx, *scope)
	}
	refused := errors.Is(err, store.ErrDeposed)
	if err != nil && !refused {
		return *scope, false, err
	}
	err = p.sit(ctx, func(s sitting) {
		switch taken = p.holds(s); {
		case taken && refused: // someone has set another epoch, or the table has gone back in time
			p.startOver(s)
		case taken:
			s.Table.Fenced = p.set.Layout
		}
	})
	return *scope, taken && !refused && err == nil, err
}

func (p *partitioned) take(s sitting) bool {
	t := s.Table
	s.seat.Holds, s.seat.Serial = partition.Set{}, 0
	if p.set = available(t, s.seat); p.set.Len() == 0 {
		return false
	}
	if t.Fenced != (partition.Layout{}) && t.Fenced != t.Layout { // the store cannot tell which shares of two layouts overlap
		p.startOver(s)
	}
	t.Turns++
	s.seat.Holds, s.seat.Serial = p.set, uint64(t.Turns)<<32|p.cfg.Host.Nonce()>>32
	p.cfg.Scope.Epoch, p.cfg.Scope.Share = s.Epoch, store.Share{Serial: s.seat.Serial, Partitions: p.set.Bits}
	return true
}

func (p *partitioned) Renew(ctx context.Context) (until time.Time, err error) {
	began := p.cfg.Host.Now()
	err = p.sit(ctx, func(s sitting) {
		if until = (time.Time{}); p.holds(s) {
			until = began.Add(min(s.seat.Until.Sub(s.now), p.cfg.Lease))
			p.outgrown.Store(available(s.Table, s.seat) != p.set)
		}
	})
	if err == nil && until.IsZero() {
		err = p.cfg.lost(ctx)
	}
	return until, err
}

// Taken keeps the worker's seat.
func (p *partitioned) Taken(ctx context.Context) (taken bool, err error) {
	err = p.sit(ctx, func(s sitting) { taken = s.seat == nil || available(s.Table, s.seat).Len() == 0 })
	return taken, err
}

// Release leaves the worker its seat, and what it is due, until it calls Leave.
func (p *partitioned) Release(ctx context.Context, reserve time.Duration) {
	_ = p.cfg.Registry.UpdateOwner(ctx, func(o *registry.Owner, now time.Time) error { // otherwise the next call does it
		for i := 0; o.Table != nil && i < len(o.Table.Seats); i++ {
			if s := &o.Table.Seats[i]; s.Worker == p.seat.Worker && s.Serial != 0 {
				s.Holds, s.Serial, o.Reserved = partition.Set{}, 0, now.Add(reserve)
				return nil
			}
		}
		return registry.ErrKeep
	})
}

// Leave gives up a worker's seat, if it has one.
func Leave(ctx context.Context, r registry.Registry, worker string) {
	mine := func(s registry.Seat) bool { return s.Worker == worker }
	_ = r.UpdateOwner(ctx, func(o *registry.Owner, now time.Time) error { // otherwise it runs out
		if o.Table == nil || !slices.ContainsFunc(o.Table.Seats, mine) {
			return registry.ErrKeep
		}
		o.Table.Seats = slices.DeleteFunc(o.Table.Seats, mine)
		balance(o.Table)
		leaseTable(o, now)
		return nil
	})
}
