package handling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// Turn handles the claimed messages of one key one after another, each on a copy
// of the state that the one before left, and gathers their effects for one commit.
type Turn struct {
	// Watch may be set after Begin.
	Watch *Watch

	*Setting

	claimed store.Entity
	before  envelope.Envelope
	damage  error // why the claimed entity cannot be read

	effects
	version int64
	number  int64
	vacant  bool // the entity was made only to be blocked, and no longer is

	added *Addition // the last, or nil

	running *Run        // while its handler runs
	token   store.Token // of running
}

// Setting is what the turns of one claim share. It never changes.
type Setting struct {
	rules *Rules
	world World
	clock Clock
}

// NewSetting returns the Setting of those three.
func NewSetting(rules *Rules, world World, clock Clock) *Setting {
	return &Setting{rules, world, clock}
}

// Begin starts a turn on an entity as it was claimed.
func (t *Turn) Begin(setting *Setting, claimed store.Entity) {
	*t = Turn{Setting: setting, claimed: claimed, version: claimed.Version, number: claimed.Number}
	t.Entity, t.damage = envelope.Decode(claimed.Body)
	t.before = t.Entity
}

// Claimed returns the entity that the turn began with.
func (t *Turn) Claimed() store.Entity { return t.claimed }

// Began returns a time by the store's clock that lies before the turn's commit.
func (t *Turn) Began() time.Time { return t.clock.Began() }

// Play handles one message whose token has been claimed. After a result that
// does not let the turn go on, the remaining messages must be released.
func (t *Turn) Play(ctx context.Context, job *Job, token store.Token) Result {
	job.Meta.Stamp, job.Meta.Attempt, job.Meta.Now = idgen.ID(token.Stamp), int(token.Attempts)+1, t.clock.Now()

	if job.erased || t.Entity.Erased() || job.Meta.Timer == envelope.ErasedTimer { // which only wakes its lane
		return t.drop(ctx, job, token)
	}
	if version := envelope.VersionOf(t.claimed.Schema); version > t.rules.Version && !job.isDelayedEmit() {
		return t.awaitNewerCode(token, fmt.Errorf("%w: the entity has version %d, and this worker %d",
			ErrNeedsNewerCode, version, t.rules.Version))
	}
	if blocked := t.Entity.Blocked; t.rules.Ordered && blocked != 0 && blocked != int64(job.Letter) && !job.discard && job.change == nil {
		return Release(token, Blocked)
	}

	run := t.newRun(ctx, job)
	if then, again := t.recall(job); again {
		run.lag, run.muted, job.Meta.Now = job.Meta.Now.Sub(then), job.replay.Mute, then
	}
	switch {
	case job.verdict != nil && job.verdict.Refusal != "": // the operator has been told so
		return t.done(run, token, Skipped, false)
	case job.refusal != nil:
		job.Meta.Attempt = 0
		return t.refuse(run, token, &PermanentError{Err: job.refusal})
	case t.damage != nil && !job.discard:
		return t.deadLetter(run, token, &PermanentError{Err: t.damage}, false)
	case job.isDelayedEmit():
		run.playDelayed()
		return t.done(run, token, Skipped, false)
	case token.Deaths >= MaxDeaths:
		job.wasDead = job.wasDead || token.Deaths >= 2*MaxDeaths // Handler.Dead may kill the process too
		return t.deadLetter(run, token, fmt.Errorf("the process died %d times while it handled this message alone", token.Deaths), true)
	case job.discard, job.timerID != 0 && t.Entity.Timer(job.Meta.Timer).ID != int64(job.timerID):
		if run.endTimer() {
			run.keepMachineTimer()
		}
		return t.done(run, token, Skipped, false) // it is discarded, or a timer that was cancelled or replaced
	}

	t.running, t.token, run.value, job.value = run, token, job.value, nil
	t.Watch.begin(run)
	return t.conclude(run.call())
}

// Running reports whether a Play has called its handler, and has not returned.
func (t *Turn) Running() bool { return t.running != nil }

// Abort ends a Play whose goroutine has exited inside the handler, and returns its result.
func (t *Turn) Abort(cause error) Result {
	t.running.Fail(cause)
	return t.conclude(cause)
}

