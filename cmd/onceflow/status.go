package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
)

func statusCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "status",
		Usage:     "Show how consumers and producers stand, and what is stalling them",
		ArgsUsage: "[CONSUMER|PRODUCER]",
		Description: `Without a name, it covers every consumer and producer.

Examples:
  onceflow status --nats nats://localhost:4222 --store redis://localhost:6379
  onceflow status orders --json
  onceflow status orders --check || echo stalled`,
		Flags: []cli.Flag{jsonFlag(), &cli.BoolFlag{Name: "check", Usage: "exit with 1 if anything is stalled"}},
	}, arity{0, 1}, status)
}

func status(ctx context.Context, op *operation) error {
	producers, err := op.admin.Producers(ctx)
	if err != nil {
		return err
	}
	if op.Args().Present() {
		producers = slices.DeleteFunc(producers, func(p *admin.Producer) bool { return p.Name() != op.Args().First() })
	}
	consumers, err := op.consumers(ctx)
	if errors.Is(err, admin.ErrNotFound) && op.Args().Present() && len(producers) > 0 {
		consumers = nil
	} else if err != nil {
		return err
	}
	stalled := len(consumers)+len(producers) == 0
	if stalled {
		op.note("No consumer has run on this NATS account.")
	}
	statuses := make([]admin.Status, len(consumers))
	for i, c := range consumers {
		if statuses[i], err = c.Status(ctx); err != nil {
			return err
		}
		stalled = stalled || len(statuses[i].Stalls) > 0
		if op.Bool("json") {
			op.object(statuses[i])
		}
	}
	ofProducers := make([]admin.ProducerStatus, len(producers))
	for i, p := range producers {
		if ofProducers[i], err = p.Status(ctx); err != nil {
			return err
		}
		stalled = stalled || len(ofProducers[i].Stalls) > 0
		if op.Bool("json") {
			op.object(ofProducers[i])
		}
	}
	if !op.Bool("json") && len(statuses) > 0 {
		printStatuses(op.printer, statuses)
	}
	if !op.Bool("json") && len(ofProducers) > 0 {
		if len(statuses) > 0 {
			op.line("")
		}
		printProducers(op.printer, ofProducers)
	}
	if stalled && op.Bool("check") {
		return cli.Exit("", command.ExitFailure)
	}
	return nil
}

func printProducers(p *printer, statuses []admin.ProducerStatus) {
	p.row("PRODUCER", "BACKLOG", "OLDEST", "SCHEDULES", "RELAY")
	for _, s := range statuses {
		relay := "none"
		if s.Relaying {
			relay = fmt.Sprintf("%s (pid %d)", s.Host, s.PID)
		}
		p.row(s.Producer, s.Backlog, time.Duration(s.BacklogAge)*time.Second, len(s.Schedules), relay)
	}
	p.line("")
	for _, s := range statuses {
		printStalls(p, "producer "+s.Producer, s.Stalls, s.Notes)
	}
}

func printStalls(p *printer, of string, stalls, notes []admin.Notice) {
	if len(stalls) == 0 {
		p.line("%s: Nothing is stalling it.", of)
	}
	for _, stall := range slices.Concat(stalls, notes) {
		p.line("%s: %s", of, stall.Message)
	}
}

func printStatuses(p *printer, statuses []admin.Status) {
	p.row("CONSUMER", "STREAM", "BACKLOG", "IN FLIGHT", "RETRYING", "PARKED", "OVERDUE", "TIMERS", "DEAD", "WORKERS")
	for _, s := range statuses {
		p.row(s.Consumer, s.Stream, s.Backlog, s.InFlight, s.Retrying, s.ParkedKeys, s.Overdue, s.Timers, s.DeadLetters, len(s.Workers))
	}
	if s := statuses[0]; len(statuses) == 1 && len(s.Workers) > 0 {
		p.line("")
		p.row("HOST", "PID", "STATE", "UP", "IN FLIGHT", "DONE", "DUPLICATES", "RETRIES", "DEAD", "ERASED", "BUILD")
		for _, w := range s.Workers {
			p.row(w.Host, w.PID, workerState(w), max(w.Seen.Sub(w.Started), 0).Round(time.Second), w.InFlight,
				w.Outcomes["done"], w.Outcomes["duplicate"], w.Outcomes["retry"], w.Outcomes["dead"], w.Outcomes["erased"], w.Build)
		}
	}
	if len(statuses) == 1 {
		printPartitions(p, statuses[0].Partitions)
		printStates(p, &statuses[0])
	}
	p.line("")
	for _, s := range statuses {
		printStalls(p, s.Consumer, s.Stalls, s.Notes)
	}
}

func workerState(w admin.Worker) string {
	switch {
	case w.Trouble != "":
		return "not ready"
	case w.Standby:
		return "standby"
	default:
		return "running"
	}
}

func pauseCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "pause",
		Usage:     "Stop deliveries, timers and redrives for all workers",
		ArgsUsage: "CONSUMER",
		Description: `Workers finish what they hold, and keep running. The pause is kept by the server
(NATS 2.11 or later), so it outlasts their restarts.

Examples:
  onceflow pause orders
  onceflow pause orders --for 10m`,
		Flags: []cli.Flag{
			jsonFlag(),
			&cli.DurationFlag{Name: "for", Usage: "resume by itself after `DURATION`", HideDefault: true, Validator: positive[time.Duration]},
		},
	}, arity{1, 1}, func(ctx context.Context, op *operation) error {
		c, err := op.consumer(ctx)
		if err == nil {
			err = c.Pause(ctx, op.Duration("for"))
		}
		if err != nil {
			return err
		}
		end := fmt.Sprintf("until `onceflow resume %s`", c.Name())
		if op.IsSet("for") {
			end = fmt.Sprint("for ", op.Duration("for"))
		}
		printPause(op, c, true, "paused "+end)
		return nil
	})
}

func resumeCommand() *cli.Command {
	return operate(&cli.Command{
		Name:        "resume",
		Usage:       "End a pause",
		ArgsUsage:   "CONSUMER",
		Description: "Example:\n  onceflow resume orders",
		Flags:       []cli.Flag{jsonFlag()},
	}, arity{1, 1}, func(ctx context.Context, op *operation) error {
		c, err := op.consumer(ctx)
		if err == nil {
			err = c.Resume(ctx)
		}
		if err == nil {
			printPause(op, c, false, "resumed")
		}
		return err
	})
}

func printPause(op *operation, c *admin.Consumer, paused bool, words string) {
	if !op.Bool("json") {
		op.line("Consumer %s is %s.", c.Name(), words)
		return
	}
	op.object(struct {
		Consumer string `json:"consumer"`
		Paused   bool   `json:"paused"`
	}{c.Name(), paused})
}

func positive[N int | float64 | time.Duration](n N) error {
	if n > 0 {
		return nil
	}
	return fmt.Errorf("%v is not above zero", n)
}
