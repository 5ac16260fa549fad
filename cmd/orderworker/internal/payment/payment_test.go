package payment

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/internal/testing/webhooktest"
)

const (
	intent   = `"id":"pi_ORDER","amount":10,"amount_received":10,"currency":"eur"`
	named    = `,"metadata":{"order_id":"ORDER"}`
	session  = `"id":"cs_1","mode":"payment","payment_intent":"pi_ORDER","client_reference_id":"ORDER","amount_total":10,"currency":"eur"`
	oldAPI   = `"api_version":"2020-08-27"`
	paidLine = "succeeded pi_ORDER 10 EUR"
)

var (
	euros        = created(10, "EUR")
	yuan         = created(1999, "CNY")
	intentPaid   = stripe("payment_intent.succeeded", intent+named)
	intentFailed = stripe("payment_intent.payment_failed", intent+named)
	nameless     = stripe("payment_intent.succeeded", intent+`,"metadata":{},"latest_charge":"ch_1"`)
	sessionPaid  = stripe("checkout.session.completed", session+`,"payment_status":"paid"`)
	sessionOpen  = stripe("checkout.session.completed", session+`,"payment_status":"unpaid"`)
	shipped      = event(order.Event{Type: order.Shipped})
	settled      = move(func(s *shop, _ string) { s.settle() })
)

func oneRefund(id string, amount int, status string, envelope ...string) move {
	const object = `"id":%q,"amount":%d,"status":%q,"created":100,"payment_intent":"pi_ORDER","charge":"ch_1","metadata":{}`
	return stripe("refund.updated", fmt.Sprintf(object, id, amount, status), envelope...)
}

func runningTotal(total int, envelope ...string) move {
	const object = `"id":"ch_1","payment_intent":"pi_ORDER","captured":true,"amount":10,"amount_captured":10,"amount_refunded":%d`
	return stripe("charge.refunded", fmt.Sprintf(object, total), envelope...)
}

