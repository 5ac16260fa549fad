package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestBatch(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*books){
		"Plain": batchPlain, "Keyed": batchKeyed, "Ordered": batchOrdered, "Blocking": batchBlocking,
		"Parked": batchParked, "Timers": batchTimers, "RedriveAndReplay": batchRedriveAndReplay,
		"WithTx": batchWithTx, "OtherEffects": batchOtherEffects, "Do": batchDo,
		"BrokenFunction": batchBrokenFunction, "RefusedAtCommit": batchRefusedAtCommit, "LostLease": batchLostLease,
		"OnlyInParts": batchOnlyInParts,
	}
	for _, kind := range targets {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			g := kind.start(t)
			if g.server != nil { // first, since a recovery takes longer with every database
				t.Run("Outage", func(t *testing.T) { batchOutage(t, g) })
			}
			for name, test := range tests {
				t.Run(name, func(t *testing.T) { test(newBooks(t, g, time.Hour)) })
			}
			t.Run("Hang", func(t *testing.T) { batchHang(t, g) })
		})
	}
}

// startGathered starts a worker that makes no second commit until its handler has run n times, so
// that many messages share one.
func (b *books) startGathered(cfg consumer.Config, n int32, handle func(context.Context, *entryMsg) error) *rig.Worker {
	var runs atomic.Int32
	all := make(chan struct{})
	cfg.Hooks = append(cfg.Hooks, consumer.Hooks{Committed: func(consumer.Commit) { <-all }})
	return b.start(cfg, func(ctx context.Context, m *entryMsg) error {
		defer func() {
			if runs.Add(1) == n {
				close(all)
			}
		}()
		return handle(ctx, m)
	})
}

func batchPlain(b *books) {
	good := b.publish(12, 1, 3, 8)
	b.Publish(entry{"e00", "k0", 1}, entry{ID: "fails"}, entry{ID: "panics"})
	cfg := b.Config()
	cfg.MaxAttempts = 2
	var mu sync.Mutex
	runs := map[string]int{}
	w := b.startGathered(cfg, 12, func(ctx context.Context, m *entryMsg) error {
		mu.Lock()
		runs[m.ID]++
		mu.Unlock()
		switch err := b.add(ctx, m); m.ID {
		case "fails":
			return errors.New("no_debt, says the handler")
		case "panics":
			panic("no_debt")
		default:
			return err
		}
	})
	b.Settle(w)
	w.Stop()
	b.want(good...)
	b.wantDead("no_debt", "e03", "e08", "fails", "panics")
	for id, n := range runs {
		if slices.Contains(good, id) != (n == 1) || n > 2 {
			b.T.Errorf("the handler of %s ran %d times", id, n)
		}
	}
	if b.largest < 2 {
		b.T.Error("no two messages shared a call")
	}
}

func batchKeyed(b *books) {
	good := b.publish(30, 2, 10, 12, 29)
	b.startKeyed(b.oneAttempt(), b.count)
	b.Settle(b.startKeyed(b.oneAttempt(), b.count))
	b.want(good...)
	b.wantDead("no_debt", "e10", "e12", "e29")
	b.wantTally("k0", 13)
	b.wantTally("k1", 14)
}

// The refused row is accepted at its second attempt, and no later one may pass it.
func batchOrdered(b *books) {
	all := sorted(append(b.publish(30, 2, 12), "e12"))
	cfg := b.Config()
	cfg.Ordered = true
	b.Settle(b.startKeyed(cfg, func(ctx context.Context, m *entryMsg, e *tally) error {
		if m.Attempt > 1 {
			m.Data.N = 2
		}
		return b.count(ctx, m, e)
	}))
	b.want(all...)
	b.same("second attempts", b.stored("n = 2"), []string{"e12"})
	for _, key := range []string{"k0", "k1"} {
		ids := b.stored("entry_key = '" + key + "'")
		b.same("the order of "+key, ids, sorted(ids))
		b.wantTally(key, 15)
	}
}

// fixedByRedrive is count for entries whose rows are accepted once they are redriven.
func (b *books) fixedByRedrive(ctx context.Context, m *entryMsg, e *tally) error {
	if m.Redriven {
		m.Data.N = 1
	}
	return b.count(ctx, m, e)
}

func batchBlocking(b *books) {
	good := b.publish(8, 1, 4)
	cfg := b.oneAttempt()
	cfg.Ordered, cfg.BlockOnFailure = true, true
	w := b.startKeyed(cfg, b.fixedByRedrive)
	letter := b.Letters(1)[0]
	b.same("rows", b.stored("1 = 1"), good[:4])
	b.OK(b.Own().Redrive(b.T.Context(), letter))
	b.AwaitOut(8)
	b.Settle(w)
	b.same("rows", b.stored("1 = 1"), sorted(append(good, "e04")))
}

