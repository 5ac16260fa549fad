package handling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// Run is one run of a handler, and the buffer of its effects. It is also the
// handler's context, which is how package fsm and sqlstore.Tx find it.
//
// The methods behind consumer.Msg and consumer.Entity may be called from
// several goroutines; the others belong to the handler's own. A finished run's Job and turn
// may have become another message's, so the former touch those only if it is not finished.
type Run struct {
	context.Context
	*Setting

	Job     *Job
	Version int64    // of the entity; zero if there is none yet
	Number  idgen.ID // of the entity

	mu sync.Mutex
	effects
	turn           *Turn
	watch          *Watch          // the turn's, or nil
	value          any             // the job's
	hookCtx        context.Context // the handler's context as the Around hooks left it
	machine        *[]byte         // the diagram of the state machine that has run, if any
	slot           store.TxSlot
	lag            time.Duration // by how much a replayed message's time is behind the store's
	transitions    int64         // that its machine has made
	muted          bool          // its emits were sent before a rollback
	plainRepair    bool          // it has repaired an entity that has no machine
	acting         bool          // for a message that was put aside earlier
	compensating   bool          // it is a run of Handler.Dead
	mixedRows      bool          // rows may have been added for such a message
	called         bool
	handled        error  // what the handler returned, whatever the Around hooks made of it
	rejection      error  // the message is a dead letter, whatever the handler returns
	rejectedLedger []byte // to store with that letter, if not nil
	failure        error  // fails the run even if the handler returns nil
	fault          bool   // the failure is onceflow's, so it counts no attempt
	finished       bool
}

// effects only ever grow or are replaced, so that a copy is a snapshot.
type effects struct {
	Entity   envelope.Envelope
	outbox   []byte
	entries  int
	subjects []string // of what the handler emitted
	reply    []byte   // to store with the token
	replied  int      // bytes of all the turn's replies
}

type runKey struct{}

// From returns the run that a handler's context belongs to, or nil.
func From(ctx context.Context) *Run {
	run, _ := ctx.Value(runKey{}).(*Run)
	return run
}

// Value implements context.Context.
func (r *Run) Value(key any) any {
	switch key.(type) {
	case runKey:
		return r
	case store.TxSlotKey:
		return &r.slot
	}
	return r.Context.Value(key)
}

// Finished reports whether the run's handler has returned, or has been abandoned.
func (r *Run) Finished() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.finished
}

// Handler returns the handler that is running.
func (r *Run) Handler() *Handler { return &r.rules.Handler }

// NewID returns a Snowflake ID. If there is none to be had, the run is void.
func (r *Run) NewID() (idgen.ID, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.newID()
}

func (r *Run) newID() (idgen.ID, error) {
	if r.finished {
		return 0, ErrFinished
	}
	id, err := r.world.NewID()
	if err != nil {
		r.failure, r.fault = err, true
	}
	return id, err
}

// Emit buffers a message, to be published after delay if that is positive. It keeps header.
func (r *Run) Emit(subject string, header nats.Header, v any, delay time.Duration) error {
	rules := r.rules
	data, err := Marshal(rules.Handler.Codec, v)
	if err != nil {
		return Permanentf("emit to %q: %w", text.Clip(subject, 200), untrusted.Error(err))
	}
	if rules.Inject != nil {
		if header == nil {
			header = nats.Header{}
		}
		rules.Inject(r.hookCtx, header)
	}
	entry := outbox.Entry{Subject: subject, Header: header, Data: data}
	if err := entry.Check(r.world.MaxPayload()); err != nil {
		return Permanentf("emit to %q: %w", text.Clip(subject, 200), err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.finished:
		return ErrFinished
	case rules.MuteEmits:
		return nil
	case delay > 0 && len(data) > limit.Entity/2:
		return Permanentf("emit to %q: a delayed message has at most %d bytes", subject, limit.Entity/2)
	case len(r.subjects) >= limit.Emits:
		return Permanentf("emit to %q: one message may emit at most %d", subject, limit.Emits)
	case len(r.outbox)-len(r.turn.outbox)+len(data) > limit.EmitBytes:
		return Permanentf("emit to %q: one message may emit at most %d bytes in all", subject, limit.EmitBytes)
	}
	if r.subjects = append(r.subjects, subject); r.muted { // which the history shows as it did
		return nil
	}
	if delay > 0 {
		return r.addDelayed(&entry, r.now().Add(delay))
	}
	return r.addEntry(&entry)
}

// addEntry adds an entry to the outbox.
func (r *Run) addEntry(entry *outbox.Entry) error {
	id, err := r.newID()
	if err != nil {
		return err
	}
	entry.ID, entry.Key = int64(id), r.Job.Group
	r.outbox = entry.Append(r.outbox)
	r.entries++
	return nil
}

// ExpireAfter sets when the entity expires; zero or less means never.
func (r *Run) ExpireAfter(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Entity.Expires = time.Time{}
	if d > 0 {
		r.Entity.Expires = time.UnixMilli(r.now().Add(d).UnixMilli())
	}
}

// Savepoint is a run's effects at one moment.
type Savepoint struct{ effects }

// Save returns the effects so far. Only the latest Savepoint can be restored.
func (r *Run) Save() Savepoint {
	r.slot.Savepoint(r)
	return Savepoint{r.effects}
}

// Restore drops the effects since a savepoint, after a part of the run has failed with cause.
// If that cannot be done, the whole run fails.
func (r *Run) Restore(s Savepoint, cause error) {
	r.effects = s.effects
	if err := r.slot.Undo(r); err != nil {
		r.Fail(fmt.Errorf("undo the SQL rows of an action that ended with %q: %w", cause.Error(), err))
	}
}

// EmittedSince returns the subjects emitted since a savepoint.
func (r *Run) EmittedSince(s Savepoint) []string { return r.subjects[len(s.subjects):] }

// CanContain reports whether the run can go on after a part of it failed with
// err. It cannot if the error is not that part's own.
func (r *Run) CanContain(err error) bool {
	_, snoozed := errors.AsType[*SnoozeError](err)
	_, down := errors.AsType[*DownError](err)
	databases := errors.Is(err, store.ErrBegin) || r.slot.Used() && r.turn.transient(err)
	return !snoozed && !down && !databases && r.failure == nil && r.Err() == nil
}

// Fail makes the run fail with err, whatever the handler returns.
func (r *Run) Fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = err
}

