package main

import (
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print one JSON object a line"}
}

func rawFlag() cli.Flag {
	return &cli.BoolFlag{Name: "raw", Usage: "write only the message's bytes, to a file or a pipe"}
}

func (op *operation) checkRaw() error {
	if op.Bool("raw") && (op.Bool("json") || terminal.Is(op.Root().Writer)) {
		return command.UsageError(op.Command, "--raw writes to a file or a pipe, and does not go with --json")
	}
	return nil
}

func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "do not ask for confirmation"}
}

func timeoutFlag() cli.Flag {
	return &cli.DurationFlag{Name: "timeout", Usage: "give up waiting after this long", Value: 2 * time.Minute, Validator: positive[time.Duration]}
}
