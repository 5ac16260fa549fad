package natsmodel

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
)

var errLeaderChanged = errors.New("the server answered 409 Leadership Change")

// pull is a request for messages that waits at a durable consumer.
type pull struct {
	puller *puller
	number int
	wanted int
}

// delivery is what the subject of a delivery's answers says. It names the durable consumer, and
// not its incarnation.
type delivery struct {
	stream, durable string
	message         *Message
	number          uint64
}

const replyPrefix = "$JS.ACK."

func (d *Durable) addPull(p *pull, expiry time.Duration) {
	d.pulls = append(d.pulls, p)
	d.send()
	if p.wanted > 0 {
		d.stream.server.loop.After(expiry, func() {
			if i := slices.Index(d.pulls, p); i >= 0 {
				d.pulls = slices.Delete(d.pulls, i, i+1)
				p.end(nil)
			}
		})
	}
}

func (d *Durable) endPulls(err error) {
	for _, p := range d.pulls {
		p.end(err)
	}
	d.pulls = nil
}

// stir has the durable consumer deliver what it can, once the present event is over.
func (d *Durable) stir() {
	if len(d.pulls) > 0 && !d.sendSoon {
		d.sendSoon = true
		d.stream.server.loop.After(0, d.send)
	}
}

// send gives each waiting pull a message in turn.
func (d *Durable) send() {
	d.sendSoon = false
	d.pulls = slices.DeleteFunc(d.pulls, func(p *pull) bool { return !p.puller.listening() })
	for i := 0; len(d.pulls) > 0 && !d.paused(); i++ {
		m := d.next()
		if m == nil {
			return
		}
		i %= len(d.pulls)
		p := d.pulls[i]
		d.deliver(p.puller, m)
		if p.wanted--; p.wanted == 0 {
			d.pulls = slices.Delete(d.pulls, i, i+1)
		}
	}
}

// next takes the next message to deliver, or returns nil. Redeliveries come first.
func (d *Durable) next() *Message {
	for len(d.queue) > 0 {
		seq := d.queue[0]
		d.queue = d.queue[1:]
		switch u, m := d.unacked[seq], d.stream.Get(seq); {
		case !u.queued:
		case m == nil || d.exhausted(u):
			d.settle(seq)
		default:
			return m
		}
	}
	if d.backlog == 0 || len(d.unacked) >= d.config.MaxAckPending {
		return nil
	}
	m := d.stream.next(d.reached+1, d.filters...)
	d.reached, d.backlog = m.Sequence, d.backlog-1
	return m
}

func (d *Durable) exhausted(u unacked) bool {
	return d.config.MaxDeliver > 0 && u.deliveries >= d.config.MaxDeliver
}

func (d *Durable) deliver(to *puller, m *Message) {
	server := d.stream.server
	d.deliveries++
	d.putOff(m.Sequence, unacked{deliveries: d.unacked[m.Sequence].deliveries + 1}, d.config.AckWait)
	sent := &arrival{Delivery: broker.Delivery{
		Subject: m.Subject, Header: m.header(), Data: m.Data, Sequence: m.Sequence, Stored: m.Stored,
		Number: d.deliveries, Again: d.unacked[m.Sequence].deliveries > 1, Pending: d.backlog, Reply: replyPrefix + strconv.Itoa(len(server.deliveries)),
	}}
	if d.config.HeadersOnly {
		sent.Header, sent.Data = nats.Header{nats.MsgSize: {strconv.Itoa(len(m.Data))}}, nil
	}
	server.deliveries = append(server.deliveries, delivery{d.stream.Config.Name, d.config.Name, m, d.deliveries})
	if server.Watcher != nil {
		server.Watcher.Delivered(d.stream, d, m)
	}
	if onItsWay := to.send(sent); server.loop.Tracing() {
		server.loop.Tracef("nats", "delivers %s (%s %d, delivery %d) to %s%s",
			server.name(m), d.stream.Config.Name, m.Sequence, d.deliveries, to.conn.process.Name, lostUnless(onItsWay))
	}
}