// conclude decides on the run, given the error with which it ended.
func (t *Turn) conclude(err error) Result {
	run, token := t.running, t.token
	if !t.Watch.end(run) {
		return Result{Outcome: Abandoned}
	}
	ctx, job := run.Context, run.Job
	t.running, err = nil, run.close(err)
	tx, rows := run.slot.Take()
	// A hook can forgive the handler's error, but half of its effects must not count.
	forgiven := err == nil && run.handled != nil
	if err == nil && !forgiven {
		err = cmp.Or(store.CheckRows(rows), run.check())
	}
	blameless := run.fault
	if err == nil && !forgiven && tx != nil && len(rows) > 0 { // the message commits alone, so they need not wait
		err, rows = tx.Write(ctx, rows), nil
		blameless = err != nil && job.retryCarefully(run.mixedRows)
	}
	blameless = blameless || run.slot.Used() && t.transient(err)
	if err != nil || forgiven {
		if tx != nil {
			tx.Rollback()
		}
		tx, rows = nil, nil
	}

	switch {
	case run.rejection != nil && run.failure == nil:
		rejected := t.newRun(ctx, job)
		if run.rejectedLedger != nil {
			rejected.Entity.Machine = run.rejectedLedger
		}
		return t.refuse(rejected, token, err)
	case err != nil:
		return t.fail(ctx, job, token, err, blameless)
	}
	after := run
	if forgiven || job.timerID != 0 || job.Unblocks { // there is more to change, and the handler's run is closed
		if after = t.newRun(ctx, job); !forgiven {
			after.effects = run.effects
		}
		after.endTimer()
	}
	addition := t.newAddition(run, rows)
	result := t.done(after, token, Done, t.rules.Handler.Keyed && !forgiven)
	if result.Final() {
		result.Tx, t.added = tx, cmp.Or(addition, t.added)
	} else if tx != nil {
		tx.Rollback()
	}
	return result
}

// check refuses the effects of a handler that has succeeded, if they cannot be kept.
func (r *Run) check() error {
	if size := r.Entity.Size(); size > limit.Entity {
		return Permanentf("the entity would take %d bytes; the limit is %d", size, limit.Entity)
	}
	return r.checkMachineRan()
}

// done applies the effects of a run whose message is done.
func (t *Turn) done(run *Run, token store.Token, outcome Outcome, create bool) Result {
	if run.Job.Unblocks && run.Job.timerID == 0 && run.Entity.Blocked == 0 {
		run.wakeMachine()
	}
	if run.failure != nil {
		return t.interrupt(token, run.failure)
	}
	if run.Job.change != nil && outcome == Done {
		outcome = Repaired
	}
	token.Result = run.reply
	t.applyEffects(run, create)
	return finish(token, store.Done, outcome, nil)
}

// Fail decides what follows an error of a job's transaction, on a turn that has
// been put back to where it was before the job.
func (t *Turn) Fail(ctx context.Context, job *Job, token store.Token, err error) Result {
	return t.fail(ctx, job, token, err, t.transient(err))
}

// FailCommit is Fail for the error of Result.Tx.Commit, which the rows of the turn's earlier
// messages may have caused. It then does not count, and the job is the first of its next turn.
func (t *Turn) FailCommit(ctx context.Context, job *Job, token store.Token, err error) Result {
	return t.fail(ctx, job, token, err, t.transient(err) || t.HasRows())
}

// transient reports whether the error of a handler that had the store's transaction
// is the database's doing.
func (t *Turn) transient(err error) bool {
	transactor, ok := t.world.Backend().(store.Transactor)
	return ok && err != nil && !IsPermanent(err) && transactor.Transient(err)
}

func (t *Turn) fail(ctx context.Context, job *Job, token store.Token, err error, blameless bool) Result {
	token.Strikes, token.Deaths = 0, 0 // it ran, and the process lived
	snooze, snoozed := errors.AsType[*SnoozeError](err)
	switch {
	case ctx.Err() != nil && errors.Is(context.Cause(ctx), ErrTimeout):
		err = timedOut(err)
	case blameless, ctx.Err() != nil, errors.Is(err, store.ErrBegin):
		return t.interrupt(token, err)
	case job.change != nil && !snoozed:
	case errors.Is(err, ErrNeedsNewerCode):
		return t.awaitNewerCode(token, err)
	case snoozed:
		return later(token, Snoozed, max(snooze.For, minSnooze), err)
	case IsPermanent(err), errors.Is(err, store.ErrTooManyRows):
		return t.refuse(t.newRun(ctx, job), token, err)
	}
	switch {
	case job.change != nil:
		return t.refuseRepair(t.newRun(ctx, job), token, err)
	case t.Watch != nil && t.Watch.Spare(err):
		return later(token, Snoozed, 0, err)
	case job.Meta.Attempt >= t.rules.MaxAttempts:
		return t.deadLetter(t.newRun(ctx, job), token, err, true)
	}
	token.Attempts++
	wait := brokenBackoff
	if broken := untrusted.Call(func() error { wait = t.rules.Backoff(job.Meta.Attempt); return nil }); broken != nil {
		err = fmt.Errorf("%w (Config.Backoff: %w)", err, broken)
	}
	return later(token, Retry, t.jitter(wait), err)
}

