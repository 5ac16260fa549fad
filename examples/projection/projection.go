package main

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/sqlstore"
)

var (
	//go:embed create.sql
	createSQL string
	//go:embed apply.sql
	applySQL string
	//go:embed switch.sql
	switchSQL string
)

type movement struct {
	ID, Account string
	Cents       int64
}

func id(m *consumer.Msg[movement]) string      { return m.Data.ID }
func account(m *consumer.Msg[movement]) string { return m.Data.Account }

// version is one build of the projection. It has a table and a consumer of its own.
type version uint

func (v version) name() string { return fmt.Sprintf("accounts_v%d", v) }

func (v version) sql(text string) string { return strings.ReplaceAll(text, "accounts_vN", v.name()) }

// apply is the handler, the same for the live table and for a rebuild. Its state is the
// row, so it leaves the entity empty.
func (v version) apply(ctx context.Context, m *consumer.Msg[movement], _ *consumer.Entity[struct{}]) error {
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return err
	}
	var balance int64
	if err := tx.QueryRowContext(ctx, v.sql(applySQL), m.Data.Account, m.Data.Cents).Scan(&balance); err != nil {
		return err
	}
	if balance < 0 {
		return m.Emit("accounts.overdrawn", m.Data)
	}
	return nil
}

// takeOver waits for a rebuild to catch up, and then moves readers to its table.
func (v version) takeOver(ctx context.Context, c *consumer.Consumer, db *sql.DB, lease time.Duration) error {
	if err := awaitWithProgress(ctx, c); err != nil {
		return err
	}
	if err := v.checkComplete(ctx, c, lease); err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, v.sql(switchSQL)); err != nil {
		return fmt.Errorf("switch the view: %w", err)
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("switch the view: %w", err)
	}
	fmt.Println("caught up: the view accounts now reads", v.name())
	return nil
}

// checkComplete fails if a message is missing from the table: caught up means done or dead.
func (v version) checkComplete(ctx context.Context, c *consumer.Consumer, lease time.Duration) error {
	// The last dead letter may still be in the outbox, where it counts as overdue after a lease.
	select {
	case <-time.After(lease):
	case <-ctx.Done():
		return ctx.Err()
	}
	s, err := c.Stats(ctx)
	if err != nil {
		return fmt.Errorf("readers were not moved; run the rebuild again: %w", err)
	}
	if n := s.DeadLetters + s.Overdue; n > 0 {
		return fmt.Errorf("readers were not moved, since the rebuild has dead letters (%d). See `onceflow dead list %s`; "+
			"then cure them and rebuild as a new -version, or discard them and run this again", n, v.name())
	}
	return nil
}

func awaitWithProgress(ctx context.Context, c *consumer.Consumer) error {
	caughtUp := make(chan error, 1)
	go func() { caughtUp <- c.WaitCaughtUp(ctx) }()
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case err := <-caughtUp:
			return err
		case <-tick:
			// Stats fails before the consumer has started, and in outages, which Run logs.
			if s, err := c.Stats(ctx); err == nil {
				fmt.Printf("%d messages to go, %d dead letters\n", s.Backlog+s.Unsettled, s.DeadLetters)
			}
		}
	}
}
