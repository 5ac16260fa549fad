package order

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/fsm"
)

// payWithin names the timer that expires an unpaid order.
const payWithin = "pay-within"

type step = fsm.Step[Event, Order]

// table is the rules. Of an event's rows, the first that fits applies; without To,
// the state stays. An event that may fit later waits, and the waiting are released
// from top to bottom. One that never can goes to onConflict.
func (r *rules) table() []fsm.Transition[Event, Order] {
	const (
		unknown, unpaid, paid        = StateAwaitingOrder, StateAwaitingPayment, StatePaid
		shipped, delivered           = StateShipped, StateDelivered
		cancelled, expired, refunded = StateCancelled, StateExpired, StateRefunded
	)
	in := func(states ...string) []string { return states }
	confirmed := in(unpaid, paid, shipped, delivered, cancelled, expired, refunded)
	always := append(in(unknown), confirmed...)

	type rows = []fsm.Transition[Event, Order]

	money := func(event string) rows {
		return rows{
			{Event: event, From: confirmed, If: isOtherCurrency, Do: r.refuse(ReasonOtherCurrency)},
			{Event: event, From: in(unpaid), If: paysTheRest, To: paid, Do: r.accept},
			{Event: event, From: in(unpaid), Do: r.accept},
			{Event: event, From: in(paid, shipped, delivered), If: isOwed, Do: r.accept},
			{Event: event, From: in(paid, shipped, delivered, refunded), Do: r.refuse(ReasonAlreadyPaid)},
			{Event: event, From: in(cancelled), Do: r.refuse(ReasonCancelled)},
			{Event: event, From: in(expired), Do: r.refuse(ReasonExpired)},
		}
	}

	// A capture that overtook the reversal which it makes good would be requested back.
	restored := money(PaymentRestored)
	for i, row := range restored {
		restored[i].If = func(s *step) bool { return wasUncollected(s) && (row.If == nil || row.If(s)) }
	}

	return slices.Concat(rows{
		{Event: Created, From: in(unknown), If: isFree, To: paid, Do: r.confirm},
		{Event: Created, From: in(unknown), To: unpaid, Do: r.confirm},

		{Event: PaymentReversed, From: always, If: isLeft, Do: r.reverse}, // ahead of the payment that replaces it
	}, money(PaymentSucceeded), money(PaymentIncreased), restored, rows{
		{Event: PaymentFailed, From: always, If: hasSucceeded, Ignore: true},
		{Event: PaymentFailed, From: confirmed, Do: r.fail},

		{Event: PaymentPending, From: always, If: isRecorded, Ignore: true},
		{Event: PaymentPending, From: confirmed, Do: r.await},
		{Event: PaymentReleased, From: confirmed, Do: r.release},

		{Event: PaymentRefunded, From: in(paid, shipped, delivered), If: returnsTheLast, To: refunded, Do: r.refund},
		{Event: PaymentRefunded, From: always, If: hasSucceeded, Do: r.refund},

		{Event: RefundFailed, From: always, If: hasSucceeded, Do: r.noteRefund},
		{Event: RefundPending, From: always, If: hasSucceeded, Do: r.noteRefund},
		{Event: RefundReversed, From: always, If: wasRefunded, Do: r.noteRefund},
		{Event: RefundCompleted, From: always, If: wasReversed, Do: r.noteRefund},

		{Event: DisputeOpened, From: always, If: hasSucceeded, Do: r.dispute},
		{Event: DisputeLost, From: always, If: hasSucceeded, Do: r.dispute},
		{Event: DisputeWon, From: always, If: hasSucceeded, Do: r.dispute},

		{Event: Amended, From: in(unpaid), If: isCovered, To: paid, Do: r.amend},
		{Event: Amended, From: in(unpaid, paid, shipped, delivered, refunded), Do: r.amend},
		{Event: Amended, From: in(cancelled, expired), Ignore: true},

		{Event: Shipped, From: in(paid), To: shipped, Do: r.ship},
		{Event: Shipped, From: in(refunded), Do: r.ship},

		{Event: Delivered, From: in(shipped), To: delivered, Do: r.deliver},
		{Event: Delivered, From: in(refunded), If: hasShipped, Do: r.deliver},

		{Event: Cancelled, From: in(unpaid, paid), To: cancelled, Do: r.end(OrderCancelled, ReasonCancelled)},
		{Event: Cancelled, From: in(expired, refunded), Ignore: true},

		{Event: payWithin, From: in(unpaid), If: awaitsPayment, Timer: true, Do: r.postpone},
		{Event: payWithin, From: in(unpaid), To: expired, Timer: true, Do: r.end(OrderExpired, ReasonExpired)},
	})
}

