package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// Transactor is a Backend that lets a handler write in the transaction that
// commits its token.
type Transactor interface {
	// Begin opens a transaction, waiting if too many are open. The context
	// bounds only the wait; the backend bounds the transaction's life.
	Begin(ctx context.Context) (Tx, error)

	// Transient reports whether an error from a handler's statement or from
	// Tx.Commit is the database's doing, such as a deadlock or a lost connection,
	// and so should count no attempt.
	Transient(err error) bool
}

// Tx is a transaction that a handler has been given.
type Tx interface {
	// Commit is Tokens.Commit for one group, inside the transaction, which it
	// ends. The handler's rows are stored only if the group is Committed. An
	// error means that nothing was stored: when the reply to COMMIT is lost,
	// Commit finds out what happened, trying until ctx ends.
	Commit(ctx context.Context, c *Commit) error

	// Rollback ends the transaction. It is harmless after Commit.
	Rollback()
}

// Errors of TxSlot.Open.
var (
	ErrNoTransactions = errors.New("the store is not an SQL store")
	ErrSlotClosed     = errors.New("the handler has returned")
	// ErrBegin wraps the error of a Begin that failed, which is no fault of the
	// handler's.
	ErrBegin = errors.New("begin a transaction")
)

// TxSlotKey is the context key under which a handler's *TxSlot is found.
type TxSlotKey struct{}

// TxSlot holds the transaction of one run of a handler, which is opened only if
// the handler asks for it.
type TxSlot struct {
	Backend Backend

	mu     sync.Mutex
	tx     Tx
	closed bool
}

// Open returns the slot's transaction, beginning it on the first call.
func (s *TxSlot) Open(ctx context.Context) (Tx, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrSlotClosed
	}
	if s.tx == nil {
		t, ok := s.Backend.(Transactor)
		if !ok {
			return nil, ErrNoTransactions
		}
		tx, err := t.Begin(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBegin, err)
		}
		s.tx = tx
	}
	return s.tx, nil
}

// Opened reports whether the handler has asked for the transaction.
func (s *TxSlot) Opened() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tx != nil
}

// Close refuses later calls of Open and returns the transaction, or nil if the
// handler never asked for one. The caller must end it.
func (s *TxSlot) Close() Tx {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.tx
}
