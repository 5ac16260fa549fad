package main

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/producer"
)

func TestStatusOfAProducer(t *testing.T) {
	s := newSite(t)
	await := func(backlog int, codes ...string) {
		t.Helper()
		testenv.Eventually(t, "the producer's "+strings.Join(codes, ", "), func() bool {
			got := objects[admin.ProducerStatus](t, s.run("status shop --json"))[0]
			return got.Producer == "shop" && got.Backlog == backlog &&
				slices.EqualFunc(slices.Concat(got.Stalls, got.Notes), codes, func(stall admin.Notice, code string) bool { return stall.Code == code })
		})
	}
	p := rig.Must(producer.New(s.JS, s.Store, producer.Config{
		Name: "shop", Lease: time.Second, Logger: rig.Logger(t), Schedules: []producer.Schedule{{Name: "billing", Cron: "0 9 29 2 *", Subject: "out.due"}},
	}))(t)
	rig.Must(idem.Do(t.Context(), s.Store, idem.Request{Scope: "test", ID: "1"}, func(ctx context.Context) (int, error) {
		return 0, p.Emit(ctx, "late.a", 1)
	}))(t)
	await(1, "no_relay")
	w := s.start(s.Config())
	w.AwaitReady()
	w.Stop()
	const leftOut = "Producer shop is left out: its outbox, which has 1 message,"
	s.run("export test", filepath.Join(t.TempDir(), "export")).says(t, 0, leftOut)
	s.run("copy test", "--to", testenv.SQLite(t).URL).says(t, command.ExitUsage, leftOut)
	restore := s.redis.Backup()

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	testenv.Eventually(t, "the cause", func() bool {
		r := s.run("status shop --check")
		return r.code == 1 && strings.Contains(r.stdout, "ago: late.a: no stream takes the subject")
	})
	if r := s.run("doctor"); !strings.Contains(r.stdout, "producer shop: overdue outbox") || strings.Contains(r.stdout, "ONCEFLOW-PRODUCER") {
		t.Errorf("the doctor says\n%s", r.stdout)
	}
	s.CreateStream(jetstream.StreamConfig{Name: "LATE", Subjects: []string{"late.>"}})
	await(0)
	testenv.Eventually(t, "a check that passes", func() bool { return s.run("status shop --check").code == 0 })
	s.run("status").says(t, 0, "PRODUCER", "producer shop: Nothing is stalling it.")
	s.run("status other").says(t, 1, "there is no consumer")

	restore()
	await(0, "rolled_back")
	stop()
	s.OK(rig.Receive(t, done))
	await(0, "no_relay", "rolled_back")
	s.run("status shop --check").says(t, 1, "its schedules do not fire: billing", "gone back in time")

	page := string(rig.Must(os.ReadFile("../../docs/operations.md"))(t))
	_, row, _ := strings.Cut(page, "\n| `status` | producer |")
	row, _, _ = strings.Cut(row, "\n")
	for _, name := range jsonNames(reflect.TypeFor[admin.ProducerStatus]()) {
		if !strings.Contains(row, "`"+strings.TrimSuffix(name, "?")+"`") {
			t.Errorf("docs/operations.md does not list %s", name)
		}
	}
}

func TestStatusOfAProducerThatCannotKeepItsMark(t *testing.T) {
	s := newSite(t)
	s.CreateStream(jetstream.StreamConfig{Name: "SQUATTER", Subjects: []string{"onceflow-producer.shop.mark"}})
	p := rig.Must(producer.New(s.JS, s.Store, producer.Config{Name: "shop", Logger: rig.Logger(t)}))(t)
	done := make(chan error)
	go func() { done <- p.Run(t.Context()) }()
	t.Cleanup(func() { s.OK(<-done) })
	testenv.Eventually(t, "the note", func() bool {
		r := s.run("status --check")
		return r.code == 0 && strings.Contains(r.stdout, "may not notice: create stream ONCEFLOW-PRODUCER_shop")
	})
	s.OK(p.Ready())
}
