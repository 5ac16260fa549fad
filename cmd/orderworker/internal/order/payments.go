package order

import (
	"context"
	"fmt"
	"math"
	"slices"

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

// giveUp requests back an amount of what is kept, except what the payer claims in a dispute.
func (r *rules) giveUp(s *step, p *Payment, amount int64, reason string) error {
	withheld := min(amount, s.Entity.Data.Contested(p))
	p.Kept -= amount
	p.Withheld += withheld
	return r.requestBack(s, p, amount-withheld, reason)
}

func (r *rules) requestBack(s *step, p *Payment, amount int64, reason string) error {
	if amount == 0 {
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

func (r *rules) refund(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	p := o.payment(e.PaymentID)
	if e.Amount > p.left() {
		return fmt.Errorf("%w: the refund's amount of %d is above the %d that is left of payment %q", fsm.ErrConflict, e.Amount, p.left(), p.ID)
	}
	p.Refunded += e.Amount
	p.Kept = min(p.Kept, p.left()) // a refund counts first against what was requested
	p.Withheld = min(p.Withheld, p.left()-p.Kept)
	o.Refunds = append(o.Refunds, Refund{ID: e.RefundID, PaymentID: p.ID, Amount: e.Amount})
	o.Uncounted = slices.DeleteFunc(o.Uncounted, func(f Refund) bool { return f.ID == e.RefundID && f.Status != RefundReversed })
	err := r.notify(s, Notification{Type: PaymentRefunded, PaymentID: p.ID, RefundID: e.RefundID, Amount: e.Amount, Currency: p.Currency})
	if err != nil || s.To == s.From {
		return err
	}
	return r.notify(s, Notification{Type: OrderRefunded})
}

// noteRefund records what has become of a refund, where that leaves Refunded as it is.
func (r *rules) noteRefund(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	p, same := o.payment(e.PaymentID), func(f Refund) bool { return f.ID == e.RefundID }
	var before string
	if i := slices.IndexFunc(o.Uncounted, same); i >= 0 {
		before = o.Uncounted[i].Status
	} else if slices.ContainsFunc(o.Refunds, same) {
		before = PaymentRefunded
	}
	switch {
	case e.Type == RefundReversed:
		p.Reversed += e.Amount
	case e.Type == RefundCompleted:
		p.Reversed -= e.Amount
	case before != "" && before != RefundPending:
		return fsm.ErrIgnore // its outcome has overtaken this event
	}
	o.Uncounted = append(slices.DeleteFunc(o.Uncounted, same), Refund{ID: e.RefundID, PaymentID: p.ID, Amount: e.Amount, Status: e.Type})
	return r.notify(s, Notification{Type: e.Type, PaymentID: p.ID, RefundID: e.RefundID, Amount: e.Amount, Currency: p.Currency})
}
