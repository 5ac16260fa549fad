package order_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
)

func TestRules(t *testing.T) {
	build, on := forKit(t, order.Config{})
	for _, c := range []struct{ steps, state, want string }{
		// Paying.
		{"order 100, pay a 100, ship, deliver, wait 100h", "delivered", "confirmed, paid, shipped, delivered"},
		{"order 0, wait 1h", "paid", "confirmed, paid"},
		{"order 0, pay a 0, pay b 5", "paid", "confirmed, paid, request b 5 already_paid"},
		{"order 100, pay a 0, pay b 99", "awaiting_payment", "confirmed"},
		{"order 100, pay a 0, pay b 99, pay c 1, pay d 0", "paid", "confirmed, paid"},
		{"order 100, pay a 60, pay b 60", "paid", "confirmed, paid, request b 20 overpaid"},
		{"order 100, pay a 100 USD, pay b 100 eur", "paid", "confirmed, request a 100 other_currency, paid"},
		{"order 100, pay a 100, ship, pay b 100", "shipped", "confirmed, paid, shipped, request b 100 already_paid"},
		{"order max, pay a 1, pay b max, pay c max", "paid", "confirmed, paid, request b 1 overpaid, request c max already_paid"},
		{"order 100, pay a 60, refund r a 60, pay b 40", "paid", "confirmed, refund r a 60, paid"},
		{"order 100, fail a, pay a 100, fail b", "paid", "confirmed, failed a, paid, failed b"},
		{"order 100, pay a 50, fail a", "awaiting_payment", "confirmed"},

		// Refunds.
		{"order 100, pay a 100, refund r a 40, refund s a 60", "refunded", "confirmed, paid, refund r a 40, refund s a 60, refunded"},
		{"order 100, pay a 150, refund r a 100", "paid", "confirmed, paid, request a 50 overpaid, refund r a 100"},
		{"order 100, pay a 100, pay b 100, refund r a 100", "paid", "confirmed, paid, request b 100 already_paid, refund r a 100"},
		{"order 9, pay a 4, pay b 5, refund r b 5, refund s a 4", "refunded", "confirmed, paid, refund r b 5, refund s a 4, refunded"},
		{"order 0, pay a 0, refund r a 0", "paid", "confirmed, paid, refund r a 0"},
		{
			"order 9, pay a 9, refund r a 9, pay b 9, refund s b 9", "refunded",
			"confirmed, paid, refund r a 9, refunded, request b 9 already_paid, refund s b 9",
		},
		{"order 9, pay a 9, refund r a 9, deliver, ship, cancel", "refunded", "confirmed, paid, refund r a 9, refunded, shipped, delivered"},
		{"order 9, pay a 9, refund r a 9, deliver, wait 73h", "refunded", "confirmed, paid, refund r a 9, refunded, delivered"},
		{"order 100, pay a 100, refund r a 60, refund s a 41", "paid", "confirmed, paid, refund r a 60, DEAD e4"},
		{"order max, pay a max, refund r a 1, refund s a max", "paid", "confirmed, paid, refund r a 1, DEAD e4"},

		// Cancelling and expiring.
		{"order 9, pay a 4, pay z 0, pay b 5, cancel", "cancelled", "confirmed, paid, cancelled, request a 4 order_cancelled, request b 5 order_cancelled"},
		{"order 100, pay a 100, refund r a 30, cancel", "cancelled", "confirmed, paid, refund r a 30, cancelled, request a 70 order_cancelled"},
		{
			"order 100, pay a 150, refund r a 30, cancel", "cancelled",
			"confirmed, paid, request a 50 overpaid, refund r a 30, cancelled, request a 100 order_cancelled",
		},
		{
			"order 100, pay a 150, refund r a 80, cancel", "cancelled",
			"confirmed, paid, request a 50 overpaid, refund r a 80, cancelled, request a 70 order_cancelled",
		},
		{"order 9, cancel, pay a 9, refund r a 9, wait 1h", "cancelled", "confirmed, cancelled, request a 9 order_cancelled, refund r a 9"},
		{"order 9, wait 29m, pay a 9, wait 1h", "paid", "confirmed, paid"},
		{
			"order 9, pay a 4, wait 30m, pay b 5, cancel, refund r a 4", "expired",
			"confirmed, expired, request a 4 order_expired, request b 5 order_expired, refund r a 4",
		},
		{"order 9, pay a 4, refund r a 4, wait 30m", "expired", "confirmed, refund r a 4, expired"},
		{"order 9, pay a 9, ship, cancel", "shipped", "confirmed, paid, shipped, DEAD e4"},
		{"order 9, ship, cancel, deliver", "cancelled", "confirmed, cancelled, DEAD e2, DEAD e4"},
		{"order 9, deliver, wait 30m, ship", "expired", "confirmed, expired, DEAD e2, DEAD e4"},

		// Payments under way.
		{"order 9, pend a, wait 700h, pay a 9, wait 900h", "paid", "confirmed, payment.pending, paid"},
		{"order 9, pend a, wait 720h", "awaiting_payment", "confirmed, payment.pending"},
		{"order 9, pend a, wait 700h, pend b, fail a, wait 21h", "expired", "confirmed, payment.pending, payment.pending, failed a, expired"},
		{"order 9, pend a, pend b, wait 1h, fail a, wait 1h", "awaiting_payment", "confirmed, payment.pending, payment.pending, failed a"},
		{"order 9, pend a, wait 1h, fail a, wait 0s", "expired", "confirmed, payment.pending, failed a, expired"},
		{"order 9, pend a, wait 20m, fail a, wait 9m, pay b 9", "paid", "confirmed, payment.pending, failed a, paid"},
		{"order 9, pend a, wait 29m, fail a, wait 1m", "expired", "confirmed, payment.pending, failed a, expired"},
		{"order 9, pend a, wait 29m, pay a 4, wait 29m, amend x 4", "paid", "confirmed, payment.pending, amended, paid"},
		{"order 9, wait 29m, release z, pay a 4, wait 29m, amend x 4", "paid", "confirmed, amended, paid"},
		{"order 9, wait 29m, pay a 4, fail b, wait 1m", "expired", "confirmed, failed b, expired, request a 4 order_expired"},
		{
			"order 9, pend a, wait 30m, wait 719h50m, release a, pend b, wait 20m, release b, wait 10m", "expired",
			"confirmed, payment.pending, payment.pending, expired",
		},
		{"order 9, pend a, fail a, wait 29m", "awaiting_payment", "confirmed, payment.pending, failed a"},
		{"order 9, fail a, pend a, release b, pend b, wait 30m", "expired", "confirmed, failed a, expired"},
		{"order 9, pend a, wait 1h, release a, wait 30m", "expired", "confirmed, payment.pending, expired"},
		{"order 9, pend a, wait 1h, pay a 4, fail b, wait 29m, amend x 4", "paid", "confirmed, payment.pending, failed b, amended, paid"},
		{"order 9, pend a, wait 1h, pay a 4, wait 30m", "expired", "confirmed, payment.pending, expired, request a 4 order_expired"},
		{"order 9, pend a, cancel, pay a 9", "cancelled", "confirmed, payment.pending, cancelled, request a 9 order_cancelled"},
		{"pend a, release b, wait 72h", "awaiting_order", ""},

		// Further captures.
		{"order 9, pay a 4, more c a 7, refund r a 11", "refunded", "confirmed, paid, request a 2 overpaid, refund r a 11, refunded"},
		{"order 9, more c a 5, more c a 5, pay a 4", "paid", "confirmed, paid"},
		{"more c a 5, wait 72h", "awaiting_order", "request a 5 order_never_came"},

		// Captures that fail after they were counted.
		{"order 9, pay a 9, payment.reversed c a 9, pay b 9, pay d 9", "paid", "confirmed, paid, payment.reversed, request d 9 already_paid"},
		{"order 9, pay a 9, payment.reversed c a 9, cancel", "cancelled", "confirmed, paid, payment.reversed, cancelled"},
		{"order 9, payment.reversed c a 5, pay a 4, more c a 5, cancel", "cancelled", "confirmed, paid, payment.reversed, cancelled, request a 4 order_cancelled"},
		{"order 9, pay a 9, payment.restored d a 9, payment.reversed c a 9", "paid", "confirmed, paid, payment.reversed, payment.restored"},
		{"pay a 9, pay b 9, payment.reversed c a 9, order 9", "paid", "confirmed, paid, payment.reversed"},
		{"order 9, pay a 4, payment.reversed c a 4, pay b 5", "awaiting_payment", "confirmed, payment.reversed"},
		{
			"order 9, pay a 9, payment.reversed c a 9, pay b 9, payment.restored d a 9", "paid",
			"confirmed, paid, payment.reversed, payment.restored, request a 9 already_paid",
		},
		{"order 9, pay a 9, payment.reversed c a 10, payment.restored d a 1, wait 72h", "paid", "confirmed, paid, DEAD e3, DEAD e4"},

		// Amendments.
		{"order 100, pay a 60, ship, amend x 60, wait 1h", "shipped", "confirmed, amended, paid, shipped"},
		{"ship, amend x 60, amend x 60, pay a 60, order 100", "shipped", "confirmed, amended, paid, shipped"},
		{"order 100, amend x 0", "paid", "confirmed, amended, paid"},
		{"order 100, pay a 60, amend x 120, pay b 40", "awaiting_payment", "confirmed, amended"},
		{"order 100, pay a 60, amend x 50", "paid", "confirmed, amended, paid, request a 10 overpaid"},
		{"order 100, pay a 70, pay b 30, ship, amend x 60", "shipped", "confirmed, paid, shipped, amended, request b 30 overpaid, request a 10 overpaid"},
		{"order 100, pay a 50, pay b 50, refund r a 40, amend x 60", "paid", "confirmed, paid, refund r a 40, amended"},
		{"order 100, pay a 50, pay b 50, dispute.lost d a 40, amend x 50", "paid", "confirmed, paid, dispute.opened, dispute.lost, amended, request b 10 overpaid"},
		{"order 100, pay a 100, amend x 60, cancel", "cancelled", "confirmed, paid, amended, request a 40 overpaid, cancelled, request a 60 order_cancelled"},
		{"order 100, pay a 100, amend x 101", "paid", "confirmed, paid, DEAD e3"},
		{"order 100, amend x 90, amend x 80", "awaiting_payment", "confirmed, amended, DEAD e3"},
		{"order 100, cancel, amend x 0", "cancelled", "confirmed, cancelled"},

		// Disputes.
		{"order 9, pay a 9, dispute.opened d a 9, dispute.lost d a 9, cancel", "cancelled", "confirmed, paid, dispute.opened, dispute.lost, cancelled"},
		{"cancel, dispute.lost d a 4, pay a 9, order 9, dispute.opened d a 4", "cancelled", "confirmed, paid, dispute.opened, dispute.lost, cancelled, request a 5 order_cancelled"},
		{"order 9, pay a 9, dispute.won d a 9, dispute.lost d a 9, cancel", "cancelled", "confirmed, paid, dispute.opened, dispute.won, cancelled, request a 9 order_cancelled"},
		{"order 9, pay a 9, dispute.opened d a 9, cancel, dispute.won d a 9", "cancelled", "confirmed, paid, dispute.opened, cancelled, dispute.won, request a 9 dispute_won"},
		{"order 9, pay a 9, dispute.opened d a 9, cancel, refund r a 9, dispute.won d a 9", "cancelled", "confirmed, paid, dispute.opened, cancelled, refund r a 9, dispute.won"},
		{
			"order 100, pay a 150, dispute.lost d a 50, cancel", "cancelled",
			"confirmed, paid, request a 50 overpaid, dispute.opened, dispute.lost, cancelled, request a 100 order_cancelled",
		},
		{"order 9, pay a 9, dispute.lost d a max, dispute.lost e a max, cancel", "cancelled", "confirmed, paid, dispute.opened, dispute.lost, dispute.opened, dispute.lost, cancelled"},
		{"order 9, cancel, dispute.lost d a 4, pay a 9", "cancelled", "confirmed, cancelled, request a 5 order_cancelled, dispute.opened, dispute.lost"},
		{"pay a 9, wait 1h, dispute.lost d a 9, wait 71h", "awaiting_order", "dispute.opened, dispute.lost"},
		{"order 9, cancel, dispute.won d a 9, dispute.opened d a 9, pay a 9", "cancelled", "confirmed, cancelled, dispute.opened, dispute.won, request a 9 dispute_won"},

		// Refunds that do not count.
		{"order 9, pay a 9, refund.pending r a 9, refund.failed r a 9, cancel", "cancelled", "confirmed, paid, refund.pending, refund.failed, cancelled, request a 9 order_cancelled"},
		{"order 9, pay a 9, refund.failed r a 9, refund.pending r a 9, refund r a 9", "refunded", "confirmed, paid, refund.failed, refund r a 9, refunded"},
		{"order 9, pay a 9, refund r a 4, refund.failed r a 4, refund.pending r a 4", "paid", "confirmed, paid, refund r a 4"},
		{"order 9, pay a 9, refund.completed s a 4, refund.reversed r a 4, refund r a 4", "paid", "confirmed, paid, refund r a 4, refund.reversed, refund.completed"},
		{"order 9, pay a 9, refund.reversed r a 4, refund.pending s b 1, wait 72h", "paid", "confirmed, paid, DEAD e3"},

		// Refunds that are pending when money is given up.
		{"order 9, pay a 9, refund.pending r a 2, cancel, refund r a 2", "cancelled", "confirmed, paid, refund.pending, cancelled, request a 7 order_cancelled, refund r a 2"},
		{"order 9, pay a 9, refund.pending r a 9, cancel, refund.failed r a 9", "cancelled", "confirmed, paid, refund.pending, cancelled, refund.failed, request a 9 refund_failed"},
		{"order 9, pay a 9, refund.pending r a 9, cancel, refund r a 5", "cancelled", "confirmed, paid, refund.pending, cancelled, refund r a 5, request a 4 refund_failed"},
		{"order 9, pay a 4, refund.pending r a 1, wait 30m", "expired", "confirmed, refund.pending, expired, request a 3 order_expired"},
		{"order 9, pay a 5, pay b 4, refund.pending r a 3, amend x 6", "paid", "confirmed, paid, refund.pending, amended"},
		{
			"order 9, pay a 9, refund.pending r a 2, cancel, refund.pending s a 7, refund.failed r a 2, refund.failed s a 7", "cancelled",
			"confirmed, paid, refund.pending, cancelled, request a 7 order_cancelled, refund.pending, refund.failed, request a 2 refund_failed, refund.failed",
		},
		{
			"order 6, pay a 9, refund.pending r a 3, cancel", "cancelled",
			"confirmed, paid, request a 3 overpaid, refund.pending, cancelled, request a 6 order_cancelled",
		},
		{
			"order 9, pay a 9, refund.pending r a 9, cancel, refund s a 5, refund.failed r a 9", "cancelled",
			"confirmed, paid, refund.pending, cancelled, refund s a 5, refund.failed, request a 4 refund_failed",
		},
		{
			"order 9, pay a 9, refund.pending r a 9, cancel, dispute.lost d a 9, refund.failed r a 9", "cancelled",
			"confirmed, paid, refund.pending, cancelled, dispute.opened, dispute.lost, refund.failed",
		},
		{
			"order 9, pay a 9, dispute.opened d a 9, cancel, refund.pending r a 2, dispute.won d a 9", "cancelled",
			"confirmed, paid, dispute.opened, cancelled, refund.pending, dispute.won, request a 7 dispute_won",
		},
		{
			"order 9, pay a 9, refund r a 2, refund.reversed r a 2, refund.pending s a 2, cancel", "cancelled",
			"confirmed, paid, refund r a 2, refund.reversed, refund.pending, cancelled, request a 7 order_cancelled",
		},

		// Early events.
		{"deliver, ship, refund r a 1, pay a 9", "awaiting_order", ""},
		{"deliver, ship, refund r a 1, pay a 9, order 9", "delivered", "confirmed, paid, refund r a 1, shipped, delivered"},
		{"cancel, refund r a 1, pay a 9, order 9", "cancelled", "confirmed, paid, refund r a 1, cancelled, request a 8 order_cancelled"},
		{"order 9, fail a, refund r a 9, pay a 9", "refunded", "confirmed, failed a, paid, refund r a 9, refunded"},
		{"pay a 9, fail a, order 9", "paid", "confirmed, paid"},
		{"pay a 9, pay z 0, wait 71h", "awaiting_order", ""},
		{"pay a 9, pay z 0, refund r a 2, fail a, ship, wait 72h", "awaiting_order", "request a 9 order_never_came, refund r a 2, DEAD e5"},
		{"refund r a 2, wait 1h, pay a 9, wait 72h", "awaiting_order", "request a 9 order_never_came, DEAD e1"},
		{"pay a 9, wait 72h, order 9, pay a 9, pay b 9", "paid", "request a 9 order_never_came, confirmed, paid"},
		{"pay a 9, wait 72h, order 9, cancel", "cancelled", "request a 9 order_never_came, confirmed, cancelled"},
		{"order 9, pay a 9, refund r b 1, wait 72h", "paid", "confirmed, paid, DEAD e3"},

		// Facts under new ids.
		{"pay a 9, pay a 9 eur, order 9, order 9, refund r a 1, refund r a 1, ship, ship", "shipped", "confirmed, paid, refund r a 1, shipped"},
		{"order 9, order 8, order 9 USD, pay a 4, pay a 5", "awaiting_payment", "confirmed, DEAD e2, DEAD e3, DEAD e5"},
		{"order 9, pay a 4, pay b 4, refund r a 1, refund r a 2, refund r b 1", "awaiting_payment", "confirmed, refund r a 1, DEAD e5, DEAD e6"},
		{"pay a 4, pay a 5, wait 72h", "awaiting_order", "request a 4 order_never_came, DEAD e2"},
	} {
		t.Run(c.steps, func(t *testing.T) {
			k, steps := consumertest.New(t, build), script(c.steps)
			play(k, steps)
			s := streams(k, steps)
			if got := told(s); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
			if o, err := on(k.Store()).ByID(t.Context(), orderID); err != nil || o.State != c.state {
				t.Errorf("the order is %+v, %v; want it %s", o, err, c.state)
			}
			for i := range s.Events {
				s.Events[i].Currency = strings.ToUpper(s.Events[i].Currency)
			}
			if err := traffic.Audit(s, false).Err(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestNotificationsAsReadersGetThem(t *testing.T) {
	build, _ := forKit(t, order.Config{PublicURL: "https://shop.example/"})
	k := consumertest.New(t, build)
	play(k, script("pay a max, order 0, refund r a 1, fail b"))
	list := streams(k, nil).Notifications
	want := []string{
		`"order.confirmed",#,"seq":1,"cause":"e2","amount":0,"currency":"EUR"`,
		`"order.paid",#,"seq":2,"cause":"e2"`,
		`"refund.requested",#,"seq":3,"cause":"e1","payment_id":"a","amount":9223372036854775807,"currency":"EUR","reason":"already_paid"`,
		`"payment.refunded",#,"seq":4,"cause":"e3","payment_id":"a","refund_id":"r","amount":1,"currency":"EUR"`,
		`"payment.failed",#,"seq":5,"cause":"e4","payment_id":"b"`,
	}
	if len(list) != len(want) || len(list[0].Ref) != 12 {
		t.Fatalf("got %+v", list)
	}
	for i, msg := range k.Emits() {
		middle := strings.Replace(want[i], "#", `"order_id":"A-1","ref":"`+list[0].Ref+`"`, 1)
		if want := fmt.Sprintf(`{"id":"%s","type":%s,"link":"https://shop.example/r/%s"}`, list[i].ID, middle, list[0].Ref); string(msg.Data) != want {
			t.Errorf("\n got %s\nwant %s", msg.Data, want)
		}
	}
}

func TestNotificationsOfAPaymentsLife(t *testing.T) {
	build, _ := forKit(t, order.Config{})
	k := consumertest.New(t, build)
	play(k, script("order 9, pend a, amend x 8, pay a 8, refund.pending r a 1, dispute.opened d a 2"))
	var got []string
	for _, msg := range k.Emits()[1:] {
		_, rest, _ := strings.Cut(string(msg.Data), `"cause":`)
		got = append(got, msg.Subject+" "+rest)
	}
	if want := []string{
		`notifications.payment.pending "e2","payment_id":"a"}`,
		`notifications.order.amended "e3","amendment_id":"x","amount":8,"currency":"EUR"}`,
		`notifications.order.paid "e4"}`,
		`notifications.refund.pending "e5","payment_id":"a","refund_id":"r","amount":1,"currency":"EUR"}`,
		`notifications.dispute.opened "e6","payment_id":"a","dispute_id":"d","amount":2,"currency":"EUR"}`,
	}; !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestEventsThatDoNotFitTheirPayment(t *testing.T) {
	build, _ := forKit(t, order.Config{})
	k := consumertest.New(t, build)
	play(k, script("order max, pay a 1, pay b 1, more c a max, more d a 1 USD, dispute.opened x a 1, dispute.won x b 1"))
	if got := told(streams(k, nil)); got != "confirmed, dispute.opened, DEAD e4, DEAD e5, DEAD e7" {
		t.Error(got)
	}
	k = consumertest.New(t, build)
	play(k, script("order 9, pay a 9, pay b 0, refund.pending r a 9, cancel, refund.failed r b 9"))
	if got := told(streams(k, nil)); got != "confirmed, paid, refund.pending, cancelled, DEAD e6" {
		t.Error(got)
	}
}

func TestAnIDStandsForTheValuesOfItsEvent(t *testing.T) {
	build, _ := forKit(t, order.Config{})
	k := consumertest.New(t, build)
	for _, c := range []struct {
		event string
		want  consumer.Outcome
	}{
		{`{"id":7,"type":"order.created","order_id":1,"amount":5,"currency":"EUR"}`, consumer.Done},
		{`{ "currency":"eur", "amount":5, "order_id":"1", "type":"order.created", "id":"7", "try":2 }`, consumer.Duplicate},
		{`{"id":7,"type":"order.created","order_id":1,"amount":6,"currency":"EUR"}`, consumer.Dead},
		{`{"id":7,"type":"order.cancelled","order_id":1}`, consumer.Dead},
		{`{"id":7,"type":"order.cancelled","order_id":2}`, consumer.Done},
	} {
		if got := k.Deliver([]byte(c.event)); got.Outcome != c.want {
			t.Errorf("%s: %s (%v), want %s", c.event, got.Outcome, got.Err, c.want)
		}
	}
}

func TestARedriveKeepsItsCause(t *testing.T) {
	build, _ := forKit(t, order.Config{})
	k := consumertest.New(t, build)
	play(k, script("ship, wait 72h, order 0"))
	k.Redrive(k.DeadLetters()[0])
	if s := streams(k, nil); told(s) != "confirmed, paid, shipped" || s.Notifications[2].Cause != "e1" {
		t.Errorf("got %+v", s.Notifications)
	}
}

func TestReferencesOutliveARotation(t *testing.T) {
	first, second := []byte("the first secret of our own"), []byte("the second secret of our own")
	build, on := forKit(t, order.Config{})
	k := consumertest.New(t, build)
	steps := script("order 9, pay a 9")
	k.Deliver(steps[0])
	before, err := on(k.Store()).Find(t.Context(), orderID)
	if err != nil {
		t.Fatal(err)
	}

	build, on = forKit(t, order.Config{Secrets: [][]byte{first, second}})
	k.Deploy(build)
	k.Deliver(steps[1])
	k.Deliver(&order.Event{ID: "e", Type: order.Created, OrderID: "B", Currency: "EUR"})
	orders, list := on(k.Store()), streams(k, nil).Notifications
	if list[1].Ref != before.Data.Ref {
		t.Errorf("the reference changed from %s to %s", before.Data.Ref, list[1].Ref)
	}
	for _, n := range list {
		if o, err := orders.Find(t.Context(), n.Ref); err != nil || o.ID != n.OrderID {
			t.Errorf("%s leads to %+v, %v", n.Ref, o, err)
		}
	}

	resealed, err := orders.Seal(uint64(before.Number))
	if err != nil {
		t.Fatal(err)
	}
	for _, ref := range []string{resealed, orderID, "", "000000000000"} {
		if o, err := orders.ByRef(t.Context(), ref); !errors.Is(err, idem.ErrNotFound) {
			t.Errorf("%q is no reference of an order, but leads to %+v, %v", ref, o, err)
		}
	}
}

func TestBadConfigs(t *testing.T) {
	for want, cfg := range map[string]order.Config{
		"public URL": {PublicURL: "shop.example"},
		"namespace":  {Namespace: "a.b"},
		"PayWithin":  {PayWithin: -1},
		"secrets":    {Secrets: [][]byte{[]byte("short")}},
	} {
		if _, _, err := order.ForKit(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}
