package handling

import (
	"cmp"
	"fmt"

	"github.com/onceflow/onceflow/internal/core/build"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/text"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// maxLetterError has room for a panic's stack.
const maxLetterError = 4096

// DeadLetter adds to the run's effects a dead letter of another message, one that
// was put aside earlier. With BlockOnFailure the entity is then Blocked.
func (r *Run) DeadLetter(parked *machine.Parked, cause error) error {
	block := r.rules.BlockOnFailure
	job := &Job{Meta: parked.Meta, Data: parked.Data, wasDead: parked.WasDead || r.muted}
	if replay := r.Job.replay; replay != nil && replay.Mute && replay.Died(job.Meta.Position()) {
		job.wasDead = true
	}
	letter, err := r.addLetter(job, cause, block)
	if block && err == nil {
		r.Entity.Blocked = letter
	}
	return err
}

// callDead adds what Handler.Dead emits for a job, and returns the cause that its letter is to give.
func (r *Run) callDead(job *Job, cause error) (_, fault error) {
	h := r.Handler()
	// A reused id's first message has had its effects, which must not be compensated.
	if h.Dead == nil || job.wasDead || job.unread || job.reused || envelope.IsMachineTimer(job.Meta.Timer) || job.isDelayedEmit() {
		return cause, nil
	}
	if _, again := r.turn.recall(job); again && job.replay.Mute {
		return cause, nil
	}
	// It has a run of its own, so that it can change nothing once it has failed or returned.
	hook := &Run{Context: r.Context, Job: r.Job, effects: r.effects, turn: r.turn, Setting: r.Setting, watch: r.watch, hookCtx: r.Context, compensating: true}
	hook.slot.Close()
	err := hook.close(untrusted.Call(func() error {
		value, err := hook.decode(job)
		if err != nil {
			return err
		}
		return h.Dead(h.Attach(value, &job.Meta, hook), cause)
	}))
	switch {
	case hook.fault:
		return cause, err
	case err != nil:
		return fmt.Errorf("WithOnDead failed (%s), after: %w", text.Clip(err.Error(), maxLetterError/2), cause), nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outbox, r.entries = hook.outbox, hook.entries
	return cause, nil
}

// addLetter puts a job's dead letter in the outbox and returns the letter's id.
func (r *Run) addLetter(job *Job, cause error, blocking bool) (int64, error) {
	cause, fault := r.callDead(job, cause)
	if fault != nil {
		return 0, fault
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	id, err := r.newID()
	if err != nil {
		return 0, err
	}
	m := &job.Meta
	entries, err := ownmsg.Letter{
		ID: id, Time: r.clock.Now().UTC(), Consumer: m.Consumer, Build: build.Name(),
		Error: text.Clip(cause.Error(), maxLetterError), Attempts: m.Attempt,
		Key: cmp.Or(m.Key, job.strayKey), MessageID: m.ID, Stamp: m.Stamp, Unread: job.unread, ReusedID: job.reused, Blocking: blocking,
		Stream: m.Stream, Sequence: m.Sequence, Stored: m.Stored.UTC(),
		Timer: m.Timer, TimerID: job.timerID, Subject: m.Subject, Header: m.Header, Data: job.Data,
	}.Entries(r.world.MaxPayload())
	for i := 0; i < len(entries) && err == nil; i++ {
		err = r.addEntry(&entries[i])
	}
	return int64(id), err
}
