package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

const own = ownmsg.Names(consumerName)

func (w *world) source() *natsmodel.Stream { return w.nats.Stream(sourceName) }

// ownStream and inbox return nil until a worker has made them.
func (w *world) ownStream() *natsmodel.Stream { return w.nats.Stream(own.Stream()) }

func (w *world) inbox() *natsmodel.Durable {
	if s := w.ownStream(); s != nil {
		return s.Durable(ownmsg.InboxDurable)
	}
	return nil
}

// witness is what has been seen of a run.
type witness struct {
	runs          []*run
	emitted       int // emits so far, without copies
	letters       map[idgen.ID]*letter
	timerLetters  []*letter
	repairLetters []string            // the ids of the repairs that are dead letters
	side          map[string][]string // the ids under which each payload is in the side stream
	ackedFirings  map[*natsmodel.Message]bool
	positions     map[int64]*message // by the time at which the source stored them
	tokenNames    map[store.TokenID]string

	starts map[string][]time.Duration // of each group's handlers

	progressAt time.Duration // when something last got done
	closing    bool          // everything has settled, and the workers are being stopped

	excuses
}

// history is what has been seen of a message.
type history struct {
	copies      []sourceCopy
	lastAttempt int         // of its handler
	mute        bool        // it was acked before a replay without emits
	rewound     bool        // an ordered worker had then undone that ack
	void        bool        // a run of it is
	commit      *commit     // that has handled it as it came from the source, if the store may go back
	begun       []time.Time // when its handler was, by the store's clock; only of a machine
	dropped     bool        // a repair may have dropped its fact
	letters     []*letter
	misplaced   []*letter // which are not among those
	runs        []*run    // that are committed; filled in by the audit
}

// sourceCopy is a message as the source has stored it.
type sourceCopy struct {
	*natsmodel.Message
	place     int       // among all that the source has ever stored
	storeTime time.Time // the store's clock had shown no later time by then

	// When it was first and last delivered, and first acked; zero if never.
	deliveredAt, lastDeliveredAt, ackedAt time.Duration
	lost                                  bool // before it was acked, in a way that the docs allow
	pending                               bool // its last delivery has had no ack
}

// emit is an outbox entry as its stream has stored it.
type emit struct {
	*natsmodel.Message     // the latest copy
	place              int // of the first copy, among all emits
	storedAt           time.Duration
	stepped            time.Duration // excuses.stepped, before the first claim that its commit ends
}

// letter is a dead letter.
type letter struct {
	ownmsg.Letter
	emit
	fate    ownmsg.Kind // what the operator does with it
	inInbox bool
}

// copyOf returns nil for a message that is not the consumer's.
func (w *world) copyOf(stored *natsmodel.Message) *sourceCopy {
	if m := w.messageOf(stored.Data); m != nil {
		return &m.copies[slices.IndexFunc(m.copies, func(c sourceCopy) bool { return c.Message == stored })]
	}
	return nil
}

// messageAt returns the message that the source has stored at some time, or nil.
func (w *world) messageAt(stored time.Time) *message {
	if w.positions[stored.UnixNano()] == nil {
		w.positions = map[int64]*message{}
		for _, m := range w.messages {
			for _, c := range m.copies {
				w.positions[c.Stored.UnixNano()] = m
			}
		}
	}
	return w.positions[stored.UnixNano()]
}

func (w *world) emitOf(data []byte) (r *run, part int) {
	number, rest, _ := parse(data)
	return w.runs[number-1], int(rest[0] - '0')
}

// began notes the start of a message's handler.
func (p *worker) began(m *message, meta *msg) {
	if p.Tracing() {
		p.Tracef(p.process.Name, "handles %s, attempt %d", m.name, meta.Attempt)
	}
	if p.calm && m.lastAttempt == meta.Attempt && p.retention == longRetention {
		p.fail(rerun, "the handler of %s runs twice for attempt %d, with no fault", m.name, meta.Attempt)
	}
	m.lastAttempt = meta.Attempt
	if p.workload.facts {
		m.begun = append(m.begun, meta.Now)
	}
}

// Delivered implements natsmodel.Watcher.
func (w *world) Delivered(s *natsmodel.Stream, d *natsmodel.Durable, m *natsmodel.Message) {
	if s.Config.Name != sourceName || !w.reads(d, m) {
		return
	}
	if c := w.copyOf(m); c != nil {
		c.deliveredAt, c.lastDeliveredAt, c.pending = cmp.Or(c.deliveredAt, w.Now()), w.Now(), true
	}
}

// Acked implements natsmodel.Watcher.
func (w *world) Acked(s *natsmodel.Stream, d *natsmodel.Durable, m, meant *natsmodel.Message, sent time.Duration) {
	if !w.reads(d, m) {
		w.progressAt = w.Now()
		return
	}
	if m != meant {
		w.note("an ack for %s settles %s", w.Name(meant), w.Name(m))
		if !w.mayMisack(sent) {
			w.fail(lost, "an ack for %s, sent at %v, has settled %s", w.Name(meant), sent, w.Name(m))
		}
	}
	if s.Config.Name != sourceName {
		w.firingAcked(m, m != meant)
		return
	}
	w.progressAt = w.Now() // a long replay of duplicates is no standstill
	c := w.copyOf(m)
	if c == nil {
		return
	}
	switch c.pending = false; {
	case c.ackedAt > 0:
	case m == meant:
		c.ackedAt = w.Now()
		w.checkMarked(w.messageOf(m.Data).commit)
	default:
		c.lost = true
	}
}

