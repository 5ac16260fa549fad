package payment

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/fsm"
)

// States.
const (
	pending           = "pending" // the order has been told nothing
	underWay          = "under_way"
	failed            = "failed"
	succeeded         = "succeeded"
	partiallyRefunded = "partially_refunded"
	refunded          = "refunded"
	foreign           = "not_ours"
)

// The events that a provider can report.
const (
	eventOrderNamed = "order_named" // says whose payment it is, and no more
	eventUnderWay   = "under_way"
	eventSucceeded  = "succeeded"
	eventFailed     = "failed"
	eventRefunded   = "refunded" // news of refunds, whatever their status
	eventVoided     = "voided"   // cancelled if it was not captured, and else refunded
	eventDisputed   = "disputed"
)

// The events that eventOf makes of those, and the timers.
const (
	eventRefundFailed = "refund_failed"
	eventForeign      = "not_ours"
	eventWaited       = "waited"
	eventUnreturned   = "unreturned"
	eventUncollected  = "uncollected"
)

// eventOf names no facts. A second report of a success can bring the order id that
// the first one lacked, so it must not be dropped as a repeat. States and the ids in the
// entity, which is kept for good, see to it that nothing is emitted twice.
func eventOf(r report) (name, fact string) {
	switch {
	case r.owner == theirs:
		return eventForeign, ""
	case r.isAbout(refundFailed, refundUndone):
		return eventRefundFailed, "" // so that it is released before the refund's success
	}
	return r.event, ""
}

type step = fsm.Step[report, payment]

// table is the life of a payment. Nothing is told until some callback has named the
// order, and refunds and disputes wait for the success, unless they prove it.
func (r *rules) table() []fsm.Transition[report, payment] {
	type rows = []fsm.Transition[report, payment]
	var (
		unpaid = []string{pending, underWay, failed}
		paid   = []string{succeeded, partiallyRefunded, refunded}
		all    = slices.Concat(unpaid, paid)
	)
	in := func(states ...string) []string { return states }
	// A report of money leaves the payment in the state that its refunds then call for.
	money := func(event string) rows {
		return rows{
			{Event: event, From: all, To: refunded, If: leavesNothing, Do: r.book},
			{Event: event, From: all, To: partiallyRefunded, If: returnsMoney, Do: r.book},
			{Event: event, From: all, To: succeeded, If: canBook, Do: r.book},
		}
	}
	table := slices.Concat(rows{
		{Event: eventOrderNamed, From: unpaid},
		{Event: eventOrderNamed, From: paid, Do: sameOrder},
	}, money(eventSucceeded), rows{
		{Event: eventUnderWay, From: in(pending), To: underWay, If: canTell, Do: r.begin},
		{Event: eventUnderWay, From: in(failed), To: underWay, If: isNewAttempt, Do: r.begin},
		{Event: eventUnderWay, From: in(underWay, failed), Do: noteTime},
		{Event: eventUnderWay, From: paid, Do: sameOrder},

		{Event: eventFailed, From: in(pending), To: failed, If: canTell, Do: r.fail},
		{Event: eventFailed, From: in(underWay), To: failed, If: endsAttempt, Do: r.fail},
		{Event: eventFailed, From: in(underWay, failed), Do: noteTime},
		{Event: eventFailed, From: paid, If: cancelsTheRest, Do: r.book},
		{Event: eventFailed, From: paid, Do: r.undo},
	}, money(eventRefundFailed), money(eventRefunded), money(eventVoided), rows{
		{Event: eventVoided, From: unpaid, To: failed, If: canTell, Do: r.void},

		{Event: eventDisputed, From: paid, Do: r.book},

		{Event: eventWaited, From: unpaid, Timer: true, Do: acceptPrice},
		{Event: eventWaited, From: paid, To: refunded, Timer: true, If: leavesNothing, Do: r.book},
		{Event: eventWaited, From: paid, To: partiallyRefunded, Timer: true, If: returnsMoney, Do: r.book},
		{Event: eventWaited, From: paid, Timer: true, Do: r.book},
		{Event: eventUnreturned, From: paid, Timer: true, Do: raiseAlarm},
		{Event: eventUncollected, From: paid, Timer: true, Do: reportUncollected},

		{Event: eventForeign, From: in(pending), To: foreign, If: isUnclaimed, Do: r.ignore},
		{Event: eventForeign, From: append(in(foreign), all...), Do: r.ignore},
	})
	for _, event := range in(eventOrderNamed, eventUnderWay, eventSucceeded, eventFailed, eventRefundFailed, eventRefunded, eventVoided, eventDisputed) {
		table = append(table, rows{{Event: event, From: in(foreign), Do: r.ignore}}...)
	}
	return table
}

func isUnclaimed(s *step) bool { return s.Msg.Data.owner != unshared && !s.Entity.Data.Ours }
func isNewAttempt(s *step) bool {
	return s.Msg.Data.sent > s.Entity.Data.Tried && !s.Entity.Data.Cancelled
}
func endsAttempt(s *step) bool    { return s.Msg.Data.sent >= s.Entity.Data.Tried || s.Msg.Data.cancelled }
func cancelsTheRest(s *step) bool { return s.Msg.Data.cancelled && s.Entity.Data.AwaitsRest }

// canTell is true once the payment is known to be ours, and for which order.
func canTell(s *step) bool {
	return !isUnclaimed(s) && (s.Msg.Data.orderID != "" || s.Entity.Data.OrderID != "")
}

func canBook(s *step) bool {
	p := &s.Entity.Data
	return p.paid() || s.Msg.Data.showsPayment() && canTell(s) && p.Pricing != priceInDoubt
}

// returnsMoney and leavesNothing leave it to book to report a conflict.
func returnsMoney(s *step) bool {
	after, _, _ := s.Entity.Data.after(s)
	return canBook(s) && after.Refunds.Counted > 0
}

func leavesNothing(s *step) bool {
	after, _, _ := s.Entity.Data.after(s)
	return canBook(s) && after.Refunds.Counted > 0 && after.Refunds.Counted == after.Amount
}

// onConflict settles an overdue callback that no money hangs on, and says in the dead
// letter of any other what it was waiting for.
func (r *rules) onConflict(ctx context.Context, s *step, conflict error) error {
	switch p, report := &s.Entity.Data, &s.Msg.Data; {
	case !errors.Is(conflict, fsm.ErrOverdue):
		return conflict
	case p.paid() && s.Event == eventSucceeded:
		return fmt.Errorf("%w: a further capture of %d is above what is left of the authorisation", conflict, report.amount)
	case p.paid():
		return fmt.Errorf("%w: the refund is above what was captured", conflict)
	case isUnclaimed(s):
		return r.ignore(ctx, s)
	case s.Event == eventUnderWay, report.isAbout(refundPending):
		return nil
	case p.Cancelled && !report.showsPayment() && s.Event != eventDisputed && s.Event != eventVoided:
		return nil // among these is the refund by which an old API reports the cancellation
	case s.Event == eventSucceeded, s.Event == eventFailed:
		return fmt.Errorf("%w: no callback named the payment's order, which belongs in %s", conflict, readers[report.provider].orderField)
	default:
		return fmt.Errorf("%w: no callback reported the payment's success together with its order", conflict)
	}
}