// refuse makes a dead letter of a message that this code will never accept, unless newer code
// runs that might.
func (t *Turn) refuse(run *Run, token store.Token, cause error) Result {
	switch newer, err := t.world.NewerCode(run); {
	case err != nil:
		return t.interrupt(token, err)
	case newer == NewerCodeRuns && !run.Job.Final:
		return t.awaitNewerCode(token, fmt.Errorf("%w: %w", ErrNeedsNewerCode, cause))
	case errors.Is(cause, ErrUnwanted) && newer == NewerCodeGone:
		cause = RolledBack(cause)
	case errors.Is(cause, ErrUnwanted):
		return t.done(run, token, Skipped, false)
	}
	return t.deadLetter(run, token, cause, true)
}

// deadLetter applies a run's effects with its message's dead letter among them.
func (t *Turn) deadLetter(run *Run, token store.Token, cause error, block bool) Result {
	if run.Job.change != nil {
		return t.refuseRepair(run, token, cause)
	}
	block = block && t.rules.BlockOnFailure && run.Job.Group != ""
	letter, err := run.addLetter(run.Job, cause, block)
	if err != nil {
		return t.interrupt(token, err)
	}
	if block {
		run.Entity.Blocked = letter
	}
	t.applyEffects(run, false)
	return finish(token, store.Dead, Dead, cause)
}

func (t *Turn) newRun(ctx context.Context, job *Job) *Run {
	run := &Run{Context: ctx, Job: job, Version: t.version, Number: idgen.ID(t.number), effects: t.effects, turn: t, Setting: t.Setting, watch: t.Watch}
	run.slot.Backend = t.world.Backend()
	if t.added != nil {
		run.slot.Earlier = t.added
	}
	if t.version == 0 {
		run.Number = job.Meta.Stamp
	}
	if run.Entity.Blocked == int64(job.Letter) {
		run.Entity.Blocked = 0
	}
	return run
}

// applyEffects makes a run's effects the turn's. The version counts changes, so it does
// not depend on how messages fell into batches.
func (t *Turn) applyEffects(run *Run, create bool) {
	if create && t.version == 0 || !run.Entity.Equal(&t.Entity) {
		t.version, t.number = t.version+1, int64(run.Number)
	}
	t.effects = run.effects
	t.subjects, t.reply = nil, nil
	t.vacant = run.Job.discard && run.Job.Unblocks && t.Entity.Equal(&envelope.Envelope{})
}

// Size is about how many bytes the turn's commit will carry.
func (t *Turn) Size() int { return len(t.outbox) + t.replied + t.Entity.Size() + t.RowsSize() }

// OutboxSize is how many bytes of messages the turn has emitted.
func (t *Turn) OutboxSize() int { return len(t.outbox) }

// Effects writes the turn's effects into its commit, whose Key is set.
func (t *Turn) Effects(g *store.CommitGroup) {
	g.Version, g.Outbox, g.Entries = t.claimed.Version, t.outbox, t.entries
	if t.version == t.claimed.Version {
		return
	}
	g.Entity = &store.Entity{Version: t.version, Schema: envelope.Schema(t.rules.Version), Number: t.number, Body: t.Entity.Encode()}
	// An entity outlives its timers, and with them its parked events.
	if e := &t.Entity; len(e.Timers) == 0 && e.Blocked == 0 {
		g.Entity.Expires = e.Expires
		if t.vacant {
			g.Entity.Expires = time.UnixMilli(1)
		}
	}
	g.Index = t.rules.Index.Change(t.claimed.Number, &t.before, t.number, &t.Entity)
	g.SetTimers = timersOnlyIn(t.Entity.Timers, t.before.Timers, g.Key)
	g.CancelTimers = timersOnlyIn(t.before.Timers, t.Entity.Timers, g.Key)
}

func timersOnlyIn(these, others []envelope.Timer, key string) (only []store.Timer) {
	for _, t := range these {
		if !slices.ContainsFunc(others, func(o envelope.Timer) bool { return o.ID == t.ID }) {
			only = append(only, store.Timer{ID: t.ID, Key: key, Name: t.Name, Due: t.Due, Parking: envelope.IsMachineTimer(t.Name)})
		}
	}
	return only
}
