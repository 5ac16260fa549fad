// Saga is a checkout: a request places an order, other consumers reserve its stock and charge its
// card, and the request returns the verdict. "The whole flow" in docs/guide.md shows it running.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	_ "modernc.org/sqlite"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem/idemhttp"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/producer"
)

var (
	addr    = flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	natsURL = flag.String("nats", nats.DefaultURL, "the NATS server")
	file    = flag.String("db", "saga.db", "the SQLite file")
	bank    = flag.String("bank", "http://127.0.0.1:8081", "the card provider; examples/bank is a pretend one")
	within  = flag.Duration("within", 20*time.Second, "how long an order may take")
	lease   = flag.Duration("lease", 5*time.Second, "how long the work of a killed process waits")
)

type Order struct {
	ID, Item, Card string
	Count, Cents   uint32
}

// on describes the messages of a subject. The stock's are about an item, and all others about an order.
func on(subject string, key func(Order) string) consumer.Type[Order] {
	return consumer.Type[Order]{Name: subject, Key: func(m *consumer.Msg[Order]) string { return key(m.Data) }}
}

func id(o Order) string   { return o.ID }
func item(o Order) string { return o.Item }

type row = fsm.Transition[Order, Order]
type step = fsm.Step[Order, Order]

func emit(subject string) func(context.Context, *step) error {
	return func(_ context.Context, s *step) error { return s.Msg.Emit(subject, s.Entity.Data) }
}

var deadline = consumer.Type[Order]{Name: "deadline", By: consumer.ByTimer}

var checkout = must(fsm.New(fsm.Config[any, Order]{
	Initial: "new",
	Transitions: []fsm.Transition[any, Order]{
		fsm.On(on("order.placed", id), row{From: []string{"new"}, To: "reserving", Do: func(_ context.Context, s *step) error {
			s.Entity.Data = s.Msg.Data
			s.Entity.SetTimer(deadline.Name, *within)
			return s.Msg.Emit("stock.reserve", s.Entity.Data)
		}}),
		fsm.On(on("order.reserved", id), row{From: []string{"reserving"}, To: "charging", Do: emit("card.charge")}),
		fsm.On(on("order.short", id), row{From: []string{"reserving"}, To: "sold out"}),
		fsm.On(on("order.charged", id), row{From: []string{"charging"}, To: "paid"}),
		fsm.On(on("order.declined", id), row{From: []string{"charging"}, To: "declined", Do: emit("stock.add")}),
		fsm.On(deadline, row{From: []string{"reserving"}, To: "expired"}),
		fsm.On(deadline, row{From: []string{"charging"}, To: "expired", Do: emit("stock.add")}),
		// What succeeds too late is undone.
		fsm.On(on("order.reserved", id), row{From: []string{"expired"}, Do: emit("stock.add")}),
		fsm.On(on("order.charged", id), row{From: []string{"expired", "declined"}, Do: emit("card.refund")}),
		fsm.On(on("order.short", id), row{From: []string{"expired"}, Ignore: true}),
		fsm.On(on("order.declined", id), row{From: []string{"expired", "declined"}, Ignore: true}),
	},
	OnTransition: func(ctx context.Context, s *fsm.Step[any, Order]) error {
		return exec(ctx, "UPDATE orders SET state = ? WHERE id = ?", s.To, s.Msg.Key)
	},
}))

func reserve(_ context.Context, m *consumer.Msg[Order], stock *consumer.Entity[uint64]) error {
	if stock.Data < uint64(m.Data.Count) {
		return m.Emit("order.short", m.Data)
	}
	stock.Data -= uint64(m.Data.Count)
	return m.Emit("order.reserved", m.Data)
}

func add(_ context.Context, m *consumer.Msg[Order], stock *consumer.Entity[uint64]) error {
	stock.Data += uint64(m.Data.Count)
	return nil
}

