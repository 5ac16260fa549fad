package order

import "github.com/onceflow/onceflow/idgen"

// The types of notifications, besides those that are named like their event.
const (
	OrderConfirmed  = "order.confirmed"
	OrderPaid       = "order.paid"
	OrderShipped    = "order.shipped"
	OrderDelivered  = "order.delivered"
	OrderCancelled  = "order.cancelled"
	OrderExpired    = "order.expired"
	OrderRefunded   = "order.refunded"
	RefundRequested = "refund.requested"
)

// The reasons of a RefundRequested.
const (
	ReasonOverpaid      = "overpaid"
	ReasonAlreadyPaid   = "already_paid"
	ReasonOtherCurrency = "other_currency"
	ReasonCancelled     = "order_cancelled"
	ReasonExpired       = "order_expired"
	ReasonNoOrder       = "order_never_came"
	ReasonDisputeWon    = "dispute_won"   // it was due earlier, and withheld
	ReasonRefundFailed  = "refund_failed" // it was due earlier, and left to a pending refund
)

// Notification is something that happened to an order. Its tags are for readers.
type Notification struct {
	ID      idgen.ID `json:"id"`
	Type    string   `json:"type"`
	OrderID string   `json:"order_id"`
	Ref     string   `json:"ref"`
	Seq     int64    `json:"seq"`
	Cause   string   `json:"cause"`

	PaymentID   string `json:"payment_id"`
	RefundID    string `json:"refund_id"`
	AmendmentID string `json:"amendment_id"`
	CaptureID   string `json:"capture_id"`
	DisputeID   string `json:"dispute_id"`
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"` // set if and only if there is an amount
	Reason      string `json:"reason"`
	Link        string `json:"link"`
}

func (n *Notification) appendJSON(b []byte) []byte {
	b = append(appendNumber(b, `{"id":"`, int64(n.ID)), '"')
	b = appendText(b, `,"type":`, n.Type)
	b = appendText(b, `,"order_id":`, n.OrderID)
	b = appendText(b, `,"ref":`, n.Ref)
	b = appendNumber(b, `,"seq":`, n.Seq)
	b = appendText(b, `,"cause":`, n.Cause)
	b = appendIfSet(b, `,"payment_id":`, n.PaymentID)
	b = appendIfSet(b, `,"refund_id":`, n.RefundID)
	b = appendIfSet(b, `,"amendment_id":`, n.AmendmentID)
	b = appendIfSet(b, `,"capture_id":`, n.CaptureID)
	b = appendIfSet(b, `,"dispute_id":`, n.DisputeID)
	if n.Currency != "" {
		b = appendText(appendNumber(b, `,"amount":`, n.Amount), `,"currency":`, n.Currency)
	}
	b = appendIfSet(b, `,"reason":`, n.Reason)
	b = appendIfSet(b, `,"link":`, n.Link)
	return append(b, '}')
}

func appendIfSet(b []byte, name, text string) []byte {
	if text == "" {
		return b
	}
	return appendText(b, name, text)
}
