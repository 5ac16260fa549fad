package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestEveryFormatCarriesOn(t *testing.T) {
	for format := 1; format <= ownmsg.Format; format++ {
		for name, start := range storeServers {
			t.Run(fmt.Sprint("format", format, "/", name), func(t *testing.T) {
				t.Parallel()
				open(t, format, name, start(t)).carryOn()
			})
		}
	}
}

// Each store's fixture is copied to one other kind of store, and imported into another.
func TestEveryFormatCanBeMoved(t *testing.T) {
	testenv.Long(t)
	ways := [][3]string{
		{"redis", "copy", "postgres"}, {"postgres", "copy", "redis"}, {"sqlite", "copy", "mariadb"}, {"mariadb", "copy", "sqlite"},
		{"redis", "import", "redis"}, {"sqlite", "import", "postgres"},
	}
	for format := 1; format <= ownmsg.Format; format++ {
		for _, way := range ways {
			t.Run(fmt.Sprint("format", format, "/", way), func(t *testing.T) {
				t.Parallel()
				f, to := open(t, format, way[0], storeServers[way[0]](t)), storeServers[way[2]](t).open(t)
				for _, c := range rig.Must(admin.New(f.JS, f.Store).Consumers(t.Context()))(t) {
					if way[1] == "copy" {
						rig.Must(c.Copy(t.Context(), to, admin.Transfer{}))(t)
						continue
					}
					var file bytes.Buffer
					rig.Must(c.Export(t.Context(), &file, admin.Transfer{}))(t)
					rig.Must(admin.New(f.JS, to).Import(t.Context(), c.Name(), &file, admin.Transfer{}))(t)
				}
				f.Store = to
				f.carryOn()
			})
		}
	}
}

func (f fixture) carryOn() {
	f.checkRegisters()
	f.checkIdem()
	f.start()
	f.checkMachine()
	f.checkOrder()
	if time.Until(f.Due) > 2*soon {
		testenv.Skip(f.T, "the rest needs what is pending to be due, and this machine's clock is before %v", f.Due)
	}
	f.checkLetters()
	f.checkPending()
	f.checkIDs()
	f.checkNothingRanTwice()
}

// fixture is the app on servers that hold what an earlier release left.
type fixture struct {
	*app
	notes
	format int
}

func open(t *testing.T, format int, name string, server storeServer) fixture {
	read := func(file string) []byte { return rig.Must(os.ReadFile(filepath.Join(folder(format, name), file)))(t) }
	server.load(t, string(read(server.file())))
	f := fixture{app: newApp(t, server.open(t)), format: format}
	f.OK(json.Unmarshal(read("notes.json"), &f.notes))
	f.loadStreams(string(read("streams.txt")))
	f.CreateStream(jetstream.StreamConfig{Name: "LATE", Subjects: []string{"late.>"}})
	if format > 1 {
		f.moveHomes()
	}
	return f
}

// moveHomes tells the store of the streams that have been made again, since it would otherwise
// take them for those of another NATS installation.
func (f fixture) moveHomes() {
	t, ctx := f.T, f.T.Context()
	info := func(stream string) *jetstream.StreamInfo { return rig.Must(f.JS.Stream(ctx, stream))(t).CachedInfo() }
	for _, c := range rig.Must(admin.New(f.JS, f.Store).Consumers(ctx))(t) {
		name := c.Name()
		r := registry.Registry{Store: f.Backend(), Consumer: name}
		f.OK(r.Move(ctx, registry.Site{Source: info(rig.Must(r.Binding(ctx))(t).Stream), Own: info(ownmsg.Names(name).Stream())}))
	}
}

