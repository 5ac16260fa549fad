package sim

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// traffic is the messages of a run.
type traffic struct {
	messages []*message
	keys     []*key
	filtered bool // the source also has messages that are not for the consumer
	unsent   int
	sent     int
}

// key is an entity's key.
type key struct {
	name     string // such as k3
	subject  string
	messages []*message
	troubled bool     // a handler has failed on it, or a dead letter has come of it
	erasure  *erasing // or nil
}

// message is a message of the source. Its payload is only its name; handlers look up the rest.
type message struct {
	name string // such as m7
	id   string
	key  *key // a workload without keys uses it only for the subject
	// fact is the first of the messages that together must have one effect. Usually that is
	// this one alone.
	fact  *message
	stage int // of the machine

	script
	history
}

// script is what a message's producer and its handler do. A redriven message succeeds at once.
type script struct {
	duplicates int
	garbled    bool
	padded     bool // its dead letter needs parts
	sharesID   bool // with another message
	strays     bool // its subject has the partition strayTo, whatever its key
	strayTo    int

	fails     int // this many attempts
	permanent bool
	panics    bool
	kills     bool
	hangs     bool // in those attempts, until it has timed out
	snoozes   int
	downs     int // times that it finds its service down
	takes     time.Duration
	stubborn  bool // it ignores its context meanwhile

	emits      int
	delay      time.Duration // of one more emit, or zero
	writesRow  bool
	addsRow    bool   // to a batch, and not in a transaction of its own
	rowFails   bool   // the attempts that fail do so by that row
	timer      string // to set, or to cancel if timerAfter is zero
	timerAfter time.Duration
	timerFails int
}

// quirk is a way in which some messages differ from the usual one, which succeeds and emits once.
type quirk struct {
	name string
	// most is the most messages that have it, or zero if all may.
	most int
	give func(w *world, d dice, m *message)
}

var quirks = []quirk{
	{"emits", 0, func(w *world, d dice, m *message) {
		if m.emits = d.IntN(4); !w.workload.keyed { // which has no other effect to show
			m.emits++
		}
	}},
	{"row", 300, func(_ *world, _ dice, m *message) { m.writesRow = true }},
	{"batch", 0, func(_ *world, _ dice, m *message) { m.writesRow, m.addsRow = true, true }},
	{"row-refused", 100, func(w *world, d dice, m *message) {
		if !w.workload.facts { // a parked event has no attempts
			m.writesRow, m.addsRow, m.rowFails, m.fails = true, true, true, 1+d.IntN(w.maxAttempts)
		}
	}},
	{"timer", 0, func(w *world, d dice, m *message) {
		if w.workload.anyTimers {
			m.timer, m.timerAfter = pick(d, timerNames[:]...), pick(d, 0, w.timerLength(d), w.timerLength(d))
		}
	}},
	{"delay", 500, func(w *world, d dice, m *message) {
		if w.retention == longRetention { // the audit has no excuse for a repeat past a token's life
			m.delay = w.timerLength(d)
		}
	}},
	{"timer-fails", 300, func(w *world, d dice, m *message) { m.timerFails = 1 + d.IntN(w.maxAttempts) }},
	{"duplicate", 0, func(w *world, d dice, m *message) {
		if w.naming != byPosition {
			m.duplicates = 1 + d.IntN(2)
		}
	}},
	{"fails", 200, func(w *world, d dice, m *message) { m.fails = 1 + d.IntN(w.maxAttempts) }},
	{"permanent", 50, func(_ *world, _ dice, m *message) { m.fails, m.permanent = 1, true }},
	{"panics", 5, func(_ *world, _ dice, m *message) { m.fails, m.panics = 1, true }},
	{"hangs", 6, func(w *world, d dice, m *message) {
		m.fails, m.hangs, m.stubborn = 1+d.IntN(min(w.maxAttempts, 2)), true, d.chance(0.5)
	}},
	{"down", 10, func(_ *world, d dice, m *message) { m.downs = 1 + d.IntN(3) }},
	{"snoozes", 100, func(_ *world, d dice, m *message) { m.snoozes = 1 + d.IntN(2) }},
	{"busy", 1000, func(_ *world, d dice, m *message) { m.takes = scale(d, ms/10, 30*ms) }},
	{"slow", 6, func(w *world, d dice, m *message) {
		m.takes, m.stubborn = scale(d, w.lease/4, 5*w.lease), d.chance(0.3)
	}},
	{"kills", 1, func(w *world, _ dice, m *message) { m.kills = !w.calm }},
	{"padded", 100, func(_ *world, _ dice, m *message) { m.padded = true }},
	{"misplaced", 20, func(_ *world, d dice, m *message) { m.strays, m.strayTo = true, pick(d, 0, 1, 2, 200) }},
	// Each duplicate of the next two would rightly be a dead letter of its own, so they have none.
	{"garbled", 20, func(_ *world, _ dice, m *message) { m.garbled, m.duplicates = true, 0 }},
	{"reused-id", 20, func(w *world, d dice, m *message) {
		if other := pick(d, m.key.messages...); other != m && w.naming != byPosition && !m.sharesID && !other.sharesID {
			m.id, m.sharesID, other.sharesID, m.duplicates, other.duplicates = other.id, true, true, 0, 0
		}
	}},
}

