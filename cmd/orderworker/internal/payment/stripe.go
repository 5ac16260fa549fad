package payment

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

var (
	stripeUnits   = units{"ISK": 2, "UGX": 2, "MGA": 0}
	stripeRefunds = map[string]refundStatus{
		"succeeded": refundSucceeded, "pending": refundPending, "requires_action": refundPending,
		"failed": refundFailed, "canceled": refundFailed,
	}
	stripeOutcomes = map[string]string{
		"lost": order.DisputeLost, "prevented": order.DisputeLost, // by paying the cardholder, unless it was blocked
		"won": order.DisputeWon, "warning_closed": order.DisputeWon, "charge_refunded": order.DisputeWon,
	}

	errNoIntent = errors.New("it names no PaymentIntent, so it cannot be matched with a payment; send the order's event yourself")
)

type stripeEvent struct {
	Type       string     `json:"type"`
	Live       bool       `json:"livemode"`
	APIVersion string     `json:"api_version"`
	Created    stripeText `json:"created"` // a Unix time, or in a thin event a date
	Data       struct {
		Object json.RawMessage `json:"object"`
	} `json:"data"`
}

// readStripe reads an event of any API version.
func readStripe(s Settings, data []byte) (report, error) {
	var event stripeEvent
	if err := json.Unmarshal(data, &event); err != nil {
		return report{}, err
	}
	kind, thin := strings.CutPrefix(event.Type, "v1.")
	read := event.reader(kind)
	switch {
	case s.StripeMode != "" && event.Live != (s.StripeMode == "live"):
		return report{ignored: OtherMode}, nil
	case read == nil:
		return report{}, nil // unread, since other objects give these fields other types
	case thin:
		return report{}, errors.New("it is a thin event, which has no payment in it; give the endpoint snapshot events")
	}
	var object stripeObject
	if err := json.Unmarshal(event.Data.Object, &object); err != nil {
		return report{}, fmt.Errorf("data.object: %w", err)
	}
	r, err := read(&object)
	r.owner, r.currency = object.owner(s), object.Currency
	r.sent, _ = json.Number(event.Created).Int64()
	switch {
	case r.owner == theirs && r.paymentID != "":
		return report{event: eventOrderNamed, paymentID: r.paymentID, owner: theirs}, nil
	case r.paymentID == "" && (r.owner == theirs || r.owner == unclaimed):
		return report{ignored: NotOurs}, nil
	case err != nil:
		return r, err
	}
	if r.pricing == priceAsReported && event.APIVersion != "" && event.isOld() {
		r.pricing = priceInDoubt
	}
	amounts := []*int64{&r.amount, &r.released, &r.total, &r.dispute.Amount}
	for i := range r.refunds {
		amounts = append(amounts, &r.refunds[i].amount)
	}
	return r, stripeUnits.toISO(r.currency, amounts...)
}

// reader returns nil for a type that we do not use.
func (e *stripeEvent) reader(kind string) func(*stripeObject) (report, error) {
	intent := func(r report) func(*stripeObject) (report, error) {
		return func(o *stripeObject) (report, error) {
			r.paymentID, r.orderID = o.ID, o.orderID()
			return r, nil
		}
	}
	switch {
	case kind == "payment_intent.succeeded":
		return e.intentSucceeded
	case kind == "payment_intent.processing", kind == "payment_intent.amount_capturable_updated":
		return intent(report{event: eventUnderWay})
	case kind == "payment_intent.requires_action":
		return e.intentWaits
	case kind == "payment_intent.payment_failed":
		return intent(report{event: eventFailed})
	case kind == "payment_intent.canceled":
		return intent(report{event: eventFailed, cancelled: true})
	case strings.HasPrefix(kind, "checkout.session."):
		return e.session
	case strings.HasPrefix(kind, "refund."), kind == "charge.refund.updated":
		return e.refund
	case kind == "charge.refunded":
		return e.chargeRefunded
	case strings.HasPrefix(kind, "charge.dispute."):
		return e.dispute
	}
	return nil
}

// isOld is true of the API versions that report a partial capture's rest as a refund, and
// a converted payment in the payer's currency.
func (e *stripeEvent) isOld() bool { return e.APIVersion < "2025-03-31" }

// released returns the part of an authorisation that was not captured, if the
// event's API version reports that as a refund.
func (e *stripeEvent) released(authorised, captured json.Number) int64 {
	whole, err1 := minorUnits("", authorised)
	part, err2 := minorUnits("", captured)
	if !e.isOld() || err1 != nil || err2 != nil {
		return 0
	}
	return max(whole-part, 0)
}

func (e *stripeEvent) intentSucceeded(o *stripeObject) (report, error) {
	amount, err := minorUnits("amount_received", cmp.Or(o.AmountReceived, o.Amount))
	authorised, _ := minorUnits("", o.Amount)
	return report{
		event: eventSucceeded, paymentID: o.ID, orderID: o.orderID(), amount: amount,
		partial: amount < authorised, released: e.released(o.Amount, o.AmountReceived),
	}, err
}

