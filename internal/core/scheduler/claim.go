package scheduler

import (
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

// Claim is the first step: it leases the tokens and entities of whatever is waiting, in one
// call. The driver completes the call, makes it, and begins each turn on its entity.
type Claim struct {
	store.Claim
	Turns []*Turn // one for each of Groups

	tokens []store.ClaimToken // of all groups
	seen   map[store.TokenID]int
}

// CanClaim reports whether NextClaim has work.
func (s *Scheduler) CanClaim() bool {
	switch {
	case s.stopping || s.claiming || s.givesUp():
		return false
	case s.lanes.suspects.len() > 0: // nothing else starts until the suspects have had their turns
		return len(s.leased) == 0
	}
	return s.lanes.ready.len() > 0 && s.load.claimable() > 0 && (!s.alone || len(s.leased) == 0)
}

// NextClaim fills in c, whose memory it uses again, and reports whether there is anything to
// claim. The driver must then call Claimed or ClaimFailed.
func (s *Scheduler) NextClaim(c *Claim) bool {
	if !s.CanClaim() {
		return false
	}
	if c.seen == nil {
		c.seen, c.tokens = map[store.TokenID]int{}, make([]store.ClaimToken, 0, store.MaxBatch)
	}
	c.tokens = c.tokens[:0]
	s.claiming, s.alone = true, s.lanes.suspects.len() > 0
	if c.Alone = s.alone; s.alone {
		c.add(s.cfg.NewTurn(), s.lanes.suspects.pop(), 1)
		return true
	}
	for n := s.load.claimable(); n > 0 && s.lanes.ready.len() > 0 && len(c.tokens) < store.MaxBatch; n-- {
		ln := s.lanes.ready.pop()
		c.add(s.cfg.NewTurn(), ln, min(ln.window, store.MaxBatch-len(c.tokens)))
	}
	return true
}

func (c *Claim) add(t *Turn, ln *lane, n int) {
	first := len(c.tokens)
	t.fill(ln, n, c.seen)
	t.alone = c.Alone
	for i := range t.items {
		job := &t.items[i].Job
		c.tokens = append(c.tokens, store.ClaimToken{ID: job.Token, Stamp: int64(job.Meta.Stamp), Fingerprint: job.Fingerprint})
	}
	c.Turns = append(c.Turns, t)
	c.Groups = append(c.Groups, store.ClaimGroup{Key: ln.key, Tokens: c.tokens[first:len(c.tokens):len(c.tokens)]})
}

// Tokens returns the tokens of all groups.
func (c *Claim) Tokens() []store.ClaimToken { return c.tokens }

// FoundRedelivery reports whether the store has found a redelivery to be finished, or a repeat that
// a caller waits for. The worker that committed it may have died just after that.
func (c *Claim) FoundRedelivery() bool {
	for i, t := range c.Turns {
		for n, token := range c.Groups[i].Tokens {
			if !c.Groups[i].Busy && token.Answer == store.Finished && (t.items[n].Again || t.items[n].called()) {
				return true
			}
		}
	}
	return false
}

// Rivals returns the tokens that have answered Mismatch to the turn's messages.
func (t *Turn) Rivals() (rivals []*store.ClaimToken) {
	for i := range t.items {
		if it := &t.items[i]; it.leased && it.rival != nil {
			rivals = append(rivals, it.rival)
		}
	}
	return rivals
}

func (c *Claim) reset() {
	clear(c.Turns)
	clear(c.Groups)
	c.Turns, c.Groups = c.Turns[:0], c.Groups[:0]
}

// ClaimFailed says that the driver has given up on a claim.
func (s *Scheduler) ClaimFailed(now time.Time, c *Claim) {
	defer c.reset()
	s.claiming = false
	for _, t := range c.Turns {
		s.end(now, t)
	}
}

// Claimed acts on the store's answers to a claim whose last try was made at began.
func (s *Scheduler) Claimed(now, began time.Time, c *Claim) {
	defer c.reset()
	s.claiming = false
	largest := -1
	for i, t := range c.Turns {
		if !s.readAnswers(now, t, &c.Groups[i]) {
			s.end(now, t)
			continue
		}
		t.fence, t.leasedUntil, t.loaded = c.Fence, began.Add(s.cfg.Lease), len(c.Groups[i].Entity.Body)
		t.index, s.leased = len(s.leased), append(s.leased, t)
		t.lane.busyWait = 0
		s.load.loaded, largest = s.load.loaded+t.loaded, max(largest, t.loaded)
		s.runnable.push(t)
	}
	if largest >= 0 {
		s.load.noteEntities(largest)
	}
}

// readAnswers reports whether the turn holds a lease.
func (s *Scheduler) readAnswers(now time.Time, t *Turn, g *store.ClaimGroup) (leased bool) {
	if g.Busy { // hold the messages and ask again; the other worker may yet die
		t.rest = busy
		return false
	}
	t.playable = len(t.items)
	keepsOrder := s.cfg.Policy.keepsOrder()
	for i := range t.items {
		it, answer := &t.items[i], &g.Tokens[i]
		it.suspect = false
		switch answer.Answer {
		case store.Yours:
			it.leased, it.id, it.Claimed, leased = true, answer.ID, answer.Token, true
			it.result = handling.Release(it.Claimed, handling.Released)
			it.suspect = it.Claimed.Strikes >= handling.MaxStrikes && !t.alone
			it.failed = it.failed || it.Claimed.Attempts > 0
		case store.Finished:
			if s.cfg.Rules.Duplicate(&it.Job) {
				it.Meta.Stamp, it.result.Token = idgen.ID(answer.Token.Stamp), answer.Token
				s.ackItem(it, handling.Duplicate, nil)
			} else { // it comes round again, to let go of the key that its letter blocks
				t.playable = min(t.playable, i)
			}
		case store.Mismatch: // it comes round again under its position
			it.rival = new(*answer)
			s.cfg.Rules.Mismatch(&it.Job)
			if keepsOrder {
				t.playable = min(t.playable, i)
			}
		case store.Later: // it failed a moment ago, in this or another copy
			if !keepsOrder {
				s.nakItem(now, it, max(answer.Wait, maxBusyWait))
			} else if i < t.playable {
				t.playable, t.rest, t.wait = i, retrying, max(answer.Wait, time.Millisecond)
			}
		}
	}
	return leased
}
