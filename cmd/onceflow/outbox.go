package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/terminal"
	"github.com/onceflow/onceflow/internal/text"
)

func outboxCommand() *cli.Command {
	const help = `Give the messages' IDs, or --subject for all on that subject that no stream can take.
A running worker carries it out at its first try from ten seconds on. Until then,
'outbox list' shows the decision, and another can replace it.

Examples:
`
	ruling := func(more ...cli.Flag) []cli.Flag {
		return append(more, producerFlag(), yesFlag(),
			&cli.StringFlag{Name: "subject", Usage: "every message to `SUBJECT` that no stream can take", OnlyOnce: true})
	}
	return &cli.Command{
		Name:  "outbox",
		Usage: "List, show, discard and redirect emitted messages that cannot be published",
		Commands: []*cli.Command{
			operate(&cli.Command{
				Name: "list", Usage: "List the overdue messages, and why no stream takes them", ArgsUsage: "CONSUMER",
				Description: "Examples:\n  onceflow outbox list orders\n  onceflow outbox list shop --producer --json",
				Flags:       []cli.Flag{producerFlag(), jsonFlag()},
			}, arity{1, 1}, listEmits),
			operate(&cli.Command{
				Name: "show", Usage: "Show one overdue message whole", ArgsUsage: "CONSUMER ID",
				Description: "Examples:\n  onceflow outbox show orders 286286413824000001.3k1x9 --raw > message.bin",
				Flags:       []cli.Flag{producerFlag(), jsonFlag(), rawFlag()},
			}, arity{2, 2}, showEmit),
			operate(&cli.Command{
				Name: "discard", Usage: "Drop overdue messages for good", ArgsUsage: "CONSUMER [ID...]",
				Description: help + "  onceflow outbox discard orders 286286413824000001.3k1x9", Flags: ruling(),
			}, arity{1, -1}, ruleOnEmits),
			operate(&cli.Command{
				Name: "redirect", Usage: "Publish overdue messages to another subject", ArgsUsage: "CONSUMER [ID...] --to SUBJECT",
				Description: help + "  onceflow outbox redirect orders --subject mial.receipt --to mail.receipt",
				Flags:       ruling(&cli.StringFlag{Name: "to", Usage: "the new `SUBJECT`", OnlyOnce: true}),
			}, arity{1, -1}, ruleOnEmits),
		},
	}
}

func producerFlag() cli.Flag {
	return &cli.BoolFlag{Name: "producer", Usage: "the name is a producer's, and not a consumer's"}
}

func (op *operation) outbox(ctx context.Context) (*admin.Outbox, error) {
	if op.Bool("producer") {
		p, err := op.admin.Producer(ctx, op.Args().First())
		if err != nil {
			return nil, err
		}
		return p.Outbox(), nil
	}
	c, err := op.consumer(ctx)
	if err != nil {
		return nil, err
	}
	return c.Outbox(), nil
}

func listEmits(ctx context.Context, op *operation) error {
	outbox, err := op.outbox(ctx)
	if err != nil {
		return err
	}
	const page = 1000 // a table keeps its rows until it is flushed
	n := 0
	for e, err := range outbox.Overdue(ctx) {
		switch {
		case err != nil:
			return err
		case op.Bool("json"):
			op.object(e)
		default:
			printEmit(op.printer, &e, n%page == 0)
		}
		if n++; n%page == 0 {
			if err := op.flush(); err != nil {
				return err
			}
		}
	}
	if n == 0 && !op.Bool("json") {
		op.line("No message is overdue.")
	}
	return nil
}

func printEmit(p *printer, e *admin.Emit, heading bool) {
	if heading {
		p.row("ID", "COMMITTED", "KEY", "SUBJECT", "BYTES", "DECISION", "PROBLEM")
	}
	p.row(e.ID, e.Committed, brief(e.Key, 40), brief(e.Subject, 80), e.Size, brief(decision(e), 80), e.Problem)
}

func decision(e *admin.Emit) string {
	switch {
	case e.Discarded:
		return "discard"
	case e.RedirectedTo != "":
		return "redirect to " + e.RedirectedTo
	}
	return ""
}

func showEmit(ctx context.Context, op *operation) error {
	if err := op.checkRaw(); err != nil {
		return err
	}
	outbox, err := op.outbox(ctx)
	if err != nil {
		return err
	}
	for e, err := range outbox.Overdue(ctx) {
		switch {
		case err != nil:
		case e.ID != op.Args().Get(1) && shortID(&e) != op.Args().Get(1):
			continue
		case op.Bool("raw"):
			_, err = op.out.Write(e.Bytes())
		case op.Bool("json"):
			op.object(e)
		default:
			printWholeEmit(op.printer, &e)
		}
		return err
	}
	return fmt.Errorf("%s has no overdue message %.100q; it may have been published since", op.Args().First(), op.Args().Get(1))
}

// shortID is a message's ID as explain shows it, without its commit's part.
func shortID(e *admin.Emit) string {
	id, _, _ := strings.Cut(e.ID, ".")
	return id
}

func printWholeEmit(p *printer, e *admin.Emit) {
	p.row("id", e.ID)
	p.row("committed", e.Committed)
	p.row("key", e.Key)
	p.row("subject", e.Subject)
	p.row("bytes", e.Size)
	p.row("problem", e.Problem)
	p.row("decision", decision(e))
	p.header(e.Header)
	p.line("")
	p.line("Message")
	p.content(e.Content)
}

// ruleOnEmits is both discard and redirect.
func ruleOnEmits(ctx context.Context, op *operation) error {
	ids, subject, to := op.Args().Tail(), op.String("subject"), op.String("to")
	switch {
	case (len(ids) == 0) == (subject == ""):
		return command.UsageError(op.Command, "say which messages to %s: give either their ids or --subject", op.Name)
	case op.Name == "redirect" && to == "":
		return command.UsageError(op.Command, "say where the messages are to go, with --to")
	}
	outbox, err := op.outbox(ctx)
	if err != nil {
		return err
	}
	const screenful = 15
	chosen, shown := map[string]bool{}, 0
	for _, id := range ids {
		chosen[id] = true
	}
	for e, err := range outbox.Overdue(ctx) {
		if err != nil {
			return err
		}
		if !chosen[e.ID] && !chosen[shortID(&e)] && (e.Subject != subject || e.Problem == "") {
			continue
		}
		delete(chosen, shortID(&e))
		chosen[e.ID] = true
		if shown++; shown <= screenful {
			printEmit(op.printer, &e, shown == 1)
		}
	}
	if ids = slices.Sorted(maps.Keys(chosen)); len(ids) == 0 {
		op.line("No message to that subject is undeliverable; nothing was done.")
		return nil
	}
	if shown > screenful {
		op.line("and %d more", shown-screenful)
	}
	what := text.Count(len(ids), "message") + " of " + op.Args().First()
	question, outcome := "Discard "+what+" for good?", "discard "+what
	if to != "" {
		question, outcome = "Publish "+what+" to "+terminal.Escape(to)+"?", "publish "+what+" to "+to
	}
	if err := op.confirm(ctx, question); err != nil {
		return err
	}
	if to == "" {
		err = outbox.Discard(ctx, ids...)
	} else {
		err = outbox.Redirect(ctx, to, ids...)
	}
	if err == nil {
		op.line("A running worker will %s, at its first try from ten seconds on. Check with `onceflow outbox list`.", outcome)
	}
	return err
}
