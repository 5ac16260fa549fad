package main_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// Each worker starts or stops just after a burst of events. An order's events span several bursts,
// so both releases handle the same orders. The last of the old workers is only paused, and wakes
// after the upgrade.
func TestARollingDeployFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		store func(*testing.T) string
		flags []string // of both releases
		added []string // of the new one
		long  bool
	}{
		"redis":                 {store: redisURL},
		"sqlite":                {store: sqliteURL, long: true},
		"postgres":              {store: postgresURL, long: true},
		"redis, ordered":        {store: redisURL, flags: []string{"--ordered"}, long: true},
		"redis, to partitions":  {store: redisURL, flags: []string{"--ordered"}, added: []string{"--partitions", "4"}, long: true},
		"redis, with a journal": {store: redisURL, added: []string{"--journal", "1h"}, long: true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.long {
				testenv.Long(t)
			}
			t.Parallel()
			s := newSite(t, c.store(t))
			release := s.firstRelease()
			messages := traffic.Encode(traffic.Disturb(1, fewOrders(t), 200))
			bursts := slices.Collect(slices.Chunk(messages, len(messages)/10+1))
			burst := func() {
				s.publish(bursts[0]...)
				bursts = bursts[1:]
			}

			old := []runningWorker{release.start(c.flags...), release.start(c.flags...), release.start(c.flags...)}
			burst()
			s.audit(traffic.Watch{})
			burst()
			s.command("", []string{"check"}, 0, "0 of ", " stored keys cannot be handled")
			first := s.start(slices.Concat(c.flags, c.added)...)
			first.WaitOutput("standing by until the workers of the first release have stopped")
			for range 3 {
				burst()
				testenv.Eventually(t, "the burst to be handled", func() bool { return s.progress().Unsettled == 0 })
			}
			burst()
			old[0].stop()
			burst()
			second := s.start(slices.Concat(c.flags, c.added)...)
			burst()
			old[1].Kill()
			if first.hasHandled() || second.hasHandled() {
				t.Error("the new release has handled a message beside the first")
			}
			burst()
			old[2].Freeze() // which leaves its claims and its outbox to the new release
			s.publish(slices.Concat(bursts...)...)
			first.await("the new release to take over", func() bool { return first.hasHandled() || second.hasHandled() })
			s.publish(messages...) // whose tokens both releases have written
			old[2].Thaw()
			first.Kill()
			first = s.start(slices.Concat(c.flags, c.added)...)
			testenv.Eventually(t, "the paused worker to exit, or to be named", func() bool {
				if !old[2].Exited() && strings.Contains(s.operator().command("", []string{"status", "orders"}, 0).Stdout(), "can never take over") {
					old[2].stop()
					old[2].Process = release.launch(nil, append([]string{"run"}, c.flags...)...)
				}
				return old[2].Exited()
			})
			for _, refused := range []*testenv.Process{old[2].Process, release.launch(nil, append([]string{"run"}, c.flags...)...)} {
				code := refused.Wait()
				if said := refused.Output(); code == 0 || !strings.Contains(said, "newer release") || strings.Contains(said, "accept-loss") {
					t.Errorf("a worker of the first release exits %d:\n%s", code, said)
				}
			}

			_, report := s.audit(traffic.Watch{Quiet: siteLease + time.Second})
			if p := s.progress(); p.Unsettled != 0 || report.ByType[order.OrderConfirmed] != report.Orders || report.DeadLetters+report.Disputed != 0 {
				t.Errorf("got %+v and %+v", p, report)
			}
			s.awaitHealthy("")
			first.stop()
			second.stop()
			if s.alarmed() {
				t.Error("a worker has said that the store has gone back in time")
			}
		})
	}
}

// The two shops share a store and its shards, and each gets every event twice.
func TestTheFirstReleaseRunsBesideAnUpgradedConsumer(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*testing.T) string{"redis": redisURL, "sqlite": sqliteURL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const upgraded = order.Namespace("new")
			s := newSite(t, store(t))
			release := s.firstRelease()
			messages := traffic.Encode(fewOrders(t))
			current := s.start("--namespace", string(upgraded))
			for _, part := range [][][]byte{messages[:len(messages)/2], messages, messages} {
				old := release.start()
				s.publishTo(upgraded, part...)
				s.publish(part...)
				testenv.Eventually(t, "the first release to handle its events", func() bool { return s.progress().Unsettled == 0 })
				old.stop()
			}
			for _, ns := range []order.Namespace{ordinary, upgraded} {
				if _, report := s.audit(traffic.Watch{Namespace: ns}); report.Orders == 0 || report.ByType[order.OrderConfirmed] != report.Orders {
					t.Errorf("in namespace %q: %+v", ns, report)
				}
			}
			current.stop()
		})
	}
}

func (w runningWorker) hasHandled() bool {
	_, metrics := w.get("/metrics")
	return regexp.MustCompile(`outcome="done"} [1-9]`).MatchString(metrics)
}
