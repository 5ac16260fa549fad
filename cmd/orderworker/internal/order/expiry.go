package order

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/onceflow/onceflow/consumer"
)

// A timer waits for the events that were stored before it came due, but knows nothing
// of callbacks that have yet to become events. So where payments come by callback,
// payWithin first waits for those, and then sets lastCall, which waits for their events
// and stands in for it.
const (
	lastCall = "pay-within-last-call"
	// beat is how long lastCall gives the callbacks' events to reach the stream, and how
	// long a consumer that is behind is left alone.
	beat = time.Second
)

// ExpireOnlyAfter keeps orders from expiring while payments, a consumer that emits
// payment events, is behind. Call it before the orders' consumer runs.
func (s *Service) ExpireOnlyAfter(payments *consumer.Consumer) {
	s.rules.callbacks = &upstream{consumer: payments}
}

func (r *rules) awaitCallbacks(ctx context.Context, e *consumer.Entity[Order]) {
	if !r.callbacks.keepsUp(ctx) {
		e.SetTimer(payWithin, 2*beat) // a snooze would hold back the order's events, if they are ordered
		return
	}
	e.SetTimer(lastCall, beat)
}

func awaitsPayment(s *step) bool { return s.Entity.Data.UnderWay() && withinLimit(s) }

func withinLimit(s *step) bool {
	until := s.Entity.Data.PendingUntil
	return until == 0 || s.Msg.Now.UnixMilli() < until
}

// postpone puts off the expiry. Further payments do not move the limit.
func (r *rules) postpone(_ context.Context, s *step) error {
	o := &s.Entity.Data
	o.PendingUntil = cmp.Or(o.PendingUntil, s.Msg.Now.Add(r.PendingFor).UnixMilli())
	s.Entity.SetTimer(payWithin, time.UnixMilli(o.PendingUntil).Sub(s.Msg.Now))
	return nil
}

// endPending marks a payment as no longer under way. If it was the last, an order that is
// still unpaid has PayWithin from now, in which to be paid or amended to a partial capture. Past
// the limit it does not, and a failure gives no time to an order that has no money.
func (r *rules) endPending(s *step, p *Payment) {
	o, was := &s.Entity.Data, p.Pending || p.Released // a release may overtake its payment.pending
	p.Pending = false
	if !was || s.To != StateAwaitingPayment || o.UnderWay() || !withinLimit(s) {
		return
	}
	if s.Msg.Data.Type == PaymentFailed && o.Owed() == o.Amount {
		if o.PendingUntil != 0 { // the deadline has been put off
			s.Entity.SetTimer(payWithin, 0)
		}
		return
	}
	o.PendingUntil = cmp.Or(o.PendingUntil, s.Msg.Now.Add(r.PayWithin).Add(r.PendingFor).UnixMilli())
	s.Entity.CancelTimer(lastCall)
	s.Entity.SetTimer(payWithin, r.PayWithin)
}

func cancelExpiry(s *step) {
	s.Entity.CancelTimer(payWithin)
	s.Entity.CancelTimer(lastCall)
}

// upstream asks about a consumer once for all the orders that are waiting to know.
type upstream struct {
	consumer *consumer.Consumer

	mu       sync.Mutex
	asked    time.Time
	caughtUp bool
}

func (u *upstream) keepsUp(ctx context.Context) bool {
	due := time.Now()
	u.mu.Lock()
	defer u.mu.Unlock()
	// A yes from before the order was due says nothing of its callback.
	if u.asked.Before(due) && (u.caughtUp || time.Since(u.asked) > beat) {
		ctx, cancel := context.WithTimeout(ctx, beat/2)
		defer cancel()
		u.asked = time.Now()
		if u.caughtUp = u.consumer.WaitCaughtUp(ctx) == nil; u.caughtUp {
			stats, err := u.consumer.Stats(ctx)
			u.caughtUp = err == nil && stats.Overdue == 0
		}
	}
	return u.caughtUp
}
