package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

func showCommand() *cli.Command {
	return &cli.Command{
		Name:      "show",
		Usage:     "print an order with its payments, parked events and history",
		ArgsUsage: "ORDER_ID|REF",
		Description: `Amounts are in minor units: 5000 EUR is 50.00 euros.
The exit code is 1 if there is no such order.

   orderworker show A-1001
   orderworker show --json k3TqZ81mWb0c
   orderworker show -- -17`,
		Flags:  []cli.Flag{&cli.BoolFlag{Name: "json", Usage: "print JSON"}},
		Action: show,
	}
}

func show(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return command.UsageError(cmd, "show takes one order id or reference, but got %d", cmd.NArg())
	}
	o, err := findOrder(ctx, cmd, cmd.Args().First())
	if err != nil {
		return err
	}
	render := orderText
	if cmd.Bool("json") {
		render = orderJSON
	}
	text, err := render(o)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}

func findOrder(ctx context.Context, cmd *cli.Command, idOrRef string) (*order.Snapshot, error) {
	logger, err := newLogger(cmd, slog.LevelWarn)
	if err != nil {
		return nil, err
	}
	cfg, err := orderConfig(cmd)
	if err != nil {
		return nil, err
	}
	servers := connect.FromCommand(cmd)
	missing := fmt.Errorf("order not found: there is no order with the id or reference %q in %s", idOrRef, servers.StoreName())
	if err := servers.CheckStoreExists(); err != nil {
		return nil, fmt.Errorf("%w: %w", missing, err)
	}
	store, err := servers.OpenStore(ctx, logger)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	orders, err := order.Open(ctx, store.Store, cfg)
	if err != nil {
		return nil, err
	}
	if err := checkStore(ctx, servers, store.Store, namespace(cmd).Consumer(), logger); err != nil {
		fmt.Fprintln(os.Stderr, terminal.Escape(fmt.Sprintf("warning: the order may be out of date: %v", err)))
	}
	o, err := orders.Find(ctx, idOrRef)
	if errors.Is(err, idem.ErrNotFound) {
		return nil, missing
	}
	return o, err
}

// checkStore asks NATS whether the store has gone back in time, unless there is no NATS to ask.
func checkStore(ctx context.Context, servers connect.Options, store *idem.Store, name string, logger *slog.Logger) error {
	if !servers.HasNATS() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	nats, err := servers.OpenNATS(ctx, logger)
	if err != nil {
		return fmt.Errorf("the store cannot be checked: %w", err)
	}
	defer nats.Close()
	orders, err := admin.New(nats.JS, store).Consumer(ctx, name)
	switch {
	case errors.Is(err, admin.ErrNotFound):
		return nil
	case err != nil:
		return fmt.Errorf("the store cannot be checked: %w", err)
	}
	return orders.CheckStore(ctx)
}

func orderText(o *order.Snapshot) ([]byte, error) {
	var text bytes.Buffer
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...any) {
		for _, cell := range cells {
			_, _ = fmt.Fprint(w, terminal.Value(fmt.Sprint(cell)), "\t")
		}
		_, _ = fmt.Fprintln(w)
	}
	section := func(rows int, title string, columns ...any) {
		if rows > 0 {
			_, _ = fmt.Fprintf(w, "\n%s\n", title)
			row(append([]any{""}, columns...)...)
		}
	}
	when := func(t time.Time) string { return t.UTC().Format(time.DateTime) }

	row("Order", o.ID)
	row("Reference", o.Data.Ref)
	row("State", o.State)
	if o.State != order.StateAwaitingOrder {
		row("Amount", fmt.Sprint(o.Data.Amount, " ", o.Data.Currency))
	}
	if o.State == order.StateAwaitingPayment || o.LacksCapture() {
		row("Owed", fmt.Sprint(o.Data.Owed(), " ", o.Data.Currency))
	}
	row("Version", o.Version)

	section(len(o.Data.Payments), "Payments", "PAYMENT", "STATUS", "AMOUNT", "CURRENCY", "KEPT", "REQUESTED BACK", "REFUNDED", "DISPUTED")
	for _, p := range o.Data.Payments {
		row("", p.ID, paymentStatus(p), p.Amount, p.Currency, kept(o, p), p.Requested, p.Refunded, o.Data.Disputed(&p))
	}
	section(len(o.Data.Refunds), "Refunds", "REFUND", "PAYMENT", "AMOUNT")
	for _, r := range o.Data.Refunds {
		row("", r.ID, r.PaymentID, r.Amount)
	}
	section(len(o.Data.Uncounted), "Refunds that add nothing to the refunded sum", "REFUND", "PAYMENT", "AMOUNT", "STATUS")
	for _, r := range o.Data.Uncounted {
		row("", r.ID, r.PaymentID, r.Amount, stage(r.Status))
	}
	section(len(o.Data.Disputes), "Disputes", "DISPUTE", "PAYMENT", "AMOUNT", "STATUS")
	for _, d := range o.Data.Disputes {
		row("", d.ID, d.PaymentID, d.Amount, disputeStatus(d))
	}
	section(len(o.Parked), "Parked", "EVENT", "ID", "FACT", "WAITS UNTIL (UTC)")
	for _, p := range o.Parked {
		row("", p.Event, p.MessageID, p.Fact, when(p.Deadline))
	}
	section(len(o.History), "History", "TIME (UTC)", "EVENT", "ID", "OUTCOME", "STATE", "NOTIFIED", "NOTE")
	for _, r := range o.History {
		row("", when(r.Time), r.Event, r.MessageID, r.Outcome, r.To, strings.Join(notified(r.Emitted), ", "), r.Note)
	}
	err := w.Flush()
	return trimLines(text.Bytes()), err
}

func paymentStatus(p order.Payment) string {
	switch {
	case p.Succeeded:
		return "succeeded"
	case p.Pending:
		return "pending"
	case p.Released:
		return "released"
	}
	return "failed"
}

// kept leaves out what open and lost disputes claim.
func kept(o *order.Snapshot, p order.Payment) int64 { return p.Kept - o.Data.Contested(&p) }

// stage is the last word of an event's type, such as "won".
func stage(eventType string) string {
	_, word, _ := strings.Cut(eventType, ".")
	return word
}

func disputeStatus(d order.Dispute) string { return cmp.Or(stage(d.Status), "parked") }

// notified turns subjects into the types of their notifications.
func notified(subjects []string) []string {
	types := make([]string, len(subjects))
	for i, subject := range subjects {
		_, types[i], _ = strings.Cut(subject, "notifications.")
	}
	return types
}

// trimLines removes the padding that a table leaves at the ends of lines.
func trimLines(text []byte) (trimmed []byte) {
	for line := range bytes.Lines(text) {
		trimmed = append(append(trimmed, bytes.TrimRight(line, " \n")...), '\n')
	}
	return trimmed
}
