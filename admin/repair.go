package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/lookup"
	"github.com/onceflow/onceflow/internal/core/repair"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// ErrChanged means that a repair was not made, since its entity has changed in the meantime. It is fsm.ErrChanged.
var ErrChanged = handling.ErrChanged

// Repair is a change to one entity. Its zero fields change nothing.
type Repair struct {
	// Version is the [Entity.Version] that the change is meant for.
	Version int64
	// Who and Why are for the history, which has 254 bytes for the two. Why is required. If Who is
	// empty, it is the process's user and host.
	Who, Why string

	// State is one of the machine's. Parked events that fit it are released.
	State string
	// Data replaces the entity's data, unless it is nil. It must be in the consumer's EntityCodec, and
	// in the shape in which the entity is stored: it is given the upgrades that the entity has yet to have.
	Data  []byte
	Emits []Message
	// A timer that is set already is moved, and keeps its data.
	SetTimers    []Timer
	CancelTimers []string
	// Release and Drop name parked events by their [Parked.MessageID]. One that is released and does
	// not fit is a conflict, as if its deadline had passed. One that is dropped is forgotten.
	Release, Drop []string
}

// Message is a message to publish.
type Message struct {
	Subject string
	Header  nats.Header
	Data    []byte
}

// Repair has a worker commit a change to a key's entity, as it would a message's effects, and waits for
// that. The change is made whole and once, or not at all. fsm.Repair is the same with Go types.
//
// The error matches [ErrChanged] if the entity is no longer at r.Version, [ErrNotFound] if there is none,
// and consumer.ErrNotRunning if no worker runs. If ctx ends first, a worker may yet make the change.
func (c *Consumer) Repair(ctx context.Context, key string, r Repair) error {
	stored, change, err := c.prepareRepair(ctx, key, &r)
	if err == nil {
		err = repair.Client{Host: host.Real, Broker: c.broker, Store: c.backend, Consumer: c.name}.Make(ctx, stored, change)
	}
	return repairError(key, err)
}

// CheckRepair is a dry run of [Consumer.Repair]. It makes the checks that need no worker, so it does
// not try the data or call the machine's OnTransition.
func (c *Consumer) CheckRepair(ctx context.Context, key string, r Repair) error {
	_, _, err := c.prepareRepair(ctx, key, &r)
	if err == nil {
		err = c.CheckStore(ctx)
	}
	if err != nil || r.State == "" {
		return repairError(key, err)
	}
	d, err := c.Diagram(ctx)
	if d != nil && !slices.Contains(d.States, r.State) {
		err = fmt.Errorf("the machine has no state %.128q; it has %q", r.State, d.States)
	}
	return repairError(key, err)
}

func (c *Consumer) prepareRepair(ctx context.Context, key string, r *Repair) (store.Entity, *ownmsg.Change, error) {
	change := &ownmsg.Change{
		Key: []byte(key), Who: r.Who, Why: r.Why, State: r.State, Data: r.Data, CancelTimers: r.CancelTimers, Release: r.Release, Drop: r.Drop,
	}
	for _, m := range r.Emits {
		change.Emits = append(change.Emits, ownmsg.ChangeEmit{Subject: m.Subject, Header: m.Header, Data: m.Data})
	}
	for _, t := range r.SetTimers {
		change.SetTimers = append(change.SetTimers, ownmsg.ChangeTimer(t))
	}
	stored, err := lookup.Read(ctx, c.backend, c.name, key)
	switch {
	case err != nil:
	case stored.Version == 0:
		err = notFound("consumer %s has no such entity", c.name)
	case stored.Version != r.Version:
		err = fmt.Errorf("%w: it was at version %d, and is at %d", ErrChanged, r.Version, stored.Version)
	default:
		err = repair.Prepare(stored, change)
	}
	return stored, change, err
}

func repairError(key string, err error) error {
	if err != nil {
		return fmt.Errorf("repair %.100q: %w", key, err)
	}
	return nil
}
