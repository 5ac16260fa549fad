package payment

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

func readAcme(_ Settings, data []byte) (report, error) {
	var e struct {
		Type, ID, Payment, Order string
		Amount, Currency         string // such as "19.99" and "EUR"
		Time                     int64
	}
	if err := json.Unmarshal(data, &e); err != nil {
		return report{}, err
	}
	amount, err := decimal("amount", e.Amount, e.Currency)
	r := report{paymentID: e.Payment, orderID: e.Order, amount: amount, currency: e.Currency, sent: e.Time}
	switch e.Type {
	case "authorised":
		r.event = eventUnderWay
	case "captured":
		r.event = eventSucceeded
	case "declined":
		r.event = eventFailed
	case "refunded":
		r.event, r.refunds = eventRefunded, []refund{{id: e.ID, amount: amount}}
	case "refund_failed":
		r.event, r.refunds = eventRefunded, []refund{{id: e.ID, amount: amount, status: refundFailed}}
	case "charged_back":
		r.event, r.dispute = eventDisputed, dispute{id: e.ID, Status: order.DisputeLost, Amount: amount}
	default:
		return report{}, nil // acknowledged, counted and ignored
	}
	return r, err
}

func init() { readers["acme"] = reader{readAcme, "order"} }

func TestTheProviderInTheDocs(t *testing.T) {
	source := string(rig.Must(os.ReadFile("acme_test.go"))(t))
	source = source[strings.Index(source, "func readAcme"):strings.Index(source, "\nfunc init")]
	if !strings.Contains(string(rig.Must(os.ReadFile("../../../../docs/providers.md"))(t)), source) {
		t.Error("docs/providers.md does not have readAcme as it is here")
	}

	s := newShop(t, time.Hour)
	s.play("A-1", euros)
	for _, e := range []string{
		`"type":"refunded","id":"r","amount":"0.02"`, `"type":"charged_back","id":"d","amount":"0.03"`, `"type":"hello"`,
		`"type":"authorised","order":"A-1","amount":"0.10"`, `"type":"captured","amount":"0.10"`,
	} {
		rig.Must(s.JS.Publish(t.Context(), "webhooks.acme", []byte(`{"provider":"acme","callback":{"payment":"p","currency":"EUR",`+e+`}}`)))(t)
	}
	s.play("A-1", event(order.Event{Type: order.Cancelled}))
	s.settle()
	if got := s.notified("A-1", order.RefundRequested); !slices.Equal(got, []int64{5}) {
		t.Errorf("of 10, with 2 refunded and 3 charged back, %v is requested", got)
	}
	s.wantLetters()
}
