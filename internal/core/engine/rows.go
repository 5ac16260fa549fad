package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/store"
)

// This file commits the turns whose handlers have added rows to batches. They share a transaction,
// in which the rows are written first and the tokens last, as in a handler's own. If that fails, the
// turns are committed in parts, down to the one turn that fails, and in that the one message.

const (
	// A failure that has taken slowFailure is searched for in manyParts and not in halves, so that
	// it is met fewer times.
	slowFailure = time.Second
	manyParts   = 32
)

// rowCommitter commits one call's worth of turns that have rows.
type rowCommitter struct {
	*committer
	begin func(context.Context) error // opens tx
	tx    store.Tx

	unexplained error // the first error, while no message is known to have caused one
	explained   bool
}

// commitRows returns an error only if the session cannot go on.
func (c *committer) commitRows(turns []*scheduler.Turn) error {
	r := &rowCommitter{committer: c}
	r.begin = c.pipeline.noteObstacle(scheduler.CommitsFail, func(ctx context.Context) (err error) {
		r.tx, err = c.Store.(store.Transactor).Begin(ctx)
		return err
	})
	// A message that has failed before is likely to again, and is kept from holding up the others.
	fresh, retried := divide(turns, (*scheduler.Turn).Retries)
	for _, part := range [][]*scheduler.Turn{fresh, retried} {
		if err := r.commit(part); err != nil {
			return err
		}
	}
	if r.unexplained != nil && !r.explained {
		c.cfg.Logger.Warn("a batch's rows failed, and were stored when tried again in parts, which is slow", "error", r.unexplained)
	}
	return nil
}

// divide keeps the order of the turns.
func divide(turns []*scheduler.Turn, is func(*scheduler.Turn) bool) (no, yes []*scheduler.Turn) {
	for _, t := range turns {
		if is(t) {
			yes = append(yes, t)
		} else {
			no = append(no, t)
		}
	}
	return no, yes
}

// commit commits turns together if it can, and otherwise in parts.
func (r *rowCommitter) commit(turns []*scheduler.Turn) error {
	for len(turns) > 0 {
		began := r.Host.Now()
		commit := &scheduler.Commit{Turns: turns}
		failure, err := r.try(commit, func() error {
			var rows []store.Row
			for _, t := range turns {
				rows = t.AppendRows(rows)
			}
			return r.tx.Write(r.life.work, rows)
		})
		switch {
		case failure == nil:
			return err
		case errors.Is(failure, store.ErrFenced):
			if turns, err = r.dropFenced(commit); err != nil {
				return err
			}
		case len(turns) > 1:
			return r.commitInParts(turns, r.Host.Now().Sub(began))
		default:
			return r.commitByMessage(turns[0])
		}
	}
	return nil
}

func (r *rowCommitter) commitInParts(turns []*scheduler.Turn, failedAfter time.Duration) error {
	parts := 2
	if failedAfter >= slowFailure {
		parts = manyParts
	}
	for part := range slices.Chunk(turns, (len(turns)+parts-1)/parts) {
		if err := r.commit(part); err != nil {
			return err
		}
	}
	return nil
}

// dropFenced commits the turns that have lost their leases without their rows, and returns the others.
func (r *rowCommitter) dropFenced(c *scheduler.Commit) (others []*scheduler.Turn, err error) {
	var fenced []*scheduler.Turn
	for i, t := range c.Turns {
		if c.Groups[i].Fenced {
			r.cut(t, t.Additions()[0], nil)
			fenced = append(fenced, t)
		} else {
			others = append(others, t)
		}
	}
	return others, r.commitTurns(&scheduler.Commit{Turns: fenced})
}

// commitByMessage commits a turn whose rows have failed together. It writes them with a call for
// each message, and ends the turn at the first that fails.
//
// Even a turn of one message has this second try, which begins only once the database answers. The
// error of an outage cannot always be told from a refusal: it may be a timeout, or be unwrapped.
func (r *rowCommitter) commitByMessage(t *scheduler.Turn) error {
	turn, additions, at := []*scheduler.Turn{t}, t.Additions(), 0
	failure, err := r.try(&scheduler.Commit{Turns: turn}, func() error {
		for ; at < len(additions); at++ {
			if err := store.WriteAndCheck(r.life.work, r.tx, additions[at].Rows); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case failure == nil:
		return err
	case len(additions) == 1:
		r.cut(t, additions[0], failure)
	case at == len(additions): // only COMMIT has failed, so any of them may be the cause
		r.cut(t, additions[at/2], nil)
	case at > 0 && errors.Is(failure, store.ErrTxTimeout): // the earlier ones may have used up the time
		r.cut(t, additions[at], nil)
	default:
		r.cut(t, additions[at], failure)
	}
	if t.HasRows() {
		return r.commit(turn)
	}
	return r.commitTurns(&scheduler.Commit{Turns: turn})
}

// cut ends a turn at an addition's message, which fails with cause or, if that is nil, is released.
func (r *rowCommitter) cut(t *scheduler.Turn, a *handling.Addition, cause error) {
	r.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Cut(t, a) })
	r.explained = true
	if cause == nil {
		return
	}
	t.Watch = &handling.Watch{Supervisor: cutTurn{r.committer, t}}
	result := t.Refused(r.life.work, a, t.Current().Claimed, cause)
	r.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Refused(t, result) })
}

// try commits turns in a transaction in which write has written their rows. After a failure nothing
// is stored, and the turns are still to be committed. An err ends the session.
func (r *rowCommitter) try(commit *scheduler.Commit, write func() error) (failure, err error) {
	if err := r.calls.retry(r.life.work, r.life.work, "commit", r.begin); err != nil {
		return nil, err
	}
	defer r.tx.Rollback()
	began := r.Host.Now()
	if failure = write(); failure == nil {
		r.describe(commit, true)
		failure, err = r.finishTx(r.tx, commit, began)
	}
	if failure != nil && r.life.work.Err() != nil {
		return nil, r.life.work.Err()
	}
	if r.unexplained == nil {
		r.unexplained = failure
	}
	return failure, err
}

// cutTurn is the handling.Supervisor of a turn whose rows have failed.
type cutTurn struct {
	*committer
	turn *scheduler.Turn
}

func (cutTurn) SetTimeout(*handling.Run, time.Duration) {}

func (c cutTurn) Spare(err error) bool { return c.gates.failed(c.turn, err) }