// Each key's last event releases the others. A refused row is in none, in a parked event, or in that last one.
func batchParked(b *books) {
	do := func(ctx context.Context, s *fsm.Step[entry, int]) error { return b.count(ctx, s.Msg, s.Entity) }
	machine := rig.Must(fsm.New(fsm.Config[entry, int]{
		Initial: "new",
		Event:   func(e entry) (string, string) { return e.ID[1:4], "" },
		Transitions: []fsm.Transition[entry, int]{
			{Event: "new", From: []string{"new"}, To: "open", Do: do},
			{Event: "pay", From: []string{"open"}, Do: do},
		},
	}))(b.T)
	for _, id := range strings.Fields("apay1 apay2 anew bpay1 bpay2 bpay3 bnew cpay1 cnew") {
		e := entry{id, id[:1], 1}
		if id == "bpay2" || id == "cnew" {
			e.N = -1
		}
		b.Publish(e)
	}
	cfg := b.oneAttempt()
	cfg.Ordered = true
	b.Settle(b.startKeyed(cfg, machine.Handle))
	b.want("anew", "apay1", "apay2", "bnew", "bpay1", "bpay3")
	b.same("the order of a", b.stored("entry_key = 'a'"), []string{"anew", "apay1", "apay2"})
	b.same("the order of b", b.stored("entry_key = 'b'"), []string{"bnew", "bpay1", "bpay3"})
	b.wantDead("no_debt", "bpay2", "cnew")
}

func batchTimers(b *books) {
	b.Publish(entry{"a", "good", 1}, entry{"b", "refused", 1}, entry{"c", "unset", -1})
	w := b.startKeyed(b.oneAttempt(), func(ctx context.Context, m *entryMsg, e *tally) error {
		if m.Timer == "" {
			e.SetTimer("t", time.Millisecond)
		} else if m.Data = (entry{ID: m.Key}); m.Key == "refused" && !m.Redriven {
			m.Data.N = -1
		}
		return b.count(ctx, m, e)
	})
	b.AwaitOut(3)
	for _, l := range b.Letters(2) {
		if l.Timer != "" {
			b.wantTally("refused", 1)
			b.OK(b.Own().Redrive(b.T.Context(), l))
		}
	}
	b.AwaitOut(4)
	b.Settle(w)
	b.want("a", "b", "good", "refused")
	if _, err := consumer.Get[int](b.T.Context(), b.Store, b.Config(), "unset"); !errors.Is(err, idem.ErrNotFound) {
		b.T.Errorf("the refused message has left an entity for its timer: %v", err)
	}
}

func batchRedriveAndReplay(b *books) {
	all := append(b.publish(6, 2, 2), "e02")
	w := b.startKeyed(b.oneAttempt(), b.fixedByRedrive)
	letter := b.Letters(1)[0]
	b.OK(b.Own().Redrive(b.T.Context(), letter))
	b.AwaitOut(6)
	b.Settle(w)
	w.Stop()

	b.OK(b.JS.DeleteConsumer(b.T.Context(), "IN", rig.Name))
	w = b.startKeyed(b.oneAttempt(), b.fixedByRedrive)
	b.Await(consumer.Duplicate, 6)
	b.Settle(w)
	b.want(all...)
}

// Every third handler also reads and writes in its transaction, where it must find its key's earlier rows.
func batchWithTx(b *books) {
	b.publish(18, 1, 4, 11)
	cfg := b.oneAttempt()
	cfg.Ordered = true
	b.Settle(b.startKeyed(cfg, func(ctx context.Context, m *entryMsg, e *tally) error {
		if m.Sequence%3 == 0 {
			tx, err := sqlstore.Tx(ctx)
			if err != nil {
				return err
			}
			var found int
			if err := tx.QueryRowContext(ctx, "SELECT count(*) FROM entries WHERE entry_key = 'k0'").Scan(&found); err != nil {
				return err
			}
			if found != e.Data {
				b.T.Errorf("%s finds %d rows after %d messages", m.ID, found, e.Data)
			}
			if err := b.insert(ctx, entry{ID: "tx"}); err != nil {
				return err
			}
		}
		return b.count(ctx, m, e)
	}))
	b.same("rows", b.stored("1 = 1"), strings.Fields("e00 e01 tx e02 e03 tx e05 e06 e07 tx e08 e09 e10 e12 e13 tx e14 e15 e16 tx e17"))
	b.wantDead("no_debt", "e04", "e11")
}

