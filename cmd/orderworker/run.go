package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/payment"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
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
				Name: "ordered", Sources: command.Env("ordered"),
				Usage: "handle each order's events, and publish its notifications, in stream order; without --partitions, one worker is active and the others stand by",
			},
			&cli.IntFlag{
				Name: "partitions", Sources: command.Env("partitions"), Value: 1, Validator: between(1, 256),
				Usage: "with --ordered, divide the orders into `N` parts that the workers share out among themselves; it can change in a rolling deploy",
			},
			&cli.IntFlag{
				Name: "concurrency", Sources: command.Env("concurrency"), Value: 64, Validator: between(1, 100_000),
				Usage: "the most orders that are handled at once",
			},
			&cli.DurationFlag{
				Name: "journal", Sources: command.Env("journal"), HideDefault: true,
				Usage: "keep a copy of every commit in a stream for `DURATION`, and heal the store from it after a rollback (default: off)",
			},
			&cli.StringFlag{
				Name: "public-url", Sources: command.Env("public-url"),
				Usage: "`URL` at which customers reach --http; gives each notification a link to URL/r/REF",
			},
			trustedProxiesFlag(),
		},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Args().Present() {
				return command.UsageError(cmd, "run takes no arguments, but got %q", cmd.Args().First())
			}
			return run(ctx, cmd)
		},
	}
}

func run(ctx context.Context, cmd *cli.Command) error {
	if cmd.Int("partitions") > 1 && !cmd.Bool("ordered") {
		return command.UsageError(cmd, "--partitions needs --ordered; without it, workers share all orders anyway")
	}
	logger, err := newLogger(cmd, slog.LevelInfo)
	if err != nil {
		return err
	}
	cfg, err := orderConfig(cmd)
	if err != nil {
		return err
	}
	callbacks, err := openProviders(os.LookupEnv)
	if err != nil {
		return err
	}
	listener, err := listen(ctx, cmd.String("http"))
	if err != nil {
		return err
	}
	defer listener.Close()

	w := &worker{cmd: cmd, logger: logger, shop: cfg, callbacks: callbacks, routes: newRoutes()}
	err = serveWhile(ctx, listener, w.routes, logger, w.work)
	if !w.routes.isOpen() && ctx.Err() != nil {
		err = nil // stopped during start-up, with nothing in hand
	}
	for _, closeServer := range slices.Backward(w.closers) {
		err = errors.Join(err, closeServer())
	}
	return err
}

// worker is one `orderworker run`.
type worker struct {
	cmd       *cli.Command
	logger    *slog.Logger
	shop      order.Config
	callbacks callbacks
	routes    *routes
	closers   []func() error // of the servers, which requests use until HTTP has stopped
}

// work starts up, opens the routes, and runs the consumers until ctx ends.
func (w *worker) work(ctx context.Context) error {
	servers := connect.FromCommand(w.cmd)
	store, err := servers.OpenStore(ctx, w.logger)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, store.Close)
	orders, err := openOrders(ctx, store.Store, w.shop, w.logger)
	if err != nil {
		return err
	}
	nats, err := servers.OpenNATS(ctx, w.logger)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, nats.Close)
	consumers, err := w.newConsumers(ctx, nats.JS, store.Store, orders)
	if err != nil {
		return err
	}
	routeStatus(w.routes.mux, w.cmd, orders, w.logger)
	w.routes.mux.HandleFunc("GET /healthz", healthz)
	w.routes.mux.Handle("GET /readyz", readyz(consumers))
	w.routes.mux.Handle("GET /metrics", promhttp.Handler())

	w.logger.Info("orderworker is starting", "servers", servers)
	w.routes.open()
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range consumers {
		group.Go(func() error { return w.consume(ctx, c) })
	}
	return group.Wait()
}

// consume runs a consumer. A drain that was asked for and times out is no failure, since what it
// left uncommitted is delivered again.
func (w *worker) consume(ctx context.Context, c *consumer.Consumer) error {
	err := c.Run(ctx)
	if ctx.Err() != nil && errors.Is(err, consumer.ErrDrainTimeout) {
		w.logger.Warn("stopped before the drain was over", "consumer", c.Name(), "error", err)
		return nil
	}
	return err
}

// newConsumers makes the streams, the consumer of orders and, if callbacks are taken,
// that of payments.
func (w *worker) newConsumers(ctx context.Context, js jetstream.JetStream, store *idem.Store, orders *order.Service) ([]*consumer.Consumer, error) {
	namespace, replicas := w.shop.Namespace, w.cmd.Int("replicas")
	if err := namespace.EnsureStreams(ctx, js, replicas); err != nil {
		return nil, err
	}
	metrics, err := prommetrics.New(prommetrics.Config{})
	if err != nil {
		return nil, err
	}
	settings := func(name string) consumer.Config {
		return consumer.Config{
			Lease: w.cmd.Duration("lease"), Ordered: w.cmd.Bool("ordered"), Concurrency: w.cmd.Int("concurrency"), Logger: w.logger,
			Partitions: w.cmd.Int("partitions"), Journal: w.cmd.Duration("journal"), Hooks: []consumer.Hooks{metrics.Hooks(name)},
		}
	}
	c, err := orders.Consumer(js, settings(namespace.Consumer()))
	if err != nil {
		return nil, err
	}
	consumers := []*consumer.Consumer{c}
	if err := routeCallbacks(w.routes.mux, js, w.callbacks.providers, namespace, w.logger); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(w.callbacks.providers, isPayment) {
		if err := payment.EnsureStream(ctx, js, namespace, replicas); err != nil {
			return nil, err
		}
		payments, err := payment.NewConsumer(js, store, w.callbacks.paymentConfig(orders, w.logger), settings(payment.Consumer(namespace)))
		if err != nil {
			return nil, err
		}
		orders.ExpireOnlyAfter(payments)
		consumers = append(consumers, payments)
	}
	for _, c := range consumers {
		metrics.Watch(c)
	}
	return consumers, nil
}

// openOrders waits out a failover: the store then answers, but confirms no write.
func openOrders(ctx context.Context, store *idem.Store, cfg order.Config, logger *slog.Logger) (*order.Service, error) {
	for deadline := time.Now().Add(2 * time.Minute); ; {
		orders, err := order.Open(ctx, store, cfg)
		if !errors.Is(err, order.ErrNoSecret) || ctx.Err() != nil || time.Now().After(deadline) {
			return orders, err
		}
		logger.Warn("the store is not ready; trying again", "error", err)
		if !command.Sleep(ctx, time.Second) {
			return nil, ctx.Err()
		}
	}
}
