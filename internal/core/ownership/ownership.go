// Package ownership decides who may run a consumer, and under which epoch. The store checks the
// epoch in every claim and commit, so a worker that has lost its turn can do no harm.
package ownership

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/store"
)

// Ownership is one worker's bid to run. Each call may be repeated after an error.
type Ownership interface {
	// Acquire reports whether the worker may run, and if so returns the scope to run under.
	// Otherwise it must stand by for as long as Taken says so.
	Acquire(ctx context.Context) (scope store.Scope, mine bool, err error)
	// Taken reports whether another worker keeps this one from running.
	Taken(ctx context.Context) (bool, error)
	// Renew returns the local time until which no other worker takes over, or zero for no limit.
	// It fails with store.ErrDeposed if one has.
	Renew(ctx context.Context) (until time.Time, err error)
	// Partitions returns those that Acquire has taken, or none for the whole consumer. Outgrown reports
	// whether the last Renew has found that the worker is due others.
	Partitions() partition.Set
	Outgrown() bool
	// Release lets an ordered worker take over at once, and unordered ones after reserve.
	Release(ctx context.Context, reserve time.Duration)
}

// Config is what an Ownership works on.
type Config struct {
	Host     host.Host
	Permits  store.Permits
	Registry registry.Registry
	Scope    store.Scope // without an epoch
	Lease    time.Duration
}

// Shared returns the ownership of unordered workers. All of them run at once, under SharedEpoch,
// as long as no ordered one owns the consumer.
func Shared(cfg Config) Ownership {
	cfg.Scope.Epoch = SharedEpoch
	return shared{Config: cfg}
}

// SharedEpoch differs from that of format 1, which is zero, so that setting it deposes such workers.
const SharedEpoch = registry.Format

// lost says why a lease is gone. A store that has lost everything has lost the lease too.
func (c Config) lost(ctx context.Context) error {
	return cmp.Or(c.Permits.Verify(ctx, c.Scope), store.ErrDeposed)
}

type shared struct {
	Config
	whole
}

// whole is an ownership of all keys.
type whole struct{}

func (whole) Partitions() partition.Set { return partition.Set{} }
func (whole) Outgrown() bool            { return false }

func (s shared) Acquire(ctx context.Context) (store.Scope, bool, error) {
	if err := s.Permits.Verify(ctx, s.Scope); !errors.Is(err, store.ErrDeposed) {
		return s.Scope, err == nil, err
	}
	if taken, err := s.Taken(ctx); taken || err != nil {
		return s.Scope, false, err
	}
	return s.Scope, true, s.Permits.SetEpoch(ctx, s.Scope)
}

func (s shared) Taken(ctx context.Context) (bool, error) { return s.Registry.Reserved(ctx) }
func (shared) Renew(context.Context) (time.Time, error)  { return time.Time{}, nil }
func (shared) Release(context.Context, time.Duration)    {}

// Exclusive returns the ownership of an ordered worker, which runs alone under an epoch of its own.
func Exclusive(cfg Config) Ownership {
	cfg.Scope.Epoch = cfg.Host.Nonce()
	return exclusive{Config: cfg}
}

type exclusive struct {
	Config
	whole
}

// Acquire takes the lease, fences off the owner before, and checks that it still has the lease.
func (e exclusive) Acquire(ctx context.Context) (store.Scope, bool, error) {
	if mine, err := e.Registry.Acquire(ctx, e.Scope.Epoch, e.Lease); !mine {
		return e.Scope, false, err
	}
	err := e.Permits.SetEpoch(ctx, e.Scope)
	if err == nil {
		_, err = e.Renew(ctx)
	}
	if errors.Is(err, store.ErrDeposed) { // it was paused for a whole lease just now
		return e.Scope, false, nil
	}
	return e.Scope, err == nil, err
}

func (e exclusive) Renew(ctx context.Context) (time.Time, error) {
	began := e.Host.Now()
	mine, err := e.Registry.Extend(ctx, e.Scope.Epoch, e.Lease)
	if err == nil && !mine {
		err = e.lost(ctx)
	}
	return began.Add(e.Lease), err
}

func (e exclusive) Taken(ctx context.Context) (bool, error) { return e.Registry.Owned(ctx) }

func (e exclusive) Release(ctx context.Context, reserve time.Duration) {
	_ = e.Registry.Release(ctx, e.Scope.Epoch, reserve) // otherwise the lease runs out
}
