package consumertest

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/subject"
)

// Emits returns every message that has been emitted and committed, oldest first. Each
// has its Nats-Msg-Id, and can be delivered to another kit.
func (k *Kit) Emits() []*nats.Msg { return slices.Clone(k.emits) }

// Emitted returns the payloads of those [Kit.Emits] whose subjects match a filter, decoded by
// Config.Codec. The filter may have wildcards.
func Emitted[V any](k *Kit, filter string) []V {
	k.t.Helper()
	if err := subject.CheckFilter(filter); err != nil {
		k.t.Fatalf("consumertest: cannot look for emits to %q: %v", filter, err)
	}
	var values []V
	for _, msg := range k.emits {
		if !subject.Matches(filter, msg.Subject) {
			continue
		}
		var v V
		if err := handling.Unmarshal(k.cfg.Handler.Codec, msg.Data, &v); err != nil {
			k.t.Fatalf("consumertest: cannot decode an emit to %q as %T: %v", msg.Subject, v, err)
		}
		values = append(values, v)
	}
	return values
}

// Timers returns the timers that a key's handler has set, by name, each with the time
// that it has left.
func (k *Kit) Timers(key string) map[string]time.Duration {
	timers := map[string]time.Duration{}
	for _, t := range k.memory.timers {
		if t.Key == key && !envelope.IsMachineTimer(t.Name) {
			timers[t.Name] = t.Due.Sub(k.Now())
		}
	}
	return timers
}

// Unsettled returns how many messages are neither done nor dead: retrying, snoozed,
// crashed or held. A parked event is done; fsm.Get shows it.
func (k *Kit) Unsettled() int { return len(k.pending) }

// DeadLetter is a message that the consumer has given up on.
type DeadLetter struct {
	Key, ID  string // as in consumer.Meta
	Timer    string // the name of the timer, if its firing is what failed
	Subject  string
	Header   nats.Header
	Data     []byte
	Error    string
	Attempts int

	stored *ownmsg.Letter
}

// DeadLetters returns those that have not been redriven or discarded, oldest first.
func (k *Kit) DeadLetters() []DeadLetter { return slices.Clone(k.letters) }

// takeLetter deletes a dead letter, and returns the inbox message that deals with it.
func (k *Kit) takeLetter(l DeadLetter, kind ownmsg.Kind) *message {
	k.t.Helper()
	i := slices.IndexFunc(k.letters, func(other DeadLetter) bool { return other.stored == l.stored })
	if i < 0 {
		k.t.Fatalf("consumertest: cannot %s message %q: it is not among this kit's DeadLetters", kind, l.ID)
	}
	k.letters = slices.Delete(k.letters, i, i+1)
	return k.toInbox(l.stored.Subject, kind, *l.stored)
}

// relay sorts a commit's outbox into emits and dead letters.
func (k *Kit) relay(body []byte) {
	k.t.Helper()
	entries, err := outbox.Decode(nil, body)
	var letters []ownmsg.Letter
	if err == nil {
		letters, entries, err = ownmsg.Names(k.cfg.Name).SplitLetters(entries)
	}
	if err != nil {
		k.t.Fatalf("consumertest: read the outbox: %v", err)
	}
	var delayed []outbox.Entry
	for _, e := range entries {
		if e.Subject == ownmsg.Names(k.cfg.Name).InboxOf(ownmsg.Delay) {
			delayed = append(delayed, e)
			continue
		}
		if e.Header == nil {
			e.Header = nats.Header{}
		}
		e.Header.Set(nats.MsgIdHdr, e.MsgID(k.memory.nonce))
		k.emits = append(k.emits, &nats.Msg{Subject: e.Subject, Header: e.Header, Data: e.Data})
	}
	for _, l := range letters {
		k.letters = append(k.letters, DeadLetter{
			Key: l.Key, ID: l.MessageID, Timer: l.Timer, Subject: l.Subject, Header: l.Header, Data: l.Data,
			Error: l.Error, Attempts: l.Attempts, stored: &l,
		})
	}
	for _, e := range delayed {
		m := k.readInbox(e)
		k.play(m, m.identify())
	}
}