// intentWaits tells an action that takes the payer days from one that takes a minute, and
// that many abandon.
func (*stripeEvent) intentWaits(o *stripeObject) (report, error) {
	action := o.NextAction.Type
	if action != "verify_with_microdeposits" && action != "display_bank_transfer_instructions" && !strings.HasSuffix(action, "_display_details") {
		return report{}, nil
	}
	return report{event: eventUnderWay, paymentID: o.ID, orderID: o.orderID()}, nil
}

func (e *stripeEvent) session(o *stripeObject) (r report, err error) {
	r = report{event: eventOrderNamed, paymentID: o.intentID(), orderID: o.orderID(), pricing: priceIsFinal}
	paid := o.PaymentStatus == "paid" || e.Type == "checkout.session.async_payment_succeeded"
	switch {
	case r.paymentID == "" && paid && o.AmountTotal != "0" && o.Mode != "subscription":
		return r, errNoIntent
	case r.paymentID == "": // free, abandoned, or a subscription, which its invoices pay
		return report{}, nil
	case paid && o.AmountTotal != "":
		r.event = eventSucceeded
		r.amount, err = minorUnits("amount_total", o.AmountTotal)
	case e.Type == "checkout.session.async_payment_failed":
		r.event = eventFailed
	case e.Type == "checkout.session.completed" && o.PaymentStatus == "unpaid":
		r.event = eventUnderWay // a bank debit, a voucher, or a card that is captured later
	}
	if err == nil && o.Conversion != nil {
		r.price, err = o.price()
	}
	return r, err
}

func (o *stripeObject) price() (*price, error) {
	amount, err1 := minorUnits("currency_conversion.amount_total", o.Conversion.AmountTotal)
	charged, err2 := minorUnits("amount_total", o.AmountTotal)
	if err := cmp.Or(err1, err2, stripeUnits.toISO(o.Conversion.Currency, &amount), stripeUnits.toISO(o.Currency, &charged)); err != nil {
		return nil, err
	}
	if charged == 0 || !isCurrency(o.Conversion.Currency) {
		return nil, errors.New("currency_conversion lacks a source_currency, or amount_total is 0")
	}
	return &price{Amount: amount, Currency: strings.ToUpper(o.Conversion.Currency), Charged: charged}, nil
}

func (*stripeEvent) refund(o *stripeObject) (report, error) {
	status, known := stripeRefunds[o.Status]
	r := report{event: eventRefunded, paymentID: o.intentID()}
	switch {
	case !known, r.paymentID == "" && status == refundPending:
		return report{}, nil
	case r.paymentID == "":
		return r, errNoIntent
	}
	amount, err := minorUnits("amount", o.Amount)
	r.refunds = []refund{{id: o.ID, amount: amount, status: status, created: o.Created}}
	return r, err
}

func (e *stripeEvent) chargeRefunded(o *stripeObject) (report, error) {
	r := report{
		event: eventRefunded, paymentID: o.intentID(), orderID: o.orderID(),
		released: e.released(o.Amount, o.AmountCaptured), totalHasPending: len(o.Refunds.Data) == 0,
	}
	switch {
	case r.paymentID == "" && (o.Captured == nil || *o.Captured):
		return r, errNoIntent
	case r.paymentID == "":
		return report{}, nil
	case o.Captured != nil && !*o.Captured: // an authorisation was cancelled: no money moved
		return report{event: eventOrderNamed, paymentID: r.paymentID, cancelled: true}, nil
	}
	captured, err := minorUnits("", cmp.Or(o.AmountCaptured, o.Amount))
	r.amount, r.proves = captured, err == nil && isCurrency(o.Currency)

	total, err := minorUnits("amount_refunded", o.AmountRefunded)
	if err != nil {
		return r, err
	}
	r.total = max(total-r.released, 0)
	for _, listed := range o.Refunds.Data {
		amount, err := minorUnits("refunds.data.amount", listed.Amount)
		if err != nil {
			return r, err
		}
		// The total does not have the refunds that have failed.
		if status, known := stripeRefunds[listed.Status]; known && status != refundFailed {
			r.refunds = append(r.refunds, refund{id: listed.ID, amount: amount, status: status, created: listed.Created})
		}
	}
	return r, nil
}

// dispute puts an inquiry's reports first and then a chargeback's, which can follow under the same id even
// if the inquiry was closed. Last come the outcomes, by their times.
func (e *stripeEvent) dispute(o *stripeObject) (r report, err error) {
	const inquiry, chargeback, outcome = 0, 1, 2
	d := dispute{id: o.ID, Status: cmp.Or(stripeOutcomes[o.Status], order.DisputeOpened), At: chargeback}
	if o.Status == "prevented" && o.Method.Card.CaseType == "block" {
		d.Status = order.DisputeWon
	}
	if created, _ := json.Number(e.Created).Int64(); strings.HasPrefix(o.Status, "warning_") {
		d.At = inquiry
	} else if d.Status != order.DisputeOpened {
		d.At = max(created, outcome)
	}
	if r = (report{event: eventDisputed, paymentID: o.intentID(), dispute: d}); r.paymentID == "" {
		return r, errNoIntent
	}
	r.dispute.Amount, err = minorUnits("amount", o.Amount)
	return r, err
}
