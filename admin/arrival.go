package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/moving"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/export"
	"github.com/onceflow/onceflow/internal/ids/reserve"
	"github.com/onceflow/onceflow/internal/store"
)

// arrival is the side of a copy or an import that writes a store. It is the first step of package moving.
type arrival struct {
	*Consumer // as the store that is written knows it
	settings  Transfer
	move      registry.Move
	// again says that the store has an earlier state of the consumer, or part of one.
	again bool

	scope    store.Scope
	checker  checker
	totals   Totals
	upgraded bool // see store.Batch
}

// newArrival looks at the store that is to be written. Its move is the store's own note, or zero.
func (a servers) newArrival(ctx context.Context, backend store.Backend, name string, settings Transfer) (*arrival, error) {
	c := &Consumer{servers: servers{js: a.js, broker: a.broker, backend: backend}, name: name, registry: registry.Registry{Store: backend, Consumer: name}}
	move, err := c.registry.Moving(ctx)
	if err == nil {
		c.binding, err = c.registry.Binding(ctx)
	}
	to := &arrival{Consumer: c, settings: settings}
	if move != nil {
		to.move, to.again = *move, true
	}
	return to, err
}

func (to *arrival) occupied() error {
	return fmt.Errorf("%w: it has data of consumer %s already. Its tokens cannot be told from others and deleted, "+
		"so use an empty store, or a new prefix in this one", ErrOccupied, to.name)
}

// check refuses a store that cannot take the registers or has workers, and returns the warnings for
// Transfer.Confirm.
func (to *arrival) check(ctx context.Context, registers []export.Register) (warnings []string, err error) {
	if err := awaitIdle(ctx, to.registry, false); errors.Is(err, ErrRunning) {
		return nil, fmt.Errorf("on the store to be written, %w. Stop them", err)
	} else if err != nil {
		return nil, err
	}
	findings, err := to.backend.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	for _, f := range findings {
		if f.Unsafe {
			warnings = append(warnings, fmt.Sprintf("The store to be written has %s: %s.", f.Setting, f.Risk))
		}
	}
	for _, r := range registers {
		switch had, err := to.secretInTheWay(ctx, r); {
		case err != nil:
			return nil, err
		case had != nil:
			warnings = append(warnings, fmt.Sprintf("The store to be written has another secret named %q, which will be replaced. "+
				"No other consumer uses that store; restart any program that has read the secret there.", r.Name))
		}
	}
	return warnings, nil
}

// secretInTheWay returns the store's own value of a secret, if that is another one. It fails if
// another consumer may be using it.
func (to *arrival) secretInTheWay(ctx context.Context, r export.Register) ([]byte, error) {
	if r.Group != store.SecretGroup {
		return nil, nil
	}
	values, _, err := to.backend.Registers(ctx, r.Group, r.Name)
	if had := values[r.Name]; err != nil || had == nil || bytes.Equal(had, r.Value) {
		return nil, err
	}
	groups, err := to.backend.Groups(ctx)
	if err != nil {
		return nil, err
	}
	others, err := to.neighbours(ctx, groups)
	if len(others) > 0 {
		err = fmt.Errorf("%w: it has another secret named %q, which consumer %s may be using. Use an empty store, or a new prefix in this one",
			ErrOccupied, r.Name, others[0].name)
	}
	return values[r.Name], err
}

// begin notes the move, takes the store, and deletes what an earlier state has left in it.
func (to *arrival) begin(ctx context.Context) (err error) {
	to.move.Arriving, to.move.Complete = true, false
	if to.move.At, err = to.registry.Now(ctx); err != nil {
		return err
	}
	if err := to.registry.SetMoving(ctx, &to.move); err != nil {
		return err
	}
	if err := to.backend.Rebind(ctx, to.name, to.move.From, to.move.Interim); errors.Is(err, store.ErrForgot) && !to.again {
		return errors.Join(to.occupied(), to.registry.SetMoving(ctx, nil))
	} else if err != nil {
		return err
	}
	to.scope = store.Scope{Name: to.name, StoreID: to.move.Interim, Epoch: store.Nonce()} // which stops an earlier run
	if err := to.backend.SetEpoch(ctx, to.scope); err != nil {
		return err
	}
	to.checker = checker{backend: to.backend, scope: to.scope, counter: store.Counter{ID: store.CounterID{Writer: store.Nonce()}}}
	if !to.again {
		return nil
	}
	return to.backend.Scan(ctx, to.name, func(b *store.Batch) error { return to.delete(ctx, b) })
}

