package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/journal"
	"github.com/onceflow/onceflow/internal/core/moving"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/standing"
	"github.com/onceflow/onceflow/internal/format/export"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/ids/reserve"
	"github.com/onceflow/onceflow/internal/store"
)

// This file is the side of a copy or an export that reads the consumer's store.

// fenceLease is how long workers stand by for a command that was killed.
const fenceLease = 10 * time.Second

var errOvertaken = errors.New("a worker or another command has taken the consumer over; run the command again")

// storeID returns the id of the consumer's store, and fails unless this is that store. It undoes a
// copy that stopped just short of its end.
func (c *Consumer) storeID(ctx context.Context) (uint64, error) {
	id, err := c.own.StoreID(ctx)
	if err == nil {
		err = moving.Check(ctx, c.backend, c.name, id)
	}
	if errors.Is(err, moving.ErrUndecided) {
		if id, err = moving.Undo(ctx, c.own, c.backend, c.name, id); err == nil {
			err = moving.Check(ctx, c.backend, c.name, id)
		}
	}
	if err != nil {
		return id, err
	}
	if id == 0 {
		return 0, fmt.Errorf("stream %s does not say which store is the consumer's; start a worker first", c.ownName())
	}
	if same, err := moving.HasID(ctx, c.backend, c.name, id); !same {
		return id, errors.Join(err, fmt.Errorf("%w; check --store", store.ErrForgot))
	}
	return id, nil
}

// moved says why workers do not run on this store, if that is because of a move.
func (c *Consumer) moved(ctx context.Context) (string, error) {
	id, err := c.own.StoreID(ctx)
	if err == nil {
		err = moving.Check(ctx, c.backend, c.name, id)
	}
	if errors.Is(err, fault.ErrMoved) || errors.Is(err, moving.ErrUndecided) {
		return "Workers do not run on this store: " + strings.TrimPrefix(err.Error(), fault.ErrRefused.Error()+": ") + ".", nil
	}
	return "", err
}

// checkLoss refuses a store that workers would refuse or wait on.
func (c *Consumer) checkLoss(ctx context.Context) error {
	if err := c.CheckStore(ctx); err != nil {
		return err
	}
	loss, err := c.Loss(ctx)
	loss.Messages = 0 // they are gone from the stream, whichever the store
	if err != nil || loss.None() {
		return err
	}
	return fmt.Errorf("the consumer has a loss, which must be mended or accepted first: %s", strings.Join(loss.Details, " "))
}

// checkIdle fails unless the workers are stopped, or paused with nothing in flight.
func (c *Consumer) checkIdle(ctx context.Context) error {
	paused, err := c.Paused(ctx)
	if err == nil {
		err = awaitIdle(ctx, c.registry, paused)
	}
	if errors.Is(err, ErrRunning) && !paused {
		err = fmt.Errorf("%w. Stop them, or run `onceflow pause %s`", err, c.name)
	}
	return err
}

// fenced runs do as the consumer's owner. Workers of any release stand by meanwhile, whether or not
// the consumer stays paused. One that takes over all the same changes the epoch, so do must verify
// its scope before it relies on what it has read.
func (c *Consumer) fenced(ctx context.Context, id uint64, do func(context.Context, store.Scope) error) error {
	scope := store.Scope{Name: c.name, StoreID: id, Epoch: store.Nonce()}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fenceLease)
		defer cancel()
		_, _ = c.registry.Extend(ctx, scope.Epoch, 0) // otherwise the lease runs out
	}()
	if err := c.registry.Seize(ctx, scope.Epoch, fenceLease); err != nil {
		return err
	}
	if err := c.backend.SetEpoch(ctx, scope); err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer cancel(nil)
	renewing.Go(func() {
		for host.Sleep(ctx, host.Real, fenceLease/10) {
			if mine, err := c.registry.Extend(ctx, scope.Epoch, fenceLease); err == nil && !mine {
				cancel(errOvertaken)
			}
		}
	})
	err := do(ctx, scope)
	if errors.Is(err, store.ErrDeposed) || err != nil && errors.Is(context.Cause(ctx), errOvertaken) {
		return errOvertaken
	}
	return err
}

// readRegisters returns the registers that go with the consumer. groups is all of the store's.
func (c *Consumer) readRegisters(ctx context.Context, groups []string) (registers []export.Register, err error) {
	add := func(group string, values map[string][]byte) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			registers = append(registers, export.Register{Group: group, Name: name, Value: values[name]})
		}
	}
	group, values, err := c.registry.Portable(ctx)
	add(group, values)
	for _, group := range groups {
		if err == nil && (group == store.SecretGroup || reserve.IsGroup(group)) {
			values, _, err = c.backend.Registers(ctx, group)
			add(group, values)
		}
	}
	return registers, err
}

// stand returns where the consumer stands now.
func (c *Consumer) stand(ctx context.Context) (s export.Stand, err error) {
	stands, err := c.standing(ctx)
	if err != nil {
		return s, err
	}
	var position []byte
	for _, feed := range []standing.Feed{stands.Source, stands.Inbox} {
		var lines []string // which do not depend on how workers at rest have shared the partitions
		for _, r := range feed.Readers {
			lines = append(lines, fmt.Sprintln(r.Delivered.Stream, r.AckFloor.Stream, r.NumAckPending))
		}
		slices.Sort(lines)
		position = append(position, strings.Join(slices.Compact(lines), "")...)
	}
	now, err := c.registry.Now(ctx)
	return export.Stand{Consumer: c.name, At: now, Position: store.Fingerprint(position)}, err
}

// kept returns what the store is known to have. It is called behind the fence, and CheckStore must
// follow it.
func (c *Consumer) kept(ctx context.Context) (note ownmsg.Note, err error) {
	progress, _, err := c.registry.Progress(ctx)
	note.Source, note.Inbox = progress.Floor(), progress.Inbox.Floor()
	if err == nil && c.binding.Journal > 0 {
		note.Journal, note.Journalled, err = journal.End(ctx, c.broker, c.name)
	}
	return note, err
}

// neighbours returns the store's other consumers. groups is all of the store's.
func (c *Consumer) neighbours(ctx context.Context, groups []string) (others []*Consumer, err error) {
	for _, group := range groups {
		name, ok := registry.ConsumerOf(group)
		if !ok || name == c.name {
			continue
		}
		other := &Consumer{servers: c.servers, name: name, registry: registry.Registry{Store: c.backend, Consumer: name}}
		if other.binding, err = other.registry.Binding(ctx); err != nil {
			return nil, err
		}
		if other.binding.Stream != "" {
			others = append(others, other)
		}
	}
	return others, nil
}

// otherStands says how new the tokens of the store's other consumers can be.
func (c *Consumer) otherStands(ctx context.Context, groups []string) (stands []export.Stand, err error) {
	others, err := c.neighbours(ctx, groups)
	for _, other := range others {
		stand, standErr := other.stand(ctx)
		workers, workersErr := other.registry.Workers(ctx)
		progress, _, progressErr := other.registry.Progress(ctx)
		if err := errors.Join(standErr, workersErr, progressErr); err != nil {
			return nil, fmt.Errorf("look at consumer %s, whose tokens are in the same store: %w", other.name, err)
		}
		if len(workers) == 0 { // it may have gone on since, but not in this store
			stand.At = progress.Seen
		}
		stands = append(stands, stand)
	}
	return stands, err
}
