package fsm_test

import (
	"fmt"
	"testing"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

// The facts are enough to be set aside, and for Redis to keep them apart.
func TestOldFactsOutlastADeadLetterARepairAndTheirWorker(t *testing.T) {
	const payments = 600
	t.Parallel()
	var r loanRig
	r.Rig, _ = rig.OnRedis(t)
	r.run(loans())
	events := []any{ev{"open", "once", 2 * payments}}
	for i := range payments {
		events = append(events, ev{"pay", fmt.Sprint("p", i), 1})
	}
	r.send(events...)
	r.send(ev{"pay", "p0", 2})
	r.Await(consumer.Dead, 1)
	err := fsm.Repair(t.Context(), r.JS, r.Store, r.Config(), "loan", "a fee", func(e *fsm.Edit[loan]) error { e.Data.Owed++; return nil })
	if err != nil {
		t.Fatal(err)
	}
	r.worker.Stop()
	r.run(loans())
	r.send(events...)
	if s := rig.Must(fsm.Get[loan](t.Context(), r.Store, r.Config(), "loan"))(t); s.Data.Owed != payments+1 || len(r.Out()) != len(events) {
		t.Errorf("%d is owed, after %d emits", s.Data.Owed, len(r.Out()))
	}
}
