package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
	"github.com/onceflow/onceflow/internal/cli/terminal"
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

func exportCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "export",
		Usage:     "Write a consumer's data to a file",
		ArgsUsage: "CONSUMER [FILE]",
		Description: `Writes all that copy would move, to FILE or to standard output. The file holds the store's
secrets and your users' data, so only its owner may read it.

Stop the workers first, or pause the consumer.

Examples:
  onceflow export orders orders.export
  onceflow export orders | gzip > orders.export.gz`,
		Flags: []cli.Flag{jsonFlag()},
	}, arity{1, 2}, exportConsumer)
}

func exportConsumer(ctx context.Context, op *operation) error {
	path, stdout := op.file(), op.Root().Writer
	if path == "" && (terminal.Is(stdout) || op.Bool("json")) {
		return command.UsageError(op.Command, "name a FILE, or send standard output to one without --json")
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return err
	}
	var result admin.Transferred
	write := func(file io.Writer) (err error) {
		result, err = c.Export(ctx, file, admin.Transfer{Progress: op.progress("Exported")})
		return err
	}
	say := op.line
	if path == "" {
		say, err = op.note, write(stdout)
	} else {
		err = writePrivately(path, write)
	}
	switch {
	case err != nil:
		return err
	case op.Bool("json"):
		op.object(result)
	default:
		say("Exported %s. The file holds the store's secrets and your users' data: keep it private.", describeTotals(result.Totals))
	}
	for _, sentence := range result.LeftOut {
		op.note("%s", sentence)
	}
	return nil
}

// writePrivately replaces a file by one with mode 0600, once all of that is on the disk.
func writePrivately(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; to write to a pipe or a device, send standard output there", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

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

// file returns the second argument, or "" for standard input or output.
func (op *operation) file() string {
	if path := op.Args().Get(1); path != "-" {
		return path
	}
	return ""
}

func (op *operation) warnAndConfirm(ctx context.Context, warnings []string, question string) error {
	for _, warning := range warnings {
		op.note("%s", warning)
	}
	return op.confirm(ctx, question)
}

// progress returns a function that notes the totals so far: at once, and then every two seconds.
func (op *operation) progress(verb string) func(admin.Totals) {
	var last time.Time
	return func(totals admin.Totals) {
		if time.Since(last) >= 2*time.Second {
			last = time.Now()
			op.note("%s so far: %s", verb, describeTotals(totals))
		}
	}
}

func describeTotals(t admin.Totals) string {
	entities := fmt.Sprint(t.Entities, " entities")
	if t.Entities == 1 {
		entities = "1 entity"
	}
	return fmt.Sprintf("%s, %s, %s and %s", entities, terminal.Count(t.Tokens, "token"), terminal.Count(t.Timers, "timer"), terminal.Count(t.Emits, "unsent emit"))
}
