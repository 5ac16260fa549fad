package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

func repairCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "repair",
		Usage:     "Change one entity by hand",
		ArgsUsage: "CONSUMER KEY|NUMBER|REFERENCE",
		Description: `It shows the change and asks. A running worker then commits all of it at once, unless
the entity has changed since it was shown. The history records who, when and why.

A new state calls the machine's OnTransition, and releases the parked events that fit.
DATA is the bytes themselves, or @FILE. The entity's data must be in the consumer's codec.

Examples:
  onceflow repair orders A-1001 --state paid --why "the bank confirmed by phone"
  onceflow repair orders A-1001 --set-timer pay-within=48h --why "asked for more time"
  onceflow repair orders A-1001 --drop evt-17 --why "sent by mistake" --dry-run
  onceflow repair carts 42 --set-data @cart.json --emit 'carts.fixed={"cart":42}' --why "bug 311"`,
		DisableSliceFlagSeparator: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "why", Usage: "the `REASON`, for the history", Required: true},
			&cli.StringFlag{Name: "who", Usage: "your `NAME`, for the history", DefaultText: "user@host"},
			&cli.StringFlag{Name: "state", Usage: "put it in this `STATE`"},
			&cli.StringFlag{Name: "set-data", Usage: "replace its data by `DATA`"},
			&cli.StringSliceFlag{Name: "emit", Usage: "publish a message, given as `SUBJECT=DATA`"},
			&cli.StringSliceFlag{Name: "set-timer", Usage: "set or move a timer, given as `NAME=WHEN`: a duration from now, or an RFC 3339 time"},
			&cli.StringSliceFlag{Name: "cancel-timer", Usage: "cancel the timer with this `NAME`"},
			&cli.StringSliceFlag{Name: "release", Usage: "end the wait of the parked event with this message `ID`; if it does not fit, it is a conflict"},
			&cli.StringSliceFlag{Name: "drop", Usage: "forget the parked event with this message `ID`"},
			&cli.IntFlag{Name: "if-version", Usage: "refuse unless the entity is at version `N`", HideDefault: true, Validator: positive[int]},
			&cli.BoolFlag{Name: "dry-run", Usage: "show the change, and stop"},
			yesFlag(), timeoutFlag(),
			&cli.BoolFlag{Name: "json", Usage: "print only the entity afterwards, as explain does; with --dry-run, as it is"},
		},
	}, arity{2, 2}, runRepair)
}

func runRepair(ctx context.Context, op *operation) error {
	r, err := op.repair()
	if err != nil {
		return command.UsageError(op.Command, "%s", terminal.Escape(err.Error()))
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return err
	}
	before, err := c.Explain(ctx, op.Args().Get(1))
	if err != nil {
		return err
	}
	if before.Entity == nil {
		return fmt.Errorf("consumer %s has no entity %q", c.Name(), before.Key)
	}
	if by := before.FoundBy; by != "" && by != "number" && by != "reference" { // a mistyped key may be in another's data
		return fmt.Errorf("nothing was done: %q is no key. If you mean %q, whose %s has it, give that key", op.Args().Get(1), before.Key, by)
	}
	if r.Version = before.Entity.Version; op.IsSet("if-version") && int64(op.Int("if-version")) != r.Version {
		return fmt.Errorf("nothing was done: the entity is at version %d, and not at %d", r.Version, op.Int("if-version"))
	}
	if err := c.CheckRepair(ctx, before.Key, r); err != nil {
		return fmt.Errorf("nothing was done: %w", err)
	}
	if err := op.noteUnknownTimers(ctx, c, before, r.SetTimers); err != nil {
		return err
	}
	if op.Bool("json") && op.Bool("dry-run") {
		op.object(before)
		return nil
	}
	if !op.Bool("json") || !op.Bool("yes") {
		previewRepair(op.printer, before, &r)
	}
	if op.Bool("dry-run") {
		op.line("Nothing was done. To make just this change, add --if-version %d.", r.Version)
		return nil
	}
	if err := op.confirm(ctx, fmt.Sprintf("Repair %s of %s?", terminal.Value(before.Key), c.Name())); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, op.Duration("timeout"))
	defer cancel()
	if err := c.Repair(waiting, before.Key, r); err != nil {
		return errors.New(err.Error()) // also after an interrupt, since it says what may yet happen
	}
	after, err := c.Explain(ctx, before.Key)
	switch {
	case err != nil:
		op.note("Repaired, but the entity cannot be shown: %v", err)
	case op.Bool("json"):
		op.object(after)
	default:
		op.line("Repaired.")
		printTimeline(op.printer, after)
		printWaiting(op.printer, after)
	}
	return nil
}