// callBank charges or refunds. After a crash it runs again with the same key, which the bank knows.
func callBank(ctx context.Context, m *consumer.Msg[Order]) error {
	query := url.Values{"order": {m.Data.ID}, "card": {m.Data.Card}, "cents": {fmt.Sprint(m.Data.Cents)}}
	req := must(http.NewRequestWithContext(ctx, http.MethodPost, *bank+"/"+m.Subject+"?"+query.Encode(), nil))
	req.Header.Set("Idempotency-Key", m.IdempotencyKey())
	resp, err := (&http.Client{Timeout: 10 * time.Second}).Do(req)
	if err != nil {
		return consumer.Down(err, 0) // the card may have been charged, so ask until the bank says
	}
	defer resp.Body.Close()
	switch charge := m.Subject == "card.charge"; {
	case resp.StatusCode == http.StatusOK && charge:
		return m.Emit("order.charged", m.Data)
	case resp.StatusCode == http.StatusOK:
		return nil
	case resp.StatusCode == http.StatusPaymentRequired && charge:
		return m.Emit("order.declined", m.Data)
	case resp.StatusCode == http.StatusBadRequest:
		return consumer.Permanent(fmt.Errorf("the bank answered %s", resp.Status))
	}
	return consumer.Down(fmt.Errorf("the bank answered %s", resp.Status), 0)
}

func main() {
	flag.Parse()
	ctx := context.Background()
	db := must(sql.Open("sqlite", "file:"+*file+"?_pragma=busy_timeout(10000)&_txlock=immediate"))
	store := must(sqlstore.New(ctx, db, sqlstore.Config{}))
	must(db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, count INT, cents INT, state TEXT)"))
	js := must(jetstream.New(must(nats.Connect(*natsURL, nats.MaxReconnects(-1)))))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"order.*", "stock.*", "card.*"}}))
	cfg := func(name string) consumer.Config {
		return consumer.Config{Name: name, Stream: "SHOP", Subjects: []string{name + ".*"}, Lease: *lease}
	}
	shop := must(producer.New(js, store, producer.Config{Name: "shop", Lease: *lease}))

	// place runs once for each Idempotency-Key, and commits the row together with the message.
	place := func(w http.ResponseWriter, r *http.Request) (string, error) {
		var o Order
		err := json.NewDecoder(r.Body).Decode(&o)
		if err != nil || o.Item == "" || len(o.Item+o.Card) > 200 || o.Count < 1 || o.Count > 99 {
			http.Error(w, `Send an order like {"item": "tea", "count": 2, "card": "good"}, with a count from 1 to 99.`, http.StatusBadRequest)
			return "", err
		}
		o.ID, o.Cents = rand.Text(), 500*o.Count
		if err := exec(r.Context(), "INSERT INTO orders VALUES (?, ?, ?, ?, 'new')", o.ID, o.Item, o.Count, o.Cents); err != nil {
			return "", err
		}
		return o.ID, shop.Emit(r.Context(), "order.placed", o)
	}
	// answer runs after that commit, and again for each repeat until there is a verdict.
	answer := func(w http.ResponseWriter, r *http.Request, id string) error {
		ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
		defer cancel()
		order, err := fsm.Wait(ctx, js, store, cfg("order"), id, func(o *fsm.Snapshot[Order]) bool { return o.State != "reserving" && o.State != "charging" })
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(map[string]string{"order": id, "verdict": order.State})
	}
	protect := must(idemhttp.New(store, idemhttp.Config{Required: true, Lease: *lease, Caller: func(*http.Request) string { return "anyone" }}))
	http.Handle("POST /orders", protect(idemhttp.Then(place, answer)))

	for _, run := range []func(context.Context) error{
		shop.Run,
		must(consumer.NewRouted(js, store, cfg("order"), fsm.Routes(checkout))).Run,
		must(consumer.NewRouted(js, store, cfg("stock"), []consumer.Route[uint64]{
			consumer.OnKeyed(on("stock.reserve", item), reserve), consumer.OnKeyed(on("stock.add", item), add),
		})).Run,
		// An order whose charge is a dead letter need not wait for its deadline.
		must(consumer.New(js, store, cfg("card"), callBank, consumer.WithOnDead(func(m *consumer.Msg[Order], _ error) error {
			return m.Emit("order.declined", m.Data)
		}))).Run,
	} {
		go func() { log.Fatal(run(ctx)) }()
	}
	log.Fatal((&http.Server{Addr: *addr, ReadTimeout: 10 * time.Second}).ListenAndServe())
}

// exec writes in the transaction that commits the handler's other effects.
func exec(ctx context.Context, query string, args ...any) error {
	tx, err := sqlstore.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, query, args...)
	}
	return err
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
