package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
)

// A row written through Tx is committed with the request's token, and so once,
// however often the request is made.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "app.db"))
	check(err)
	defer db.Close()
	_, err = db.ExecContext(ctx, "CREATE TABLE refunds (id INTEGER PRIMARY KEY, cents INTEGER)")
	check(err)

	store, err := sqlstore.New(ctx, db, sqlstore.Config{})
	check(err)

	refund := func(ctx context.Context) (id int64, err error) {
		tx, err := sqlstore.Tx(ctx)
		if err != nil {
			return 0, err
		}
		err = tx.QueryRowContext(ctx, "INSERT INTO refunds (cents) VALUES (?) RETURNING id", 1250).Scan(&id)
		return id, err
	}
	for _, request := range []string{"r-17", "r-17", "r-18"} {
		id, err := idem.Do(ctx, store, idem.Request{Scope: "refunds", ID: request}, refund)
		check(err)
		fmt.Println(request, "is refund", id)
	}
	// Output:
	// r-17 is refund 1
	// r-17 is refund 1
	// r-18 is refund 2
}

func ExampleDDL() {
	script, err := sqlstore.DDL(sqlstore.PostgreSQL, sqlstore.Config{Schema: "billing"})
	check(err)
	for line := range strings.Lines(script) {
		if table, ok := strings.CutPrefix(line, "CREATE TABLE IF NOT EXISTS "); ok {
			fmt.Println(strings.Fields(table)[0])
		}
	}
	// Output:
	// "billing".onceflow_format
	// "billing".onceflow_guards
	// "billing".onceflow_tokens
	// "billing".onceflow_entities
	// "billing".onceflow_parcels
	// "billing".onceflow_timers
	// "billing".onceflow_registers
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
