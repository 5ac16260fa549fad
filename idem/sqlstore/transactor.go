package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/store"
)

var errTxEnded = errors.New("sqlstore: the transaction has ended: it may be used only until the handler returns")

// Begin implements store.Transactor. Handlers wait here and not in the pool,
// which so keeps connections for claims and renewals. A transaction needs no
// second connection to commit, so those that are open always get on.
func (b *backend) Begin(ctx context.Context) (store.Tx, error) {
	select {
	case b.openTx <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	t := &handlerTx{backend: b, life: life, kill: kill}
	t.public.t = t

	stop := context.AfterFunc(ctx, kill)
	err := retry(ctx, func() (err error) {
		t.loan, err = b.server.lend(ctx, life, b.cfg.TxTimeout+stallLimit)
		return err
	})
	if !stop() && err == nil {
		t.loan.release(ctx)
		err = ctx.Err()
	}
	if err != nil {
		kill()
		<-b.openTx
		return nil, failed(ctx, "begin", markOutage(err))
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(b.cfg.TxTimeout, func() {
		t.abandon(fmt.Errorf("sqlstore: %w (%v), so it was rolled back", store.ErrTxTimeout, b.cfg.TxTimeout))
	})
	return t, nil
}

// Transient implements store.Transactor.
func (b *backend) Transient(err error) bool {
	f := classify(err)
	return f == conflict || f == outage || f == readOnly
}

// handlerTx implements store.Tx.
type handlerTx struct {
	public  Transaction
	backend *backend
	loan    loan
	life    context.Context // of the transaction; ending it breaks the connection
	kill    context.CancelFunc
	release sync.Once

	mu        sync.Mutex
	timer     *time.Timer
	closed    error                // why the handler may run no more statements
	transient error                // the last such error that the handler was given
	cancels   []context.CancelFunc // of its statements
	savepoint savepoint
	results   []func() error // each closes the rows of a query
}

// admit lets a statement of the handler's run, under a context that ends with
// the transaction.
func (t *handlerTx) admit(ctx context.Context, query string) (context.Context, error) {
	if err := checkStatement(t.backend.dialect, query); err != nil {
		return nil, err
	}
	t.mu.Lock()
	if t.closed != nil {
		defer t.mu.Unlock()
		return nil, t.closed
	}
	ctx, cancel := context.WithCancel(ctx)
	t.cancels = append(t.cancels, cancel)
	t.mu.Unlock()

	t.loan.ensureTx(ctx)
	return ctx, t.mark(ctx)
}

// note records how a statement went, and returns the error for the handler.
func (t *handlerTx) note(err error, closeRows func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil && closeRows != nil:
		t.results = append(t.results, closeRows)
	case err != nil && t.closed != nil:
		return t.closed
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		// The drivers close the connection to stop a statement. What follows
		// from that is the handler's doing, however much it looks like an outage.
		t.closed = fmt.Errorf("sqlstore: the transaction was given up when a statement's context ended: %w", err)
	case err != nil:
		if err = markOutage(err); t.backend.Transient(err) {
			t.transient = err
		}
	}
	return err
}

// takeBack stops the handler's use of the transaction. It returns the reason
// given by whoever did so first, or nil to the first.
func (t *handlerTx) takeBack(reason error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer.Stop()
	if t.closed != nil {
		return t.closed
	}
	t.closed = reason
	return nil
}

// abandon rolls back, unless Commit has got there first.
func (t *handlerTx) abandon(reason error) {
	if !errors.Is(t.takeBack(reason), errTxEnded) {
		t.end()
	}
}

// end interrupts the handler's statements, rolls back what is not committed and
// frees the connection. It returns only once that is done, by whichever caller.
func (t *handlerTx) end() {
	t.release.Do(func() {
		t.mu.Lock()
		cancels := t.cancels
		t.mu.Unlock()
		for _, cancel := range cancels {
			cancel()
		}
		stalled := time.AfterFunc(stallLimit, t.kill)
		t.loan.release(t.life)
		stalled.Stop()
		t.kill()
		<-t.backend.openTx
	})
}

// closeResults closes the rows that the handler left open, which would keep the
// connection busy. It returns a transient error that the handler met, if any.
func (t *handlerTx) closeResults() error {
	t.mu.Lock()
	results, transient := t.results, t.transient
	t.results = nil
	t.mu.Unlock()
	for _, closeRows := range results {
		if err := markOutage(closeRows()); t.backend.Transient(err) {
			transient = err
		}
	}
	return transient
}

// Rollback implements store.Tx.
func (t *handlerTx) Rollback() {
	_ = t.takeBack(errTxEnded)
	t.end()
}

// Commit implements store.Tx.
func (t *handlerTx) Commit(ctx context.Context, c *store.Commit) error {
	defer context.AfterFunc(ctx, t.kill)()
	defer t.end()
	if err := t.takeBack(errTxEnded); err != nil {
		return err
	}
	if len(c.Groups) == 0 {
		return errors.New("sqlstore: a handler's transaction cannot be committed without a group")
	}
	v, rows, err := t.write(ctx, c)
	if err != nil {
		reportAll(c, refused)
		return failed(ctx, "commit", markOutage(err))
	}
	if v == accepted {
		if err = t.finish(ctx); err == nil {
			rows.count.report()
			return nil
		}
	}
	t.end() // drops the handler's rows, and frees the connection for what follows
	switch {
	case err != nil:
		return t.backend.findOut(ctx, c, markOutage(err))
	case v == repeated:
		return t.backend.findOut(ctx, c, errTxEnded)
	}
	reportAll(c, refused)
	if len(c.Groups) > 1 {
		return fmt.Errorf("sqlstore: commit: %w", store.ErrFenced)
	}
	return t.backend.refuse(ctx, c)
}

// judgeAll is the verdict on groups that are committed all or none. So one that has been written
// speaks for all, whatever has become of the others' tokens since.
func (b *batch) judgeAll(c *store.Commit) verdict {
	all := accepted
	for i := range c.Groups {
		g := &c.Groups[i]
		v := b.judge(g)
		g.Fenced = v == refused
		if v == repeated || all == accepted {
			all = v
		}
	}
	return all
}

func reportAll(c *store.Commit, v verdict) {
	for i := range c.Groups {
		report(c, &c.Groups[i], v)
	}
}

// refuse releases what a refused group still holds. The verdict stands even if that fails: the
// leases then run out instead.
func (b *backend) refuse(ctx context.Context, c *store.Commit) error {
	var rows *batch
	err := transact(ctx, b.server, lazy, c.Scope, func(s session) (err error) {
		if rows, err = lockCommit(ctx, s, c); err != nil {
			return err
		}
		if c.Counter != nil {
			s.harden()
		}
		rows.refuse(&c.Groups[0], store.Millis(c.Retention))
		return rows.save(ctx, s)
	})
	if err == nil {
		rows.count.report()
	} else if errors.Is(err, store.ErrWentBack) {
		return failed(ctx, "commit", err)
	}
	return nil
}

// finish sends COMMIT. It waits for the reply for half of the time that ctx has left, so
// that the other half can serve to find out what happened.
func (t *handlerTx) finish(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
		defer context.AfterFunc(ctx, t.kill)()
	}
	return t.loan.commit(ctx)
}

