package main

import (
	"context"
	"errors"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem/sqlstore"
)

// Payment moves money between two accounts.
type Payment struct {
	ID    string `json:"id"`
	From  string `json:"from"`
	To    string `json:"to"`
	Cents int64  `json:"cents"`
}

func paymentID(m *consumer.Msg[Payment]) string { return m.Data.ID }

// post books a payment. It has no check for duplicates and needs none: its rows
// are committed with the message's token, or not at all.
func post(ctx context.Context, m *consumer.Msg[Payment]) error {
	p := m.Data
	if p.ID == "" || p.From == "" || p.To == "" || p.Cents <= 0 {
		return consumer.Permanent(errors.New("a payment needs an id, two accounts and a positive number of cents"))
	}
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return err
	}
	debit := func() error { return book(ctx, tx, p.ID, p.From, -p.Cents) }
	credit := func() error { return book(ctx, tx, p.ID, p.To, p.Cents) }

	// Taking accounts in one order keeps opposite payments from deadlocking. A
	// deadlock would be retried, but PostgreSQL takes a second to notice one.
	first, second := debit, credit
	if p.To < p.From {
		first, second = credit, debit
	}
	if err := first(); err != nil {
		return err
	}
	return second()
}

func book(ctx context.Context, tx *sqlstore.Transaction, payment, account string, cents int64) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO postings (payment, account, cents) VALUES ($1, $2, $3)`, payment, account, cents)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `
		INSERT INTO balances (account, cents) VALUES ($1, $2)
		ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents`, account, cents)
	return err
}
