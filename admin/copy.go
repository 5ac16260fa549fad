package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/moving"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// maxClockGap is by how much the clocks of two stores may differ. Tokens, timers and emits keep their
// times, which each store reads by its own clock.
const maxClockGap = 5 * time.Second

// Copy moves the consumer to another store. Afterwards workers run there, and refuse this one. Dead
// letters and the place in the stream are in NATS, and stay as they are.
//
// The workers must be stopped, or the consumer paused. If Copy fails or is interrupted, exactly one
// of the stores is the consumer's, and another call finishes the move.
func (c *Consumer) Copy(ctx context.Context, to *idem.Store, settings Transfer) (Transferred, error) {
	result, err := c.copy(ctx, store.Unwrap(to), settings)
	if err != nil {
		return result, fmt.Errorf("copy consumer %s: %w", c.name, err)
	}
	return result, nil
}

func (c *Consumer) copy(ctx context.Context, target store.Backend, settings Transfer) (Transferred, error) {
	result := Transferred{Consumer: c.name}
	if err := store.Check(target); err != nil {
		return result, err
	}
	to, err := c.newArrival(ctx, target, c.name, settings)
	if err != nil {
		return result, err
	}
	id, err := c.storeID(ctx)
	if errors.Is(err, fault.ErrMoved) {
		if result.Already, _ = to.arrived(ctx, id); result.Already {
			return result, to.registry.SetMoving(ctx, nil)
		}
	}
	if err != nil {
		return result, err
	}
	if result.LeftOut, err = c.leftOut(ctx); err != nil {
		return result, err
	}
	groups, err := c.prepareCopy(ctx, id, to, result.LeftOut)
	if err != nil {
		return result, err
	}
	err = c.fenced(ctx, id, func(ctx context.Context, scope store.Scope) error {
		if err := c.fill(ctx, to, groups); err != nil {
			return err
		}
		return c.leave(ctx, scope, to)
	})
	result.Totals = to.totals
	return result, err
}

// prepareCopy makes every check that needs no write, and asks for confirmation. It returns the
// store's groups of registers.
func (c *Consumer) prepareCopy(ctx context.Context, id uint64, to *arrival, leftOut []string) (groups []string, err error) {
	if err := c.planMove(ctx, id, to); err != nil {
		return nil, err
	}
	for _, check := range []func(context.Context) error{c.checkLoss, c.checkIdle, func(ctx context.Context) error { return c.checkClocks(ctx, to) }} {
		if err := check(ctx); err != nil {
			return nil, err
		}
	}
	if groups, err = c.backend.Groups(ctx); err != nil {
		return nil, err
	}
	registers, err := c.readRegisters(ctx, groups)
	if err != nil {
		return nil, err
	}
	warnings, err := to.check(ctx, registers)
	if err == nil {
		err = to.settings.confirm(ctx, append(warnings, leftOut...))
	}
	return groups, err
}

// planMove decides on the target's ids. A target that knows the consumer is taken only if an
// unfinished copy has written it, or the consumer has moved away from it: its tokens are then all
// from this store's past.
func (c *Consumer) planMove(ctx context.Context, id uint64, to *arrival) error {
	if same, err := moving.HasID(ctx, to.backend, c.name, id); err != nil {
		return err
	} else if same {
		return fmt.Errorf("%w: the two stores are the same, or one is a backup of the other", ErrOccupied)
	}
	own, next := c.own.Info().Created, store.Nonce()
	switch old := to.move; {
	case !to.again && to.binding.Stream == "":
		to.move = registry.Move{Own: own, Interim: next, To: next}
	case !old.Own.Equal(own):
		return to.occupied()
	case !old.Arriving:
		if left, err := moving.HasID(ctx, to.backend, c.name, moving.Retired(old.From)); !left {
			return errors.Join(err, to.occupied())
		}
		to.move = registry.Move{Own: own, From: moving.Retired(old.From), Interim: next, To: next}
	}
	return nil
}

func (c *Consumer) checkClocks(ctx context.Context, to *arrival) error {
	began := time.Now()
	here, hereErr := c.registry.Now(ctx)
	there, thereErr := to.registry.Now(ctx)
	if err := errors.Join(hereErr, thereErr); err != nil {
		return err
	}
	if gap := there.Sub(here).Abs(); gap > maxClockGap+time.Since(began) {
		return fmt.Errorf("the clocks of the two stores differ by %v, which would shift every token and timer; set them right first", gap.Round(time.Second))
	}
	return nil
}

// fill takes the first step of package moving.
func (c *Consumer) fill(ctx context.Context, to *arrival, groups []string) error {
	kept, err := c.kept(ctx)
	if err == nil {
		err = c.checkLoss(ctx) // again, since the new store's id would hide one that has come since
	}
	if err != nil {
		return err
	}
	if err := to.begin(ctx); err != nil {
		return err
	}
	if err := c.backend.Scan(ctx, c.name, func(b *store.Batch) error { return to.write(ctx, b) }); err != nil {
		return err
	}
	others, err := c.otherStands(ctx, groups)
	if err == nil {
		err = to.noteOthers(ctx, others)
	}
	if err != nil {
		return err
	}
	registers, err := c.readRegisters(ctx, groups)
	if err == nil {
		err = to.finish(ctx, registers)
	}
	if err == nil {
		err = to.complete(ctx, nil)
	}
	if err != nil {
		return err
	}
	return moving.Inherit(ctx, c.own, to.backend, store.Scope{Name: c.name, StoreID: to.move.To}, kept)
}

// leave takes the second and the third step of package moving. Once begun, they are not interrupted.
func (c *Consumer) leave(ctx context.Context, scope store.Scope, to *arrival) error {
	if err := c.backend.Verify(ctx, scope); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	now, err := c.registry.Now(ctx)
	if err == nil {
		err = c.registry.SetMoving(ctx, &registry.Move{At: now, Own: to.move.Own, From: scope.StoreID, To: to.move.To})
	}
	if err != nil {
		return err
	}

	retired := store.Scope{Name: c.name, StoreID: moving.Retired(scope.StoreID), Epoch: scope.Epoch}
	if err = c.backend.Rebind(ctx, c.name, scope.StoreID, retired.StoreID); err == nil {
		err = c.backend.Verify(ctx, retired) // the epoch proves that nobody has written since the fence
	}
	var id uint64
	if err == nil {
		id, err = c.own.ReplaceStoreID(ctx, scope.StoreID, to.move.To, to.upgraded)
	}
	if err != nil {
		var undoErr error
		if id, undoErr = moving.Undo(ctx, c.own, c.backend, c.name, scope.StoreID); id != to.move.To {
			return errors.Join(err, undoErr)
		}
	}
	if id != to.move.To {
		return errOvertaken
	}
	return to.registry.SetMoving(ctx, nil)
}
