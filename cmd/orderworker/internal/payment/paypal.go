package payment

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

var (
	payPalEvents = map[string]string{
		"PAYMENT.AUTHORIZATION.CREATED": eventUnderWay,
		"PAYMENT.AUTHORIZATION.VOIDED":  eventFailed,
		"PAYMENT.CAPTURE.PENDING":       eventUnderWay,
		"PAYMENT.CAPTURE.COMPLETED":     eventSucceeded,
		"PAYMENT.CAPTURE.DECLINED":      eventFailed,
		"PAYMENT.CAPTURE.DENIED":        eventFailed,
		"PAYMENT.CAPTURE.REFUNDED":      eventRefunded,
		"PAYMENT.REFUND.PENDING":        eventRefunded,
		"PAYMENT.REFUND.FAILED":         eventRefunded,
		"PAYMENT.CAPTURE.REVERSED":      eventDisputed,
		"CUSTOMER.DISPUTE.CREATED":      eventDisputed,
		"CUSTOMER.DISPUTE.RESOLVED":     eventDisputed,
	}
	payPalRefunds = map[string]refundStatus{
		"COMPLETED": refundSucceeded, "PENDING": refundPending, "FAILED": refundFailed, "CANCELLED": refundFailed,
	}
	payPalOutcomes = map[string]string{
		"RESOLVED_BUYER_FAVOUR": order.DisputeLost, "ACCEPTED": order.DisputeLost,
		"RESOLVED_SELLER_FAVOUR": order.DisputeWon, "DENIED": order.DisputeWon, "CANCELED_BY_BUYER": order.DisputeWon,
		"RESOLVED_WITH_PAYOUT": order.DisputeWon,    // PayPal pays the buyer itself
		"NONE":                 order.DisputeOpened, // another dispute has taken its place
	}
)

type payPalAmount struct {
	Value    string `json:"value"`
	Currency string `json:"currency_code"`
}

// payPalResource has the fields that we read of an authorisation, a capture, a refund
// and a dispute, in version 2 of the Payments API.
type payPalResource struct {
	ID           string       `json:"id"`
	Status       string       `json:"status"`
	Amount       payPalAmount `json:"amount"` // as priced; the breakdowns are after fees and conversion
	CustomID     string       `json:"custom_id"`
	InvoiceID    string       `json:"invoice_id"`
	FinalCapture *bool        `json:"final_capture"`
	Links        []struct {
		Href string `json:"href"`
	} `json:"links"`
	SupplementaryData struct {
		RelatedIDs struct {
			AuthorizationID string `json:"authorization_id"`
		} `json:"related_ids"`
	} `json:"supplementary_data"`

	DisputeAmount payPalAmount `json:"dispute_amount"`
	Outcome       struct {
		Code     string       `json:"outcome_code"`
		Refunded payPalAmount `json:"amount_refunded"`
	} `json:"dispute_outcome"`
	Transactions []struct {
		CaptureID string `json:"seller_transaction_id"`
	} `json:"disputed_transactions"`
}

// linked returns the id of the capture or authorisation that the resource links to.
func (o *payPalResource) linked(collection string) string {
	for _, link := range o.Links {
		if _, rest, ok := strings.Cut(link.Href, "/payments/"+collection+"/"); ok {
			id, _, _ := strings.Cut(rest, "/")
			return id
		}
	}
	return ""
}

// readPayPal reads an event. A capture is a payment. An authorisation has another id,
// so it is a payment of its own, which is under way until its captures replace it.
func readPayPal(_ Settings, data []byte) (r report, err error) {
	var event struct {
		Type     string          `json:"event_type"`
		Created  string          `json:"create_time"`
		Resource json.RawMessage `json:"resource"`
	}
	if err := json.Unmarshal(data, &event); err != nil {
		return r, err
	}
	if r.event = payPalEvents[event.Type]; r.event == "" {
		return r, nil
	}
	var o payPalResource
	if err := json.Unmarshal(event.Resource, &o); err != nil {
		return r, fmt.Errorf("resource: %w", err)
	}
	switch r.event {
	case eventDisputed:
		return o.dispute(event.Type, event.Created)
	case eventRefunded:
		return o.refund()
	}

	switch o.Status { // what is created or completed may still be refused or held
	case "DENIED", "DECLINED", "FAILED":
		r.event = eventFailed
	case "PENDING":
		if r.event == eventSucceeded {
			r.event = eventUnderWay
		}
	}
	r.paymentID, r.orderID, r.currency = o.ID, cmp.Or(o.CustomID, o.InvoiceID), o.Amount.Currency
	if strings.HasPrefix(event.Type, "PAYMENT.CAPTURE.") && (o.FinalCapture == nil || *o.FinalCapture || r.event == eventFailed) {
		r.replaces = cmp.Or(o.SupplementaryData.RelatedIDs.AuthorizationID, o.linked("authorizations"))
	}
	if r.event == eventSucceeded {
		r.amount, err = decimal("amount.value", o.Amount.Value, r.currency)
	}
	return r, err
}

// refund reports no order id, since a refund's custom_id and invoice_id may be its own.
func (o *payPalResource) refund() (report, error) {
	r := report{event: eventRefunded, paymentID: o.linked("captures"), currency: o.Amount.Currency}
	status, known := payPalRefunds[o.Status]
	switch {
	case !known:
		return r, fmt.Errorf("the refund's status %.32q is unknown", o.Status)
	case r.paymentID == "":
		return r, errors.New("the refund links to no capture")
	}
	amount, err := decimal("amount.value", o.Amount.Value, r.currency)
	r.refunds = []refund{{id: o.ID, amount: amount, status: status}}
	return r, err
}

// dispute makes one dispute of all that is about a capture. A reversal does not name its
// dispute, and would otherwise count the loss a second time.
func (o *payPalResource) dispute(eventType, created string) (r report, err error) {
	r = report{event: eventDisputed, paymentID: cmp.Or(o.linked("captures"), o.ID), dispute: dispute{Status: order.DisputeLost}}
	amount := o.Amount
	if strings.HasPrefix(eventType, "CUSTOMER.DISPUTE.") {
		if len(o.Transactions) != 1 {
			return r, fmt.Errorf("the dispute is about %d payments; send their orders the events yourself", len(o.Transactions))
		}
		r.paymentID, r.dispute.Status, amount = o.Transactions[0].CaptureID, order.DisputeOpened, o.DisputeAmount
	}
	if eventType == "CUSTOMER.DISPUTE.RESOLVED" {
		switch r.dispute.Status = payPalOutcomes[o.Outcome.Code]; r.dispute.Status {
		case "":
			return r, fmt.Errorf("the dispute's outcome %.32q is unknown", o.Outcome.Code)
		case order.DisputeLost:
			amount = cmp.Or(o.Outcome.Refunded, amount)
		}
	}
	if at, err := time.Parse(time.RFC3339, created); err == nil {
		r.dispute.At = at.Unix()
	}
	r.dispute.id, r.currency = r.paymentID+":dispute", amount.Currency
	r.dispute.Amount, err = decimal("the disputed amount", strings.TrimPrefix(amount.Value, "-"), r.currency)
	return r, err
}
