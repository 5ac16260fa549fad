package job

// Event is an input message, in orderworker's format.
type Event struct {
	ID        string `json:"id" river:"unique"`
	Type      string `json:"type"`
	OrderID   string `json:"order_id"`
	PaymentID string `json:"payment_id,omitempty"`
	Amount    int64  `json:"amount,omitempty"`
	Currency  string `json:"currency,omitempty"`
}

// Step is a stage in an order's life.
type Step struct{ Event, State, Notification string }

// Steps is an order's life.
var Steps = [...]Step{
	{"order.created", "awaiting_payment", "order.confirmed"},
	{"payment.succeeded", "paid", "order.paid"},
	{"order.shipped", "shipped", "order.shipped"},
	{"order.delivered", "delivered", "order.delivered"},
}

// Step returns the event's index in Steps.
func (e Event) Step() int {
	for i, s := range Steps {
		if s.Event == e.Type {
			return i
		}
	}
	panic("the benchmark's input has no events of type " + e.Type)
}

// Notification is an output message: the part of orderworker's that is audited.
type Notification struct {
	Type    string `json:"type"`
	OrderID string `json:"order_id"`
	Seq     int    `json:"seq"`
	Cause   string `json:"cause"`
}

// Notification returns what the event causes, as its order's seq-th.
func (e Event) Notification(seq int) Notification {
	return Notification{Type: Steps[e.Step()].Notification, OrderID: e.OrderID, Seq: seq, Cause: e.ID}
}

// Order is the state that a peer keeps. Unlike orderworker's, it has no rules,
// history or timer, and takes events in whatever order they come.
type Order struct {
	State    string `json:"state"`
	Version  int    `json:"version"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// Apply changes the order, and returns the notification to publish.
func (o *Order) Apply(e Event) Notification {
	o.State = Steps[e.Step()].State
	o.Version++
	if e.Amount != 0 {
		o.Amount, o.Currency = e.Amount, e.Currency
	}
	return e.Notification(o.Version)
}
