package order

import (
	"context"
	"fmt"
	"math"

	"github.com/onceflow/onceflow/fsm"
)

// accept keeps as much of a payment as is owed.
func (r *rules) accept(_ context.Context, s *step) error {
	return r.receive(s, min(s.Msg.Data.Amount, s.Entity.Data.Owed()), ReasonOverpaid)
}

// refuse keeps none of a payment.
func (r *rules) refuse(reason string) action {
	return func(_ context.Context, s *step) error { return r.receive(s, 0, reason) }
}

// receive records money, accepts a part of it, and gives up the rest for a reason.
func (r *rules) receive(s *step, accepted int64, reason string) error {
	e := s.Msg.Data
	p := s.Entity.Data.record(e.PaymentID)
	if p.Succeeded && (p.Currency != e.Currency || e.Amount > math.MaxInt64-p.Amount) {
		return fmt.Errorf("%w: %d %s cannot be added to the %d %s of payment %q", fsm.ErrConflict, e.Amount, e.Currency, p.Amount, p.Currency, p.ID)
	}
	if e.Type == PaymentRestored {
		p.Uncollected -= e.Amount
		if err := r.notify(s, Notification{Type: e.Type, PaymentID: p.ID, CaptureID: e.OwnID, Amount: e.Amount, Currency: e.Currency}); err != nil {
			return err
		}
	}
	p.Succeeded, p.Released, p.Currency = true, false, e.Currency
	p.Amount += e.Amount
	p.Accepted += accepted
	p.Kept += e.Amount
	r.endPending(s, p)
	if err := r.notifyIfPaid(s); err != nil {
		return err
	}
	return r.giveUp(s, p, e.Amount-accepted, reason)
}

// giveUpAgain gives up an amount that was withheld or held, and no longer is.
func (r *rules) giveUpAgain(s *step, p *Payment, amount int64, reason string) error {
	p.Kept += amount
	return r.giveUp(s, p, amount, reason)
}

// giveUp requests back an amount of what is kept, except what the payer claims in a dispute,
// and what pending refunds are returning.
func (r *rules) giveUp(s *step, p *Payment, amount int64, reason string) error {
	o := &s.Entity.Data
	withheld := min(amount, o.Contested(p))
	held := min(amount-withheld, o.returning(p))
	p.Kept -= amount
	p.Withheld += withheld
	o.hold(p, held)
	if amount -= withheld + held; amount == 0 {
		return nil
	}
	p.Requested += amount
	return r.notify(s, Notification{Type: RefundRequested, PaymentID: p.ID, Amount: amount, Currency: p.Currency, Reason: reason})
}

func (r *rules) await(_ context.Context, s *step) error {
	p := s.Entity.Data.record(s.Msg.Data.PaymentID)
	p.Pending = true
	return r.notify(s, Notification{Type: PaymentPending, PaymentID: p.ID})
}

func (r *rules) fail(_ context.Context, s *step) error {
	p := s.Entity.Data.record(s.Msg.Data.PaymentID)
	p.Released = false
	r.endPending(s, p)
	return r.notify(s, Notification{Type: PaymentFailed, PaymentID: p.ID})
}

func (r *rules) release(_ context.Context, s *step) error {
	o, id := &s.Entity.Data, s.Msg.Data.PaymentID
	if p := o.payment(id); p != nil && !p.Pending {
		return fsm.ErrIgnore
	}
	p := o.record(id)
	p.Released = true
	r.endPending(s, p)
	return nil
}

// reverse takes back money that was never collected. The state stays, and the order is owed it again.
func (r *rules) reverse(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	p := o.payment(e.PaymentID)
	kept := min(e.Amount, p.Kept) // first, so that as much as possible of what was requested back still stands
	p.Amount -= e.Amount
	p.Uncollected += min(e.Amount, math.MaxInt64-p.Uncollected)
	p.Kept -= kept
	p.Accepted = min(p.Accepted-kept, p.Amount)
	o.fit(p)
	return r.notify(s, Notification{Type: PaymentReversed, PaymentID: p.ID, CaptureID: e.OwnID, Amount: e.Amount, Currency: p.Currency})
}
