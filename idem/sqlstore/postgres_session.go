package sqlstore

import (
	"context"
	"database/sql"

	"github.com/onceflow/onceflow/internal/store"
)

// postgresSession is a transaction. The store's own are begun by hand, so that
// BEGIN shares a round trip with their settings; only a handler's has a tx.
type postgresSession struct {
	*postgres
	conn  *sql.Conn
	tx    *sql.Tx
	run   runner
	ended bool
}

func (s *postgresSession) exec(ctx context.Context, name string, args ...any) (int64, error) {
	return affected(s.run.ExecContext(ctx, s.text(name), args...))
}

func (s *postgresSession) query(ctx context.Context, name string, args ...any) (*sql.Rows, error) {
	return s.run.QueryContext(ctx, s.text(name), args...)
}

func (s *postgresSession) script(ctx context.Context, text string) error {
	_, err := s.run.ExecContext(ctx, text)
	return err
}

func (s *postgresSession) exclude(ctx context.Context, scope string) error {
	return s.script(ctx, "SELECT pg_advisory_xact_lock("+s.lockKey(scope)+")")
}

func (s *postgresSession) load(ctx context.Context, b *batch) error {
	ids, keys := make([][]byte, len(b.tokens)), make([][]byte, len(b.entities))
	for i, t := range b.tokens {
		ids[i] = t.id[:]
	}
	for i, e := range b.entities {
		keys[i] = []byte(e.key)
	}
	const token, entity = 1, 2
	var kind, i int64
	var e entityRow
	scope := blob(b.scope.Name)
	args := []any{ids, flag(b.bodies), keys, scope, scope}
	return each(ctx, s, "load", args, e.targets(&kind, &i, &e.place, &e.body), func() error {
		switch kind {
		case token:
			return b.tokens[i-1].read(e.place, e.purgeAt, e.body)
		case entity:
			b.entities[i-1].read(&e)
		default:
			c := e.columns()
			b.now, b.storeID, b.epoch = *c[0], *c[1], *c[2]
		}
		return nil
	})
}

// write gathers the statements of one save.
type write struct {
	names string
	args  []any
	rows  int64 // that it must write
}

func (w *write) add(name string, args ...any) {
	w.names, w.args = w.names+name+" ", append(w.args, args...)
}

// column returns one value of each row, as an array for unnest.
func column[R, V any](rows []R, value func(R) V) []V {
	values := make([]V, len(rows))
	for i, r := range rows {
		values[i] = value(r)
	}
	return values
}

// where returns the rows that keep accepts.
func where[R any](rows []R, keep func(R) bool) []R {
	var kept []R
	for _, r := range rows {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

func (r *row) ctid() string {
	ctid, _ := r.place.(string)
	return ctid
}

func (w *write) addTokens(name string, rows []*tokenRow, first any) {
	if len(rows) > 0 {
		w.add(name, first, column(rows, func(t *tokenRow) int64 { return t.purgeAt }), column(rows, (*tokenRow).record))
		w.rows += int64(len(rows))
	}
}

func (w *write) addEntities(name string, rows []*entityRow, args ...any) {
	if len(rows) == 0 {
		return
	}
	for i := range len(rows[0].columns()) {
		args = append(args, column(rows, func(e *entityRow) int64 { return *e.columns()[i] }))
	}
	w.add(name, append(args, column(rows, func(e *entityRow) []byte { return e.newBody }))...)
	w.rows += int64(len(rows))
}

func timerKeys(timers []store.Timer) (dues, ids []int64, keys [][]byte) {
	return column(timers, func(t store.Timer) int64 { return t.Due.UnixMilli() }),
		column(timers, func(t store.Timer) int64 { return t.ID }),
		column(timers, func(t store.Timer) []byte { return blob(t.Key) })
}

func (s *postgresSession) save(ctx context.Context, b *batch) error {
	var w write
	scope := blob(b.scope.Name)

	tokens := where(b.tokens, (*tokenRow).inserted)
	w.addTokens("insert_tokens", tokens, column(tokens, func(t *tokenRow) []byte { return t.id[:] }))
	tokens = where(b.tokens, (*tokenRow).updated)
	w.addTokens("update_tokens", tokens, column(tokens, (*tokenRow).ctid))

	entities := where(b.entities, (*entityRow).inserted)
	w.addEntities("insert_entities", entities, scope, column(entities, func(e *entityRow) []byte { return []byte(e.key) }))
	entities = where(b.entities, (*entityRow).updated)
	w.addEntities("update_entities", entities, column(entities, (*entityRow).ctid))

	if len(b.setTimers) > 0 {
		dues, ids, keys := timerKeys(b.setTimers)
		w.add("insert_timers", scope, dues, ids, keys,
			column(b.setTimers, func(t store.Timer) []byte { return blob(t.Name) }),
			column(b.setTimers, func(t store.Timer) int64 { return flag(t.Parking) }))
	}
	if len(b.cancelTimers) > 0 {
		dues, ids, keys := timerKeys(b.cancelTimers)
		w.add("delete_timers", dues, ids, keys, scope)
	}
	for i, p := range b.parts {
		if i == 0 {
			w.add("insert_part", p.values(b.scope.Name)...)
			w.rows++
		} else if _, err := s.exec(ctx, "insert_part", p.values(b.scope.Name)...); err != nil {
			return err
		}
	}
	if w.names == "" {
		return nil
	}
	var written int64
	if _, err := one(ctx, s, w.names, w.args, &written); err != nil {
		return err
	}
	if written != w.rows {
		return errRaced
	}
	return nil
}

func (s *postgresSession) purge(ctx context.Context, limit int64) (int64, error) {
	return purgeBoth(ctx, s, limit)
}

func (s *postgresSession) commit(ctx context.Context) error {
	if s.tx != nil {
		return s.tx.Commit()
	}
	err := s.script(ctx, "COMMIT")
	s.ended = err == nil
	return err
}

func (s *postgresSession) release(ctx context.Context) {
	switch {
	case s.tx != nil:
		_ = s.tx.Rollback() // if it fails, the driver closes the connection
		giveBack(ctx, s.conn)
	case s.ended:
		giveBack(ctx, s.conn)
	default:
		giveBack(ctx, s.conn, "ROLLBACK")
	}
}

func (s *postgresSession) handlerTx() *sql.Tx { return s.tx }

// guard has nothing to do: after an error, PostgreSQL refuses every statement.
func (s *postgresSession) guard(context.Context) {}

func (s *postgresSession) reclaim(ctx context.Context, scope store.Scope) error {
	return s.script(ctx, s.sql["reclaim"]+";"+stallSetting(stallLimit)+s.opening(scope))
}
