package order_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

func TestADeliveredOrderIsSmall(t *testing.T) {
	for _, c := range []struct {
		id, payment string // id is a format
		most        int
	}{
		{"evt-%08d", "p-12345", 205},
		{"%08x-7c4e-7b1d-9a3f-5e6d7c8b9a0f", "pi_3MtwBwLkdIwHu7ix28a3tqPa", 270},
	} {
		build, _ := forKit(t, order.Config{})
		k := consumertest.New(t, build)
		for i, kind := range []string{order.Created, order.PaymentSucceeded, order.Shipped, order.Delivered} {
			k.Deliver(&order.Event{ID: fmt.Sprintf(c.id, 2000*i), Type: kind, OrderID: orderID, PaymentID: c.payment, Amount: 4999, Currency: "EUR"})
			k.Advance(time.Minute)
		}
		stored := rig.Must(store.Unwrap(k.Store()).Entity(t.Context(), "orders", orderID))(t)
		if t.Log(len(stored.Body)); stored.Version != 4 || len(stored.Body) > c.most {
			t.Errorf("with payment %s, version %d takes %d bytes: %q", c.payment, stored.Version, len(stored.Body), stored.Body)
		}
	}
}
