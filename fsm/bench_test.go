package fsm_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// BenchmarkHandle plays a new loan from its opening to its close: five events, of which one is
// parked and one meets a guard that says no. It times Handle alone, with no store or stream.
func BenchmarkHandle(b *testing.B) {
	cfg := loans()
	for i := range cfg.Transitions {
		cfg.Transitions[i].Do = nil
	}
	cfg.Transitions[1].If = func(s *loanStep) bool { return s.Msg.Data.N > 0 }
	m := rig.Must(fsm.New(cfg))(b)
	life := []ev{{"open", "once", 0}, {"close", "once", 0}, {"pay", "p1", 0}, {"remind", "", 0}, {"pay", "p2", 1}}

	lives := 0
	play := func(ctx context.Context, msg *consumer.Msg[ev], e *consumer.Entity[loan]) error {
		for range lives {
			handling.From(ctx).Entity.Machine = nil
			for _, msg.Data = range life {
				if err := m.Handle(ctx, msg, e); err != nil {
					return err
				}
			}
		}
		return nil
	}
	kit := consumertest.New(b, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewKeyed(js, s, consumer.Config{Name: "loans", Stream: "IN"}, func(*consumer.Msg[ev]) string { return "loan" }, play)
	})
	b.ReportAllocs()
	b.ResetTimer()
	for left := b.N; left > 0; left -= lives {
		// One message may make only so many transitions.
		lives = min(left, 10_000)
		if result := kit.Deliver(life[1]); result.Outcome != consumer.Done { // the parked event is decoded from these bytes
			b.Fatal(result.Err)
		}
	}
	if s := rig.Must(fsm.Get[loan](b.Context(), kit.Store(), consumer.Config{Name: "loans"}, "loan"))(b); s.State != "closed" {
		b.Fatalf("the loan is %s", s.State)
	}
}
