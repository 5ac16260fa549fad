package handling

import (
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/format/message"
)

// replayed is a delivery that may have been acked before its store went back in time.
type replayed struct {
	*message.Replay
	at message.Position // in the source or the inbox
}

// MayReplay tells a job of the last replay, and of where its delivery is stored.
func (j *Job) MayReplay(r *message.Replay, at message.Position) {
	if at.Key = j.Group; j.isFiring() || r.Covers(at) {
		j.replay = &replayed{r, at}
	}
	j.wasDead = j.wasDead || r.Mute && r.Died(at)
	j.erased = r.Erased(j.Meta.Key, at)
}

func (j *Job) isFiring() bool { return j.timerID != 0 && j.Letter == 0 }

// recall reports whether a job had been handled before the rollback, and at about what time. Its
// handler is told that time, so that the timers which it sets come due when they did.
func (t *Turn) recall(job *Job) (then time.Time, again bool) {
	switch r := job.replay; {
	case r == nil:
		return then, false
	case job.isFiring():
		due := t.Entity.Timer(job.Meta.Timer).Due
		return due, !due.IsZero() && r.CoversTimer(r.at, due)
	default:
		return slices.MinFunc([]time.Time{r.at.Stored, job.Meta.Now}, time.Time.Compare), true // the clock of NATS may be ahead
	}
}

// now is the store's time, as the handler is to see it.
func (r *Run) now() time.Time { return r.clock.Now().Add(-r.lag) }

// ActFor says that, until the returned function is called, the run acts on a message that was
// put aside earlier. If that one was not handled before a rollback, its emits are new.
func (r *Run) ActFor(meta *Meta) (done func()) {
	muted, at := r.muted, meta.Position()
	at.Key = r.Job.Group
	r.muted, r.acting = muted && !r.Job.replay.Excepts(at), true
	return func() { r.muted, r.acting = muted, false }
}
