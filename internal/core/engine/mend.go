package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownership"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/store"
)

// markSilence is for how long no mark must have come before healing begins. A session with a
// journal sends one each second, and its last records may still be on their way.
const markSilence = 2500 * time.Millisecond

// mender is a worker whose store has gone back in time. It stops the other workers, and keeps
// them from starting, until an operator has mended the store or it has healed it from the journal.
type mender struct {
	*env
	health *health
	binder *binder
	seat   *seatKeeper

	owner       ownership.Ownership // of the whole consumer, which workers of any release respect
	watchdog    *watchdog           // of heal
	fenced      bool
	said        string    // the last error that was logged
	marked      time.Time // Survey.LastMarked
	silentSince time.Time
	began       time.Time // to wait for silence
}

// bind returns a binding whose store has all that acks and emits rest on, however long that takes.
func (m *mender) bind(ctx context.Context) (b *binding, err error) {
	defer m.release(ctx)
	for {
		err = m.calls.retry(ctx, ctx, "start", func(ctx context.Context) (err error) {
			b, err = m.binder.bind(ctx)
			return err
		})
		if b.justEmptied(err) {
			continue
		}
		if !errors.Is(err, fault.ErrRolledBack) {
			return b, err
		}
		m.seat.stop()
		switch err := m.mend(ctx, b, b.survey.Loss()); {
		case b.justEmptied(err):
		case isAny(err, endsWorker...):
			return nil, err
		case ctx.Err() == nil:
			m.health.report("mend the store", err)
		}
		if !host.Sleep(ctx, m.Host, m.cfg.tick()) {
			return nil, ctx.Err()
		}
	}
}

func (m *mender) release(ctx context.Context) {
	if m.owner != nil {
		ctx, cancel := m.Host.Timeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		m.owner.Release(ctx, 0)
	}
}

// say makes an error the reason why the worker is not ready.
func (m *mender) say(err error) {
	if m.health.setDown(err); err.Error() != m.said {
		m.said = err.Error()
		m.cfg.Logger.Error("nothing is handled until the store is mended", "error", err)
	}
}

// mend does what can be done about a loss at this moment.
func (m *mender) mend(ctx context.Context, b *binding, loss *rollback.Loss) error {
	call, cancel := m.calls.bound(ctx)
	defer cancel()
	left, err := m.registry.Unhealed(call, loss.Until)
	switch {
	case left != nil:
		m.say(fmt.Errorf("%w. The journal could not heal it: %s", loss.Explain(m.cfg.Name), left.Describe(5)))
	case b.journal != nil && m.silentSince.Sub(m.began) > 2*markSilence:
		m.say(fmt.Errorf("%w, or is not the one in use: workers are running on another copy of it. Check this worker's store, or stop those", fault.ErrRolledBack))
	case b.journal != nil:
		m.say(fmt.Errorf("%w: %v. It is being healed from the journal", fault.ErrRolledBack, loss))
	default:
		m.say(loss.Explain(m.cfg.Name))
	}
	if last := b.survey.LastMarked(); m.silentSince.IsZero() || !last.Equal(m.marked) {
		m.marked, m.silentSince, m.began = last, m.Host.Now(), cmp.Or(m.began, m.Host.Now())
	}
	silent := m.Host.Now().Sub(m.silentSince) >= markSilence
	if err == nil && b.emptied {
		return m.adoptEmptied(call, b, loss, silent)
	}
	var scope store.Scope
	var mine bool
	if err == nil {
		scope, mine, err = m.fence(call, b)
	}
	if err != nil || !mine || !silent || left != nil || b.journal == nil {
		return err
	}
	if m.watchdog == nil {
		m.watchdog = &watchdog{m.Host, m.cfg.callTimeout()}
	}
	return m.watchdog.run(ctx, func(ctx context.Context, alive func()) error { return m.heal(ctx, b, scope, loss, alive) })
}

// adoptEmptied makes an empty store the consumer's again, if the journal has all that it held.
// While marks are still coming, other workers have a store, and this one has the wrong address.
func (m *mender) adoptEmptied(ctx context.Context, b *binding, loss *rollback.Loss, silent bool) error {
	switch _, whyNot, err := b.journal.Start(ctx, loss); {
	case whyNot != "":
		return fmt.Errorf("%w (the journal cannot rebuild it: %s)", store.ErrForgot, whyNot)
	case err != nil || !silent:
		return err
	}
	id, err := m.Store.Bind(ctx, m.cfg.Name, b.scope.StoreID)
	if err == nil && id != b.scope.StoreID {
		return store.ErrForgot
	}
	return err
}

// fence deposes every worker, and reports whether this one now owns the consumer.
func (m *mender) fence(ctx context.Context, b *binding) (scope store.Scope, mine bool, err error) {
	if m.owner == nil {
		m.owner = ownership.Exclusive(ownership.Config{Host: m.Host, Permits: m.Store, Registry: m.registry, Scope: b.scope, Lease: m.cfg.Lease})
	}
	if scope, mine, err = m.owner.Acquire(ctx); err == nil && !mine && !m.fenced { // the owner may not have noticed
		err = m.Store.SetEpoch(ctx, scope)
	}
	m.fenced = m.fenced || err == nil
	return scope, mine, err
}

// heal writes back what the journal has, which takes as long as it takes.
func (m *mender) heal(ctx context.Context, b *binding, scope store.Scope, loss *rollback.Loss, alive func()) error {
	ctx, cancel := context.WithCancel(ctx)
	renewing := host.NewGroup(m.Host)
	defer renewing.Join()
	defer cancel()
	renewing.Go(func() {
		_ = m.calls.repeat(ctx, m.cfg.Lease/4, "renew ownership", func(ctx context.Context) error {
			_, err := m.owner.Renew(ctx)
			return err
		}) // if it is lost, the store refuses the next write
	})

	scope, err := m.nextTurn(ctx, scope)
	if err != nil {
		return err
	}
	restored, left, err := b.journal.Heal(ctx, scope, loss, alive)
	if err == nil { // this fails too if the store has gone back again, since it has then lost the epoch
		_, err = m.nextTurn(ctx, scope)
	}
	if err != nil {
		return err
	}
	if left.Describe(0) != "" {
		_, record, err := m.binder.sourceSpec(ctx) // which a replay needs, and an emptied store lacks
		if err == nil {
			err = m.registry.Bind(ctx, record)
		}
		if left.Loss = loss.Until; err == nil {
			err = m.registry.SetUnhealed(ctx, left)
		}
		return err
	}
	if err = b.survey.Accept(ctx, m.registry, loss); err == nil {
		m.cfg.Logger.Warn("the store has been healed from the journal", "loss", loss.String(), "commits", restored)
	}
	return err
}

// nextTurn begins a turn at healing, and ends the last for good. A healing writes over whatever is
// stored, so no late copy of its calls may be let in once workers have gone on.
func (m *mender) nextTurn(ctx context.Context, scope store.Scope) (_ store.Scope, err error) {
	if scope.Share.Serial, err = m.registry.NextHealing(ctx); err != nil {
		return scope, err
	}
	return scope, m.Store.Admit(ctx, scope)
}
