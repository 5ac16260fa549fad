package main_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// steps returns one event of each kind for the orders with numbers from first to last.
func steps(first, last int, kinds ...string) [][]byte {
	var events []order.Event
	for _, kind := range kinds {
		for n := first; n <= last; n++ {
			e := order.Event{ID: kind, Type: kind, OrderID: fmt.Sprint("A-", n)}
			if kind == order.Created || kind == order.PaymentSucceeded {
				e.Amount, e.Currency = 100, "EUR"
			}
			if kind == order.PaymentSucceeded {
				e.PaymentID = "p"
			}
			events = append(events, e)
		}
	}
	return traffic.Encode(events)
}

func TestARestoredBackupIsNoticedAndMendedByReplay(t *testing.T) {
	t.Parallel()
	const orders, payWithin = 200, 10 * time.Second
	for name, c := range map[string]struct{ killed, upgraded bool }{
		"the worker runs through it":         {},
		"the worker starts after it":         {killed: true},
		"the backup is of the first release": {upgraded: true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.upgraded {
				testenv.Long(t)
			}
			t.Parallel()
			redis := redisToKill(t)
			s := newSite(t, redis.URL())
			s.env = append(s.env, "ONCEFLOW_PAY_WITHIN="+payWithin.String())
			operator, first := s.operator(), s
			if c.upgraded {
				first = s.firstRelease()
			}
			worker := first.start()
			s.publish(steps(1, orders, order.Created)...)
			s.audit(traffic.Watch{})
			timersDue := time.After(payWithin + siteLease)
			if c.upgraded {
				worker.stop()
			}
			restore := redis.Backup()
			s.publish(steps(1, orders, order.PaymentSucceeded)...)
			if c.upgraded {
				worker = s.start()
			}
			s.audit(traffic.Watch{})
			s.awaitHealthy("")

			if c.killed {
				worker.Kill()
			}
			restore()
			newer := slices.Concat(steps(1, orders, order.Shipped), steps(0, 0, order.Created, order.PaymentSucceeded))
			s.publish(newer...)
			operator.command("", []string{"status", "orders", "--check"}, 1, "gone back in time", "about 200 messages", "onceflow recover orders")
			if c.killed {
				worker = s.listening()
			}
			testenv.Eventually(t, "the worker to name the rollback", func() bool {
				status, body := worker.get("/readyz")
				return status == http.StatusServiceUnavailable && strings.Contains(body, "onceflow recover orders")
			})
			testenv.Eventually(t, "the metric", func() bool {
				_, metrics := worker.get("/metrics")
				return strings.Contains(metrics, `onceflow_store_rolled_back{consumer="orders"} 1`)
			})
			<-timersDue
			if p := s.progress(); p.Notifications != 2*orders || p.Unsettled != len(newer) {
				t.Fatalf("work has gone on after the rollback: %+v", p)
			}
			s.command("", []string{"show", "A-1", "--json"}, 0, `"state": "awaiting_payment"`, "may be out of date: the store has gone back in time")
			operator.command("", []string{"explain", "orders", "A-1"}, 0, "may be out of date: the store has gone back in time")
			operator.command("", []string{"keys", "orders", "--limit", "1"}, 0, "may be out of date: the store has gone back in time")
			operator.command("", []string{"doctor"}, 1, "gone back in time")

			s.publish(steps(1, orders, order.Delivered)...)
			if c.killed {
				worker.Kill()
			}
			operator.command("", []string{"recover", "orders", "--emits", "mute", "--yes"}, 0, "The replay is prepared")
			s.start()
			_, report := s.audit(traffic.Watch{Quiet: siteLease})
			if report.ByType[order.OrderDelivered] != orders || report.Notifications != 4*orders+2 || report.DeadLetters != 0 {
				t.Errorf("got %+v", report)
			}
			if !c.killed {
				worker.awaitReady()
			}
			s.awaitHealthy("was mended")
		})
	}
}

func TestWorkersHealARestoredBackupFromTheJournal(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		events func(*testing.T) []order.Event
		kept   int // how many thirds the backup has; the next is lost
	}{
		"real orders":                           {func(t *testing.T) []order.Event { testenv.Long(t); return realOrders(t) }, 2},
		"made-up orders":                        {fewOrders, 2},
		"made-up orders, the last third is new": {fewOrders, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			messages := traffic.Encode(traffic.Disturb(1, c.events(t), 50))
			thirds := slices.Collect(slices.Chunk(messages, len(messages)/3+1))
			redis := redisToKill(t)
			s := newSite(t, redis.URL())
			workers := []runningWorker{s.start("--journal", "1h"), s.start("--journal", "1h")}

			s.publish(slices.Concat(thirds[:c.kept]...)...)
			s.audit(traffic.Watch{})
			restore := redis.Backup()
			s.publish(thirds[c.kept]...)
			s.audit(traffic.Watch{Quiet: siteLease}) // in which each worker counts a call, so that none can fork a key
			restore()
			s.publish(slices.Concat(thirds[2], thirds[1])...)

			_, report := s.audit(traffic.Watch{Quiet: siteLease})
			if p := s.progress(); !s.alarmed() || p.Unsettled != 0 || report.ByType[order.OrderConfirmed] != report.Orders || report.Disputed != 0 {
				t.Errorf("got %+v and %+v", p, report)
			}
			s.awaitHealthy("was mended")
			for _, w := range workers {
				w.awaitReady()
				w.stop()
			}
		})
	}
}

// The secret that seals references is in the store, and so is lost with it.
func TestWorkersRebuildAnEmptiedStoreFromTheJournal(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"the workers run through it": false, "the workers start after it": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			messages, redis := traffic.Encode(fewOrders(t)), testenv.Redis(t, testenv.Redis7)
			s := newSite(t, redis.URL())
			s.env = append(s.env, "ONCEFLOW_JOURNAL=1h")
			workers := []runningWorker{s.start(), s.start()}
			s.publish(messages[:len(messages)/2]...)
			s.audit(traffic.Watch{})

			for i := 0; killed && i < len(workers); i++ {
				workers[i].Kill()
			}
			succeed(t, redis.Client(t).FlushAll(t.Context()).Err())
			for i := 0; killed && i < len(workers); i++ {
				workers[i] = s.listening()
			}
			s.publish(messages...)

			streams, report := s.audit(traffic.Watch{Quiet: siteLease})
			if p := s.progress(); p.Unsettled != 0 || report.ByType[order.OrderConfirmed] != report.Orders {
				t.Errorf("got %+v and %+v", p, report)
			}
			stories := traffic.Stories(streams)
			for _, story := range []*traffic.Story{stories[0], stories[len(stories)-1]} {
				s.command("", []string{"show", story.Ref, "--json"}, 0, fmt.Sprintf(`"order_id": %q`, story.OrderID))
				for _, w := range workers {
					w.awaitReady()
					if status, _ := w.get("/r/" + story.Ref); status != http.StatusOK {
						t.Errorf("the page of order %s answers %d", story.OrderID, status)
					}
				}
			}
		})
	}
}
