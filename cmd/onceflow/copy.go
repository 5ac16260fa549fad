package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
)

func copyCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "copy",
		Usage:     "Move a consumer to another store",
		ArgsUsage: "CONSUMER --to URL",
		Description: `Copies the consumer's entities, tokens, parked events, timers, unsent emits, settled range,
reserved IDs and secrets from --store to --to, and checks what it wrote. Workers then start
on the new store, and are refused on the old one. Dead letters are in NATS, and stay there.
Producers are not moved: it names them, with the messages that they have yet to publish.

Stop the workers first, or pause the consumer. After an interruption, run it again.

Examples:
  onceflow copy orders --store redis://localhost --to postgres://app@localhost/app
  onceflow copy orders --to redis+cluster://a:6379,b:6379 --yes`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "to", Usage: "`URL` of the new store, in any form that --store takes", Required: true, Sources: cli.EnvVars("ONCEFLOW_TO")},
			yesFlag(), jsonFlag(),
		},
	}, arity{1, 1}, copyConsumer)
}

func copyConsumer(ctx context.Context, op *operation) error {
	target := connect.Options{Store: strings.TrimSpace(op.String("to"))}
	if target.Store == "" {
		return command.UsageError(op.Command, "--to needs the URL of the new store")
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return err
	}
	to, err := target.OpenStore(ctx, slog.New(slog.NewTextHandler(op.Root().ErrWriter, nil)))
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "--store", "--to"))
	}
	defer to.CloseUnused(ctx)
	result, err := c.Copy(ctx, to.Store, admin.Transfer{Progress: op.progress("Copied"), Confirm: func(ctx context.Context, warnings []string) error {
		op.note("Consumer %s will move from %s to %s. Workers will refuse the old store afterwards.",
			c.Name(), connect.FromCommand(op.Command).StoreName(), target.StoreName())
		return op.warnAndConfirm(ctx, warnings, "Move it?")
	}})
	if err != nil {
		return err
	}
	if op.Bool("json") {
		op.object(result)
		return nil
	}
	if !result.Already {
		op.line("Copied and checked %s.", describeTotals(result.Totals))
	}
	op.line("Consumer %s has moved to %s. Start its workers with that store.", c.Name(), target.StoreName())
	if paused, _ := c.Paused(ctx); paused {
		op.line("It is still paused: run `onceflow resume %s` with that store too.", c.Name())
	}
	return nil
}
