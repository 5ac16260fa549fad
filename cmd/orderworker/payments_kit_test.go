package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/payment"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/webhooktest"
	"github.com/onceflow/onceflow/webhook"
)

// This file plays callbacks through the providers' verifiers, the payment machine and the
// order machine, with no server.

// post is a body before it is signed. The route "order" is a plain event.
type post struct{ route, body string }

// story is what happens to the orders of one shop. Its ids all contain tag.
type story struct {
	tag string
	env map[string]string
	// Each phase is sent at once, and is followed by both deadlines.
	phases [][]post
	want   outcome
	// told are notifications that the orders must get, as "TYPE" or "TYPE AMOUNT".
	told []string
	// letter is what a dead letter must say.
	letter string
}

type outcome struct {
	orders        map[string]*standing // nil for an order that must not exist
	dead, refused int
}

// standing is an order's state, and the sums that were notified as requested back and refunded.
type standing struct {
	State               string
	Requested, Refunded int64
}

const (
	deadline     = time.Minute // both --pay-within and --park-for
	caseMerchant = "1000000001"
	caseApp      = "2000000000000001"
)

// counter is the two machines of a shop, and the providers that its environment sets up.
type counter struct {
	t                *testing.T
	providers        map[string]webhook.Provider
	payments, orders *consumertest.Kit
	service          *order.Service
	passedOn         int
	ignored          map[string]int
}

// caseSettings sets up every provider but PayPal, which needs a server for its certificate.
func caseSettings(env map[string]string) map[string]string {
	key := webhooktest.ProviderKey()
	all := map[string]string{
		"ONCEFLOW_STRIPE_SECRET": webhooktest.StripeSecret, "ONCEFLOW_STRIPE_ACCOUNTS": "acct_seller",
		"ONCEFLOW_ADYEN_HMAC_KEY":  webhooktest.AdyenKey,
		"ONCEFLOW_WECHATPAY_MCHID": caseMerchant, "ONCEFLOW_WECHATPAY_APIV3_KEY": webhooktest.APIv3Key,
		"ONCEFLOW_WECHATPAY_PUBLIC_KEY": key.PEM(), "ONCEFLOW_WECHATPAY_PUBLIC_KEY_ID": webhooktest.KeyID,
		"ONCEFLOW_ALIPAY_APP_ID": caseApp, "ONCEFLOW_ALIPAY_PUBLIC_KEY": key.PEM(),
	}
	maps.Copy(all, env)
	return all
}

func newCounter(t *testing.T, env map[string]string) *counter {
	all := caseSettings(env)
	open := rig.Must(openProviders(func(name string) (string, bool) { return all[name], all[name] != "" }))(t)

	c := &counter{t: t, providers: map[string]webhook.Provider{}, ignored: map[string]int{}}
	for _, p := range open.providers {
		c.providers[p.Name] = payment.Label(p)
	}
	c.orders = consumertest.New(t, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		c.service = rig.Must(order.WithSecret(s, order.Config{PayWithin: deadline, ParkFor: deadline}, []byte("the store's own secret")))(t)
		return c.service.Consumer(js, consumer.Config{})
	})
	c.payments = consumertest.New(t, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		cfg := open.paymentConfig(c.service, nil)
		cfg.Ignored = func(provider, reason, _ string) { c.ignored[provider+" "+reason]++ }
		return payment.NewConsumer(js, s, cfg, consumer.Config{})
	})
	return c
}

func (p post) sign(t *testing.T, now time.Time) webhooktest.Request {
	switch key := webhooktest.ProviderKey(); p.route {
	case "stripe":
		return webhooktest.Stripe(webhooktest.StripeSecret, p.body, now)
	case "adyen":
		return webhooktest.Adyen(webhooktest.AdyenKey, p.body)
	case "paypal":
		return key.PayPal(webhooktest.PayPalWebhook, p.body, now)
	case "alipay":
		return key.Alipay(parse[map[string]string](t, p.body))
	default:
		n := parse[struct {
			ID       string
			Type     string `json:"event_type"`
			Resource json.RawMessage
		}](t, p.body)
		return key.WeChatPay(webhooktest.KeyID, webhooktest.APIv3Key, n.ID, n.Type, string(n.Resource), now)
	}
}

// verify signs a post, and returns it as the stream would have it.
func (c *counter) verify(p post) (_ webhook.Callback, refused bool) {
	if p.route == "order" {
		return webhook.Callback{Data: []byte(p.body)}, false
	}
	if p.route == "paypal" && c.providers["paypal"].Verify == nil {
		server := webhooktest.NewPayPalServer(c.t)
		cfg := webhook.PayPalConfig{WebhookIDs: []string{webhooktest.PayPalWebhook}, Transport: server.Transport, Roots: server.Roots}
		c.providers["paypal"] = payment.Label(rig.Must(webhook.PayPal(cfg))(c.t))
	}
	now := time.Now()
	r := p.sign(c.t, now)
	callback, err := c.providers[p.route].Verify(c.t.Context(), webhook.Request{Header: r.Header, Body: []byte(r.Body), Now: now})
	return callback, err != nil
}

func parse[V any](t *testing.T, text string) (v V) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return v
}

func (c *counter) deliver(callback webhook.Callback) {
	if callback.ID == "" {
		c.orders.Deliver(callback.Data)
	} else {
		c.payments.Deliver(consumertest.Message{ID: callback.ID, Data: callback.Data})
	}
}

