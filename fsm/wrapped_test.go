package fsm_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/rig"
)

// wrapped plays one event on a handler, which must end in a dead letter.
func wrapped(t *testing.T, event ev, why string, handle func(context.Context, *consumer.Msg[ev], *consumer.Entity[loan]) error) {
	t.Parallel()
	r := rig.New(t)
	r.Publish(event)
	r.Start(consumer.NewKeyed(r.JS, r.Store, r.Config(), func(*consumer.Msg[ev]) string { return "loan" }, handle))
	if got := r.Letters(1)[0].Error; !strings.Contains(got, why) {
		t.Errorf("the letter says %q, want %q", got, why)
	}
}

func TestTwoMachinesCannotShareAKey(t *testing.T) {
	a, b := rig.Must(fsm.New(loans()))(t), rig.Must(fsm.New(loans()))(t)
	wrapped(t, ev{"open", "once", 5}, "two machines", func(ctx context.Context, m *consumer.Msg[ev], e *consumer.Entity[loan]) error {
		return errors.Join(a.Handle(ctx, m, e), b.Handle(ctx, m, e))
	})
}

func TestAHandlerCannotSwallowTheDeadlineOfParkedEvents(t *testing.T) {
	cfg := loans()
	cfg.ParkFor = time.Millisecond
	machine := rig.Must(fsm.New(cfg))(t)
	wrapped(t, ev{"pay", "1", 5}, "did not pass timer", func(ctx context.Context, m *consumer.Msg[ev], e *consumer.Entity[loan]) error {
		if m.Timer != "" {
			return nil
		}
		return machine.Handle(ctx, m, e)
	})
}