// A refused row takes its message's reply and delayed emit with it, and WithOnDead is told why.
func batchOtherEffects(b *books) {
	cfg := b.oneAttempt()
	w := b.Start(consumer.New(b.JS, b.Store, cfg, func(ctx context.Context, m *entryMsg) error {
		return errors.Join(b.batch.Add(ctx, m.Data), m.Reply("booked"), m.Emit("out.id", []byte(m.ID), consumer.WithDelay(time.Millisecond)))
	}, entryID, consumer.WithOnDead(func(m *entryMsg, cause error) error {
		return m.Emit("out.undo", fmt.Append(nil, "undo ", m.ID, " ", strings.Contains(cause.Error(), "no_debt")))
	})))
	w.AwaitReady()
	call := func(e entry) (string, error) {
		return consumer.Call[string](patient(b.T), b.JS, cfg, consumer.Request{Subject: "in.test", ID: e.ID, Data: e})
	}
	for range 2 {
		if reply, err := call(entry{ID: "bad", N: -1}); !errors.Is(err, consumer.ErrDeadLetter) {
			b.T.Errorf("the refused request got %q, %v", reply, err)
		}
		if reply, err := call(entry{ID: "good"}); reply != "booked" {
			b.T.Errorf("the good request got %q, %v", reply, err)
		}
	}
	b.AwaitOut(2)
	b.Settle(w)
	b.same("emits", sorted(b.Out()), []string{"good", "undo bad true"})
	b.same("rows", b.stored("1 = 1"), []string{"good"})
}

func batchDo(b *books) {
	t := b.T
	do := func(id string, fn func(context.Context) error) error {
		_, err := idem.Do(t.Context(), b.Store, idem.Request{Scope: "do", ID: id}, func(ctx context.Context) (int, error) { return 0, fn(ctx) })
		return err
	}
	wantError(t, do("a", func(ctx context.Context) error {
		return errors.Join(b.insert(ctx, entry{ID: "undone"}), b.batch.Add(ctx, entry{"a", "", -1}))
	}), "no_debt")
	wantError(t, do("a", func(ctx context.Context) error {
		return errors.Join(b.batch.Add(ctx, entry{ID: "dropped"}), errors.New("declined"))
	}), "declined")
	wantError(t, do("a", func(ctx context.Context) error {
		for range limit.Rows + 1 {
			_ = b.batch.Add(ctx, entry{})
		}
		return nil
	}), "at most 10000 rows")

	later := sqlstore.NewBatch(func(ctx context.Context, rows []entry) error {
		wantError(t, b.batch.Add(ctx, entry{}), "sqlstore.Batch.Add: called by a batch's function")
		return b.insert(ctx, rows...)
	})
	var ended context.Context
	for range 2 {
		must(t, do("a", func(ctx context.Context) error {
			ended = ctx
			return errors.Join(later.Add(ctx, entry{ID: "later"}), b.batch.Add(ctx, entry{ID: "a1"}), b.batch.Add(ctx, entry{ID: "a2"}))
		}))
	}
	b.same("rows", b.stored("1 = 1"), []string{"a1", "a2", "later"})

	wantError(t, b.batch.Add(ended, entry{}), store.ErrSlotClosed.Error())
	wantError(t, b.batch.Add(t.Context(), entry{}), "sqlstore.Batch.Add: called outside a handler")
	wantError(t, sqlstore.NewBatch[entry](nil).Add(ended, entry{}), "has no function")
	notSQL := context.WithValue(t.Context(), store.TxSlotKey{}, &store.TxSlot{Backend: struct{ store.Backend }{b.Backend()}})
	wantError(t, b.batch.Add(notSQL, entry{}), "give the consumer a store from sqlstore.New")
}

func batchBrokenFunction(b *books) {
	b.before = func(ctx context.Context, rows []entry) error {
		err := b.insert(ctx, entry{ID: "mark"})
		switch {
		case has(rows, "e01"):
			panic("boom")
		case has(rows, "e04"):
			runtime.Goexit()
		case err == nil:
			_, err = rig.Must(sqlstore.Tx(ctx))(b.T).ExecContext(ctx, "DELETE FROM entries WHERE id = 'mark'")
		}
		return err
	}
	b.publish(6, 1)
	b.Settle(b.startGathered(b.oneAttempt(), 6, b.add))
	b.want("e00", "e02", "e03", "e05")
	b.wantDead("the function is broken", "e01", "e04")
}

