package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
)

// cumulative keeps the acks of a source on which an ack also settles every earlier message. Only
// the last of an unbroken run is sent.
type cumulative struct {
	// open is the deliveries that no ack has covered yet, by rising sequence.
	open []openDelivery
	// acked is the highest sequence that one has covered.
	acked uint64
}

type openDelivery struct {
	sequence uint64
	ack      broker.Answer // zero until it is finished
}

// of returns the entry of a sequence, and adds it if there is none.
func (c *cumulative) of(sequence uint64) *openDelivery {
	i, found := len(c.open), false
	if i > 0 && sequence <= c.open[i-1].sequence {
		if at := sequence - c.open[0].sequence; at < uint64(i) && c.open[at].sequence == sequence { // as it is without a filter
			return &c.open[at]
		}
		i, found = slices.BinarySearchFunc(c.open, sequence, func(d openDelivery, seq uint64) int { return cmp.Compare(d.sequence, seq) })
	}
	if !found {
		c.open = slices.Insert(c.open, i, openDelivery{sequence: sequence})
	}
	return &c.open[i]
}

// isCumulative reports whether a delivery's ack would settle others.
func (s *Scheduler) isCumulative(d *Delivery) bool { return s.cfg.Cumulative && d.Feed == Source }

// ackRun acks the finished deliveries before the first that is not.
func (s *Scheduler) ackRun(now time.Time) {
	c := &s.cumulative
	if len(c.open) == 0 || c.open[0].ack.Reply == "" || !s.gate.open(now) {
		return
	}
	n := slices.IndexFunc(c.open, func(d openDelivery) bool { return d.ack.Reply == "" })
	if n < 0 {
		n = len(c.open)
	}
	for i, d := range c.open[:n] {
		if d.ack.Notice != nil || i == n-1 {
			s.send(d.ack)
		}
	}
	c.acked = max(c.acked, c.open[n-1].sequence)
	clear(c.open[:n])
	c.open = c.open[n:]
}

// FirstUnacked returns the lowest sequence that waits for a cumulative ack and has never had one, or zero.
func (s *Scheduler) FirstUnacked() uint64 {
	for _, d := range s.cumulative.open {
		if d.sequence > s.cumulative.acked {
			return d.sequence
		}
	}
	return 0
}
