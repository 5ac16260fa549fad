package fsm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// Handle plays one message on the machine. Pass it to consumer.NewKeyed, or call
// it from the handler given there, with that handler's arguments. Such a handler
// must pass on the timers that are not its own, since parked events have one. A key
// has one machine; give a second machine a consumer of its own.
//
// An event that the machine refuses is a dead letter whatever that handler goes on to do, and
// none of the handler's effects count. After any other error, the machine has changed nothing.
func (m *Machine[T, D]) Handle(ctx context.Context, msg *consumer.Msg[T], e *consumer.Entity[D]) error {
	run := handling.From(ctx)
	if run == nil || !run.Handler().Keyed {
		return errors.New("fsm: Handle needs the context of a keyed handler; to test a machine, use package consumertest")
	}
	if run.Finished() {
		return handling.ErrFinished
	}
	if m.types != nil && run.Handler().DecodeTimer == nil {
		return handling.Permanentf("fsm: a machine whose rows are made by On runs through consumer.NewRouted and fsm.Routes")
	}
	if !run.UseMachine(&m.diagram) {
		return handling.Permanentf("fsm: the handler has called two machines, which would share one state; give each a consumer of its own")
	}
	p := play[T, D]{Machine: m, run: run, entity: e}
	unloaded := e.Data
	err := p.open(ctx, msg.Key)
	switch {
	case err != nil:
	case run.Change() != nil:
		err = p.repair(ctx, msg, run.Change())
	case msg.Timer == parkingTimer:
		err = p.expireParked(ctx)
	default:
		err = p.arrive(ctx, msg)
	}
	if err != nil {
		if p.moved || run.Change() != nil {
			run.Fail(err) // some events, or a repair, have had their effects, and the ledger will not say so
		} else if p.loaded {
			e.Data = unloaded
		}
		return err
	}
	p.watchParked()
	run.Entity.OldFacts = p.ledger.SetFactsAside()
	run.Entity.Machine = p.ledger.Encode()
	return nil
}

// play is one call of Handle.
type play[T, D any] struct {
	*Machine[T, D]
	run    *handling.Run
	entity *consumer.Entity[D]
	ledger machine.Ledger

	loaded bool // Config.Load has replaced the data
	moved  bool // the ledger has a new record
}

// open reads the entity's ledger, or begins one.
func (p *play[T, D]) open(ctx context.Context, key string) (err error) {
	if p.ledger, err = machine.Decode(p.run.Entity.Machine); err != nil {
		return err
	}
	if err := p.ledger.UseOldFacts(p.run.Entity.OldFacts); err != nil {
		return err
	}
	if p.ledger.State != "" {
		if err := p.table.admit(&p.ledger, p.run.Renames()); !p.setsState() {
			return err
		}
		return nil
	}
	p.ledger.State = p.cfg.Initial
	if p.cfg.Load == nil {
		return nil
	}
	state, data, err := p.cfg.Load(ctx, key)
	switch state = p.run.Renames().Of(state); {
	case err != nil:
		return fmt.Errorf("load the entity: %w", untrusted.Error(err))
	case state != "" && !p.table.has(state):
		return handling.Permanentf("Config.Load returned state %q, which the machine lacks", state)
	case state != "":
		p.ledger.State, p.entity.Data, p.loaded = state, data, true
	}
	return nil
}

// arrive classifies the message that was delivered.
func (p *play[T, D]) arrive(ctx context.Context, msg *consumer.Msg[T]) error {
	s := &Step[T, D]{Msg: msg, Entity: p.entity, Event: msg.Timer}
	fingerprint := p.cfg.Fingerprint
	switch t := p.types[msg.Type]; {
	case msg.Timer != "":
	case p.cfg.Event != nil:
		s.Event, s.Fact = p.cfg.Event(msg.Data)
	case t == nil:
		s.Event = cmp.Or(msg.Type, msg.Subject) // which no row takes
	default:
		s.Event, s.Fact, fingerprint = msg.Type, t.fact(msg), t.fingerprint
	}
	var (
		fact           machine.FactID
		values         uint64
		known, differs bool
	)
	if s.Fact != "" {
		fact = machine.NewFactID(s.Event, s.Fact)
		if fingerprint != nil {
			values = store.Fingerprint(fingerprint(msg.Data))
		}
		known, differs = p.ledger.Recall(fact, values)
	}

	var v verdict
	switch {
	case known && !differs:
		v = verdict{outcome: machine.Repeat, from: p.ledger.State}
	case known:
		v = p.conflict(ctx, s, ErrFactChanged)
	case s.Fact != "" && p.ledger.Facts() >= limit.Facts:
		v = p.failed(handling.Permanentf("the entity remembers %d facts, which is the limit", limit.Facts))
	default:
		v = p.try(ctx, s)
	}
	if v.outcome == machine.Early {
		v = p.park(s, v)
	}

	switch v.outcome {
	case machine.Dead:
		if handling.IsPermanent(v.err) && !errors.Is(v.err, handling.ErrSnoozed) {
			return p.reject(&msg.Meta, s.Event, v)
		}
		return v.err
	case machine.Applied, machine.Early, machine.Conflict:
		if s.Fact != "" && !known {
			p.ledger.Remember(fact, values)
		}
	}
	p.record(&msg.Meta, s.Event, v)
	if v.changed() {
		return p.releaseParked(ctx)
	}
	return nil
}

// reject makes the message a dead letter, with a line in the history of an entity that exists.
func (p *play[T, D]) reject(m *consumer.Meta, event string, v verdict) (err error) {
	var ledger []byte
	if before := p.run.Before().Machine; len(before) > 0 {
		if p.ledger, err = machine.Decode(before); err != nil {
			return err
		}
		v.from = p.ledger.State
		p.record(m, event, v)
		ledger, p.moved = p.ledger.Encode(), false
	}
	p.run.Reject(v.err, ledger)
	return v.err
}

func (p *play[T, D]) record(m *consumer.Meta, event string, v verdict) {
	p.moved = true
	rec := machine.Record{
		Time: p.run.Job.Meta.Now, Event: event, MessageID: m.ID, Stamp: m.Stamp,
		Outcome: v.outcome, From: v.from, To: p.ledger.State, Emitted: v.emitted,
	}
	if v.err != nil {
		rec.Note = v.err.Error()
	}
	p.ledger.Add(&rec)
}
