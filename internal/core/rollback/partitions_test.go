package rollback_test

import (
	"slices"
	"testing"
	"time"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// The workers and the operator have just the documented permissions.
func TestARollbackUnderPartitionsIsMended(t *testing.T) {
	t.Parallel()
	lists := rig.Permissions(t, "../../../docs/nats.md")
	forWorker, forOperator := lists[len(lists)-2], lists[len(lists)-1]
	for name, journal := range map[string]time.Duration{"by a muted replay": 0, "by the journal": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := onSQLite(t, rig.Restrict("worker", slices.Concat(lists[0], lists[1], forWorker)), rig.Restrict("operator", slices.Concat(lists[0], lists[2], forOperator)))
			s.workerJS = s.As("worker")
			s.cfg.Ordered, s.cfg.Partitions, s.cfg.Journal, s.cfg.Lease = true, 4, journal, 4*time.Second
			first, second := s.start(), s.start()
			s.AwaitShares(2, 2)
			s.do(first, "create", orders(1, 6)...)
			restore := s.backup()
			s.do(first, "pay", orders(1, 6)...)
			s.do(first, "create", orders(7, 12)...)
			restore()
			operator := rig.Must(admin.New(s.As("operator"), s.Store).Consumer(t.Context(), rig.Name))(t)
			if journal == 0 {
				s.awaitRolledBack(first, second)
				s.OK(operator.Recover(t.Context(), admin.MuteEmits))
			}
			s.awaitState("paid", orders(1, 6)...)
			s.awaitState("unpaid", orders(7, 12)...)
			s.OK(operator.Pause(t.Context(), 0))
			s.OK(operator.Resume(t.Context()))
			s.do(second, "ship", orders(1, 6)...)
			s.wantOut(told(orders(1, 6), "unpaid", "paid", "shipped"), told(orders(7, 12), "unpaid"))
			if status := rig.Must(operator.Status(t.Context()))(t); len(status.Partitions) != 4 || status.Rollback != nil {
				t.Errorf("got %+v", status)
			}
		})
	}
}
