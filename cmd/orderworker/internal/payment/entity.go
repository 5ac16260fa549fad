package payment

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/fsm"
)

// payment is an entity's data. Its amounts are in the currency that the payer was charged in.
type payment struct {
	OrderID  string                  `json:"order_id,omitempty"`
	Amount   int64                   `json:"amount,omitempty"`
	Currency string                  `json:"currency,omitempty"` // set by the success
	Refunds  refunds                 `json:"refunds,omitzero"`
	Disputes map[string]dispute      `json:"disputes,omitempty"`
	Early    map[string]earlyDispute `json:"early,omitempty"` // until the success

	Ours    bool    `json:"ours,omitempty"` // a callback had the metadata to match
	Price   *price  `json:"price,omitempty"`
	Pricing pricing `json:"pricing,omitempty"`

	PendingID  string           `json:"pending_id,omitempty"` // the id under which the order waits
	Tried      int64            `json:"tried,omitempty"`      // when it last began or failed
	Cancelled  bool             `json:"cancelled,omitempty"`
	Void       voided           `json:"void,omitzero"`
	Authorised int64            `json:"authorised,omitempty"`
	Captures   map[string]int64 `json:"captures,omitempty"`
	AwaitsRest bool             `json:"awaits_rest,omitempty"`
	// Failed has the captures that have failed, and whether the order had counted them.
	Failed map[string]bool `json:"failed_captures,omitempty"`
	// Uncollected was taken out of Amount for those, and is yet to be captured again.
	Uncollected int64 `json:"uncollected,omitempty"`

	Numbered int `json:"numbered,omitempty"` // events that were told under a number
}

// voided is a cancellation that is a refund if the payment was captured.
type voided struct {
	ID     string `json:"id"`
	Amount int64  `json:"amount"`
}

func (p *payment) paid() bool { return p.Currency != "" }

// learn lets a later callback win, since a shop may reuse an unpaid payment for another
// order. The success fixes the order for good.
func (p *payment) learn(r *report) {
	p.OrderID, p.Price = cmp.Or(r.orderID, p.OrderID), cmp.Or(r.price, p.Price)
	p.Ours, p.Cancelled = p.Ours || r.owner == ours, p.Cancelled || r.cancelled
	if r.pricing == priceIsFinal {
		p.Pricing = priceIsFinal
	}
	if r.event == eventUnderWay {
		p.Authorised = max(p.Authorised, r.amount)
	}
	p.noteFailedCapture(r)
	if r.event == eventDisputed && r.dispute.Status != order.DisputeWon {
		p.Early = cloned(p.Early)
		p.Early[r.dispute.id] = earlyDispute{r.dispute, r.currency}
	}
}

// after returns the payment as a step about money leaves it, and what to tell the order.
// It leaves p as it is.
func (p payment) after(s *step) (_ payment, list []news, err error) {
	r := s.Msg.Data
	p.Refunds, p.Disputes, p.Captures = p.Refunds.clone(), cloned(p.Disputes), cloned(p.Captures)
	switch counted, failed := p.Failed[r.captureID]; {
	case r.event == eventSucceeded && failed && !counted:
		err = fmt.Errorf("%w: capture %q has been reported as failed, so it is not counted; if its money did come, send order %q the payment yourself",
			fsm.ErrConflict, r.captureID, p.OrderID)
	case !p.paid():
		list = p.succeed(&r)
		list = append(p.earlyDisputes(), list...)
		if p.Void.ID != "" {
			r.refunds = append([]refund{{id: p.Void.ID, amount: p.Void.Amount, upTo: true}}, r.refunds...)
		}
	case r.event == eventSucceeded:
		list, err = p.succeedAgain(&r)
	case r.event == eventDisputed:
		list, err = p.dispute(&r)
	case !r.proves && r.currency != "" && r.currency != p.Currency:
		err = fmt.Errorf("%w: the refund is in %s, but the payment was in %s", fsm.ErrConflict, r.currency, p.Currency)
	}
	if err != nil {
		return p, nil, err
	}

	changes, err := p.Refunds.add(&r, p.Amount)
	if s.Event == eventWaited {
		changes = append(changes, p.Refunds.endWait(p.Amount)...)
	}
	if errors.Is(err, errAbove) && len(p.Captures) > 0 && p.Amount < p.Authorised {
		err = fsm.ErrEarly // another capture may be on its way
	}
	for _, c := range changes {
		n := news{alarm: c.alarm, Event: order.Event{Type: c.kind, RefundID: c.refundID, Amount: p.Price.of(c.high) - p.Price.of(c.low)}}
		if c.kind == order.PaymentRefunded {
			n.name = fmt.Sprint("refunded:", c.high) // the count only rises
		}
		list = append(list, n)
	}
	return p, list, err
}

func cloned[V any](m map[string]V) map[string]V {
	clone := map[string]V{}
	maps.Copy(clone, m)
	return clone
}

func (p *payment) succeed(r *report) []news {
	p.OrderID, p.Amount, p.Currency, p.Refunds.Released = cmp.Or(r.orderID, p.OrderID), r.amount, r.currency, r.released
	p.Pricing = priceAsReported // nothing waits for a price any more
	if r.captureID != "" {
		p.Captures[r.captureID] = r.amount
	}
	e := order.Event{Type: order.PaymentSucceeded, Amount: p.Price.of(p.Amount), Currency: p.Currency}
	if p.Price != nil {
		e.Currency = p.Price.Currency
	}
	return []news{{name: "succeeded", Event: e}}
}

// checkOrder refuses a report that contradicts what the order has been told.
func (p *payment) checkOrder(r *report) error {
	switch {
	case r.orderID != "" && r.orderID != p.OrderID:
		return fmt.Errorf("%w: it names order %q, but the payment went to order %q", fsm.ErrConflict, r.orderID, p.OrderID)
	case r.price != nil && p.Price == nil:
		return fmt.Errorf("%w: the payment is worth %d %s, but order %q was told of it in %s; do not refund it for that reason",
			fsm.ErrConflict, r.price.Amount, r.price.Currency, p.OrderID, p.Currency)
	}
	return nil
}
