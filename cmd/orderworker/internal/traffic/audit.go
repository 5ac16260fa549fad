package traffic

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/idgen"
)

// Report is the result of an audit.
type Report struct {
	Events     int // messages in the stream
	Duplicates int // of those, repeats of an id or a fact
	Early      int // of those, the ones that stand before what they follow from
	Orders     int
	// Disputed counts orders with events that contradict each other. Which of those
	// wins is chance, so only the numbering of their notifications is audited.
	Disputed      int
	Notifications int
	ByType        map[string]int // of the notifications
	DeadLetters   int

	Lost    []string // what should have happened and did not
	Doubled []string // what happened more than once
	Wrong   []string // what should not have happened at all
}

// Err describes the first findings, or is nil if there are none.
func (r Report) Err() error {
	findings := slices.Concat(firstOf("lost", r.Lost), firstOf("doubled", r.Doubled), firstOf("wrong", r.Wrong))
	if len(findings) == 0 {
		return nil
	}
	return fmt.Errorf("the audit found %d lost, %d doubled and %d wrong:\n%s",
		len(r.Lost), len(r.Doubled), len(r.Wrong), strings.Join(findings, "\n"))
}

func firstOf(kind string, findings []string) (lines []string) {
	for _, finding := range findings[:min(len(findings), 5)] {
		lines = append(lines, "  "+kind+": "+finding)
	}
	return lines
}

