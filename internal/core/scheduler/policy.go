package scheduler

// Policy is all that tells an ordered consumer from an unordered one.
type Policy interface {
	// follows reports whether a delivery may come after so many others of its feed.
	follows(d *Delivery, deliveries uint64) bool
	// keepsOrder reports whether a message that cannot run yet stays at the head of its lane, and
	// holds back the rest. Otherwise it is given back to JetStream, and the rest go on.
	keepsOrder() bool
	// awaitsEmits reports whether a key's next turn waits until its emits are published.
	awaitsEmits() bool
	// sharesKeys reports whether other workers may be waiting for a key that this one keeps using.
	sharesKeys() bool
	// givesBack reports whether a stopping worker naks a delivery that it holds.
	givesBack(d *Delivery) bool
	// holdsAllUnacked reports whether every delivery of a feed has come to this worker.
	holdsAllUnacked(feed Feed) bool
}

// Unordered is the policy of workers that share a durable consumer.
type Unordered struct{}

func (Unordered) follows(*Delivery, uint64) bool { return true }
func (Unordered) keepsOrder() bool               { return false }
func (Unordered) awaitsEmits() bool              { return false }
func (Unordered) sharesKeys() bool               { return true }
func (Unordered) givesBack(*Delivery) bool       { return true }
func (Unordered) holdsAllUnacked(Feed) bool      { return false }

// Ordered is the policy of a worker that owns a durable consumer, and has just rewound it to
// its ack floor.
type Ordered struct{}

// The server numbers its deliveries. If one is missing, a later message of its key must not
// overtake it.
func (Ordered) follows(d *Delivery, deliveries uint64) bool {
	return d.Feed == Inbox || d.Number == deliveries+1
}

func (Ordered) keepsOrder() bool               { return true }
func (Ordered) awaitsEmits() bool              { return true }
func (Ordered) sharesKeys() bool               { return false }
func (Ordered) holdsAllUnacked(feed Feed) bool { return feed == Source }

// The next owner rewinds the source instead.
func (Ordered) givesBack(d *Delivery) bool { return d.Feed == Inbox }

// Partitioned is the policy of an ordered worker whose durable consumers have just been made for it. The
// next owner reads the inbox again from its floor too, and must know what is acked above that.
type Partitioned struct{ Ordered }

func (Partitioned) follows(d *Delivery, deliveries uint64) bool { return d.Number == deliveries+1 }
func (Partitioned) holdsAllUnacked(Feed) bool                   { return true }
