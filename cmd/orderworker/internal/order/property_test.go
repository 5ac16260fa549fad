package order_test

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/consumer/consumertest"
)

// moneyRule is the audit, and then a second look at what the order has on record:
// once nothing waits any more, every payment is there, and the shop holds no more than
// the price of an order that stands, and nothing otherwise.
func moneyRule(k *consumertest.Kit, orders *order.Service, steps []any) error {
	if err := traffic.Audit(streams(k, steps), false).Err(); err != nil {
		return err
	}
	k.Advance(2 * order.DefaultParkFor)
	s := streams(k, steps)
	if err := traffic.Audit(s, true).Err(); err != nil {
		return fmt.Errorf("after every deadline: %w", err)
	}
	o, err := orders.ByID(context.Background(), orderID)
	if err != nil {
		return err
	}
	unasked := map[string]int64{} // of each payment, what is neither refunded nor requested back
	outstanding := map[string]int64{}
	for _, e := range s.Events {
		if e.Type == order.PaymentSucceeded {
			unasked[e.PaymentID] = e.Amount
		}
	}
	for _, n := range s.Notifications {
		switch n.Type {
		case order.RefundRequested:
			unasked[n.PaymentID] -= n.Amount
			outstanding[n.PaymentID] += n.Amount
		case order.PaymentRefunded:
			asked := min(n.Amount, outstanding[n.PaymentID])
			outstanding[n.PaymentID] -= asked
			unasked[n.PaymentID] -= n.Amount - asked
		}
	}
	kept := new(big.Int)
	for _, p := range o.Data.Payments {
		if p.Kept != unasked[p.ID] || p.Kept < 0 {
			return fmt.Errorf("of payment %s the order keeps %d, and the notifications say %d", p.ID, p.Kept, unasked[p.ID])
		}
		kept.Add(kept, big.NewInt(p.Kept))
		delete(unasked, p.ID)
	}
	var most int64
	if o.State == order.StatePaid || o.State == order.StateShipped || o.State == order.StateDelivered {
		most = o.Data.Amount
	}
	if kept.Cmp(big.NewInt(most)) > 0 || len(unasked) > 0 || len(o.Parked) > 0 {
		return fmt.Errorf("the %s order keeps %v, lacks the payments %v, and has parked %v", o.State, kept, unasked, o.Parked)
	}
	return nil
}

func TestEveryOrderingKeepsTheMoneyRule(t *testing.T) {
	build, on := forKit(t, order.Config{})
	for _, text := range []string{
		"order 100, pay a 30, pay b 70, pay z 0, ship, deliver",
		"order 100, pay a 150, refund r a 30, refund s a 50, cancel",
		"order 100, pay a 60, pay b 60, refund r b 30, cancel, ship",
		"order 100, pay a 100, refund r a 40, refund s a 60, ship, deliver",
		"order 100, fail a, pay a 100, pay b 100 USD, refund r b 100, wait 30m",
		"order max, pay a max, pay b max, refund r a max, refund s b max, cancel",
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			steps := script(text)
			played := consumertest.Orderings(t, build, steps, func(k *consumertest.Kit) error {
				return moneyRule(k, on(k.Store()), steps)
			})
			t.Logf("%d orderings", played)
		})
	}
}

func TestAnyEventsKeepTheMoneyRule(t *testing.T) {
	build, on := forKit(t, order.Config{})
	amounts := rapid.SampledFrom([]string{"0", "1", "40", "50", "60", "100", "150", "max"})
	rapid.Check(t, func(t *rapid.T) {
		words := []string{"pay a " + amounts.Draw(t, "a")}
		maybe := func(step string) {
			for range rapid.SampledFrom([]int{0, 1, 1, 2}).Draw(t, step) {
				words = append(words, step)
			}
		}
		maybe("order " + amounts.Draw(t, "price"))
		maybe("pay b " + amounts.Draw(t, "b"))
		maybe("pay c " + amounts.Draw(t, "c") + " USD")
		for i, payment := range []string{"a", "a", "b", "c"} {
			maybe(fmt.Sprint("refund r", i, " ", payment, " ", amounts.Draw(t, "refund")))
		}
		for _, step := range []string{"fail a", "ship", "deliver", "cancel", "wait 20m"} {
			maybe(step)
		}
		steps := script(strings.Join(rapid.Permutation(words).Draw(t, "steps"), ","))
		k := consumertest.New(t, build)
		play(k, steps)
		if err := moneyRule(k, on(k.Store()), steps); err != nil {
			t.Fatalf("%v\n%s", err, told(streams(k, steps)))
		}
	})
}

// With amendments, disputes and further captures, the audit has only bounds. The order's
// own record must add up too.
func TestAPaymentsWholeLifeKeepsTheMoneyRule(t *testing.T) {
	build, on := forKit(t, order.Config{})
	amounts := rapid.SampledFrom([]string{"0", "1", "40", "50", "60", "100", "150"})
	rapid.Check(t, func(t *rapid.T) {
		words := []string{"order 100", "pay a " + amounts.Draw(t, "a")}
		maybe := func(amount string, steps ...string) {
			for _, step := range steps {
				for range rapid.SampledFrom([]int{0, 0, 1, 1, 2}).Draw(t, step) {
					words = append(words, step+" "+amount)
				}
			}
		}
		for _, steps := range [][]string{
			{"pay b"}, {"more c a"}, {"amend x"}, {"amend y"}, {"refund s b"}, {"dispute.lost e a"},
			{"payment.reversed c a", "payment.restored f a"}, {"refund.pending u a", "refund.failed u a"},
			{"refund r a", "refund.pending r a", "refund.failed r a", "refund.reversed r a", "refund.completed t a"},
			{"dispute.opened d a", "dispute.lost d a", "dispute.won d a"},
		} {
			maybe(amounts.Draw(t, "amount"), steps...)
		}
		maybe("", "pend a", "pend z", "fail a", "release z", "ship", "cancel", "wait 20m")
		steps := script(strings.Join(rapid.Permutation(words).Draw(t, "steps"), ","))
		k := consumertest.New(t, build)
		play(k, steps)
		k.Advance(2 * order.DefaultPendingFor)
		s := streams(k, steps)
		o, err := on(k.Store()).ByID(t.Context(), orderID)
		if err := errors.Join(err, traffic.Audit(s, true).Err()); err != nil {
			t.Fatalf("%v\n%s", err, told(s))
		}
		for _, p := range o.Data.Payments {
			if min(p.Kept, p.Withheld, p.Reversed, p.Uncollected) < 0 || p.Kept > p.Accepted || p.Withheld > o.Data.Disputed(&p) || o.Data.Owed() < 0 {
				t.Fatalf("the record does not add up: %+v\n%s", o.Data, told(s))
			}
		}
		if o.State == order.StateAwaitingPayment || len(o.Parked) > 0 {
			t.Fatalf("after every deadline the order is %s, with %v parked", o.State, o.Parked)
		}
	})
}
