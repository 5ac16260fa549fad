package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/format/outbox"
)

// Queues is a Backend that keeps producers' messages. A producer's queue is the outbox of a scope
// of its own, with one entry in each parcel.
//
// The backend gives each entry with a key its position, as its ID: the store's time in Unix
// microseconds, or the key's last position plus one if that is more. Of two entries of one key,
// that which is committed first has the lower position. Where two commits overlap in time and
// hold no locks, either may count as the first.
type Queues interface {
	Backend

	// CommitQueued is Commit for one group with no key and no outbox, and stores the messages if
	// it stores the group. With a tx it is Tx.Commit.
	CommitQueued(ctx context.Context, tx Tx, c *Commit, msgs []Queued) error

	// ParcelIDs lists, in any order, at least those parcels that are stored throughout the call.
	ParcelIDs(ctx context.Context, scope string) ([]ParcelID, error)

	// QueueScopes names every queue that holds a Queued message, and maybe others.
	QueueScopes(ctx context.Context) ([]string, error)
}

// SQLQueues is Queues in a database that users write to themselves.
type SQLQueues interface {
	// Enqueue stores a message in a user's transaction, and uses no other connection. The key stays
	// locked until the transaction ends.
	Enqueue(ctx context.Context, tx *sql.Tx, m Queued) error
}

// ErrOtherDatabase means that a user's transaction does not reach the store's tables.
var ErrOtherDatabase = errors.New("the transaction is not on the store's database")

// QueuePrefix begins the scope of every queue. No consumer's name has a colon.
const QueuePrefix = "producer:"

// PositionRetention is how long a backend keeps a key's last position. After that the clock alone
// orders the key's entries.
const PositionRetention = time.Hour

// Queued is a message for a queue.
type Queued struct {
	Scope string
	Nonce uint64 // names its parcel
	Entry outbox.Entry
}

// PositionKey is what a backend keeps the key's last position under.
func (m *Queued) PositionKey() TokenID { return NewTokenID(m.Scope, m.Entry.Key, "") }

// Body returns the body of the message's parcel. The position is zero if it has no key.
func (m *Queued) Body(position int64) []byte {
	e := m.Entry
	e.ID = position
	return e.Append(nil)
}
