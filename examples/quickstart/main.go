// Quickstart adds each payment to its account, and announces the balance, exactly once.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net/url"
	"os"
	"os/signal"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/redisstore"
)

type payment struct {
	ID, Account string
	Cents       int64
}

func id(m *consumer.Msg[payment]) string      { return m.Data.ID }
func account(m *consumer.Msg[payment]) string { return m.Data.Account }

// The new balance and the emit are committed together, once for each id.
func credit(_ context.Context, m *consumer.Msg[payment], balance *consumer.Entity[int64]) error {
	balance.Data += m.Data.Cents
	return m.Emit("bank.balance", map[string]int64{m.Key: balance.Data})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	nc := must(nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.MaxReconnects(-1)))
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "BANK", Subjects: []string{"bank.>"}}))
	rdb := redis.NewClient(must(redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://127.0.0.1:6379"))))
	store := must(redisstore.New(ctx, rdb, redisstore.Config{}))

	cfg := consumer.Config{Name: "balances", Stream: "BANK", Subjects: []string{"bank.payment"}}
	c := must(consumer.NewKeyed(js, store, cfg, account, credit, consumer.WithID(id)))
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if _, ok := errors.AsType[*url.Error](err); ok { // its text would show the password
		log.Fatal("NATS_URL or REDIS_URL is malformed")
	} else if err != nil {
		log.Fatal(err)
	}
	return v
}