func (a *app) equal(what string, got, want any) {
	a.T.Helper()
	if !reflect.DeepEqual(got, want) {
		a.T.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func (a *app) progress() registry.Progress {
	p, _, err := registry.Registry{Store: a.Backend(), Consumer: rig.Name}.Progress(a.T.Context())
	a.OK(err)
	return p
}

func (f fixture) announced(key string, want ...string) {
	f.T.Helper()
	f.equal("announcements of "+key, f.await("OUT", "out."+key, len(want)), want)
}

// ranAgain checks that a message that failed in the fixture is the same one today.
func (f fixture) ranAgain(id string) consumer.Meta {
	f.T.Helper()
	runs := f.ran(id)
	if len(runs) != 1 {
		f.T.Fatalf("%s ran %d times", id, len(runs))
	}
	f.equal("identity of "+id, identity{runs[0].Stamp, runs[0].IdempotencyKey()}, f.Runs[id])
	return runs[0]
}

// checkRegisters reads them before a worker has written them again.
func (f fixture) checkRegisters() {
	t, ctx := f.T, f.T.Context()
	f.equal("binding", rig.Must(registry.Registry{Store: f.Backend(), Consumer: rig.Name}.Binding(ctx))(t), registry.Binding{
		Stream: "IN", Filter: []string{"in.test"}, Keying: registry.Keyed, Version: 3,
		Durable: rig.Name, Lease: 15 * time.Second, Retention: lifetime,
	})
	p := f.progress()
	settled := func(seq uint64) bool { return p.Contains(durable.Position{Sequence: seq, Stored: p.Stream}) }
	f.equal("messages 1, 6 and 11 are settled",
		[]bool{settled(1), settled(6), settled(11)}, []bool{true, true, false})

	c := rig.Must(admin.New(f.JS, f.Store).Consumer(ctx, rig.Name))(t)
	f.equal("there is a diagram", rig.Must(c.Diagram(ctx))(t) != nil, true)
	f.equal("the stream has the store's id", rig.Must(f.Own().StoreID(ctx))(t) != 0, true)
	loss := rig.Must(c.Loss(ctx))(t)
	f.equal("the store is whole", !loss.StopsWorkers() && !loss.RolledBack, true)
	f.equal("messages lost", loss.Messages, f.backlog())
}

// backlog is how many unhandled messages each of the app's two machines has on record. They count as
// lost, since the streams have been made again. Format 1 kept no such record.
func (f fixture) backlog() int {
	if f.format == 1 {
		return 0
	}
	return 1
}

func (f fixture) checkIdem() {
	t, ctx := f.T, f.T.Context()
	f.equal("result", rig.Must(idem.Do(ctx, f.Store, request("refund", "r1"), giving(1)))(t), account{500})
	f.equal("used token", rig.Must(idem.Redeem(ctx, f.Store, request("form", f.UsedToken), giving(1)))(t), account{600})
	f.equal("unused token", rig.Must(idem.Redeem(ctx, f.Store, request("form", f.UnusedToken), giving(1)))(t), account{1})
	f.equal("secret", string(rig.Must(idem.Secret(ctx, f.Store, "links"))(t)), f.Secret)

	other := request("refund", "r1")
	other.Fingerprint = []byte("501 EUR")
	_, err := idem.Do(ctx, f.Store, other, giving(1))
	f.equal("another fingerprint is refused", errors.Is(err, idem.ErrMismatch), true)
}

func (f fixture) checkMachine() {
	t, ctx, cfg := f.T, f.T.Context(), consumer.Config{Name: rig.Name}
	f.Publish(
		event{ID: "deposit again", Key: "main", Type: "deposit", Fact: "d1", Cents: 500},
		event{ID: "close again", Key: "main", Type: "close", Fact: "once", Cents: 7},
		event{ID: "open", Key: "main", Type: "open"},
	)
	f.announced("main", "deposit 500 0", "open 500 0", "close 507 0")

	main := rig.Must(fsm.Get[account](ctx, f.Store, cfg, "main"))(t)
	var history []string
	for _, r := range main.History {
		history = append(history, fmt.Sprint(r.MessageID, ": ", r.Outcome, " ", r.Emitted))
	}
	f.equal("history", history, []string{
		"deposit: applied [out.main]", "close: early []",
		"deposit again: repeat []", "close again: repeat []", "open: applied [out.main]", "close: applied [out.main]",
	})
	f.equal("state and parked events", fmt.Sprint(main.State, main.Parked), "closed[]")
	f.equal("key by number", rig.Must(consumer.KeyOf(ctx, f.Store, cfg, main.Number))(t), "main")
	_, deadlines, err := f.Backend().CountTimers(ctx, rig.Name)
	f.OK(err)
	f.equal("deadlines of parked events", deadlines, 0)
}

// checkOrder reports the old refund again, and then refunds the rest. Only the
// payment's stored entity knows which order that is for.
func (f fixture) checkOrder() {
	t, ctx := f.T, f.T.Context()
	old := rig.Must(f.orders.ByRef(ctx, f.Reference))(t)
	f.equal("order", fmt.Sprintln(old.ID, old.State, old.Data.Amount, old.Data.Currency), "o1 paid 1000 EUR\n")
	f.checkFinding()

	f.publishStripe("evt_3", "refund.updated", `"id":"re_1","payment_intent":"pi_1","amount":300,"currency":"eur","status":"succeeded"`)
	f.publishStripe("evt_4", "refund.updated", `"id":"re_2","payment_intent":"pi_1","amount":700,"currency":"eur","status":"succeeded"`)
	var last order.Notification
	f.OK(json.Unmarshal([]byte(f.await("NOTIFICATIONS", "notifications.order.refunded", 1)[0]), &last))
	f.equal("the notification's reference and place", []any{last.Ref, last.Seq}, []any{f.Reference, old.Data.Seq + 2})

	var refunds []string
	for _, r := range rig.Must(f.orders.ByRef(ctx, f.Reference))(t).Data.Refunds {
		refunds = append(refunds, fmt.Sprint(r.ID, " ", r.PaymentID, " ", r.Amount))
	}
	f.equal("refunds", refunds, []string{"re_1 pi_1 300", "re_2 pi_1 700"})

	trail := rig.Must(rig.Must(admin.New(f.JS, f.Store).Consumer(ctx, "orders"))(t).Follow(ctx, "pi_1"))(t)
	f.equal("the order and its payment", []string{trail.Keys[0].FoundBy, trail.Keys[len(trail.Keys)-1].Key}, []string{"attribute", "stripe:pi_1"})
}

// checkFinding looks for the order, which in format 1 has neither attributes nor index entries.
func (f fixture) checkFinding() {
	t, ctx := f.T, f.T.Context()
	c := rig.Must(admin.New(f.JS, f.Store).Consumer(ctx, "orders"))(t)
	payment := "attribute"
	if f.format == 1 {
		payment = "data"
	}
	for text, by := range map[string]string{f.Reference: "reference", "pi_1": payment} {
		e := rig.Must(c.Explain(ctx, text))(t)
		f.equal("what "+text+" means", []string{e.Key, e.FoundBy}, []string{"o1", by})
	}
	paid := rig.Collect(t, c.Keys(ctx, admin.Query{State: "paid"}))
	f.equal("the order is listed", len(paid) == 1 && paid[0].Key == "o1", true)
}

func (f fixture) checkLetters() {
	t, ctx := f.T, f.T.Context()
	f.announced("fired", "arm 0 0", "ring 0 0")
	f.announced("redriven", "refuse 2 0")

	var letters []string
	for _, l := range f.Letters(2) {
		if letters = append(letters, l.Key); l.Key == large.Key {
			f.equal("the large letter", []any{l.Parts, l.Data}, []any{2, rig.Must(json.Marshal(large))(t)})
		}
	}
	f.equal("dead letters", len(letters), 2)
	f.equal("runs behind the blocking letter", len(f.ran("held")), 0)
	for _, name := range []string{rig.Name, ordered} {
		c := rig.Must(admin.New(f.JS, f.Store).Consumer(ctx, name))(t)
		rig.Must(rig.Must(c.Select(ctx, admin.Filter{}))(t).Redrive(ctx, admin.Pace{}))(t)
	}
	f.announced("refused", "refuse 1 0")
	f.announced("large", "refuse 0 3700")
	f.announced("blocked", "refuse 1 0", "deposit 11 0")
	for _, id := range []string{"refused", "large", "redriven", "blocking"} {
		f.equal(id+" is redriven", f.ranAgain(id).Redriven, true)
	}
}

func (f fixture) checkPending() {
	f.announced("armed", "arm 0 0", "ring 0 0")
	f.announced("stumbled", "stumble 3 0")
	f.equal("attempt", f.ranAgain("stumbled").Attempt, 2)

	f.equal("outbox", f.await("LATE", "late.owed", 1), []string{"owe 9 0"})
	header := f.Messages("LATE")[0].Header
	f.equal("its headers", []string{header.Get(nats.MsgIdHdr), header.Get("Cause")}, []string{f.OutboxID, "owed"})
}

// checkIDs looks at the register too, since time alone would put new IDs above the old.
func (f fixture) checkIDs() {
	t, ctx := f.T, f.T.Context()
	const group, worker = "idgen:1704067200000:41-10-12", "103" // datacenter 3, worker 7
	span := func() string {
		values, _, err := f.Backend().Registers(ctx, group, worker)
		f.OK(err)
		return string(values[worker])
	}
	before := span()
	generator := rig.Must(idem.NewGenerator(ctx, f.Store, generatorConfig))(t)
	f.equal("a new ID is above the old", rig.Must(generator.Next())(t) > f.LastID, true)
	f.equal("a new stamp is above the old", f.ran("open")[0].Stamp > f.LastID, true)
	f.equal("the old span is taken over", before != "" && span() != before, true)
	f.OK(generator.Close())
}

func (f fixture) checkNothingRanTwice() {
	t, ctx := f.T, f.T.Context()
	var lost []int
	for _, w := range f.workers {
		var stats consumer.Stats
		testenv.Eventually(t, "every message to be settled", func() (settled bool) {
			var err error
			stats, err = w.Stats(ctx)
			return err == nil && stats == consumer.Stats{Lost: stats.Lost}
		})
		lost = append(lost, stats.Lost)
	}
	f.equal("messages that each consumer has lost", lost, []int{f.backlog(), f.backlog(), 0, 0})
	f.Settle(f.workers[0])
	// Five were done and three dead.
	f.equal("duplicates", f.Count(consumer.Duplicate) >= 8, true)
	for _, id := range []string{"deposit", "fired", "armed", "owed"} {
		f.equal("runs of "+id, len(f.ran(id)), 0)
	}
	f.equal("messages in OUT, LATE and NOTIFICATIONS",
		[]int{len(f.Out()), len(f.Messages("LATE")), len(f.Messages("NOTIFICATIONS"))}, []int{13, 1, 5})
}
