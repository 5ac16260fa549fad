package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "count the stored orders that this build could not handle",
		Description: `Run it with the new build before a deploy, beside the running workers. It changes
no order. The exit code is 1 if there is one that it could not handle.

   orderworker check --nats nats://localhost:4222 --store redis://localhost:6379`,
		Action: checkOrders,
	}
}

func checkOrders(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return command.UsageError(cmd, "check takes no arguments, but got %q", cmd.Args().First())
	}
	logger, err := newLogger(cmd, slog.LevelWarn)
	if err != nil {
		return err
	}
	cfg, err := orderConfig(cmd)
	if err != nil {
		return err
	}
	servers := connect.FromCommand(cmd)
	if err := servers.CheckStoreExists(); err != nil {
		return err
	}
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
	defer nats.Close()
	fitness, err := orders.Check(ctx, nats.JS)
	if err != nil {
		return err
	}
	if _, err := fmt.Println(fitness); err != nil || fitness.Unfit == 0 {
		return err
	}
	return cli.Exit("", command.ExitFailure)
}
