package handling

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
)

// A repair comes through the inbox, and is committed as a message is. It is made whole or refused
// whole, with no retry, and its commit emits the verdict. If the entity has a state machine, the
// handler is given the repair as that machine's timer, after its data and emits have been made.

// Why a repair is refused.
var (
	ErrChanged = errors.New("the entity has changed since the repair was drawn up")
	ErrErased  = fmt.Errorf("%w: its key has been erased", ErrChanged)
)

// identifyRepair makes a job of a repair, given as ownmsg.ParseInbox reads it or as its dead letter.
func (r *Rules) identifyRepair(job *Job, meta Meta, l *ownmsg.Letter) {
	meta.Consumer, meta.Key, meta.Timer, meta.ID = r.Name, l.Key, envelope.RepairTimer, l.MessageID
	*job = Job{Meta: meta, Data: l.Data, Urgent: true}
	if job.change, job.refusal = ownmsg.DecodeChange(l.Data); job.change == nil {
		job.change = new(ownmsg.Change)
	}
	r.name(job, timerIDs, meta.ID)
}

// Judged tells a repair's job of the verdict that has been published on it, if any. Unless it is
// a duplicate, the store has then lost that commit.
func (j *Job) Judged(v *ownmsg.Verdict) { j.verdict = v }

// Change returns the repair that the run makes, or nil.
func (r *Run) Change() *ownmsg.Change { return r.Job.change }

// repair makes the run's change, but for the state machine's part. It reports whether there is none.
func (r *Run) repair() (whole bool, err error) {
	c := r.Job.change
	ledger, err := machine.Decode(r.Entity.Machine)
	if err == nil {
		err = r.checkSeen(ledger.State)
	}
	if err == nil { // first, so that an ordered key's emits cannot hold it up
		err = r.addVerdict(ownmsg.Verdict{})
	}
	if err == nil && c.Data != nil {
		err = r.replaceData(c)
	}
	for i := 0; i < len(c.Emits) && err == nil; i++ {
		err = r.Emit(c.Emits[i].Subject, maps.Clone(c.Emits[i].Header), c.Emits[i].Data, c.Emits[i].Delay)
	}
	if err != nil {
		return false, err
	}
	if r.plainRepair = ledger.State == ""; r.plainRepair { // whose ledger holds only a history
		r.RepairTimers()
		r.RecordRepair(&ledger, "")
		r.Entity.Machine = ledger.Encode()
	}
	return r.plainRepair, nil
}

// RepairTimers makes the change's timers. A machine calls it after its hook, which they overrule.
func (r *Run) RepairTimers() {
	c := r.Job.change
	for _, name := range c.CancelTimers {
		r.CancelTimer(name)
	}
	for _, t := range c.SetTimers {
		r.SetUserTimer(t.Name, t.Due, []byte(r.Entity.Timer(t.Name).Data))
	}
}

// replaceData refuses data that no handler could be given.
func (r *Run) replaceData(c *ownmsg.Change) error {
	h := r.Handler()
	r.Entity.Data, r.Entity.Upgrades = c.Data, c.Upgrades
	if err := r.rules.Upgrades.Apply(h.EntityCodec, &r.Entity); err != nil {
		return err
	}
	return h.CheckData(h.EntityCodec, bytes.Clone(r.Entity.Data))
}

// checkSeen refuses an entity that is not the one which the change was drawn up for.
//
// A replay comes to a repair after all of the source's messages, and so at another version. One that
// had been made is then made again, if what it replaces is still the same.
func (r *Run) checkSeen(state string) error {
	job, c := r.Job, r.Job.change
	switch again := job.verdict != nil && (job.replay != nil || job.Letter != 0); {
	case r.Version == 0:
		return fmt.Errorf("%w: it no longer exists", ErrChanged)
	case !again && (r.Version != c.Seen.Version || int64(r.Number) != c.Seen.Number):
		return fmt.Errorf("%w: it was at version %d, and is at %d", ErrChanged, c.Seen.Version, r.Version)
	case c.State != "" && r.Renames().Of(state) != r.Renames().Of(c.Seen.State):
		return fmt.Errorf("%w: it was in state %q, and is in %q", ErrChanged, c.Seen.State, state)
	case c.Data != nil && store.Fingerprint(r.Entity.Data) != c.Seen.Data:
		return fmt.Errorf("%w: it has other data", ErrChanged)
	}
	return nil
}

// RecordRepair adds the run's repair to a ledger's history. from is the state before it.
func (r *Run) RecordRepair(ledger *machine.Ledger, from string) {
	m := &r.Job.Meta
	ledger.Add(&machine.Record{
		Time: m.Now, Event: envelope.RepairTimer, MessageID: m.ID, Stamp: m.Stamp,
		Outcome: machine.Applied, From: from, To: ledger.State, Emitted: r.subjects, Note: r.Job.change.Note(),
	})
}

// addVerdict emits a verdict, unless there has been one.
func (r *Run) addVerdict(v ownmsg.Verdict) error {
	data, err := json.Marshal(v)
	if err != nil || r.Job.verdict != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.addEntry(&outbox.Entry{Subject: ownmsg.Names(r.Job.Meta.Consumer).Verdict(r.Job.Meta.ID), Data: data})
}

// refuseRepair ends a repair that cannot be made. If the operator has been told that it was, nobody
// waits for a verdict, and so it becomes a dead letter.
func (t *Turn) refuseRepair(run *Run, token store.Token, cause error) Result {
	job, state, outcome := run.Job, store.Done, Refused
	err := run.addVerdict(ownmsg.Verdict{Refusal: text.Clip(cause.Error(), maxAnswerError), Changed: errors.Is(cause, ErrChanged)})
	if job.verdict != nil && job.verdict.Refusal == "" && !errors.Is(cause, ErrErased) {
		cause = fmt.Errorf("the store has lost a repair (%s), which cannot be made again: %w", job.change.Note(), cause)
		state, outcome = store.Dead, Dead
		_, err = run.addLetter(job, cause, false)
	}
	if err != nil {
		return t.interrupt(token, err)
	}
	t.applyEffects(run, false)
	return finish(token, state, outcome, cause)
}
