package scheduler

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/gate"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/text"
)

// This file is who may run now, by the rules of package gate. A message comes to the gate once it
// is claimed, so a duplicate never does. If its group has a rate, its turn is parked while the
// driver asks for slots. If it may not run soon, it is released, and its lane waits to be invited.

// group is what waits for one gate.Group, and what is known of its service.
type group struct {
	gate.Group

	parked     []*Turn // that have no slot yet
	asking     bool    // it is in groups.asks, or the driver is at it
	waiting    []*lane
	invited    int       // lanes that are on their way back to the gate
	inviteAt   time.Time // before which the rate has no slot to spare
	backAt     time.Time // when the last message that was given back is due
	oldestBack uint64    // the lowest sequence among those

	tally  gate.Tally
	open   bool       // its breaker is
	probe  bool       // one message may try all the same
	probes int        // so far
	news   *gate.News // that other workers have yet to be told
}

type groups struct {
	byName   map[string]*group
	all      []*group
	asks     fifo[*group]
	inviteAt time.Time // the earliest, or zero
}

func (gs *groups) of(name string) *group {
	g := gs.byName[name]
	if g == nil {
		g = &group{Group: gate.Group{Name: name}}
		gs.byName[name], gs.all = g, append(gs.all, g)
	}
	return g
}

func (g *group) holdsBack() bool {
	return g.asking || len(g.waiting)+g.invited > 0 || g.oldestBack != 0
}

// maxTallies is for how many groups a worker remembers failures.
const maxTallies = 10_000

// prune forgets the groups that have nothing waiting, and no trouble.
//
// Timers go on waiting for messages that were given back for a grace after those are due. Whichever worker
// gets one needs that long to report it.
func (gs *groups) prune(now time.Time, grace time.Duration) {
	tooMany := len(gs.all) > maxTallies
	gs.all = slices.DeleteFunc(gs.all, func(g *group) bool {
		if now.Sub(g.backAt) > grace {
			g.oldestBack = 0
		}
		idle := !g.holdsBack() && (g.tally == 0 || tooMany) && !g.open && g.news == nil
		if idle {
			delete(gs.byName, g.Name)
		}
		return idle
	})
}

// passage is what the gate does with a turn.
type passage uint8

const (
	passes passage = iota
	parks
	turnsBack
)

// pass brings a turn's Current message to the gate.
func (s *Scheduler) pass(now time.Time, t *Turn) passage {
	job := &t.Current().Job
	rated := job.Gate.Rate.N > 0
	if !rated && (len(s.groups.all) == 0 || s.groups.byName[job.Gate.Name] == nil) || !job.Gated() {
		return passes
	}
	g := s.groups.of(job.Gate.Name)
	g.Rate = job.Gate.Rate
	if g.open && !t.probe && g.probe && t.played == 0 {
		g.probe, t.probe = false, true
	}
	switch {
	case g.open && !t.probe:
	case !rated, !t.slot.IsZero() && now.Sub(t.slot) <= g.Rate.Slack():
		t.slot = time.Time{}
		s.arrived(now, t.lane)
		return passes
	case t.played > 0: // what it has done so far must not wait
		return turnsBack
	case len(g.waiting) == 0 || t.lane.invitedBy == g || t.probe || !t.slot.IsZero():
		g.parked, t.slot = append(g.parked, t), time.Time{}
		s.load.active--
		if !g.asking {
			g.asking = true
			s.groups.asks.push(g)
		}
		s.arrived(now, t.lane)
		return parks
	}
	t.rest, t.keepsPlace = throttled, t.lane.invitedBy == g
	return turnsBack
}

// arrived ends a lane's invitation, if it has one.
func (s *Scheduler) arrived(now time.Time, ln *lane) {
	if g := ln.invitedBy; g != nil {
		ln.invitedBy = nil
		g.invited--
		s.invite(now, g)
	}
}

// throttle has an active lane wait for the group of its first message.
func (s *Scheduler) throttle(now time.Time, ln *lane, first bool) {
	g := s.groups.of(ln.queue[0].Gate.Name)
	g.Rate = ln.queue[0].Gate.Rate
	if g.Name != "" && !first && s.cfg.Policy.sharesKeys() && s.load.crowded() && len(g.waiting) >= 16 {
		// Other groups need the room. It comes again about when it would have had its turn.
		pace := spillPace
		if g.Rate.N > 0 {
			pace = g.Rate.Interval()
		}
		soonest := now.Add(max(time.Duration(len(g.waiting))*pace/2, s.cfg.Lease))
		g.backAt = slices.MaxFunc([]time.Time{g.backAt, soonest}, time.Time.Compare).Add(time.Duration(len(ln.queue)) * pace / 2)
		if d := ln.queue[0]; d.Feed == Source {
			g.oldestBack = min(cmp.Or(g.oldestBack, d.Sequence), d.Sequence)
		}
		s.giveBack(now, ln, min(g.backAt.Sub(now), time.Hour))
		return
	}
	s.rest(ln, throttled, time.Time{})
	if first {
		g.waiting = slices.Insert(g.waiting, 0, ln)
	} else {
		g.waiting = append(g.waiting, ln)
	}
	s.invite(now, g)
}

