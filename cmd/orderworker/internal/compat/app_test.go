package compat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/payment"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// This file is a user's program that lives through every release. What it stores, and
// the names that it stores it under, must stay as they are.

const (
	// lifetime outlasts the default layout of IDs, so nothing in a fixture expires.
	lifetime = 90 * 365 * 24 * time.Hour
	// soon is for what must be pending in a fixture, and due when it is opened.
	soon = 15 * time.Second

	ordered    = "ordered" // the name of the ordered consumer
	maxPayload = 4096
)

// notes is what a release handed out while it wrote a fixture.
type notes struct {
	Due         time.Time           `json:"due"` // by when all that is pending has come due
	Runs        map[string]identity `json:"runs"`
	OutboxID    string              `json:"outbox_id"`
	Reference   string              `json:"reference"`
	Secret      string              `json:"secret"`
	UsedToken   string              `json:"used_token"`
	UnusedToken string              `json:"unused_token"`
	LastID      idgen.ID            `json:"last_id"`
}

// identity is what a handler is told of a message, on every run.
type identity struct {
	Stamp          idgen.ID `json:"stamp"`
	IdempotencyKey string   `json:"idempotency_key"`
}

type event struct {
	ID      string `json:"id"`
	Key     string `json:"key"`
	Type    string `json:"type"`
	Fact    string `json:"fact,omitempty"`
	Cents   int64  `json:"cents,omitempty"`
	Padding string `json:"padding,omitempty"`
}

// large is an event whose dead letter needs two parts.
var large = event{ID: "large", Key: "large", Type: "refuse", Padding: strings.Repeat("0123456789", 37*10)}

type account struct {
	Cents int64 `json:"cents"`
}

type step = fsm.Step[event, account]

// app is four consumers on one store: a machine, the same machine ordered, and the
// order application's two.
type app struct {
	*rig.Rig
	broken  bool // the events "refuse" and "stumble" fail
	orders  *order.Service
	workers []*rig.Worker

	mu   sync.Mutex
	runs map[string][]consumer.Meta // of actions, by message id
}

func newApp(t *testing.T, s *idem.Store) *app {
	r := rig.On(t, s, func(o *server.Options) { o.MaxPayload = maxPayload })
	return &app{Rig: r, runs: map[string][]consumer.Meta{}}
}

func (a *app) start() {
	base := consumer.Config{Retention: lifetime, Logger: rig.Logger(a.T), Backoff: func(int) time.Duration { return soon }}
	shop := order.Config{PayWithin: lifetime, ParkFor: lifetime}
	a.orders = rig.Must(order.Open(a.T.Context(), a.Store, shop))(a.T)

	plain, inOrder := base, base
	plain.Name, plain.Stream, plain.Subjects, plain.Version = rig.Name, "IN", []string{"in.test"}, 3
	plain.Hooks = a.Config().Hooks
	inOrder.Name, inOrder.Stream, inOrder.Subjects = ordered, "IN", []string{"in.ordered"}
	inOrder.Ordered, inOrder.BlockOnFailure = true, true

	a.workers = []*rig.Worker{
		a.Start(a.machine(plain)), a.Start(a.machine(inOrder)),
		a.Start(a.orders.Consumer(a.JS, base)), a.Start(payment.NewConsumer(a.JS, a.Store, payment.Config{Orders: a.orders}, base)),
	}
	for _, w := range a.workers {
		w.AwaitReady()
	}
}

func (a *app) machine(cfg consumer.Config) (*consumer.Consumer, error) {
	fresh := []string{"new"}
	machine := rig.Must(fsm.New(fsm.Config[event, account]{
		Initial:     "new",
		Event:       func(e event) (string, string) { return e.Type, e.Fact },
		Fingerprint: func(e event) []byte { return fmt.Append(nil, e.Cents) },
		ParkFor:     lifetime,
		Transitions: []fsm.Transition[event, account]{
			{Event: "deposit", From: []string{"new", "open"}, Do: a.act},
			{Event: "open", From: fresh, To: "open", Do: a.act},
			{Event: "close", From: []string{"open"}, To: "closed", Do: a.act},
			{Event: "arm", From: fresh, Do: a.act},
			{Event: "ring", From: fresh, To: "rung", Do: a.act},
			{Event: "refuse", From: fresh, Do: a.act},
			{Event: "stumble", From: fresh, Do: a.act},
			{Event: "owe", From: fresh, Do: a.act},
		},
	}))(a.T)
	return consumer.NewKeyed(a.JS, a.Store, cfg, func(m *consumer.Msg[event]) string { return m.Data.Key }, machine.Handle,
		consumer.WithID(func(m *consumer.Msg[event]) string { return m.Data.ID }))
}

// act announces an event on out.KEY, with the balance and the length of its padding.
func (a *app) act(_ context.Context, s *step) error {
	a.mu.Lock()
	a.runs[s.Msg.ID] = append(a.runs[s.Msg.ID], s.Msg.Meta)
	a.mu.Unlock()

	subject := "out." + s.Msg.Key
	switch {
	case s.Event == "refuse" && a.broken:
		return consumer.Permanent(errors.New("refused"))
	case s.Event == "stumble" && a.broken:
		return errors.New("stumbled")
	case s.Event == "arm" && s.Msg.Key == "fired":
		s.Entity.SetTimer("ring", time.Millisecond)
	case s.Event == "arm":
		s.Entity.SetTimer("ring", soon)
	case s.Event == "owe":
		subject = "late.owed" // no stream takes it while a fixture is written
	}
	s.Entity.Data.Cents += s.Msg.Data.Cents
	s.Entity.ExpireAfter(lifetime)
	text := fmt.Append(nil, s.Event, " ", s.Entity.Data.Cents, " ", len(s.Msg.Data.Padding))
	return s.Msg.Emit(subject, text, consumer.WithHeader("Cause", s.Msg.ID))
}

func (a *app) ran(id string) []consumer.Meta {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.runs[id])
}

func (a *app) publishOrdered(e event) {
	a.Publish(&nats.Msg{Subject: "in.ordered", Data: rig.Must(json.Marshal(e))(a.T)})
}

func (a *app) publishOrder(e order.Event) {
	a.Publish(&nats.Msg{Subject: "orders.events", Data: e.AppendJSON(nil)})
}

// publishStripe stores a callback about the order o1, as package webhook would.
func (a *app) publishStripe(id, eventType, object string) {
	const form = `{"provider":"stripe","callback":{"id":%q,"api_version":"2025-09-30.clover","type":%q,"data":{"object":{%s}}}}`
	a.Publish(&nats.Msg{
		Subject: "webhooks.stripe", Header: nats.Header{nats.MsgIdHdr: {"stripe:" + id}},
		Data: fmt.Appendf(nil, form, id, eventType, object),
	})
}

// await waits for as many messages on a subject as are wanted, and returns them all.
func (a *app) await(stream, subject string, n int) (payloads []string) {
	a.T.Helper()
	testenv.Eventually(a.T, fmt.Sprint(n, " messages on ", subject), func() bool {
		payloads = nil
		for _, msg := range a.Messages(stream) {
			if msg.Subject == subject {
				payloads = append(payloads, string(msg.Data))
			}
		}
		return len(payloads) >= n
	})
	return payloads
}

func request(scope, id string) idem.Request {
	return idem.Request{Scope: scope, ID: id, Fingerprint: []byte("500 EUR"), Retention: lifetime}
}

func giving(cents int64) func(context.Context) (account, error) {
	return func(context.Context) (account, error) { return account{cents}, nil }
}

var generatorConfig = idgen.Config{Datacenter: new(3), Worker: new(7)}
