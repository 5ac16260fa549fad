// Package payment turns providers' callbacks into the order machine's payment
// events, each exactly once. It is a state machine for each payment, on the
// framework's public API; its rules are the table in machine.go. A provider's file
// only translates its callbacks into the report of report.go.
package payment

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/cli/streams"
)

// Subject is where a provider's callbacks go, once [Label] has been applied.
func Subject(n order.Namespace, provider string) string { return n.Qualify(".", "webhooks."+provider) }

// Consumer is the name of the payment machine's consumer.
func Consumer(n order.Namespace) string { return n.Qualify("_", "payments") }

func stream(n order.Namespace) string { return n.Qualify("_", "WEBHOOKS") }

// EnsureStream creates the stream of callbacks if it is missing, with that many
// replicas, and otherwise leaves it as it is.
func EnsureStream(ctx context.Context, js jetstream.JetStream, n order.Namespace, replicas int) error {
	return streams.Ensure(ctx, js, jetstream.StreamConfig{
		Name: stream(n), Subjects: []string{Subject(n, ">")}, Replicas: replicas,
		Description: "Verified callbacks of payment providers",
	})
}

// The reasons for which a callback is ignored.
const (
	Unused    = "unused"
	OtherMode = "other_mode"
	NotOurs   = "not_ours"
)

// Config configures the payment machine. Only Orders is required.
type Config struct {
	// Orders gives the namespace and ParkFor, and is asked for an order's currency.
	Orders   *order.Service
	Settings Settings
	// Ignored is told of each callback that is ignored, and after a crash perhaps twice.
	Ignored func(provider, reason, messageID string)
}

// siblingWait is how long a callback that cannot be judged alone waits for the one that
// the provider sends with it.
const siblingWait = 3 * time.Second

// NewConsumer returns a worker of the consumer "payments". It sets the name, stream,
// index and codec of cfg; the rest is the caller's. A callback that has waited the shop's
// ParkFor for its order or its payment becomes a dead letter.
func NewConsumer(js jetstream.JetStream, s *idem.Store, payments Config, cfg consumer.Config) (*consumer.Consumer, error) {
	shop := payments.Orders.Config()
	r := &rules{Config: payments, subject: shop.Namespace.EventSubject(), wait: min(siblingWait, shop.ParkFor/2)}
	if r.Ignored == nil {
		r.Ignored = func(_, _, _ string) {}
	}
	var err error
	r.machine, err = fsm.New(fsm.Config[report, payment]{
		Initial: pending, Event: eventOf, Transitions: r.table(), ParkFor: shop.ParkFor, OnConflict: r.onConflict,
	})
	if err != nil {
		return nil, err
	}
	cfg.Name, cfg.Stream = Consumer(shop.Namespace), stream(shop.Namespace)
	cfg.Index = &consumer.Index{Except: []string{succeeded, failed, foreign}}
	cfg.Codec = consumer.NewCodec(func(*report) ([]byte, error) { return nil, errors.ErrUnsupported }, payments.Settings.decode)
	return consumer.NewKeyed(js, s, cfg, key, r.handle,
		// A provider's retry has the same delivery id, but not always the same bytes.
		consumer.WithFingerprint(func(report) []byte { return nil }))
}

// unusedKey is the key of callbacks that are about no payment. An empty key would
// make them dead letters.
const unusedKey = "unused"

func key(m *consumer.Msg[report]) string {
	if m.Data.event == "" {
		return unusedKey
	}
	return m.Data.provider + ":" + m.Data.paymentID
}

// rules is the payment machine with its settings.
type rules struct {
	Config
	subject string // of order events
	wait    time.Duration
	machine *fsm.Machine[report, payment]
}

// handle notes what a callback knows of an unpaid payment before the machine sees it,
// since one that has to be parked may know what another is waiting for.
func (r *rules) handle(ctx context.Context, m *consumer.Msg[report], e *consumer.Entity[payment]) error {
	if m.Key == unusedKey {
		r.Ignored(m.Data.provider, cmp.Or(m.Data.ignored, Unused), m.ID)
		return nil
	}
	if !e.Data.paid() && m.Data.owner != theirs {
		e.Data.learn(&m.Data)
		if err := r.doubtPrice(ctx, &m.Data, e); err != nil {
			return err
		}
	}
	err := r.machine.Handle(ctx, m, e)
	if err == nil {
		e.SetAttribute("order", e.Data.OrderID)
	}
	return err
}

// doubtPrice makes a payment wait if another callback may bring its true currency. Told
// to the order in a wrong one, it would be requested back.
func (r *rules) doubtPrice(ctx context.Context, report *report, e *consumer.Entity[payment]) error {
	if report.pricing != priceInDoubt || !report.showsPayment() || e.Data.Pricing != priceAsReported || e.Data.OrderID == "" {
		return nil
	}
	switch o, err := r.Orders.ByID(ctx, e.Data.OrderID); {
	case err == nil && o.Data.Currency == report.currency:
		return nil
	case err != nil && !errors.Is(err, idem.ErrNotFound):
		return err
	}
	e.Data.Pricing = priceInDoubt
	e.SetTimer(eventWaited, r.wait)
	return nil
}
