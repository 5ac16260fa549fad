package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownership"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/relay"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
)

// session starts and stops the parts of a worker, for as long as one binding, and one turn at
// owning it, last.
type session struct {
	*env
	binding   *binding
	witness   *witness
	mode      mode
	owner     ownership.Ownership
	seat      *seatKeeper
	world     *world
	health    *health
	heartbeat *heartbeat

	life     *life
	pipeline *pipeline
	acker    *acker
	relay    *relay.Relay
	watcher  *watcher

	// Upkeep lasts until the drain is over, and the intake only until it begins.
	upkeep, intake, handlers, committer *host.Group
}

// life is how a session ends.
type life struct {
	// open ends when the session should stop; its cause says why. work ends when it gives up on
	// what it holds. values has Run's values, and no end.
	open, work, values context.Context

	stop     context.CancelCauseFunc
	giveUp   context.CancelFunc
	pipeline *pipeline
}

// fail ends the session because of an error that repeating a call cannot cure. It does nothing
// for nil.
func (l *life) fail(err error) {
	if err == nil {
		return
	}
	if isAny(err, durable.ErrChanged, broker.ErrDeleted, ownstream.ErrNamesake) {
		l.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Changed() })
	}
	l.stop(err)
	if isAny(err, store.ErrForgot, store.ErrDeposed, store.ErrWentBack, fault.ErrRolledBack) { // no commit can succeed
		l.abandon(fault.Mark(fault.ErrLeaseLost, err))
	}
}

func (l *life) abandon(cause error) {
	l.giveUp()
	l.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Abandon(cause) })
}

// run handles messages until ctx ends or the session fails, and then drains.
func (s *session) run(ctx context.Context) error {
	if err := s.assemble(ctx); err != nil {
		return err
	}
	defer s.life.stop(nil)
	defer s.life.giveUp()
	upkeep, stopUpkeep := context.WithCancel(s.life.work)
	defer stopUpkeep()
	s.startUpkeep(upkeep)
	s.seat.stop()
	s.life.fail(s.calls.retry(s.life.open, s.life.open, "count", s.witness.begin))
	if j := s.binding.journal; j != nil { // the secrets go before the commits that rest on them
		s.life.fail(s.calls.retry(s.life.open, s.life.open, "keep the journal", j.Keep))
	}
	s.life.fail(s.enforceErasures(s.life.open))
	s.life.fail(s.mode.adoptOutbox(s.life.open, s.relay))
	s.startSteps()
	s.heartbeat.session.Store(new(s.describe))
	defer s.heartbeat.session.Store(nil)
	s.health.reset(nil)
	s.heartbeat.changed.Notify()

	s.Host.Wait(s.life.open, nil, 0)
	if errors.Is(context.Cause(s.life.open), errRebalance) {
		s.health.reset(fault.ErrStandby) // which counts as ready
	} else {
		s.health.reset(errDraining)
	}
	drained := s.drain()
	if errors.Is(context.Cause(s.life.open), errRebalance) {
		s.seat.start(ctx, s.owner)
	}
	stopUpkeep()
	s.upkeep.Join()
	s.leave(!errors.Is(drained, errHandlerStuck))

	if cause := context.Cause(s.life.open); incurable(cause) && !errors.Is(drained, errHandlerStuck) {
		return cause
	}
	return drained
}

// assemble makes the parts that the steps share.
func (s *session) assemble(ctx context.Context) (err error) {
	s.pipeline = &pipeline{host: s.Host, tick: host.NewSignal(), scheduler: scheduler.New(s.Host.Now(), scheduler.Config{
		Rules: &s.cfg.Rules, Policy: s.mode.policy(), Concurrency: s.cfg.Concurrency, Lease: s.cfg.Lease, ReplayUntil: s.binding.replay.Awaited(),
		Timeout: s.cfg.Timeout, Breaker: s.cfg.Breaker, MaxHeld: s.cfg.MaxHeld, NewTurn: spareTurns.take, Cumulative: s.binding.source.AcksAll(),
		AckSubject: func(sequence, number uint64) string {
			return broker.AckSubject(s.binding.source.Stream, s.binding.source.Name, sequence, number)
		},
	})}
	s.relay, err = relay.New(relay.Config{
		Host: s.Host, Broker: s.Broker, Outbox: s.Store, Scope: s.cfg.Name, Order: s.mode.order(s.pipeline), Witness: s.witness,
		Mine:  s.binding.progress.share.sends(),
		Lease: s.cfg.Lease, CallTimeout: s.cfg.callTimeout(), Logger: s.cfg.Logger, Rulings: s.witness.rulings,
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errRestart, err)
	}
	s.life = &life{values: context.WithoutCancel(ctx), pipeline: s.pipeline}
	s.life.open, s.life.stop = context.WithCancelCause(ctx)
	s.life.work, s.life.giveUp = context.WithCancel(s.life.values)
	s.acker = &acker{env: s.env, life: s.life, pipeline: s.pipeline, marks: s.witness.marks, heartbeat: s.heartbeat, sending: host.NewLock(s.Host)}
	s.acker.cumulative, s.acker.reconnects = s.binding.source.AcksAll(), s.Broker.Reconnects()
	s.pipeline.carryOut = s.acker.carryOut
	s.watcher = &watcher{env: s.env, pipeline: s.pipeline, binding: s.binding, marks: s.witness.marks, world: s.world}
	s.upkeep, s.intake, s.handlers, s.committer = host.NewGroup(s.Host), host.NewGroup(s.Host), host.NewGroup(s.Host), host.NewGroup(s.Host)
	return nil
}

