package engine

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// hesitant is a broker that takes its time over the first answer, and may then be disconnected.
type hesitant struct {
	broker.Broker
	resume chan error

	mu    sync.Mutex
	asked bool
	sent  []string
}

func (*hesitant) Reconnects() uint64 { return 0 }

func (b *hesitant) Connected() error {
	b.mu.Lock()
	first := !b.asked
	b.asked = true
	b.mu.Unlock()
	if first {
		return <-b.resume
	}
	return nil
}

func (b *hesitant) Answer(a broker.Answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sent = append(b.sent, a.Reply)
}

func TestAnswersLeaveInTheOrderOfTheirDecisions(t *testing.T) {
	t.Parallel()
	for name, fate := range map[string]error{"slow": nil, "disconnected": broker.ErrDisconnected} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				b := &hesitant{resume: make(chan error)}
				p := &pipeline{host: host.Real, scheduler: scheduler.New(time.Now(), scheduler.Config{Policy: scheduler.Unordered{}, Lease: time.Minute})}
				p.carryOut = (&acker{
					env: &env{Ports: Ports{Host: host.Real, Broker: b}, cfg: new(Config)}, pipeline: p, sending: host.NewLock(host.Real),
					marks: rollback.NewWriter(rollback.WriterConfig{Host: host.Real, Broker: b, Note: func() (none ownmsg.Note) { return none }}),
				}).carryOut
				confirm := func(s *scheduler.Scheduler, now time.Time) { s.Confirmed(now, now, time.Minute) }
				p.do(confirm)

				want := []string{"first", "second", "third"}
				for _, reply := range want {
					go p.do(func(s *scheduler.Scheduler, now time.Time) {
						if err := s.Delivered(now, []*scheduler.Delivery{{Reply: reply, Retry: time.Second}}); err != nil {
							t.Error(err)
						}
					})
					synctest.Wait()
				}
				b.resume <- fate
				synctest.Wait()
				if p.do(confirm); !slices.Equal(b.sent, want) {
					t.Errorf("the answers left in the order %q", b.sent)
				}
			})
		})
	}
}
