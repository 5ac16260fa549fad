package order

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEventsAsSendersWriteThem(t *testing.T) {
	created := Event{ID: "e", Type: Created, OrderID: "A", Amount: 5, Currency: "EUR"}
	shipped := func(orderID string) Event { return Event{ID: "e", Type: Shipped, OrderID: orderID} }
	longest := strings.Repeat("x", MaxIdentifier)
	for text, want := range map[string]Event{
		`{"id":"e","type":"order.created","order_id":"A","amount":5,"currency":"EUR"}`:                                            created,
		"\ufeff \r\n{ \"currency\" :\t\"eur\" ,\n\"amount\":\n5 ,\"order_id\":\"A\",\"type\":\"order.created\",\"id\":\"e\"}\r\n": created,
		`{"i\u0064":"\u0065","type":"order.created","order_id":"A","amount":5,"amount":5,"currency":"Eur"}`:                       created,

		`{"id":"e","type":"order.shipped","order_id":"A","x":{"id":1,"id":[{}]},"x":1e999,"ID":"f","y":"` + "\xff" + `\ud800"}`: shipped("A"),
		`{"id":"e","type":"order.shipped","order_id":"A","amount":-1.5,"currency":7,"payment_id":{}}`:                           shipped("A"),
		`{"id":"e","type":"order.shipped","order_id":123456789012345678901234567890}`:                                           shipped("123456789012345678901234567890"),
		`{"id":"e","type":"order.shipped","order_id":-7}`:                                                                       shipped("-7"),
		`{"id":"e","type":"order.shipped","order_id":" 订单.*>{a}\u0000\ud83d\ude00 "}`:                                           shipped(" 订单.*>{a}\x00😀 "),
		`{"id":"e","type":"order.shipped","order_id":"` + longest + `"}`:                                                        shipped(longest),

		`{"id":1,"type":"payment.refunded","order_id":2,"payment_id":3,"refund_id":4,"amount":9223372036854775807}`: {
			ID: "1", Type: PaymentRefunded, OrderID: "2", PaymentID: "3", RefundID: "4", Amount: math.MaxInt64,
		},
	} {
		if got, err := ParseEvent([]byte(text)); err != nil || got != want {
			t.Errorf("%s\ngot %+v, %v\nwant %+v", text, got, err, want)
		}
	}
}

func TestBadEventsNameTheFieldAndTheCause(t *testing.T) {
	amount := func(v string) string {
		return `{"id":"e","type":"order.created","order_id":"A","currency":"EUR","amount":` + v + `}`
	}
	orderID := func(v string) string { return `{"id":"e","type":"order.shipped","order_id":` + v + `}` }
	for text, want := range map[string]string{
		"":                    "is empty",
		"\ufeff \n":           "is empty",
		"hello":               "not valid JSON",
		`{"id":"e",`:          "ends too soon",
		`{"id":"e",}`:         "not valid JSON",
		`{"id" "e"}`:          "not valid JSON",
		`{1:2}`:               "not valid JSON",
		`{"id":}`:             "not valid JSON",
		`{"id":"e"]`:          "not valid JSON",
		orderID(`"A"`) + "{}": "more follows",
		`[1]`:                 "not a JSON object",
		`null`:                "not a JSON object",

		strings.Repeat("[", 100_000): "nested too deeply",
		orderID(`"A","x":` + strings.Repeat("[", 300) + strings.Repeat("]", 300)): "nested too deeply",

		`{}`:                          "field id is missing",
		`{"id":"e"}`:                  "field type is missing",
		`{"id":"e","type":7}`:         "field type must be a string",
		`{"id":"e","type":"Shipped"}`: `field type is unknown: "Shipped"`,

		`{"id":"e","type":"pay-within","order_id":"A"}`:                                    "field type is unknown",
		`{"id":"e","type":"payment.failed","order_id":"A"}`:                                "field payment_id is missing",
		`{"id":"e","type":"payment.refunded","order_id":"A","payment_id":"p","amount":1}`:  "field refund_id is missing",
		`{"id":"e","type":"order.created","order_id":"A","amount":1,"currency":""}`:        "field currency is empty",
		`{"id":"e","type":"order.created","order_id":"A","Amount":1,"currency":"EUR"}`:     "field amount is missing",
		`{"id":"e","type":"payment.succeeded","order_id":"A","payment_id":"p","amount":1}`: "field currency is missing",

		amount("-1"):                  "field amount is negative",
		amount("49.99"):               "field amount has a fraction",
		amount("49.00"):               "field amount has a fraction",
		amount("1e3"):                 "field amount has a fraction or an exponent",
		amount("9223372036854775808"): "field amount is too large",
		amount(`"5"`):                 "field amount must be a number",
		amount("null"):                "field amount is missing",
		amount("05"):                  "not valid JSON",
		amount(`1,"amount":2`):        "field amount is given twice",

		orderID(`""`):                "field order_id is empty",
		orderID("7.0"):               "field order_id must be a string or an integer",
		orderID("true"):              "field order_id must be a string or an integer",
		orderID(`"\ud800"`):          "field order_id is not valid UTF-8",
		orderID("\"caf\xe9\""):       "field order_id is not valid UTF-8",
		orderID("[\"\u202e\",\n 1]"): `\u202e`,

		orderID(`"` + strings.Repeat("é", 129) + `"`): "field order_id is too long",
		orderID(strings.Repeat("9", 257)):             "field order_id is too long",
	} {
		if _, err := ParseEvent([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 400 {
			t.Errorf("%.100s: got %v, want %q", text, err, want)
		}
	}
}

func anyEvent(t *rapid.T) Event {
	text := rapid.StringN(1, 20, MaxIdentifier)
	s := rapid.SampledFrom(shapes[:]).Draw(t, "type")
	e := Event{ID: text.Draw(t, "id"), Type: s.name, OrderID: text.Draw(t, "order")}
	if s.payment {
		e.PaymentID = text.Draw(t, "payment")
	}
	if s.refund {
		e.RefundID = text.Draw(t, "refund")
	}
	if s.own != 0 {
		e.OwnID = text.Draw(t, "own")
	}
	if s.amount {
		e.Amount = rapid.Int64Min(0).Draw(t, "amount")
	}
	if s.currency {
		e.Currency = "EUR"
	}
	return e
}

func TestEventsSurviveJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := anyEvent(t)
		if got, err := ParseEvent(e.AppendJSON(nil)); err != nil || got != e {
			t.Fatalf("got %+v, %v, want %+v", got, err, e)
		}
	})
}

func TestOnlyValidJSONIsAccepted(t *testing.T) {
	whole := `{"id":"e\n", "type":"order.created","x":[1,{"y":null}],"order_id":7,"amount":10,"currency":"EUR"}`
	for at := range len(whole) {
		for _, c := range strings.Split(`|"|\|{|}|[|]|,|:|0|-|e| `+"|\x00", "|") {
			text := []byte(whole[:at] + c + whole[at+1:])
			_, err := ParseEvent(text)
			if refused := err != nil && strings.Contains(err.Error(), "JSON"); refused == json.Valid(text) {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
}

func BenchmarkParseEvent(b *testing.B) {
	data := []byte(`{"id":"evt-2","type":"payment.succeeded","order_id":"A-1001","payment_id":"p-1","amount":4999,"currency":"EUR"}`)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := ParseEvent(data); err != nil {
			b.Fatal(err)
		}
	}
}