// delete deletes all of a batch but its tokens, which the later state has too.
func (to *arrival) delete(ctx context.Context, b *store.Batch) error {
	var gone store.Batch
	for _, r := range b.Records {
		if r.Entity != nil {
			r.Entity.Expires, r.Entity.Body = time.UnixMilli(1), nil
		}
		if r.Key != "" {
			gone.Records = append(gone.Records, store.Record{Key: r.Key, Entity: r.Entity, CancelTimers: r.SetTimers})
		}
	}
	ids := make([]store.ParcelID, len(b.Parcels))
	for i, p := range b.Parcels {
		ids[i] = p.ID
	}
	if err := to.backend.Restore(ctx, to.scope, &gone); err != nil {
		return err
	}
	return to.backend.Clear(ctx, to.name, ids)
}

// write writes a batch, and checks it.
func (to *arrival) write(ctx context.Context, b *store.Batch) error {
	if err := to.backend.Restore(ctx, to.scope, b); err != nil {
		return err
	}
	if err := to.checker.written(ctx, b); err != nil {
		return err
	}
	to.upgraded = to.upgraded || b.Upgraded
	to.totals.add(b, to.settings)
	return nil
}

// noteOthers records that tokens of other consumers are coming along.
func (to *arrival) noteOthers(ctx context.Context, others []export.Stand) error {
	for _, other := range others {
		err := registry.Registry{Store: to.backend, Consumer: other.Consumer}.UpdateOrigins(ctx, func(o *registry.Origins) {
			if other.At.After(o.Tokens.At) {
				o.Tokens = standOf(other)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func standOf(s export.Stand) registry.Stand { return registry.Stand{At: s.At, Position: s.Position} }

// finish checks the last of the records, and writes the registers.
func (to *arrival) finish(ctx context.Context, registers []export.Register) (err error) {
	if err := to.checker.checkOutbox(ctx); err != nil {
		return err
	}
	if err := to.writeRegisters(ctx, registers); err != nil {
		return err
	}
	to.binding, err = to.registry.Binding(ctx)
	return err
}

// complete makes counts the store's only ones, and notes that all is there.
func (to *arrival) complete(ctx context.Context, counts []store.Count) error {
	if err := to.checker.count(ctx); err != nil {
		return err
	}
	old, _, err := to.backend.Counts(ctx, to.name)
	if err != nil {
		return err
	}
	for i := range old {
		old[i].Value = 0
	}
	for _, counts := range [][]store.Count{old, counts} {
		if err := to.backend.SetCounts(ctx, to.name, counts); err != nil {
			return err
		}
	}
	to.move.Complete = true
	return to.registry.SetMoving(ctx, &to.move)
}

func (to *arrival) writeRegisters(ctx context.Context, registers []export.Register) (err error) {
	own := map[string][]byte{}
	for i := 0; i < len(registers) && err == nil; i++ {
		switch r := registers[i]; {
		case r.Group == store.SecretGroup:
			err = to.writeSecret(ctx, r)
		case reserve.IsGroup(r.Group):
			err = reserve.Merge(ctx, to.backend, r.Group, r.Name, r.Value)
		default:
			own[r.Name] = r.Value
		}
	}
	if err != nil {
		return err
	}
	return to.registry.SetPortable(ctx, own)
}

func (to *arrival) writeSecret(ctx context.Context, r export.Register) error {
	for {
		had, err := to.secretInTheWay(ctx, r)
		if err != nil {
			return err
		}
		if swapped, err := to.backend.Swap(ctx, r.Group, r.Name, had, r.Value); swapped || err != nil {
			return err
		}
	}
}

// arrived reports whether the store has all of the consumer's data, under an id.
func (to *arrival) arrived(ctx context.Context, id uint64) (bool, error) {
	if id == 0 || to.again && !to.move.Complete {
		return false, nil
	}
	return moving.HasID(ctx, to.backend, to.name, id)
}
