package payment

import (
	"fmt"
	"maps"
	"slices"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/fsm"
)

// dispute is money that the payer has claimed back.
type dispute struct {
	id     string
	Status string `json:"status"` // one of disputeStages
	Amount int64  `json:"amount"`
	// At orders the reports of a provider whose disputes can begin again under one id. It is
	// usually a Unix time. Of two with the same, the later stage is the later report.
	At    int64 `json:"at,omitempty"`
	Round int   `json:"round,omitempty"` // how often it has begun again
}

// A win comes last, since a lost chargeback can still be reversed.
var disputeStages = []string{order.DisputeOpened, order.DisputeLost, order.DisputeWon}

// earlyDispute is a claim that was reported before the payment's success.
type earlyDispute struct {
	Dispute  dispute `json:"dispute"`
	Currency string  `json:"currency,omitempty"`
}

// earlyDisputes takes those claims in. The order is told of them before the success, or
// one that has ended would request back what is already lost.
func (p *payment) earlyDisputes() (list []news) {
	for _, id := range slices.Sorted(maps.Keys(p.Early)) {
		r := report{dispute: p.Early[id].Dispute, currency: p.Early[id].Currency}
		r.dispute.id = id
		told, _ := p.dispute(&r) // a dispute's first report cannot conflict
		list = append(list, told...)
	}
	p.Early = nil
	return list
}

// dispute keeps the latest report of a dispute.
func (p *payment) dispute(r *report) ([]news, error) {
	now := r.dispute
	if r.currency != "" && r.currency != p.Currency {
		now.Amount = p.Amount // a part in another currency cannot be told from the whole
	}
	before, known := p.Disputes[now.id]
	now.Round = before.Round
	forward := slices.Index(disputeStages, now.Status) > slices.Index(disputeStages, before.Status)
	switch {
	case !known:
	case now.Status == order.DisputeLost && before.Status == order.DisputeLost && now.Amount != before.Amount:
		return nil, fmt.Errorf("%w: dispute %q was lost with %d, and now with %d; send the order a %s for any further loss",
			fsm.ErrConflict, now.id, before.Amount, now.Amount, order.DisputeLost)
	case now.At < before.At, now.At == before.At && !forward:
		return nil, fsm.ErrIgnore
	case before.Status == order.DisputeWon && now.Status != order.DisputeWon:
		now.Round++
	case !forward:
		before.At = now.At
		p.Disputes[now.id] = before
		return nil, nil
	}
	p.Disputes[now.id] = now
	id := now.id
	if now.Round > 0 {
		id = fmt.Sprint(id, ":", now.Round+1)
	}
	return []news{{Event: order.Event{Type: now.Status, OwnID: id, Amount: p.Price.of(now.Amount)}}}, nil
}
