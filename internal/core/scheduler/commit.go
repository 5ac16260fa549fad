package scheduler

import (
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	commitBytes    = 4 << 20  // in one call, unless one turn has more
	maxQueuedBytes = 16 << 20 // waiting for a call, beyond which handlers wait too
)

// commitQueue is the turns that wait for a commit.
type commitQueue struct {
	fifo[*Turn]
	bytes int
}

func (q *commitQueue) full() bool { return q.bytes > maxQueuedBytes }

// Commit is the third step: it stores every turn that has been played, in one call. The driver
// calls Describe, completes the call, and repeats it until it has the store's verdicts.
type Commit struct {
	store.Commit
	Turns []*Turn // one for each of Groups

	tokens []store.CommitToken // of all groups
	inTx   bool
}

// CanCommit reports whether NextCommit has work.
func (s *Scheduler) CanCommit() bool { return s.finished.len() > 0 && !s.abandoned }

// NextCommit gives c, whose memory it uses again, as many turns as fit in one call. It reports
// whether there are any.
func (s *Scheduler) NextCommit(c *Commit) bool {
	clear(c.Turns)
	c.Turns = c.Turns[:0]
	for tokens, bytes := 0, 0; s.CanCommit(); {
		t := s.finished.peek()
		tokens, bytes = tokens+len(t.items), bytes+t.size
		if len(c.Turns) > 0 && (tokens > store.MaxBatch || bytes > commitBytes) {
			break
		}
		c.Turns = append(c.Turns, s.finished.pop())
		s.finished.bytes -= t.size
	}
	return len(c.Turns) > 0
}

// Describe fills in the groups. It touches only the commit's own turns, so the driver can call it
// beside other calls of the scheduler.
func (c *Commit) Describe() {
	clear(c.Groups)
	c.Groups, c.tokens = c.Groups[:0], c.tokens[:0]
	for _, t := range c.Turns {
		first := len(c.tokens)
		for i := range t.items {
			if it := &t.items[i]; it.leased {
				c.tokens = append(c.tokens, store.CommitToken{ID: it.id, Token: it.result.Token, Wait: it.result.Wait})
			}
		}
		c.Groups = append(c.Groups, store.CommitGroup{Key: t.lane.key, Fence: t.fence, Tokens: c.tokens[first:len(c.tokens):len(c.tokens)]})
		t.Effects(&c.Groups[len(c.Groups)-1])
	}
}

// Retries reports whether a turn has a message that has failed before.
func (t *Turn) Retries() bool {
	return slices.ContainsFunc(t.items, func(it Item) bool { return it.failed })
}

// Cut takes back what a turn has done from an addition's message on, since the rows cannot be
// committed. That message becomes its Current, and is released like the later ones.
func (s *Scheduler) Cut(t *Turn, a *handling.Addition) {
	t.Rewind(a)
	t.current = slices.IndexFunc(t.items, func(it Item) bool { return &it.Job == a.Job })
	for i := t.current; i < len(t.items); i++ {
		if it := &t.items[i]; it.leased {
			it.result = handling.Release(it.Claimed, handling.Released)
		}
	}
	t.window = t.current + 1
}

// Refused gives the Current message of a turn that has been Cut another result.
func (s *Scheduler) Refused(t *Turn, result handling.Result) { t.Current().result = result }

// Messages returns how many tokens the commit has.
func (c *Commit) Messages() int { return len(c.tokens) }

// Committed acts on the store's verdicts. Only now does JetStream hear anything.
func (s *Scheduler) Committed(now time.Time, c *Commit) {
	if c.inTx {
		s.handlers.running--
	}
	s.gate.waiting, s.actions.Outcomes = slices.Grow(s.gate.waiting, c.Messages()), slices.Grow(s.actions.Outcomes, c.Messages())
	var took time.Duration
	for i, t := range c.Turns {
		switch g := &c.Groups[i]; {
		case !g.Committed: // its effects are dropped, and its messages are claimed again, to learn their fate
			s.actions.Forgive = append(s.actions.Forgive, t.leases())
		case t.OutboxSize() > 0 && s.cfg.Policy.awaitsEmits():
			s.Unpublished([]string{t.lane.key})
			fallthrough
		default:
			s.answerAll(now, t)
			t.spent = t.uneventful()
		}
		t.countWaste(now, c.Groups[i].Committed)
		s.unlease(t)
		s.end(now, t)
		took += t.took
	}
	s.load.noteTurns(took / time.Duration(len(c.Turns)))
}

// answerAll acks the finished messages of a committed turn, and sees to those that it released.
func (s *Scheduler) answerAll(now time.Time, t *Turn) {
	for i := range t.items {
		it := &t.items[i]
		switch r := &it.result; {
		case !it.leased:
		case r.Final():
			s.ackItem(it, r.Outcome, r.Err)
		case r.Outcome == handling.Blocked:
			t.rest = blocked
		case r.Wait > 0:
			it.failed = true
			s.actions.Outcomes = append(s.actions.Outcomes, Outcome{Meta: new(it.Meta), Outcome: r.Outcome, Cause: r.Err})
			if r.Outcome == handling.Released || s.cfg.Policy.keepsOrder() {
				t.rest, t.wait = retrying, r.Wait
			} else {
				s.nakItem(now, it, r.Wait)
			}
		case r.Outcome == handling.Snoozed: // until its group's breaker closes
			s.actions.Outcomes = append(s.actions.Outcomes, Outcome{Meta: new(it.Meta), Outcome: r.Outcome, Cause: r.Err})
		}
	}
}

func (s *Scheduler) unlease(t *Turn) {
	last := len(s.leased) - 1
	s.leased[t.index] = s.leased[last]
	s.leased[t.index].index, s.leased[last] = t.index, nil
	s.leased = s.leased[:last]
	s.load.loaded -= t.loaded
}
