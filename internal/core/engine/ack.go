package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// acker carries out the scheduler's actions, of which the fourth step's acks are the most.
type acker struct {
	*env
	life      *life
	pipeline  *pipeline
	marks     *rollback.Writer
	heartbeat *heartbeat
	sending   host.Lock   // keeps the answers in their order
	answered  atomic.Bool // a caller has been sent an answer

	cumulative bool   // the source's acks are
	reconnects uint64 // of the broker, before the first pull
}

// errReconnected ends a session whose acks are cumulative. The next would cover notices that went
// down with the old connection, and a server that has restarted may number its deliveries anew.
var errReconnected = fmt.Errorf("%w: the connection to NATS was lost", errRestart)

func (a *acker) carryOut(actions *scheduler.Actions) {
	if actions.Answer {
		a.sendAnswers()
	}
	a.report(actions.Outcomes)
	if len(actions.Forgive) > 0 {
		a.forgive(actions.Forgive)
	}
	if actions.Rewind {
		a.life.fail(scheduler.ErrGap)
	}
}

// sendAnswers returns when all that the scheduler had for JetStream is sent, by this goroutine or
// another, or is back at a closed gate.
func (a *acker) sendAnswers() {
	a.sending.Acquire(context.Background())
	defer a.sending.Release()
	answers := a.pipeline.takeAnswers()
	a.marks.Flush()
	for i, answer := range answers {
		if a.cumulative && a.Broker.Reconnects() != a.reconnects {
			a.life.fail(errReconnected)
			return
		}
		if a.Broker.Connected() != nil || !a.notify(answer.Notice) { // the client would keep it for any length of time
			a.pipeline.do(func(s *scheduler.Scheduler, _ time.Time) { s.Disconnected(answers[i:]) })
			return
		}
		a.Broker.Answer(answer)
	}
}

// notify reports false if the connection was lost before it could send a notice, which may be nil.
func (a *acker) notify(n *broker.Notice) bool {
	if n == nil {
		return true
	}
	a.answered.Store(true)
	return !errors.Is(a.Broker.Send(n.Subject, n.Data), broker.ErrDisconnected)
}

// report tells the log, the heartbeat and the hooks about outcomes.
func (a *acker) report(outcomes []scheduler.Outcome) {
	outcomes = slices.DeleteFunc(outcomes, func(o scheduler.Outcome) bool {
		if o.Cause != nil || o.Outcome == handling.Repaired {
			a.log(&o)
		}
		return !a.heartbeat.count(o.Outcome)
	})
	hooks := a.cfg.Settled
	untrusted.Each(len(outcomes)*len(hooks), func(i int) {
		o := &outcomes[i/len(hooks)]
		hooks[i%len(hooks)](o.Meta, o.Outcome, o.Cause)
	}, a.hookBroke)
}

func (e *env) hookBroke(_ int, err error) { e.cfg.Logger.Error("a hook failed", "error", err) }

func (a *acker) log(o *scheduler.Outcome) {
	log := a.cfg.Logger.With("key", o.Meta.Key, "id", o.Meta.ID, "sequence", o.Meta.Sequence)
	if o.Outcome == handling.Repaired {
		log.Info("an entity has been repaired")
		return
	}
	_, unfit := errors.AsType[*handling.UnfitError](o.Cause)
	switch log = log.With("error", o.Cause); {
	case o.Outcome == handling.Refused:
		log.Warn("a repair has been refused")
	case o.Outcome == handling.Dead:
		log.Error("dead letter", "attempts", o.Meta.Attempt)
	case o.Outcome == handling.Retry:
		log.Warn("the handler failed, and will be tried again", "attempt", o.Meta.Attempt)
	case unfit && a.heartbeat.noteUnfit(o.Meta.Key, o.Cause):
		log.Warn("messages are waiting for code that can handle their entities")
	case !unfit && errors.Is(o.Cause, handling.ErrNeedsNewerCode) && a.heartbeat.awaitNewerCode():
		log.Warn("messages are waiting for a worker with a higher Config.Version")
	default:
		log.Debug("put off")
	}
}

// forgive takes back the strikes of lost leases. Should it fail, at worst their messages run alone.
func (a *acker) forgive(lost []store.Leased) {
	a.cfg.Logger.Warn("leases were lost, so their handlers' effects are dropped", "keys", len(lost))
	ctx, cancel := a.Host.Timeout(a.life.values, shutdownTimeout)
	defer cancel()
	for len(lost) > 0 {
		n, tokens := 0, 0
		for ; n < len(lost) && tokens+len(lost[n].Tokens) <= store.MaxBatch; n++ {
			tokens += len(lost[n].Tokens)
		}
		_ = a.Store.Forgive(ctx, a.cfg.Name, lost[:n])
		lost = lost[n:]
	}
}
