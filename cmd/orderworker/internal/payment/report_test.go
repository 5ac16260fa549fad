package payment

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

func readStored(provider, callback string) (r report, err error) {
	err = Settings{}.decode(fmt.Appendf(nil, `{"provider":%q,"callback":%s}`, provider, callback), &r)
	return r, err
}

func readObject(eventType, object string) (report, error) {
	return readStored("stripe", fmt.Sprintf(`{"type":%q,"data":{"object":{%s}}}`, eventType, object))
}

func TestWhereStripeKeepsIDs(t *testing.T) {
	const meta = `"metadata":{"order_id":"7"}`
	for _, c := range []struct{ eventType, object string }{
		{"payment_intent.payment_failed", `"id":"pi_1","metadata":{"order_id":7}`},
		{"payment_intent.payment_failed", `"id":"pi_1","metadata":null,"latest_charge":{"id":"ch_1",` + meta + `}`},
		{"payment_intent.payment_failed", `"id":"pi_1","latest_charge":null,"charges":{"data":[{` + meta + `}]}`},
		{"checkout.session.completed", `"payment_intent":"pi_1","client_reference_id":"customer-1",` + meta},
		{"checkout.session.completed", `"payment_intent":{"id":"pi_1",` + meta + `},"client_reference_id":null`},
	} {
		if r, err := readObject(c.eventType, c.object); err != nil || r.paymentID != "pi_1" || r.orderID != "7" {
			t.Errorf("%s: got %+v, %v", c.object, r, err)
		}
	}
	r, err := readObject("charge.refund.updated", `"id":"re_1","amount":1,"status":"succeeded","charge":{"payment_intent":"pi_1"}`)
	if err != nil || r.paymentID != "pi_1" || r.event != eventRefunded {
		t.Errorf("a refund with its charge expanded: got %+v, %v", r, err)
	}
}

