package consumertest

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

// arrive delivers a message, and then those that were waiting for it.
func (k *Kit) arrive(m *message) Result {
	k.t.Helper()
	job := m.identify()
	switch {
	case !m.settled.IsZero() && !k.Now().Before(m.settled.Add(k.cfg.Retention)):
		// Its token has expired, but it lies in the settled range.
		return k.report(m, job, handling.Duplicate, nil)
	case slices.Contains(k.pending, m):
	case job.Unblocks:
		k.pending = slices.Insert(k.pending, 0, m)
	default:
		k.pending = append(k.pending, m)
	}
	if k.behindAnother(m) {
		return Result{Outcome: Held, message: m}
	}
	result := k.play(m, job)
	for next := k.nextMessage(); next != nil && !next.nextAt().After(k.Now()); next = k.nextMessage() {
		k.play(next, next.identify())
	}
	return result
}

// behindAnother reports whether an ordered consumer has an earlier message of m's key.
func (k *Kit) behindAnother(m *message) bool {
	return k.cfg.Ordered && m.group != "" &&
		k.pending[slices.IndexFunc(k.pending, func(p *message) bool { return p.group == m.group })] != m
}

// nextMessage returns the unsettled message that is delivered next, or nil. Of those that wait for
// one group, it is the one that has waited longest, so a failed probe goes to the back.
func (k *Kit) nextMessage() (next *message) {
	for _, m := range k.pending {
		sooner := next == nil || cmp.Or(m.nextAt().Compare(next.nextAt()), m.due.Compare(next.due)) < 0
		if !m.blocked && sooner && !k.behindAnother(m) {
			next = m
		}
	}
	return next
}

// play takes one delivery through the protocol.
func (k *Kit) play(m *message, job *handling.Job) Result {
	k.t.Helper()
	t, err := k.memory.claim(job)
	if err == nil && t.Fingerprint != job.Fingerprint {
		k.cfg.Mismatch(job)
		t, err = k.memory.claim(job)
	}
	if err == nil && t.finished() && !k.cfg.Duplicate(job) {
		t, err = k.memory.claim(job)
	}
	if err != nil {
		k.t.Fatalf("consumertest: the clock has been moved too far: %v", err)
	}
	switch m.token, m.throttled, m.failed = job.Token, nil, t.Attempts > 0; {
	case t.finished():
		job.Meta.Stamp = idgen.ID(t.Stamp)
		k.ack(m)
		return k.report(m, job, handling.Duplicate, nil)
	case t.notBefore.After(k.Now()):
		m.due = t.notBefore
		return Result{Outcome: Held, message: m}
	}

	if !k.gates.admit(job, t.Attempts) {
		k.memory.putToken(job.Token, handling.Release(t.Token, handling.Released).Token, 0, k.cfg.Retention)
		m.due, m.throttled = k.Now(), &job.Gate
		return Result{Outcome: Held, message: m}
	}

	ran := false
	ctx, cancel := context.WithCancelCause(context.Background())
	rules := k.cfg.Rules
	rules.Handler.Handle = func(ctx context.Context, value any, run *handling.Run) error {
		if ran = true; k.timeouts > 0 {
			k.timeouts--
			cancel(handling.ErrTimeout)
		}
		return k.cfg.Handler.Handle(ctx, value, run)
	}
	var turn handling.Turn
	turn.Begin(handling.NewSetting(&rules, k.memory, k.memory), k.memory.entity(job.Group))
	turn.Watch = &handling.Watch{Supervisor: &k.gates}
	result := turn.Play(ctx, job, t.Token)
	if cancel(nil); result.Outcome == handling.Done {
		k.gates.succeeded()
	}
	if errors.Is(result.Err, store.ErrNoTransactions) {
		k.t.Fatalf("consumertest: the handler called sqlstore.Tx, and the kit has no database; test it with sqlstore on SQLite and a NATS server")
	}
	if ran && k.crashes > 0 {
		return k.crash(m, t.Token)
	}

	effects := store.CommitGroup{Key: job.Group}
	turn.Effects(&effects)
	k.memory.putToken(job.Token, result.Token, result.Wait, k.cfg.Retention)
	k.memory.commit(&effects)
	k.memory.rows = turn.AppendRows(k.memory.rows)
	for _, hook := range k.cfg.Committed {
		hook(1, 0)
	}
	if m.due, m.blocked = k.Now().Add(result.Wait), result.Outcome == handling.Blocked; result.Final() {
		k.ack(m)
	}
	k.relay(effects.Outbox)
	return k.report(m, job, result.Outcome, result.Err)
}

// crash leaves a token as the worker that takes it over will find it.
func (k *Kit) crash(m *message, t store.Token) Result {
	k.crashes--
	if t.Strikes >= handling.MaxStrikes { // it ran alone
		t.Deaths++
	}
	t.Strikes++
	k.memory.putToken(m.token, t, k.cfg.Lease, k.cfg.Retention)
	m.due = k.Now().Add(k.cfg.Lease)
	return Result{Outcome: Crashed, message: m}
}

func (k *Kit) ack(m *message) {
	if m.settled.IsZero() {
		m.settled = k.Now()
	}
	k.pending = slices.DeleteFunc(k.pending, func(p *message) bool { return p == m })
	for _, p := range k.pending {
		p.blocked = p.blocked && p.group != m.group
	}
}

// report tells the hooks what a running consumer would tell them.
func (k *Kit) report(m *message, job *handling.Job, outcome handling.Outcome, cause error) Result {
	switch outcome {
	case handling.Skipped:
		outcome = handling.Done
	case handling.Released, handling.Blocked:
		return Result{Outcome: Held, Err: cause, message: m}
	default:
		for _, hook := range k.cfg.Settled {
			hook(&job.Meta, outcome, cause)
		}
	}
	return Result{Outcome: consumer.Outcome(outcome), Err: cause, message: m}
}
