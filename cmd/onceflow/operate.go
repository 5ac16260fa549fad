package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

// operation is a command that is connected to NATS and the store.
type operation struct {
	*cli.Command
	*printer
	js    jetstream.JetStream
	store *idem.Store
	admin *admin.Admin
}

// arity is how many arguments a command takes, the consumer included. A negative
// most means any number.
type arity struct{ least, most int }

// operate completes a command that works on consumers. Its flags are its own, and
// not the root's, because `id new` has another --store.
func operate(cmd *cli.Command, args arity, action func(context.Context, *operation) error) *cli.Command {
	cmd.Flags = slices.Concat(cmd.Flags, connect.Flags())
	cmd.Action = func(ctx context.Context, cmd *cli.Command) error {
		if n := cmd.NArg(); n < args.least || args.most >= 0 && n > args.most {
			return command.UsageError(cmd, "wrong number of arguments: use %s", strings.TrimSpace(cmd.FullName()+" "+cmd.ArgsUsage))
		}
		return printable(connected(ctx, cmd, action))
	}
	return cmd
}

func connected(ctx context.Context, cmd *cli.Command, action func(context.Context, *operation) error) (err error) {
	options := connect.FromCommand(cmd)
	if _, err := os.Stat(options.Data); errors.Is(err, fs.ErrNotExist) && (options.NATS == "" || options.Store == "") {
		return fmt.Errorf("there is no data folder %q: give the workers' --nats and --store, or their --data", options.Data)
	}
	// Risky settings are for doctor to report, and not for every command.
	logger := slog.New(slog.NewTextHandler(cmd.Root().ErrWriter, &slog.HandlerOptions{Level: slog.LevelError}))
	n, err := options.OpenNATS(ctx, logger)
	if err != nil {
		return err
	}
	defer n.Close()
	options.Store = tolerateEviction(options.Store)
	s, err := options.OpenStore(ctx, logger)
	if err != nil {
		return err
	}
	defer s.CloseUnused(ctx)

	op := &operation{Command: cmd, printer: newPrinter(cmd.Root().Writer), js: n.JS, store: s.Store, admin: admin.New(n.JS, s.Store)}
	defer func() {
		if flushed := op.flush(); err == nil {
			err = flushed
		}
	}()
	return action(ctx, op)
}

// tolerateEviction lets an operator look at a Redis that workers would refuse.
func tolerateEviction(url string) string {
	url = strings.TrimSpace(url)
	switch {
	case !strings.HasPrefix(url, "redis") || strings.Contains(url, "allow_eviction="):
		return url
	case strings.Contains(url, "?"):
		return url + "&allow_eviction=true"
	}
	return url + "?allow_eviction=true"
}

// printable keeps users' text in an error from steering the terminal.
func printable(err error) error {
	if _, chosen := errors.AsType[cli.ExitCoder](err); err == nil || chosen {
		return err
	}
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	return errors.New(terminal.Escape(err.Error()))
}

// consumer returns the consumer that the first argument names.
func (op *operation) consumer(ctx context.Context) (*admin.Consumer, error) {
	return op.admin.Consumer(ctx, op.Args().First())
}

// consumerToRead is consumer for a command that shows entities. It warns if those are out of date.
func (op *operation) consumerToRead(ctx context.Context) (*admin.Consumer, error) {
	c, err := op.consumer(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.CheckStore(ctx); err != nil {
		op.note("Warning: what follows may be out of date: %v.", err)
	}
	return c, nil
}

// consumers is consumer, but returns them all if there is no argument.
func (op *operation) consumers(ctx context.Context) ([]*admin.Consumer, error) {
	if !op.Args().Present() {
		return op.admin.Consumers(ctx)
	}
	c, err := op.consumer(ctx)
	return []*admin.Consumer{c}, err
}

// note tells the operator something that is no part of the output.
func (op *operation) note(format string, args ...any) {
	_ = op.flush() // an error shows again at the last flush
	_, _ = fmt.Fprintln(op.Root().ErrWriter, terminal.Escape(fmt.Sprintf(format, args...)))
}

// confirm returns nil if the operator agrees, by --yes or at a terminal.
func (op *operation) confirm(ctx context.Context, question string) error {
	if op.Bool("yes") {
		return nil
	}
	if !terminal.Is(op.Root().Reader) {
		return command.UsageError(op.Command, "nothing was done: there is no terminal to confirm at, so add --yes")
	}
	_ = op.flush()
	_, _ = fmt.Fprint(op.Root().ErrWriter, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read of the terminal cannot be interrupted; it ends with the process
		line, _ := bufio.NewReader(op.Root().Reader).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was done")
}
