package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
)

// Billing charges a card and emits a receipt, each once, though its worker dies between
// the charge and the commit.
//
// These examples play messages with package consumertest. A program would instead call
// newBilling with its own connection and store, and then Run.
func Example() {
	type Order struct {
		ID    string
		Cents int
	}
	charges := map[string]int{} // a payment provider, which knows each key once

	newBilling := func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		return consumer.New(js, store, consumer.Config{Name: "billing", Stream: "ORDERS"},
			func(_ context.Context, m *consumer.Msg[Order]) error {
				charges[m.IdempotencyKey()] = m.Data.Cents
				return m.Emit("mail.receipt", m.Data)
			},
			consumer.WithID(func(m *consumer.Msg[Order]) string { return m.Data.ID }))
	}

	k := consumertest.New(exampleT{}, newBilling)
	k.CrashBeforeCommit()
	first := k.Deliver(Order{"A", 1250})
	fmt.Println("first delivery:", first.Outcome)
	fmt.Println("redelivery:", k.Redeliver(first).Outcome)
	fmt.Println("sent again:", k.Deliver(Order{"A", 1250}).Outcome)
	fmt.Println(len(charges), "charge,", len(k.Emits()), "receipt")
	// Output:
	// first delivery: crashed
	// redelivery: done
	// sent again: duplicate
	// 1 charge, 1 receipt
}

// Each customer's cart is an entity. A timer sends a reminder a day after its last change.
func ExampleNewKeyed() {
	type Added struct{ Customer, Item string }
	type Cart struct{ Items []string }
	cfg := consumer.Config{Name: "carts", Stream: "SHOP"}

	k := consumertest.New(exampleT{}, func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewKeyed(js, store, cfg,
			func(m *consumer.Msg[Added]) string { return m.Data.Customer },
			func(_ context.Context, m *consumer.Msg[Added], cart *consumer.Entity[Cart]) error {
				if m.Timer == "remind" {
					return m.Emit("mail.reminder", cart.Data)
				}
				cart.Data.Items = append(cart.Data.Items, m.Data.Item)
				cart.SetTimer("remind", 24*time.Hour)
				return nil
			})
	})
	k.Deliver(Added{"c1", "tea"})
	k.Advance(20 * time.Hour)
	k.Deliver(Added{"c1", "cups"})
	k.Advance(48 * time.Hour)

	cart, err := consumer.Get[Cart](context.Background(), k.Store(), cfg, "c1")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("cart:", cart.Data.Items)
	fmt.Println("reminders:", consumertest.Emitted[Cart](k, "mail.reminder"))
	// Output:
	// cart: [tea cups]
	// reminders: [{[tea cups]}]
}

// A plain error is retried, a snooze counts no attempt, and a permanent error makes a
// dead letter at once.
func ExamplePermanent() {
	k := consumertest.New(exampleT{}, func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		return consumer.New(js, store, consumer.Config{Name: "mail", Stream: "MAIL", MaxAttempts: 5},
			func(_ context.Context, m *consumer.Msg[int]) error {
				switch status := m.Data; status {
				case 400:
					return consumer.Permanent(errors.New("no such address"))
				case 429:
					return consumer.Snooze(time.Minute)
				default:
					return fmt.Errorf("the provider answered %d", status)
				}
			})
	})
	fmt.Println(k.Deliver(400).Outcome, k.Deliver(429).Outcome, k.Deliver(503).Outcome)
	k.Advance(time.Hour)
	for _, letter := range k.DeadLetters() {
		fmt.Printf("dead after attempt %d: %s\n", letter.Attempts, letter.Error)
	}
	fmt.Println("still waiting:", k.Unsettled())
	// Output:
	// dead snoozed retry
	// dead after attempt 1: no such address
	// dead after attempt 5: the provider answered 503
	// still waiting: 1
}

// This producer stamps each try with its number, so only the amount is compared.
func ExampleWithFingerprint() {
	type Payment struct {
		ID         string
		Cents, Try int
	}
	k := consumertest.New(exampleT{}, func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		return consumer.New(js, store, consumer.Config{Name: "payments", Stream: "PAYMENTS"},
			func(context.Context, *consumer.Msg[Payment]) error { return nil },
			consumer.WithID(func(m *consumer.Msg[Payment]) string { return m.Data.ID }),
			consumer.WithFingerprint(func(p Payment) []byte { return fmt.Append(nil, p.Cents) }))
	})
	fmt.Println(k.Deliver(Payment{ID: "p1", Cents: 1250, Try: 1}).Outcome)
	fmt.Println(k.Deliver(Payment{ID: "p1", Cents: 1250, Try: 2}).Outcome)
	fmt.Println(k.Deliver(Payment{ID: "p1", Cents: 9900, Try: 1}).Err)
	// Output:
	// done
	// duplicate
	// id "p1" was already used for a message with other content
}

// exampleT stands in for a test's *testing.T.
type exampleT struct{}

func (exampleT) Helper()                           {}
func (exampleT) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
