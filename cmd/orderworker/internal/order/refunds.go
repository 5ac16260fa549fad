package order

import (
	"context"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/fsm"
)

func (r *rules) refund(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	p := o.payment(e.PaymentID)
	if e.Amount > p.left() {
		return fmt.Errorf("%w: the refund's amount of %d is above the %d that is left of payment %q", fsm.ErrConflict, e.Amount, p.left(), p.ID)
	}
	held, err := o.heldFor(&e)
	if err != nil {
		return err
	}
	p.Refunded += e.Amount
	o.Refunds = append(o.Refunds, Refund{ID: e.RefundID, PaymentID: p.ID, Amount: e.Amount})
	o.Uncounted = slices.DeleteFunc(o.Uncounted, func(f Refund) bool { return f.ID == e.RefundID && f.Status != RefundReversed })
	o.fit(p)
	if err := r.notify(s, Notification{Type: PaymentRefunded, PaymentID: p.ID, RefundID: e.RefundID, Amount: e.Amount, Currency: p.Currency}); err != nil {
		return err
	}
	err = r.giveUpAgain(s, p, max(held-e.Amount, 0), ReasonRefundFailed) // if it returned less than it announced
	if err != nil || s.To == s.From {
		return err
	}
	return r.notify(s, Notification{Type: OrderRefunded})
}

// noteRefund records what has become of a refund, where that leaves Refunded as it is.
func (r *rules) noteRefund(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	p, same := o.payment(e.PaymentID), func(f Refund) bool { return f.ID == e.RefundID }
	held, err := o.heldFor(&e)
	if err != nil {
		return err
	}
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
	err = r.notify(s, Notification{Type: e.Type, PaymentID: p.ID, RefundID: e.RefundID, Amount: e.Amount, Currency: p.Currency})
	if err != nil || e.Type != RefundFailed {
		return err
	}
	return r.giveUpAgain(s, p, held, ReasonRefundFailed)
}

// pendingRefunds returns those of a payment, the newest first.
func (o *Order) pendingRefunds(p *Payment) (list []*Refund) {
	for i := range slices.Backward(o.Uncounted) {
		if f := &o.Uncounted[i]; f.PaymentID == p.ID && f.Status == RefundPending {
			list = append(list, f)
		}
	}
	return list
}

func (o *Order) held(p *Payment) (sum int64) {
	for _, f := range o.pendingRefunds(p) {
		sum += f.Held
	}
	return sum
}

// returning is the part of p.Kept that pending refunds will return, and no dispute claims.
// They count first against what was requested, and against refunds that have to be sent again.
func (o *Order) returning(p *Payment) int64 {
	var pending int64
	for _, f := range o.pendingRefunds(p) {
		pending += min(f.Amount, p.left()+p.Reversed-pending)
	}
	return min(max(pending-p.Reversed-(p.left()-p.Kept-p.Withheld), 0), p.Kept-o.Contested(p))
}

// hold leaves an amount to the pending refunds. The older ones are taken to answer the older requests.
func (o *Order) hold(p *Payment, amount int64) {
	for _, f := range o.pendingRefunds(p) {
		part := min(amount, f.Amount-f.Held)
		f.Held, amount = f.Held+part, amount-part
	}
}

// heldFor returns what was left to the refund that an event is about.
func (o *Order) heldFor(e *Event) (int64, error) {
	i := slices.IndexFunc(o.Uncounted, func(f Refund) bool { return f.ID == e.RefundID && f.Held > 0 })
	switch {
	case i < 0:
		return 0, nil
	case o.Uncounted[i].PaymentID != e.PaymentID:
		return 0, fmt.Errorf("%w: the refund is pending for payment %q", fsm.ErrConflict, o.Uncounted[i].PaymentID)
	}
	return o.Uncounted[i].Held, nil
}
