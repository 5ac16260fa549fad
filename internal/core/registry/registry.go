// Package registry is what the workers of a consumer tell each other, and their
// operators, through the store's registers. Every value is JSON. The group
// "consumer/NAME" holds binding, home, progress, owner, replay, healing, unhealed, move,
// origins, erasures, census, breakers and diagram; the group "workers/NAME" holds a heartbeat for each worker, and
// "rates/NAME" the last slot of each group that has a rate.
package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// Registry is one consumer's registers.
type Registry struct {
	Store    store.Registers
	Consumer string

	otherGroup string // in place of the consumer's
}

func (r Registry) group() string { return cmp.Or(r.otherGroup, "consumer/"+r.Consumer) }

// read returns a register, which is zero if absent, its bytes and the store's time.
func read[T any](ctx context.Context, r Registry, name string) (value T, raw []byte, now time.Time, err error) {
	values, now, err := r.Store.Registers(ctx, r.group(), name)
	if raw = values[name]; err == nil && raw != nil {
		err = json.Unmarshal(raw, &value)
	}
	if err != nil {
		err = fmt.Errorf("read the consumer's %s: %w", name, err)
	}
	return value, raw, now, err
}

// ErrKeep leaves a register as it is, when the function that changes it returns it.
var ErrKeep = errors.New("no change")

// update changes a register by compare-and-swap, and returns its new value.
func update[T any](ctx context.Context, r Registry, name string, change func(value *T, now time.Time) error) (T, error) {
	for {
		value, prev, now, err := read[T](ctx, r, name)
		if err == nil {
			err = change(&value, now)
		}
		if errors.Is(err, ErrKeep) {
			return value, nil
		}
		if err != nil {
			return value, err
		}
		next, err := json.Marshal(value)
		if err != nil {
			return value, err
		}
		swapped, err := r.Store.Swap(ctx, r.group(), name, prev, next)
		if err != nil {
			return value, fmt.Errorf("write the consumer's %s: %w", name, err)
		}
		if swapped {
			return value, nil
		}
	}
}

// write sets a register, whatever it holds.
func write[T any](ctx context.Context, r Registry, name string, value T) error {
	_, err := update(ctx, r, name, func(stored *T, _ time.Time) error {
		*stored = value
		return nil
	})
	return err
}

// Now returns the store's time.
func (r Registry) Now(ctx context.Context) (time.Time, error) {
	_, now, err := r.Store.Registers(ctx, r.group(), "absent")
	return now, err
}

// Diagram returns the machine.Diagram that a worker last stored, or nil.
func (r Registry) Diagram(ctx context.Context) (json.RawMessage, error) {
	diagram, _, _, err := read[json.RawMessage](ctx, r, "diagram")
	return diagram, err
}

// SetDiagram stores a machine.Diagram.
func (r Registry) SetDiagram(ctx context.Context, diagram json.RawMessage) error {
	return write(ctx, r, "diagram", diagram)
}