// send verifies and delivers posts in turn.
func (c *counter) send(posts ...post) {
	for _, p := range posts {
		callback, refused := c.verify(p)
		if refused {
			c.t.Fatalf("%s is refused", p.body)
		}
		c.deliver(callback)
		c.wait(0)
	}
}

// wait lets time pass, and gives the orders the events of their payments.
func (c *counter) wait(d time.Duration) {
	c.payments.Advance(d)
	emits := c.payments.Emits()
	for _, msg := range emits[c.passedOn:] {
		c.orders.Deliver(msg)
	}
	c.passedOn = len(emits)
	c.orders.Advance(d)
}

func (c *counter) passDeadlines() {
	c.wait(deadline / 10)
	c.wait(deadline)
}

// notified returns each order's notifications.
func (c *counter) notified() map[string][]order.Notification {
	byOrder := map[string][]order.Notification{}
	for _, msg := range c.orders.Emits() {
		n := parse[order.Notification](c.t, string(msg.Data))
		byOrder[n.OrderID] = append(byOrder[n.OrderID], n)
	}
	return byOrder
}

// everyOrder is the number of orders of five posts. Outside the long tests, most stories get fewOrders.
const everyOrder, fewOrders = 120, 2

// orderings returns at most mostOrders orders in which to send n posts, each of them twice: the
// repeats follow at once, or come after all the posts and the other way round.
func orderings(n, mostOrders int) (all [][]int) {
	random, seen, count := rand.New(rand.NewPCG(1, 1)), map[string]bool{}, 1
	for i := range n {
		count = min(count*(i+1), mostOrders)
	}
	for len(all) < max(count, 2) {
		first := random.Perm(n)
		if name := fmt.Sprint(first); !seen[name] || count == 1 {
			seen[name] = true
			twice := slices.Concat(first, first)
			slices.Reverse(twice[n:])
			if len(all)%2 == 1 {
				for i := range twice {
					twice[i] = first[i/2]
				}
			}
			all = append(all, twice)
		}
	}
	return all
}

// play tells a story in every order of each phase, side by side under tags of their own.
func play(t *testing.T, s story, mostOrders int) {
	t.Parallel()
	c, runs, refused := newCounter(t, s.env), 0, 0
	for _, phase := range s.phases {
		runs = max(runs, len(orderings(len(phase), mostOrders)))
	}
	tagOf := func(run int) string { return fmt.Sprintf("%s%03d", s.tag, run) }
	history := make([][][]int, runs)
	for _, phase := range s.phases {
		var callbacks []webhook.Callback
		for _, p := range phase {
			if callback, isRefused := c.verify(p); isRefused {
				refused++
			} else {
				callbacks = append(callbacks, callback)
			}
		}
		orders := orderings(len(callbacks), mostOrders)
		for turn := range 2 * len(callbacks) {
			for run := range runs {
				callback := callbacks[orders[run%len(orders)][turn]]
				callback.ID = strings.ReplaceAll(callback.ID, s.tag, tagOf(run))
				callback.Data = bytes.ReplaceAll(callback.Data, []byte(s.tag), []byte(tagOf(run)))
				c.deliver(callback)
			}
			c.wait(0)
		}
		for run := range runs {
			history[run] = append(history[run], orders[run%len(orders)])
		}
		c.passDeadlines()
	}

	if refused != s.want.refused {
		t.Errorf("%d posts were refused, want %d", refused, s.want.refused)
	}
	if letters := c.orders.DeadLetters(); len(letters) > 0 || c.payments.Unsettled()+c.orders.Unsettled() > 0 {
		t.Fatalf("messages are unsettled, or the orders have dead letters: %.300v", letters)
	}
	notified := c.notified()
	for run := range runs {
		if err := c.check(s, notified, tagOf(run)); err != nil {
			t.Fatalf("sent in the order %v: %v", history[run], err)
		}
	}
}

func (c *counter) check(s story, notified map[string][]order.Notification, tag string) error {
	var letters, told []string
	for _, l := range c.payments.DeadLetters() {
		if strings.Contains(l.Key+string(l.Data), tag) {
			letters = append(letters, l.Error)
		}
	}
	if len(letters) != s.want.dead || !strings.Contains(strings.Join(letters, "\n"), s.letter) {
		return fmt.Errorf("the dead letters are %q, want %d with %q", letters, s.want.dead, s.letter)
	}
	for id, want := range s.want.orders {
		id = strings.ReplaceAll(id, s.tag, tag)
		var got *standing
		if o, err := c.service.ByID(c.t.Context(), id); err == nil {
			got = &standing{State: o.State + parkedNote(o.Parked)}
		}
		for _, n := range notified[id] {
			told = append(told, n.Type, fmt.Sprint(n.Type, " ", n.Amount))
			switch n.Type {
			case order.RefundRequested:
				got.Requested += n.Amount
			case order.PaymentRefunded:
				got.Refunded += n.Amount
			}
		}
		if none := new(standing); *cmp.Or(got, none) != *cmp.Or(want, none) {
			return fmt.Errorf("order %s is %+v, want %+v; it was told %q", id, got, want, told)
		}
	}
	for _, want := range s.told {
		if !slices.Contains(told, want) {
			return fmt.Errorf("no notification is %q among %q", want, told)
		}
	}
	return nil
}

func parkedNote(parked []fsm.Parked) string {
	if len(parked) == 0 {
		return ""
	}
	return fmt.Sprint(" with parked ", parked)
}
