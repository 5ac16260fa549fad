package main

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestOutboxCommands(t *testing.T) {
	s := newSite(t)
	s.CreateStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"mended"}})
	cfg := s.Config()
	cfg.Lease = time.Second
	w := s.start(cfg)
	w.AwaitReady()
	s.run("outbox list test").says(t, 0, "No message is overdue")
	s.Publish(event{Key: "a\x1b[2J", N: 1}, event{Key: "b", N: 2})
	var stuck []admin.Emit
	testenv.Eventually(t, "overdue messages", func() bool {
		stuck = objects[admin.Emit](t, s.run("outbox list test --json"))
		return len(stuck) == 2
	})
	first := stuck[slices.IndexFunc(stuck, func(e admin.Emit) bool { return e.Text == "1" })].ID

	s.run("status test").says(t, 0, "onceflow outbox list test")
	s.run("outbox list test").says(t, 0, first, `a\x1b[2J`, "no stream takes the subject")
	s.run("outbox show test", first).says(t, 0, "out.seen", "Message\n  1")
	explained := objects[admin.Explanation](t, s.run("explain test --json", "a\x1b[2J"))[0].Unsent[0].ID.String()
	s.run("outbox show test", explained).says(t, 0, first)
	s.run("outbox show test 1.1").says(t, 1, "no overdue message")
	s.run("outbox list test --producer").says(t, 1, "no producer")
	s.run("outbox discard test").says(t, 2, "say which messages")
	s.run("outbox discard test", first).says(t, 2, "add --yes")
	s.run("outbox redirect test --yes", first).says(t, 2, "--to")
	s.run("outbox discard test --subject other --yes").says(t, 0, "nothing was done")
	s.run("outbox redirect test --subject out.seen --to mended --yes").says(t, 0, "publish 2 messages of test to mended")
	s.run("outbox discard test --yes", explained, first).says(t, 0, "redirect to mended", "discard 1 message")
	s.HastenRulings("consumer/" + rig.Name)
	if s.Settle(w); !slices.Equal(s.Out(), []string{"2"}) {
		t.Errorf("OUT has %q", s.Out())
	}
}
