package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/core/relay"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// committer makes the third step's calls, and begins the two steps that follow from them.
type committer struct {
	*env
	life      *life
	pipeline  *pipeline
	scope     store.Scope
	retention time.Duration
	witness   *witness
	acker     *acker
	relay     *relay.Relay
	gates     *gates
}

func (c *committer) run() {
	work := c.pipeline.newStep(func(s *scheduler.Scheduler, _ time.Time) bool { return s.CanCommit() || s.Drained() })
	commit := new(scheduler.Commit)
	for {
		var some bool
		c.pipeline.await(work, func(s *scheduler.Scheduler, _ time.Time) { some = s.NextCommit(commit) })
		if !some {
			return
		}
		if err := c.commit(commit); err != nil {
			c.giveUp(err)
			return
		}
		commit.Recycle(spareTurns.keep, spareDeliveries.keep)
	}
}

// commit commits the turns that have no rows first, so that no function of a user's holds them up.
func (c *committer) commit(commit *scheduler.Commit) error {
	if !slices.ContainsFunc(commit.Turns, (*scheduler.Turn).HasRows) {
		return c.commitTurns(commit)
	}
	plain, withRows := divide(commit.Turns, (*scheduler.Turn).HasRows)
	if err := c.commitTurns(&scheduler.Commit{Turns: plain}); err != nil {
		return err
	}
	return c.commitRows(withRows)
}

// commitTurns commits turns that have no rows. It repeats the call until it has a verdict, which the
// store makes safe.
func (c *committer) commitTurns(commit *scheduler.Commit) error {
	if len(commit.Turns) == 0 {
		return nil
	}
	began := c.describe(commit, false)
	try := c.pipeline.noteObstacle(scheduler.CommitsFail, func(ctx context.Context) error { return c.Store.Commit(ctx, &commit.Commit) })
	err := c.calls.retry(c.life.work, c.life.work, "commit", try)
	if err == nil {
		c.committed(commit, began)
	}
	return err
}

// giveUp ends a session that cannot learn a commit's fate. Its leases run out, and the messages
// come again.
func (c *committer) giveUp(err error) {
	c.life.fail(err)
	c.life.abandon(err)
}

// describe completes a commit, and returns the time before its first try.
func (c *committer) describe(commit *scheduler.Commit, rows bool) time.Time {
	commit.Describe()
	commit.Scope, commit.Nonce, commit.Lease, commit.Retention = c.scope, c.Host.Nonce(), c.cfg.Lease, c.retention
	c.witness.beginCommit(commit, rows)
	return c.Host.Now()
}

// commitInTx commits a turn by itself, along with the rows that its last handler wrote.
// After an error nothing is stored, and the turn must go the ordinary way.
func (c *committer) commitInTx(t *scheduler.Turn, result handling.Result) error {
	defer result.Tx.Rollback()
	probe.At(probe.Handled)
	var commit *scheduler.Commit
	c.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { commit = s.HandledInTx(now, t, result) })
	failure, err := c.finishTx(result.Tx, commit, c.describe(commit, true))
	if err != nil {
		c.giveUp(err)
	}
	return failure
}

// finishTx makes a commit in the transaction that has its rows. After a failure nothing is stored.
// An err ends the session.
func (c *committer) finishTx(tx store.Tx, commit *scheduler.Commit, began time.Time) (failure, err error) {
	ctx, cancel := c.calls.bound(c.life.work)
	defer cancel()
	switch err := tx.Commit(ctx, &commit.Commit); {
	case incurable(err):
		return nil, err
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("%w: the fate of a transaction with a handler's rows is unknown: %w", errRestart, err)
	case err != nil:
		for i := range commit.Groups {
			commit.Groups[i].Committed = false
		}
		c.witness.marks.EndCommit(&commit.Commit)
		return err, nil
	}
	c.committed(commit, began)
	return nil, nil
}

// committed has the messages acked, and then hands the outbox to the relay. Hooks come last, so
// that no emit waits for them.
func (c *committer) committed(commit *scheduler.Commit, began time.Time) {
	probe.At(probe.Committed)
	if err := c.witness.endCommit(c.life.work, commit); err != nil {
		c.giveUp(err)
		return
	}
	took, claimedAt := c.Host.Now().Sub(began), commit.Turns[0].Began()
	var (
		ownedUntil time.Time
		outcomes   []scheduler.Outcome
	)
	c.pipeline.do(func(s *scheduler.Scheduler, now time.Time) {
		s.Committed(now, commit)
		ownedUntil, outcomes = s.OwnedUntil(), s.TakeOutcomes()
	})
	probe.At(probe.Acked)

	if err := c.relay.Send(c.life.work, commit.Groups, began, claimedAt, ownedUntil); err != nil && c.life.work.Err() == nil {
		c.cfg.Logger.Error("emitted messages stay in the outbox", "error", err)
	}
	c.acker.report(outcomes)
	hooks := c.cfg.Committed
	untrusted.Each(len(hooks), func(i int) { hooks[i](commit.Messages(), took) }, c.hookBroke)
}
