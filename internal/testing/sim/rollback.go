package sim

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/memstore"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// setbacks is what rollbacks have done to a run. What the journal heals needs no excuse. What the
// operator has replayed is void: its emits may be out, and its messages must take effect again.
type setbacks struct {
	commits   []*commit      // that are in the store, if it may go back
	undone    []*commit      // and not void
	belated   []idgen.ID     // void letters that a worker may yet publish
	listed    map[int64]bool // the timers that a worker has found due
	revived   map[int64]bool // the timers that were cancelled, and are back until the store is mended
	rollbacks int
	replayed  bool
	muted     bool // a replay has been

	sightings
}

// commit is a committed group that has finished messages.
type commit struct {
	key     string
	fence   uint64
	token   store.CommitToken // the first that it has finished
	runs    []*run
	letters []idgen.ID
	dead    []*message    // whose letters those are
	at      time.Time     // by the store's clock
	made    time.Duration // by the true one
	forked  bool          // it is undone, and its token has been finished again under the same stamp
}

// rememberCommit is called when the store has answered a commit, perhaps not for the first time.
func (w *world) rememberCommit(c *store.Commit, err error) {
	for i := 0; w.goesBack && err == nil && i < len(c.Groups); i++ {
		g := &c.Groups[i]
		first := slices.IndexFunc(g.Tokens, func(t store.CommitToken) bool { return t.Token.State.Final() })
		if !g.Committed || first < 0 {
			continue
		}
		made := &commit{key: g.Key, fence: g.Fence, token: g.Tokens[first], at: w.clock.now(), made: w.Now()}
		repeat := func(other *commit) bool { return other.fence == g.Fence && other.token.ID == made.token.ID }
		if !w.kept(made) || slices.ContainsFunc(w.commits[max(len(w.commits)-store.MaxBatch, 0):], repeat) {
			continue
		}
		w.undone = slices.DeleteFunc(w.undone, repeat) // its claim was in the backup, and it has been sent again
		for _, lost := range w.undone {
			lost.forked = lost.forked || lost.token.ID == made.token.ID
		}
		entries, _ := outbox.Decode(nil, g.Outbox)
		for _, e := range entries {
			var l ownmsg.Letter
			if e.Subject == own.Dead() && json.Unmarshal(e.Data, &l) == nil {
				made.letters = append(made.letters, l.ID)
				if m := w.messageAt(l.Stored); m != nil && l.Timer == "" {
					made.dead = append(made.dead, m)
				}
			} else if e.Subject == effectSubject && !w.workload.keyed {
				if r, part := w.emitOf(e.Data); part == 0 {
					made.runs = append(made.runs, r)
				}
			}
		}
		if g.Entity != nil {
			body, _ := envelope.Decode(g.Entity.Body)
			var e entity
			e.Data, _, _ = parse(body.Data)
			for r := w.runOf(&e); r != nil && (r.commit == nil || repeat(r.commit) || w.repairedAgain(r)); r = r.previous {
				made.runs = append(made.runs, r)
			}
		}
		for _, r := range made.runs {
			if r.commit = made; r.message != nil && !r.timer && !r.parked && !r.redriven {
				r.message.commit = made
			}
		}
		w.commits = append(w.commits, made)
	}
}

func (w *world) noteListed(timers []store.Timer) {
	for i := 0; w.goesBack && i < len(timers); i++ {
		if w.listed == nil {
			w.listed = map[int64]bool{}
		}
		w.listed[timers[i].ID] = true
	}
}

// kept reports whether the store has a commit.
func (w *world) kept(c *commit) bool {
	t, _ := w.store.Token(context.Background(), consumerName, c.key, c.token.ID)
	return !c.forked && t != nil && t.State == c.token.Token.State && t.Stamp == c.token.Token.Stamp
}

func (w *world) putBack(to memstore.Snapshot, backedUp time.Duration) {
	timers := func() []store.Timer {
		all, _ := w.store.Timers(context.Background(), consumerName, w.clock.now().Add(longRetention), len(w.runs))
		return all
	}
	before := timers()
	w.store.PutBack(to)
	w.expectAlarm(backedUp)
	w.rollbacks, w.crashes = w.rollbacks+1, w.crashes+1 // leases that had been given up are back
	published := false
	w.commits = slices.DeleteFunc(w.commits, func(c *commit) bool {
		if w.kept(c) {
			return false
		}
		for _, r := range c.runs {
			r.rows = 0
		}
		w.Tracef("store", "no longer has the commit of %v and the letters %d", c.runs, c.letters)
		w.undone, published = append(w.undone, c), published || slices.ContainsFunc(c.runs, (*run).published)
		return true
	})
	if w.checkRollbackLimits(); published {
		w.revived = map[int64]bool{}
		for _, t := range timers() {
			w.revived[t.ID] = !w.listed[t.ID] && !slices.Contains(before, t)
		}
	}
}

func (r *run) published() bool {
	return slices.ContainsFunc(r.emits, func(e emit) bool { return e.Message != nil })
}

