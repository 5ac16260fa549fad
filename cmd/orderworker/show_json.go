package main

import (
	"encoding/json"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

// The output of show --json. Lists are never null.
type (
	orderView struct {
		OrderID   string        `json:"order_id"`
		Ref       string        `json:"ref"`
		State     string        `json:"state"`
		Version   int64         `json:"version"`
		Amount    int64         `json:"amount"`
		Currency  string        `json:"currency"`
		Seq       int64         `json:"seq"`
		Payments  []paymentView `json:"payments"`
		Refunds   []refundView  `json:"refunds"`
		Uncounted []refundView  `json:"uncounted_refunds"`
		Disputes  []disputeView `json:"disputes"`
		Parked    []parkedView  `json:"parked"`
		History   []recordView  `json:"history"`
	}
	paymentView struct {
		PaymentID string `json:"payment_id"`
		Status    string `json:"status"`
		Amount    int64  `json:"amount"`
		Currency  string `json:"currency"`
		Accepted  int64  `json:"accepted"`
		Kept      int64  `json:"kept"`
		Requested int64  `json:"requested"`
		Refunded  int64  `json:"refunded"`
		Disputed  int64  `json:"disputed"`
	}
	refundView struct {
		RefundID  string `json:"refund_id"`
		PaymentID string `json:"payment_id"`
		Amount    int64  `json:"amount"`
		Status    string `json:"status,omitempty"`
	}
	disputeView struct {
		DisputeID string `json:"dispute_id"`
		PaymentID string `json:"payment_id"`
		Amount    int64  `json:"amount"`
		Status    string `json:"status"`
	}
	parkedView struct {
		Type     string    `json:"type"`
		ID       string    `json:"id"`
		Fact     string    `json:"fact"`
		Deadline time.Time `json:"deadline"`
	}
	recordView struct {
		Time     time.Time   `json:"time"`
		Type     string      `json:"type"`
		ID       string      `json:"id"`
		Stamp    idgen.ID    `json:"stamp"`
		Outcome  fsm.Outcome `json:"outcome"`
		From     string      `json:"from"`
		To       string      `json:"to"`
		Notified []string    `json:"notified"`
		Note     string      `json:"note,omitempty"`
	}
)

func orderJSON(o *order.Snapshot) ([]byte, error) {
	refund := func(r order.Refund) refundView { return refundView{r.ID, r.PaymentID, r.Amount, stage(r.Status)} }
	text, err := json.MarshalIndent(orderView{
		OrderID: o.ID, Ref: o.Data.Ref, State: o.State, Version: o.Version,
		Amount: o.Data.Amount, Currency: o.Data.Currency, Seq: o.Data.Seq,
		Payments: views(o.Data.Payments, func(p order.Payment) paymentView {
			return paymentView{p.ID, paymentStatus(p), p.Amount, p.Currency, p.Accepted, kept(o, p), p.Requested, p.Refunded, o.Data.Disputed(&p)}
		}),
		Refunds:   views(o.Data.Refunds, refund),
		Uncounted: views(o.Data.Uncounted, refund),
		Disputes:  views(o.Data.Disputes, func(d order.Dispute) disputeView { return disputeView{d.ID, d.PaymentID, d.Amount, disputeStatus(d)} }),
		Parked: views(o.Parked, func(p fsm.Parked) parkedView {
			return parkedView{p.Event, p.MessageID, p.Fact, p.Deadline.UTC()}
		}),
		History: views(o.History, func(r fsm.Record) recordView {
			return recordView{r.Time.UTC(), r.Event, r.MessageID, r.Stamp, r.Outcome, r.From, r.To, notified(r.Emitted), r.Note}
		}),
	}, "", "  ")
	return append(terminal.EscapeJSON(text), '\n'), err
}

func views[T, V any](items []T, view func(T) V) []V {
	list := make([]V, len(items))
	for i, item := range items {
		list[i] = view(item)
	}
	return list
}
