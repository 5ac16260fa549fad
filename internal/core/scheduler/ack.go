package scheduler

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// AckWindow is for how long the server's word on a durable consumer is trusted.
const AckWindow = 3 * time.Second

// ackGate lets answers through only shortly after the server has confirmed that the durable
// consumers are still the same. An ack is not fenced: one for a deleted stream would settle the
// message with that sequence in its namesake.
type ackGate struct {
	until     time.Time
	confirmed time.Time // when the server last answered
	shut      bool      // for good: a durable consumer has changed
	// waiting is the answers that have not been taken, in the order of their decisions. They are few,
	// since nothing is pulled while the gate is closed.
	waiting []broker.Answer
}

func (g *ackGate) open(now time.Time) bool { return !g.shut && now.Before(g.until) }

// Confirmed says that the server, asked at the given time, has found the durable consumers
// unchanged. ackWait is the shortest of their ack deadlines.
func (s *Scheduler) Confirmed(now, asked time.Time, ackWait time.Duration) {
	s.gate.until, s.gate.confirmed, s.ackWait = asked.Add(AckWindow), now, min(ackWait, s.cfg.Lease)
	if next := now.Add(s.ackWait / 8); next.Before(s.upkeepAt) {
		s.upkeepAt = next
	}
	s.actions.Answer = len(s.gate.waiting) > 0
}

// TakeAnswers returns the answers that may be sent now. They must reach the server in their order, and
// after those taken before: it obeys the last word on a message, and an ack may cover earlier notices.
func (s *Scheduler) TakeAnswers(now time.Time) (answers []broker.Answer) {
	if s.gate.open(now) {
		answers, s.gate.waiting = s.gate.waiting, nil
	}
	return answers
}

// Disconnected closes the gate until the next confirmation, and takes back the answers that
// could not be sent.
func (s *Scheduler) Disconnected(unsent []broker.Answer) {
	s.gate.until = time.Time{}
	s.gate.waiting = slices.DeleteFunc(slices.Concat(unsent, s.gate.waiting), func(a broker.Answer) bool { return a.Verb == broker.Extend })
}

// Changed says that no answer may ever be sent again.
func (s *Scheduler) Changed() { s.gate.shut = true }

// CanAck reports whether answers get through.
func (s *Scheduler) CanAck(now time.Time) bool { return s.gate.open(now) }

// ack is the fourth step.
func (s *Scheduler) ack(d *Delivery, outcome handling.Outcome, cause error, notice *broker.Notice) {
	if d.Feed == Inbox {
		delete(s.intake.inbox, d.Sequence)
	}
	s.answer(d, broker.Answer{Reply: d.Reply, Verb: broker.Ack, Notice: notice})
	s.actions.Outcomes = append(s.actions.Outcomes, Outcome{Meta: &d.Meta, Outcome: outcome, Cause: cause})
}

// ackItem acks a turn's message, and with it its producer's duplicates.
func (s *Scheduler) ackItem(it *Item, outcome handling.Outcome, cause error) {
	it.answered = true
	s.ack(it.Delivery, outcome, cause, it.notice(it.Delivery, cause))
	for _, twin := range it.twins {
		twin.Meta.Stamp = it.Meta.Stamp
		s.ack(twin, handling.Duplicate, nil, it.notice(twin, cause))
	}
}

// notice returns the answer for the caller of a finished item, or of one of its twins. It is nil
// for a message that has no caller.
func (it *Item) notice(d *Delivery, cause error) *broker.Notice {
	if d.Called() == "" {
		return nil
	}
	answer := d.Answer(&it.result.Token, cause)
	return &broker.Notice{Subject: ownmsg.Names(d.Meta.Consumer).Answer(d.Meta.Header.Get(nats.MsgIdHdr)), Data: answer.Append(nil)}
}

// called reports whether a caller waits for the item, or for one of its twins.
func (it *Item) called() bool {
	return it.Called() != "" || slices.ContainsFunc(it.twins, func(d *Delivery) bool { return d.Called() != "" })
}

func (s *Scheduler) nakItem(now time.Time, it *Item, delay time.Duration) {
	it.answered = true
	s.nak(now, it.Delivery, delay)
	for _, twin := range it.twins {
		s.nak(now, twin, delay)
	}
}

func (s *Scheduler) nak(now time.Time, d *Delivery, delay time.Duration) {
	if d.Feed == Source && delay > AckWindow {
		s.postponed[d.Sequence] = now.Add(delay)
	}
	s.answer(d, broker.Answer{Reply: d.Reply, Verb: broker.Nak, Delay: delay})
}

func (s *Scheduler) answer(d *Delivery, a broker.Answer) {
	s.letGo(d)
	if a.Verb == broker.Ack && s.isCumulative(d) {
		s.cumulative.of(d.Sequence).ack = a
	} else {
		s.send(a)
	}
}

func (s *Scheduler) send(a broker.Answer) {
	s.gate.waiting, s.actions.Answer = append(s.gate.waiting, a), true
}

// extendDeliveries puts off the ack deadlines of what the worker holds. If only this worker has
// lost the store, others should get its messages instead.
func (s *Scheduler) extendDeliveries(now time.Time) {
	if !s.gate.open(now) || s.intake.storeFailingFor(now) > s.cfg.Lease {
		return
	}
	stale := now.Add(-s.ackWait / 4)
	for _, d := range s.lanes.inOrder(func(d *Delivery) bool { return d.touched.Before(stale) }) {
		d.touched = now
		s.send(broker.Answer{Reply: d.Reply, Verb: broker.Extend})
	}
}
