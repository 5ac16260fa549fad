package main

import (
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// In the posts below, the order is o~ and ~ is the tag.

// deliveryID is the same for the same content only.
func deliveryID(content ...string) string {
	return fmt.Sprintf("~-%x", crc32.ChecksumIEEE([]byte(strings.Join(content, " "))))
}

func shopEvent(kind, fields string) post {
	return post{"order", fmt.Sprintf(`{"id":%q,"type":"order.%s","order_id":"o~"%s}`, deliveryID(kind, fields), kind, fields)}
}

func ordered(amount int, currency string) post {
	return shopEvent("created", fmt.Sprintf(`,"amount":%d,"currency":%q`, amount, currency))
}

func lowered(amount int) post {
	return shopEvent("amended", fmt.Sprintf(`,"amendment_id":"less","amount":%d`, amount))
}

// stripeAt is an event at a second. The envelope's fields replace the usual ones.
func stripeAt(second int, kind, object string, envelope ...string) post {
	const form = `{"id":%q,"type":%q,"created":%d,"livemode":true,"api_version":"2025-09-30.clover","data":{"object":{%s}}%s}`
	more := strings.Join(append([]string{""}, envelope...), ",")
	return post{"stripe", fmt.Sprintf(form, deliveryID(kind, object, more, fmt.Sprint(second)), kind, 1000+second, object, more)}
}

func intent(second int, kind, fields string, envelope ...string) post {
	const object = `"id":"pi~","amount":900,"amount_received":900,"currency":"eur","metadata":{"order_id":"o~"}`
	return stripeAt(second, "payment_intent."+kind, object+fields, envelope...)
}

func session(second int, kind, status, fields string, envelope ...string) post {
	const object = `"id":"cs~","mode":"payment","payment_intent":"pi~","client_reference_id":"o~","amount_total":900,"currency":"eur","payment_status":%q%s`
	return stripeAt(second, "checkout.session."+kind, fmt.Sprintf(object, status, fields), envelope...)
}

func stripeRefund(second int, id string, amount int, status, fields string, envelope ...string) post {
	const object = `"id":%q,"payment_intent":"pi~","amount":%d,"currency":"eur","status":%q,"created":1002%s`
	return stripeAt(second, "refund.updated", fmt.Sprintf(object, id, amount, status, fields), envelope...)
}

func chargeRefunded(second, total int, fields string, envelope ...string) post {
	const object = `"id":"ch~","payment_intent":"pi~","captured":true,"amount":900,"amount_captured":900,"amount_refunded":%d,"currency":"eur"%s`
	return stripeAt(second, "charge.refunded", fmt.Sprintf(object, total, fields), envelope...)
}

func stripeDispute(kind, status string, amount int) post {
	return stripeDisputeAt(5, kind, status, amount, "chargeback")
}

func stripeDisputeAt(second int, kind, status string, amount int, caseType string) post {
	const object = `"id":"dp~","payment_intent":"pi~","amount":%d,"currency":"eur","status":%q,"payment_method_details":{"card":{"case_type":%q}}`
	return stripeAt(second, "charge.dispute."+kind, fmt.Sprintf(object, amount, status, caseType))
}

// adyen is an item about the payment P~. A code that ends in ! has no success. With a
// reference of its own it is a later event, whose merchantReference is its own too.
func adyen(code, reference string, value int) post {
	ids := `"pspReference":"P~","merchantReference":"o~"`
	if reference != "" {
		ids = fmt.Sprintf(`"pspReference":"%s~","originalReference":"P~","merchantReference":"own"`, reference)
	}
	code, failed := strings.CutSuffix(code, "!")
	const form = `{%s,"merchantAccountCode":"Shop","eventCode":%q,"success":"%t","amount":{"value":%d,"currency":"EUR"}}`
	return post{"adyen", fmt.Sprintf(form, ids, code, !failed, value)}
}

func payPalAt(day int, kind, resource string) post {
	const form = `{"id":%q,"create_time":"2026-05-%02dT08:00:00.000Z","event_type":%q,"resource":{%s}}`
	return post{"paypal", fmt.Sprintf(form, deliveryID(kind, resource, fmt.Sprint(day)), day, kind, resource)}
}

func euros(value string) string { return fmt.Sprintf(`{"value":%q,"currency_code":"EUR"}`, value) }

func authorization(kind string) post {
	return payPalAt(1, "PAYMENT.AUTHORIZATION."+kind, `"id":"AUTH~","custom_id":"o~","amount":`+euros("9.00"))
}

func capture(kind, value, fields string) post {
	return payPalAt(2, "PAYMENT.CAPTURE."+kind, `"id":"CAP~","custom_id":"o~","invoice_id":"invoice-1","amount":`+euros(value)+fields)
}

func payPalReturn(kind, status, value string) post {
	const links = `"links":[{"rel":"self","href":"https://pp.example/v2/payments/refunds/R~"},{"rel":"up","href":"https://pp.example/v2/payments/captures/CAP~"}]`
	return payPalAt(4, "PAYMENT.CAPTURE."+kind, fmt.Sprintf(`"id":"R~","status":%q,"invoice_id":"credit-note","amount":%s,%s`, status, euros(value), links))
}

func payPalDispute(day int, kind, outcome, value string) post {
	const form = `"dispute_id":"D~","dispute_amount":%s,"dispute_outcome":{"outcome_code":%q},"disputed_transactions":[{"seller_transaction_id":"CAP~"}]`
	return payPalAt(day, "CUSTOMER.DISPUTE."+kind, fmt.Sprintf(form, euros(value), outcome))
}

func weChat(kind, resource string) post {
	const form = `{"id":%q,"event_type":%q,"resource":{"out_trade_no":"o~",%s}}`
	return post{"wechatpay", fmt.Sprintf(form, deliveryID(kind, resource), kind, resource)}
}

func weChatPaid(fields string) post {
	return weChat("TRANSACTION.SUCCESS", `"transaction_id":"wx~","trade_state":"SUCCESS","amount":{"total":900,"payer_total":850}`+fields)
}

func weChatRefund(status, fields string) post {
	return weChat("REFUND."+status, `"transaction_id":"wx~","refund_id":"wr~","amount":{"total":900,"refund":300,"payer_refund":280}`+fields)
}

func alipay(status, fields string) post {
	const form = `{"notify_id":%q,"app_id":%q,"trade_no":"t~","out_trade_no":"o~","trade_status":%q,"total_amount":"9.00","receipt_amount":"8.50"%s}`
	return post{"alipay", fmt.Sprintf(form, deliveryID(status, fields), caseApp, status, fields)}
}

// with replaces a text in the body.
func (p post) with(old, replacement string) post {
	return post{p.route, strings.ReplaceAll(p.body, old, replacement)}
}

func now(posts ...post) story { return story{tag: "~", phases: [][]post{posts}} }

func (s story) later(posts ...post) story {
	s.phases = append(slices.Clip(s.phases), posts)
	return s
}

func (s story) under(name, value string) story {
	s.env = map[string]string{"ONCEFLOW_" + name: value}
	return s
}

func (s story) ends(state string, requested, refunded int64, told ...string) story {
	s.want.orders, s.told = map[string]*standing{"o~": {state, requested, refunded}, "other~": nil}, told
	return s
}

func (s story) leaves(letter string) story {
	s.want.dead, s.letter = 1, letter
	return s
}

func (s story) refuses(n int) story {
	s.want.refused = n
	return s
}

const (
	oldAPI     = `"api_version":"2023-10-16"`
	ourSite    = `,"metadata":{"order_id":"o~","site":"shop"}`
	noMetadata = `,"metadata":null`
)

var (
	inEuros, inYuan    = ordered(900, "EUR"), ordered(900, "CNY")
	shipped, cancelled = shopEvent("shipped", ""), shopEvent("cancelled", "")
	intentPaid         = intent(1, "succeeded", "")
	authorised         = adyen("AUTHORISATION", "", 900)
	captured           = capture("COMPLETED", "9.00", "")
)

func playAll(t *testing.T, stories map[string]story) {
	t.Parallel()
	orders := fewOrders
	if os.Getenv("ONCEFLOW_TEST_LONG") == "1" {
		orders = everyOrder
	}
	for name, s := range stories {
		t.Run(name, func(t *testing.T) { play(t, s, orders) })
	}
}

func TestPaymentsUnderWay(t *testing.T) {
	const ofAuthorization = `,"supplementary_data":{"related_ids":{"authorization_id":"AUTH~"}}`
	debit := []post{inEuros, session(1, "completed", "unpaid", ""), intent(1, "processing", "")}
	card := []post{inEuros, intent(1, "amount_capturable_updated", `,"amount_received":0`)}
	manual := func(s story) story { return s.under("ADYEN_CAPTURE", "manual") }
	playAll(t, map[string]story{
		"Stripe: a bank debit settles late": now(debit...).later(session(9, "async_payment_succeeded", "paid", ""), intent(9, "succeeded", "")).
			ends("paid", 0, 0, "payment.pending"),
		"Stripe: a bank debit fails late": now(debit...).later(session(9, "async_payment_failed", "unpaid", ""), intent(9, "payment_failed", "")).
			ends("expired", 0, 0, "payment.failed"),
		"Stripe: a bank debit fails at once":    now(append(debit, intent(2, "payment_failed", ""))...).ends("expired", 0, 0, "payment.failed"),
		"Stripe: a card is captured late":       now(card...).later(intent(9, "succeeded", "")).ends("paid", 0, 0),
		"Stripe: a debit after a declined card": now(append(debit, intent(0, "payment_failed", ""))...).later(intent(9, "succeeded", "")).ends("paid", 0, 0),
		"Stripe: both of those fail": now(append(debit, intent(0, "payment_failed", ""))...).later(intent(9, "payment_failed", "")).
			ends("expired", 0, 0, "payment.failed"),
		"Stripe: an old API calls a cancellation a refund": now(card...).
			later(intent(9, "canceled", ""), stripeRefund(9, "re", 900, "succeeded", "", oldAPI), chargeRefunded(9, 900, `,"captured":false`, oldAPI)).
			ends("expired", 0, 0),
		"Stripe: a cancellation is final": now(inEuros, intent(2, "canceled", ""), intent(3, "amount_capturable_updated", "")).ends("expired", 0, 0),
		"Stripe: a voucher is paid late": now(inEuros, intent(1, "requires_action", `,"next_action":{"type":"boleto_display_details"}`)).
			later(intent(9, "succeeded", "")).ends("paid", 0, 0),
		"Stripe: 3-D Secure is abandoned":        now(inEuros, intent(1, "requires_action", `,"next_action":{"type":"use_stripe_sdk"}`)).ends("expired", 0, 0),
		"Stripe: abandoned payments of no order": now(intent(1, "processing", noMetadata), intent(2, "canceled", noMetadata)),

		"Adyen: a card is captured late":        manual(now(inEuros, authorised).later(adyen("CAPTURE", "C", 900))).ends("paid", 0, 0, "payment.pending"),
		"Adyen: an authorisation is no payment": manual(now(inEuros, authorised)).ends("awaiting_payment", 0, 0),
		"Adyen: it expires":                     manual(now(inEuros, authorised).later(adyen("EXPIRE", "E", 900))).ends("expired", 0, 0, "payment.failed"),
		"Adyen: it is cancelled at once":        manual(now(inEuros, authorised, adyen("CANCELLATION", "X", 900))).ends("expired", 0, 0),
		"Adyen: its cancellation fails":         manual(now(inEuros, authorised, adyen("CANCELLATION!", "X", 900))).ends("awaiting_payment", 0, 0),
		"Adyen: it is reversed uncaptured":      manual(now(inEuros, authorised, adyen("CANCEL_OR_REFUND", "X", 900))).ends("expired", 0, 0),
		"Adyen: a second capture succeeds": manual(now(inEuros, authorised, adyen("CAPTURE!", "C", 900), adyen("CAPTURE_FAILED", "D", 900), adyen("CAPTURE", "E", 900))).
			ends("paid", 0, 0),
		"Adyen: a closed offer is paid after all": now(inEuros, adyen("PENDING", "", 900), adyen("OFFER_CLOSED", "", 900), adyen("AUTHORISATION!", "", 900), authorised).
			ends("paid", 0, 0),
		"Adyen: an offer is paid under another reference": now(inEuros, adyen("PENDING", "", 900).with("P~", "offer~"),
			authorised.with(`"P~"`, `"P~","originalReference":"offer~"`), adyen("REFUND", "R", 200)).ends("paid", 0, 200),
		"Adyen: the rest is captured late":         manual(now(inEuros, authorised, adyen("CAPTURE", "C", 400)).later().later(adyen("CAPTURE", "D", 500))).ends("paid", 0, 0),
		"Adyen: the rest is cancelled":             manual(now(inEuros, authorised, adyen("CAPTURE", "C", 400), adyen("CANCELLATION", "X", 500))).ends("expired", 400, 0),
		"Adyen: a capture of no order":             manual(now(adyen("CAPTURE", "C", 400), adyen("CANCELLATION", "X", 500))).leaves("merchantReference"),
		"Adyen: an automatic capture is cancelled": now(inEuros, authorised, adyen("CANCELLATION", "X", 900)).ends("paid", 0, 0).leaves("not collected"),
		"Adyen: a pending offer closes":            now(inEuros, adyen("PENDING", "", 900), adyen("OFFER_CLOSED", "", 900)).ends("expired", 0, 0),
		"Adyen: a counted capture fails": manual(now(inEuros, authorised, adyen("CAPTURE", "C", 900)).later(adyen("CAPTURE_FAILED", "C", 900))).
			ends("paid", 0, 0).leaves("not collected"),
		"Adyen: an automatic capture fails": now(inEuros, authorised, adyen("CAPTURE_FAILED", "C", 900)).ends("paid", 0, 0).leaves("not collected"),

		"PayPal: an e-check settles late": now(inEuros, capture("PENDING", "9.00", "")).later(captured).ends("paid", 0, 0, "payment.pending"),
		"PayPal: an e-check is denied":    now(inEuros, capture("PENDING", "9.00", ""), capture("DENIED", "9.00", "")).ends("expired", 0, 0, "payment.failed"),
		"PayPal: it is captured late":     now(inEuros, authorization("CREATED")).later(capture("COMPLETED", "9.00", ofAuthorization)).ends("paid", 0, 0),
		"PayPal: its capture is declined": now(inEuros, authorization("CREATED")).later(capture("DECLINED", "9.00", ofAuthorization)).ends("expired", 0, 0),
		"PayPal: it is created as denied": now(inEuros, authorization("CREATED").with(`"custom_id"`, `"status":"DENIED","custom_id"`)).ends("expired", 0, 0),
		"PayPal: it is voided":            now(inEuros, authorization("CREATED"), authorization("VOIDED")).ends("expired", 0, 0),
		"PayPal: it is captured in two": now(inEuros, authorization("CREATED"), capture("COMPLETED", "4.00", ofAuthorization+`,"final_capture":false`)).
			later(capture("COMPLETED", "5.00", ofAuthorization).with("CAP~", "CAP2~")).ends("paid", 0, 0),
	})
}

func TestACaptureFailsAfterItWasCounted(t *testing.T) {
	first, failure, again := adyen("CAPTURE", "C", 900), adyen("CAPTURE_FAILED", "C", 900), adyen("CAPTURE", "D", 900)
	manual := now(inEuros, authorised, first).under("ADYEN_CAPTURE", "manual").later(failure).leaves("not collected")
	automatic := now(inEuros, authorised, failure).leaves("not collected")
	playAll(t, map[string]story{
		"it is paid another way":        manual.later(intentPaid).ends("paid", 0, 0, "payment.reversed 900"),
		"the order is cancelled":        manual.later(cancelled).ends("cancelled", 0, 0),
		"it is captured again":          manual.later(again).later(cancelled).ends("cancelled", 900, 0, "payment.restored 900"),
		"automatic: paid another way":   automatic.later(intentPaid).ends("paid", 0, 0),
		"automatic: captured again":     automatic.later(first, again).later(cancelled).ends("cancelled", 900, 0, "payment.restored 900"),
		"automatic: both are cancelled": now(inEuros, authorised, adyen("CANCELLATION", "X", 900)).later(cancelled).ends("cancelled", 0, 0).leaves("not collected"),
		"one of two fails": now(inEuros, authorised, adyen("CAPTURE", "C", 400), adyen("CAPTURE", "D", 500)).under("ADYEN_CAPTURE", "manual").
			later(adyen("CAPTURE_FAILED", "C", 400)).later(cancelled).ends("cancelled", 500, 0).leaves("not collected"),
		"it was refunded": now(inEuros, authorised, adyen("REFUND", "R", 300)).later(failure).ends("paid", 0, 300).leaves("counts refunds of it"),
		"the failure overtakes a second capture": now(inEuros, authorised, adyen("CAPTURE", "D", 400)).under("ADYEN_CAPTURE", "manual").
			later(adyen("CAPTURE_FAILED", "C", 500)).later(adyen("CAPTURE", "C", 500)).ends("awaiting_payment", 0, 0).leaves("reported as failed"),
		"the failure overtakes its capture": now(inEuros, authorised, failure).under("ADYEN_CAPTURE", "manual").later(first).
			ends("expired", 0, 0).leaves("reported as failed"),
	})
}

func TestRepeatsAndDisorderAroundAFailedCapture(t *testing.T) {
	t.Parallel()
	first, failure, again := adyen("CAPTURE", "C", 900), adyen("CAPTURE_FAILED", "C", 900), adyen("CAPTURE", "D", 900)
	for _, mode := range []string{"manual", "automatic"} {
		c := newCounter(t, map[string]string{"ONCEFLOW_ADYEN_CAPTURE": mode})
		if mode == "manual" {
			c.send(inEuros, authorised, first, again, failure)
		} else {
			c.send(inEuros, authorised, first, failure, again)
		}
		c.wait(29 * 24 * time.Hour) // the tokens are gone
		before := len(c.payments.Emits()) + len(c.payments.DeadLetters())
		c.send(authorised, failure, first, again, cancelled)
		c.passDeadlines()
		o := rig.Must(c.service.ByID(t.Context(), "o~"))(t)
		if p := o.Data.Payments[0]; p.Amount != 900 || p.Requested != 900 || len(c.payments.Emits())+len(c.payments.DeadLetters()) != before {
			t.Errorf("%s: the order has %+v, and the letters are %.300v", mode, p, c.payments.DeadLetters())
		}
	}
}

func TestThereIsTimeToAmendAfterAPartialCapture(t *testing.T) {
	t.Parallel()
	const ofAuthorization = `,"supplementary_data":{"related_ids":{"authorization_id":"AUTH~"}}`
	card, part := intent(1, "amount_capturable_updated", ""), intent(2, "succeeded", `,"amount_received":600`)
	for name, posts := range map[string][3]post{
		"Stripe: a partial capture":     {card, part, lowered(600)},
		"Stripe: with no authorisation": {inEuros, part, lowered(600)},
		"PayPal: a partial capture":     {authorization("CREATED"), capture("COMPLETED", "6.00", ofAuthorization), lowered(600)},
	} {
		for _, after := range []time.Duration{deadline - time.Second, 2 * deadline} {
			if posts[0] == inEuros && after > deadline {
				continue // nothing holds off its expiry
			}
			c := newCounter(t, map[string]string{"ONCEFLOW_ADYEN_CAPTURE": "manual"})
			c.send(inEuros, posts[0])
			c.wait(after)
			c.send(posts[1])
			c.wait(deadline - time.Second)
			c.send(posts[2])
			if err := c.check(now().ends("paid", 0, 0), c.notified(), "~"); err != nil {
				t.Errorf("%s, after %v: %v", name, after, err)
			}
		}
	}
}

func TestPartialCaptures(t *testing.T) {
	part := `,"amount_received":600`
	manual := func(s story) story { return s.under("ADYEN_CAPTURE", "manual") }
	playAll(t, map[string]story{
		"Stripe": now(inEuros, intent(1, "succeeded", part), lowered(600), shipped).ends("shipped", 0, 0, "order.amended 600"),
		"Stripe: after the deadline": now(inEuros, intent(1, "amount_capturable_updated", "")).
			later(intent(9, "succeeded", part), lowered(600), shipped).ends("shipped", 0, 0),
		"Stripe: an old API refunds the rest": now(inEuros, intent(1, "succeeded", part, oldAPI), lowered(600),
			stripeRefund(2, "re", 300, "succeeded", "", oldAPI), chargeRefunded(2, 300, `,"amount_captured":600`, oldAPI)).ends("paid", 0, 0),
		"Stripe: all was captured": now(inEuros, intentPaid, lowered(600), shipped).ends("shipped", 300, 0),
		"Adyen":                    manual(now(inEuros, authorised, adyen("CAPTURE", "C", 600), lowered(600), shipped)).ends("shipped", 0, 0),
		"Adyen: two equal captures, and a refund of both": manual(now(inEuros, authorised, adyen("CAPTURE", "C", 450), adyen("CAPTURE", "D", 450), adyen("REFUND", "R", 900))).
			ends("refunded", 0, 900),
		"Adyen: captures above the authorisation": manual(now(inEuros, authorised, adyen("CAPTURE", "C", 900), adyen("CAPTURE", "D", 900))).
			ends("paid", 0, 0).leaves("left of the authorisation"),
		"Adyen: the setting is wrong": now(inEuros, authorised, adyen("CAPTURE", "C", 600)).ends("paid", 0, 0).leaves("it reports 600 EUR"),
		"PayPal":                      now(inEuros, authorization("CREATED"), capture("COMPLETED", "6.00", ""), lowered(600), shipped).ends("shipped", 0, 0),
	})
}

func TestDisputes(t *testing.T) {
	opened, inquiryClosed := stripeDispute("created", "needs_response", 900), stripeDisputeAt(4, "closed", "warning_closed", 900, "inquiry")
	lostAt := func(second int) post { return stripeDisputeAt(second, "closed", "lost", 900, "chargeback") }
	wonAt := func(second int) post { return stripeDisputeAt(second, "closed", "won", 900, "chargeback") }
	chargeback, reversed := adyen("CHARGEBACK", "D", 900), adyen("CHARGEBACK_REVERSED", "D", 900)
	playAll(t, map[string]story{
		"Stripe: lost": now(inEuros, intentPaid, opened, stripeDispute("funds_withdrawn", "needs_response", 900), stripeDispute("closed", "lost", 900)).
			later(cancelled).ends("cancelled", 0, 0, "dispute.opened 900", "dispute.lost 900"),
		"Stripe: lost in part":                now(inEuros, intentPaid, stripeDispute("closed", "lost", 200)).later(cancelled).ends("cancelled", 700, 0),
		"Stripe: won":                         now(inEuros, intentPaid, opened, stripeDispute("closed", "won", 900)).later(cancelled).ends("cancelled", 900, 0, "dispute.won 900"),
		"Stripe: lost after the cancellation": now(inEuros, intentPaid, opened).later(cancelled, stripeDispute("closed", "lost", 900)).ends("cancelled", 0, 0),
		"Stripe: an inquiry closes after it": now(inEuros, intentPaid, stripeDispute("created", "warning_needs_response", 900)).
			later(cancelled, stripeDispute("closed", "warning_closed", 900)).ends("cancelled", 900, 0),
		"Stripe: a closed inquiry becomes a chargeback": now(inEuros, intentPaid, inquiryClosed, opened).later(cancelled).ends("cancelled", 0, 0),
		"Stripe: and is lost":                           now(inEuros, intentPaid, inquiryClosed, opened, lostAt(6)).later(cancelled).ends("cancelled", 0, 0, "dispute.lost 900"),
		"Stripe: and is won":                            now(inEuros, intentPaid, inquiryClosed, opened, wonAt(6)).later(cancelled).ends("cancelled", 900, 0, "dispute.won 900"),
		"Stripe: a late win":                            now(inEuros, intentPaid, lostAt(6), wonAt(7)).later(cancelled).ends("cancelled", 900, 0),
		"Stripe: a loss after a win":                    now(inEuros, intentPaid, wonAt(6), lostAt(7)).later(cancelled).ends("cancelled", 0, 0),
		"Stripe: prevented by paying the cardholder":    now(inEuros, intentPaid, stripeDisputeAt(5, "created", "prevented", 900, "resolution")).later(cancelled).ends("cancelled", 0, 0),
		"Stripe: prevented by a block":                  now(inEuros, intentPaid, stripeDisputeAt(5, "created", "prevented", 900, "block")).later(cancelled).ends("cancelled", 900, 0),
		"Stripe: lost before its late payment is known": now(inEuros, stripeDispute("closed", "lost", 200)).later(intentPaid).
			ends("expired", 700, 0, "dispute.lost 200").leaves("no callback reported"),
		"Stripe: of no payment": now(opened).leaves("no callback reported the payment's success"),

		"Adyen: lost":                now(inEuros, authorised, adyen("NOTIFICATION_OF_CHARGEBACK", "D", 900), chargeback).later(cancelled).ends("cancelled", 0, 0, "dispute.lost"),
		"Adyen: reversed":            now(inEuros, authorised, chargeback, reversed).later(cancelled).ends("cancelled", 900, 0, "dispute.won"),
		"Adyen: lost again":          now(inEuros, authorised, chargeback, reversed, adyen("SECOND_CHARGEBACK", "D", 900)).later(cancelled).ends("cancelled", 0, 0),
		"Adyen: in another currency": now(inEuros, authorised, adyen("CHARGEBACK", "D", 700).with("EUR", "GBP")).later(cancelled).ends("cancelled", 0, 0),

		"PayPal: reversed": now(inEuros, captured, payPalReturn("REVERSED", "COMPLETED", "-9.00")).later(cancelled).ends("cancelled", 0, 0, "dispute.lost 900"),
		"PayPal: one loss, reported twice": now(inEuros, captured, payPalDispute(3, "CREATED", "", "2.00"), payPalReturn("REVERSED", "COMPLETED", "2.00"),
			payPalDispute(4, "RESOLVED", "RESOLVED_BUYER_FAVOUR", "2.00")).later(cancelled).ends("cancelled", 700, 0),
		"PayPal: won": now(inEuros, captured, payPalDispute(3, "CREATED", "", "9.00"), payPalReturn("REVERSED", "COMPLETED", "9.00"),
			payPalDispute(5, "RESOLVED", "RESOLVED_SELLER_FAVOUR", "9.00")).later(cancelled).ends("cancelled", 900, 0, "dispute.won"),
		"PayPal: won, and then charged back": now(inEuros, captured, payPalDispute(3, "RESOLVED", "RESOLVED_SELLER_FAVOUR", "9.00"),
			payPalReturn("REVERSED", "COMPLETED", "9.00")).later(cancelled).ends("cancelled", 0, 0),
		"PayPal: two losses": now(inEuros, captured, payPalReturn("REVERSED", "COMPLETED", "2.00"), payPalReturn("REVERSED", "COMPLETED", "3.00")).
			ends("paid", 0, 0).leaves("any further loss"),
	})
}

func TestRefunds(t *testing.T) {
	pending := []post{inEuros, intentPaid, stripeRefund(2, "re", 900, "pending", ""), chargeRefunded(2, 900, "")}
	const listed = `,"refunds":{"data":[{"id":"re","amount":900,"status":"pending","created":1002}]}`
	playAll(t, map[string]story{
		"Stripe: pending":            now(pending...).ends("paid", 0, 0, "refund.pending 900"),
		"Stripe: pending, and fails": now(pending...).later(stripeRefund(9, "re", 900, "failed", "")).ends("paid", 0, 0, "refund.failed 900"),
		"Stripe: pending when the order is cancelled": now(inEuros, intentPaid, stripeRefund(2, "re", 200, "pending", "")).later(cancelled).
			later(stripeRefund(9, "re", 200, "succeeded", "")).ends("cancelled", 700, 200),
		"Stripe: and then fails":                      now(pending...).later(cancelled).later(stripeRefund(9, "re", 900, "failed", "")).ends("cancelled", 900, 0),
		"PayPal: pending when the order is cancelled": now(inEuros, captured, payPalReturn("REFUNDED", "PENDING", "9.00")).later(cancelled).ends("cancelled", 0, 0),
		"Stripe: fails at once":                       now(append(pending, stripeRefund(3, "re", 900, "failed", ""))...).ends("paid", 0, 0, "refund.failed 900"),
		"Stripe: pending, and succeeds":               now(pending...).later(stripeRefund(9, "re", 900, "succeeded", "")).ends("refunded", 0, 900),
		"Stripe: pending in an old list":              now(inEuros, intentPaid, chargeRefunded(2, 900, listed, oldAPI)).ends("paid", 0, 0, "refund.pending 900"),
		"Stripe: only totals":                         now(inEuros, intentPaid, chargeRefunded(2, 200, ""), chargeRefunded(3, 500, "")).ends("paid", 0, 500),
		"Stripe: a total with one pending": now(inEuros, intentPaid, stripeRefund(2, "re", 300, "pending", ""), chargeRefunded(3, 500, "")).
			ends("paid", 0, 200),
		"Stripe: fails after it was counted": now(inEuros, intentPaid, stripeRefund(2, "re", 900, "succeeded", ""), chargeRefunded(2, 900, "")).
			later(stripeRefund(9, "re", 900, "failed", "")).later(stripeRefund(20, "again", 900, "succeeded", "")).
			ends("refunded", 0, 900, "refund.reversed 900", "refund.completed 900").leaves("return the money again"),
		"Stripe: news of it comes too late": now(inEuros, intentPaid, chargeRefunded(2, 900, "")).
			later(stripeRefund(2, "re", 900, "pending", ""), stripeRefund(9, "re", 900, "failed", "")).
			ends("refunded", 0, 900, "refund.reversed 900").leaves("return the money again"),
		"Stripe: in another currency": now(inEuros, intentPaid, stripeRefund(2, "re", 300, "succeeded", `,"currency":"usd"`)).
			ends("paid", 0, 0).leaves("the refund is in USD"),

		"Adyen: in two":  now(inEuros, authorised, adyen("REFUND", "R", 450), adyen("REFUND", "S", 450)).ends("refunded", 0, 900),
		"Adyen: refused": now(inEuros, authorised, adyen("REFUND!", "R", 900)).ends("paid", 0, 0, "refund.failed 900"),
		"Adyen: undone": now(inEuros, authorised, adyen("REFUND", "R", 300)).later(adyen("REFUNDED_REVERSED", "R", 300)).
			ends("paid", 0, 300, "refund.reversed 300").leaves("return the money again"),
		"Adyen: undone before it is known": now(inEuros, authorised, adyen("REFUND_FAILED", "R", 300)).later(adyen("REFUND", "R", 300)).
			ends("paid", 0, 0, "refund.failed 300").leaves("return the money again"),
		"Adyen: reversed": now(inEuros, authorised, adyen("CANCEL_OR_REFUND", "R", 900)).ends("refunded", 0, 900),
		"Adyen: reversed after a partial capture": now(ordered(600, "EUR"), authorised, adyen("CAPTURE", "C", 600), adyen("CANCEL_OR_REFUND", "R", 900)).
			under("ADYEN_CAPTURE", "manual").ends("refunded", 0, 600),

		"PayPal: pending, and fails": now(inEuros, captured, payPalReturn("REFUNDED", "PENDING", "9.00"), payPalReturn("REFUNDED", "FAILED", "9.00")).
			ends("paid", 0, 0, "refund.failed 900"),
		"PayPal: pending, and succeeds": now(inEuros, captured, payPalReturn("REFUNDED", "PENDING", "9.00"), payPalReturn("REFUNDED", "COMPLETED", "9.00")).
			ends("refunded", 0, 900),

		"WeChat Pay: abnormal": now(inYuan, weChatPaid(""), weChatRefund("ABNORMAL", "")).ends("paid", 0, 0, "refund.failed 300").leaves("abnormal"),
		"WeChat Pay: abnormal, and finished by hand": now(inYuan, weChatPaid(""), weChatRefund("ABNORMAL", "")).later(weChatRefund("SUCCESS", "")).
			ends("paid", 0, 300).leaves("abnormal"),
		"WeChat Pay: closed": now(inYuan, weChatPaid(""), weChatRefund("CLOSED", "")).ends("paid", 0, 0, "refund.failed 300"),
	})
}

func TestEachAbnormalRefundLeavesALetter(t *testing.T) {
	t.Parallel()
	c := newCounter(t, nil)
	c.send(inYuan, weChatRefund("ABNORMAL", ""), weChatRefund("ABNORMAL", `,"retry":1`), weChatRefund("ABNORMAL", `,"refund_id":"second"`))
	if letters := c.payments.DeadLetters(); len(letters) != 2 || !strings.Contains(letters[1].Error, `"second"`) {
		t.Errorf("the letters are %+v", letters)
	}
}

func TestARefundProvesItsPayment(t *testing.T) {
	playAll(t, map[string]story{
		"Alipay":                             now(inYuan, alipay("TRADE_SUCCESS", `,"refund_fee":"2.00","gmt_refund":"2026-05-01 08:00:00.000"`)).ends("paid", 0, 200),
		"Alipay: in full":                    now(inYuan, alipay("TRADE_CLOSED", `,"gmt_refund":"2026-05-01 08:00:00.000"`)).ends("refunded", 0, 900),
		"Alipay: and both":                   now(inYuan, alipay("TRADE_SUCCESS", `,"refund_fee":"2.00"`), alipay("TRADE_SUCCESS", "")).ends("paid", 0, 200),
		"WeChat Pay":                         now(inYuan, weChatRefund("SUCCESS", "")).ends("paid", 0, 300),
		"Stripe":                             now(inEuros, chargeRefunded(2, 200, ourSite), stripeRefund(2, "re", 200, "succeeded", "")).ends("paid", 0, 200),
		"Stripe: with its order in Checkout": now(inEuros, chargeRefunded(2, 200, ""), session(1, "completed", "unpaid", "")).ends("paid", 0, 200),
		"Adyen's does not":                   now(inEuros, adyen("REFUND", "R", 200)).ends("expired", 0, 0).leaves("no callback reported the payment's success"),
		"PayPal's does not":                  now(inEuros, payPalReturn("REFUNDED", "COMPLETED", "2.00")).ends("expired", 0, 0).leaves("no callback reported"),
	})
}

func TestAmountsAreTheOrdersOwn(t *testing.T) {
	const (
		inDollars = `,"amount":1000,"amount_received":1000,"amount_total":1000,"currency":"usd"`
		converted = inDollars + `,"currency_conversion":{"amount_total":900,"source_currency":"eur","fx_rate":"1.11"}`
		presented = `,"presentment_details":{"presentment_amount":1000,"presentment_currency":"usd"}`
	)
	adaptive := []post{inEuros, intent(1, "succeeded", inDollars, oldAPI), session(1, "completed", "paid", converted, oldAPI)}
	dollarsBack := func(id string, amount int) post {
		return stripeRefund(2, id, amount, "succeeded", `,"currency":"usd"`, oldAPI)
	}
	playAll(t, map[string]story{
		"Stripe: converted, in a new API":  now(inEuros, intent(1, "succeeded", presented), session(1, "completed", "paid", presented)).ends("paid", 0, 0),
		"Stripe: converted, in an old API": now(adaptive...).ends("paid", 0, 0),
		"Stripe: and refunded in parts":    now(append(adaptive, dollarsBack("a", 333), dollarsBack("b", 667))...).ends("refunded", 0, 900),
		"Stripe: and disputed": now(append(adaptive, stripeDispute("closed", "lost", 500).with("eur", "usd"))...).later(cancelled).
			ends("cancelled", 450, 0, "dispute.lost 450"),
		"Stripe: truly another currency":   now(adaptive[:2]...).ends("expired", 1000, 0),
		"Stripe: the price comes too late": now(adaptive[:2]...).later(adaptive[2]).ends("expired", 1000, 0).leaves("worth 900 EUR"),

		"WeChat Pay: cross-border": now(ordered(900, "HKD"),
			weChat("TRANSACTION.SUCCESS", `"id":"wx~","trade_state":"SUCCESS","amount":{"total":900,"currency":"HKD","payer_total":820,"payer_currency":"CNY"}`),
			weChat("REFUND.SUCCESS", `"id":"wr~","transaction_id":"wx~","amount":{"total":900,"refund":300,"currency":"HKD","payer_refund":273,"payer_currency":"CNY"}`)).
			ends("paid", 0, 300),
		"WeChat Pay: a refund names no currency": now(ordered(900, "HKD"), weChatRefund("SUCCESS", ""),
			weChat("TRANSACTION.SUCCESS", `"id":"wx~","trade_state":"SUCCESS","amount":{"total":900,"currency":"HKD"}`)).ends("paid", 0, 300),
		"Alipay: cross-border":        now(ordered(9, "JPY"), alipay("TRADE_SUCCESS", `,"trans_currency":"JPY","pay_currency":"CNY","pay_amount":"0.43"`)).ends("paid", 0, 0),
		"Adyen: hundredths of a peso": now(ordered(9, "CLP"), authorised.with("EUR", "CLP"), adyen("REFUND", "R", 200).with("EUR", "CLP")).ends("paid", 0, 2),
		"Adyen: whole rupiah":         now(ordered(90000, "IDR"), authorised.with("EUR", "IDR")).ends("paid", 0, 0),
		"PayPal: yen":                 now(ordered(900, "JPY"), capture("COMPLETED", "900", "").with("EUR", "JPY")).ends("paid", 0, 0),
		"PayPal: whole forints":       now(ordered(90000, "HUF"), capture("COMPLETED", "900", "").with("EUR", "HUF")).ends("paid", 0, 0),
		"PayPal: after fees, by invoice_id": now(inEuros, capture("COMPLETED", "9.00",
			`,"custom_id":"","invoice_id":"o~","seller_receivable_breakdown":{"net_amount":`+euros("8.40")+`}`)).ends("paid", 0, 0),
	})
}

var (
	otherSite     = intent(1, "succeeded", `,"id":"theirs~","metadata":{"order_id":"o~","site":"blog"}`)
	theirRefund   = stripeRefund(2, "re", 900, "succeeded", "").with("pi~", "theirs~")
	invoicePaid   = intent(1, "succeeded", `,"id":"monthly~","invoice":"in_1"`+noMetadata)
	testModePaid  = intent(1, "succeeded", `,"id":"test~"`, `"livemode":false`, `"account":"acct_seller"`)
	thinEventPing = post{"stripe", `{"id":"~thin","object":"v2.core.event","type":"v2.core.event_destination.ping","livemode":true,"created":"2026-05-01T08:00:00.000Z"}`}
)

func TestWhosePaymentItIs(t *testing.T) {
	matched := func(s story) story { return s.under("STRIPE_MATCH", "site=shop") }
	subscribed := session(1, "completed", "paid", `,"mode":"subscription","payment_intent":null`)
	attach := func(s story) story { return s.under("WECHATPAY_ORDER_FIELD", "attach") }
	const secondAttempt, ofProvider = `,"out_trade_no":"other~"`, `,"sp_mchid":"` + caseMerchant + `"`
	playAll(t, map[string]story{
		"Stripe: test mode at a live shop": now(inEuros, testModePaid, intentPaid).under("STRIPE_MODE", "live").ends("paid", 0, 0),
		"Stripe: live mode at a test shop": now(inEuros, intentPaid).under("STRIPE_MODE", "test").ends("expired", 0, 0),
		"Stripe: another site": matched(now(inEuros, intent(1, "succeeded", ourSite), otherSite, theirRefund,
			otherSite.with("theirs~", "more~").with(`"o~"`, `"other~"`))).ends("paid", 0, 0),
		"Stripe: a site that sets no metadata": matched(now(inEuros, intentPaid, stripeDispute("closed", "lost", 900))).ends("expired", 0, 0),
		"Stripe: the metadata is in Checkout": matched(now(inEuros, intent(1, "succeeded", noMetadata), session(1, "completed", "paid", ourSite),
			stripeRefund(2, "re", 200, "succeeded", ""))).ends("paid", 0, 200),
		"Stripe: each callback knows half": matched(now(inEuros, intentPaid,
			session(1, "completed", "paid", `,"client_reference_id":null,"metadata":{"site":"shop"}`))).ends("paid", 0, 0),
		"Stripe: its callbacks disagree": matched(now(inEuros, session(1, "completed", "unpaid", ourSite)).later(otherSite.with("theirs~", "pi~"))).
			ends("awaiting_payment", 0, 0).leaves("disagree"),
		"Stripe: a subscription":                  matched(now(subscribed, invoicePaid, invoicePaid.with("monthly~", "next~"), stripeAt(2, "invoice.paid", `"id":"in_1"`))),
		"Stripe: and no metadata to match":        now(subscribed, invoicePaid).leaves("metadata.order_id"),
		"Stripe: an organization's other account": now(inEuros, intent(1, "succeeded", "", `"context":"acct_sibling"`)).ends("expired", 0, 0).refuses(1),
		"Stripe: a thin event":                    now(thinEventPing),

		"WeChat Pay: a second attempt": attach(now(inYuan, weChatPaid(secondAttempt+`,"attach":"o~"`), weChatRefund("SUCCESS", secondAttempt),
			weChat("TRANSACTION.FAIL", `"trade_state":"CLOSED","out_trade_no":"first~","attach":"o~"`))).ends("paid", 0, 300, "payment.failed"),
		"WeChat Pay: nothing is attached": attach(now(inYuan, weChatPaid(secondAttempt))).ends("expired", 0, 0).leaves("attach"),
		"WeChat Pay: two sub-merchants": now(inYuan, weChatPaid(ofProvider+`,"sub_mchid":"8"`), weChatPaid(ofProvider+`,"sub_mchid":"9","transaction_id":"theirs~"`)).
			under("WECHATPAY_SUB_MCHID", "8").ends("paid", 0, 0).refuses(1),
		"Adyen: another merchant account": now(inEuros, authorised).under("ADYEN_MERCHANT_ACCOUNT", "Blog").ends("expired", 0, 0),
	})
}

func TestIgnoredCallbacksAreCounted(t *testing.T) {
	t.Parallel()
	c := newCounter(t, map[string]string{"ONCEFLOW_STRIPE_MODE": "live", "ONCEFLOW_STRIPE_MATCH": "site=shop"})
	c.send(theirRefund, otherSite, otherSite, invoicePaid, testModePaid, thinEventPing, adyen("REPORT_AVAILABLE", "", 0))
	want := map[string]int{"stripe not_ours": 2, "stripe other_mode": 1, "stripe unused": 1, "adyen unused": 1}
	if !maps.Equal(c.ignored, want) {
		t.Errorf("at once: %v, want %v", c.ignored, want)
	}
	c.passDeadlines()
	if want["stripe not_ours"]++; !maps.Equal(c.ignored, want) {
		t.Errorf("once nothing can claim the invoice: %v, want %v", c.ignored, want)
	}
}

func TestAdyensRetriesOutlastTokens(t *testing.T) {
	t.Parallel()
	c := newCounter(t, map[string]string{"ONCEFLOW_ADYEN_CAPTURE": "manual"})
	items := []post{
		authorised, adyen("CAPTURE", "C", 400), adyen("CAPTURE", "D", 500), adyen("REFUND", "R", 100), adyen("REFUND!", "S", 100),
		adyen("REFUND", "T", 100), adyen("REFUND_FAILED", "T", 100), adyen("CHARGEBACK", "X", 200), adyen("CHARGEBACK_REVERSED", "X", 200),
	}
	c.send(append([]post{inEuros}, items...)...)
	count := func() [4]int {
		return [4]int{len(c.payments.Emits()), len(c.orders.Emits()), len(c.payments.DeadLetters()), len(c.orders.DeadLetters())}
	}
	before := count()
	c.wait(29 * 24 * time.Hour)
	for _, item := range items {
		callback, _ := c.verify(item)
		if got := c.payments.Deliver(consumertest.Message{ID: callback.ID, Data: callback.Data}); got.Outcome != consumer.Done {
			t.Errorf("%s is %s, but its token should be gone: %v", callback.ID, got.Outcome, got.Err)
		}
	}
	c.passDeadlines()
	if after := count(); after != before || !slices.ContainsFunc(c.notified()["o~"], func(n order.Notification) bool { return n.Type == order.OrderPaid }) {
		t.Errorf("events, notifications and letters went from %v to %v", before, after)
	}
}

func TestALostDisputeThatOvertakesItsPaymentIsNotRequestedBack(t *testing.T) {
	t.Parallel()
	c := newCounter(t, nil)
	c.send(inEuros, cancelled, stripeDispute("closed", "lost", 200), intentPaid)
	if err := c.check(now().ends("cancelled", 700, 0, "dispute.lost 200"), c.notified(), "~"); err != nil {
		t.Error(err)
	}
}

func TestShowHasAPaymentsWholeLife(t *testing.T) {
	t.Parallel()
	c := newCounter(t, nil)
	c.send(inEuros, intent(1, "processing", `,"id":"slow"`), intentPaid, stripeRefund(2, "re", 100, "pending", ""), stripeDispute("closed", "lost", 200))
	o := rig.Must(c.service.ByID(t.Context(), "o~"))(t)
	text, asJSON := string(rig.Must(orderText(o))(t)), string(rig.Must(orderJSON(o))(t))
	for _, want := range []string{
		"slow pending", "pi~ succeeded 900 EUR 700 0 0 200", "re pi~ 100 pending", "dp~ pi~ 200 lost",
		`"kept": 700, "requested": 0, "refunded": 0, "disputed": 200`, `"refunds": [], "uncounted_refunds": [ { "refund_id": "re"`,
		`"disputes": [ { "dispute_id": "dp~", "payment_id": "pi~", "amount": 200, "status": "lost"`,
	} {
		if !strings.Contains(strings.Join(strings.Fields(text+asJSON), " "), want) {
			t.Errorf("show lacks %q:\n%s%s", want, text, asJSON)
		}
	}
}
