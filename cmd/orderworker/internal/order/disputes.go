package order

import (
	"context"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/fsm"
)

// noteEarlyDispute records the claim of a dispute that is about to be parked. Its payment
// is released before it, and might otherwise be requested back although it is lost.
func (o *Order) noteEarlyDispute(e *Event) {
	if e.Type != DisputeOpened && e.Type != DisputeLost {
		return
	}
	if p := o.payment(e.PaymentID); (p == nil || !p.Succeeded) && o.disputeIndex(e.OwnID) < 0 {
		o.Disputes = append(o.Disputes, Dispute{ID: e.OwnID, PaymentID: e.PaymentID, Amount: e.Amount})
	}
}

func (o *Order) disputeIndex(id string) int {
	return slices.IndexFunc(o.Disputes, func(d Dispute) bool { return d.ID == id })
}

// dispute moves a dispute on from opened to lost to won, and never back. A win after a
// loss is a chargeback's reversal. An outcome that comes first is notified as opened too.
func (r *rules) dispute(_ context.Context, s *step) error {
	o, e := &s.Entity.Data, s.Msg.Data
	i := o.disputeIndex(e.OwnID)
	if i < 0 {
		i, o.Disputes = len(o.Disputes), append(o.Disputes, Dispute{ID: e.OwnID, PaymentID: e.PaymentID})
	}
	p, d := o.payment(e.PaymentID), &o.Disputes[i]
	news := []string{e.Type}
	switch {
	case d.PaymentID != p.ID:
		return fmt.Errorf("%w: the dispute was reported before for payment %q", fsm.ErrConflict, d.PaymentID)
	case d.Status == "":
		news = slices.Compact([]string{DisputeOpened, e.Type})
	case e.Type == DisputeOpened, d.Status == DisputeWon:
		return fsm.ErrIgnore
	}
	d.Amount, d.Status = e.Amount, e.Type
	for _, kind := range news {
		if err := r.notify(s, Notification{Type: kind, PaymentID: p.ID, DisputeID: d.ID, Amount: d.Amount, Currency: p.Currency}); err != nil {
			return err
		}
	}
	due := max(p.Withheld-o.Disputed(p), 0)
	p.Withheld -= due
	return r.giveUpAgain(s, p, due, ReasonDisputeWon)
}
