package statuspage

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/testing/browser"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

func TestWhatWasReceivedAndWhatIsDueInABrowser(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.OK(order.Namespace("").EnsureStreams(t.Context(), r.JS, 1))
	orders := rig.Must(order.Open(t.Context(), r.Store, order.Config{}))(t)
	r.Start(orders.Consumer(r.JS, r.Config()))
	site := httptest.NewServer(New(orders, Config{Logger: rig.Logger(t)}))
	t.Cleanup(site.Close)
	b := browser.Open(t)

	pay := func(id string, amount int64, currency string) order.Event {
		return order.Event{Type: order.PaymentSucceeded, PaymentID: id, Amount: amount, Currency: currency}
	}
	done := 0
	for _, step := range []struct {
		name, order string
		event       order.Event
		page        string // the heading, and the sums after the total
		due         int64
	}{
		{"unpaid", "A", order.Event{Type: order.Created, Amount: 5000, Currency: "EUR"}, "Awaiting payment", 5000},
		{"failed", "A", order.Event{Type: order.PaymentFailed, PaymentID: "0"}, "Awaiting payment", 5000},
		{"dollars", "A", pay("1", 700, "USD"), "Awaiting payment", 5000},
		{"part", "A", pay("2", 1250, "EUR"), "Partly paid, Received, 12.50 EUR, Still due, 37.50 EUR", 3750},
		{"part refunded", "A", order.Event{Type: order.PaymentRefunded, PaymentID: "2", RefundID: "r", Amount: 50},
			"Partly paid, Received, 12.50 EUR, Refunded, 0.50 EUR, Still due, 37.50 EUR", 3750},
		{"cancelled", "A", order.Event{Type: order.Cancelled}, "Cancelled, Received, 12.50 EUR, To be refunded, 12.00 EUR, Refunded, 0.50 EUR", 0},
		{"another", "B", order.Event{Type: order.Created, Amount: 5000, Currency: "EUR"}, "Awaiting payment", 5000},
		{"overpaid", "B", pay("1", 6000, "EUR"), "Paid, Received, 60.00 EUR, To be refunded, 10.00 EUR", 0},
		{"huge", "B", pay("2", math.MaxInt64, "EUR"),
			"Paid, Received, 92,233,720,368,547,758.07 EUR, To be refunded, 92,233,720,368,547,758.07 EUR", 0},
	} {
		done++
		step.event.ID, step.event.OrderID = fmt.Sprint(done), step.order
		rig.Must(r.JS.Publish(t.Context(), "orders.test", step.event.AppendJSON(nil)))(t)
		r.Await(consumer.Done, done)
		o := rig.Must(orders.ByID(t.Context(), step.order))(t)

		b.Do(chromedp.EmulateViewport(390, 700), chromedp.Navigate(site.URL+Prefix+o.Data.Ref))
		got := b.Text(`[document.querySelector("h1"), ...[...document.querySelectorAll("dt, dd")].slice(2, -2)].map(e => e.innerText).join(", ")`)
		if got != step.page {
			t.Errorf("%s: the page says %q, want %q", step.name, got, step.page)
		}
		b.Screenshot("order " + step.name)

		var data struct {
			Due int64 `json:"due"`
		}
		if r.OK(json.Unmarshal(rig.Must(json.Marshal(viewOf(o)))(t), &data)); data.Due != step.due {
			t.Errorf("%s: JSON has %d due, want %d", step.name, data.Due, step.due)
		}
	}
}

func TestAnOrderThatWasMarkedPaidShowsNoShortfall(t *testing.T) {
	o := new(order.Snapshot)
	o.State, o.Data = order.StatePaid, order.Order{
		Amount: 5000, Currency: "EUR", Payments: []order.Payment{{Succeeded: true, Amount: 1250, Currency: "EUR", Accepted: 1250, Kept: 1250}},
	}
	w := httptest.NewRecorder()
	write(w, httptest.NewRequest(http.MethodGet, "/", nil), http.StatusOK, viewOf(o))
	if page := w.Body.String(); !strings.Contains(page, "50.00 EUR") || strings.Contains(page, "12.50") || strings.Contains(page, "37.50") {
		t.Error(page)
	}
}

func TestThePageFollowsAPaymentsLife(t *testing.T) {
	lost := []order.Dispute{{PaymentID: "p", Amount: 4, Status: order.DisputeLost}}
	for _, c := range []struct {
		state    string
		payment  order.Payment
		disputes []order.Dispute
		want     string // the heading, what is to be refunded and what was
	}{
		{order.StateAwaitingPayment, order.Payment{Pending: true}, nil, "Payment under way 0 0"},
		{order.StateCancelled, order.Payment{Amount: 9, Requested: 5, Withheld: 4}, lost, "Cancelled 5 0"},
		{order.StatePaid, order.Payment{Amount: 9, Accepted: 9, Kept: 9}, lost, "Paid 0 0"},
		{order.StatePaid, order.Payment{Uncollected: 9}, nil, "Payment not collected 0 0"},
		{order.StateRefunded, order.Payment{Amount: 9, Refunded: 9, Reversed: 3}, nil, "Refund delayed 3 6"},
	} {
		o := new(order.Snapshot)
		c.payment.ID, c.payment.Currency = "p", "EUR"
		o.State, o.Data = c.state, order.Order{Amount: 9, Currency: "EUR", Payments: []order.Payment{c.payment}, Disputes: c.disputes}
		if v := viewOf(o); fmt.Sprint(v.Title, " ", v.ToRefund, v.Refunded) != c.want {
			t.Errorf("the page has %q and %+v, want %q", v.Title, v.status, c.want)
		}
	}
}
