package compat

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/payment"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

var record = flag.Bool("record", false, "write the fixtures of the current format")

// released is the highest format that has been released. The fixtures of a later one can be written again.
const released = 2

func folder(format int, name string) string {
	return filepath.Join("testdata", fmt.Sprint("format", format), name)
}

// TestRecord checks that the current format has its fixtures or, with -record, writes them.
func TestRecord(t *testing.T) {
	for name, start := range storeServers {
		t.Run(name, func(t *testing.T) {
			dir := folder(ownmsg.Format, name)
			switch _, err := os.Stat(dir); {
			case err != nil && !*record:
				t.Fatalf("%v; write it with -run TestRecord -record", err)
			case *record && ownmsg.Format <= released:
				t.Fatalf("%s is of a release, and is never overwritten: raise ownmsg.Format to store something else", dir)
			case !*record:
				return
			}
			t.Parallel()
			server := start(t)
			a := newApp(t, server.open(t))
			n := a.storeOneOfEverything()
			files := map[string]string{
				server.file(): server.dump(t),
				"streams.txt": a.dumpStreams(),
				"notes.json":  string(rig.Must(json.MarshalIndent(n, "", "\t"))(t)) + "\n",
			}
			a.OK(os.MkdirAll(dir, 0o755))
			for file, text := range files {
				a.OK(os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644))
			}
		})
	}
}

func (a *app) storeOneOfEverything() (n notes) {
	t, ctx := a.T, a.T.Context()
	a.OK(order.Namespace("").EnsureStreams(ctx, a.JS, 1))
	a.OK(payment.EnsureStream(ctx, a.JS, "", 1))
	a.broken = true
	a.start()

	rig.Must(idem.Do(ctx, a.Store, request("refund", "r1"), giving(500)))(t)
	n.UsedToken = rig.Must(idem.Issue(ctx, a.Store, "form", lifetime))(t)
	n.UnusedToken = rig.Must(idem.Issue(ctx, a.Store, "form", lifetime))(t)
	rig.Must(idem.Redeem(ctx, a.Store, request("form", n.UsedToken), giving(600)))(t)
	n.Secret = string(rig.Must(idem.Secret(ctx, a.Store, "links"))(t))

	a.publishOrder(order.Event{ID: "e1", Type: order.Created, OrderID: "o1", Amount: 1000, Currency: "EUR"})
	a.publishStripe("evt_1", "payment_intent.succeeded", `"id":"pi_1","amount":1000,"currency":"eur","metadata":{"order_id":"o1"}`)
	a.publishStripe("evt_2", "refund.updated", `"id":"re_1","payment_intent":"pi_1","amount":300,"currency":"eur","status":"succeeded"`)
	a.await("NOTIFICATIONS", "notifications.payment.refunded", 1)
	n.Reference = rig.Must(a.orders.ByID(ctx, "o1"))(t).Data.Ref

	a.storeSettled()
	n.OutboxID = a.storePending()

	generator := rig.Must(idem.NewGenerator(ctx, a.Store, generatorConfig))(t)
	n.LastID = rig.Must(generator.Next())(t)
	a.OK(generator.Close())

	n.Runs = map[string]identity{}
	for _, id := range []string{"stumbled", "refused", "large", "redriven", "blocking"} {
		m := a.ran(id)[0]
		n.Runs[id] = identity{m.Stamp, m.IdempotencyKey()}
	}
	n.Due = time.Now().Add(2 * soon).UTC().Truncate(time.Second)
	return n
}

// storeSettled leaves done and dead tokens, a parked event, dead letters, a blocked
// key, and a timer's firing and a redrive in the inbox.
func (a *app) storeSettled() {
	t, ctx := a.T, a.T.Context()
	rig.Must(a.JS.PauseConsumer(ctx, ownmsg.Names(rig.Name).Stream(), ownmsg.InboxDurable, time.Now().Add(time.Hour)))(t)
	a.Publish(
		event{ID: "deposit", Key: "main", Type: "deposit", Fact: "d1", Cents: 500},
		event{ID: "close", Key: "main", Type: "close", Fact: "once", Cents: 7},
		event{ID: "fired", Key: "fired", Type: "arm"},
		event{ID: "refused", Key: "refused", Type: "refuse", Cents: 1},
		event{ID: "redriven", Key: "redriven", Type: "refuse", Cents: 2},
		large,
	)
	a.publishOrdered(event{ID: "blocking", Key: "blocked", Type: "refuse", Cents: 1})
	a.publishOrdered(event{ID: "held", Key: "blocked", Type: "deposit", Cents: 10})
	a.await("ONCEFLOW_ordered", "onceflow.ordered.dead", 1)
	a.await("ONCEFLOW_test", "onceflow.test.inbox.timer", 1)
	for _, l := range a.Letters(3) {
		if l.Key == "redriven" {
			a.OK(a.Own().Redrive(ctx, l))
		}
	}
	testenv.Eventually(t, "the settled range", func() bool {
		p := a.progress()
		return len(p.Ranges) == 1 && p.Ranges[0].Last >= 6
	})
	for _, w := range a.workers[1:] {
		w.Stop()
	}
}

// storePending leaves a timer, a released token and an outbox entry, whose
// Nats-Msg-Id it returns.
func (a *app) storePending() string {
	t, ctx := a.T, a.T.Context()
	a.Publish(event{ID: "armed", Key: "armed", Type: "arm"}, event{ID: "owed", Key: "owed", Type: "owe", Cents: 9})
	a.await("OUT", "out.armed", 1)
	a.Publish(event{ID: "stumbled", Key: "stumbled", Type: "stumble", Cents: 3})
	a.Await(consumer.Retry, 1)
	a.Await(consumer.Done, 5)
	a.workers[0].Stop()

	timers, parking, err := a.Backend().CountTimers(ctx, rig.Name)
	a.OK(err)
	parcels, _, err := a.Backend().Parcels(ctx, rig.Name, store.ParcelID{}, 10)
	a.OK(err)
	if retries := a.Count(consumer.Retry); timers != 1 || parking != 1 || len(parcels) != 1 || retries != 1 {
		t.Fatalf("%d timers, %d deadlines, %d parcels and %d retries, want one each; try again on a quieter machine",
			timers, parking, len(parcels), retries)
	}
	for _, e := range rig.Must(outbox.Decode(nil, parcels[0].Body))(t) {
		if e.Subject == "late.owed" {
			return e.MsgID(parcels[0].ID.Nonce)
		}
	}
	t.Fatal("the outbox lacks the entry that has no stream")
	return ""
}
