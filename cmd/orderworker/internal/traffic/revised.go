package traffic

import (
	"math"
	"slices"
)

// revised reports whether an order's amounts changed after they were first reported, or a refund
// was pending. What is requested back, and when, then depends on the order of events.
func (s *Story) revised() bool {
	return slices.ContainsFunc(s.Events, func(e Told) bool { return e.OwnID != "" || e.Type == refundPending })
}

// knows reports whether an id has a fact of one of the kinds.
func (s *Story) knows(id string, kinds ...string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return s.facts[thing{kind, id}].Type != "" })
}

// payment returns a payment with its increases added.
func (s *Story) payment(id string) (sum Event, succeeded bool) {
	for _, e := range s.facts {
		if e.PaymentID == id && (e.Type == paymentSucceeded || e.Type == paymentIncreased) {
			sum.Amount, sum.Currency, succeeded = add(sum.Amount, e.Amount), e.Currency, true
		}
	}
	sum.Amount = add(sum.Amount, s.sum(paymentRestored, id))
	return sum, succeeded
}

// leastPart is as much of a payment as is sure to have come before a refund of it.
func (s *Story) leastPart(id string) int64 {
	least := int64(math.MaxInt64)
	for _, e := range s.facts {
		if e.PaymentID == id && (e.Type == paymentSucceeded || e.Type == paymentIncreased) {
			least = min(least, e.Amount)
		}
	}
	return least
}

func (s *Story) underWay() bool {
	return slices.ContainsFunc(s.Events, func(e Told) bool {
		return e.Type == paymentPending && !s.knows(e.PaymentID, paymentSucceeded, paymentFailed, paymentReleased)
	})
}

// price is the order's amount as it was last notified.
func (s *Story) price() (amount int64) {
	for _, n := range s.Notifications {
		if n.Type == orderConfirmed || n.Type == orderAmended {
			amount = n.Amount
		}
	}
	return amount
}

// sum adds up a payment's notifications of one kind.
func (s *Story) sum(kind, paymentID string) (sum int64) {
	for _, n := range s.Notifications {
		if n.Type == kind && n.PaymentID == paymentID {
			sum = add(sum, n.Amount)
		}
	}
	return sum
}

// open is how much of a payment or its refunds can still be reversed, or made good.
func (s *Story) open(kind, paymentID string) int64 {
	switch p, _ := s.payment(paymentID); kind {
	case paymentReversed:
		return p.Amount - s.sum(paymentReversed, paymentID) - s.sum(paymentRefunded, paymentID)
	case paymentRestored:
		return s.sum(paymentReversed, paymentID) - s.sum(paymentRestored, paymentID)
	}
	reversed := s.sum(refundReversed, paymentID) - s.sum(refundCompleted, paymentID)
	if kind == refundCompleted {
		return reversed
	}
	return s.sum(paymentRefunded, paymentID) - reversed
}

// claimed is what the disputes of a payment that were open or lost before a seq add up to.
func (s *Story) claimed(paymentID string, before int64) (sum int64) {
	amounts := map[string]int64{}
	for _, n := range s.Notifications {
		if n.DisputeID == "" || n.PaymentID != paymentID || n.Seq >= before {
			continue
		}
		amounts[n.DisputeID] = n.Amount
		if n.Type == disputeWon {
			delete(amounts, n.DisputeID)
		}
	}
	for _, amount := range amounts {
		sum = add(sum, amount)
	}
	return sum
}

// pending is what a payment's refunds that have no outcome yet add up to.
func (s *Story) pending(paymentID string) (sum int64) {
	for _, n := range s.Notifications {
		ends := func(m Notification) bool { return m.RefundID == n.RefundID && m.Seq > n.Seq }
		if n.Type == refundPending && n.PaymentID == paymentID && !slices.ContainsFunc(s.Notifications, ends) {
			sum = add(sum, n.Amount)
		}
	}
	return sum
}

// checkRevisedMoney is checkMoney's rule as bounds that hold in any order of events.
func (a *auditor) checkRevisedMoney() {
	created, confirmed := a.facts[thing{kind: orderCreated}]
	if !confirmed {
		return
	}
	var offered, reversed, unrequested, kept int64
	seen := map[string]bool{}
	for _, e := range a.Events {
		p, succeeded := a.payment(e.PaymentID)
		if !succeeded || seen[e.PaymentID] {
			continue
		}
		seen[e.PaymentID] = true
		rest := p.Amount - a.sum(refundRequested, e.PaymentID)
		if rest < 0 {
			a.doubled("of payment %q, more than its %d is requested back", e.PaymentID, p.Amount)
			continue
		}
		if p.Currency == created.Currency && a.requested(e.PaymentID, reasonNoOrder) == 0 {
			offered, unrequested = add(offered, p.Amount), add(unrequested, rest)
		}
		reversed = add(reversed, a.sum(paymentReversed, e.PaymentID))
		for _, gone := range []int64{
			a.sum(paymentRefunded, e.PaymentID), a.sum(paymentReversed, e.PaymentID), a.pending(e.PaymentID), a.claimed(e.PaymentID, math.MaxInt64),
		} {
			rest = max(rest-gone, 0)
		}
		kept = add(kept, rest)
	}
	for _, n := range a.Notifications {
		if n.Type != refundRequested {
			continue
		}
		if p, _ := a.payment(n.PaymentID); n.Amount > p.Amount-a.claimed(n.PaymentID, n.Seq) {
			a.doubled("of payment %q, disputed money is requested back at seq %d", n.PaymentID, n.Seq)
		}
	}

	switch price, ended := a.price(), a.has(orderCancelled) || a.has(orderExpired); {
	case ended && kept > 0, kept > price:
		a.lost("%d is kept without an order to show for it", kept)
	case ended:
	case unrequested < min(offered, price):
		a.doubled("money that was owed is requested back")
	case a.has(orderPaid) && offered < price, !a.has(orderPaid) && offered-reversed >= price:
		a.wrong("with %d of %d received, %s is missing or too early", offered, price, orderPaid)
	}
}
