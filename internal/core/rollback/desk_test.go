package rollback_test

import (
	"errors"
	"testing"
	"time"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func (s *shop) edit(order string, change func(*fsm.Edit[int])) error {
	return fsm.Repair(s.T.Context(), s.JS, s.Store, s.cfg, order, "the bank confirmed", func(e *fsm.Edit[int]) error {
		change(e)
		return nil
	})
}

func TestErasuresAndLiftsOutlastARollback(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *shop{
		"replay": onRedis, "accepted": onRedis, "journal": func(t *testing.T) *shop { return onSQLite(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ctx := open(t), t.Context()
			if name == "journal" {
				s.cfg.Journal, s.cfg.Ordered = time.Hour, true
			}
			w := s.start()
			s.do(w, "create", "erased", "lifted")
			restore := s.backup()
			s.do(w, "pay", "erased", "lifted")
			s.do(w, "create", "later")
			for _, order := range []string{"erased", "lifted", "later"} {
				rig.Must(s.admin().Erase(ctx, order))(t)
			}
			s.OK(s.admin().Lift(ctx, "lifted"))
			w.Stop()
			restore()
			if _, err := s.admin().Erase(ctx, "erased"); !errors.Is(err, consumer.ErrRolledBack) {
				t.Errorf("before the store is mended: %v", err)
			}
			s.send("ship", "erased", "later")
			switch name {
			case "replay":
				s.recover(false)
			case "accepted":
				s.OK(s.admin().AcceptLoss(ctx, rig.Must(s.admin().Loss(ctx))(t)))
			}

			w = s.start()
			w.AwaitReady()
			s.do(w, "pay", "later")
			for _, order := range []string{"erased", "lifted", "later"} {
				if _, err := fsm.Get[int](ctx, s.Store, s.cfg, order); !errors.Is(err, idem.ErrNotFound) {
					t.Errorf("%s is back: %v", order, err)
				}
			}
			s.wantOut(told([]string{"erased", "lifted"}, "unpaid", "paid"), []string{"later unpaid"})
			if timers, _, _ := s.Backend().CountTimers(ctx, rig.Name); timers != 0 || s.Logged("made again") == (name == "journal") {
				t.Errorf("there are %d timers, and the log says that it was made again: %v", timers, s.Logged("made again"))
			}
		})
	}
}

func TestTheLossOfAnErasureAloneIsNoticed(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	w := s.start()
	s.do(w, "create", "a")
	w.Stop()
	restore := s.backup()
	rig.Must(s.admin().Erase(t.Context(), "a"))(t)
	restore()
	if !errors.Is(s.admin().CheckStore(t.Context()), consumer.ErrRolledBack) {
		t.Error("the entity is back, and nothing says so")
	}
}

func TestAReplayMakesRepairsAgainOrSaysThatItCannot(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	w := s.start()
	all := []string{"paid", "overtaken", "refused"}
	s.do(w, "create", all...)
	restore := s.backup()
	s.OK(s.edit("paid", func(e *fsm.Edit[int]) { e.State = "paid" }))
	s.do(w, "ship", "paid")
	s.OK(s.edit("overtaken", func(e *fsm.Edit[int]) { e.Data = 100 }))
	s.do(w, "pay", "overtaken")
	err := s.edit("refused", func(e *fsm.Edit[int]) {
		e.State = "expired"
		s.do(w, "ship", "refused")
	})
	if !errors.Is(err, admin.ErrChanged) {
		t.Fatalf("got %v", err)
	}
	s.Settle(w)
	w.Stop()
	restore()
	s.recover(true)

	w = s.start()
	s.awaitState("shipped", "paid")
	wantText(t, s.Letters(1)[0].Error, "lost a repair", "the bank confirmed", "other data")
	s.OK(s.edit("refused", func(e *fsm.Edit[int]) { e.Data = 7 })) // which follows the first in the inbox
	s.Settle(w)
	if s.wantOut(told(all, "unpaid"), []string{"paid shipped", "overtaken paid"}); s.order("refused").State != "unpaid" || len(s.Letters(1)) != 1 {
		t.Errorf("got %+v", s.order("refused"))
	}

	// Once the data is as the repair found it, its letter can be redriven.
	s.OK(s.edit("overtaken", func(e *fsm.Edit[int]) { e.Data = 1 }))
	rig.Must(rig.Must(s.admin().Select(t.Context(), admin.Filter{}))(t).Redrive(t.Context(), admin.Pace{}))(t)
	testenv.Eventually(t, "the repair to be made", func() bool { return s.order("overtaken").Data == 100 })
}

// An interrupted erasure leaves such a parcel, and so does a rollback that takes only a clear.
func TestAnOrderedWorkerFindsAParcelThatCameJustAfterItsStart(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	s.cfg.Ordered = true
	s.start().AwaitReady()
	entry, then := outbox.Entry{ID: 1, Subject: "out.order", Data: []byte("late")}, time.Now().Add(-time.Minute)
	parcel := store.Parcel{ID: store.ParcelID{Nonce: 1}, Created: then, Since: then, Entries: 1, Body: entry.Append(nil)}
	s.OK(s.Backend().Restore(t.Context(), store.Scope{Name: rig.Name}, &store.Batch{Parcels: []store.Parcel{parcel}}))
	s.wantOut([]string{"late"})
}
