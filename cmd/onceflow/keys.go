package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
)

func keysCommand() *cli.Command {
	text := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, Category: "Filter", OnlyOnce: true}
	}
	return operate(&cli.Command{
		Name:      "keys",
		Usage:     "List entities by state, age, key or attribute",
		ArgsUsage: "CONSUMER",
		Description: `With an index, --state, --parked and --attribute read only the entities that it lists.
Otherwise every entity is read, in no order. Workers go on meanwhile.

Examples:
  onceflow keys orders --state awaiting_payment --in-state-for 1h
  onceflow keys orders --idle-for 3d
  onceflow keys orders --parked --oldest --limit 20
  onceflow keys orders --attribute payment=pi_3Nx --json`,
		Flags: []cli.Flag{
			text("state", "entities in this `STATE`"),
			text("idle-for", "those on which no event has had an effect for `DURATION`: 90s, 2h or 3d"),
			text("in-state-for", "those that have been in their state for `DURATION`"),
			text("prefix", "those whose key begins with `TEXT`"),
			text("attribute", "those with the attribute `NAME=VALUE`; =VALUE takes any name"),
			text("holds", "those with `TEXT` as a whole value in their data"),
			&cli.BoolFlag{Name: "parked", Usage: "those with parked events", Category: "Filter"},
			&cli.IntFlag{Name: "limit", Usage: "only `N` of them", Category: "Filter", HideDefault: true, Config: decimal, Validator: positive[int]},
			&cli.BoolFlag{Name: "oldest", Usage: "with --limit, those longest in their state first", Category: "Filter"},
			jsonFlag(),
		},
	}, arity{1, 1}, listKeys)
}

func (op *operation) query() (q admin.Query, err error) {
	// A script's unset variable must not widen the list that it acts on.
	for _, name := range []string{"state", "prefix", "holds"} {
		if op.IsSet(name) && op.String(name) == "" {
			return q, command.UsageError(op.Command, "--%s is empty", name)
		}
	}
	q = admin.Query{
		State: op.String("state"), Prefix: op.String("prefix"), Holds: op.String("holds"),
		Parked: op.Bool("parked"), Limit: op.Int("limit"), Oldest: op.Bool("oldest"),
	}
	for name, d := range map[string]*time.Duration{"idle-for": &q.IdleFor, "in-state-for": &q.InStateFor} {
		var ok bool
		if *d, ok = parseAge(op.String(name)); !ok && op.IsSet(name) {
			return q, command.UsageError(op.Command, "--%s: %.40q is no duration: use 90s, 2h or 3d", name, op.String(name))
		}
	}
	switch q.Attribute, q.Value, _ = strings.Cut(op.String("attribute"), "="); {
	case op.IsSet("attribute") && q.Value == "":
		return q, command.UsageError(op.Command, "--attribute takes NAME=VALUE, or =VALUE for any name")
	case q.Oldest && q.Limit == 0:
		return q, command.UsageError(op.Command, "--oldest needs --limit")
	}
	return q, nil
}

// tableRows is how many rows of a long list are aligned with each other, and so kept in memory.
const tableRows = 1000

func listKeys(ctx context.Context, op *operation) error {
	q, err := op.query()
	if err != nil {
		return err
	}
	c, err := op.consumerToRead(ctx)
	if err != nil {
		return err
	}
	n, asJSON := 0, op.Bool("json")
	for k, err := range c.Keys(ctx, q) {
		if err != nil {
			return err
		}
		if asJSON {
			op.object(k)
		} else {
			printKey(op.printer, &k, n == 0)
		}
		if n++; n%tableRows == 0 {
			if err := op.flush(); err != nil {
				return err
			}
		}
	}
	if n > 0 {
		return nil
	}
	if !asJSON {
		op.note("No entity matches.")
	}
	d, err := c.Diagram(ctx)
	if d != nil && q.State != "" && !slices.Contains(d.States, q.State) {
		op.note("The states of consumer %s are: %s.", c.Name(), strings.Join(d.States, ", "))
	}
	return err
}

func printKey(p *printer, k *admin.Key, first bool) {
	if first {
		p.row("KEY", "STATE", "SINCE", "CHANGED", "PARKED", "NUMBER")
	}
	switch {
	case k.Damage != "":
		p.row(k.Key, "(cannot be read)", "", "", "", k.Number)
	case k.Since.IsZero():
		p.row(k.Key, k.State, "", "", k.Parked, k.Number)
	default:
		p.row(k.Key, k.State, k.Since, k.Changed, k.Parked, k.Number)
	}
}

// printStates prints a status's counts by state.
func printStates(p *printer, s *admin.Status) {
	if len(s.States) == 0 {
		return
	}
	p.line("")
	p.row("STATE", "ENTITIES")
	for _, state := range slices.Sorted(maps.Keys(s.States)) {
		p.row(state, s.States[state])
	}
	if !s.StatesAsOf.IsZero() {
		p.line("Some counts are as of %s.", s.StatesAsOf.UTC().Format("2006-01-02 15:04:05Z"))
	}
}