// putOff sets when a message is next due.
func (d *Durable) putOff(seq uint64, u unacked, delay time.Duration) {
	u.due = d.stream.server.loop.Now() + delay
	d.unacked[seq] = u
	d.checkBy(u.due)
}

// checkSlack lets deadlines that lie close together pass together.
const checkSlack = 5 * time.Millisecond

func (d *Durable) checkBy(due time.Duration) {
	if l := d.stream.server.loop; d.check == nil || due+checkSlack < d.checkAt {
		l.Cancel(d.check)
		d.check, d.checkAt = l.After(due+checkSlack-l.Now(), d.checkDeadlines), due+checkSlack
	}
}

func (d *Durable) checkDeadlines() {
	d.stream.server.loop.Cancel(d.check)
	d.check = nil
	d.redeliver(d.stream.server.loop.Now())
}

// Redeliver queues every unacked message now, whatever its deadline.
func (d *Durable) Redeliver() { d.redeliver(math.MaxInt64) }

func (d *Durable) redeliver(dueBy time.Duration) {
	var due []uint64
	next := time.Duration(math.MaxInt64)
	for seq, u := range d.unacked {
		switch {
		case u.queued:
		case u.due <= dueBy:
			due = append(due, seq)
		default:
			next = min(next, u.due)
		}
	}
	slices.Sort(due)
	for _, seq := range due {
		d.enqueue(seq)
	}
	if next < math.MaxInt64 {
		d.checkBy(next)
	}
}

func (d *Durable) enqueue(seq uint64) {
	switch u := d.unacked[seq]; {
	case d.exhausted(u): // it is passed over in silence
		d.settle(seq)
	case !u.queued:
		u.queued = true
		d.unacked[seq], d.queue = u, append(d.queue, seq)
		d.stir()
	}
}

// find returns the delivery that a reply subject stands for, and the durable consumer that
// listens there now, if any.
func (s *Server) find(reply string) (delivery, *Durable) {
	var of delivery
	switch tokens := strings.Split(strings.TrimPrefix(reply, replyPrefix), "."); {
	case !strings.HasPrefix(reply, replyPrefix):
		return of, nil
	case len(tokens) == 1:
		i, _ := strconv.Atoi(tokens[0])
		of = s.deliveries[i]
	default: // a broker.AckSubject
		of = delivery{stream: tokens[0], durable: tokens[1], message: &Message{Subject: "whatever is there"}}
		of.message.Sequence, _ = strconv.ParseUint(tokens[3], 10, 64)
		of.number, _ = strconv.ParseUint(tokens[4], 10, 64)
	}
	if st := s.Stream(of.stream); st != nil {
		return of, st.Durable(of.durable)
	}
	return of, nil
}

// answer is not fenced: it acts on whatever message has the delivery's sequence now.
func (s *Server) answer(a broker.Answer, sent time.Duration) {
	of, d := s.find(a.Reply)
	if d == nil || s.leaderless() {
		return
	}
	seq := of.message.Sequence
	switch u, pending := d.unacked[seq]; {
	case a.Verb == broker.Ack && d.config.AckPolicy == jetstream.AckAllPolicy && seq <= d.reached:
		mistaken := d.stream.Get(seq) != of.message
		for _, earlier := range slices.Sorted(maps.Keys(d.unacked)) {
			if earlier <= seq && mistaken {
				d.ack(earlier, of.message, sent)
			} else if earlier <= seq {
				d.ack(earlier, d.stream.Get(earlier), sent)
			}
		}
	case !pending:
	case a.Verb == broker.Ack:
		d.ack(seq, of.message, sent)
	case a.Verb == broker.Extend: // a redelivery that is queued stays so
		d.putOff(seq, u, d.config.AckWait)
	case of.number > d.deliveries+1:
	case a.Delay > 0:
		u.queued = false
		d.putOff(seq, u, a.Delay)
	default:
		d.enqueue(seq)
	}
}

// ack settles a sequence, by an ack that was meant for a message.
func (d *Durable) ack(seq uint64, meant *Message, sent time.Duration) {
	d.settle(seq)
	if m, w := d.stream.Get(seq), d.stream.server.Watcher; m != nil && w != nil {
		w.Acked(d.stream, d, m, meant, sent)
	}
}
