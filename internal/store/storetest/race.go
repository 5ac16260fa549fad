package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// race runs n functions at once and waits for them.
func (e *env) race(n int, run func(i int) error) {
	e.Helper()
	var wg sync.WaitGroup
	errs, start := make([]error, n), make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			errs[i] = run(i)
		})
	}
	close(start)
	wg.Wait()
	e.must(errors.Join(errs...))
}

// persist repeats a call, as the contract lets a caller do after a deadlock.
func persist(call func() error) (err error) {
	for range 10 {
		if err = call(); err == nil {
			break
		}
	}
	return err
}

// oneWinner has racers claim the same groups, each in an order of its own. Every
// group must go to exactly one of them.
func (e *env) oneWinner(groups int, group func(racer, i int) store.ClaimGroup) {
	e.Helper()
	wins := make([]atomic.Int32, groups)
	e.race(6, func(racer int) error {
		order, c := rand.New(rand.NewPCG(uint64(racer), 0)).Perm(groups), e.newClaim(long)
		for _, i := range order {
			c.Groups = append(c.Groups, group(racer, i))
		}
		err := persist(func() error { return e.b.Claim(e.Context(), c) })
		for at, g := range c.Groups {
			if !g.Busy && g.Tokens[0].Answer == store.Yours {
				wins[order[at]].Add(1)
			}
		}
		return err
	})
	for i := range wins {
		equal(e, fmt.Sprint("winners of group ", i), wins[i].Load(), 1)
	}
}

var raceCases = []testCase{
	{"one claimer gets a token", func(e *env) {
		e.oneWinner(50, func(_, i int) store.ClaimGroup { return e.group("", strconv.Itoa(i)) })
	}},

	{"one claimer gets a key", func(e *env) {
		e.oneWinner(50, func(racer, i int) store.ClaimGroup { return e.group(strconv.Itoa(i), strconv.Itoa(racer)) })
	}},

	{"one claimer takes over", func(e *env) {
		group := func(_, i int) store.ClaimGroup { return e.group([]string{"", strconv.Itoa(i)}[i%2], strconv.Itoa(i)) }
		c := e.newClaim(short)
		for i := range 50 {
			c.Groups = append(c.Groups, group(0, i))
		}
		e.send(c)
		e.pass(short)
		e.oneWinner(50, group)
		for i, g := range c.Groups {
			equal(e, "strikes", e.token(g.Key, strconv.Itoa(i)).Strikes, 1)
		}
	}},

	{"a commit and its repeat at once", func(e *env) {
		var commits []*store.Commit
		for _, key := range names("k", 10) {
			g := effects(e.claim(key, "m"), 0, key)
			twins := []*store.Commit{e.newCommit(g), e.newCommit(g)}
			twins[1].Nonce = twins[0].Nonce
			e.race(2, func(i int) error { return persist(func() error { return e.b.Commit(e.Context(), twins[i]) }) })
			e.check(twins[0].Groups[0].Committed, "the group is not committed")
			equal(e, "answers", twins[1].Groups, twins[0].Groups)
			commits = append(commits, twins[0])
		}
		e.parcelsMatch(commits...)
	}},

	{"a contended counter loses and doubles nothing", func(e *env) {
		ids := names("m", 40)
		var commits atomic.Int32
		e.race(4, func(worker int) error {
			random := rand.New(rand.NewPCG(uint64(worker), 1))
			for _, i := range random.Perm(len(ids)) {
				// Every worker gets every message. First leases lapse at once, so
				// that takeovers race with commits.
				start := time.Now()
				for lease := short; ; lease = min(2*lease, long) {
					finished, committed, err := e.increment(ids[i], lease)
					if committed {
						commits.Add(1)
					}
					if err != nil || time.Since(start) > patience {
						return errors.Join(fmt.Errorf("message %s was not finished", ids[i]), err)
					}
					if finished {
						break
					}
					time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
				}
			}
			return nil
		})
		equal(e, "counter", string(e.entity("counter").Body), strconv.Itoa(len(ids)))
		equal(e, "commits", int(commits.Load()), len(ids))
		equal(e, "outbox entries", e.entries(), len(ids))
	}},
}

// increment tries once to add a message to the counter.
func (e *env) increment(id string, lease time.Duration) (finished, committed bool, err error) {
	claim := e.newClaim(lease, e.group("counter", id))
	if err := persist(func() error { return e.b.Claim(e.Context(), claim) }); err != nil || claim.Groups[0].Busy {
		return false, false, err
	}
	if claim.Groups[0].Tokens[0].Answer == store.Finished {
		return true, false, nil
	}
	n, _ := strconv.Atoi(string(claim.Groups[0].Entity.Body)) // zero at first
	c := e.newCommit(effects(claim, 0, strconv.Itoa(n+1)))
	err = persist(func() error { return e.b.Commit(e.Context(), c) })
	return c.Groups[0].Committed, c.Groups[0].Committed, err
}
