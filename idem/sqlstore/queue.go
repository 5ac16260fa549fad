package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

var (
	_ store.Queues    = (*backend)(nil)
	_ store.SQLQueues = (*backend)(nil)
)

// locate notes where the tables are, which a user's transaction must agree with.
func (b *backend) locate(ctx context.Context) error {
	return b.call(ctx, "ask for the database's name", reading, func(s session) error {
		return each(ctx, s, "read_place", nil, []any{&b.place}, nil)
	})
}

// within returns a session that can only run statements, in a transaction that somebody else ends.
func (b *backend) within(tx *sql.Tx) session {
	switch server := b.server.(type) {
	case *postgres:
		return &postgresSession{postgres: server, run: tx}
	case *mysql:
		return &mysqlSession{mysql: server, run: tx}
	}
	return foreignSQLite{tx: tx, sql: b.sql}
}

// foreignSQLite does without the prepared statements, which belong to the store's own *sql.DB.
type foreignSQLite struct {
	session
	tx  *sql.Tx
	sql statements
}

func (s foreignSQLite) exec(ctx context.Context, name string, args ...any) (int64, error) {
	return affected(s.tx.ExecContext(ctx, s.sql[name], args...))
}

func (s foreignSQLite) query(ctx context.Context, name string, args ...any) (*sql.Rows, error) {
	return s.tx.QueryContext(ctx, s.sql[name], args...)
}

// Enqueue implements store.SQLQueues.
func (b *backend) Enqueue(ctx context.Context, tx *sql.Tx, m store.Queued) error {
	err := b.enqueue(ctx, b.within(tx), &m)
	if classify(err) == noTable {
		return fmt.Errorf("%w, or does not find its tables: %w", store.ErrOtherDatabase, err)
	}
	return err
}

// enqueue stores a message as a parcel of one row, so that no error can leave half of it.
func (b *backend) enqueue(ctx context.Context, s session, m *store.Queued) (err error) {
	var position int64
	if m.Entry.Key != "" {
		if position, err = b.takePosition(ctx, s, m); err != nil {
			return err
		}
	}
	body := m.Body(position)
	n, err := s.exec(ctx, "enqueue", blob(m.Scope), int64(m.Nonce), int64(len(body)), body, blob(b.place))
	if err == nil && n == 0 {
		return fmt.Errorf("%w, which is %q", store.ErrOtherDatabase, b.place)
	}
	return err
}

// takePosition locks the row of a message's key, which makes the order of positions that of the
// commits. A sequence would not: it is drawn before the commit, and under no lock.
func (b *backend) takePosition(ctx context.Context, s session, m *store.Queued) (position int64, err error) {
	key := m.PositionKey()
	args := []any{blob(m.Scope), key[:], store.Millis(store.PositionRetention)}
	if b.dialect != MySQL {
		return position, each(ctx, s, "take_position", args, []any{&position}, nil)
	}
	if _, err = s.exec(ctx, "take_position", args...); err == nil {
		err = each(ctx, s, "read_position", args[:2], []any{&position}, nil)
	}
	return position, err
}

// CommitQueued implements store.Queues.
func (b *backend) CommitQueued(ctx context.Context, tx store.Tx, c *store.Commit, msgs []store.Queued) (err error) {
	if tx == nil {
		if tx, err = b.Begin(ctx); err != nil {
			return err
		}
	}
	defer tx.Rollback()
	t := tx.(*handlerTx)
	if err := t.closeResults(); err != nil {
		return failed(ctx, "commit", err)
	}
	if b.dialect == PostgreSQL {
		if _, err := t.public.ExecContext(ctx, b.sql["restore_settings"]); err != nil {
			return failed(ctx, "commit", err)
		}
	}
	// Every commit locks its keys in one order, so that none deadlocks with another.
	msgs = slices.Clone(msgs)
	slices.SortStableFunc(msgs, func(x, y store.Queued) int { return strings.Compare(x.Scope+" "+x.Entry.Key, y.Scope+" "+y.Entry.Key) })
	t.loan.ensureTx(ctx)
	for i := range msgs {
		err := b.enqueue(ctx, t.loan, &msgs[i])
		if classify(err) == duplicate { // an earlier call has stored it, and tx.Commit would say so
			tx.Rollback()
			return b.findOut(ctx, c, err)
		} else if err != nil {
			return failed(ctx, "store an emitted message", err)
		}
	}
	return tx.Commit(ctx, c)
}

// ParcelIDs implements store.Queues.
func (b *backend) ParcelIDs(ctx context.Context, scope string) (ids []store.ParcelID, err error) {
	b.purge(ctx, 0, idleStep)

	err = b.call(ctx, "list parcels", reading, func(s session) error {
		var nonce int64
		ids = nil
		return each(ctx, s, "list_nonces", []any{blob(scope)}, []any{&nonce}, func() error {
			ids = append(ids, store.ParcelID{Nonce: uint64(nonce)})
			return nil
		})
	})
	return ids, err
}

// ReadParcels implements store.Outbox.
func (b *backend) ReadParcels(ctx context.Context, scope string, ids []store.ParcelID) (parcels []store.Parcel, _ time.Time, err error) {
	nonces := column(ids, func(id store.ParcelID) int64 { return int64(id.Nonce) })
	var now int64
	err = b.call(ctx, "read parcels", reading, func(s session) (err error) {
		parcels, now, err = listParcels(ctx, s, "size_parcels", scope, len(nonces), nonces)
		return err
	})
	return parcels, time.UnixMilli(now), err
}

// QueueScopes implements store.Queues.
func (b *backend) QueueScopes(ctx context.Context) (scopes []string, err error) {
	err = b.call(ctx, "list queues", reading, func(s session) error {
		var scope string
		scopes = nil
		return each(ctx, s, "list_scopes", []any{blob(store.QueuePrefix), blob(store.QueuePrefix + "\xff")}, []any{&scope}, func() error {
			scopes = append(scopes, scope)
			return nil
		})
	})
	return scopes, err
}
