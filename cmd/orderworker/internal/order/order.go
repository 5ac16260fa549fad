// Package order is the order application: its events, its rules and the
// notifications that they send. It uses onceflow's public API only.
//
// The rules are the table in rules.go.
package order

import "slices"

// The states of an order.
const (
	StateAwaitingOrder   = "awaiting_order" // only other events have come, not order.created
	StateAwaitingPayment = "awaiting_payment"
	StatePaid            = "paid"
	StateShipped         = "shipped"
	StateDelivered       = "delivered"
	StateCancelled       = "cancelled"
	StateExpired         = "expired"
	StateRefunded        = "refunded"
)

// Order is what the store keeps of an order besides its state and history.
type Order struct {
	Ref      string
	Amount   int64
	Currency string
	Seq      int64 // of the last notification
	Shipped  bool
	Payments []Payment
	Refunds  []Refund // that have succeeded

	Uncounted []Refund // pending, failed, reversed or completed
	Disputes  []Dispute
	// PendingUntil is the Unix time in milliseconds until which payments under way may put
	// off the expiry. It is zero until they first do.
	PendingUntil int64

	newer string // encoded fields that this code does not know
}

// Payment is a payment that has succeeded, is pending, was released, or else has failed.
type Payment struct {
	ID        string
	Succeeded bool
	Pending   bool
	Released  bool
	Amount    int64
	Currency  string
	// Accepted is the part of Amount that the order was owed when it came, or since an amendment.
	Accepted int64
	// Kept is the part of Accepted that is neither refunded, requested back nor withheld.
	Kept int64
	// Requested is the sum of the refund.requested notifications for it.
	Requested int64
	Refunded  int64
	// Withheld would have been requested back, had the payer not claimed it in a dispute.
	Withheld int64
	// Reversed is the part of Refunded that came back to the shop, and is yet to be sent again.
	Reversed int64
	// Uncollected was taken out of Amount when its capture failed, and is yet to be captured again.
	Uncollected int64

	newer string
}

// Refund is money that went back to the payer, or was meant to.
type Refund struct {
	ID, PaymentID string
	Amount        int64
	Status        string // of an uncounted one: the type of its last event
	// Held would have been requested back, had this refund not been pending.
	Held int64

	newer string
}

// Dispute is money that the payer has claimed back through the provider or a bank.
type Dispute struct {
	ID, PaymentID string
	Amount        int64
	Status        string // DisputeOpened, DisputeLost or DisputeWon; empty while it waits for its payment

	newer string
}

// Owed is what the order's payments, before any refunds, fall short of its
// amount. No more than that is ever accepted, so no sum can overflow.
func (o *Order) Owed() int64 {
	owed := o.Amount
	for i := range o.Payments {
		owed -= o.Payments[i].Accepted
	}
	return owed
}

// payment returns nil if the order has no record of it.
func (o *Order) payment(id string) *Payment {
	if i := slices.IndexFunc(o.Payments, func(p Payment) bool { return p.ID == id }); i >= 0 {
		return &o.Payments[i]
	}
	return nil
}

// record returns a payment, which it adds if the order has no record of it.
func (o *Order) record(id string) *Payment {
	if p := o.payment(id); p != nil {
		return p
	}
	o.Payments = append(o.Payments, Payment{ID: id})
	return &o.Payments[len(o.Payments)-1]
}

// UnderWay reports whether a payment is pending.
func (o *Order) UnderWay() bool {
	return slices.ContainsFunc(o.Payments, func(p Payment) bool { return p.Pending })
}

// Disputed is what is left of a payment, as far as open and lost disputes claim it.
func (o *Order) Disputed(p *Payment) (sum int64) {
	for _, d := range o.Disputes {
		if d.PaymentID == p.ID && d.Status != DisputeWon {
			sum += min(d.Amount, p.left()-sum)
		}
	}
	return sum
}

// Contested is the part of p.Kept that disputes claim. Like a refund, a dispute counts
// first against what the order has given up.
func (o *Order) Contested(p *Payment) int64 {
	return min(max(o.Disputed(p)-(p.left()-p.Kept-o.held(p)), 0), p.Kept)
}

// fit cuts the parts of a payment down to what is left of it. What was requested back goes first.
func (o *Order) fit(p *Payment) {
	p.Kept = min(p.Kept, p.left())
	p.Withheld = min(p.Withheld, p.left()-p.Kept)
	room := p.left() - p.Kept - p.Withheld
	for _, f := range o.pendingRefunds(p) {
		f.Held = min(f.Held, room)
		room -= f.Held
	}
}

// left is what can still be refunded.
func (p *Payment) left() int64 { return p.Amount - p.Refunded }