// every repeats a task in a group, until ctx ends or the task finds the session beyond help.
func (s *session) every(ctx context.Context, group *host.Group, interval time.Duration, task string, call func(context.Context) error) {
	group.Go(func() { s.life.fail(s.calls.repeat(ctx, interval, task, call)) })
}

// startUpkeep starts the tasks that protect what the session holds.
func (s *session) startUpkeep(ctx context.Context) {
	leases := &leases{env: s.env, pipeline: s.pipeline, scope: s.binding.scope, owner: s.owner, abandoned: &s.world.abandoned, life: s.life}
	// Nothing is pulled before the first answers to these two.
	s.life.fail(s.calls.retry(s.life.open, s.life.open, "renew ownership", leases.renewOwnership))
	s.life.fail(s.calls.retry(s.life.open, s.life.open, "watch NATS", s.watcher.watch))
	s.every(ctx, s.upkeep, s.mode.renewEvery(s.cfg), "renew ownership", leases.renewOwnership)
	s.every(ctx, s.upkeep, s.cfg.tick(), "watch NATS", s.watcher.watch)
	s.every(ctx, s.upkeep, s.cfg.Lease/8, "renew leases", leases.renewTurns)
	s.upkeep.Go(func() { s.pipeline.keepTime(ctx) })
}

// startSteps starts the steps of the protocol, and the tasks that any worker can do.
func (s *session) startSteps() {
	b, open := s.binding, s.life.open
	gates := &gates{env: s.env, life: s.life, pipeline: s.pipeline, news: host.NewSignal()}
	gates.start(s.intake)
	echo := &echo{env: s.env}
	for feed, from := range []*durable.Feed{scheduler.Source: b.source, scheduler.Inbox: b.inbox} {
		in := &intake{
			env: s.env, life: s.life, pipeline: s.pipeline, feed: scheduler.Feed(feed), from: from, own: b.own, progress: b.progress, replay: b.replay,
			marks: s.witness.marks,
			world: s.world, heartbeat: s.heartbeat, echo: echo, needsEveryKey: s.mode.needsEveryKey(),
		}
		s.intake.Go(in.run)
	}
	claimer := &claimer{env: s.env, life: s.life, pipeline: s.pipeline, scope: b.scope, progress: b.progress, witness: s.witness, world: s.world}
	s.intake.Go(claimer.run)
	committer := &committer{env: s.env, life: s.life, pipeline: s.pipeline, scope: b.scope, retention: b.progress.tokenLife(), witness: s.witness, acker: s.acker, relay: s.relay, gates: gates}
	s.committer.Go(committer.run)
	(&runners{env: s.env, life: s.life, pipeline: s.pipeline, committer: committer, gates: gates, abandoned: &s.world.abandoned, group: s.handlers}).start()

	rearmer := newRearmer(s.env, b)
	timers := newTimers(s.env, s.pipeline, b, s.witness, s.relay, s.health, s.heartbeat.self.ID)
	checker := &storeChecker{env: s.env, pipeline: s.pipeline, binding: b, witness: s.witness, relay: s.relay}
	s.every(open, s.intake, s.cfg.tick(), "fire timers", timers.fire)
	s.every(open, s.intake, time.Second, "check the store", checker.check)
	s.every(open, s.intake, s.cfg.tick(), "ack", s.pipeline.noteObstacle(scheduler.AcksFail, echo.checkAcks))
	s.every(open, s.intake, time.Second, "look for a namesake", echo.checkOwnStream)
	s.every(open, s.intake, time.Minute, "trim the inbox", func(ctx context.Context) error {
		return errors.Join(s.watcher.trimInbox(ctx), s.acker.trimAnswers(ctx, b))
	})
	s.every(open, s.intake, time.Minute, "forget unused rates", gates.pruneRates)
	if b.progress.latest.Load().Partitioned {
		s.every(open, s.intake, time.Second, "delete spent durable consumers", (&tidier{progress: b.progress}).deleteSpent)
	}
	if share := b.progress.share; share != nil && share.leads() {
		s.every(open, s.intake, time.Second, "move the durable consumer", share.moveAnchors)
	}
	if tidier, ok := s.Store.(store.Tidier); ok {
		s.every(open, s.intake, time.Second, "delete expired tokens", func(ctx context.Context) error {
			return tidier.Tidy(ctx, s.cfg.Name, b.progress.tokenLife())
		})
	}
	if b.journal != nil {
		s.every(open, s.intake, time.Second, "keep the journal", b.journal.Keep)
	}
	if s.cfg.Index != nil {
		auditor := newAuditor(s.env, b.scope, s.heartbeat.self.ID)
		s.every(open, s.intake, time.Second, "audit the index", func(ctx context.Context) error { return auditor.step(ctx, open) })
	}
	// These two may have to search a long stream or a large store, and so have no time limit.
	s.every(open, s.intake, s.cfg.tick(), "set lost timers again", func(context.Context) error { return rearmer.rearm(open) })
	s.every(open, s.intake, s.cfg.tick(), "sweep the outbox", func(ctx context.Context) error {
		if err := s.witness.marks.Beat(ctx); err != nil || s.pipeline.unable() {
			return err
		}
		return s.mode.sweepOutbox(open, s.relay)
	})
}