// write judges the groups and, if they are accepted, adds them to the handler's rows.
func (t *handlerTx) write(ctx context.Context, c *store.Commit) (verdict, *batch, error) {
	transient := t.closeResults()
	if err := t.loan.reclaim(ctx, c.Scope); err != nil {
		if transient != nil {
			err = transient
		}
		return refused, nil, fmt.Errorf("the handler or the function of a batch returned nil, but its transaction had failed or ended (return every error of a statement, and run no DDL): %w", err)
	}
	rows, err := lockCommit(ctx, t.loan, c)
	if err != nil {
		return refused, nil, err
	}
	if v := rows.judgeAll(c); v != accepted {
		return v, rows, nil
	}
	rows.commit(c)
	return accepted, rows, rows.save(ctx, t.loan)
}

// findOut learns what became of a COMMIT that failed with cause. Locking the
// tokens waits for that transaction, should the server still be at it.
func (b *backend) findOut(ctx context.Context, c *store.Commit, cause error) error {
	reportAll(c, refused)
	// A new epoch does not undo a commit, so the permit is not checked.
	probe := store.Commit{Scope: store.Scope{Name: c.Scope.Name}, Groups: c.Groups, Counter: c.Counter}
	for wait := 10 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		var v verdict
		var rows *batch
		err := b.call(ctx, "find out whether a commit succeeded", lazy, func(s session) (err error) {
			if rows, err = lockCommit(ctx, s, &probe); err != nil {
				return err
			}
			if v = rows.judgeAll(c); v != repeated {
				return nil
			}
			return rows.save(ctx, s)
		})
		switch {
		case err == nil && v == repeated:
			reportAll(c, v)
			rows.count.report()
			return nil
		case err == nil:
			return failed(ctx, "commit", cause)
		case ctx.Err() != nil || errors.Is(err, store.ErrForgot) || errors.Is(err, store.ErrWentBack):
			return errors.Join(err, cause)
		}
		host.Sleep(ctx, host.Real, wait)
	}
}
