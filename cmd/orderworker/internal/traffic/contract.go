package traffic

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/cli/input"
)

// This file is the audit's own reading of docs/orderworker.md. With the application's
// names or parser, the audit would repeat their mistakes and find none.

// The types of events and of notifications. Some are both.
const (
	orderCreated     = "order.created"
	orderConfirmed   = "order.confirmed"
	orderPaid        = "order.paid"
	orderShipped     = "order.shipped"
	orderDelivered   = "order.delivered"
	orderCancelled   = "order.cancelled"
	orderExpired     = "order.expired"
	orderRefunded    = "order.refunded"
	paymentSucceeded = "payment.succeeded"
	paymentFailed    = "payment.failed"
	paymentRefunded  = "payment.refunded"
	refundRequested  = "refund.requested"

	orderAmended     = "order.amended"
	paymentPending   = "payment.pending"
	paymentReleased  = "payment.released"
	paymentIncreased = "payment.increased"
	paymentReversed  = "payment.reversed"
	paymentRestored  = "payment.restored"
	refundPending    = "refund.pending"
	refundFailed     = "refund.failed"
	refundReversed   = "refund.reversed"
	refundCompleted  = "refund.completed"
	disputeOpened    = "dispute.opened"
	disputeLost      = "dispute.lost"
	disputeWon       = "dispute.won"
)

// The reasons for which a refund is requested.
const (
	reasonOverpaid      = "overpaid"
	reasonAlreadyPaid   = "already_paid"
	reasonOtherCurrency = "other_currency"
	reasonCancelled     = "order_cancelled"
	reasonExpired       = "order_expired"
	reasonNoOrder       = "order_never_came"
)

const maxText, maxDepth = 256, 256

// Event is a message in the stream of events. Fields that its type does not have are zero.
type Event struct {
	ID, Type, OrderID   string
	PaymentID, RefundID string
	OwnID               string // of an amendment, a capture or a dispute
	Amount              int64
	Currency            string // in upper case
}

// Notification is a message in the stream of notifications.
type Notification struct {
	ID          idgen.ID `json:"id"`
	Type        string   `json:"type"`
	OrderID     string   `json:"order_id"`
	Ref         string   `json:"ref"`
	Seq         int64    `json:"seq"`
	Cause       string   `json:"cause"`
	PaymentID   string   `json:"payment_id"`
	RefundID    string   `json:"refund_id"`
	AmendmentID string   `json:"amendment_id"`
	CaptureID   string   `json:"capture_id"`
	DisputeID   string   `json:"dispute_id"`
	Amount      int64    `json:"amount"`
	Currency    string   `json:"currency"`
	Reason      string   `json:"reason"`
	Link        string   `json:"link"`
}

// readEvent reports false for a message that has to become a dead letter.
func readEvent(data []byte) (Event, bool) {
	o := readObject(input.TrimBOM(data))
	e := Event{ID: o.identifier("id"), Type: o.text("type"), OrderID: o.identifier("order_id")}
	switch e.Type {
	case orderCreated:
		e.Amount, e.Currency = o.amount(), strings.ToUpper(o.text("currency"))
	case paymentSucceeded:
		e.PaymentID, e.Amount, e.Currency = o.identifier("payment_id"), o.amount(), strings.ToUpper(o.text("currency"))
	case paymentFailed, paymentPending, paymentReleased:
		e.PaymentID = o.identifier("payment_id")
	case paymentRefunded, refundPending, refundFailed, refundReversed, refundCompleted:
		e.PaymentID, e.RefundID, e.Amount = o.identifier("payment_id"), o.identifier("refund_id"), o.amount()
	case paymentReversed:
		e.PaymentID, e.OwnID, e.Amount = o.identifier("payment_id"), o.identifier("capture_id"), o.amount()
	case paymentIncreased, paymentRestored:
		e.PaymentID, e.OwnID, e.Amount, e.Currency = o.identifier("payment_id"), o.identifier("capture_id"), o.amount(), strings.ToUpper(o.text("currency"))
	case disputeOpened, disputeLost, disputeWon:
		e.PaymentID, e.OwnID, e.Amount = o.identifier("payment_id"), o.identifier("dispute_id"), o.amount()
	case orderAmended:
		e.OwnID, e.Amount = o.identifier("amendment_id"), o.amount()
	case orderShipped, orderDelivered, orderCancelled:
	default:
		o.bad = true
	}
	if o.bad {
		return Event{}, false
	}
	return e, true
}

// object is a JSON object, whose methods set bad if a member is not as they expect.
type object struct {
	members map[string]string // as JSON; empty if a name came twice with different values
	bad     bool
}

// readObject returns an object without members unless data is one JSON object.
func readObject(data []byte) *object {
	decoder := func() *jsontext.Decoder {
		return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	}
	o, d := &object{members: map[string]string{}}, decoder()
	for more := d.PeekKind() == '{'; more; more = d.StackDepth() > 0 {
		if _, err := d.ReadToken(); err != nil || d.StackDepth() > maxDepth {
			return o
		}
	}
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return o
	}
	// The syntax is good, so no read fails from here on.
	d = decoder()
	for _, _ = d.ReadToken(); d.PeekKind() == '"'; {
		token, _ := d.ReadToken()
		name := token.String()
		value, _ := d.ReadValue()
		if earlier, again := o.members[name]; again && earlier != string(value) {
			value = nil
		}
		o.members[name] = string(value)
	}
	return o
}

func (o *object) text(name string) (text string) {
	err := json.Unmarshal([]byte(o.members[name]), &text)
	o.bad = o.bad || err != nil || text == "" || len(text) > maxText
	return text
}

var integer = regexp.MustCompile(`^-?[0-9]+$`)

func (o *object) identifier(name string) string {
	if value := o.members[name]; len(value) <= maxText && integer.MatchString(value) {
		return value
	}
	return o.text(name)
}

func (o *object) amount() int64 {
	n, err := strconv.ParseUint(o.members["amount"], 10, 63)
	o.bad = o.bad || err != nil
	return int64(n)
}
