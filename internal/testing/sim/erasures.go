package sim

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/erasure"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/memstore"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// erasing is what is known of a key that the operator has begun to erase, which happens once.
type erasing struct {
	stands bool // the operator has been told that it is erased, and has not begun to lift that
	lifted bool
	// The runs that there had been, and the messages that had been acked, when the lift began; and how
	// many messages had been published when it was over.
	runs  int
	acked []*message
	sent  int

	wipes []wipe
}

// wipe is a commit that has removed an entity, with the runs that had made that.
type wipe struct {
	commit
	chain []*run
}

// deskStore is an operator's way to the store. It is slow, so that workers get in between.
type deskStore struct {
	*memstore.Store
	w       *world
	process *loop.Process
}

func (s deskStore) travel(ctx context.Context) error {
	if !host.Sleep(ctx, s.process, s.w.Within(4*s.w.storeLatency)+1) || s.w.swapped {
		return errReset
	}
	return nil
}

func (s deskStore) Claim(ctx context.Context, c *store.Claim) error {
	if err := s.travel(ctx); err != nil {
		return err
	}
	return s.Store.Claim(ctx, c)
}

func (s deskStore) Commit(ctx context.Context, c *store.Commit) error {
	if err := s.travel(ctx); err != nil {
		return err
	}
	err := s.w.watchErased(c, func(c *store.Commit) error { return s.Store.Commit(ctx, c) })
	if s.w.rememberCommit(c, err); err == nil && s.w.Chance(0.1) {
		return errReset
	}
	return err
}

// eraseOne erases a key, as often as it takes, and may lift its tombstone again.
func (w *world) eraseOne(ctx context.Context, d dice, process *loop.Process, conn *natsmodel.Conn) {
	k := w.busyKey(d)
	if k.erasure != nil {
		return
	}
	insist := func(verb string, do func(context.Context, *erasure.Operator) error) {
		for done := false; !done; host.Sleep(ctx, process, w.Within(w.lease/4)+ms) {
			call, cancel := process.Timeout(ctx, 20*time.Second+w.lease)
			operator, err := erasure.NewOperator(call, process, conn, deskStore{w.store, w, process}, consumerName)
			if err == nil {
				err = do(call, operator)
			}
			cancel()
			w.Tracef(process.Name, "tries to %s %s: %v", verb, k.name, err)
			done = err == nil
		}
		w.counts[verb]++
	}
	e := new(erasing)
	insist("erase", func(ctx context.Context, o *erasure.Operator) error {
		k.erasure, k.troubled = e, true
		before := w.ownStream().Last()
		_, err := o.Erase(ctx, k.name)
		if e.stands = err == nil; e.stands {
			w.checkScrubbed(k, before)
		}
		return err
	})
	if d.chance(0.6) {
		return
	}
	e.stands, e.runs = false, len(w.runs)
	e.acked = slices.DeleteFunc(slices.Clone(k.messages), func(m *message) bool { return len(m.copies) == 0 || m.copies[0].ackedAt == 0 })
	insist("lift", func(ctx context.Context, o *erasure.Operator) error {
		err := o.Lift(ctx, k.name)
		if errors.Is(err, erasure.ErrNotErased) && w.liftRecorded(k) { // an earlier try has done it
			return nil
		}
		return err
	})
	e.lifted, e.sent = true, w.sent
}

// liftRecorded reports whether a key's last erasure is a lift.
func (w *world) liftRecorded(k *key) (lifted bool) {
	for _, m := range w.ownStream().Messages(1) {
		if m.Subject == own.Erasure(k.name) {
			var e ownmsg.Erasure
			_ = json.Unmarshal(m.Data, &e)
			lifted = e.Lifted
		}
	}
	return lifted
}

// checkScrubbed checks that the own stream has nothing of an erased key, up to a sequence.
func (w *world) checkScrubbed(k *key, until uint64) {
	for _, m := range w.ownStream().Messages(1) {
		kind, l, _ := ownmsg.ParseInbox(m.Subject, m.Data)
		if m.Subject == own.Dead() {
			l, _ = ownmsg.DecodeLetter(m.Data)
		}
		if m.Sequence <= until && kind != ownmsg.Timer && l.Key == k.name {
			w.fail(revived, "%s is erased, and the own stream still has %s", k.name, w.Name(m))
		}
	}
}

// watchErased serves a commit. It notes the entities which that removes, and checks that it
// changes no other entity of an erased key.
func (w *world) watchErased(c *store.Commit, serve func(*store.Commit) error) error {
	for i := 0; w.erases && i < len(c.Groups); i++ {
		g := &c.Groups[i]
		k := w.keyNamed(g.Key)
		if k == nil || k.erasure == nil || g.Entity == nil {
			continue
		}
		before, chain := w.stored(k), w.chain(k)
		defer func() {
			switch after := w.stored(k); {
			case after.Equal(&before):
			case envelope.IsTombstone(g.Entity.Body):
				k.erasure.wipes = append(k.erasure.wipes, wipe{commit{key: g.Key, token: g.Tokens[0]}, chain})
			case k.erasure.stands && !w.showLoss(w.marks):
				w.fail(revived, "%s is erased, and a handler has changed its entity", k.name)
			}
		}()
	}
	return serve(c)
}

// everHad returns the runs that have made a key's entity, and those that it had before it was erased.
func (w *world) everHad(k *key) []*run {
	runs := w.chain(k)
	for i := 0; k.erasure != nil && i < len(k.erasure.wipes); i++ {
		if wiped := &k.erasure.wipes[i]; w.kept(&wiped.commit) || w.rollbacks == 0 {
			runs = append(runs, wiped.chain...)
		}
	}
	return runs
}

// mayBeErased reports whether a message may have been dropped, or removed with its entity.
func (w *world) mayBeErased(m *message) bool {
	e := m.key.erasure
	return e != nil && slices.ContainsFunc(m.key.messages, func(other *message) bool {
		early := func(c sourceCopy) bool { return c.place <= e.sent || w.replayed && w.repeatedByNATS(c.Stored) }
		return (other.fact == m.fact || other.id == m.id) && (!e.lifted || slices.ContainsFunc(other.copies, early))
	})
}

// checkErasures checks that an erased key has a tombstone, and that a lift has brought nothing back.
func (w *world) checkErasures() {
	for _, k := range w.keys {
		e := k.erasure
		if e == nil {
			continue
		}
		if body := w.stored(k); body.Erased() == e.lifted {
			w.fail(revived, "%s has a tombstone: %v, and that has been lifted: %v", k.name, body.Erased(), e.lifted)
		}
		for _, r := range w.chain(k) {
			again := !r.timer && !r.redriven && len(r.message.copies) == 1 && slices.Contains(e.acked, r.message) && w.retention == longRetention
			if int(r.number) <= e.runs || again && w.setBack == nil && !r.message.mayOutlastErasure() {
				w.fail(revived, "%v is from before the lift, and is in the entity of %s", r, k.name)
			}
		}
	}
}
