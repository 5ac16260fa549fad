package main_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// The first release stores the orders, and the new one changes one of them and fills the index.
func TestOrdersAreFoundWhicheverReleaseWroteThem(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*testing.T) string{"redis": redisURL, "postgres": postgresURL} {
		t.Run(name, func(t *testing.T) {
			if name != "redis" {
				testenv.Long(t)
			}
			t.Parallel()
			s := newSite(t, store(t))
			handle := func(on *site, notifications int, events ...[][]byte) {
				w := on.start()
				s.publish(slices.Concat(events...)...)
				w.await("the notifications", func() bool { return len(s.notifications()) == notifications })
				w.stop()
			}
			ask := func(line string, texts ...string) string {
				return s.operator().command("", strings.Fields(line), 0, texts...).Stdout()
			}
			handle(s.firstRelease(), 5, steps(1, 3, order.Created), steps(1, 1, order.PaymentSucceeded), steps(2, 2, order.Cancelled))
			all := s.notifications()
			ref := all[slices.IndexFunc(all, func(n order.Notification) bool { return n.OrderID == "A-3" })].Ref

			check := func(state, refBy string) {
				t.Helper()
				for state, want := range map[string]string{"awaiting_payment": "A-3", state: "A-1"} {
					var only admin.Key
					if out := ask("keys orders --json --state " + state); json.Unmarshal([]byte(out), &only) != nil || only.Key != want {
						t.Errorf("in state %s: %s", state, out)
					}
				}
				ask("explain orders --json "+ref, `"key":"A-3"`, `"found_by":"`+refBy+`"`)
			}
			check("paid", "data")
			handle(s, 6, steps(1, 1, order.Shipped))
			w := s.start()
			w.await("a complete index", func() bool {
				time.Sleep(200 * time.Millisecond) // each try is a process
				return !strings.Contains(ask("status orders --json", `"cancelled":1`), "index_incomplete")
			})
			check("shipped", "reference")
			ask("explain orders --json p", `"key":"A-1"`, `"found_by":"attribute"`)
			w.stop()
		})
	}
}
