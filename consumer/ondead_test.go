package consumer_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
)

func TestOnDeadEmitsOnceWithTheLetter(t *testing.T) {
	t.Parallel()
	var late *msg
	cfg := routedConfig
	cfg.MaxAttempts = 2
	k := consumertest.New(t, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewKeyed(js, s, cfg, func(m *msg) string { return m.Data.Key }, func(_ context.Context, m *msg, e *total) error {
			if e.SetTimer("check", time.Hour); m.Key == "fine" && m.Timer == "" {
				return nil
			}
			return errors.Join(m.Emit("out.dropped", 0), errors.New("declined"))
		}, consumer.WithID(func(m *msg) string { return m.Data.ID }), consumer.WithOnDead(func(m *msg, cause error) error {
			err := m.Emit("out.undo", m.Key+" "+m.Timer+" "+cause.Error())
			if m.Reply(1) == nil {
				t.Error("a reply is accepted, which nobody would get")
			}
			switch late = m; m.Key {
			case "panics":
				panic("no")
			case "exits":
				runtime.Goexit()
			case "errs":
				return errors.New("no")
			}
			return err
		}))
	})
	for _, key := range []string{"fails", "panics", "exits", "errs", "fine"} {
		k.Deliver(event{"1", key, 0})
	}
	k.Deliver(event{"1", "fine", 1}) // a reused id
	k.Deliver([]byte("{"))
	k.Advance(2 * time.Hour)
	for _, l := range k.DeadLetters() {
		if failed := slices.Contains([]string{"panics", "exits", "errs"}, l.Key); failed != strings.HasPrefix(l.Error, "WithOnDead failed") ||
			failed && !strings.HasSuffix(l.Error, "declined") {
			t.Errorf("the letter of %q says %q", l.Key, l.Error)
		}
		if l.Key == "fails" || l.Timer != "" {
			k.Redrive(l)
		}
	}
	k.Advance(time.Hour)
	if got, want := consumertest.Emitted[string](k, "out.*"), []string{"fails  declined", "fine check declined"}; !slices.Equal(got, want) || len(k.DeadLetters()) != 7 {
		t.Errorf("emitted %q, want %q, with %d letters", got, want, len(k.DeadLetters()))
	}
	if err := late.Emit("out.late", 0); err == nil {
		t.Error("a hook that has returned can still emit")
	}
}
