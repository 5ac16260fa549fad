package consumertest_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
)

// A routed consumer with a typed timer, a delayed emit and a compensation.
func Example_routes() {
	type Added struct{ Cart, Item string }
	type Reminder struct{ Item string }
	added := consumer.Type[Added]{Name: "cart.added", Key: func(m *consumer.Msg[Added]) string { return m.Data.Cart }}
	remind := consumer.Type[Reminder]{Name: "remind", By: consumer.ByTimer}

	routes := []consumer.Route[[]string]{
		consumer.OnKeyed(added, func(_ context.Context, m *consumer.Msg[Added], cart *consumer.Entity[[]string]) error {
			if m.Data.Item == "" {
				return consumer.Permanent(errors.New("no item"))
			}
			cart.Data = append(cart.Data, m.Data.Item)
			consumer.SetTimer(cart, remind, m.Now.Add(time.Hour), Reminder{m.Data.Item})
			return nil
		}),
		consumer.OnKeyed(remind, func(_ context.Context, m *consumer.Msg[Reminder], _ *consumer.Entity[[]string]) error {
			return m.Emit("mail", "still want "+m.Data.Item+"?", consumer.WithDelay(time.Hour))
		}),
	}
	k := consumertest.New(t, func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewRouted(js, store, consumer.Config{Name: "carts", Stream: "CARTS"}, routes,
			consumer.WithOnDead(func(m *consumer.Msg[any], cause error) error { return m.Emit("mail", "sorry: "+cause.Error()) }))
	})

	k.Deliver(consumertest.Message{Subject: "cart.added", Data: Added{"c1", "tea"}})
	k.Deliver(consumertest.Message{Subject: "cart.added", Data: Added{"c1", ""}})
	for range 2 {
		k.Advance(time.Hour)
		fmt.Printf("%q\n", consumertest.Emitted[string](k, "mail"))
	}
	// Output:
	// ["sorry: no item"]
	// ["sorry: no item" "still want tea?"]
}
