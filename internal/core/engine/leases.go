package engine

import (
	"context"
	"time"

	"github.com/onceflow/onceflow/internal/core/ownership"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/store"
)

// leases renews what a session has leased in the store.
type leases struct {
	*env
	pipeline  *pipeline
	scope     store.Scope
	owner     ownership.Ownership
	abandoned *abandoned
	life      *life
}

func (l *leases) renewTurns(ctx context.Context) error {
	var renewals []scheduler.Renewal
	l.pipeline.do(func(s *scheduler.Scheduler, now time.Time) {
		renewals = s.NextRenewals(now)
		s.SetAbandoned(l.abandoned.count())
	})
	for _, r := range renewals {
		began := l.Host.Now()
		if err := l.Store.Renew(ctx, l.scope, l.cfg.Lease, r.Leased); err != nil {
			return err
		}
		l.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Renewed(began, r) })
	}
	return nil
}

// renewOwnership lets the ownership run out if the worker cannot use it, so that a standby can.
func (l *leases) renewOwnership(ctx context.Context) error {
	if l.pipeline.unable() {
		return l.Store.Verify(ctx, l.scope)
	}
	until, err := l.owner.Renew(ctx)
	if err == nil {
		l.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Owned(until) })
		if l.owner.Outgrown() { // and goes on renewing during the drain
			l.life.fail(errRebalance)
		}
	}
	return err
}