// invite wakes as many of a group's lanes as can run soon, once the last ones have come.
func (s *Scheduler) invite(now time.Time, g *group) {
	n := len(g.waiting)
	switch {
	case n == 0 || g.invited > 0 || g.asking || g.open && !g.probe:
		return
	case g.Rate.N > 0 && now.Before(g.inviteAt):
		s.groups.inviteAt = earliest(s.groups.inviteAt, g.inviteAt)
		return
	case g.open: // the oldest may be what is wrong, so every other probe is the newest
		if n, g.probes = 1, g.probes+1; g.probes%2 == 0 {
			last := len(g.waiting) - 1
			g.waiting[0], g.waiting[last] = g.waiting[last], g.waiting[0]
		}
	case g.Rate.N > 0:
		n = min(n, 1+int(gate.Ahead/2/g.Rate.Interval()))
	}
	invited := g.waiting[:n]
	g.waiting = g.waiting[n:]
	for _, ln := range invited {
		if s.wake(ln); ln.rest == notResting { // otherwise it may be long in coming
			ln.invitedBy, g.invited = g, g.invited+1
		}
	}
}

func (s *Scheduler) inviteAll(now time.Time) {
	s.groups.inviteAt = time.Time{}
	for _, g := range s.groups.all {
		s.invite(now, g)
	}
}

// Ask is a request for slots of a group's rate.
type Ask struct {
	gate.Group
	Wanted int
}

// CanAsk reports whether NextAsk has work.
func (s *Scheduler) CanAsk() bool { return s.groups.asks.len() > 0 }

// NextAsk returns a request that the driver must answer with Granted.
func (s *Scheduler) NextAsk() Ask {
	g := s.groups.asks.pop()
	return Ask{g.Group, len(g.parked)}
}

// Granted gives an Ask so many slots from first on, which may be none. chance is a random number.
func (s *Scheduler) Granted(now time.Time, ask Ask, first time.Time, granted int, chance uint64) {
	g := s.groups.of(ask.Name)
	turns := g.parked[:ask.Wanted]
	g.parked = g.parked[ask.Wanted:]
	for _, t := range turns[:granted] {
		t.slot, first = first, first.Add(ask.Rate.Interval())
		s.lanes.sleep(t.lane, t, t.slot)
	}
	for _, t := range slices.Backward(turns[granted:]) {
		s.load.active++
		g.probe = g.probe || t.probe
		t.rest, t.keepsPlace = throttled, true
		s.release(t)
	}
	// Workers that ask for the same slot must not always do so in the same order.
	g.inviteAt = first.Add(-gate.Ahead/2 - time.Duration(chance%uint64(gate.Ahead/4)))
	if g.asking = len(g.parked) > 0; g.asking {
		s.groups.asks.push(g)
	}
	s.invite(now, g)
}

// Failed says that a turn's running handler has failed. It reports whether its group's breaker is open,
// in which case the failure is to count no attempt.
func (s *Scheduler) Failed(now time.Time, t *Turn, err error) (open bool) {
	it := t.Current()
	down, said := errors.AsType[*handling.DownError](err)
	if !said && !s.cfg.Breaker { // the handler would have said so if the service were down
		s.succeeded(now, t)
		return false
	}
	g := s.groups.of(it.Gate.Name)
	if !said && !g.open && (it.Claimed.Attempts > 0 || !g.tally.Add(true)) {
		return false
	}
	news := gate.News{Group: g.Name, Error: cmp.Or(text.Clip(err.Error(), 300), "an error without a message")}
	if said {
		news.For = down.For
	}
	if g.news != nil {
		news.For = max(news.For, g.news.For)
	}
	g.open, g.probe, g.tally, g.news, t.rest = true, false, 0, &news, throttled
	return true
}

// succeeded says that a turn's service is up, which closes the breaker if the turn was its probe.
func (s *Scheduler) succeeded(now time.Time, t *Turn) {
	g := s.groups.byName[t.Current().Gate.Name]
	if g == nil {
		return
	}
	if g.tally.Add(false); t.probe && g.open {
		g.open, g.probe, g.news = false, false, &gate.News{Group: g.Name, Recovered: true}
		s.invite(now, g)
	}
}

// News returns what other workers should know of the breakers. The driver answers with Shared.
func (s *Scheduler) News() (news []gate.News) {
	for _, g := range s.groups.all {
		if g.news != nil {
			news = append(news, *g.news)
		} else if g.open && !g.probe && len(g.waiting) > 0 {
			news = append(news, gate.News{Group: g.Name, Waiting: true})
		}
	}
	return news
}

// Shared says which breakers are open now that the news has been told, and which this worker may probe.
func (s *Scheduler) Shared(now time.Time, told []gate.News, open gate.Breakers, probes []string) {
	for _, b := range open {
		s.groups.of(b.Group)
	}
	for _, g := range s.groups.all {
		if g.news == nil || slices.Contains(told, *g.news) {
			g.open, g.news = open.Index(g.Name) >= 0, nil
			g.probe = g.open && (g.probe || slices.Contains(probes, g.Name))
		}
	}
	s.inviteAll(now)
}
