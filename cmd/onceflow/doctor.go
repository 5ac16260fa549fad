package main

import (
	"context"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/text"
)

func doctorCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "doctor",
		Usage:     "Check NATS, streams, consumers, producers and the store against the promise",
		ArgsUsage: "[CONSUMER]",
		Description: `Each finding says what it can lose and how to fix it. A warning needs a fault to
lose something. An unsafe setting needs none, and makes the exit code 1.

Examples:
  onceflow doctor
  onceflow doctor orders --output NOTIFICATIONS --monitor http://localhost:8222`,
		Flags: []cli.Flag{
			jsonFlag(),
			&cli.StringFlag{Name: "monitor", Usage: "`URL` of the NATS server's monitoring port, to read its sync_interval"},
			&cli.StringSliceFlag{Name: "output", Usage: "a `STREAM` that is emitted to; without any, all other streams are checked"},
		},
	}, arity{0, 1}, doctor)
}

func doctor(ctx context.Context, op *operation) error {
	consumers, err := op.consumers(ctx)
	if err != nil {
		return err
	}
	hints := admin.Hints{Monitor: op.String("monitor"), Outputs: op.StringSlice("output")}
	if op.IsSet("monitor") && hints.Monitor == "" {
		return command.UsageError(op.Command, "--monitor is empty")
	}
	if op.String("nats") == "" {
		hints.SyncInterval = time.Second // as package embedded sets it
	}
	findings, err := op.admin.Doctor(ctx, consumers, hints)
	if err != nil {
		return err
	}

	counts := map[admin.Level]int{}
	for _, f := range findings {
		if counts[f.Level]++; op.Bool("json") {
			op.object(f)
		} else {
			printFinding(op.printer, f)
		}
	}
	if !op.Bool("json") {
		op.line("")
		op.line("%s checked: %d unsafe, %s, %d unknown.", text.Count(len(consumers), "consumer"),
			counts[admin.Unsafe], text.Count(counts[admin.Warning], "warning"), counts[admin.Unknown])
	}
	if counts[admin.Unsafe] > 0 {
		return cli.Exit("", command.ExitFailure)
	}
	return nil
}

func printFinding(p *printer, f admin.Finding) {
	part, level := f.Part, string(f.Level)
	if f.Consumer != "" {
		part = f.Consumer + ", " + part
	}
	if f.Level == admin.Unsafe {
		level = "UNSAFE"
	}
	p.line("%-8s %s: %s", level, part, f.Setting)
	if f.Level != admin.OK {
		p.line("%8s risk: %s", "", f.Risk)
		p.line("%8s fix:  %s", "", f.Fix)
	}
}
