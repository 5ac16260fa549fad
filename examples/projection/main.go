// Projection keeps an SQL table of accounts from a stream of movements, and rebuilds it
// beside the live one without notifying anyone again.
//
// With a NATS server running (nats-server -js):
//
//	go run ./examples/projection
//	nats pub accounts.moved '{"id": "m1", "account": "cash", "cents": -1250}'
//	go run ./examples/projection -version 2 -rebuild
//	sqlite3 projection.db 'SELECT * FROM accounts'
//
// A rebuild is a consumer with a new name, so every message is new to it. Kill it at any
// moment and start it again: each message still changes its table once. When it has
// caught up with no dead letters, it moves readers to its table, and goes on following the
// stream. Its emits stay muted, so the first version is still the one that reports overdrafts.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/sqlstore"
)

var stream = jetstream.StreamConfig{Name: "ACCOUNTS", Subjects: []string{"accounts.>"}}

func main() {
	cfg := consumer.Config{Stream: stream.Name, Subjects: []string{"accounts.moved"}, Ordered: true}
	natsURL := flag.String("nats", nats.DefaultURL, "the NATS server")
	file := flag.String("db", "projection.db", "the SQLite file")
	v := flag.Uint("version", 1, "which table to fill; a rebuild needs a new number")
	flag.BoolVar(&cfg.MuteEmits, "rebuild", false, "mute emits, show progress, and move readers over once caught up")
	flag.Uint64Var(&cfg.StartSequence, "from", 0, "the stream sequence at which a new version begins")
	flag.TextVar(&cfg.StartTime, "since", time.Time{}, "the time at which a new version begins, in RFC 3339")
	flag.DurationVar(&cfg.Lease, "lease", 15*time.Second, "how long the work of a killed worker waits for another")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *natsURL, *file, version(*v), cfg); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "projection:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, natsURL, file string, v version, cfg consumer.Config) error {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(60000)&_pragma=synchronous(FULL)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := sqlstore.New(ctx, db, sqlstore.Config{})
	if err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, v.sql(createSQL)); err != nil {
		return fmt.Errorf("create the table %s: %w", v.name(), err)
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
	if _, err := js.CreateStream(ctx, stream); err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return fmt.Errorf("create the stream %s: %w", stream.Name, err)
	}

	cfg.Name = v.name()
	c, err := consumer.NewKeyed(js, store, cfg, account, v.apply, consumer.WithID(id))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.Run(ctx) })
	if cfg.MuteEmits {
		group.Go(func() error { return v.takeOver(ctx, c, db, cfg.Lease) })
	}
	return group.Wait()
}
