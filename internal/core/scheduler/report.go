package scheduler

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/text"
)

// This file is what a scheduler says of itself. None of it changes what the scheduler does.

// maxSample is how many keys of one kind a heartbeat names.
const maxSample = 20

// Describe fills in a heartbeat.
func (s *Scheduler) Describe(now time.Time, w *registry.Worker) {
	w.InFlight, w.Full, w.OldestAtWork = len(s.lanes.deliveries), s.Full() || s.intake.has(OutboxFull), s.OldestAtWork(now)
	s.describeHandlers(now, w)
	var (
		retryingKeys, blockedKeys []string
		losing                    *Delivery
	)
	for _, d := range s.lanes.deliveries {
		ln := d.lane
		if ln.wasted >= manyWasted && (losing == nil || cmp.Or(d.arrived.Compare(losing.arrived), cmp.Compare(d.Sequence, losing.Sequence)) < 0) {
			losing = d
		}
		if len(ln.queue) == 0 || ln.queue[0] != d {
			continue
		}
		if n := len(ln.queue) + ln.spilledCount(); n >= longQueue && cmp.Or(n-w.LongestQueue, strings.Compare(w.LongestKey, d.Meta.Key)) > 0 {
			w.LongestQueue, w.LongestKey = n, d.Meta.Key
		}
		if ln.rest == throttled {
			w.Throttled += len(ln.queue)
		}
		if !ln.heldBack() {
			continue
		}
		w.HeldBack += len(ln.queue)
		switch ln.rest {
		case retrying:
			w.Retrying, w.BehindRetries = w.Retrying+1, w.BehindRetries+len(ln.queue)+ln.spilledCount()-1
			retryingKeys = append(retryingKeys, d.Meta.Key)
		case blocked:
			blockedKeys = append(blockedKeys, d.Meta.Key)
		}
	}
	w.RetryingKeys, w.BlockedKeys = sample(retryingKeys), sample(blockedKeys)
	if losing != nil {
		w.Losing = new(registry.NewHandler(&losing.Meta, now.Sub(losing.arrived)))
	}
}

const (
	// longQueue is the fewest messages for which a heartbeat names their key.
	longQueue = 10
	// manyWasted is the fewest turns in a row for which it names a message. A pause of the worker wastes one.
	manyWasted = 3
)

func (s *Scheduler) describeHandlers(now time.Time, w *registry.Worker) {
	stuck := s.stuck(now)
	w.StuckCount, w.Jammed = len(stuck), s.handlers.jammed
	for _, t := range stuck[:min(len(stuck), maxSample)] {
		w.Stuck = append(w.Stuck, registry.NewHandler(&t.Current().Meta, now.Sub(t.started)))
	}
	// A handler with a timeout may take its time, and a rate or a breaker is no standstill.
	excused := slices.ContainsFunc(s.groups.all, (*group).holdsBack) || slices.ContainsFunc(s.leased, func(t *Turn) bool { return !t.started.IsZero() && !t.deadline.IsZero() })
	if since := s.intake.idleSince; !since.IsZero() && !excused && now.Sub(since) >= StuckAfter*s.cfg.Lease {
		w.IdleFor = now.Sub(since)
	}
}

func sample(keys []string) []string {
	slices.Sort(keys)
	keys = keys[:min(len(keys), maxSample)]
	for i, key := range keys {
		keys[i] = text.Clip(key, 256)
	}
	return keys
}

// Full reports whether the worker holds all the messages that it may.
func (s *Scheduler) Full() bool { return s.load.full() }

// Busy reports whether some lane is queued or in a turn.
func (s *Scheduler) Busy() bool { return s.load.active > 0 }

// SetStuckKeys names the keys whose timers every worker holds back, since their handlers are stuck.
func (s *Scheduler) SetStuckKeys(keys []string) { s.stuckKeys = keys }

// OldestAtWork returns the lowest sequence of the source that has been held for half a lease, and
// that neither has failed nor waits behind a message that has. It is zero if there is none. The
// messages of a stuck key do not count, nor those of a worker that can do nothing about them.
func (s *Scheduler) OldestAtWork(now time.Time) (oldest uint64) {
	if s.Unable(now) {
		return 0
	}
	troubled := map[*lane]bool{}
	for _, key := range s.stuckKeys {
		troubled[s.lanes.byKey[key]] = true
	}
	for _, d := range s.lanes.deliveries {
		if d.failed || d.lane.heldBack() {
			troubled[d.lane] = true
		}
	}
	for _, d := range s.lanes.deliveries {
		if d.Feed == Source && !troubled[d.lane] && now.Sub(d.arrived) >= s.cfg.Lease/2 {
			oldest = min(cmp.Or(oldest, d.Sequence), d.Sequence)
		}
	}
	for _, g := range s.groups.all {
		if g.oldestBack != 0 {
			oldest = min(cmp.Or(oldest, g.oldestBack), g.oldestBack)
		}
	}
	for _, ln := range s.lanes.spilled {
		// In a replay, newer messages may have taken the room for them, and wait for this answer.
		if ln.spilledCount() > 0 && !troubled[ln] && (s.replay.until == 0 || !s.load.full()) {
			oldest = min(cmp.Or(oldest, math.MaxUint64), ln.spill.sequences[0])
		}
	}
	return oldest
}

// AckedAbove returns the sequences between and after a feed's messages that are not acked, if the
// policy knows them to be acked, and one of the others arrived before stuck.
func (s *Scheduler) AckedAbove(feed Feed, stuck time.Time) (ranges []durable.Range) {
	if !s.cfg.Policy.holdsAllUnacked(feed) {
		return nil
	}
	var (
		unacked []uint64
		old     bool
	)
	if feed == Inbox {
		for seq, arrived := range s.intake.inbox {
			unacked, old = append(unacked, seq), old || arrived.Before(stuck)
		}
	} else {
		for _, d := range s.lanes.deliveries {
			if d.Feed == Source {
				unacked, old = append(unacked, d.Sequence), old || d.arrived.Before(stuck)
			}
		}
		for _, ln := range s.lanes.spilled {
			unacked = append(unacked, ln.spill.sequences...)
		}
	}
	if !old {
		return nil
	}
	slices.Sort(unacked)
	for i, seq := range unacked {
		next := s.intake.newest[feed] + 1
		if i+1 < len(unacked) {
			next = unacked[i+1]
		}
		if next > seq+1 {
			ranges = append(ranges, durable.Range{First: seq + 1, Last: next - 1})
		}
	}
	return ranges
}

// Postponed returns the sequences above counted that were given back with a delay, and will not be
// due before the server has been asked about them. One that the ack floor has passed was removed
// from its stream. The others are forgotten.
func (s *Scheduler) Postponed(now time.Time, counted uint64) []uint64 {
	soon := now.Add(AckWindow)
	maps.DeleteFunc(s.postponed, func(seq uint64, due time.Time) bool { return seq <= counted || due.Before(soon) })
	return slices.Sorted(maps.Keys(s.postponed))
}
