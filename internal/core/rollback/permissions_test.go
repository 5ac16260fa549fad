package rollback_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// restricted returns a shop whose workers and operator have just the documented permissions.
func restricted(t *testing.T, journal time.Duration) *shop {
	t.Parallel()
	lists := rig.Permissions(t, "../../../docs/nats.md")
	worker, forJournal, forRecover := lists[0], lists[1], lists[2]
	operator := slices.Concat(worker, forRecover)
	if journal > 0 {
		worker = slices.Concat(worker, forJournal)
	}
	s := onSQLite(t, rig.Restrict("worker", worker), rig.Restrict("operator", operator))
	s.workerJS, s.cfg.Journal = s.As("worker"), journal
	return s
}

func TestTheDocumentedPermissionsSufficeForAJournal(t *testing.T) {
	t.Parallel()
	for name, commits := range map[string]int{"read message by message": 1, "read through a temporary consumer": 70} {
		t.Run(name, func(t *testing.T) {
			s, lost := restricted(t, time.Hour), orders(1, commits)
			s.do(s.start(), "create", "a")
			s.cfg.Journal *= 2 // which changes the stream
			w := s.start()
			w.AwaitReady()
			restore := s.backup()
			for _, order := range lost {
				s.send("create", order)
				s.awaitState("unpaid", order)
			}
			s.Settle(w)
			restore()
			s.awaitHealed(w)
			s.do(w, "pay", lost...)
			s.wantOut([]string{"a unpaid"}, told(lost, "unpaid", "paid"))
		})
	}
}

func TestTheDocumentedPermissionsSufficeToRecover(t *testing.T) {
	s := restricted(t, 0)
	s.before = func(_ context.Context, m *msg) error {
		switch m.Data.Type {
		case "wait":
			return consumer.Snooze(time.Hour)
		case "fail":
			return consumer.Permanent(errors.New("bug"))
		}
		return nil
	}
	w := s.start()
	s.do(w, "create", "a")
	restore := s.backup()
	// The replay has to look through both streams for a hole and a letter, and for an unacked message.
	s.do(w, "create", orders(1, 100)...)
	s.do(w, "fail", orders(1, 70)...)
	s.send("wait", "a")
	s.Await(consumer.Snoozed, 1)
	s.OK(rig.Must(s.JS.Stream(t.Context(), "IN"))(t).DeleteMsg(t.Context(), 101))
	restore()
	s.awaitRolledBack(w)

	s.OK(rig.Must(admin.New(s.As("operator"), s.Store).Consumer(t.Context(), rig.Name))(t).Recover(t.Context(), admin.MuteEmits))
	s.awaitState("unpaid", orders(1, 99)...)
	s.wantOut(told(append(orders(1, 100), "a"), "unpaid"))
}