func TestWhatHappensToRealShops(t *testing.T) {
	s := newShop(t, time.Hour)
	type fields = map[string]string
	const (
		transaction = `"transaction_id":"wx-ORDER","trade_state":"SUCCESS","amount":{"total":1999,"payer_total":1500,"currency":"CNY"}`
		wxRefund    = `"transaction_id":"wx-ORDER","refund_id":"wr-1","refund_status":"SUCCESS","amount":{"total":1999,"refund":500,"payer_refund":375}`
		tradePaid   = "succeeded trade-ORDER 1999 CNY"
	)
	stories := []struct {
		name   string
		moves  []move
		told   []string
		state  string // of the order
		letter string
	}{
		{"one payment under two ids and two types", []move{euros, intentPaid, intentPaid, sessionPaid}, []string{paidLine}, "paid", ""},
		{"the order id comes with Checkout", []move{euros, nameless, sessionPaid}, []string{paidLine}, "paid", ""},
		{"a bank debit is not paid yet", []move{euros, sessionOpen}, []string{"pending pi_ORDER"}, "awaiting_payment", ""},
		{"a bank debit succeeds", []move{euros, sessionOpen, stripe("checkout.session.async_payment_succeeded", session+`,"payment_status":"paid"`), nameless},
			[]string{"pending pi_ORDER", paidLine}, "paid", ""},
		{"a bank debit fails", []move{euros, stripe("payment_intent.payment_failed", intent), stripe("checkout.session.async_payment_failed", session)},
			[]string{"failed pi_ORDER"}, "awaiting_payment", ""},
		{"a declined card, and Checkout is abandoned", []move{euros, stripe("payment_intent.payment_failed", intent), stripe("checkout.session.expired", session)},
			[]string{"failed pi_ORDER"}, "awaiting_payment", ""},
		{"a failed payment succeeds", []move{euros, intentFailed, intentFailed, nameless}, []string{"failed pi_ORDER", paidLine}, "paid", ""},
		{"a dashboard refund before its payment", []move{euros, oneRefund("re_1", 10, "succeeded"), intentPaid},
			[]string{paidLine, "refunded pi_ORDER re_1 10"}, "refunded", ""},
		{"totals of 2 and 5", []move{euros, intentPaid, runningTotal(2), runningTotal(5)},
			[]string{paidLine, "refunded pi_ORDER pi_ORDER:refunded:2 2", "refunded pi_ORDER pi_ORDER:refunded:5 3"}, "paid", ""},
		{"totals of 5 and 2", []move{euros, intentPaid, runningTotal(5), runningTotal(2)},
			[]string{paidLine, "refunded pi_ORDER pi_ORDER:refunded:5 5"}, "paid", ""},
		{"a refund and its total", []move{euros, intentPaid, oneRefund("re_1", 4, "pending"), oneRefund("re_1", 4, "succeeded"), runningTotal(4), oneRefund("re_1", 4, "succeeded")},
			[]string{paidLine, "refund.pending pi_ORDER re_1 4", "refunded pi_ORDER re_1 4"}, "paid", ""},
		{"an old API lists the refunds in the charge", []move{euros, intentPaid, stripe("charge.refunded",
			`"payment_intent":"pi_ORDER","amount_refunded":9,"refunds":{"data":[{"id":"re_3","amount":4,"status":"pending"},`+
				`{"id":"re_2","amount":3,"status":"succeeded"},{"id":"re_1","amount":2,"status":"succeeded"}]}`, oldAPI), oneRefund("re_1", 2, "succeeded")},
			[]string{paidLine, "refunded pi_ORDER re_2 3", "refunded pi_ORDER re_1 2", "refund.pending pi_ORDER re_3 4"}, "paid", ""},
		{"an old API calls a partial capture a refund", []move{created(6, "EUR"), oneRefund("re_0", 4, "succeeded", oldAPI),
			stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":10,"amount_received":6,"currency":"eur"`+named, oldAPI),
			stripe("charge.refunded", `"payment_intent":"pi_ORDER","amount":10,"amount_captured":6,"amount_refunded":4`, oldAPI), oneRefund("re_1", 4, "succeeded", oldAPI)},
			[]string{"succeeded pi_ORDER 6 EUR", "released pi_ORDER:rest 0", "refunded pi_ORDER re_1 4"}, "paid", ""},
		{"a new API does not", []move{created(6, "EUR"),
			stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":10,"amount_received":6,"currency":"eur"`+named), oneRefund("re_1", 4, "succeeded")},
			[]string{"succeeded pi_ORDER 6 EUR", "released pi_ORDER:rest 0", "refunded pi_ORDER re_1 4"}, "paid", ""},
		{"a refund's failure overtakes its reports", []move{euros, intentPaid, oneRefund("re_1", 4, "failed", `"created":200`),
			oneRefund("re_1", 4, "succeeded"), runningTotal(4, `"created":101`), runningTotal(3, `"created":300`)},
			[]string{paidLine, "refund.failed pi_ORDER re_1 4", "refunded pi_ORDER pi_ORDER:refunded:3 3"}, "paid", ""},
		{"yen", []move{created(500, "JPY"), stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":500,"currency":"jpy"`+named)},
			[]string{"succeeded pi_ORDER 500 JPY"}, "paid", ""},
		{"failures after shipping", []move{euros, intentPaid, shipped, intentFailed, stripe("payment_intent.payment_failed", `"id":"pi_ORDER_2"`+named)},
			[]string{paidLine, "failed pi_ORDER_2"}, "shipped", ""},
		{"events that we do not use", []move{euros, stripe("customer.created", `"id":7,"status":{}`), stripe("payment_intent.created", intent+named),
			stripe("checkout.session.completed", `"payment_intent":null,"payment_status":"no_payment_required","amount_total":0`),
			stripe("checkout.session.completed", `"payment_intent":null,"payment_status":"paid","mode":"subscription","amount_total":10`),
			stripe("charge.refunded", `"payment_intent":"pi_ORDER","captured":false,"amount_refunded":10`),
			wechat("PAYSCORE.USER_OPEN_SERVICE", `"amount":"x"`), alipay("WAIT_BUYER_PAY", nil)},
			nil, "awaiting_payment", ""},

		{"WeChat Pay, with a coupon", []move{yuan, wechat("REFUND.SUCCESS", wxRefund), wechat("TRANSACTION.SUCCESS", transaction), wechat("REFUND.SUCCESS", wxRefund)},
			[]string{"succeeded wx-ORDER 1999 CNY", "refunded wx-ORDER wr-1 500"}, "paid", ""},
		{"WeChat Pay fails", []move{yuan, wechat("TRANSACTION.FAIL", `"trade_state":"PAYERROR"`)}, []string{"failed ORDER"}, "awaiting_payment", ""},
		{"Alipay's partial refund", []move{yuan, alipay("TRADE_SUCCESS", nil), alipay("TRADE_SUCCESS", fields{"refund_fee": "5.00", "gmt_refund": "2026-01-02 03:04:05.678"}),
			alipay("TRADE_FINISHED", fields{"refund_fee": "5.00"}), alipay("TRADE_FINISHED", nil)},
			[]string{tradePaid, "refunded trade-ORDER trade-ORDER:refunded:500 500"}, "paid", ""},
		{"Alipay closes a refunded trade", []move{yuan, alipay("TRADE_CLOSED", fields{"refund_fee": "19.99", "gmt_refund": "2026-01-02 03:04:05.678"}), alipay("TRADE_SUCCESS", nil)},
			[]string{tradePaid, "refunded trade-ORDER trade-ORDER:refunded:1999 1999"}, "refunded", ""},
		{"Alipay closes an unpaid trade", []move{yuan, alipay("TRADE_CLOSED", fields{"refund_fee": "0.00"})}, []string{"failed trade-ORDER"}, "awaiting_payment", ""},
		{"unpaid closures after shipping", []move{yuan, alipay("TRADE_SUCCESS", nil), shipped, alipay("TRADE_CLOSED", nil), alipay("TRADE_CLOSED", fields{"trade_no": "other"})},
			[]string{tradePaid, "failed other"}, "shipped", ""},

		{"another amount", []move{euros, intentPaid, stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":11,"currency":"eur"`)},
			[]string{paidLine}, "paid", "it reports 11 EUR"},
		{"another order", []move{euros, intentPaid, stripe("payment_intent.succeeded", intent+`,"metadata":{"order_id":"other"}`)},
			[]string{paidLine}, "paid", `it names order "other"`},
		{"a refund changes its amount", []move{euros, intentPaid, oneRefund("re_1", 2, "succeeded"), oneRefund("re_1", 3, "succeeded")},
			[]string{paidLine, "refunded pi_ORDER re_1 2"}, "paid", "reported before with amount 2"},
		{"a refund above the payment", []move{euros, intentPaid, oneRefund("re_1", 11, "succeeded")}, []string{paidLine}, "paid", "above the 10 that is left"},
		{"a total above the payment", []move{euros, intentPaid, runningTotal(11)}, []string{paidLine}, "paid", "11 in all"},
		{"a counted refund fails", []move{euros, intentPaid, runningTotal(4), settled, oneRefund("re_1", 4, "failed")},
			[]string{paidLine, "refunded pi_ORDER pi_ORDER:refunded:4 4", "refund.reversed pi_ORDER re_1 4"}, "paid", `"re_1" of 4 has failed`},
		{"a counted refund fails and is made again", []move{
			euros, intentPaid, oneRefund("re_1", 5, "succeeded"), oneRefund("re_1", 5, "failed"), oneRefund("re_2", 5, "succeeded"),
		}, []string{paidLine, "refunded pi_ORDER re_1 5", "refund.reversed pi_ORDER re_1 5", "refund.completed pi_ORDER re_2 5"}, "paid", `"re_1" of 5 has failed`},
		{"Stripe counts krónur in hundredths", []move{
			created(5, "ISK"), stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":500,"currency":"isk"`+named),
			stripe("refund.created", `"id":"re_1","amount":200,"currency":"isk","status":"succeeded","payment_intent":"pi_ORDER"`),
		}, []string{"succeeded pi_ORDER 5 ISK", "refunded pi_ORDER re_1 2"}, "paid", ""},
		{"and ariary whole", []move{created(500, "MGA"), stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":5,"currency":"mga"`+named)},
			[]string{"succeeded pi_ORDER 500 MGA"}, "paid", ""},
		{"a fraction of a shilling", []move{created(5, "UGX"), stripe("payment_intent.succeeded", `"id":"pi_ORDER","amount":5,"currency":"ugx"`+named)},
			nil, "awaiting_payment", "not a whole number of UGX"},
		{"a refund of a charge with no PaymentIntent", []move{euros, stripe("refund.created", `"id":"re_1","status":"succeeded","amount":1,"charge":"ch_1"`)},
			nil, "awaiting_payment", "names no PaymentIntent"},
	}
	// The stories go in step, so that they share the waits.
	for turn, more := 0, true; more; turn++ {
		more = false
		for i, story := range stories {
			if turn < len(story.moves) {
				s.play(fmt.Sprint("A-", i), story.moves[turn])
				more = true
			}
		}
	}
	s.settle()

	told, letters := s.told(), []string{}
	for i, story := range stories {
		id := fmt.Sprint("A-", i)
		if state := rig.Must(s.orders.ByID(t.Context(), id))(t).State; state != story.state || !slices.Equal(told[id], story.told) {
			t.Errorf("%s: the order is %s and was told %q; want %s and %q", story.name, state, told[id], story.state, story.told)
		}
		if story.letter != "" {
			letters = append(letters, story.letter)
		}
	}
	s.wantLetters(letters...)
	if stats := rig.Must(s.payer.Stats(t.Context()))(t); stats.ParkedKeys != 0 {
		t.Errorf("%d payments still have parked callbacks", stats.ParkedKeys)
	}
}

func TestRetries(t *testing.T) {
	s := newShop(t, time.Hour)
	const window = 100 * time.Millisecond
	s.CreateStream(jetstream.StreamConfig{Name: "WEBHOOKS", Subjects: []string{"webhooks.>"}, Duplicates: window})
	deliver := func(pending int) {
		event := fmt.Sprintf(`{"id":"evt_1","pending_webhooks":%d,"type":"payment_intent.succeeded","data":{"object":{%s}}}`, pending, fill(intent+named, "A-1"))
		s.post("stripe", webhooktest.Stripe(webhooktest.StripeSecret, event, time.Now()))
	}
	s.play("A-1", euros)
	var concurrent sync.WaitGroup
	for range 3 {
		concurrent.Go(func() { deliver(0) })
	}
	concurrent.Wait()

	// Once the stream has forgotten the id, a retry with other bytes reaches the consumer.
	before, attempt := len(s.Messages("WEBHOOKS")), 0
	testenv.Eventually(t, "a retry to be stored", func() bool {
		attempt++
		deliver(attempt)
		return len(s.Messages("WEBHOOKS")) > before
	})
	s.Await(consumer.Duplicate, before)
	s.settle()
	if told := s.told()["A-1"]; !slices.Equal(told, []string{paidLine}) || len(s.notified("A-1", order.OrderPaid)) != 1 {
		t.Errorf("the order was told %q", told)
	}
	s.wantLetters()
}

func TestPaymentAfterCancellationAsksForOneRefund(t *testing.T) {
	s := newShop(t, time.Hour)
	s.play("A-1", euros, event(order.Event{Type: order.Cancelled}), intentPaid, sessionPaid, intentPaid)
	s.settle()
	if got := s.notified("A-1", order.RefundRequested); !slices.Equal(got, []int64{10}) {
		t.Errorf("refunds requested: %v, want one of 10", got)
	}
	s.wantLetters()
}

func TestEveryOrderOfArrival(t *testing.T) {
	s := newShop(t, time.Hour)
	type run struct {
		id, state string
		refunded  int64
	}
	var runs []run
	for _, c := range []struct {
		moves    []move
		state    string
		refunded int64
	}{
		{[]move{nameless, sessionOpen, stripe("payment_intent.payment_failed", intent)}, succeeded, 0},
		{[]move{nameless, sessionPaid, oneRefund("re_1", 4, "succeeded"), runningTotal(10)}, refunded, 10},
		{[]move{intentPaid, oneRefund("re_1", 2, "succeeded"), oneRefund("re_2", 3, "succeeded"), runningTotal(2), runningTotal(5)}, partiallyRefunded, 5},
	} {
		for _, moves := range permutations(c.moves) {
			id := fmt.Sprint("A-", len(runs))
			runs = append(runs, run{id, c.state, c.refunded})
			create := order.Event{ID: "1", Type: order.Created, OrderID: id, Amount: 10, Currency: "EUR"}
			rig.Must(s.JS.Publish(t.Context(), "orders.test", create.AppendJSON(nil)))(t)
			s.play(id, moves...)
		}
	}
	s.settle()
	for _, r := range runs {
		p := rig.Must(fsm.Get[payment](t.Context(), s.Store, consumer.Config{Name: "payments"}, "stripe:pi_"+r.id))(t)
		o := rig.Must(s.orders.ByID(t.Context(), r.id))(t)
		if got := o.Data.Payments; p.State != r.state || len(p.Parked)+len(o.Parked) > 0 || len(got) != 1 || got[0].Accepted != 10 || got[0].Refunded != r.refunded {
			t.Errorf("%s: the payment is %s with %v parked, and the order has %+v; want %s and %d refunded", r.id, p.State, p.Parked, got, r.state, r.refunded)
		}
	}
	s.wantLetters()
}

func TestACallbackThatFindsNoOrderEndsAsADeadLetter(t *testing.T) {
	s := newShop(t, 200*time.Millisecond)
	s.play("A-1", nameless)
	s.play("A-2", oneRefund("re_1", 2, "succeeded"))
	testenv.Eventually(t, "two dead letters", func() bool { return len(s.letters("payments")) == 2 })
	s.wantLetters("no callback named the payment's order", "no callback reported the payment's success")
	if told := s.told(); len(told) > 0 {
		t.Errorf("orders were told %q", told)
	}
}

func TestLongestIDsFitAnOrderEvent(t *testing.T) {
	s := newShop(t, time.Hour)
	const most = "9223372036854775807"
	id, orderID := strings.Repeat("p", maxPaymentID), strings.Repeat("o", maxID)
	s.play(orderID, created(1<<63-1, "EUR"),
		stripe("payment_intent.succeeded", `"id":"`+id+`","currency":"eur","amount":`+most+named),
		stripe("charge.refunded", `"payment_intent":"`+id+`","amount_refunded":`+most))
	s.settle()
	if got := s.notified(orderID, order.PaymentRefunded); !slices.Equal(got, []int64{1<<63 - 1}) {
		t.Errorf("refunded %v", got)
	}
	s.wantLetters()
}