func (s *session) describe(w *registry.Worker) {
	w.OutboxError = text.Clip(s.relay.Failure(), 512)
	s.pipeline.do(func(sched *scheduler.Scheduler, now time.Time) {
		sched.Describe(now, w)
		if share := s.binding.progress.share; share != nil {
			w.Held = sched.Held(share.set)
		}
	})
}

var errHandlerStuck = errors.New("a handler is still running, although its context has ended; its message will be delivered again")

// drain lets each step finish what the one before has given it.
func (s *session) drain() error {
	s.pipeline.do(func(sched *scheduler.Scheduler, now time.Time) { sched.Stop(now.Add(s.cfg.DrainTimeout)) })
	patience, cancel := s.Host.Timeout(s.life.work, s.cfg.DrainTimeout+shutdownTimeout)
	defer cancel()
	timedOut := !s.committer.Wait(patience) && s.life.work.Err() == nil
	if timedOut {
		s.life.abandon(fault.ErrDrainTimeout)
	}
	s.intake.Join()
	s.committer.Join()

	last, cancel := s.Host.Timeout(s.life.values, shutdownTimeout)
	defer cancel()
	if !s.handlers.Wait(last) { // its goroutine outlives Run
		return fault.Mark(fault.ErrDrainTimeout, errHandlerStuck)
	}
	s.pipeline.do(func(sched *scheduler.Scheduler, _ time.Time) { timedOut = timedOut || sched.CancelledHandlers() })
	if timedOut {
		return fmt.Errorf("%w; the messages that were not committed will be delivered again", fault.ErrDrainTimeout)
	}
	return nil
}

// leave gives back what the session still holds, and records how far it came.
func (s *session) leave(awaitEmits bool) {
	s.pipeline.do(func(sched *scheduler.Scheduler, now time.Time) { sched.Leave(now) })
	ctx, cancel := s.Host.Timeout(s.life.values, shutdownTimeout)
	defer cancel()
	if !awaitEmits {
		cancel()
	}
	s.relay.Close(ctx)
	if s.binding.journal != nil {
		_ = s.binding.journal.Keep(ctx) // otherwise healing looks for the last emits in their streams
	}
	// The watch sends any acks that are late. The server applies them a moment after
	// it has read them.
	for range 10 {
		if s.watcher.watch(ctx) != nil || s.Broker.Flush(ctx) != nil || s.life.work.Err() != nil {
			return
		}
		if s.binding.source.Latest().NumAckPending == 0 || !host.Sleep(ctx, s.Host, 10*time.Millisecond) {
			break
		}
	}
	// If these fail, the next worker does it.
	if p := s.binding.progress; s.witness.check(ctx) == nil && p.report(ctx, s.pipeline, true) == nil && p.share != nil {
		_ = p.share.moveAnchors(ctx)
	}
}
