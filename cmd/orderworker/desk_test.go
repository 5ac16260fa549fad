package main_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestMarkingAnOrderPaidAndErasingOne(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		store    func(*testing.T) string
		released bool // the first release has stored the orders
	}{
		"redis":                      {store: redisURL},
		"redis, from the release":    {store: redisURL, released: true},
		"postgres, from the release": {store: postgresURL, released: true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.released {
				testenv.Long(t)
			}
			t.Parallel()
			s := newSite(t, c.store(t))
			first := s
			if c.released {
				first = s.firstRelease()
			}
			w := first.start()
			s.publish(slices.Concat(steps(1, 2, order.Created), steps(1, 1, order.Shipped))...)
			refs := map[string]string{}
			told := func(n int) (notifications []string) {
				testenv.Eventually(t, "the notifications", func() bool {
					return s.progress().Unsettled == 0 && len(s.notifications()) >= n
				})
				for _, n := range s.notifications() {
					notifications, refs[n.OrderID] = append(notifications, n.OrderID+" "+n.Type), n.Ref
				}
				return slices.Sorted(slices.Values(notifications))
			}
			told(2)

			s.operator().command("", []string{"erase", "orders", "A-2", "--yes"}, 0, "output stream")
			s.publish(steps(2, 2, order.PaymentSucceeded, order.Cancelled)...)
			if c.released {
				w.await("the release to put the erased order off", func() bool { return strings.Contains(w.Output(), "higher Config.Version") })
				w.stop()
				w = s.start()
			}
			s.operator().command("", []string{"repair", "orders", refs["A-1"], "--state", "paid", "--why", "the bank confirmed by phone", "--yes"}, 0,
				"awaiting_payment -> paid", "paid -> shipped")
			// The bank's own report must not be taken for a second payment, and sent back.
			s.publish(steps(1, 1, order.PaymentSucceeded, order.Delivered)...)
			want := []string{"A-1 order.confirmed", "A-1 order.delivered", "A-1 order.paid", "A-1 order.shipped", "A-2 order.confirmed"}
			if got := told(len(want)); !slices.Equal(got, want) {
				t.Errorf("got %q", got)
			}
			s.operator().command("", []string{"explain", "orders", "A-1", "--json"}, 0, `"timers":[]`, "the bank confirmed by phone")
			s.operator().command("", []string{"repair", "orders", "p", "--state", "paid", "--why", "a slip", "--yes"}, 1, `is no key. If you mean "A-1"`)
			if status, _ := w.get("/r/" + refs["A-2"]); status != http.StatusNotFound {
				t.Errorf("the erased order's page has status %d", status)
			}
			w.await("the dropped events to be counted", func() bool {
				_, metrics := w.get("/metrics")
				return strings.Contains(metrics, `outcome="erased"} 2`)
			})
			w.stop()
		})
	}
}

func TestARepairNeitherLosesMoneyNorADeadline(t *testing.T) {
	t.Parallel()
	s := newSite(t, redisURL(t))
	w := s.start()
	s.publish(slices.Concat(steps(1, 2, order.Created), steps(1, 1, order.PaymentSucceeded, order.Cancelled))...)
	testenv.Eventually(t, "the notifications", func() bool { return s.progress().Unsettled == 0 && len(s.notifications()) >= 5 })
	testenv.Eventually(t, "the worker to store its machine, by which a mistyped state is told", func() bool {
		p := s.operator().command("", []string{"keys", "orders", "--state", "piad", "--json"}, 0)
		return p.Stdout() == "" && strings.Contains(p.Output(), "The states of consumer orders are")
	})
	repair := func(key, flags string, code int, texts ...string) {
		t.Helper()
		s.operator().command("", append([]string{"repair", "orders", key, "--why", "so", "--yes"}, strings.Fields(flags)...), code, texts...)
	}
	repair("A-1", "--state paid", 1, `payment "p" has gone back`)

	repair("A-2", "--state piad --dry-run", 1, `no state "piad"`)
	repair("A-2", "--drop e7 --dry-run", 1, `no parked event with the message id "e7"`)
	repair("A-2", "--cancel-timer soon --dry-run", 1, `no timer "soon"`)
	repair("A-2", "--set-timer paywithin=1h --dry-run", 0, "has no row for the timer")
	repair("A-2", "--state paid --json", 0, `"timers":[]`)
	repair("A-2", "--state awaiting_payment --json", 0, `"name":"pay-within"`)
	repair("A-2", "--state paid", 0)
	repair("A-2", "--state awaiting_payment --set-timer pay-within=2099-01-02T00:00:00Z --json", 0, "2099-01-0")

	s.operator().command("", []string{"erase", "orders", "p", "--yes"}, 1, `stands for the key "A-1"`)
	w.stop()
}

func (s *site) notifications() (all []order.Notification) {
	stream, err := s.js.Stream(s.t.Context(), ordinary.NotificationStream())
	succeed(s.t, err)
	for seq := range stream.CachedInfo().State.LastSeq {
		msg, err := stream.GetMsg(s.t.Context(), seq+1)
		succeed(s.t, err)
		all = append(all, order.Notification{})
		succeed(s.t, json.Unmarshal(msg.Data, &all[seq]))
	}
	return all
}