func batchOnlyInParts(b *books) {
	b.before = func(_ context.Context, rows []entry) error {
		if len(rows) > 1 {
			return errors.New("too many arguments")
		}
		return nil
	}
	good := b.publish(12, 1)
	b.Settle(b.startGathered(b.oneAttempt(), 12, b.add))
	b.want(good...)
	b.AwaitLog(`in parts, which is slow" consumer=test error="write the rows of a batch: too many arguments"`)
}

func batchRefusedAtCommit(b *books) {
	if b.dialect == sqlstore.MySQL {
		b.T.Skip("MySQL defers no constraint")
	}
	if b.dialect == sqlstore.SQLite {
		b.db.SetMaxOpenConns(1)
		b.exec("PRAGMA foreign_keys = ON")
	}
	b.exec("CREATE TABLE amounts (n integer PRIMARY KEY)")
	b.exec("INSERT INTO amounts VALUES (1)")
	b.exec("CREATE TABLE checked (n integer REFERENCES amounts DEFERRABLE INITIALLY DEFERRED)")
	b.before = func(ctx context.Context, rows []entry) (err error) {
		if has(rows, "e05") {
			_, err = rig.Must(sqlstore.Tx(ctx))(b.T).ExecContext(ctx, "INSERT INTO checked VALUES (2)")
		}
		return err
	}
	good := slices.Delete(b.publish(10, 1), 5, 6)
	b.Settle(b.startKeyed(b.oneAttempt(), b.count))
	b.want(good...)
	b.wantDead("constraint", "e05")
	b.wantTally("k0", 9)
}

// A commit finds that one message's lease is gone, and that those of its others hold.
func batchLostLease(b *books) {
	var taken atomic.Bool
	b.before = func(ctx context.Context, rows []entry) error {
		if len(rows) < 2 || taken.Swap(true) {
			return nil
		}
		id := store.NewTokenID(rig.Name, "", rows[0].ID)
		_, err := rig.Must(sqlstore.Tx(ctx))(b.T).ExecContext(ctx, b.q("DELETE FROM onceflow_tokens WHERE id = ?"), id[:])
		return err
	}
	good := b.publish(6, 1)
	b.Settle(b.startGathered(b.oneAttempt(), 6, b.add))
	b.want(good...)
	if !taken.Load() {
		b.T.Error("no two messages shared a commit")
	}
}

// On a slow machine the other message may time out too, so it has attempts to spare.
func batchHang(t *testing.T, g target) {
	b := newBooks(t, g, 200*time.Millisecond)
	b.before = func(_ context.Context, rows []entry) error {
		if has(rows, "e01") {
			<-t.Context().Done()
		}
		return nil
	}
	cfg := b.Config()
	cfg.MaxAttempts = 1000
	cfg.Hooks = append(cfg.Hooks, consumer.Hooks{Settled: func(m consumer.Meta, outcome consumer.Outcome, err error) {
		if outcome == consumer.Retry && !strings.Contains(err.Error(), "Config.TxTimeout") {
			t.Errorf("%s has failed with %v", m.ID, err)
		}
	}})
	b.publish(2, 1)
	b.Settle(b.startGathered(cfg, 2, func(ctx context.Context, m *entryMsg) error {
		if m.ID == "e01" && m.Attempt > 1 {
			return consumer.Permanent(errors.New("the hang has counted as an attempt"))
		}
		return b.add(ctx, m)
	}))
	b.want("e00")
	b.wantDead("the hang has counted", "e01")
}

// The server is killed under an open transaction: of one message, whose function hides the cause, and of several.
func batchOutage(t *testing.T, g target) {
	b := newBooks(t, g, time.Hour)
	var armed atomic.Bool
	open, killed := make(chan struct{}), make(chan struct{})
	b.before = func(ctx context.Context, rows []entry) error {
		if !armed.Swap(false) {
			return nil
		}
		open <- struct{}{}
		<-killed
		if err := b.insert(ctx, rows...); !has(rows, "alone") {
			return err
		}
		return errors.New("cannot write")
	}
	w := b.start(b.oneAttempt(), b.add)
	outage := func() {
		rig.Receive(t, open)
		g.server.Kill()
		killed <- struct{}{}
		w.AwaitTrouble("")
		g.server.Start()
		b.Settle(w)
	}
	armed.Store(true)
	b.Publish(entry{ID: "alone"})
	outage()
	w.Stop()

	armed.Store(true)
	good := b.publish(8, 1)
	w = b.start(b.oneAttempt(), b.add)
	outage()
	testenv.Eventually(t, "the pool to reconnect", func() bool { return b.db.PingContext(t.Context()) == nil })
	b.want(append(good, "alone")...)
	b.wantDead("")
}
