package statuspage

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

// view is all that a page can show: an order, or else an error. History's notes and
// message ids can hold payment ids, so none of its text is copied here.
type view struct {
	Error string `json:"error,omitempty"`
	Title string `json:"-"`
	Text  string `json:"-"`

	*status
}

type status struct {
	OrderID  string `json:"order_id"`
	Ref      string `json:"ref"`
	State    string `json:"state"`
	Amount   int64  `json:"amount"` // in minor units
	Currency string `json:"currency"`
	// Received is all that was paid in the order's currency. ToRefund is the part of it that the
	// order has given up, and that has not gone back yet.
	Received int64 `json:"received"`
	ToRefund int64 `json:"to_refund"`
	Refunded int64 `json:"refunded"`
	// Due is what must still be paid. Once the order no longer awaits payment, that is only a failed capture.
	Due      int64       `json:"due"`
	Timeline []milestone `json:"timeline"`

	// MarkedPaid says that an operator has made the order paid, so that more has come than is on record.
	MarkedPaid bool `json:"-"`
}

// milestone is a notification that the order has sent.
type milestone struct {
	Time  time.Time `json:"time"`
	Type  string    `json:"type"`
	Label string    `json:"-"`
}

var (
	notFound    = view{Error: "not_found", Title: "No such order", Text: "Check that you have the whole link from your message. Capital letters matter."}
	throttled   = view{Error: "too_many_requests", Title: "Please wait a moment", Text: "Too many wrong links were tried from your network. Try again in a minute."}
	unavailable = view{Error: "unavailable", Title: "Back in a moment", Text: "We cannot look up orders just now. Please try again shortly."}
)

var headings = map[string]view{
	order.StateAwaitingOrder:   {Title: "Not confirmed", Text: "We have no confirmation of this order."},
	order.StateAwaitingPayment: {Title: "Awaiting payment", Text: "Your order is confirmed. If you have just paid, it can take a moment to show here."},
	order.StatePaid:            {Title: "Paid", Text: "Thank you. We are getting your order ready."},
	order.StateShipped:         {Title: "On its way", Text: "Your order has been shipped."},
	order.StateDelivered:       {Title: "Delivered", Text: "Your order has arrived."},
	order.StateCancelled:       {Title: "Cancelled", Text: "Anything that you paid for this order goes back to you."},
	order.StateExpired:         {Title: "Expired", Text: "This order was not paid in time. Anything that you paid goes back to you."},
	order.StateRefunded:        {Title: "Refunded", Text: "Your money has been sent back."},
}

var (
	partlyPaid     = view{Title: "Partly paid", Text: "Your order goes ahead once the rest is paid. If you have just paid it, it can take a moment to show here."}
	underWay       = view{Title: "Payment under way", Text: "Your payment has begun, and can take some days to complete. Please do not pay it again."}
	uncollected    = view{Title: "Payment not collected", Text: "We could not collect your payment. Please contact us before you pay again."}
	refundReturned = view{Title: "Refund delayed", Text: "A refund did not reach you, and has to be sent again."}
)

var labels = map[string]string{
	order.OrderConfirmed:  "Order confirmed",
	order.OrderPaid:       "Paid",
	order.OrderShipped:    "Shipped",
	order.OrderDelivered:  "Delivered",
	order.OrderCancelled:  "Cancelled",
	order.OrderExpired:    "Expired",
	order.OrderRefunded:   "Refunded in full",
	order.PaymentFailed:   "A payment did not go through",
	order.PaymentRefunded: "Refund sent",
	order.RefundRequested: "Refund requested",
	order.Amended:         "Total changed",
	order.PaymentPending:  "Payment begun",
	order.PaymentReversed: "A payment could not be collected",
	order.PaymentRestored: "Payment collected",
	order.RefundPending:   "Refund begun",
	order.RefundFailed:    "A refund did not go through",
	order.RefundReversed:  "A refund did not go through",
	order.RefundCompleted: "Refund sent",
	order.DisputeOpened:   "Payment disputed",
	order.DisputeLost:     "Dispute closed: the money went back to you",
	order.DisputeWon:      "Dispute closed: the payment stands",
}

func viewOf(o *order.Snapshot) view {
	v := cmp.Or(headings[o.State], view{Title: "In progress"}) // a state of newer code
	due, markedPaid := int64(0), false
	switch o.State {
	case order.StateAwaitingPayment:
		if due = o.Data.Owed(); due < o.Data.Amount {
			v = partlyPaid
		}
		if o.Data.UnderWay() {
			v = underWay
		}
	case order.StateRefunded:
		if slices.ContainsFunc(o.Data.Payments, func(p order.Payment) bool { return p.Reversed > 0 }) {
			v = refundReturned
		}
	case order.StatePaid, order.StateShipped, order.StateDelivered:
		if o.LacksCapture() {
			v, due = uncollected, o.Data.Owed()
		}
		markedPaid = o.Data.Owed() > due
	}
	v.status = &status{
		OrderID: o.ID, Ref: o.Data.Ref, State: o.State, Amount: o.Data.Amount, Currency: o.Data.Currency,
		Due: due, MarkedPaid: markedPaid, Timeline: []milestone{},
	}
	for _, p := range o.Data.Payments {
		if p.Currency == v.Currency {
			add(&v.Received, p.Amount)
			add(&v.ToRefund, max(p.Amount-p.Refunded-p.Kept-o.Data.Disputed(&p), 0)+p.Reversed)
			add(&v.Refunded, p.Refunded-p.Reversed)
		}
	}
	for _, record := range o.History {
		for _, subject := range record.Emitted {
			for kind, label := range labels {
				if strings.HasSuffix(subject, "."+kind) {
					v.Timeline = append(v.Timeline, milestone{Time: record.Time.UTC(), Type: kind, Label: label})
				}
			}
		}
	}
	return v
}

// add stops at the largest amount, which each payment may have.
func add(sum *int64, amount int64) { *sum += min(amount, math.MaxInt64-*sum) }

// money writes minor units as people do: 1,234.50 EUR.
func money(amount int64, currency string) string {
	decimals := order.Decimals(currency)
	digits := fmt.Sprintf("%0*d", decimals+1, amount)
	whole, fraction := digits[:len(digits)-decimals], digits[len(digits)-decimals:]
	for i := len(whole) - 3; i > 0; i -= 3 {
		whole = whole[:i] + "," + whole[i:]
	}
	return strings.TrimSuffix(whole+"."+fraction, ".") + " " + currency
}
