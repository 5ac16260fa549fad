package order_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
)

const orderID = "A-1"

func forKit(t *testing.T, cfg order.Config) (consumertest.Constructor, func(*idem.Store) *order.Service) {
	t.Helper()
	build, on, err := order.ForKit(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return build, on
}

// script reads steps with commas between them, and gives the events ids from e1:
//
//	order AMOUNT   pay ID AMOUNT [CURRENCY]   fail ID   refund ID PAYMENT AMOUNT
//	ship   deliver   cancel   wait DURATION
//	amend ID AMOUNT   pend ID   release ID   more ID PAYMENT AMOUNT
//	refund.STAGE ID PAYMENT AMOUNT   dispute.STAGE ID PAYMENT AMOUNT
//	payment.reversed ID PAYMENT AMOUNT   payment.restored ID PAYMENT AMOUNT
func script(text string) (steps []any) {
	amount := func(word string) int64 {
		n, err := strconv.ParseInt(strings.Replace(word, "max", "9223372036854775807", 1), 10, 64)
		if err != nil {
			panic(err)
		}
		return n
	}
	for i, step := range strings.Split(text, ",") {
		e := order.Event{ID: fmt.Sprint("e", i+1), OrderID: orderID}
		switch w := append(strings.Fields(step), "EUR"); w[0] {
		case "order":
			e.Type, e.Amount, e.Currency = order.Created, amount(w[1]), w[2]
		case "pay":
			e.Type, e.PaymentID, e.Amount, e.Currency = order.PaymentSucceeded, w[1], amount(w[2]), w[3]
		case "fail":
			e.Type, e.PaymentID = order.PaymentFailed, w[1]
		case "refund":
			e.Type, e.RefundID, e.PaymentID, e.Amount = order.PaymentRefunded, w[1], w[2], amount(w[3])
		case "amend":
			e.Type, e.OwnID, e.Amount = order.Amended, w[1], amount(w[2])
		case "pend":
			e.Type, e.PaymentID = order.PaymentPending, w[1]
		case "release":
			e.Type, e.PaymentID = order.PaymentReleased, w[1]
		case "more":
			e.Type, e.OwnID, e.PaymentID, e.Amount, e.Currency = order.PaymentIncreased, w[1], w[2], amount(w[3]), w[4]
		case "payment.reversed", "payment.restored":
			e.Type, e.OwnID, e.PaymentID, e.Amount = w[0], w[1], w[2], amount(w[3])
			if w[0] == "payment.restored" {
				e.Currency = w[4]
			}
		case order.RefundPending, order.RefundFailed, order.RefundReversed, order.RefundCompleted:
			e.Type, e.RefundID, e.PaymentID, e.Amount = w[0], w[1], w[2], amount(w[3])
		case order.DisputeOpened, order.DisputeLost, order.DisputeWon:
			e.Type, e.OwnID, e.PaymentID, e.Amount = w[0], w[1], w[2], amount(w[3])
		case "wait":
			d, err := time.ParseDuration(w[1])
			if err != nil {
				panic(err)
			}
			steps = append(steps, func(k *consumertest.Kit) { k.Advance(d) })
			continue
		default:
			e.Type = map[string]string{"ship": order.Shipped, "deliver": order.Delivered, "cancel": order.Cancelled}[w[0]]
		}
		steps = append(steps, &e)
	}
	return steps
}

func play(k *consumertest.Kit, steps []any) {
	for _, step := range steps {
		if wait, ok := step.(func(*consumertest.Kit)); ok {
			wait(k)
		} else {
			k.Deliver(step)
		}
	}
}

// streams is what NATS would hold after the kit has played the steps, in any order.
func streams(k *consumertest.Kit, steps []any) *traffic.Streams {
	s := new(traffic.Streams)
	for _, step := range steps {
		if e, ok := step.(*order.Event); ok {
			s.Events = append(s.Events, traffic.Arrival{Event: traffic.Event(*e)})
		}
	}
	for _, msg := range k.Emits() {
		var n traffic.Notification
		if err := json.Unmarshal(msg.Data, &n); err != nil || msg.Subject != "notifications."+n.Type {
			panic(fmt.Sprintf("%s on %s: %v", msg.Data, msg.Subject, err))
		}
		s.Notifications = append(s.Notifications, n)
	}
	for i, l := range k.DeadLetters() {
		s.Letters = append(s.Letters, traffic.Letter{OrderID: l.Key, EventID: l.ID, Sequence: uint64(i), Error: l.Error})
	}
	return s
}

// told writes the notifications in short, and then the dead letters.
func told(s *traffic.Streams) string {
	var list []string
	for _, n := range s.Notifications {
		text := strings.TrimPrefix(n.Type, "order.")
		switch n.Type {
		case order.PaymentFailed:
			text = "failed " + n.PaymentID
		case order.PaymentRefunded:
			text = fmt.Sprint("refund ", n.RefundID, " ", n.PaymentID, " ", n.Amount)
		case order.RefundRequested:
			text = fmt.Sprint("request ", n.PaymentID, " ", n.Amount, " ", n.Reason)
		}
		list = append(list, strings.Replace(text, "9223372036854775807", "max", 1))
	}
	for _, l := range s.Letters {
		list = append(list, "DEAD "+l.EventID)
	}
	return strings.Join(list, ", ")
}
