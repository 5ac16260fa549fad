package payment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/webhook"
)

// report is what a callback says about a payment, in no provider's words. Its amounts
// are in ISO 4217's minor units. Most callbacks need only the first fields.
type report struct {
	event     string // empty if the callback is of no use to us
	paymentID string
	orderID   string // if the callback is sure to have the payment's own
	currency  string
	amount    int64 // received, or for a payment under way authorised
	// sent tells which of two reports is the later: a Unix time or, from a provider
	// that signs none, the stage of the payment.
	sent int64

	refunds []refund
	total   int64 // of all refunds so far, from a provider that reports that
	dispute dispute

	proves    bool   // a report of refunds says too that amount was received
	captureID string // of one of several captures of the payment
	replaces  string // the id of an authorisation that this payment has used up
	cancelled bool   // what has not been captured never will be
	undoes    bool   // a failure takes back the success, or that of captureID
	partial   bool   // less was captured than was authorised, and no more will be
	released  int64  // authorised, never captured, and reported as if it were a refund
	// totalHasPending says that total may include pending refunds, without naming them.
	totalHasPending bool

	price   *price // what the order cost, if the payer was charged in another currency
	pricing pricing
	owner   owner

	provider string
	ignored  string // why event is empty, if there is more to say than Unused
}

// pricing says how sure a report is of the currency that the order was priced in.
type pricing int

const (
	priceAsReported pricing = iota
	priceInDoubt            // another callback may bring a price, or name the currency
	priceIsFinal            // this is that callback, whether it has a price or not
)

// owner says whose payment it is, where others share the account.
type owner int

const (
	unshared owner = iota
	unclaimed
	ours
	theirs
)

// Settings say how callbacks are read. The zero value is ready to use.
type Settings struct {
	// StripeMode is "live" or "test", to ignore the events of the other.
	StripeMode string
	// StripeMatchKey, if set, is the metadata that our payments have, with StripeMatchValue.
	StripeMatchKey, StripeMatchValue string
	// WeChatPayAttach takes the order id from attach, and not from out_trade_no.
	WeChatPayAttach bool
	// AdyenAccounts, if set, are the merchant accounts whose payments are ours.
	AdyenAccounts []string
	// AdyenManualCapture says that an authorisation is not yet the payment.
	AdyenManualCapture bool
}

// reader turns a provider's callback into a report. Nothing else knows a provider.
type reader struct {
	read       func(Settings, []byte) (report, error)
	orderField string // where the order id belongs, for a dead letter
}

var readers = map[string]reader{
	"stripe":    {readStripe, "metadata.order_id or client_reference_id"},
	"adyen":     {readAdyen, "the merchantReference of its AUTHORISATION"},
	"paypal":    {readPayPal, "custom_id or invoice_id"},
	"wechatpay": {readWeChatPay, "out_trade_no, or attach if that is the order field"},
	"alipay":    {readAlipay, "out_trade_no"},
}

// stored is a message of the stream. It names its provider so that it can be read
// from its bytes alone, also when it was parked or is redriven.
type stored struct {
	Provider string          `json:"provider"`
	Callback json.RawMessage `json:"callback"`
}

// Label returns p with its callbacks in the form that the consumer reads.
func Label(p webhook.Provider) webhook.Provider {
	verify := p.Verify
	p.Verify = func(ctx context.Context, r webhook.Request) (webhook.Callback, error) {
		callback, err := verify(ctx, r)
		if err == nil {
			err = label(p.Name, &callback)
		}
		return callback, err
	}
	return p
}

func label(provider string, c *webhook.Callback) (err error) {
	c.Data, err = json.Marshal(stored{Provider: provider, Callback: c.Data})
	for i := range c.More {
		err = errors.Join(err, label(provider, &c.More[i]))
	}
	return err
}

// decode reads a message of the stream. An error makes it a dead letter.
func (s Settings) decode(data []byte, r *report) (err error) {
	var message stored
	if err := json.Unmarshal(data, &message); err != nil {
		return err
	}
	reader, ok := readers[message.Provider]
	if !ok {
		return fmt.Errorf("provider %.64q is unknown", message.Provider)
	}
	if *r, err = reader.read(s, message.Callback); err == nil && r.event != "" {
		err = r.validate()
	}
	if err != nil {
		return fmt.Errorf("%s callback: %w", message.Provider, err)
	}
	r.provider, r.currency = message.Provider, strings.ToUpper(r.currency)
	return nil
}

const (
	maxID        = order.MaxIdentifier
	maxPaymentID = 200 // leaves room for the ids that are made from it
)

// validate refuses here what the order machine would refuse after the payment
// machine had counted it.
func (r *report) validate() error {
	switch {
	case r.paymentID == "":
		return errors.New("it has no payment id")
	case len(r.paymentID) > maxPaymentID:
		return fmt.Errorf("the payment id has %d bytes; the limit is %d", len(r.paymentID), maxPaymentID)
	case len(r.orderID) > maxID:
		return fmt.Errorf("the order id has %d bytes; the limit is %d", len(r.orderID), maxID)
	case max(len(r.captureID), len(r.replaces), len(r.dispute.id)) > maxPaymentID:
		return fmt.Errorf("the id of a capture, an authorisation or a dispute is above the limit of %d bytes", maxPaymentID)
	case r.event == eventDisputed && r.dispute.id == "":
		return errors.New("it has no dispute id")
	case r.showsPayment() && !isCurrency(r.currency):
		return fmt.Errorf("currency %.16q is not a code of three letters", r.currency)
	}
	for _, refund := range r.refunds {
		if refund.id == "" || len(refund.id) > maxID {
			return fmt.Errorf("a refund's id has %d bytes; it takes 1 to %d", len(refund.id), maxID)
		}
	}
	return nil
}

func (r *report) showsPayment() bool { return r.event == eventSucceeded || r.proves }

// isAbout reports whether the report has one refund and no total, with one of the statuses.
func (r *report) isAbout(statuses ...refundStatus) bool {
	return r.event == eventRefunded && r.total == 0 && len(r.refunds) == 1 && slices.Contains(statuses, r.refunds[0].status)
}
