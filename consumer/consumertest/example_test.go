package consumertest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
)

type Event struct {
	ID, Order, Type string
	Cents           int `json:",omitempty"`
}

type Order struct{ Paid int }

type Receipt struct {
	Order string
	Cents int
}

var ordersConfig = consumer.Config{Name: "orders", Stream: "ORDERS"}

// newOrders is the constructor that production would call too.
func newOrders(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
	machine, err := fsm.New(fsm.Config[Event, Order]{
		Initial: "new",
		Event:   func(e Event) (name, fact string) { return e.Type, "once" },
		Transitions: []fsm.Transition[Event, Order]{
			{Event: "place", From: []string{"new"}, To: "placed", Do: func(_ context.Context, s *fsm.Step[Event, Order]) error {
				s.Entity.SetTimer("expire", 30*time.Minute)
				return nil
			}},
			{Event: "pay", From: []string{"placed"}, To: "paid", Do: func(_ context.Context, s *fsm.Step[Event, Order]) error {
				s.Entity.CancelTimer("expire")
				s.Entity.Data.Paid += s.Msg.Data.Cents
				return s.Msg.Emit("mail.receipt", Receipt{s.Msg.Key, s.Msg.Data.Cents})
			}},
			{Event: "ship", From: []string{"paid"}, To: "shipped"},
			{Event: "expire", From: []string{"placed"}, To: "expired"},
		},
	})
	if err != nil {
		return nil, err
	}
	return consumer.NewKeyed(js, store, ordersConfig,
		func(m *consumer.Msg[Event]) string { return m.Data.Order }, machine.Handle,
		consumer.WithID(func(m *consumer.Msg[Event]) string { return m.Data.ID }))
}

// t stands in for a test's *testing.T.
var t exampleT

type exampleT struct{}

func (exampleT) Helper()                           {}
func (exampleT) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }

func Example() {
	k := consumertest.New(t, newOrders)
	k.Deliver(Event{ID: "e1", Order: "A", Type: "place"})
	k.Deliver(Event{ID: "e2", Order: "B", Type: "place"})
	fmt.Println(k.Timers("A"))

	k.CrashBeforeCommit()
	payment := k.Deliver(Event{ID: "e3", Order: "A", Type: "pay", Cents: 1250})
	fmt.Println(payment.Outcome, k.Redeliver(payment).Outcome, k.Redeliver(payment).Outcome)
	fmt.Println(consumertest.Emitted[Receipt](k, "mail.>"))

	k.Advance(time.Hour)
	for _, key := range []string{"A", "B"} {
		order, err := fsm.Get[Order](context.Background(), k.Store(), ordersConfig, key)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(key, order.State, order.Data.Paid)
	}
	// Output:
	// map[expire:30m0s]
	// crashed done duplicate
	// [{A 1250}]
	// A paid 1250
	// B expired 0
}

func ExampleOrderings() {
	events := []Event{
		{ID: "e1", Order: "A", Type: "place"},
		{ID: "e2", Order: "A", Type: "pay", Cents: 1250},
		{ID: "e3", Order: "A", Type: "ship"},
	}
	played := consumertest.Orderings(t, newOrders, events, func(k *consumertest.Kit) error {
		order, err := fsm.Get[Order](context.Background(), k.Store(), ordersConfig, "A")
		if err != nil {
			return err
		}
		if receipts := len(k.Emits()); order.State != "shipped" || order.Data.Paid != 1250 || receipts != 1 {
			return fmt.Errorf("the order is %s, with %d cents paid and %d receipts", order.State, order.Data.Paid, receipts)
		}
		return nil
	})
	fmt.Println(played, "orderings")
	// Output: 222 orderings
}
