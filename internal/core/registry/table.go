package registry

import (
	"context"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// Table is the workers of a partitioned consumer, who have its Owner's lease and epoch together.
type Table struct {
	Layout partition.Layout `json:"layout"`
	// Fenced is the layout for which the store has been given the epoch, or zero.
	Fenced partition.Layout `json:"fenced,omitzero"`
	// Turns counts the shares that have been taken.
	Turns uint32 `json:"turns"`
	Seats []Seat `json:"seats"`
}

// Seat is one worker's lease.
type Seat struct {
	Worker string           `json:"worker"` // as in its heartbeat
	Until  time.Time        `json:"until"`
	Wants  partition.Layout `json:"wants"`
	// Reluctant says that it is due nothing while another worker is willing.
	Reluctant bool `json:"reluctant,omitempty"`

	Due partition.Set `json:"due,omitzero"`
	// Holds and Serial are its share, or zero.
	Holds  partition.Set `json:"holds,omitzero"`
	Serial uint64        `json:"serial,string,omitempty"`
}

// Table returns the table without the seats that have run out, or nil if the consumer's last owner was none.
func (r Registry) Table(ctx context.Context) (*Table, error) {
	owner, _, now, err := read[Owner](ctx, r, "owner")
	if owner.Table != nil {
		owner.Table.Expire(now)
	}
	return owner.Table, err
}

// Live reports whether a seat holds one of an anchor's shares. t may be nil.
func (t *Table) Live(anchor string, share durable.Share) bool {
	return t != nil && slices.ContainsFunc(t.Seats, func(s Seat) bool { return durable.ShareName(anchor, s.Serial) == share.Name })
}

// Expire removes the seats that have run out.
func (t *Table) Expire(now time.Time) {
	t.Seats = slices.DeleteFunc(t.Seats, func(s Seat) bool { return !s.Until.After(now) })
}