// onConflict resolves an event that can never apply. Returning an error makes it a
// dead letter.
func (r *rules) onConflict(ctx context.Context, s *step, conflict error) error {
	switch overdue := errors.Is(conflict, fsm.ErrOverdue); {
	case overdue && (s.Event == PaymentSucceeded || s.Event == PaymentIncreased || s.Event == PaymentRestored && wasUncollected(s)):
		return r.refuse(ReasonNoOrder)(ctx, s)
	case overdue && (s.Event == PaymentPending || s.Event == PaymentReleased || s.Event == RefundPending):
		return nil // no money has moved, and its outcome is an event of its own
	case overdue && s.Event == Delivered && s.From == StateRefunded:
		return r.deliver(ctx, s) // it waited only so that shipping would be notified first
	case overdue, errors.Is(conflict, fsm.ErrFactChanged):
	case s.Event == Cancelled && s.Entity.Data.Shipped:
		return fmt.Errorf("an order cannot be cancelled after shipping: %w", conflict)
	case s.From == StateCancelled || s.From == StateExpired:
		if s.Event == Shipped || s.Event == Delivered {
			return fmt.Errorf("an order that is %s cannot be shipped or delivered: %w", s.From, conflict)
		}
	}
	return conflict
}

func isFree(s *step) bool          { return s.Msg.Data.Amount == 0 }
func isOtherCurrency(s *step) bool { return s.Msg.Data.Currency != s.Entity.Data.Currency }
func paysTheRest(s *step) bool     { return s.Msg.Data.Amount >= s.Entity.Data.Owed() }
func hasShipped(s *step) bool      { return s.Entity.Data.Shipped }
func isRecorded(s *step) bool      { return s.Entity.Data.payment(s.Msg.Data.PaymentID) != nil }
func isCovered(s *step) bool       { return s.Msg.Data.Amount <= s.Entity.Data.Amount-s.Entity.Data.Owed() }

// isOwed is true of a paid order after a repair or a failed capture. The payment that makes
// up for it must not be sent back.
func isOwed(s *step) bool { return s.Entity.Data.Owed() > 0 }

func isLeft(s *step) bool {
	return hasSucceeded(s) && s.Msg.Data.Amount <= s.Entity.Data.payment(s.Msg.Data.PaymentID).left()
}

func wasUncollected(s *step) bool {
	return hasSucceeded(s) && s.Msg.Data.Amount <= s.Entity.Data.payment(s.Msg.Data.PaymentID).Uncollected
}

func wasRefunded(s *step) bool {
	p := s.Entity.Data.payment(s.Msg.Data.PaymentID)
	return hasSucceeded(s) && s.Msg.Data.Amount <= p.Refunded-p.Reversed
}

func wasReversed(s *step) bool {
	p := s.Entity.Data.payment(s.Msg.Data.PaymentID)
	return hasSucceeded(s) && s.Msg.Data.Amount <= p.Reversed
}

func hasSucceeded(s *step) bool {
	p := s.Entity.Data.payment(s.Msg.Data.PaymentID)
	return p != nil && p.Succeeded
}

// returnsTheLast counts all the money received, accepted or not. Of two payments
// for one order, chance decides which was accepted, and either may be refunded.
func returnsTheLast(s *step) bool {
	refund := s.Msg.Data
	for _, p := range s.Entity.Data.Payments {
		if p.ID == refund.PaymentID && p.left() != refund.Amount || p.ID != refund.PaymentID && p.left() != 0 {
			return false
		}
	}
	return refund.Amount > 0 && hasSucceeded(s)
}