func TestUnreadableCallbacksNameTheCause(t *testing.T) {
	errOf := func(_ report, err error) error { return err }
	paid := func(object string) error { return errOf(readObject("payment_intent.succeeded", object)) }
	payPal := func(eventType, resource string) error {
		return errOf(readStored("paypal", fmt.Sprintf(`{"event_type":%q,"resource":{%s}}`, eventType, resource)))
	}
	for want, err := range map[string]error{
		"amount_received is 19.99":               paid(`"id":"p","currency":"eur","amount_received":19.99`),
		"amount_received is -1":                  paid(`"id":"p","currency":"eur","amount_received":-1`),
		"amount_received is 9223372036854775808": paid(`"id":"p","currency":"eur","amount_received":9223372036854775808`),
		"amount_received is missing":             paid(`"id":"p","currency":"eur"`),
		`currency ""`:                            paid(`"id":"p","amount":1`),
		"no payment id":                          paid(`"currency":"eur","amount":1`),
		"payment id has 201 bytes":               paid(`"currency":"eur","amount":1,"id":"` + strings.Repeat("p", 201) + `"`),
		"order id has 257 bytes":                 paid(`"id":"p","currency":"eur","amount":1,"metadata":{"order_id":"` + strings.Repeat("o", 257) + `"}`),
		"no PaymentIntent":                       errOf(readObject("checkout.session.completed", `"mode":"payment","payment_status":"paid","amount_total":1`)),
		"a refund's id":                          errOf(readStored("wechatpay", `{"event_type":"REFUND.SUCCESS","resource":{"transaction_id":"t","amount":{"refund":1}}}`)),
		`total_amount is "1.999"`:                errOf(readStored("alipay", `{"trade_status":"TRADE_SUCCESS","trade_no":"t","total_amount":"1.999"}`)),
		"amount.value is missing":                errOf(readStored("adyen", `{"eventCode":"AUTHORISATION","success":"true","pspReference":"p"}`)),
		"not a whole number of CLP":              errOf(readStored("adyen", `{"eventCode":"REFUND","pspReference":"p","amount":{"value":150,"currency":"CLP"}}`)),
		`amount.value is "1.5"`:                  payPal("PAYMENT.CAPTURE.COMPLETED", `"id":"c","amount":{"value":"1.5","currency_code":"JPY"}`),
		"links to no capture":                    payPal("PAYMENT.CAPTURE.REFUNDED", `"id":"r","status":"COMPLETED"`),
		`status "NEW" is unknown`:                payPal("PAYMENT.CAPTURE.REFUNDED", `"id":"r","status":"NEW"`),
		"about 0 payments":                       payPal("CUSTOMER.DISPUTE.CREATED", ``),
		`outcome "" is unknown`:                  payPal("CUSTOMER.DISPUTE.RESOLVED", `"disputed_transactions":[{}]`),
		"snapshot events":                        errOf(readStored("stripe", `{"type":"v1.payment_intent.succeeded","created":"2026-05-01T08:00:00Z"}`)),
		"no dispute id":                          errOf(readObject("charge.dispute.created", `"payment_intent":"p","amount":1`)),
		"lacks a source_currency":                errOf(readObject("checkout.session.expired", `"payment_intent":"p","amount_total":1,"currency_conversion":{"amount_total":1}`)),
		`provider "nobody"`:                      errOf(readStored("nobody", `{}`)),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestYuan(t *testing.T) {
	for yuan, want := range map[string]int64{
		"19.99": 1999, "0.29": 29, "0.1": 10, "20": 2000, "1.100": 110, "0.00": 0, "92233720368547758.07": 1<<63 - 1,
		"92233720368547758.08": -1, "": -1, ".5": -1, "-1.00": -1, "+1": -1, "1e2": -1, "1,000.00": -1, "1.001": -1, "1.2.0": -1, "1.-5": -1,
	} {
		if got, err := decimal("f", yuan, "CNY"); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v; want %d", yuan, got, err, want)
		}
	}
}

// A payment is refunded in steps. Each step is reported as a refund, a running
// total, both, or a charge that lists its last refunds, once or more and in any order.
func TestRefundsCountOnceAndNeverAboveTheTruth(t *testing.T) {
	type told struct {
		report
		step int
	}
	rapid.Check(t, func(t *rapid.T) {
		amounts := rapid.SliceOfN(rapid.OneOf(rapid.Int64Range(1, 4), rapid.Int64Range(1, 1<<59)), 1, 8).Draw(t, "amounts")
		singles, totals := rapid.Bool().Draw(t, "every refund is reported"), []int64{0}
		var (
			made    []refund
			reports []told
		)
		for i, amount := range amounts {
			made, totals = append(made, refund{id: fmt.Sprint("re_", i), amount: amount}), append(totals, totals[i]+amount)
			for range rapid.IntRange(0, 2).Draw(t, "singles") + btoi(singles) {
				reports = append(reports, told{report{refunds: made[i:]}, i + 1})
			}
			for range rapid.IntRange(0, 2).Draw(t, "totals") + btoi(!singles && i == len(amounts)-1) {
				reports = append(reports, told{report{total: totals[i+1], refunds: made[rapid.IntRange(0, i+1).Draw(t, "listed"):]}, i + 1})
			}
		}
		truth := totals[len(amounts)]
		paid := truth + rapid.Int64Range(0, 3).Draw(t, "kept")

		var (
			count   refunds
			emitted int64
			latest  int
			ids     = map[string]bool{}
		)
		for _, r := range rapid.Permutation(reports).Draw(t, "arrival") {
			after := count.clone()
			rises, err := after.add(&r.report, paid)
			if err != nil {
				t.Fatal(err)
			}
			for _, rise := range rises {
				if emitted += rise.high - rise.low; rise.high <= rise.low || rise.high != emitted || ids[rise.refundID] {
					t.Fatalf("bad rise %+v", rise)
				}
				ids[rise.refundID] = rise.refundID != ""
			}
			if count, latest = after, max(latest, r.step); emitted > totals[latest] {
				t.Fatalf("counted %d when only %d is known to be refunded", emitted, totals[latest])
			}
		}
		if emitted != truth {
			t.Fatalf("counted %d of %d", emitted, truth)
		}
	})
}

// Format 1 kept the count that a total had raised, and not the total.
func TestRefundsThatFormat1CountedCarryOn(t *testing.T) {
	var stored payment
	if err := json.Unmarshal([]byte(`{"order_id":"o","amount":10,"currency":"EUR","refunds":{"counted":6,"sum":2,"amounts":{"a":2}}}`), &stored); err != nil {
		t.Fatal(err)
	}
	count := stored.Refunds
	for _, c := range []struct {
		report report
		want   []change
	}{
		{report{total: 6, refunds: []refund{{id: "a", amount: 2}}}, nil},
		{report{refunds: []refund{{id: "large", amount: 7, status: refundFailed}}}, []change{{kind: order.RefundFailed, refundID: "large", high: 7}}},
		{report{refunds: []refund{{id: "b", amount: 4, status: refundFailed}}}, []change{{kind: order.RefundReversed, refundID: "b", high: 4, alarm: true}}},
		{report{refunds: []refund{{id: "c", amount: 5}}}, []change{{kind: order.RefundCompleted, refundID: "c", high: 4}, {kind: order.PaymentRefunded, low: 6, high: 7}}},
	} {
		count = count.clone()
		if got, err := count.add(&c.report, stored.Amount); err != nil || !slices.Equal(got, c.want) {
			t.Fatalf("%+v: got %+v, %v; want %+v", c.report, got, err, c.want)
		}
	}
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}
