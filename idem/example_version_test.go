package idem_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
)

// An optimistic lock: an edit applies only if the entity is still at the version
// that its sender saw. A token could not do this, since the two edits of version 1
// are different messages.
func Example_optimisticLock() {
	store, remove := openStore()
	defer remove()
	js, stop := startJetStream("EDITS")
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	type Edit struct {
		Order, Address string
		Saw            int64 // Entity.Version, from consumer.Get
	}
	for _, edit := range []string{
		`{"Order": "17", "Saw": 0, "Address": "Oslo"}`,
		`{"Order": "17", "Saw": 1, "Address": "Lima"}`,
		`{"Order": "17", "Saw": 1, "Address": "Pune"}`,
	} {
		if _, err := js.Publish(ctx, "EDITS", []byte(edit)); err != nil {
			log.Fatal(err)
		}
	}

	cfg := consumer.Config{Name: "addresses", Stream: "EDITS", Logger: slog.New(slog.DiscardHandler)}
	c, err := consumer.NewKeyed(js, store, cfg,
		func(m *consumer.Msg[Edit]) string { return m.Data.Order },
		func(_ context.Context, m *consumer.Msg[Edit], address *consumer.Entity[string]) error {
			if address.Version != m.Data.Saw {
				// An application would emit a message that tells the sender.
				fmt.Println(m.Data.Address, "is stale: the version is", address.Version)
				cancel() // the example's last edit
				return nil
			}
			address.Data = m.Data.Address
			return nil
		})
	if err != nil {
		log.Fatal(err)
	}
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}

	address, err := consumer.Get[string](context.Background(), store, cfg, "17")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(address.Data, "at version", address.Version)
	// Output:
	// Pune is stale: the version is 2
	// Lima at version 2
}

// startJetStream runs a NATS server with one stream, until stop is called.
func startJetStream(stream string) (js jetstream.JetStream, stop func()) {
	dir := must(os.MkdirTemp("", "idem"))
	s := must(server.NewServer(&server.Options{JetStream: true, StoreDir: dir, DontListen: true, NoSigs: true}))
	s.Start()
	nc := must(nats.Connect("", nats.InProcessServer(s), nats.Timeout(time.Minute)))
	js = must(jetstream.New(nc))
	must(js.CreateStream(context.Background(), jetstream.StreamConfig{Name: stream}))
	return js, func() {
		nc.Close()
		s.Shutdown()
		s.WaitForShutdown()
		_ = os.RemoveAll(dir)
	}
}
