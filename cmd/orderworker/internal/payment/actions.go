package payment

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/fsm"
)

// begin tells the order that the payment is under way. An order takes that once for an
// id, so an attempt that follows a failure has an id of its own.
func (r *rules) begin(ctx context.Context, s *step) error {
	p := &s.Entity.Data
	p.PendingID = paymentID(s)
	if s.From == failed {
		p.PendingID = fmt.Sprintf("%s:attempt:%d", p.PendingID, s.Msg.Data.sent)
	}
	pending := news{Event: order.Event{Type: order.PaymentPending, PaymentID: p.PendingID}}
	return cmp.Or(noteTime(ctx, s), r.tell(s, append([]news{pending}, releases(s.Msg.Data.replaces)...)))
}

func (r *rules) fail(ctx context.Context, s *step) error {
	var list []news
	if s.From == pending || s.Entity.Data.PendingID == paymentID(s) {
		list = append(list, news{name: "failed", Event: order.Event{Type: order.PaymentFailed}})
	}
	return cmp.Or(noteTime(ctx, s), r.tell(s, append(list, releaseOthers(s)...)))
}

// void fails the payment, and keeps the refund in case its capture is yet to be reported.
func (r *rules) void(ctx context.Context, s *step) error {
	refund := s.Msg.Data.refunds[0]
	s.Entity.Data.Void = voided{ID: refund.id, Amount: refund.amount}
	return r.fail(ctx, s)
}

// releaseOthers ends the waits that the payment's own outcome does not.
func releaseOthers(s *step) []news {
	id := s.Entity.Data.PendingID
	s.Entity.Data.PendingID = ""
	if id == paymentID(s) {
		id = ""
	}
	return releases(id, s.Msg.Data.replaces)
}

// awaitRest keeps a payment under way while further captures can follow. Like an attempt,
// the rest has an id of its own.
func awaitRest(s *step) []news {
	p, id := &s.Entity.Data, paymentID(s)+":rest"
	p.Cancelled = p.Cancelled || s.Msg.Data.cancelled
	was := p.AwaitsRest
	switch p.AwaitsRest = len(p.Captures) > 0 && p.Amount < p.Authorised && !p.Cancelled; {
	case p.AwaitsRest == was:
		return nil
	case was:
		return releases(id)
	}
	return []news{{Event: order.Event{Type: order.PaymentPending, PaymentID: id}}}
}

func releases(ids ...string) (list []news) {
	for _, id := range ids {
		if id != "" {
			list = append(list, news{Event: order.Event{Type: order.PaymentReleased, PaymentID: id}})
		}
	}
	return list
}

func noteTime(_ context.Context, s *step) error {
	s.Entity.Data.Tried = max(s.Entity.Data.Tried, s.Msg.Data.sent)
	return nil
}

// book records what a report says about money, and tells the order what is new.
func (r *rules) book(_ context.Context, s *step) error {
	before := s.Entity.Data
	after, list, err := before.after(s)
	if err != nil {
		return err
	}
	s.Entity.Data = after
	if !before.paid() {
		list = append(list, releaseOthers(s)...)
		if s.Msg.Data.partial && before.PendingID == "" { // so that the order has time to be amended all the same
			list = append(list, releases(paymentID(s)+":rest")...)
		}
	}
	list = append(list, awaitRest(s)...)
	if slices.ContainsFunc(after.Refunds.Totals, func(t total) bool { return t.Waiting }) && s.Msg.Data.totalHasPending {
		s.Entity.SetTimer(eventWaited, r.wait)
	}
	// The dead letter is left to a timer, since an error would undo the record.
	if slices.ContainsFunc(list, func(n news) bool { return n.alarm }) {
		s.Entity.SetTimer(eventUnreturned, 0)
	}
	return r.tell(s, list)
}

func raiseAlarm(_ context.Context, s *step) error { return s.Entity.Data.Refunds.unreturned() }

func acceptPrice(_ context.Context, s *step) error {
	s.Entity.Data.Pricing = priceIsFinal
	return nil
}

func sameOrder(_ context.Context, s *step) error {
	return cmp.Or(s.Entity.Data.checkOrder(&s.Msg.Data), fsm.ErrIgnore)
}

func (r *rules) ignore(_ context.Context, s *step) error {
	if owner := s.Msg.Data.owner; owner == ours || owner == theirs && s.Entity.Data.Ours {
		return fmt.Errorf("%w: its metadata and an earlier callback's disagree on whether the payment is ours", fsm.ErrConflict)
	}
	r.Ignored(s.Msg.Data.provider, NotOurs, s.Msg.ID)
	return nil
}

// paymentID is in the key, where a timer finds it too.
func paymentID(s *step) string {
	_, id, _ := strings.Cut(s.Msg.Key, ":")
	return id
}

// news is an event for the payment's order.
type news struct {
	order.Event
	name  string // unique among the payment's events; by default it is numbered
	alarm bool   // the merchant has to act
}

func (r *rules) tell(s *step, list []news) error {
	p := &s.Entity.Data
	for _, n := range list {
		if n.name == "" {
			p.Numbered++
			n.name = fmt.Sprint(n.Type, ":", p.Numbered)
		}
		n.ID, n.OrderID, n.PaymentID = s.Msg.Key+":"+n.name, cmp.Or(p.OrderID, s.Msg.Data.orderID), cmp.Or(n.PaymentID, paymentID(s))
		if n.RefundID == "" {
			n.RefundID = n.PaymentID + ":" + n.name // for the types that have one
		}
		if err := s.Msg.Emit(r.subject, n.AppendJSON(nil)); err != nil {
			return err
		}
	}
	return nil
}
