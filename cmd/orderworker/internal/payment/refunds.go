package payment

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/fsm"
)

// refund is what a report says about one refund.
type refund struct {
	id      string
	amount  int64
	status  refundStatus
	created int64 // Unix time, from a provider that has running totals too
	upTo    bool  // it returns no more than is left, and with no amount all of that
}

type refundStatus int

const (
	refundSucceeded refundStatus = iota
	refundPending
	refundFailed
	refundUndone // failed, after the provider had reported its success
	refundStuck  // needs the merchant's hand, and may then succeed
)

// refunds counts the money that has gone back from one payment.
//
// A provider reports single refunds, running totals or both, and a total does not
// say which refunds are in it. The sum of the distinct refunds that succeeded, and each
// total less the refunds that did not, are each at most the truth, so the count is the
// greatest of them. It is exact once all the refunds or the last total have come, in
// whatever order.
//
// No order event takes a refund back, so Counted never falls. What proves to be counted
// wrongly is Reversed, and the next refunds make that good before they count.
type refunds struct {
	Counted  int64                  `json:"counted,omitempty"`
	Reversed int64                  `json:"reversed,omitempty"`
	Sum      int64                  `json:"sum,omitempty"`
	Amounts  map[string]int64       `json:"amounts,omitempty"` // by refund id
	Pending  map[string]unsucceeded `json:"pending,omitempty"` // likewise
	Failed   map[string]unsucceeded `json:"failed,omitempty"`
	Stuck    map[string]int64       `json:"stuck,omitempty"`
	Totals   []total                `json:"totals,omitempty"`
	// Released is the amount of one refund, still to come, that returns no money.
	Released int64 `json:"released,omitempty"`
}

// unsucceeded is a refund that is in the running totals from one Unix time and, if it
// has failed, until another.
type unsucceeded struct {
	Amount  int64 `json:"amount"`
	From    int64 `json:"from"`
	Until   int64 `json:"until"`
	Counted bool  `json:"counted,omitempty"` // the order may have been told that it succeeded
}

type total struct {
	Amount  int64 `json:"amount"`
	Sent    int64 `json:"sent,omitempty"`    // zero if unknown
	Waiting bool  `json:"waiting,omitempty"` // for news of pending refunds
}

// change is news for the order. Its amount is high less low, so that the converted
// amounts of several changes add up.
type change struct {
	kind      string
	refundID  string // empty if it is not about one refund
	low, high int64
	alarm     bool
}

// errAbove is the conflict of a refund that is above what is left.
var errAbove = fmt.Errorf("%w", fsm.ErrConflict)

func (c refunds) clone() refunds {
	c.Amounts, c.Pending, c.Failed, c.Stuck = cloned(c.Amounts), cloned(c.Pending), cloned(c.Failed), cloned(c.Stuck)
	c.Totals = slices.Clone(c.Totals)
	if len(c.Totals) == 0 && c.standing() > c.Sum {
		c.Totals = []total{{Amount: c.standing()}} // format 1 kept no totals
	}
	return c
}

// standing is what the order takes to have reached the payer.
func (c *refunds) standing() int64 { return c.Counted - c.Reversed }

// proven is what is known to have reached the payer.
func (c *refunds) proven() int64 {
	most := c.Sum
	for _, t := range c.Totals {
		if !t.Waiting {
			most = max(most, c.succeededOf(t))
		}
	}
	return most
}

func (c *refunds) succeededOf(t total) int64 {
	rest := t.Amount
	takeOut := func(f unsucceeded, ended bool) {
		if f.Amount <= t.Amount && (t.Sent == 0 || f.From <= t.Sent && !ended) {
			rest = max(rest-f.Amount, 0)
		}
	}
	for _, f := range c.Pending {
		takeOut(f, false)
	}
	for _, f := range c.Failed {
		takeOut(f, f.Until < t.Sent)
	}
	return rest
}

// endWait counts the totals that have waited, one by one as they came.
func (c *refunds) endWait(paid int64) (changes []change) {
	for i := range c.Totals {
		c.Totals[i].Waiting = false
		changes = append(changes, c.raise(refund{}, paid)...)
	}
	return changes
}

// add takes in a report's refunds and its total. c must be a clone.
func (c *refunds) add(r *report, paid int64) (changes []change, err error) {
	for _, f := range r.refunds {
		if f.status == refundSucceeded {
			more, err := c.succeed(f, paid)
			if err != nil {
				return nil, err
			}
			changes = append(changes, more...)
		}
	}
	t := total{Amount: r.total, Sent: r.sent}
	if t.Amount > 0 && !slices.Contains(c.Totals, t) {
		t.Waiting = r.totalHasPending
		c.Totals = append(c.Totals, t)
	}
	for _, f := range r.refunds {
		switch f.status {
		case refundPending:
			changes = append(changes, c.await(f)...)
		case refundFailed, refundUndone:
			changes = append(changes, c.fail(f, r.sent)...)
		case refundStuck:
			changes = append(changes, c.stick(f)...)
		}
	}
	if c.succeededOf(t) > paid {
		return nil, fmt.Errorf("%w: refunds of %d in all are above the payment of %d", fsm.ErrConflict, t.Amount, paid)
	}
	return append(changes, c.raise(refund{}, paid)...), nil
}

