package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// postgres is a PostgreSQL server. A claim or a commit takes four round trips:
// BEGIN, load, save and COMMIT. All settings and locks end with the transaction,
// so the pool's connections stay as they were.
type postgres struct {
	db     *sql.DB
	sql    statements
	prefix string
	texts  sync.Map // from the names of statements to their text as it is sent
}

func (p *postgres) begin(ctx context.Context, m mode, scope store.Scope) (session, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	s := &postgresSession{postgres: p, conn: conn, run: conn}
	text := "BEGIN ISOLATION LEVEL READ COMMITTED;" + stallSetting(stallLimit)
	if m == lazy {
		text += "SET LOCAL synchronous_commit = off;"
	}
	if err := s.script(ctx, text+p.opening(scope)); err != nil {
		s.release(ctx)
		return nil, err
	}
	return s, nil
}

func stallSetting(d time.Duration) string {
	return "SET LOCAL idle_in_transaction_session_timeout = " + strconv.FormatInt(millis(d), 10) + ";"
}

// opening readies a transaction for the store's statements. The guard's lock is
// an advisory one, which unlike a shared row lock writes nothing and is fair to
// SetEpoch.
func (p *postgres) opening(scope store.Scope) string {
	if scope.StoreID == 0 {
		return p.sql["plan_by_index"]
	}
	return p.sql["plan_by_index"] + ";SELECT pg_advisory_xact_lock_shared(" + p.lockKey(scope.Name) + ")"
}

// lockKey leaves out the schema, which workers may name or leave to the search
// path. Two stores that share a key only make SetEpoch wait for both.
func (p *postgres) lockKey(scope string) string {
	return strconv.FormatUint(store.Fingerprint([]byte("onceflow "+p.prefix+" "+scope))>>1, 10)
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
	s := &postgresSession{postgres: p, conn: conn, tx: tx, run: tx}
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

var postgresRisks = map[string]string{
	"fsync":              "a power failure can lose acknowledged commits and corrupt the database",
	"synchronous_commit": "a crash of the server can lose the last commits, whose messages were acked",
	"full_page_writes":   "a power failure can corrupt the database, unless the file system never tears a page",
	"autovacuum":         "the space of expired rows is not used again, so the tables grow without end",
}

func (p *postgres) inspect(ctx context.Context, s session) (findings []store.Finding, err error) {
	var name, value string
	err = each(ctx, s, "settings", nil, []any{&name, &value}, func() error {
		if value == "off" {
			findings = append(findings, store.Finding{Setting: name + "=off", Risk: postgresRisks[name], Fix: "set " + name + "=on"})
		}
		return nil
	})
	return findings, err
}

// text returns a statement with its placeholders numbered. Given several names,
// separated by spaces, it joins them into one statement whose answer is the
// number of rows that it wrote, timers aside.
func (p *postgres) text(names string) string {
	if text, ok := p.texts.Load(names); ok {
		return text.(string)
	}
	text := p.sql[names]
	if strings.Contains(names, " ") {
		var with []string
		count := "0"
		for i, name := range strings.Fields(names) {
			if strings.HasSuffix(name, "_timers") {
				with = append(with, fmt.Sprintf("w%d AS (%s)", i, p.sql[name]))
				continue
			}
			with = append(with, fmt.Sprintf("w%d AS (%s RETURNING 1)", i, p.sql[name]))
			count += fmt.Sprintf(" + (SELECT count(*) FROM w%d)", i)
		}
		text = "WITH " + strings.Join(with, ",\n") + "\nSELECT " + count
	}
	var numbered strings.Builder
	for i, piece := range strings.Split(text, "?") {
		if i > 0 {
			numbered.WriteString("$" + strconv.Itoa(i))
		}
		numbered.WriteString(piece)
	}
	p.texts.Store(names, numbered.String())
	return numbered.String()
}