func (w *world) firingAcked(m *natsmodel.Message, byMistake bool) {
	if w.ackedFirings == nil {
		w.ackedFirings = map[*natsmodel.Message]bool{}
	}
	if !w.ackedFirings[m] {
		w.progressAt = w.Now()
	}
	w.ackedFirings[m] = m.Subject == own.InboxOf(ownmsg.Timer)
}

// removedFromSource notes messages that a fault has taken from the source.
func (w *world) removedFromSource(removed []*natsmodel.Message) {
	for _, m := range removed {
		if c := w.copyOf(m); c != nil && (c.ackedAt == 0 || w.awaitsReplay(w.messageOf(m.Data))) {
			c.lost = true
		}
	}
}

// Stored implements natsmodel.Watcher.
func (w *world) Stored(s *natsmodel.Stream, m *natsmodel.Message, heldUp time.Duration) {
	switch {
	case s.Config.Name == outputName:
		r, part := w.emitOf(m.Data)
		if e := &r.emits[part]; r.repair != nil && w.rollbacks > 0 && e.Message != nil && e.ID != m.ID { // it has been made again
			e.Message = nil
		}
		w.sawEmit(s, &r.emits[part], m, heldUp)
		w.checkMarked(r.commit)
	case s.Config.Name == sideName:
		w.sawSide(m)
	case m.Subject == own.Dead():
		w.sawEmit(s, &w.letterOf(m).emit, m, heldUp)
	case m.Subject == own.InboxOf(ownmsg.Timer):
		_, firing, _ := ownmsg.ParseInbox(m.Subject, m.Data)
		w.checkFiring(&firing)
	case m.Subject == own.InboxOf(ownmsg.Redrive):
		w.letterOf(m).inInbox = true
	case w.goesBack && subject.Matches(own.Marks(), m.Subject):
		w.sawMark(m, true)
	}
}

// sawEmit checks that an emit is in its stream once.
func (w *world) sawEmit(s *natsmodel.Stream, e *emit, m *natsmodel.Message, heldUp time.Duration) {
	switch {
	case e.Message == nil:
		w.emitted++
		e.place, w.progressAt = w.emitted, w.Now()
	case e.ID != m.ID:
		w.fail(doubled, "%s is in stream %s under two ids", w.Name(m), s.Config.Name)
	case !w.mayCopy(s, e, heldUp):
		w.fail(copied, "%s is in stream %s twice, at sequences %d and %d", w.Name(m), s.Config.Name, e.Sequence, m.Sequence)
	default:
		w.counts["allowed copy"]++
	}
	e.Message, e.storedAt = m, w.Now()
}

func (w *world) letterOf(m *natsmodel.Message) *letter {
	l := new(letter)
	if err := json.Unmarshal(m.Data, &l.Letter); err != nil {
		panic(err)
	}
	if seen := w.letters[l.ID]; seen != nil {
		return seen
	}
	if w.letters == nil {
		w.letters = map[idgen.ID]*letter{}
	}
	w.letters[l.ID] = l
	if l.Timer == envelope.RepairTimer {
		w.repairLetters = append(w.repairLetters, l.MessageID)
		w.counts["repair dead"]++
	} else if l.Timer != "" {
		w.timerLetters = append(w.timerLetters, l)
	} else if of := w.messageAt(l.Stored); of != nil && l.says(misplaced) {
		w.sawMisplaced(of, l)
	} else if of != nil {
		of.letters = append(of.letters, l)
	} else {
		w.fail(misjudged, "a message on %s, which the consumer does not read, is a dead letter", l.Subject)
	}
	if k := w.keyNamed(l.Key); k != nil {
		k.troubled = true
	}
	if slices.Contains(w.belated, l.ID) {
		w.voidLetter(l.ID, false)
	}
	return l
}

func (w *world) keyNamed(name string) *key {
	if n, _, err := parse([]byte(name)); err == nil {
		return w.keys[n]
	}
	return nil
}

// stored reads a key's entity from the store.
func (w *world) stored(k *key) envelope.Envelope {
	e, _ := w.store.Entity(context.Background(), consumerName, k.name)
	body, err := envelope.Decode(e.Body)
	if err != nil {
		panic(err)
	}
	return body
}

// checkFiring checks that a timer is not early, and has waited for the messages of its key that
// were stored before it came due.
func (w *world) checkFiring(firing *ownmsg.Letter) {
	if handling.IsDelayedKey(firing.Key) { // which sawSide checks
		return
	}
	k := w.keyNamed(firing.Key)
	body := w.stored(k)
	timer := body.Timer(firing.Timer)
	if timer.ID != int64(firing.TimerID) { // it has been cancelled since
		return
	}
	w.counts["timer"]++
	if w.revived[timer.ID] && w.unmended() {
		w.fail(mistimed, "timer %s of %s fires, which only a rollback has brought back", timer.Name, k.name)
	}
	if early := timer.Due.Sub(w.clock.highest()); early > 0 {
		w.fail(mistimed, "timer %s of %s fires %v early", timer.Name, k.name, early)
	}
	for _, m := range k.messages {
		if len(m.copies) == 0 || m.garbled || slices.ContainsFunc(m.copies, func(c sourceCopy) bool { return c.ackedAt > 0 || c.lost }) {
			continue
		}
		first := &m.copies[0]
		waited := first.deliveredAt > 0 && w.Now()-first.deliveredAt >= handling.TimerPatience*w.lease
		if first.storeTime.Before(timer.Due) && (!waited || w.calm && !k.troubled) {
			w.fail(mistimed, "timer %s of %s has not waited for %s", timer.Name, k.name, m.name)
		}
	}
}
