package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/connect"
	"github.com/onceflow/onceflow/internal/order"
	"github.com/onceflow/onceflow/telemetry/prommetrics"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:  "run",
		Usage: "handle events until stopped",
		Description: `Any number of workers may run against one NATS and one store. On SIGTERM or
SIGINT a worker finishes what it holds and exits 0.

   orderworker run
   orderworker run --nats nats://localhost:4222 --store redis://localhost:6379`,
		Flags: []cli.Flag{
			&cli.BoolFlag{
				Name: "ordered", Sources: env("ordered"),
				Usage: "handle each order's events, and publish its notifications, in stream order; one worker is active and the others stand by",
			},
			&cli.IntFlag{
				Name: "concurrency", Sources: env("concurrency"), Value: 64, Validator: between(1, 100_000),
				Usage: "the most orders that are handled at once",
			},
			&cli.StringFlag{
				Name: "public-url", Sources: env("public-url"),
				Usage: "`URL` at which customers reach --http; gives each notification a link to URL/r/REF",
			},
			trustedProxiesFlag(),
		},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Args().Present() {
				return usageError(cmd, "run takes no arguments, but got %q", cmd.Args().First())
			}
			return run(ctx, cmd)
		},
	}
}

func run(ctx context.Context, cmd *cli.Command) (err error) {
	started := false
	defer func() {
		if !started && ctx.Err() != nil {
			err = nil // stopped during start-up, with nothing in hand
		}
	}()
	logger, err := newLogger(cmd, slog.LevelInfo)
	if err != nil {
		return err
	}
	cfg, err := orderConfig(cmd)
	if err != nil {
		return err
	}
	providers, err := openProviders(os.LookupEnv)
	if err != nil {
		return err
	}
	listener, err := listen(ctx, cmd.String("http"))
	if err != nil {
		return err
	}
	defer listener.Close()

	servers := connect.FromCommand(cmd)
	store, err := servers.OpenStore(ctx, logger)
	if err != nil {
		return err
	}
	defer store.Close()
	orders, err := openOrders(ctx, store.Store, cfg, logger)
	if err != nil {
		return err
	}
	nats, err := servers.OpenNATS(ctx, logger)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, nats.Close()) }()
	if err := cfg.Namespace.EnsureStreams(ctx, nats.JS, cmd.Int("replicas")); err != nil {
		return err
	}

	metrics, err := prommetrics.New(prommetrics.Config{})
	if err != nil {
		return err
	}
	settings := consumer.Config{
		Lease: cmd.Duration("lease"), Ordered: cmd.Bool("ordered"), Concurrency: cmd.Int("concurrency"), Logger: logger,
		Hooks: []consumer.Hooks{metrics.Hooks(cfg.Namespace.Consumer())},
	}
	worker, err := orders.Consumer(nats.JS, settings)
	if err != nil {
		return err
	}
	consumers := []*consumer.Consumer{worker}
	mux := http.NewServeMux()
	paymentWorkers, err := payments{providers, cfg, cmd.Int("replicas")}.open(ctx, mux, nats.JS, store.Store, settings)
	if err != nil {
		return err
	}
	consumers = append(consumers, paymentWorkers...)
	routeStatus(mux, cmd, orders, logger)

	for _, c := range consumers {
		metrics.Watch(c)
	}
	mux.HandleFunc("GET /healthz", healthz)
	mux.Handle("GET /readyz", readyz(consumers))
	mux.Handle("GET /metrics", promhttp.Handler())

	logger.Info("orderworker is starting", "servers", servers)
	started = true
	return serveWhile(ctx, listener, mux, logger, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, c := range consumers {
			group.Go(func() error { return c.Run(ctx) })
		}
		return group.Wait()
	})
}

// openOrders waits out a failover: the store then answers, but confirms no write.
func openOrders(ctx context.Context, store *idem.Store, cfg order.Config, logger *slog.Logger) (*order.Service, error) {
	for deadline := time.Now().Add(2 * time.Minute); ; {
		orders, err := order.Open(ctx, store, cfg)
		if !errors.Is(err, order.ErrNoSecret) || ctx.Err() != nil || time.Now().After(deadline) {
			return orders, err
		}
		logger.Warn("the store is not ready; trying again", "error", err)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