func (c *refunds) isOver(id string) bool {
	_, succeeded := c.Amounts[id]
	_, failed := c.Failed[id]
	return succeeded || failed
}

func (c *refunds) succeed(f refund, paid int64) ([]change, error) {
	left := paid - c.Sum
	switch before, known := c.Amounts[f.id]; {
	case known && before != f.amount && !f.upTo:
		return nil, fmt.Errorf("%w: refund %q was reported before with amount %d, and now with %d", fsm.ErrConflict, f.id, before, f.amount)
	case c.isOver(f.id):
		return nil, nil
	case f.upTo:
		f.amount = min(cmp.Or(f.amount, left), left)
	case f.amount == c.Released:
		c.Amounts[f.id], c.Released = f.amount, 0
		return nil, nil
	case f.amount > left:
		return nil, fmt.Errorf("%w: refund %q of %d is above the %d that is left of the payment", errAbove, f.id, f.amount, left)
	}
	waiting, wasPending := c.Pending[f.id]
	delete(c.Pending, f.id)
	delete(c.Stuck, f.id)
	c.Amounts[f.id] = f.amount
	c.Sum += f.amount
	changes := c.raise(f, paid)
	if wasPending && !waiting.Counted && !slices.ContainsFunc(changes, func(c change) bool { return c.refundID == f.id }) {
		changes = append(changes, change{kind: order.RefundCompleted, refundID: f.id}) // or the order would show it as pending
	}
	return changes, nil
}

// raise brings the count up to what is proven, by a refund or else by a total.
func (c *refunds) raise(by refund, paid int64) (changes []change) {
	rise := min(c.proven(), paid) - c.standing()
	if good := min(rise, c.Reversed); good > 0 {
		changes = append(changes, change{kind: order.RefundCompleted, refundID: by.id, low: c.Reversed - good, high: c.Reversed})
		c.Reversed, rise = c.Reversed-good, rise-good
	}
	if rise > 0 {
		if rise != by.amount {
			by.id = "" // a part of it was counted before, or others are counted with it
		}
		changes = append(changes, change{kind: order.PaymentRefunded, refundID: by.id, low: c.Counted, high: c.Counted + rise})
		c.Counted += rise
	}
	return changes
}

func (c *refunds) await(f refund) []change {
	if _, known := c.Pending[f.id]; known || c.isOver(f.id) || f.amount == c.Released {
		return nil
	}
	waiting := unsucceeded{Amount: f.amount, From: f.created}
	c.Pending[f.id] = waiting
	if waiting.Counted = c.proven() < c.standing(); waiting.Counted {
		c.Pending[f.id] = waiting
		return nil // a total was quicker, and will probably prove right
	}
	return []change{{kind: order.RefundPending, refundID: f.id, high: f.amount}}
}

// fail takes a refund out of the sum, and keeps it from being counted later.
func (c *refunds) fail(f refund, sent int64) []change {
	if _, known := c.Failed[f.id]; known {
		return nil
	}
	delete(c.Pending, f.id)
	delete(c.Stuck, f.id)
	c.Sum = max(c.Sum-c.Amounts[f.id], 0)
	failure := unsucceeded{Amount: f.amount, From: f.created, Until: sent}
	c.Failed[f.id] = failure

	news := change{kind: order.RefundFailed, refundID: f.id, high: f.amount, alarm: f.status == refundUndone}
	if wrong := min(c.standing()-c.proven(), f.amount); wrong > 0 {
		news = change{kind: order.RefundReversed, refundID: f.id, low: c.Reversed, high: c.Reversed + wrong, alarm: true}
		c.Reversed += wrong
	}
	failure.Counted = news.alarm
	c.Failed[f.id] = failure
	return []change{news}
}

func (c *refunds) stick(f refund) []change {
	if _, known := c.Stuck[f.id]; known || c.isOver(f.id) {
		return nil
	}
	c.Stuck[f.id] = f.amount
	return []change{{kind: order.RefundFailed, refundID: f.id, high: f.amount, alarm: true}}
}

// unreturned says which refunds the merchant has to see to, if any.
func (c *refunds) unreturned() error {
	var list []string
	for _, id := range slices.Sorted(maps.Keys(c.Failed)) {
		if failed := c.Failed[id]; failed.Counted {
			list = append(list, fmt.Sprintf("refund %q of %d has failed, and the order may count it already: return the money again", id, failed.Amount))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.Stuck)) {
		list = append(list, fmt.Sprintf("refund %q of %d is abnormal, and did not reach the payer: finish it in the provider's console", id, c.Stuck[id]))
	}
	if list == nil {
		return nil
	}
	return fmt.Errorf("%w: %s; then discard this letter", fsm.ErrConflict, strings.Join(list, "; "))
}
