package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// postgres is a PostgreSQL server. A claim or a commit takes two round trips if
// nothing is in its way (see try), and otherwise four: BEGIN, load, save and COMMIT.
// All settings and locks end with the transaction, so the pool's connections stay
// as they were.
type postgres struct {
	db      *sql.DB
	client  client
	sql     statements
	prefix  string
	claimed claimedRows
	lost    atomic.Pointer[time.Time] // when a try last met another worker
}

// openPostgres probes the client, and numbers the placeholders.
func openPostgres(ctx context.Context, db *sql.DB, stmts statements, prefix string) (*postgres, error) {
	client, err := probeClient(ctx, db)
	if err != nil {
		return nil, explainPooler(err)
	}
	p := &postgres{db: db, client: client, sql: statements{}, prefix: prefix}
	for name, text := range stmts {
		for n := 1; strings.Contains(text, "?"); n++ {
			text = strings.Replace(text, "?", "$"+strconv.Itoa(n), 1)
		}
		p.sql[name] = text
	}
	return p, nil
}

func (p *postgres) begin(ctx context.Context, m mode, scope store.Scope) (session, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	s := &postgresSession{postgres: p, conn: conn, run: conn, durability: durability{mode: m}}
	if err := s.script(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED;"+stallSetting(stallLimit)+p.opening(scope)); err != nil {
		s.release(ctx)
		return nil, err
	}
	return s, nil
}

func stallSetting(d time.Duration) string {
	return "SET LOCAL idle_in_transaction_session_timeout = " + strconv.FormatInt(store.Millis(d), 10) + ";"
}

// opening readies a transaction for the store's statements. The permit's lock is
// an advisory one, which unlike a shared row lock writes nothing and is fair to
// SetEpoch.
func (p *postgres) opening(scope store.Scope) string {
	if scope.StoreID == 0 {
		return p.sql["plan_by_index"]
	}
	return p.sql["plan_by_index"] + fmt.Sprintf(";SELECT pg_advisory_xact_lock_shared(%d)", p.lockKey(scope.Name))
}

// lockKey leaves out the schema, which workers may name or leave to the search
// path. Two stores that share a key only make SetEpoch wait for both.
func (p *postgres) lockKey(scope string) int64 {
	return int64(store.Fingerprint([]byte("onceflow "+p.prefix+" "+scope)) >> 1)
}

func (p *postgres) lend(wait, life context.Context, stall time.Duration) (loan, error) {
	conn, err := p.db.Conn(wait)
	if err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(life, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		giveBack(wait, conn)
		return nil, err
	}
	s := &postgresSession{postgres: p, conn: conn, tx: tx, run: tx, durability: durability{mode: durable}}
	if err := s.script(wait, stallSetting(stall)+p.sql["lend"]); err != nil {
		s.release(wait)
		return nil, err
	}
	return s, nil
}

// migrating takes one lock for the whole database, since stores with different
// prefixes may race to create one schema.
func (p *postgres) migrating(ctx context.Context, do func(session) error) error {
	return transact(ctx, p, durable, store.Scope{}, func(s session) error {
		const key = "8029464473093894263" // "onceflow" in ASCII
		if err := s.script(ctx, "SELECT pg_advisory_xact_lock("+key+")"); err != nil {
			return err
		}
		return do(s)
	})
}
