package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/text"
)

func explainCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "explain",
		Usage:     "Tell what happened to one key, and what it waits for",
		ArgsUsage: "CONSUMER KEY|NUMBER|REFERENCE|VALUE",
		Description: `In place of the key it takes the entity's number, the reference that a customer quotes, or
the value of an attribute. The exit code is 1 if that means no key, or several.

Examples:
  onceflow explain orders A-1001
  onceflow explain orders 0ZZYpKUglYE1 --json
  onceflow explain orders pi_3Nx --follow
  onceflow explain orders -- -key-with-a-dash`,
		Flags: []cli.Flag{jsonFlag(), &cli.BoolFlag{Name: "follow", Usage: "one timeline of the key in all consumers, from cause to effect"}},
	}, arity{2, 2}, func(ctx context.Context, op *operation) error {
		c, err := op.consumerToRead(ctx)
		if err != nil {
			return err
		}
		if op.Bool("follow") {
			return follow(ctx, op, c)
		}
		e, err := c.Explain(ctx, op.Args().Get(1))
		switch {
		case err != nil:
		case op.Bool("json"):
			op.object(e)
		default:
			printEntity(op.printer, e)
			printTimeline(op.printer, e)
			printWaiting(op.printer, e)
		}
		return err
	})
}

func printEntity(p *printer, e *admin.Explanation) {
	p.row("key", e.Key)
	if e.FoundBy != "" {
		p.row("found by", e.FoundBy)
	}
	if !e.Erased.IsZero() {
		p.row("erased", e.Erased)
		return
	}
	entity := e.Entity
	if entity == nil {
		p.row("entity", "none: no message of this key has been handled, or its entity has expired")
		return
	}
	if entity.State != "" {
		p.row("state", entity.State)
	}
	p.row("number", entity.Number)
	p.row("version", entity.Version)
	for _, name := range slices.Sorted(maps.Keys(entity.Attributes)) {
		p.row("attribute", name+"="+strings.Join(entity.Attributes[name], ", "))
	}
	if !entity.Expires.IsZero() {
		p.row("expires", entity.Expires)
	}
	if entity.BlockedBy != 0 {
		p.row("blocked", fmt.Sprintf("until dead letter %s is redriven or discarded", entity.BlockedBy))
	}
	if entity.Binary != nil {
		p.row("data", text.Count(len(entity.Binary), "byte")+" in the consumer's own codec; --json has them")
	} else if entity.Text != "" {
		p.line("")
		p.line("Data")
		p.content(entity.Content)
	}
}

func printTimeline(p *printer, e *admin.Explanation) {
	p.line("")
	switch {
	case e.Truncated:
		p.line("Timeline (the entity keeps only its latest outcomes)")
	case e.Entity != nil && e.Entity.State == "":
		p.line("Timeline (only dead letters: without a state machine, no history is kept)")
	default:
		p.line("Timeline")
	}
	if len(e.Timeline) == 0 {
		p.line("  nothing")
		return
	}
	p.row("  TIME", "EVENT", "MESSAGE", "OUTCOME", "WHAT HAPPENED")
	for _, m := range e.Timeline {
		p.row(m.Time.UTC().Format(momentLayout), brief(m.Event, 40), brief(m.MessageID, 40), m.Outcome, happened(&m, nil))
	}
}

const momentLayout = "  2006-01-02 15:04:05.000Z"

// happened words a moment, whose emits some consumers read.
func happened(m *admin.Moment, readBy []string) string {
	var what []string
	if m.From != m.To {
		what = append(what, m.From+" -> "+m.To)
	}
	if len(m.Emitted) > 0 {
		what = append(what, "emitted "+strings.Join(m.Emitted, ", "))
	}
	if len(readBy) > 0 {
		what = append(what, "read by "+strings.Join(readBy, ", "))
	}
	if m.Letter != 0 {
		what = append(what, "dead letter "+m.Letter.String())
	}
	if m.Note != "" {
		what = append(what, brief(m.Note, 200))
	}
	return strings.Join(what, "; ")
}

func follow(ctx context.Context, op *operation, c *admin.Consumer) error {
	trail, err := c.Follow(ctx, op.Args().Get(1))
	if err != nil {
		return err
	}
	if op.Bool("json") {
		op.object(trail)
		return nil
	}
	op.row("CONSUMER", "KEY", "STATE", "PARKED", "UNSENT", "DEAD")
	for _, e := range trail.Keys {
		state := "(no entity)"
		if e.Entity != nil {
			state = e.Entity.State
		}
		op.row(e.Consumer, e.Key, state, len(e.Parked), len(e.Unsent), len(e.Letters))
	}
	if trail.More {
		op.line("There are more keys, which are left out.")
	}
	op.line("")
	op.line("Timeline (without a state machine, a consumer keeps only its dead letters)")
	op.row("  TIME", "CONSUMER", "KEY", "EVENT", "MESSAGE", "OUTCOME", "WHAT HAPPENED")
	for _, s := range trail.Steps {
		op.row(s.Time.UTC().Format(momentLayout), s.Consumer, brief(s.Key, 40), brief(s.Event, 40), brief(s.MessageID, 40), s.Outcome, happened(&s.Moment, s.ReadBy))
	}
	return nil
}

func printWaiting(p *printer, e *admin.Explanation) {
	section := func(n int, title string, heads ...any) {
		if n > 0 {
			p.line("")
			p.line("%s", title)
			p.row(heads...)
		}
	}
	section(len(e.Parked), "Parked", "  EVENT", "MESSAGE", "DEADLINE", "WAITS FOR")
	for _, parked := range e.Parked {
		p.row("  "+brief(parked.Event, 40), brief(parked.MessageID, 40), parked.Deadline, parked.WaitsFor)
	}
	section(len(e.Timers), "Timers", "  NAME", "DUE")
	for _, t := range e.Timers {
		p.row("  "+t.Name, t.Due)
	}
	section(len(e.Unsent), "Emitted, and still in the outbox", "  SUBJECT", "COMMITTED", "ID")
	for _, u := range e.Unsent {
		p.row("  "+u.Subject, u.Committed, u.ID)
	}
}
