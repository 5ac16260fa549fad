package fsm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// RepairEvent is "onceflow.repair", the event of a repair in the history and for Config.OnTransition.
// That is called if the repair changes the state, and can refuse it with an error. The handler sees the
// repair as a timer of this name.
const RepairEvent = envelope.RepairTimer

var errDropped = errors.New("dropped by a repair")

// repair makes the machine's part of an operator's change.
func (p *play[T, D]) repair(ctx context.Context, msg *consumer.Msg[T], c *ownmsg.Change) error {
	from := p.ledger.State
	if c.State != "" && !p.table.has(c.State) {
		return fmt.Errorf("the machine has no state %.128q; it has %q", c.State, p.table.States)
	}
	if c.State != "" && c.State != from {
		s := &Step[T, D]{Msg: msg, Entity: p.entity, Event: RepairEvent, From: from, To: c.State, Seq: p.run.NextTransition()}
		if _, err := p.act(ctx, s, nil, p.cfg.OnTransition); err != nil {
			return err
		}
		p.run.CountTransition()
		p.ledger.State = c.State
	}
	p.run.RepairTimers()
	p.run.RecordRepair(&p.ledger, from)

	for _, id := range c.Drop {
		i := p.findParked(id)
		if i < 0 {
			return fmt.Errorf("event %.100q is no longer parked", id)
		}
		dropped := p.ledger.Parked[i]
		p.ledger.Parked = slices.Delete(p.ledger.Parked, i, i+1)
		p.ledger.Forget(machine.NewFactID(dropped.Event, dropped.Fact)) // so that it can be sent again, put right
		p.record((*consumer.Meta)(&dropped.Meta), dropped.Event, verdict{outcome: machine.Ignored, from: p.ledger.State, err: errDropped})
	}
	return p.releaseOnRepair(ctx, c.Release)
}

// releaseOnRepair releases the parked events that now fit, and ends the wait of those with the ids.
// Those of a blocked key go on waiting for its dead letter.
func (p *play[T, D]) releaseOnRepair(ctx context.Context, ids []string) error {
	for p.run.Entity.Blocked == 0 {
		if err := p.releaseParked(ctx); err != nil {
			return err
		}
		i := p.findParked(ids...)
		if i < 0 || p.blocked() {
			break
		}
		if _, err := p.resume(i, func(s *Step[T, D]) verdict { return p.conflict(ctx, s, ErrOverdue) }); err != nil {
			return err
		}
	}
	if i := p.findParked(ids...); i >= 0 {
		return fmt.Errorf("event %.100q cannot be released while a dead letter blocks the key", p.ledger.Parked[i].Meta.ID)
	}
	return nil
}

// findParked returns the place of the first parked event with one of the ids, or -1.
func (p *play[T, D]) findParked(ids ...string) int {
	return slices.IndexFunc(p.ledger.Parked, func(e machine.Parked) bool { return slices.Contains(ids, e.Meta.ID) })
}

// setsState reports whether the run is a repair that replaces the entity's state, whatever that is.
func (p *play[T, D]) setsState() bool {
	c := p.run.Change()
	return c != nil && c.State != ""
}
