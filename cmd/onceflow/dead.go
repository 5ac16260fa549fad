package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
)

func deadCommand() *cli.Command {
	return &cli.Command{
		Name:     "dead",
		Usage:    "List, show, redrive and discard dead letters",
		Commands: []*cli.Command{deadListCommand(), deadShowCommand(), deadRedriveCommand(), deadDiscardCommand()},
	}
}

func deadListCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "list",
		Usage:     "List dead letters, or group them by error",
		ArgsUsage: "CONSUMER",
		Description: `Examples:
  onceflow dead list orders --group
  onceflow dead list orders --since 2h --error timeout --limit 20
  onceflow dead list orders --key A-1001 --json
  onceflow dead list mailer --mentions A-1001`,
		Flags: append(filterFlags(), jsonFlag(), &cli.BoolFlag{Name: "group", Usage: "one line for each error, with ids and numbers left out"}),
	}, arity{1, 1}, listLetters)
}

func listLetters(ctx context.Context, op *operation) error {
	f, err := op.filter()
	if err != nil {
		return err
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return err
	}
	list := listEach
	if op.Bool("group") {
		list = listCauses
	}
	switch lines, err := list(ctx, op, c, f); {
	case err != nil || lines > 0 || op.Bool("json"):
		return err
	case f.IsZero():
		op.line("There are no dead letters.")
	case f.Key != "":
		op.line("No dead letter matches. For letters without a key, try --mentions.")
	default:
		op.line("No dead letter matches.")
	}
	return nil
}

func listEach(ctx context.Context, op *operation, c *admin.Consumer, f admin.Filter) (lines int, err error) {
	chosen, err := c.Select(ctx, f)
	if err != nil || chosen.Count == 0 {
		return 0, err
	}
	if op.Bool("json") {
		for l, err := range chosen.Letters(ctx) {
			if err != nil {
				return 0, err
			}
			op.object(l)
		}
		return chosen.Count, nil
	}
	if err = printLetters(ctx, op.printer, chosen); err == nil && chosen.Count > 100 {
		op.note("%d dead letters. Add --group to see them by error.", chosen.Count)
	}
	return chosen.Count, err
}

func listCauses(ctx context.Context, op *operation, c *admin.Consumer, f admin.Filter) (lines int, err error) {
	causes, err := c.Causes(ctx, f)
	if err != nil || len(causes) == 0 {
		return 0, err
	}
	if op.Bool("json") {
		for _, cause := range causes {
			op.object(cause)
		}
	} else {
		printCauses(op.printer, causes)
	}
	return len(causes), nil
}

func printLetters(ctx context.Context, p *printer, chosen *admin.Selection) error {
	const tableRows = 10_000 // a table keeps its rows until it is flushed
	rows := 0
	for l, err := range chosen.Letters(ctx) {
		if err != nil {
			return err
		}
		if rows%tableRows == 0 {
			if err := p.flush(); err != nil {
				return err
			}
			p.row("ID", "TIME", "KEY", "MESSAGE", "ATTEMPTS", "ERROR")
		}
		rows++
		key := brief(l.Key, 40)
		if l.Blocking {
			key += " (blocked)"
		}
		p.row(l.ID, l.Time, key, brief(l.MessageID, 40), l.Attempts, brief(l.Error, 120))
	}
	return nil
}

func printCauses(p *printer, causes []admin.Cause) {
	p.row("CAUSE", "LETTERS", "KEYS", "FIRST", "LAST", "ERROR")
	for _, c := range causes {
		keys := fmt.Sprint(c.Keys)
		if c.MoreKeys {
			keys += "+"
		}
		p.row(c.ID, c.Count, keys, c.First, c.Last, brief(c.Pattern, 160))
	}
}

func deadShowCommand() *cli.Command {
	return operate(&cli.Command{
		Name:      "show",
		Usage:     "Show one dead letter with its whole message",
		ArgsUsage: "CONSUMER ID",
		Description: `Examples:
  onceflow dead show orders 286286413824000001
  onceflow dead show orders 286286413824000001 --raw > message.bin`,
		Flags: []cli.Flag{jsonFlag(), rawFlag()},
	}, arity{2, 2}, showLetter)
}

func showLetter(ctx context.Context, op *operation) error {
	f, err := op.filter()
	if err != nil {
		return err
	}
	if err := op.checkRaw(); err != nil {
		return err
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return err
	}
	l, err := c.Letter(ctx, f.IDs[0])
	switch {
	case err != nil:
	case op.Bool("raw"):
		_, err = op.out.Write(l.Bytes())
	case op.Bool("json"):
		op.object(l)
	default:
		printLetter(op.printer, l)
	}
	return err
}

func printLetter(p *printer, l admin.Letter) {
	p.row("id", l.ID)
	p.row("time", l.Time)
	p.row("key", l.Key)
	if l.Blocking {
		p.row("blocking", "its key is held back until it is redriven or discarded")
	}
	p.row("message id", l.MessageID)
	if l.Timer != "" {
		p.row("timer", l.Timer)
	}
	p.row("stamp", l.Stamp)
	p.row("attempts", l.Attempts)
	p.row("build", l.Build)
	p.row("subject", l.Subject)
	p.row("position", fmt.Sprintf("stream %s, sequence %d", l.Position.Stream, l.Position.Sequence))
	p.row("stored", l.Position.Stored)
	p.header(l.Header)
	p.line("")
	p.line("Error")
	p.block(l.Error)
	p.line("")
	p.line("Message")
	p.content(l.Content)
}
