package admin

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/onceflow/onceflow/internal/core/moving"
	"github.com/onceflow/onceflow/internal/format/export"
	"github.com/onceflow/onceflow/internal/store"
)

// Export writes all that Copy would move, for Import to read. What it writes holds the store's
// secrets, and whatever personal data is in entities, results and emits.
//
// The workers must be stopped, or the consumer paused. They stand by until Export returns. After an
// error, what has been written lacks its end, and Import refuses it.
func (c *Consumer) Export(ctx context.Context, file io.Writer, settings Transfer) (Transferred, error) {
	result := Transferred{Consumer: c.name}
	id, err := c.storeID(ctx)
	if err == nil {
		err = c.CheckStore(ctx)
	}
	if err == nil {
		err = c.checkIdle(ctx)
	}
	if err == nil {
		result.LeftOut, err = c.leftOut(ctx)
	}
	if err == nil {
		err = c.fenced(ctx, id, func(ctx context.Context, scope store.Scope) error {
			return c.export(ctx, scope, file, func(b *store.Batch) { result.add(b, settings) })
		})
	}
	if err != nil {
		return result, fmt.Errorf("export consumer %s: %w", c.name, err)
	}
	return result, nil
}

func (c *Consumer) export(ctx context.Context, scope store.Scope, file io.Writer, written func(*store.Batch)) error {
	groups, err := c.backend.Groups(ctx)
	if err != nil {
		return err
	}
	stand, standErr := c.stand(ctx)
	registers, registersErr := c.readRegisters(ctx, groups)
	counts, _, countsErr := c.backend.Counts(ctx, c.name)
	kept, keptErr := c.kept(ctx)
	if err := errors.Join(standErr, registersErr, countsErr, keptErr, c.CheckStore(ctx)); err != nil {
		return err
	}
	id := store.Nonce()
	counts = append(counts, moving.Counts(id, stand.At, kept)...)
	w, err := export.NewWriter(file, &export.Head{ID: id, StoreID: scope.StoreID, Stand: stand, Registers: registers, Counts: toCounts(counts)})
	if err != nil {
		return err
	}
	err = c.backend.Scan(ctx, c.name, func(b *store.Batch) error {
		defer written(b)
		return w.Page(toPage(b))
	})
	if err != nil {
		return err
	}
	others, err := c.otherStands(ctx, groups)
	if err == nil {
		err = c.backend.Verify(ctx, scope) // the epoch proves that nobody has written since the fence
	}
	if err != nil {
		return err
	}
	return w.End(&export.Tail{Others: others})
}
