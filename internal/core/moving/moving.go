// Package moving says whether a consumer may use a store that it is being moved from or to.
//
// A copy must leave exactly one store in use, wherever it is interrupted. It goes through these
// steps, with workers fenced off by its epoch:
//
//  1. The new store gets a note that data is arriving, a new id, the data, a note that it is
//     complete, and a mark (see Inherit). The consumer's own stream still names the old store.
//  2. The old store gets a note that the consumer is leaving, and its id is replaced by the Retired
//     one. No worker of any release can write to it now.
//  3. The id in the own stream is replaced by the new store's, on condition that it is still the old.
//
// The third step alone decides. Whoever finds a copy stopped before it can Undo that copy, by
// putting the retired id in the own stream on the same condition. Only one of the two succeeds.
//
// An import takes the first step, with the file's counts in place of a mark, and then gives the store
// the id that those counts are compared under.
package moving

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// ErrUndecided means that a copy is between its second step and its third.
var ErrUndecided = errors.New("`onceflow copy` is about to move the consumer to another store, or was interrupted then; " +
	"in that case, run it again or start a worker on this store")

// Retired returns the id that a store is given when the consumer leaves it.
func Retired(id uint64) uint64 { return store.Fingerprint(fmt.Append(nil, "retired ", id)) }

// HasID reports whether a store has an id, under whatever epoch.
func HasID(ctx context.Context, guards store.Permits, consumer string, id uint64) (bool, error) {
	switch err := guards.Verify(ctx, store.Scope{Name: consumer, StoreID: id}); {
	case errors.Is(err, store.ErrForgot):
		return false, nil
	case err == nil, errors.Is(err, store.ErrDeposed):
		return true, nil
	default:
		return false, fmt.Errorf("check the store's id: %w", err)
	}
}

// Check returns ErrUndecided, or a refusal that matches fault.ErrMoved, if a move keeps the consumer
// from using the store. id is the one in its own stream, or zero.
func Check(ctx context.Context, backend store.Backend, consumer string, id uint64) error {
	move, err := registry.Registry{Store: backend, Consumer: consumer}.Moving(ctx)
	if move == nil {
		return err
	}
	if move.Arriving {
		// Without an id in the own stream, nothing says that a copy has taken its third step.
		if move.Complete && (id == move.To || id == 0 && move.File != 0) {
			if arrived, err := HasID(ctx, backend, consumer, move.To); arrived || err != nil {
				return err
			}
		}
		command := "copy"
		if move.File != 0 {
			command = "import"
		}
		return fault.Refusef(fault.ErrMoved, "`onceflow %s` began to bring the consumer to this store at %s, and has not finished. "+
			"Wait for it, or run it again", command, move.At.UTC().Format(time.RFC3339))
	}
	switch stayed, err := HasID(ctx, backend, consumer, move.From); {
	case err != nil, stayed && (id == move.From || id == 0), id == Retired(move.From):
		return err
	case id == move.From:
		return ErrUndecided
	}
	return fault.Refusef(fault.ErrMoved, "the consumer has moved to another store: `onceflow copy` took it there at %s. "+
		"Use the new store's address", move.At.UTC().Format(time.RFC3339))
}

// Undo tries to end an undecided copy in favour of the old store, whose id was from. It returns the
// id that is then in force, which is the new store's if the copy came first.
func Undo(ctx context.Context, own *ownstream.Stream, backend store.Backend, consumer string, from uint64) (uint64, error) {
	if err := backend.Rebind(ctx, consumer, from, Retired(from)); err != nil { // some shards may still lack it
		return 0, err
	}
	if err := Inherit(ctx, own, backend, store.Scope{Name: consumer, StoreID: Retired(from)}, ownmsg.Note{}); err != nil { // its counts have their notes
		return 0, err
	}
	id, err := own.ReplaceStoreID(ctx, from, Retired(from), false)
	if id == Retired(from) {
		err = registry.Registry{Store: backend, Consumer: consumer}.SetMoving(ctx, nil)
	}
	return id, err
}
