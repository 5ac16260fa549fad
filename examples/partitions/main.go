// Partitions spreads an ordered consumer over several workers.
//
// One worker at a time owns an ordered consumer. To use more, the stream writes a
// partition number into each subject, from a hash of the key, and each partition is an
// ordered consumer with a name and a filter of its own. Producers know nothing of it.
//
// With NATS (nats-server -js) and Redis running:
//
//	go run ./examples/partitions 0 1
//	go run ./examples/partitions 2 3
//	nats pub movements.cash '{"id": "m1", "cents": 1250}'
//	nats sub 'statements.>' --all
//
// A second worker for a partition stands by. The number of partitions is fixed for the
// life of the stream: another would move keys to consumers that lack their entities.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/redisstore"
)

const partitions = 4

var streams = []jetstream.StreamConfig{
	{
		Name: "MOVEMENTS", Subjects: []string{"movements.*"},
		// movements.ACCOUNT is stored as movements.PARTITION.ACCOUNT.
		SubjectTransform: &jetstream.SubjectTransformConfig{
			Source:      "movements.*",
			Destination: fmt.Sprintf("movements.{{partition(%d,1)}}.{{wildcard(1)}}", partitions),
		},
	},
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

// account takes the key from the token that was hashed, so a key has one partition.
func account(m *consumer.Msg[movement]) string {
	return m.Subject[strings.LastIndexByte(m.Subject, '.')+1:]
}

func book(_ context.Context, m *consumer.Msg[movement], balance *consumer.Entity[int64]) error {
	balance.Data += m.Data.Cents
	return m.Emit("statements."+m.Key, line{m.ID, balance.Data})
}

func newPartition(js jetstream.JetStream, store *idem.Store, n int) (*consumer.Consumer, error) {
	return consumer.NewKeyed(js, store, consumer.Config{
		Name: fmt.Sprintf("statements-%d", n), Stream: "MOVEMENTS", Subjects: []string{fmt.Sprintf("movements.%d.*", n)},
		Ordered: true,
	}, account, book, consumer.WithID(id))
}

func main() {
	natsURL := flag.String("nats", nats.DefaultURL, "the NATS server")
	redisAddr := flag.String("redis", "127.0.0.1:6379", "the Redis server")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *natsURL, *redisAddr, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "partitions:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, natsURL, redisAddr string, args []string) error {
	mine, err := parsePartitions(args)
	if err != nil {
		return err
	}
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

	group, ctx := errgroup.WithContext(ctx)
	for _, n := range mine {
		group.Go(func() error {
			c, err := newPartition(js, store, n)
			if err != nil {
				return err
			}
			return c.Run(ctx)
		})
	}
	return group.Wait()
}

func parsePartitions(args []string) (numbers []int, err error) {
	if len(args) == 0 {
		return nil, fmt.Errorf("name the partitions to run, from 0 to %d", partitions-1)
	}
	for _, arg := range args {
		n, err := strconv.Atoi(arg)
		if err != nil || n < 0 || n >= partitions {
			return nil, fmt.Errorf("%q is not a partition: they are 0 to %d", arg, partitions-1)
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}
