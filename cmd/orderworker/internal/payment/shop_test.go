package payment

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/internal/testing/webhooktest"
	"github.com/onceflow/onceflow/webhook"
)

// shop is the whole way from a provider's POST to a notification, on real servers.
type shop struct {
	*rig.Rig
	url            string
	orders         *order.Service
	payer, orderer *rig.Worker
	deliveries     atomic.Int64
}

func newShop(t *testing.T, parkFor time.Duration) *shop {
	t.Parallel()
	s := &shop{Rig: rig.New(t)}
	s.OK(order.Namespace("").EnsureStreams(t.Context(), s.JS, 1))
	s.OK(EnsureStream(t.Context(), s.JS, "", 1))
	s.orders = rig.Must(order.Open(t.Context(), s.Store, order.Config{ParkFor: parkFor}))(t)
	s.orderer = s.Start(s.orders.Consumer(s.JS, consumer.Config{Logger: rig.Logger(t)}))
	s.payer = s.Start(NewConsumer(s.JS, s.Store, Config{Orders: s.orders}, s.Config()))
	s.orderer.AwaitReady()
	s.payer.AwaitReady()

	mux, key := http.NewServeMux(), webhooktest.ProviderKey().PEM()
	for _, p := range []webhook.Provider{
		rig.Must(webhook.Stripe(webhook.StripeConfig{Secrets: []string{webhooktest.StripeSecret}}))(t),
		rig.Must(webhook.Alipay(webhook.AlipayConfig{AppIDs: []string{webhooktest.App}, PublicKeys: []string{key}}))(t),
		rig.Must(webhook.WeChatPay(webhook.WeChatPayConfig{
			MerchantID: webhooktest.Merchant, APIv3Keys: []string{webhooktest.APIv3Key}, PublicKeys: map[string]string{webhooktest.KeyID: key},
		}))(t),
	} {
		cfg := webhook.Config{Subject: Subject("", p.Name), PublishTimeout: testenv.Patience}
		mux.Handle("/"+p.Name, rig.Must(webhook.New(s.JS, Label(p), cfg))(t))
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *shop) post(provider string, r webhooktest.Request) {
	if status, body := r.Post(s.T, s.url+"/"+provider); status != http.StatusOK {
		s.T.Errorf("%s was answered %d: %s", provider, status, body)
	}
}

func (s *shop) newID() string { return fmt.Sprint("delivery-", s.deliveries.Add(1)) }

// A move is something that happens to an order. In its text, ORDER stands for the
// order's id, which also makes its payments' ids unique.
type move func(s *shop, orderID string)

func fill(text, orderID string) string { return strings.ReplaceAll(text, "ORDER", orderID) }

// stripe reports an object under a new event id. envelope has more fields of the event.
func stripe(eventType, object string, envelope ...string) move {
	return func(s *shop, id string) {
		fields := cmp.Or(strings.Join(envelope, ","), `"api_version":"2025-09-30.clover"`)
		event := fmt.Sprintf(`{"id":%q,%s,"type":%q,"data":{"object":{%s}}}`, s.newID(), fields, eventType, fill(object, id))
		s.post("stripe", webhooktest.Stripe(webhooktest.StripeSecret, event, time.Now()))
	}
}

func wechat(eventType, resource string) move {
	return func(s *shop, id string) {
		resource := fmt.Sprintf(`{"mchid":%q,"out_trade_no":%q,%s}`, webhooktest.Merchant, id, fill(resource, id))
		s.post("wechatpay", webhooktest.ProviderKey().WeChatPay(webhooktest.KeyID, webhooktest.APIv3Key, s.newID(), eventType, resource, time.Now()))
	}
}

func alipay(status string, more map[string]string) move {
	return func(s *shop, id string) {
		fields := map[string]string{
			"app_id": webhooktest.App, "notify_id": s.newID(), "charset": "GBK", "subject": "\xb6\xa9\xb5\xa5",
			"trade_no": "trade-" + id, "out_trade_no": id, "trade_status": status, "total_amount": "19.99",
		}
		maps.Copy(fields, more)
		s.post("alipay", webhooktest.ProviderKey().Alipay(fields))
	}
}

// event publishes one of the shop's own events, once all before it has had its effect.
func event(e order.Event) move {
	return func(s *shop, id string) {
		s.settle()
		e := e
		e.ID, e.OrderID = s.newID(), id
		rig.Must(s.JS.Publish(s.T.Context(), "orders.test", e.AppendJSON(nil)))(s.T)
	}
}

func created(amount int64, currency string) move {
	return event(order.Event{Type: order.Created, Amount: amount, Currency: currency})
}

func (s *shop) play(orderID string, moves ...move) {
	for _, m := range moves {
		m(s, orderID)
	}
}

// settle waits until every callback and event so far has had its effect, or is parked.
func (s *shop) settle() {
	ctx, cancel := context.WithTimeout(s.T.Context(), testenv.Patience)
	defer cancel()
	settle := func(name string, w *rig.Worker) {
		s.OK(w.WaitCaughtUp(ctx))
		testenv.Eventually(s.T, "the outbox of "+name, func() bool {
			parcels, _, err := s.Backend().Parcels(ctx, name, store.ParcelID{}, 1)
			return err == nil && len(parcels) == 0
		})
	}
	settle("payments", s.payer)
	for _, msg := range s.Messages("WEBHOOKS") {
		var m consumer.Msg[report]
		if (Settings{}).decode(msg.Data, &m.Data) != nil {
			continue
		}
		testenv.Eventually(s.T, key(&m)+" to stop waiting for another callback", func() bool {
			p, err := fsm.Get[payment](ctx, s.Store, consumer.Config{Name: "payments"}, key(&m))
			return errors.Is(err, idem.ErrNotFound) ||
				err == nil && p.Data.Pricing != priceInDoubt && !slices.ContainsFunc(p.Data.Refunds.Totals, func(t total) bool { return t.Waiting })
		})
	}
	settle("payments", s.payer)
	settle("orders", s.orderer)
}

// told returns the payment events of each order, without "payment.".
func (s *shop) told() map[string][]string {
	told := map[string][]string{}
	for _, msg := range s.Messages("ORDERS") {
		if e := rig.Must(order.ParseEvent(msg.Data))(s.T); e.PaymentID != "" {
			line := fmt.Sprintln(strings.TrimPrefix(e.Type, "payment."), e.PaymentID, e.RefundID, e.Amount, e.Currency)
			line = strings.ReplaceAll(strings.Join(strings.Fields(line), " "), e.OrderID, "ORDER")
			if e.Type == order.PaymentFailed || e.Type == order.PaymentPending {
				line = strings.TrimSuffix(line, " 0")
			}
			told[e.OrderID] = append(told[e.OrderID], line)
		}
	}
	return told
}

func (s *shop) notified(orderID, notificationType string) (amounts []int64) {
	for _, msg := range s.Messages("NOTIFICATIONS") {
		var n order.Notification
		if s.OK(json.Unmarshal(msg.Data, &n)); n.OrderID == orderID && n.Type == notificationType {
			amounts = append(amounts, n.Amount)
		}
	}
	return amounts
}

// letters returns the errors of a consumer's dead letters.
func (s *shop) letters(name string) (errors []string) {
	own := rig.Must(ownstream.Open(s.T.Context(), broker.New(s.JS), name))(s.T)
	for letter, err := range own.Letters(s.T.Context()) {
		s.OK(err)
		errors = append(errors, letter.Error)
	}
	return errors
}

// wantLetters checks that the payment machine has a dead letter for each text and
// no other, and that the order machine has none.
func (s *shop) wantLetters(texts ...string) {
	s.T.Helper()
	var got []string
	testenv.Eventually(s.T, "the dead letters", func() bool { // some come by way of a timer
		got = s.letters("payments")
		return len(got) >= len(texts)
	})
	for _, text := range texts {
		i := slices.IndexFunc(got, func(letter string) bool { return strings.Contains(letter, text) })
		if i < 0 {
			s.T.Errorf("no dead letter says %q", text)
			continue
		}
		got = slices.Delete(got, i, i+1)
	}
	if got = append(got, s.letters("orders")...); len(got) > 0 {
		s.T.Errorf("unexpected dead letters: %q", got)
	}
}

// permutations returns every order of the moves.
func permutations(moves []move) (all [][]move) {
	if len(moves) <= 1 {
		return [][]move{moves}
	}
	for i, first := range moves {
		for _, rest := range permutations(slices.Concat(moves[:i], moves[i+1:])) {
			all = append(all, append([]move{first}, rest...))
		}
	}
	return all
}
