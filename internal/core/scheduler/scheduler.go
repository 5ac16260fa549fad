// Package scheduler makes every decision of one worker: what to pull, claim, run and commit,
// what to tell JetStream, and when. It has no locks, clocks, goroutines or I/O. Package engine
// drives it, one call at a time, and passes the time to each.
//
// Each step of the protocol asks for its next piece of work, does it, and reports back:
//
//	intake.go   Room          Delivered
//	claim.go    NextClaim     Claimed
//	handle.go   NextTurn      Handled
//	commit.go   NextCommit    Committed
//	lease.go    NextRenewals  Renewed
//	admit.go    NextAsk       Granted
//	            News          Shared
//	timeout.go  NextOverdue   Seized
//
// What needs no report, such as acks, gathers until it is taken with Actions. No step lingers:
// each is given whatever is waiting, so an idle worker makes batches of one and a busy one
// batches of hundreds. What tells ordered from unordered consumers is in policy.go.
package scheduler

import (
	"cmp"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// Config configures a Scheduler.
type Config struct {
	Rules       *handling.Rules
	Policy      Policy
	Concurrency int
	Lease       time.Duration
	Timeout     time.Duration // of a handler, or zero
	Breaker     bool          // failures open one; a handler that says so always does
	// MaxHeld replaces the limit on the source's messages, unless it is zero.
	MaxHeld int
	// AckSubject is broker.AckSubject, for the source.
	AckSubject func(sequence, number uint64) string
	// NewTurn returns a zero Turn, or one from Commit.Recycle.
	NewTurn func() *Turn
	// Cumulative says that an ack of the source settles all earlier messages too. It needs the
	// Ordered policy, and one lane.
	Cumulative bool
	// ReplayUntil is the source's last sequence in a replay that has not caught up, or zero.
	ReplayUntil uint64
}

// Scheduler is all that a worker holds, for as long as it reads the same durable consumers.
type Scheduler struct {
	cfg Config

	lanes  lanes
	load   load
	intake intake
	gate   ackGate
	replay replay

	cumulative cumulative

	claiming bool    // a claim is on its way
	leased   []*Turn // the turns that hold leases
	alone    bool    // the one turn is a suspect's
	runnable fifo[*Turn]
	handlers handlers
	groups   groups
	finished commitQueue

	postponed map[uint64]time.Time // when each message of the source that was given back is due
	stuckKeys []string
	upkeepAt  time.Time
	ackWait   time.Duration

	stopping  bool
	cancelAt  time.Time // when a stopping worker cancels its handlers; zero once it has
	cancelled bool      // it had handlers to cancel
	abandoned bool

	actions Actions
}

// New returns a scheduler that holds nothing. It pulls and acks only after Confirmed.
func New(now time.Time, cfg Config) *Scheduler {
	return &Scheduler{
		cfg: cfg, lanes: newLanes(), load: newLoad(cfg.Concurrency, cmp.Or(cfg.MaxHeld, maxHeld)), replay: replay{until: cfg.ReplayUntil},
		intake: intake{inbox: map[uint64]time.Time{}},
		groups: groups{byName: map[string]*group{}}, postponed: map[uint64]time.Time{}, upkeepAt: now, ackWait: cfg.Lease,
	}
}

// Actions is what the driver is to do, in the order of the fields.
type Actions struct {
	// Interrupts is turns whose handlers' contexts must be cancelled, with their Cause.
	Interrupts []*Turn
	// Answer says that there are new answers for TakeAnswers.
	Answer   bool
	Outcomes []Outcome
	// Forgive is leases that were lost by a worker that lives, so their messages did not kill it.
	Forgive []store.Leased
	// Rewind says that a message that an ordered key waits for does not come.
	Rewind bool
}

// Outcome is what became of a delivery.
type Outcome struct {
	Meta    *handling.Meta
	Outcome handling.Outcome
	Cause   error
}

// Actions returns what has gathered since the last call.
func (s *Scheduler) Actions(now time.Time) Actions {
	s.ackRun(now)
	actions := s.actions
	s.actions = Actions{}
	return actions
}

// TakeOutcomes takes the Outcomes out of the next Actions.
func (s *Scheduler) TakeOutcomes() (outcomes []Outcome) {
	outcomes, s.actions.Outcomes = s.actions.Outcomes, nil
	return outcomes
}

// NextTick returns when Tick is next due.
func (s *Scheduler) NextTick() time.Time {
	next := s.upkeepAt
	for _, t := range [...]time.Time{s.lanes.nextWake(), s.cancelAt, s.intake.trickleAt, s.handlers.checkAt, s.groups.inviteAt, s.lanes.spillAt} {
		next = earliest(next, t)
	}
	return next
}

// Tick does what has come due.
func (s *Scheduler) Tick(now time.Time) {
	for ln := s.lanes.due(now); ln != nil; ln = s.lanes.due(now) {
		if t := ln.parked; t != nil {
			ln.parked = nil
			s.load.active++
			s.runnable.push(t)
		} else {
			s.wake(ln)
		}
	}
	due := func(t time.Time) bool { return !t.IsZero() && !now.Before(t) }
	if due(s.handlers.checkAt) {
		s.checkDeadlines(now)
	}
	if due(s.groups.inviteAt) {
		s.inviteAll(now)
	}
	if due(s.lanes.spillAt) {
		s.spillQueues(now)
	}
	if due(s.upkeepAt) {
		s.upkeepAt = now.Add(s.ackWait / 8)
		s.interruptExpired(now)
		s.checkJam(now)
		s.tendSpills(now)
		s.groups.prune(now, s.cfg.Lease+registry.SeenSlack)
		s.extendDeliveries(now)
	}
	if !now.Before(s.intake.trickleAt) {
		s.intake.trickleAt = time.Time{}
	}
	if due(s.cancelAt) {
		s.cancelAt, s.cancelled = time.Time{}, s.handlers.running > 0
		s.interruptAll(fault.ErrDrainTimeout)
	}
}

// Stop begins a drain. Running handlers may finish until the deadline, and are then cancelled.
// Messages that have not reached a handler are released.
func (s *Scheduler) Stop(deadline time.Time) {
	if !s.stopping {
		s.stopping, s.cancelAt = true, deadline
	}
}

// Abandon stops without a drain, since no commit can succeed or be waited for.
func (s *Scheduler) Abandon(cause error) {
	s.stopping, s.abandoned = true, true
	s.interruptAll(cause)
}

// Stopping reports whether Stop or Abandon has been called.
func (s *Scheduler) Stopping() bool { return s.stopping }

// Drained reports whether a stopping worker has nothing more to run or commit.
func (s *Scheduler) Drained() bool {
	return s.abandoned || s.stopping && !s.claiming && len(s.leased) == 0
}

// CancelledHandlers reports whether a drain has timed out on running handlers.
func (s *Scheduler) CancelledHandlers() bool { return s.cancelled }

// Leave gives back what a stopped worker still holds.
func (s *Scheduler) Leave(now time.Time) {
	for _, d := range s.lanes.inOrder(func(*Delivery) bool { return true }) {
		if s.cfg.Policy.givesBack(d) {
			s.nak(now, d, 0)
		}
	}
	for _, t := range s.leased {
		s.actions.Forgive = append(s.actions.Forgive, t.leases())
	}
}
