package rollback_test

import (
	"context"
	"testing"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// startReminders runs a consumer whose events each emit their order: at once if they are dead
// letters, and otherwise after a while.
func (s *shop) startReminders() *rig.Worker {
	return s.Start(consumer.New(s.JS, s.Store, s.cfg, func(_ context.Context, m *msg) error {
		after, err := time.ParseDuration(m.Data.Type)
		if err != nil {
			return consumer.Permanent(err)
		}
		return m.Emit("out.later", []byte(m.Data.Order), consumer.WithDelay(after))
	}, consumer.WithOnDead(func(m *msg, _ error) error { return m.Emit("out.undo", []byte(m.Data.Order)) })))
}

func TestDelayedEmitsAndCompensationsAreToldOnceAfterARollback(t *testing.T) {
	t.Parallel()
	for name, journal := range map[string]time.Duration{"replay": 0, "journal": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := onRedis(t)
			s.cfg.Journal = journal
			w := s.startReminders()
			s.do(w, "1s", "set before")
			restore := s.backup()
			s.do(w, "1ms", "sent")
			s.do(w, "never", "dead")
			s.AwaitOut(3)
			s.do(w, "3s", "pending")
			w.Stop()
			restore()

			if journal == 0 {
				s.recover(true)
			}
			w = s.startReminders()
			s.send("never", "newly dead")
			s.AwaitOut(5)
			s.Letters(2)
			testenv.Eventually(t, "the timers to fire", func() bool { return rig.Must(w.Stats(t.Context()))(t).Timers == 0 })
			s.Settle(w)
			s.wantOut([]string{"set before", "sent", "dead", "pending", "newly dead"})
		})
	}
}
