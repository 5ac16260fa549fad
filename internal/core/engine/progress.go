package engine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/scheduler"
)

// errLapsed leaves it to the next session to judge whether it is safe to go on.
var errLapsed = fmt.Errorf("%w: this worker has been cut off for longer than tokens are kept", errRestart)

// progress records in the store how far the durable consumers have come, and knows what is settled.
type progress struct {
	*env
	anchors   [2]*durable.Feed // the consumer's own durable consumers, by scheduler.Feed
	share     *share           // which is read in their place, or nil
	retention time.Duration    // of tokens

	latest atomic.Pointer[recorded]
}

// recorded is the store's progress as of a local time.
type recorded struct {
	registry.Progress
	at      time.Time
	counted uint64 // this worker's postponed messages up to here have been looked at
}

// settled reports whether a message needs only an ack, whether or not its token is still there.
func (p *progress) settled(feed scheduler.Feed, message durable.Position) bool {
	return p.latest.Load().Tracks()[feed].Contains(message)
}

// settledInPart is settled for what only the message's partition is known to have.
func (p *progress) settledInPart(feed scheduler.Feed, a *arrival) bool {
	track := p.latest.Load().Tracks()[feed]
	return track.Parts != nil && track.SettledInPart(durable.Position{Sequence: a.Sequence, Stored: a.meta.Stored}, a.meta.Subject, a.Group, p.share.of(feed))
}

// tokenLife is for how long the store keeps a token. A lapse is counted from the last report, and
// with some slack, so a token that was committed a lease before that must last as much longer.
func (p *progress) tokenLife() time.Duration { return p.retention + registry.SeenSlack + p.cfg.Lease }

// checkLapse fails if messages that this worker committed, but could not ack, may have
// lost their tokens since.
func (p *progress) checkLapse() error {
	if p.Host.Now().Sub(p.latest.Load().at) > p.retention+registry.SeenSlack {
		return errLapsed
	}
	return nil
}

// report adds to the settled range, and records that a worker is running. One that cannot ack
// does not count as running.
func (p *progress) report(ctx context.Context, from *pipeline, always bool) (err error) {
	var (
		source, inbox durable.Sighting
		canAck        bool
	)
	from.do(func(s *scheduler.Scheduler, now time.Time) {
		// An ordered consumer is read again from its ack floor at every handover. While one key
		// holds that floor down, the tokens of what is done above it may expire.
		stuck := now.Add(-p.retention / 100)
		source.Above, inbox.Above = s.AckedAbove(scheduler.Source, stuck), s.AckedAbove(scheduler.Inbox, stuck)
		canAck, source.Postponed = s.CanAck(now), s.Postponed(now, p.latest.Load().counted)
	})
	if err := p.checkLapse(); err != nil || !canAck {
		return err
	}
	if p.share != nil {
		var shares [2]durable.Census
		for feed, sighting := range []durable.Sighting{source, inbox} {
			if shares[feed], err = p.share.feeds[feed].OwnCensus(ctx, p.latest.Load().Tracks()[feed], sighting); err != nil {
				return err
			}
		}
		return p.update(ctx, source, true, shares)
	}
	source.FirstUnacked = func() (seq uint64) {
		from.do(func(s *scheduler.Scheduler, _ time.Time) { seq = s.FirstUnacked() })
		return seq
	}
	floor := p.anchors[scheduler.Source].Latest().AckFloor.Stream
	removed := slices.ContainsFunc(source.Postponed, func(seq uint64) bool { return seq <= floor })
	return p.update(ctx, source, always || removed || source.Above != nil, noShares)
}

// takeStock is the report of a worker that is not running yet. It takes in all shares.
func (p *progress) takeStock(ctx context.Context) (err error) {
	var shares [2]durable.Census
	for feed, anchor := range p.anchors {
		if shares[feed], err = anchor.Census(ctx); err != nil {
			return err
		}
	}
	return p.update(ctx, durable.Sighting{First: true}, true, shares)
}

// noShares is what a worker that reads the whole consumer has to report of them.
var noShares [2]durable.Census

// update observes both durable consumers, and some of their shares. Unless always, it leaves that
// to another worker that has just done so.
func (p *progress) update(ctx context.Context, sighting durable.Sighting, always bool, shares [2]durable.Census) (err error) {
	var lost uint64
	next := &recorded{at: p.Host.Now()}
	next.Progress, err = p.registry.UpdateProgress(ctx, func(stored *registry.Progress, now time.Time) (err error) {
		lost, next.counted = 0, 0
		if dropped := stored.DropOtherIndex(p.cfg.Index); !dropped && !always && now.Sub(stored.Seen) < 500*time.Millisecond && stored.Rewind+stored.Inbox.Rewind == 0 {
			return registry.ErrKeep
		}
		if sighting.First && stored.Rewind == p.anchors[scheduler.Source].Rewound && stored.Inbox.Rewind == p.anchors[scheduler.Inbox].Rewound {
			stored.Rewind, stored.Inbox.Rewind = 0, 0
		}
		var (
			views   [2]durable.View
			removed [2]uint64
		)
		for feed, track := range stored.Tracks() {
			if views[feed], removed[feed], err = p.anchors[feed].LookAfter(ctx, track, shares[feed]); err != nil {
				return err
			}
			if !sighting.First && durable.IsAnchor(views[feed].Durable) != (p.share != nil) {
				return fmt.Errorf("%w: workers with another Config.Partitions have had the consumer", errRestart)
			}
		}
		if stored.Overacked(views[scheduler.Source], sighting) {
			p.cfg.Logger.Warn("somebody else has acked on the durable consumer, which is rewound", "sequence", stored.Rewind)
			return nil
		}
		more, err := p.registry.Observe(stored, now, registry.Report{Source: views[scheduler.Source], Inbox: views[scheduler.Inbox], Sighting: sighting, Retention: p.retention})
		if lost = removed[scheduler.Source] + more; err == nil {
			next.counted = stored.Last.Floor
		}
		return err
	})
	if err != nil {
		return err
	}
	p.logLost(lost)
	p.latest.Store(next)
	return nil
}

func (e *env) logLost(n uint64) {
	if n > 0 {
		e.cfg.Logger.Error("the stream has lost messages before they were handled, to its limits, a purge, a deletion or a crash", "stream", e.cfg.Source.Stream, "lost", n)
	}
}
