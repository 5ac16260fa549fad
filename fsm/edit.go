package fsm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/lookup"
	"github.com/onceflow/onceflow/internal/core/repair"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// ErrChanged means that a repair was not made, since its entity has changed in the meantime.
var ErrChanged = handling.ErrChanged

// Edit is an entity that is being repaired. Of its Snapshot, State and Data may be changed.
type Edit[D any] struct {
	Snapshot[D]
	// Who is for the history. If it is empty, that has the process's user and host.
	Who string

	codec  consumer.Codec
	body   envelope.Envelope
	change ownmsg.Change
}

// Emit adds a message to the repair, as consumer.Msg.Emit does to a handler's effects.
func (e *Edit[D]) Emit(subject string, v any, opts ...consumer.EmitOption) error {
	data, err := handling.Marshal(e.codec, v)
	if err != nil {
		return fmt.Errorf("emit to %.200q: %w", subject, err)
	}
	header, delay := handling.ReadEmitOptions(opts)
	e.change.Emits = append(e.change.Emits, ownmsg.ChangeEmit{Subject: subject, Header: header, Delay: delay, Data: bytes.Clone(data)})
	return nil
}

// SetTimerAt sets a timer. One that is set already is moved, and keeps its data.
func (e *Edit[D]) SetTimerAt(name string, at time.Time) {
	e.change.SetTimers = append(e.change.SetTimers, ownmsg.ChangeTimer{Name: name, Due: at})
}

// CancelTimer cancels a timer, if it is set.
func (e *Edit[D]) CancelTimer(name string) {
	e.change.SetTimers = slices.DeleteFunc(e.change.SetTimers, func(t ownmsg.ChangeTimer) bool { return t.Name == name })
	if e.body.Timer(name).ID != 0 {
		e.change.CancelTimers = append(e.change.CancelTimers, name)
	}
}

// Release ends the wait of the parked event with a [Parked.MessageID]. If it does not fit the repaired
// entity, it is the conflict [ErrOverdue]. Those that fit are released without being named.
func (e *Edit[D]) Release(messageID string) { e.change.Release = append(e.change.Release, messageID) }

// Drop removes a parked event, and forgets its fact.
func (e *Edit[D]) Drop(messageID string) { e.change.Drop = append(e.change.Drop, messageID) }

// Repair changes one entity, beside running workers. It reads the entity, calls edit once, and waits
// until a worker has committed all of the change, as it would a message's effects. The history records
// who, when and why. It serves any keyed consumer; without a machine, the State is empty and must stay
// so. Of cfg it uses Codec, and what [Get] does.
//
// If the entity has changed since it was read, nothing is done, and the error matches [ErrChanged].
// It matches idem.ErrNotFound if the key has no entity, and consumer.ErrNotRunning if no worker runs.
// If ctx ends first, a worker may yet make the change.
func Repair[D any](ctx context.Context, js jetstream.JetStream, s *idem.Store, cfg consumer.Config, key, why string, edit func(*Edit[D]) error) error {
	err := cmp.Or(broker.Check(js), store.Check(store.Unwrap(s)), ownmsg.Names(cfg.Name).Check())
	if err == nil && edit == nil {
		err = errors.New("the function that edits the entity is nil")
	}
	if err == nil {
		err = repairWith(ctx, repair.Client{Host: host.Real, Broker: broker.New(js), Store: store.Unwrap(s), Consumer: cfg.Name}, cfg, key, why, edit)
	}
	if err != nil {
		return fmt.Errorf("consumer %s: repair %.100q: %w", cfg.Name, key, err)
	}
	return nil
}

func repairWith[D any](ctx context.Context, client repair.Client, cfg consumer.Config, key, why string, edit func(*Edit[D]) error) error {
	stored, body, err := lookup.Envelope(ctx, client.Store, cfg.Name, key)
	if err != nil || stored.Version == 0 {
		return cmp.Or(err, idem.ErrNotFound)
	}
	snapshot, err := snapshotOf[D](stored, &cfg)
	if err != nil {
		return err
	}
	e := &Edit[D]{Snapshot: *snapshot, codec: orJSON(cfg.Codec), body: body, change: ownmsg.Change{Key: []byte(key), Why: why, Upgrades: len(cfg.Upgrades)}}
	before, err := handling.MarshalEntity(orJSON(cfg.EntityCodec), &e.Data)
	if err == nil {
		err = edit(e)
	}
	if err != nil {
		return err
	}
	after, err := handling.MarshalEntity(orJSON(cfg.EntityCodec), &e.Data)
	if err != nil {
		return err
	}
	if !bytes.Equal(before, after) {
		e.change.Data = append([]byte{}, after...)
	}
	if e.change.Who = e.Who; e.State != snapshot.State {
		if e.change.State = e.State; e.State == "" {
			return errors.New("the state is empty")
		}
	}
	return client.Make(ctx, stored, &e.change)
}

func orJSON(c consumer.Codec) consumer.Codec {
	if c == nil {
		return handling.JSON{}
	}
	return c
}
