package order

import (
	"context"
	"errors"
	"fmt"

	"github.com/onceflow/onceflow/fsm"
)

// onRepair does, for a state that an operator has set, what the event that leads there would have done.
func (r *rules) onRepair(ctx context.Context, s *step) error {
	if s.Event != fsm.RepairEvent {
		return nil
	}
	if s.From == StateAwaitingOrder || s.To == StateAwaitingOrder {
		return errors.New("only order.created leads out of " + StateAwaitingOrder + ", and nothing back")
	}
	for _, p := range s.Entity.Data.Payments {
		if hasEnded(s.From) && !hasEnded(s.To) && p.Succeeded && p.Currency == s.Entity.Data.Currency {
			return fmt.Errorf("payment %q has gone back to the customer, or has been requested back; create a new order", p.ID)
		}
	}
	if s.To == StateAwaitingPayment {
		s.Entity.Data.PendingUntil = 0
		s.Entity.SetTimer(payWithin, r.PayWithin)
		return nil
	}
	cancelExpiry(s)
	switch s.To {
	case StatePaid:
		s.Entity.Data.Shipped = false
		return r.notify(s, Notification{Type: OrderPaid})
	case StateShipped:
		return r.ship(ctx, s)
	case StateDelivered:
		s.Entity.Data.Shipped = true
		return r.deliver(ctx, s)
	case StateCancelled:
		return r.end(OrderCancelled, ReasonCancelled)(ctx, s)
	case StateExpired:
		return r.end(OrderExpired, ReasonExpired)(ctx, s)
	case StateRefunded:
		return r.notify(s, Notification{Type: OrderRefunded})
	}
	return nil
}

// hasEnded is true of the states in which an order keeps no money.
func hasEnded(state string) bool {
	return state == StateCancelled || state == StateExpired || state == StateRefunded
}
