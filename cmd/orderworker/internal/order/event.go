package order

import (
	"cmp"
	"encoding/binary"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// The types of events.
const (
	Created          = "order.created"
	PaymentSucceeded = "payment.succeeded"
	PaymentFailed    = "payment.failed"
	PaymentRefunded  = "payment.refunded"
	Shipped          = "order.shipped"
	Delivered        = "order.delivered"
	Cancelled        = "order.cancelled"

	Amended          = "order.amended"
	PaymentPending   = "payment.pending"
	PaymentReleased  = "payment.released"  // no longer under way, since another payment took its place
	PaymentIncreased = "payment.increased" // by a further capture
	PaymentReversed  = "payment.reversed"  // a capture was counted, and its money was not collected
	PaymentRestored  = "payment.restored"  // a further capture has made that good
	RefundPending    = "refund.pending"
	RefundFailed     = "refund.failed"
	RefundReversed   = "refund.reversed"  // it was counted, and the money has come back
	RefundCompleted  = "refund.completed" // it has succeeded, and its money was counted before
	DisputeOpened    = "dispute.opened"
	DisputeLost      = "dispute.lost"
	DisputeWon       = "dispute.won"
)

// Event is something that another system reports about an order. Fields that its
// type does not have are zero.
type Event struct {
	ID        string // unique within the order
	Type      string
	OrderID   string
	PaymentID string
	RefundID  string
	OwnID     string // the amendment_id, capture_id or dispute_id
	Amount    int64  // in minor units
	Currency  string // in upper case
}

// shape says which fields a type has besides id, type and order_id.
type shape struct {
	name                              string
	payment, refund, amount, currency bool
	own                               field // where OwnID is; zero if the type has none
}

var shapes = [...]shape{
	{name: Created, amount: true, currency: true},
	{name: PaymentSucceeded, payment: true, amount: true, currency: true},
	{name: PaymentFailed, payment: true},
	{name: PaymentRefunded, payment: true, refund: true, amount: true},
	{name: Shipped},
	{name: Delivered},
	{name: Cancelled},
	{name: Amended, own: fieldAmendmentID, amount: true},
	{name: PaymentPending, payment: true},
	{name: PaymentReleased, payment: true},
	{name: PaymentIncreased, payment: true, own: fieldCaptureID, amount: true, currency: true},
	{name: PaymentReversed, payment: true, own: fieldCaptureID, amount: true},
	{name: PaymentRestored, payment: true, own: fieldCaptureID, amount: true, currency: true},
	{name: RefundPending, payment: true, refund: true, amount: true},
	{name: RefundFailed, payment: true, refund: true, amount: true},
	{name: RefundReversed, payment: true, refund: true, amount: true},
	{name: RefundCompleted, payment: true, refund: true, amount: true},
	{name: DisputeOpened, payment: true, own: fieldDisputeID, amount: true},
	{name: DisputeLost, payment: true, own: fieldDisputeID, amount: true},
	{name: DisputeWon, payment: true, own: fieldDisputeID, amount: true},
}

// shapeOf returns the zero shape for an unknown type.
func shapeOf(eventType string) shape {
	for _, s := range shapes {
		if s.name == eventType {
			return s
		}
	}
	return shape{}
}

// Fact is what the event reports. An order takes each type and fact once, under
// however many ids it comes.
func (e Event) Fact() string { return cmp.Or(e.OwnID, e.RefundID, e.PaymentID, e.OrderID) }

// fingerprint is the event's values, without its id and its order's. Stores keep
// a hash of it, so its form must not change.
func (e Event) fingerprint() []byte {
	b := make([]byte, 0, 16+len(e.Type)+len(e.PaymentID)+len(e.RefundID)+len(e.Currency))
	for _, text := range [...]string{e.Type, e.PaymentID, e.RefundID, e.Currency} {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	return append(binary.AppendVarint(b, e.Amount), e.OwnID...)
}

// AppendJSON appends the event with the fields of its type. It checks nothing;
// [ParseEvent] does.
func (e Event) AppendJSON(b []byte) []byte {
	b = appendText(b, `{"id":`, e.ID)
	b = appendText(b, `,"type":`, e.Type)
	b = appendText(b, `,"order_id":`, e.OrderID)
	s := shapeOf(e.Type)
	if s.payment {
		b = appendText(b, `,"payment_id":`, e.PaymentID)
	}
	if s.refund {
		b = appendText(b, `,"refund_id":`, e.RefundID)
	}
	if s.own != 0 {
		b = appendText(b, `,"`+fieldNames[s.own]+`":`, e.OwnID)
	}
	if s.amount {
		b = appendNumber(b, `,"amount":`, e.Amount)
	}
	if s.currency {
		b = appendText(b, `,"currency":`, e.Currency)
	}
	return append(b, '}')
}

// MarshalJSON is [Event.AppendJSON].
func (e Event) MarshalJSON() ([]byte, error) { return e.AppendJSON(nil), nil }

// UnmarshalJSON is [ParseEvent].
func (e *Event) UnmarshalJSON(data []byte) (err error) {
	*e, err = ParseEvent(data)
	return err
}

func appendText(b []byte, name, text string) []byte {
	b, _ = jsontext.AppendQuote(append(b, name...), text) // bytes that are not UTF-8 become U+FFFD
	return b
}

func appendNumber(b []byte, name string, n int64) []byte {
	return strconv.AppendInt(append(b, name...), n, 10)
}
