package handling

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// A delayed emit is a timer with data, and so is journalled, copied and replayed as timers are. Only
// an entity can have one, and the emitting message may have none. So its commit sends the emit to
// the inbox, and from there it gets an entity of its own, which ends when the timer has fired.

const delayedKeyPrefix = "\x00emit "

// IsDelayedKey reports whether a key is that of a delayed emit's entity.
func IsDelayedKey(key string) bool { return strings.HasPrefix(key, delayedKeyPrefix) }

func (j *Job) isDelayedEmit() bool { return j.Meta.Timer == envelope.EmitTimer }

// addDelayed is addEntry for an entry that is due later.
func (r *Run) addDelayed(entry *outbox.Entry, due time.Time) error {
	id, err := r.newID()
	if err != nil {
		return err
	}
	entry.ID = int64(id)
	carrier := ownmsg.Names(r.rules.Name).Delayed(entry, due)
	if err := carrier.Check(r.world.MaxPayload()); err != nil {
		return Permanentf("emit to %q with a delay: %w", entry.Subject, err)
	}
	return r.addEntry(&carrier)
}

func (r *Rules) identifyDelayed(job *Job, meta Meta, l *ownmsg.Letter) {
	// A store that has gone back in time may give out an ID again, but not for the same time.
	meta.ID = l.ID.String() + " " + strconv.FormatInt(l.Time.UnixMilli(), 10)
	meta.Consumer, meta.Key, meta.Timer = r.Name, delayedKeyPrefix+meta.ID, envelope.EmitTimer
	*job = Job{Meta: meta, Data: l.Data, due: l.Time}
	r.name(job, delayIDs, meta.ID)
}

// playDelayed sets a delayed emit's timer or, if that has fired, emits it.
func (r *Run) playDelayed() {
	job, timer := r.Job, r.Entity.Timer(envelope.EmitTimer)
	if !job.due.IsZero() {
		// In a replay, a time that had passed would count as fired.
		due := slices.MaxFunc([]time.Time{job.due, r.now()}, time.Time.Compare)
		r.setTimer(envelope.Timer{Name: envelope.EmitTimer, Due: due, Data: string(job.Data)})
		return
	}
	if !r.endTimer() {
		return
	}
	r.Entity.Expires = time.UnixMilli(1)
	if job.discard || r.muted || r.rules.MuteEmits {
		return
	}
	entries, err := outbox.Decode(nil, []byte(timer.Data))
	for i := 0; i < len(entries) && err == nil; i++ {
		err = r.addEntry(&entries[i])
	}
	if err != nil {
		r.Fail(err)
	}
}
