package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/text"
)

func recoverCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "recover",
		Usage:     "Mend a store that has gone back in time, by handling messages again",
		ArgsUsage: "CONSUMER",
		Description: `After a restored backup or a failover that lost writes, JetStream has acks for commits
that the store lacks, and workers wait. This shows which messages must be handled again and,
once you agree, prepares that. The workers do the rest, whether they are waiting or start later.
It can be interrupted and run again.

Those messages have emitted before. With --emits mute they emit nothing now; with --emits resend
they emit again, under new ids. Messages that were not acked, and newer ones, always emit.

Examples:
  onceflow recover orders --emits mute --dry-run
  onceflow recover orders --emits mute --yes`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "emits", Usage: "`mute` or resend what the messages have emitted before"},
			&cli.BoolFlag{Name: "dry-run", Usage: "show the plan, and change nothing"},
			&cli.BoolFlag{Name: "partial", Usage: "go on although the stream no longer has all the messages"},
			yesFlag(), jsonFlag(),
		},
	}, arity{1, 1}, recoverStore)
}

func recoverStore(ctx context.Context, op *operation) error {
	emits := op.String("emits")
	if emits != "mute" && emits != "resend" && (op.IsSet("emits") || !op.Bool("dry-run")) {
		return command.UsageError(op.Command, "say what becomes of the messages' emits: --emits mute, or --emits resend")
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return err
	}
	plan, err := c.PlanRecovery(ctx)
	switch {
	case err != nil:
		return err
	case plan == nil && op.Bool("json"):
		op.object(admin.Recovery{Consumer: c.Name(), Gone: []admin.Range{}})
		return nil
	case plan == nil:
		op.line("The store has all that consumer %s has acked, or its replay is prepared already; nothing was changed.", c.Name())
		return nil
	case op.Bool("json"):
		op.object(plan)
	default:
		printRecovery(op.printer, plan, emits)
	}

	if len(plan.Gone) > 0 && !op.Bool("partial") {
		return errors.New("nothing was done: stream " + plan.Stream + " no longer has " + nameGone(plan) +
			". Have the producers send them again, and add --partial to replay the rest")
	}
	if plan.Replaced && !op.Bool("partial") {
		return errors.New("nothing was done: stream " + plan.Stream + " has been created again, or has lost its last messages. " +
			"Have the producers send those of the lost time again, and add --partial to replay the rest")
	}
	if op.Bool("dry-run") {
		return nil
	}
	if err := op.confirm(ctx, "Prepare this replay?"); err != nil {
		return err
	}
	if err := c.Recover(ctx, admin.Replay(emits)); err != nil {
		return err
	}
	if !op.Bool("json") {
		op.line("The replay is prepared. Workers carry it out, and `onceflow status %s` follows it.", c.Name())
	}
	return nil
}

func printRecovery(p *printer, plan *admin.Recovery, emits string) {
	p.line("%s", plan.Rollback.String())
	if plan.From <= plan.Until {
		p.line("Sequences %d to %d of stream %s will be delivered again. Those that the store has kept are dropped as duplicates.", plan.From, plan.Until, plan.Stream)
	}
	switch emits {
	case "mute":
		p.line("What they emit is muted, unless they had not been acked.")
	case "resend":
		p.line("What they emit is sent again, under new ids.")
	}
	p.line("Newer messages and timers wait until the replay has caught up. Entities that it makes anew get other numbers and references.")
	if plan.Letters > 0 {
		p.line("%s will be deleted, since the replay decides on those messages anew.", text.Count(plan.Letters, "dead letter"))
	}
	if plan.Expired {
		p.line("The first of them are older than tokens are kept, so some that the store has kept may take effect a second time.")
	}
	if len(plan.Gone) > 0 {
		p.line("Gone from the stream: %s.", nameGone(plan))
	}
}

// nameGone names the first ranges that are gone.
func nameGone(plan *admin.Recovery) string {
	const most = 10
	var names []string
	for _, r := range plan.Gone[:min(len(plan.Gone), most)] {
		if r.First == r.Last {
			names = append(names, fmt.Sprint(r.First))
		} else {
			names = append(names, fmt.Sprintf("%d to %d", r.First, r.Last))
		}
	}
	if more := len(plan.Gone) - most; more > 0 {
		names = append(names, "and "+text.Count(more, "more range"))
	}
	return "sequences " + strings.Join(names, ", ")
}