// Reject makes the message a dead letter, whatever the handler returns. The run's effects are
// dropped, but for one: unless ledger is nil, it replaces the Machine of Before.
func (r *Run) Reject(err error, ledger []byte) { r.rejection, r.rejectedLedger = err, ledger }

// Before returns the entity as it was when the run began.
func (r *Run) Before() *envelope.Envelope { return &r.turn.Entity }

// Revive decodes a message that was put aside earlier, for use within this run.
func (r *Run) Revive(meta *Meta, data []byte) (any, error) {
	decoded, err := r.rules.decode(meta, data)
	if err != nil {
		return nil, err
	}
	return r.Handler().Attach(decoded.Value, meta, r), nil
}

// call runs the user's handler inside the hooks.
func (r *Run) call() (err error) {
	defer untrusted.Recover(&err)
	if around := r.rules.Around; around != nil {
		return around(r, &r.Job.Meta, r.handle)
	}
	return r.handle(r)
}

// close refuses the handler's further calls, and returns the run's error, given the hooks'.
func (r *Run) close(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	switch {
	case r.failure != nil:
		return r.failure
	case r.rejection != nil:
		return r.rejection
	case err == nil && (r.Err() != nil || errors.Is(r.handled, ErrNeedsNewerCode) || errors.Is(r.handled, errStillRunning) || r.forMachine()):
		return r.handled // which is no hook's to forgive
	}
	return err
}

// errStillRunning is the error of a handler that an Around hook has left behind on another goroutine.
var errStillRunning = errors.New("an Around hook returned before the handler did")

// handle recovers by itself, so that the hooks see a panic as an error.
func (r *Run) handle(ctx context.Context) (err error) {
	r.mu.Lock()
	again := r.called
	if !again {
		r.called, r.handled = true, errStillRunning
	}
	r.mu.Unlock()
	if again {
		return errors.New("an Around hook called the handler twice; return the error, and the message is retried")
	}
	returned := false
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.finished && (returned || err != nil) {
			err = cmp.Or(r.failure, r.rejection, err) // which the hooks should see
			r.handled = err
		}
	}()
	defer untrusted.Recover(&err)
	r.hookCtx = ctx
	job, h, value := r.Job, r.Handler(), r.value
	if job.change != nil {
		if returned, err = r.repair(); returned || err != nil {
			return err
		}
	}
	if r.value = nil; value == nil {
		if value, err = r.decode(job); err != nil {
			return err
		}
	}
	if err = r.rules.Upgrades.Apply(h.EntityCodec, &r.Entity); err != nil {
		return err
	}
	err = h.Handle(ctx, h.Attach(value, &job.Meta, r), r)
	returned = true
	return err
}

// decode returns a job's message anew, for Handler.Attach.
func (r *Run) decode(job *Job) (any, error) {
	switch h, name := r.Handler(), job.Meta.Timer; {
	case job.timerID == 0 && job.change == nil:
		decoded, err := h.Decode(&job.Meta, job.Data)
		if err != nil {
			return nil, fmt.Errorf("cannot decode the message a second time: %w", err)
		}
		return decoded.Value, nil
	case h.DecodeTimer != nil:
		value, err := h.DecodeTimer(name, []byte(r.Entity.Timer(name).Data))
		if err != nil {
			return nil, Permanentf("timer %q: %w", name, untrusted.Error(err))
		}
		return value, nil
	}
	return nil, nil
}
