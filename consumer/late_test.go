package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// A worker uses the memory of a finished message for a later one.
func TestWhatAHandlerKeepsReachesNoOtherMessage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	machine := rig.Must(fsm.New(fsm.Config[event, int]{
		Initial: "open", Event: func(event) (string, string) { return "add", "" },
		Transitions: []fsm.Transition[event, int]{{Event: "add", From: []string{"open"}}},
	}))(t)
	var late []func() error
	cfg := r.Config()
	cfg.Concurrency = 1
	w := startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
		for _, call := range late {
			if err := call(); err != nil {
				t.Error(err)
			}
		}
		key := m.Key
		late = append(late, func() error {
			e.SetTimer("late", 0)
			e.ExpireAfter(time.Nanosecond)
			m.SetTimeout(time.Nanosecond)
			for _, err := range []error{m.Emit("out.x", []byte("late")), m.Reply([]byte("late")), machine.Handle(ctx, m, e)} {
				if !errors.Is(err, handling.ErrFinished) || m.Key != key {
					return fmt.Errorf("a late call for key %s has key %q and error %w", key, m.Key, err)
				}
			}
			return nil
		})
		return add(ctx, m, e)
	})
	values, ids := events(10, 10)
	for i, value := range values {
		r.Publish(value)
		r.Await(consumer.Done, i+1)
	}
	r.Settle(w)
	wantOut(t, r, ids...)
	wantTotal(t, r, "k9", 1)
}
