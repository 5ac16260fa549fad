// Partitions spreads an ordered consumer over several workers, with one setting.
//
// With NATS (nats-server -js) and Redis running, start it a few times:
//
//	go run ./examples/partitions
//	nats pub movements.cash '{"id": "m1", "cents": 1250}'
//	nats sub 'statements.>' --all
//
// Each worker logs which partitions it runs, as others come and go.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/redisstore"
)

var config = consumer.Config{Name: "statements", Stream: "MOVEMENTS", Ordered: true, Partitions: 12}

var streams = []jetstream.StreamConfig{
	{Name: "MOVEMENTS", Subjects: []string{"movements.*"}},
	{Name: "STATEMENTS", Subjects: []string{"statements.*"}},
}

type movement struct {
	ID    string
	Cents int64
}

// line is a line of an account's statement. It is right only if movements are in order.
type line struct {
	Movement string
	Balance  int64
}

func id(m *consumer.Msg[movement]) string { return m.Data.ID }

func account(m *consumer.Msg[movement]) string { return strings.TrimPrefix(m.Subject, "movements.") }

func book(_ context.Context, m *consumer.Msg[movement], balance *consumer.Entity[int64]) error {
	balance.Data += m.Data.Cents
	return m.Emit("statements."+m.Key, line{m.ID, balance.Data})
}

func main() {
	natsURL := flag.String("nats", nats.DefaultURL, "the NATS server")
	redisAddr := flag.String("redis", "127.0.0.1:6379", "the Redis server")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *natsURL, *redisAddr); err != nil {
		fmt.Fprintln(os.Stderr, "partitions:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, natsURL, redisAddr string) error {
	rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
	defer rdb.Close()
	store, err := redisstore.New(ctx, rdb, redisstore.Config{})
	if err != nil {
		return err
	}
	nc, err := nats.Connect(natsURL, nats.MaxReconnects(-1))
	if err != nil {
		return fmt.Errorf("connect to NATS (start a server with nats-server -js, or pass -nats): %w", err)
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	for _, stream := range streams {
		if _, err := js.CreateStream(ctx, stream); err != nil {
			return fmt.Errorf("create the stream %s: %w", stream.Name, err)
		}
	}
	c, err := consumer.NewKeyed(js, store, config, account, book, consumer.WithID(id))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}
