package rollback

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// Sound is Find for those who act on what the store holds. It refuses a store that is not the
// consumer's, that lacks commits, or that is still getting them back by a replay.
func Sound(ctx context.Context, own *ownstream.Stream, backend store.Backend, consumer string) (*Survey, error) {
	survey, err := Find(ctx, own, backend, consumer)
	if survey == nil {
		return nil, cmp.Or(err, fault.Mark(store.ErrForgot, fmt.Errorf("this is not the store that consumer %s uses", consumer)))
	}
	if loss := survey.Loss(); loss != nil {
		return nil, loss.Explain(consumer)
	}
	replay, err := registry.Registry{Store: backend, Consumer: consumer}.Replay(ctx)
	if replay.Awaited() != 0 {
		err = fault.Mark(fault.ErrRolledBack, errors.New("a replay is mending the store; let workers run until `onceflow status` says that it has caught up"))
	}
	return survey, err
}

// Scope returns the consumer's name and its store's id.
func (s *Survey) Scope() store.Scope { return s.scope }
