package order

import (
	"context"
	"fmt"

	"github.com/onceflow/onceflow/fsm"
)

type action = func(context.Context, *step) error

func (r *rules) confirm(_ context.Context, s *step) error {
	o := &s.Entity.Data
	o.Amount, o.Currency = s.Msg.Data.Amount, s.Msg.Data.Currency
	if err := r.notify(s, Notification{Type: OrderConfirmed, Amount: o.Amount, Currency: o.Currency}); err != nil {
		return err
	}
	if s.To == StatePaid {
		return r.notify(s, Notification{Type: OrderPaid})
	}
	s.Entity.SetTimer(payWithin, r.PayWithin)
	return nil
}

// amend changes the order's amount, and gives up what is then overpaid.
func (r *rules) amend(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	if s.From != StateAwaitingPayment && e.Amount > o.Amount {
		return fmt.Errorf("%w: an order that has been paid cannot be raised from %d to %d; make a new order for the rest", fsm.ErrConflict, o.Amount, e.Amount)
	}
	o.Amount = e.Amount
	if err := r.notify(s, Notification{Type: Amended, AmendmentID: e.OwnID, Amount: o.Amount, Currency: o.Currency}); err != nil {
		return err
	}
	if err := r.notifyIfPaid(s); err != nil {
		return err
	}
	// What the payer has back already or is getting, by a refund or a dispute, is cut before anything else.
	excess := max(-o.Owed(), 0)
	for _, room := range []func(*Payment) int64{
		func(p *Payment) int64 { return p.Accepted - p.Kept },
		func(p *Payment) int64 { return p.Accepted - p.Kept + o.Contested(p) + o.returning(p) },
		func(p *Payment) int64 { return p.Accepted },
	} {
		for i := len(o.Payments) - 1; i >= 0; i-- {
			p := &o.Payments[i]
			cut := min(excess, room(p))
			p.Accepted, excess = p.Accepted-cut, excess-cut
			if err := r.giveUp(s, p, max(p.Kept-p.Accepted, 0), ReasonOverpaid); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rules) notifyIfPaid(s *step) error {
	if s.To != StatePaid || s.From == StatePaid {
		return nil
	}
	cancelExpiry(s)
	return r.notify(s, Notification{Type: OrderPaid})
}

func (r *rules) ship(_ context.Context, s *step) error {
	s.Entity.Data.Shipped = true
	return r.notify(s, Notification{Type: OrderShipped})
}

func (r *rules) deliver(_ context.Context, s *step) error {
	return r.notify(s, Notification{Type: OrderDelivered})
}

// end closes an order that will not be shipped, and gives up the money it holds.
func (r *rules) end(notification, reason string) action {
	return func(_ context.Context, s *step) error {
		cancelExpiry(s)
		if err := r.notify(s, Notification{Type: notification}); err != nil {
			return err
		}
		for i := range s.Entity.Data.Payments {
			p := &s.Entity.Data.Payments[i]
			if err := r.giveUp(s, p, p.Kept, reason); err != nil {
				return err
			}
		}
		return nil
	}
}

// notify fills in what every notification has, and emits it.
func (r *rules) notify(s *step, n Notification) (err error) {
	if n.ID, err = s.Msg.NewID(); err != nil {
		return err
	}
	o := &s.Entity.Data
	o.Seq++
	// The event's own id, since a redriven message has another.
	n.OrderID, n.Ref, n.Seq, n.Cause = s.Msg.Key, o.Ref, o.Seq, s.Msg.Data.ID
	if s.Msg.Timer != "" {
		n.Cause = s.Msg.ID
	}
	if r.PublicURL != "" {
		n.Link = r.PublicURL + "/r/" + o.Ref
	}
	return s.Msg.Emit(r.Namespace.NotificationSubject(n.Type), n.appendJSON(make([]byte, 0, 224+len(n.Link))))
}
