package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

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