// unmended reports whether the store lacks a commit that has been neither healed nor replayed,
// and that has shown outside.
func (w *world) unmended() bool {
	w.undone = slices.DeleteFunc(w.undone, func(c *commit) bool {
		if w.kept(c) && (len(c.runs) == 0 || !w.workload.keyed || slices.Contains(w.everHad(w.keyNamed(c.key)), c.runs[0])) {
			w.commits = append(w.commits, c)
			return true
		}
		return false
	})
	return slices.ContainsFunc(w.undone, func(c *commit) bool {
		return slices.ContainsFunc(c.runs, (*run).published) || slices.ContainsFunc(c.letters, func(id idgen.ID) bool { return w.letters[id] != nil })
	})
}

func (w *world) replaying() bool {
	replay, _ := w.registry().Replay(context.Background())
	return replay.Awaited() != 0
}

// awaitsReplay reports whether a replay has yet to handle a message again. That it has an ack does
// not say: a worker that wakes late still acks the commit that is void.
func (w *world) awaitsReplay(m *message) bool {
	return m.void && m.commit != nil && !w.kept(m.commit) && w.replaying()
}

// mend is `onceflow recover`, if the store has gone back and the journal is not seeing to that.
func (w *world) mend(ctx context.Context, process *loop.Process, conn *natsmodel.Conn) {
	if w.rollbacks == 0 {
		return
	}
	stream, err := ownstream.Open(ctx, conn, consumerName)
	if err != nil {
		return
	}
	survey, _ := rollback.Find(ctx, stream, w.store, consumerName)
	loss := survey.Loss()
	if loss == nil {
		return
	}
	if left, _ := w.registry().Unhealed(ctx, loss.Until); left != nil {
		w.note("the journal could not heal the store: %s", left.Describe(5))
		w.checkUnhealed(left)
	} else if w.journal {
		return
	}
	mute := w.workload.keyed && w.diceFor("mute").chance(0.5) // without an entity, a muted run would leave no trace
	if err := w.recover(ctx, process, conn, stream, mute); err != nil {
		w.Tracef("operator", "cannot recover: %v", err)
	}
}

func (w *world) recover(ctx context.Context, process *loop.Process, conn *natsmodel.Conn, stream *ownstream.Stream, mute bool) error {
	rollbacks, began := w.rollbacks, w.Now()
	if err := rollback.StopWorkers(ctx, process, conn, stream, w.store, consumerName); err != nil {
		return err
	}
	survey, err := rollback.Find(ctx, stream, w.store, consumerName)
	loss := survey.Loss()
	if loss == nil {
		return err
	}
	replay, err := survey.PlanReplay(ctx, conn, w.store, loss)
	if err != nil {
		return err
	}
	w.note("the operator has sequences %d to %d replayed, with %d gone, muted: %v; %v", replay.From, replay.Until, replay.Missing(), mute, loss)
	if err := replay.Prepare(ctx, mute); err != nil {
		return err
	}
	if w.rollbacks != rollbacks {
		w.beyondLimit("the store went back during a recovery")
	}
	w.voidUndone(replay, mute)
	w.endSessions(0, began)
	return nil
}

// voidUndone makes the audit expect the undone messages to take effect again.
func (w *world) voidUndone(replay *rollback.Replay, mute bool) {
	w.unmended()
	w.counts["replay"]++
	w.replays++
	w.replayed, w.muted, w.revived, w.progressAt = true, w.muted || mute, nil, w.Now()
	for _, m := range w.messages {
		m.mute = m.mute || mute && slices.ContainsFunc(m.copies, func(c sourceCopy) bool { return c.ackedAt > 0 })
	}
	w.noteRewound()
	for _, c := range w.undone {
		for _, r := range c.runs {
			if r.void = true; !r.timer {
				r.message.void = true
				w.expectAgain(replay, r.message)
			}
		}
		if w.workload.facts && c.key != "" && !handling.IsDelayedKey(c.key) { // an event that is parked has no run
			for _, m := range w.keyNamed(c.key).messages {
				if slices.ContainsFunc(m.copies, func(s sourceCopy) bool { return s.ackedAt >= c.made }) {
					w.expectAgain(replay, m)
				}
			}
		}
		for _, id := range c.letters {
			w.voidLetter(id, slices.ContainsFunc(replay.Letters, func(d ownmsg.Letter) bool { return d.ID == id }))
		}
		for _, m := range c.dead {
			w.expectAgain(replay, m)
		}
	}
	w.undone = nil
}

func (w *world) expectAgain(replay *rollback.Replay, m *message) {
	for i := range m.copies {
		if c := &m.copies[i]; w.source().Get(c.Sequence) != c.Message {
			c.lost = true
		} else if c.Sequence >= replay.From { // otherwise it comes again as a parked event, or a redrive
			c.ackedAt, c.deliveredAt = 0, 0
		}
	}
}

func (w *world) voidLetter(id idgen.ID, deleted bool) {
	l := w.letters[id]
	if l == nil {
		w.belated = append(w.belated, id)
	}
	if l == nil || l.Timer == envelope.RepairTimer {
		return
	}
	if !deleted {
		w.checkVoidLetter(l)
	}
	void := func(other *letter) bool { return other == l }
	w.timerLetters = slices.DeleteFunc(w.timerLetters, void)
	if m := w.messageAt(l.Stored); m != nil && l.Timer == "" {
		m.letters, m.misplaced = slices.DeleteFunc(m.letters, void), slices.DeleteFunc(m.misplaced, void)
	}
}
