package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/store"
)

// mode says what a transaction is for.
type mode uint8

const (
	reading mode = iota // changes nothing and locks nothing
	lazy                // a crash of the database may undo it, but never part of it
	durable             // as durable as the database is configured to be
)

// stallLimit is how long a server waits for the next statement of one of the
// store's transactions before it ends the session. Without it a worker that is
// frozen or cut off would keep its row locks, and stop the others.
const stallLimit = 10 * time.Second

// server is what differs between the databases.
type server interface {
	// begin opens one of the store's own transactions. Until it ends, it holds
	// back SetEpoch for the scope, unless that has no StoreID.
	begin(ctx context.Context, m mode, scope store.Scope) (session, error)

	// lend opens a durable transaction for a handler. Wait bounds the call, and
	// life the transaction; the server ends it after a silence of stall.
	lend(wait, life context.Context, stall time.Duration) (loan, error)

	// migrating runs do in a durable transaction, if the database has
	// transactions for DDL, while no other process does.
	migrating(ctx context.Context, do func(session) error) error

	// inspect is Backend.Inspect, in a transaction.
	inspect(ctx context.Context, s session) ([]store.Finding, error)
}

// session is an open transaction. Statements are named as in sql/, and their
// arguments are of type int64, []byte or []int64.
type session interface {
	// exec returns the number of rows affected.
	exec(ctx context.Context, name string, args ...any) (int64, error)
	query(ctx context.Context, name string, args ...any) (*sql.Rows, error)

	// script runs a statement that is not in the table of statements.
	script(ctx context.Context, text string) error

	// exclude waits for the transactions that check a scope's permit and holds back new
	// ones, unless locking the permit's row does that.
	exclude(ctx context.Context, scope string) error

	// load locks and reads those of the batch's tokens and then of its entities
	// that exist, in order, and then reads the permit and the time.
	load(ctx context.Context, b *batch) error

	// save writes the batch's changes and its count. It fails with a conflict if another
	// transaction has inserted a row that load did not find.
	save(ctx context.Context, b *batch) error

	// purge deletes up to limit expired tokens and as many entities, passing over
	// locked rows, and returns the larger count.
	purge(ctx context.Context, limit int64) (int64, error)

	// confirm says that an ack, a publish or a caller's result may follow from what
	// the transaction has read. Whatever the mode, commit then succeeds only once that
	// is durable. Call it before save.
	confirm()

	// harden makes a lazy transaction durable. Call it before save.
	harden()

	// commit ends the transaction. Release must still be called.
	commit(ctx context.Context) error

	// release rolls back unless commit succeeded, and gives up the connection.
	release(ctx context.Context)
}

// optimist is a server that can run a claim or a commit without a transaction.
type optimist interface {
	// try runs do on a session whose load locks nothing, and whose save writes all
	// or nothing, on condition that the permit and the changed rows are as they were
	// loaded. If not, or if it would rather not try, it fails with a conflict.
	try(ctx context.Context, m mode, do func(session) error) error
}

// loan is a session that a handler uses first.
type loan interface {
	session

	// handlerTx is where the handler's statements go.
	handlerTx() *sql.Tx

	// ensureTx is called before each of them, to make sure that it cannot commit
	// by itself.
	ensureTx(ctx context.Context)

	// reclaim readies the session for load. It fails if the transaction is no
	// longer the one that was lent.
	reclaim(ctx context.Context, scope store.Scope) error
}

// transact runs do in a transaction and commits it, again from the start for
// as long as it loses to another transaction.
func transact(ctx context.Context, db server, m mode, scope store.Scope, do func(session) error) error {
	return retry(ctx, func() error {
		s, err := db.begin(ctx, m, scope)
		if err != nil {
			return err
		}
		defer s.release(ctx)
		if err := do(s); err != nil {
			return err
		}
		return s.commit(ctx)
	})
}

// hasten is transact for a claim or a commit, which it first tries without locks.
func hasten(ctx context.Context, db server, m mode, scope store.Scope, do func(session) error) error {
	if o, ok := db.(optimist); ok && scope.Share.Serial == 0 { // its save checks no share
		if err := o.try(ctx, m, do); classify(err) != conflict {
			return err
		}
	}
	return transact(ctx, db, m, scope, do)
}

// call is transact for a method of the contract that checks no permit.
func (b *backend) call(ctx context.Context, what string, m mode, do func(session) error) error {
	return failed(ctx, what, transact(ctx, b.server, m, store.Scope{}, do))
}

// failed says which call an error is from. It returns nil for nil.
func failed(ctx context.Context, what string, err error) error {
	switch {
	case err == nil:
		return nil
	case classify(err) == noTable:
		return fmt.Errorf("sqlstore: %s: %w: %w", what, store.ErrForgot, err)
	case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
		return fmt.Errorf("sqlstore: %s: %w: %w", what, ctx.Err(), err)
	}
	return fmt.Errorf("sqlstore: %s: %w", what, explainPooler(err))
}

// retry repeats try while it fails with a conflict. Each conflict means that
// another transaction got on, so only ctx limits the tries.
func retry(ctx context.Context, try func() error) error {
	for n := 0; ; n++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := try()
		if err == nil || classify(err) != conflict {
			return err
		}
		if n > 0 {
			host.Sleep(ctx, host.Real, rand.N(200*time.Microsecond<<min(n, 7)))
		}
	}
}

// each runs a query and calls row, if it is not nil, after scanning each row
// into dest.
func each(ctx context.Context, s session, name string, args, dest []any, row func() error) error {
	rows, err := s.query(ctx, name, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if row != nil {
			if err := row(); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

// one runs a query that has at most one row, and reports whether it had one.
func one(ctx context.Context, s session, name string, args []any, dest ...any) (found bool, err error) {
	err = each(ctx, s, name, args, dest, func() error { found = true; return nil })
	return found, err
}

// insert runs an INSERT that ends in {or_nothing}, and fails with a conflict if
// the row was there.
func insert(ctx context.Context, s session, name string, args ...any) error {
	n, err := s.exec(ctx, name, args...)
	if err == nil && n == 0 || classify(err) == duplicate {
		return errRaced
	}
	return err
}

// runner is a *sql.Conn or a *sql.Tx.
type runner interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func affected(r sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return r.RowsAffected()
}

// giveBack runs the statements that restore a connection and returns it to the
// pool. If one fails, or ctx ends, the connection is closed instead.
func giveBack(ctx context.Context, conn *sql.Conn, restore ...string) {
	if len(restore) > 0 {
		ctx, cancel := context.WithTimeout(ctx, stallLimit)
		defer cancel()
		for _, text := range restore {
			if _, err := conn.ExecContext(ctx, text); err != nil {
				discard(conn)
				return
			}
		}
	}
	_ = conn.Close() // fails only if it is closed already
}

// discard closes a connection, so that the pool cannot hand it out again.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// blob is never nil, which drivers would send as NULL.
func blob[T string | []byte](v T) []byte {
	if len(v) == 0 {
		return []byte{}
	}
	return []byte(v)
}

// joinList writes a list as text, with commas between its items.
func joinList[T any](opening byte, list []T, appendItem func([]byte, T) []byte, closing byte) string {
	b := append(make([]byte, 0, 2+36*len(list)), opening)
	for i, item := range list {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendItem(b, item)
	}
	return string(append(b, closing))
}

func flag(v bool) int64 {
	if v {
		return 1
	}
	return 0
}
