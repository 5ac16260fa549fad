package traffic

import (
	"cmp"
	"fmt"
	"slices"
)

// Story is one order as the streams tell it.
type Story struct {
	OrderID, Ref  string
	Events        []Told         // in stream order
	Notifications []Notification // by seq

	facts    map[thing]Event
	byID     map[string]Event
	letters  []Letter
	offered  int64 // the sum of the payments so far
	disputed bool
}

// Told is an event and how it stands among those before it.
type Told struct {
	Event
	Duplicate bool // its fact was there already
	Early     bool // what it follows from was not
}

// thing is something that happens once to an order.
type thing struct{ kind, id string }

func (t thing) String() string {
	if t.id == "" {
		return t.kind
	}
	return fmt.Sprintf("%s of %q", t.kind, t.id)
}

func thingOf(e Event) thing { return thing{e.Type, cmp.Or(e.OwnID, e.RefundID, e.PaymentID)} }

// Stories sorts the streams by order, in the order in which the orders first appear.
func Stories(s *Streams) []*Story {
	var stories []*Story
	byOrder := map[string]*Story{}
	of := func(orderID string) *Story {
		if byOrder[orderID] == nil {
			byOrder[orderID] = &Story{OrderID: orderID, facts: map[thing]Event{}, byID: map[string]Event{}}
			stories = append(stories, byOrder[orderID])
		}
		return byOrder[orderID]
	}
	for _, e := range s.Events {
		if !e.Unreadable {
			of(e.OrderID).tell(e.Event)
		}
	}
	for _, n := range s.Notifications {
		story := of(n.OrderID)
		story.Ref, story.Notifications = cmp.Or(story.Ref, n.Ref), append(story.Notifications, n)
	}
	for _, l := range s.Letters {
		if story := byOrder[l.OrderID]; story != nil {
			story.letters = append(story.letters, l)
		}
	}
	for _, story := range stories {
		slices.SortStableFunc(story.Notifications, func(a, b Notification) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	return stories
}

func (s *Story) tell(e Event) {
	if known, reused := s.byID[e.ID]; reused && known != e {
		s.disputed = true
	}
	s.byID[e.ID] = e
	first, duplicate := s.facts[thingOf(e)]
	s.Events = append(s.Events, Told{Event: e, Duplicate: duplicate, Early: !duplicate && s.isEarly(e)})
	if duplicate {
		first.ID = e.ID
		s.disputed = s.disputed || first != e
		return
	}
	s.facts[thingOf(e)] = e
	if e.Type == paymentSucceeded {
		s.offered = add(s.offered, e.Amount)
	}
}

func (s *Story) isEarly(e Event) bool {
	created, confirmed := s.facts[thing{kind: orderCreated}]
	_, shipped := s.facts[thing{kind: orderShipped}]
	_, succeeded := s.facts[thing{paymentSucceeded, e.PaymentID}]
	switch paid := confirmed && s.offered >= created.Amount; e.Type {
	case orderCreated:
		return false
	case paymentRefunded:
		return !confirmed || !succeeded
	case orderShipped:
		return !paid
	case orderDelivered:
		return !paid || !shipped
	}
	return !confirmed
}
