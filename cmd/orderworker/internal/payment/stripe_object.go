package payment

import (
	"cmp"
	"encoding/json"
	"strings"
)

// stripeObject has the fields that we read of a PaymentIntent, a Checkout Session,
// a Charge, a Refund and a Dispute.
type stripeObject struct {
	ID       string                `json:"id"`
	Status   string                `json:"status"`
	Created  int64                 `json:"created"`
	Currency string                `json:"currency"`
	Metadata map[string]stripeText `json:"metadata"`

	Amount         json.Number `json:"amount"`
	AmountReceived json.Number `json:"amount_received"`
	AmountTotal    json.Number `json:"amount_total"`
	AmountCaptured json.Number `json:"amount_captured"`
	AmountRefunded json.Number `json:"amount_refunded"`
	Captured       *bool       `json:"captured"`

	NextAction struct {
		Type string `json:"type"`
	} `json:"next_action"`

	Method struct {
		Card struct {
			CaseType string `json:"case_type"` // of a dispute
		} `json:"card"`
	} `json:"payment_method_details"`

	Mode              string     `json:"mode"`
	PaymentStatus     string     `json:"payment_status"`
	ClientReferenceID stripeText `json:"client_reference_id"`

	// Before 2025-03-31, Adaptive Pricing reports all amounts in the payer's currency, and
	// only this has the order's. Since then they are the order's, and the payer's are in
	// presentment_details.
	Conversion *struct {
		AmountTotal json.Number `json:"amount_total"`
		Currency    string      `json:"source_currency"`
	} `json:"currency_conversion"`

	PaymentIntent stripeLink `json:"payment_intent"`
	Charge        stripeLink `json:"charge"`
	LatestCharge  stripeLink `json:"latest_charge"` // since 2022-11-15
	Charges       stripeList `json:"charges"`       // before that
	Refunds       stripeList `json:"refunds"`       // likewise
}

// stripeLink is null, an id or an expanded object.
type stripeLink struct{ object *stripeObject }

func (l *stripeLink) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		l.object = new(stripeObject)
		return json.Unmarshal(data, &l.object.ID)
	}
	return json.Unmarshal(data, &l.object)
}

func (l stripeLink) get() *stripeObject { return cmp.Or(l.object, new(stripeObject)) }

type stripeList struct {
	Data []stripeObject `json:"data"`
}

// stripeText is a string, or an integer's digits. Any other value is empty.
type stripeText string

func (t *stripeText) UnmarshalJSON(data []byte) error {
	switch {
	case data[0] == '"':
		return json.Unmarshal(data, (*string)(t))
	case strings.Trim(string(data), "0123456789") == "":
		*t = stripeText(data)
	}
	return nil
}

// metadata looks in the object, and then in those that are expanded in it.
func (o *stripeObject) metadata(key string) string {
	value := cmp.Or(o.Metadata[key], o.PaymentIntent.get().Metadata[key], o.LatestCharge.get().Metadata[key])
	for _, charge := range o.Charges.Data {
		value = cmp.Or(value, charge.Metadata[key])
	}
	return string(value)
}

// orderID prefers metadata to client_reference_id, which shops also use for customers.
func (o *stripeObject) orderID() string {
	return cmp.Or(o.metadata("order_id"), string(o.ClientReferenceID))
}

// intentID is the PaymentIntent of a Session, a Charge, a Refund or a Dispute.
func (o *stripeObject) intentID() string {
	return cmp.Or(o.PaymentIntent.get().ID, o.Charge.get().PaymentIntent.get().ID)
}

func (o *stripeObject) owner(s Settings) owner {
	switch value := o.metadata(s.StripeMatchKey); {
	case s.StripeMatchKey == "":
		return unshared
	case value == s.StripeMatchValue:
		return ours
	case value == "":
		return unclaimed // the metadata may be on the Session alone, or on the PaymentIntent
	}
	return theirs
}
