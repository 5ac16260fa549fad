package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/urfave/cli/v3"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is the error for a wrong command line.
func usageError(cmd *cli.Command, format string, args ...any) error {
	return cli.Exit(fmt.Sprintf("%s\nRun '%s --help' for usage.", fmt.Sprintf(format, args...), cmd.FullName()), exitUsage)
}

// checkUsage makes a bad flag, or a missing or unknown subcommand, a usageError
// throughout a tree of commands.
func checkUsage(cmd *cli.Command) {
	cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		return usageError(cmd, "%v", err)
	}
	if len(cmd.Commands) == 0 {
		cmd.HideHelpCommand = true // "help" may be a key or a name
	} else if cmd.Action == nil {
		cmd.Action = needSubcommand
	}
	for _, sub := range cmd.Commands {
		checkUsage(sub)
	}
}

func needSubcommand(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd, "there is no command %q", cmd.Args().First())
	}
	show := cli.ShowSubcommandHelp
	if cmd == cmd.Root() {
		show = cli.ShowRootCommandHelp
	}
	cmd.Root().Writer = cmd.Root().ErrWriter
	cmd.Writer = cmd.Root().ErrWriter
	if err := show(cmd); err != nil {
		return err
	}
	return cli.Exit("", exitUsage)
}

// report prints err and returns the exit code for it. A command chooses its own
// with cli.Exit.
func report(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	if message := err.Error(); message != "" {
		_, _ = fmt.Fprintln(stderr, "onceflow:", message)
	}
	if exit, ok := errors.AsType[cli.ExitCoder](err); ok {
		return min(exit.ExitCode(), exitUsage) // the library has 3 for an unknown help topic
	}
	return exitFailure
}