// noteUnknownTimers only warns, since a handler around the machine may have timers of its own.
func (op *operation) noteUnknownTimers(ctx context.Context, c *admin.Consumer, e *admin.Explanation, timers []admin.Timer) error {
	d, err := c.Diagram(ctx)
	if d == nil {
		return err
	}
	for _, t := range timers {
		isSet := slices.ContainsFunc(e.Timers, func(set admin.Timer) bool { return set.Name == t.Name })
		if !isSet && !slices.ContainsFunc(d.Edges, func(edge admin.Edge) bool { return edge.Event == t.Name }) {
			op.note("The machine has no row for the timer %.100q. Unless its handler knows it, it will become a dead letter.", t.Name)
		}
	}
	return nil
}

// repair reads the flags.
func (op *operation) repair() (r admin.Repair, err error) {
	r = admin.Repair{
		Who: op.String("who"), Why: op.String("why"), State: op.String("state"),
		CancelTimers: op.StringSlice("cancel-timer"), Release: op.StringSlice("release"), Drop: op.StringSlice("drop"),
	}
	if !slices.ContainsFunc([]string{"state", "set-data", "emit", "set-timer", "cancel-timer", "release", "drop"}, op.IsSet) {
		return r, errors.New("say what to change, such as --state")
	}
	for _, name := range []string{"why", "state", "set-data"} { // as an unset variable of the shell leaves it
		if op.IsSet(name) && op.String(name) == "" {
			return r, fmt.Errorf("--%s is empty", name)
		}
	}
	if op.IsSet("set-data") {
		if r.Data, err = dataOrFile(op.String("set-data")); err != nil {
			return r, err
		}
	}
	for _, flag := range op.StringSlice("emit") {
		subject, value, ok := strings.Cut(flag, "=")
		if !ok {
			return r, fmt.Errorf("--emit %.100q is not SUBJECT=DATA", flag)
		}
		data, err := dataOrFile(value)
		if err != nil {
			return r, err
		}
		r.Emits = append(r.Emits, admin.Message{Subject: subject, Data: data})
	}
	for _, flag := range op.StringSlice("set-timer") {
		i := strings.LastIndexByte(flag, '=')
		due, err := time.Parse(time.RFC3339, flag[i+1:])
		if after, notDuration := time.ParseDuration(flag[i+1:]); notDuration == nil {
			due, err = time.Now().Add(after), nil
		}
		if i < 1 || err != nil {
			return r, fmt.Errorf("--set-timer %.100q is not NAME=WHEN, with a duration such as 48h or a time such as 2026-03-02T09:00:00Z", flag)
		}
		r.SetTimers = append(r.SetTimers, admin.Timer{Name: flag[:i], Due: due})
	}
	return r, nil
}

func dataOrFile(value string) ([]byte, error) {
	if name, ok := strings.CutPrefix(value, "@"); ok {
		return os.ReadFile(name)
	}
	return []byte(value), nil
}

// previewRepair shows a change beside what it replaces, and what it leaves.
func previewRepair(p *printer, e *admin.Explanation, r *admin.Repair) {
	p.row("key", e.Key)
	p.row("version", e.Entity.Version)
	if r.State != "" {
		p.row("state", e.Entity.State+" -> "+r.State)
	} else if e.Entity.State != "" {
		p.row("state", e.Entity.State+", which stays")
	}
	for _, t := range e.Timers {
		fate := "stays"
		if r.State != "" && r.State != e.Entity.State {
			fate = "is left to OnTransition"
		}
		if slices.ContainsFunc(r.SetTimers, func(set admin.Timer) bool { return set.Name == t.Name }) {
			fate = "is replaced"
		} else if slices.Contains(r.CancelTimers, t.Name) {
			fate = "is cancelled"
		}
		p.row("timer", fmt.Sprintf("%s, due %s, %s", t.Name, t.Due.UTC().Format(time.RFC3339), fate))
	}
	for _, t := range r.SetTimers {
		p.row("timer", fmt.Sprintf("%s is set for %s", t.Name, t.Due.UTC().Format(time.RFC3339)))
	}
	for _, parked := range e.Parked {
		fate := "is released if it fits"
		if slices.Contains(r.Drop, parked.MessageID) {
			fate = "is dropped"
		} else if slices.Contains(r.Release, parked.MessageID) {
			fate = "is released, or else is a conflict"
		}
		p.row("parked", fmt.Sprintf("%s (%s) %s", brief(parked.Event, 40), brief(parked.MessageID, 40), fate))
	}
	p.row("why", r.Why)
	show := func(title string, data []byte) {
		p.line("")
		p.line("%s", title)
		if utf8.Valid(data) {
			p.content(admin.Content{Text: string(data)})
		} else {
			p.content(admin.Content{Binary: data})
		}
	}
	if r.Data != nil {
		show("Data now", e.Entity.Bytes())
		show("Data afterwards", r.Data)
	}
	for _, m := range r.Emits {
		show("Emits to "+m.Subject, m.Data)
	}
	p.line("")
	if r.State != "" && r.State != e.Entity.State {
		p.line("The machine's OnTransition, if it has one, may emit and change timers too.")
	}
}
