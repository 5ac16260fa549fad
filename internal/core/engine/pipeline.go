package engine

import (
	"context"
	"sync"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/scheduler"
)

// pipeline lets the goroutines of the steps share the scheduler. It holds the one lock, wakes
// whichever step has been given work, and has the scheduler's actions carried out.
type pipeline struct {
	host     host.Host
	carryOut func(*scheduler.Actions)

	mu        sync.Mutex
	scheduler *scheduler.Scheduler
	steps     []*step
	tickAt    time.Time // when the ticker will next wake by itself
	tick      host.Signal
}

// step is the goroutines that wait for one kind of work.
type step struct {
	// due reports whether there is such work, or there will be none any more.
	due func(*scheduler.Scheduler, time.Time) bool
	// waiting has a signal for each that waits. The last to come is woken first, since its stack is
	// still grown and in the processor's cache.
	waiting, spare []host.Signal
	woken          bool // one is on its way; if there is work for more, it wakes the next
}

func (p *pipeline) newStep(due func(*scheduler.Scheduler, time.Time) bool) *step {
	p.mu.Lock()
	defer p.mu.Unlock()
	st := &step{due: due}
	p.steps = append(p.steps, st)
	return st
}

// do calls the scheduler. It carries out the actions before it returns, on the caller's goroutine.
func (p *pipeline) do(call func(s *scheduler.Scheduler, now time.Time)) {
	p.mu.Lock()
	now := p.host.Now()
	call(p.scheduler, now)
	actions := p.scheduler.Actions(now)
	for _, t := range actions.Interrupts {
		if t.Cancel != nil {
			t.Cancel(t.Cause)
		}
	}
	p.wake(now)
	p.mu.Unlock()
	if actions.Answer || len(actions.Outcomes)+len(actions.Forgive) > 0 || actions.Rewind {
		p.carryOut(new(actions))
	}
}

// takeAnswers is not a call of do, which could have more answers sent before these.
func (p *pipeline) takeAnswers() []broker.Answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.scheduler.TakeAnswers(p.host.Now())
}

// await is do, once a step's work is due.
func (p *pipeline) await(st *step, call func(s *scheduler.Scheduler, now time.Time)) {
	var signal host.Signal
	for {
		p.do(func(s *scheduler.Scheduler, now time.Time) {
			if signal != nil {
				st.spare, st.woken, signal = append(st.spare, signal), false, nil
			}
			if st.due(s, now) {
				call(s, now)
				return
			}
			if len(st.spare) == 0 {
				st.spare = append(st.spare, host.NewSignal())
			}
			signal = pop(&st.spare)
			st.waiting = append(st.waiting, signal)
		})
		if signal == nil {
			return
		}
		p.host.Wait(context.Background(), signal, 0)
	}
}

func pop(signals *[]host.Signal) host.Signal {
	last := (*signals)[len(*signals)-1]
	*signals = (*signals)[:len(*signals)-1]
	return last
}

func (p *pipeline) wake(now time.Time) {
	for _, st := range p.steps {
		if len(st.waiting) > 0 && !st.woken && st.due(p.scheduler, now) {
			st.woken = true
			pop(&st.waiting).Notify()
		}
	}
	if next := p.scheduler.NextTick(); next.Before(p.tickAt) {
		p.tickAt = next
		p.tick.Notify()
	}
}

// keepTime tells the scheduler when what it waits for has come due, until ctx ends.
func (p *pipeline) keepTime(ctx context.Context) {
	for ctx.Err() == nil {
		var wait time.Duration
		p.do(func(s *scheduler.Scheduler, now time.Time) {
			s.Tick(now)
			p.tickAt = s.NextTick()
			wait = p.tickAt.Sub(now)
		})
		p.host.Wait(ctx, p.tick, max(wait, 1))
	}
}

// noteObstacle returns call, changed so that its failures are an obstacle to the intake.
func (p *pipeline) noteObstacle(o scheduler.Obstacle, call func(context.Context) error) func(context.Context) error {
	failing := false
	return func(ctx context.Context) error {
		err := call(ctx)
		if failing != (err != nil) {
			failing = err != nil
			p.do(func(s *scheduler.Scheduler, now time.Time) { s.SetObstacle(now, o, failing) })
		}
		return err
	}
}

func (p *pipeline) unable() (unable bool) {
	p.do(func(s *scheduler.Scheduler, now time.Time) { unable = s.Unable(now) })
	return unable
}
