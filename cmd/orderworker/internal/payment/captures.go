package payment

import (
	"cmp"
	"context"
	"fmt"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/fsm"
)

// succeedAgain takes a repeat of the success, or a further capture.
func (p *payment) succeedAgain(r *report) (list []news, _ error) {
	if err := p.checkOrder(r); err != nil {
		return nil, err
	}
	amount, known := p.Captures[r.captureID]
	if r.captureID == "" || len(p.Captures) == 0 && p.Uncollected == 0 {
		amount, known = p.Amount+p.Uncollected, true
	}
	switch left := max(p.Authorised-p.Amount, p.Uncollected); {
	case r.currency != p.Currency, known && r.amount != amount:
		return nil, fmt.Errorf("%w: it reports %d %s, but the payment was %d %s", fsm.ErrConflict, r.amount, r.currency, amount, p.Currency)
	case known, p.Failed[r.captureID]:
		return nil, fsm.ErrIgnore
	case r.amount > left:
		return nil, fsm.ErrEarly // the failure of an earlier capture may be on its way
	}
	restored := min(r.amount, p.Uncollected)
	p.Captures[r.captureID] = r.amount
	p.Amount += r.amount
	p.Uncollected -= restored
	tell := func(kind string, amount int64) {
		if amount > 0 {
			list = append(list, news{Event: order.Event{Type: kind, OwnID: r.captureID, Amount: amount, Currency: p.Currency}})
		}
	}
	tell(order.PaymentRestored, restored)
	tell(order.PaymentIncreased, r.amount-restored)
	return list, nil
}

// noteFailedCapture keeps a capture from being counted after its own failure.
func (p *payment) noteFailedCapture(r *report) bool {
	if _, known := p.Failed[r.captureID]; known || r.event != eventFailed || r.captureID == "" || r.undoes {
		return false
	}
	p.Failed = cloned(p.Failed)
	p.Failed[r.captureID] = false
	return true
}

// undo takes a failure after the success. If it is about money that was counted, the order
// is told to take that back.
func (r *rules) undo(_ context.Context, s *step) error {
	p, failure := &s.Entity.Data, &s.Msg.Data
	amount, counted := p.Captures[failure.captureID]
	if !counted && failure.undoes && len(p.Failed) == 0 { // it is about the success itself
		amount, counted = p.Amount, true
		if !failure.cancelled {
			amount = min(cmp.Or(failure.amount, amount), amount)
		}
	}
	switch {
	case !counted && p.noteFailedCapture(failure):
		return nil
	case !counted, p.Failed[failure.captureID]:
		return fsm.ErrIgnore
	case amount > p.Amount-p.Refunds.Counted:
		return fmt.Errorf("%w: %d of this payment was not collected after all, but order %q counts refunds of it, and was not told; "+
			"settle it in the provider's console, and act on no refund.requested for this payment", fsm.ErrConflict, amount, p.OrderID)
	}
	p.Failed = cloned(p.Failed)
	p.Failed[failure.captureID] = true
	p.Amount -= amount
	p.Uncollected += amount
	s.Entity.SetTimer(eventUncollected, 0) // for the dead letter, since an error would undo the record
	return r.tell(s, []news{{Event: order.Event{Type: order.PaymentReversed, OwnID: cmp.Or(failure.captureID, paymentID(s)), Amount: amount}}})
}

func reportUncollected(_ context.Context, s *step) error {
	p := &s.Entity.Data
	if p.Uncollected == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d %s of this payment was not collected after all, so do not ship order %q; "+
		"once it has notified %s, collect the money again or cancel the order, and discard this letter",
		fsm.ErrConflict, p.Uncollected, p.Currency, p.OrderID, order.PaymentReversed)
}