// Audit checks the notifications and dead letters against the events. It shares no
// code with the application, and holds for any order in which the workers may have
// taken the events, provided that none stopped waiting before its turn came. If
// expiring is set, an unpaid order must have expired.
func Audit(s *Streams, expiring bool) Report {
	r := Report{Events: len(s.Events), Notifications: len(s.Notifications), DeadLetters: len(s.Letters), ByType: map[string]int{}}
	lettered := map[uint64]int{}
	for _, l := range s.Letters {
		if lettered[l.Sequence]++; lettered[l.Sequence] == 2 {
			r.Doubled = append(r.Doubled, fmt.Sprintf("the dead letter of message %d", l.Sequence))
		}
	}
	for _, e := range s.Events {
		if e.Unreadable && lettered[e.Sequence] == 0 {
			r.Lost = append(r.Lost, fmt.Sprintf("message %d is unreadable, and has no dead letter", e.Sequence))
		}
	}

	ids, refs := map[idgen.ID]*Story{}, map[string]bool{}
	for _, story := range Stories(s) {
		a := auditor{Story: story, report: &r, notified: map[thing]Notification{}, dead: map[thing]bool{}}
		r.Orders++
		for _, e := range story.Events {
			r.Duplicates += count(e.Duplicate)
			r.Early += count(e.Early)
		}
		for _, n := range story.Notifications {
			r.ByType[n.Type]++
			if other := ids[n.ID]; other != nil && other != story || n.ID <= 0 {
				a.wrong("notification id %s is not its own", n.ID)
			}
			ids[n.ID] = story
		}
		if story.Ref != "" && refs[story.Ref] {
			a.wrong("reference %q is another order's too", story.Ref)
		}
		refs[story.Ref] = true

		a.checkNumbering()
		if story.disputed {
			r.Disputed++
			continue
		}
		for _, l := range story.letters {
			a.dead[thingOf(story.byID[l.EventID])] = true
		}
		a.checkEvents()
		a.checkCauses()
		if story.revised() {
			a.checkRevisedMoney()
		} else {
			a.checkMoney(expiring)
		}
	}
	return r
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// auditor audits one order.
type auditor struct {
	*Story
	report   *Report
	notified map[thing]Notification
	dead     map[thing]bool
}

func (a *auditor) note(list *[]string, format string, args ...any) {
	*list = append(*list, fmt.Sprintf("order %q: %s", a.OrderID, fmt.Sprintf(format, args...)))
}

func (a *auditor) lost(format string, args ...any)    { a.note(&a.report.Lost, format, args...) }
func (a *auditor) doubled(format string, args ...any) { a.note(&a.report.Doubled, format, args...) }
func (a *auditor) wrong(format string, args ...any)   { a.note(&a.report.Wrong, format, args...) }

func (a *auditor) has(kind string) bool { return a.notified[thing{kind: kind}].Seq > 0 }

// subject is what a notification is about. No two may be about the same.
func subject(n Notification) thing {
	if n.Type == refundRequested {
		return thing{n.Type + " " + n.Reason, n.PaymentID}
	}
	return thing{n.Type, cmp.Or(n.AmendmentID, n.CaptureID, n.DisputeID, n.RefundID, n.PaymentID)}
}

func (a *auditor) checkNumbering() {
	var last int64
	revised := a.revised()
	for _, n := range a.Notifications {
		first, again := a.notified[subject(n)]
		switch {
		case again && (!revised || n.Type != refundRequested || n.Cause == first.Cause):
			a.doubled("%s", subject(n))
		case n.Seq == last:
			a.doubled("seq %d", n.Seq)
		case n.Seq != last+1:
			a.lost("the notification before seq %d", n.Seq)
		}
		if n.Ref != a.Ref || n.Ref == "" || len(n.Ref) > 12 {
			a.wrong("seq %d has the reference %q", n.Seq, n.Ref)
		}
		if last = n.Seq; !again {
			a.notified[subject(n)] = n
		}
	}
}

// checkEvents finds for each fact its notification, or else the reason why it has none.
func (a *auditor) checkEvents() {
	_, created := a.facts[thing{kind: orderCreated}]
	ended := a.has(orderCancelled) || a.has(orderExpired)
	for _, arrival := range a.Events {
		if arrival.Duplicate {
			continue
		}
		e, fact := arrival.Event, thingOf(arrival.Event)
		_, succeeded := a.payment(e.PaymentID)
		want := fact
		var waits, ignored, conflicts bool
		switch e.Type {
		case orderCreated:
			want.kind = orderConfirmed
		case paymentSucceeded, paymentIncreased:
			ignored = true // checkMoney looks at it
		case paymentReleased:
			ignored = true
		case paymentPending:
			ignored = !created || succeeded || a.knows(e.PaymentID, paymentFailed, paymentReleased)
		case refundPending, refundFailed:
			waits, ignored = !created || !succeeded, a.knows(e.RefundID, paymentRefunded, refundReversed, refundCompleted) ||
				e.Type == refundPending && a.knows(e.RefundID, refundFailed)
		case paymentReversed, paymentRestored, refundReversed, refundCompleted:
			waits = !created || !succeeded || e.Amount > a.open(e.Type, e.PaymentID)
		case disputeOpened, disputeLost, disputeWon:
			waits, ignored = !created || !succeeded, e.Type == disputeLost && a.knows(e.OwnID, disputeWon)
		case orderAmended:
			waits, ignored, conflicts = !created, ended, a.has(orderPaid) && e.Amount > a.price()
		case paymentFailed:
			waits, ignored = !created, succeeded
		case paymentRefunded:
			waits = !created || !succeeded
			conflicts = succeeded && e.Amount > a.leastPart(e.PaymentID)-add(a.refunded(e.PaymentID, math.MaxInt64), a.sum(paymentReversed, e.PaymentID))
		case orderShipped:
			waits, conflicts = !ended && !a.has(orderPaid), ended
		case orderDelivered:
			waits, conflicts = !ended && !a.has(orderShipped), ended
		case orderCancelled:
			waits, ignored, conflicts = !created, a.has(orderExpired) || a.has(orderRefunded), a.has(orderShipped)
		}
		switch _, notified := a.notified[want]; {
		case a.dead[fact] && !waits && !conflicts:
			a.wrong("%s is a dead letter", fact)
		case !notified && !a.dead[fact] && !waits && !ignored:
			a.lost("%s has neither a notification nor a dead letter", fact)
		}
	}
}

// steps says, for a notification about the order as a whole, which event can cause
// it, and which notifications must and must not come before it.
var steps = map[string]struct {
	causes   []string
	after    string
	notAfter []string
}{
	orderConfirmed: {causes: []string{orderCreated}},
	orderPaid:      {[]string{orderCreated, paymentSucceeded, paymentIncreased, paymentRestored, orderAmended}, orderConfirmed, []string{orderCancelled, orderExpired}},
	orderShipped:   {[]string{orderShipped}, orderPaid, []string{orderCancelled}},
	orderDelivered: {[]string{orderDelivered}, orderShipped, nil},
	orderCancelled: {[]string{orderCancelled}, orderConfirmed, []string{orderShipped, orderExpired, orderRefunded}},
	orderExpired:   {nil, orderConfirmed, []string{orderPaid, orderCancelled}},
	orderRefunded:  {[]string{paymentRefunded}, orderPaid, []string{orderCancelled}},
}

// checkCauses finds for each notification its event.
func (a *auditor) checkCauses() {
	before := map[string]bool{"": true}
	for _, n := range a.Notifications {
		cause := a.byID[n.Cause]
		step, isStep := steps[n.Type]
		var fits bool
		switch {
		case isStep:
			fits = slices.Contains(step.causes, cause.Type) || step.causes == nil && n.Cause != ""
			inTurn := before[step.after] || n.Type == orderDelivered && before[orderRefunded]
			if !inTurn || slices.ContainsFunc(step.notAfter, func(kind string) bool { return before[kind] }) {
				a.wrong("%s is out of turn at seq %d", n.Type, n.Seq)
			}
		case n.Type == refundRequested:
			payment, succeeded := a.payment(n.PaymentID)
			fits = succeeded && n.Amount > 0 && n.Currency == payment.Currency
		default:
			implied := n.Type == disputeOpened && (cause.Type == disputeLost || cause.Type == disputeWon)
			fits = (cause.Type == n.Type || implied) && cause.PaymentID == n.PaymentID && cause.RefundID == n.RefundID &&
				cause.OwnID == cmp.Or(n.AmendmentID, n.CaptureID, n.DisputeID) && cause.Amount == n.Amount
		}
		if !fits {
			a.wrong("%s does not follow from its cause %q", subject(n), n.Cause)
		}
		before[n.Type] = true
	}
}

// requested is what was requested back of a payment, for any of the reasons.
func (a *auditor) requested(paymentID string, reasons ...string) (sum int64) {
	for _, reason := range reasons {
		sum = add(sum, a.notified[thing{refundRequested + " " + reason, paymentID}].Amount)
	}
	return sum
}

// refunded is what was notified as refunded of a payment, before a seq.
func (a *auditor) refunded(paymentID string, before int64) (sum int64) {
	for _, n := range a.notified {
		if n.Type == paymentRefunded && n.PaymentID == paymentID && n.Seq < before {
			sum = add(sum, n.Amount)
		}
	}
	return sum
}

// add stops at the largest amount.
func add(x, y int64) int64 { return x + min(y, math.MaxInt64-x) }

// checkMoney is the rule that no money is kept without an order to show for it,
// and that none is given up twice.
func (a *auditor) checkMoney(expiring bool) {
	created, confirmed := a.facts[thing{kind: orderCreated}]
	end := cmp.Or(a.notified[thing{kind: orderCancelled}].Seq, a.notified[thing{kind: orderExpired}].Seq)
	var offered, received, unreturned int64
	owed, excess := created.Amount, false
	for _, e := range a.Events {
		if e.Duplicate || e.Type != paymentSucceeded {
			continue
		}
		id := e.PaymentID
		unwanted := a.requested(id, reasonOverpaid, reasonAlreadyPaid, reasonOtherCurrency, reasonNoOrder)
		refunded := a.refunded(id, math.MaxInt64)
		if unwanted > e.Amount || refunded > e.Amount {
			a.doubled("of payment %q of %d, %d is requested back and %d refunded", id, e.Amount, unwanted, refunded)
			continue
		}
		received, unreturned = add(received, e.Amount), add(unreturned, e.Amount-refunded)
		if e.Currency == created.Currency && a.requested(id, reasonNoOrder) == 0 {
			offered = add(offered, e.Amount)
		} else if confirmed && unwanted < e.Amount {
			a.lost("payment %q cannot pay for the order, and is not requested back", id)
			continue
		}
		excess, owed = excess || e.Amount-unwanted > owed, max(owed-(e.Amount-unwanted), 0)

		var due int64
		if end > 0 {
			due = e.Amount - max(unwanted, a.refunded(id, end))
		}
		switch got := a.requested(id, reasonCancelled, reasonExpired); {
		case got < due:
			a.lost("of payment %q, %d is requested back at the order's end, not %d", id, got, due)
		case got > due:
			a.doubled("of payment %q, %d is requested back at the order's end, not %d", id, got, due)
		}
	}

	paid := a.has(orderPaid)
	switch {
	case !confirmed:
	case paid && offered < created.Amount:
		a.wrong("it is paid with %d of %d", offered, created.Amount)
	case end > 0:
	case excess:
		a.lost("more than its amount of %d is kept", created.Amount)
	case created.Amount-owed < min(offered, created.Amount):
		a.doubled("money that was owed is requested back")
	case !paid && owed == 0:
		a.lost("%s", orderPaid)
	case !paid && expiring && !a.underWay():
		a.lost("%s", orderExpired)
	case paid && received > 0 && unreturned == 0 && !a.has(orderRefunded):
		a.lost("%s", orderRefunded)
	}
}
