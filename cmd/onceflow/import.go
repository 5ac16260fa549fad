package main

import (
	"context"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

func importCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "import",
		Usage:     "Write an export to an empty store",
		ArgsUsage: "CONSUMER [FILE]",
		Description: `Reads FILE or standard input, and writes it to --store, which must not know the consumer.
A file that is cut, damaged or another consumer's is refused before anything is written.

If the consumer has gone on since the export, the store has gone back in time. Workers and
status notice that, and say how to mend it.

Stop the workers first. After an interruption, run it again with the same file.

Examples:
  onceflow import orders orders.export --store postgres://app@localhost/app
  gunzip < orders.export.gz | onceflow import orders --yes`,
		Flags: []cli.Flag{yesFlag(), jsonFlag()},
	}, arity{1, 2}, importConsumer)
}

func importConsumer(ctx context.Context, op *operation) error {
	input := op.Root().Reader
	if path := op.file(); path != "" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	} else if terminal.Is(input) {
		return command.UsageError(op.Command, "name a FILE, or send one to standard input")
	}
	name := op.Args().First()
	result, err := op.admin.Import(ctx, name, input, admin.Transfer{Progress: op.progress("Imported"), Confirm: func(ctx context.Context, warnings []string) error {
		if len(warnings) == 0 {
			return nil
		}
		return op.warnAndConfirm(ctx, warnings, "Import it?")
	}})
	switch {
	case err != nil:
		return err
	case op.Bool("json"):
		op.object(result)
		return nil
	case !result.Already:
		op.line("Imported and checked %s.", describeTotals(result.Totals))
	}
	op.line("The store has the export of consumer %s. `onceflow status %[1]s` says whether the consumer has gone on since.", name)
	return nil
}