func (w *world) timerLength(d dice) time.Duration { return scale(d, ms, 4*w.lease) }

func (w *world) newKey() *key {
	k := &key{name: "k" + strconv.Itoa(len(w.keys)), subject: sourceSubjects[len(w.keys)%2]}
	w.keys = append(w.keys, k)
	return k
}

// sourceSubjects is what the consumer reads.
var sourceSubjects = []string{"in.a", "in.b"}

// newMessage adds a message that is published after those before it.
func (w *world) newMessage(k *key) *message {
	name := "m" + strconv.Itoa(len(w.messages))
	m := &message{name: name, id: name, key: k, script: script{emits: 1}}
	m.fact, w.messages, k.messages = m, append(w.messages, m), append(k.messages, m)
	return m
}

// startTraffic makes the messages, and has them published in bursts throughout the storm.
func (w *world) startTraffic() {
	d := w.diceFor("traffic")
	w.filtered = d.chance(0.3)
	w.workload.write(w, d, scale(d, w.size/20, w.size))
	for _, q := range swarm(w, "quirks", quirks, func(q quirk) string { return q.name }) {
		if q.name == "misplaced" && !w.routed {
			continue
		}
		d := w.diceFor(q.name)
		n := scale(d, 1, len(w.messages))
		if q.most > 0 {
			n = scale(d, 1, q.most+1)
		}
		for range n {
			q.give(w, d, pick(d, w.messages...))
		}
		w.note("up to %d of %d messages have the quirk %s", n, len(w.messages), q.name)
	}

	times := make([]time.Duration, scale(d, 5, 200))
	for i := range times {
		times[i] = w.Within(w.length)
	}
	slices.Sort(times)
	for i, at := range times {
		burst := w.messages[i*len(w.messages)/len(times) : (i+1)*len(w.messages)/len(times)]
		w.publishAfter(at, burst...)
		for _, m := range burst {
			for range m.duplicates {
				w.publishAfter(at+pick(d, 0, scale(d, ms, 10*w.lease)), m)
			}
		}
	}
}

func (w *world) publishAfter(delay time.Duration, burst ...*message) {
	w.unsent++
	w.After(delay, func() {
		w.unsent--
		for _, m := range burst {
			w.publish(m)
		}
	})
}

func (w *world) publish(m *message) {
	source, published := w.source(), &natsmodel.Message{Subject: w.subjectOf(m), Data: []byte(m.name)}
	if w.naming == byHeader {
		published.ID = m.id
	}
	if m.garbled {
		published.Data = append(published.Data, " garbled"...)
	}
	if m.padded {
		published.Data = append(published.Data, bytes.Repeat([]byte{' '}, maxPayload-100)...)
	}
	_, _ = source.Publish(published) // the source has no limit
	w.sent++
	m.copies = append(m.copies, sourceCopy{Message: published, place: w.sent, storeTime: w.clock.highest()})
	if w.Tracing() {
		w.Tracef("producer", "publishes %s of %s, with id %s, as %s %d", m.name, m.key.name, m.id, sourceName, published.Sequence)
	}
	if w.filtered && w.Chance(0.2) {
		_, _ = source.Publish(&natsmodel.Message{Subject: "in.other", Data: []byte("other")})
	}
}

// ref is a payload: the number of a message or, in an entity, of a run.
type ref int

// parse reads a payload such as "m7", with any text after a space.
func parse(data []byte) (r ref, rest []byte, err error) {
	name, rest, _ := bytes.Cut(data, []byte(" "))
	n, err := strconv.Atoi(string(name[min(1, len(name)):]))
	return ref(n), rest, err
}

var errGarbled = errors.New("it is garbled")

// codec is the codec of messages and entities.
type codec struct{}

func (codec) Marshal(v any) ([]byte, error) {
	return strconv.AppendInt([]byte("r"), int64(*v.(*ref)), 10), nil
}

func (codec) Unmarshal(data []byte, v any) error {
	r, rest, err := parse(data)
	if *v.(*ref) = r; bytes.HasPrefix(rest, []byte("garbled")) {
		return errGarbled
	}
	return err
}

// messageOf returns the message that a payload of the source names, or nil.
func (w *world) messageOf(data []byte) *message {
	if r, _, err := parse(data); err == nil {
		return w.messages[r]
	}
	return nil
}
