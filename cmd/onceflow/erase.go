package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/terminal"
	"github.com/onceflow/onceflow/internal/text"
)

func eraseCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "erase",
		Usage:     "Remove all that is stored about one key, for good",
		ArgsUsage: "CONSUMER KEY",
		Description: `It removes the entity, its history, parked events, timers, attributes and dead letters,
and says what remains elsewhere. A tombstone stays, which holds the key and the time.
The key's later messages are acked and counted, and have no effect; see "onceflow lift".

Workers may be running or stopped. It is safe to run again.

Examples:
  onceflow erase orders A-1001
  onceflow erase orders A-1001 --yes --json`,
		Flags: []cli.Flag{yesFlag(), jsonFlag(), timeoutFlag()},
	}, arity{2, 2}, func(ctx context.Context, op *operation) error {
		c, err := op.consumer(ctx)
		if err != nil {
			return err
		}
		key := op.Args().Get(1)
		if !op.Bool("yes") && !op.Bool("json") {
			previewErasure(ctx, op, c, key)
		}
		if err := op.confirm(ctx, fmt.Sprintf("Erase %s of %s for good?", terminal.Value(key), c.Name())); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, op.Duration("timeout"))
		defer cancel()
		erased, err := c.Erase(ctx, key)
		switch {
		case errors.Is(err, admin.ErrNotFound):
			if e, unknown := c.Explain(ctx, key); unknown == nil && e.Key != key {
				return fmt.Errorf("nothing was erased: %.100q is no key, but stands for the key %.100q", key, e.Key)
			}
		case err != nil:
		case op.Bool("json"):
			op.object(erased)
		default:
			op.line("Erased %s of %s, and %s. What remains:", terminal.Value(key), c.Name(), text.Count(erased.Letters, "dead letter"))
			op.line("")
			op.row("WHERE", "WHAT", "HOW LONG")
			for _, r := range erased.Remains {
				op.row(r.Where, r.What, r.HowLong)
			}
		}
		return err
	})
}

// previewErasure shows what it can. An entity that cannot be read can still be erased.
func previewErasure(ctx context.Context, op *operation, c *admin.Consumer, key string) {
	switch e, err := c.Explain(ctx, key); {
	case err != nil:
		op.note("%v", err)
	case e.Key != key:
		op.note("%s is not a key. It stands for the key %s.", terminal.Value(key), terminal.Value(e.Key))
	default:
		printEntity(op.printer, e)
		op.line("")
		op.line("It has %s of history, %s, %s and %s.", text.Count(len(e.Timeline), "line"),
			text.Count(len(e.Parked), "parked event"), text.Count(len(e.Timers), "timer"), text.Count(len(e.Letters), "dead letter"))
	}
}

func liftCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "lift",
		Usage:     "Remove an erased key's tombstone, so that the key can be used again",
		ArgsUsage: "CONSUMER KEY",
		Description: `Nothing that was erased comes back. The key's next message begins a new entity,
even if it is an old event that is sent again under a new id. Events that came while the
key was erased have used up their ids, and need new ones too.

Example:
  onceflow lift orders A-1001`,
		Flags: []cli.Flag{yesFlag(), timeoutFlag()},
	}, arity{2, 2}, func(ctx context.Context, op *operation) error {
		c, err := op.consumer(ctx)
		if err != nil {
			return err
		}
		key := op.Args().Get(1)
		if err := op.confirm(ctx, fmt.Sprintf("Let %s handle the messages of %s again?", c.Name(), terminal.Value(key))); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, op.Duration("timeout"))
		defer cancel()
		if err := c.Lift(ctx, key); err != nil {
			return err
		}
		op.line("Lifted the tombstone of %s. Its next message begins a new entity.", terminal.Value(key))
		return nil
	})
}
