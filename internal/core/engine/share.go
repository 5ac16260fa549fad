package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// errRebalance ends a session whose worker is due other partitions.
var errRebalance = fmt.Errorf("%w: partitions are moving", errRestart)

// share is the partitions that a session reads. A nil one is the whole consumer.
type share struct {
	*env
	progress *progress
	set      partition.Set
	feeds    [2]*durable.Feed
}

// of returns the partitions as a feed's messages are sorted into them.
func (s *share) of(feed scheduler.Feed) partition.Set {
	switch {
	case s == nil:
		return partition.Layout{Count: 1}.All()
	case feed == scheduler.Inbox:
		return s.set.ByKey()
	}
	return s.set
}

// leads reports whether the session does what one of them is enough for.
func (s *share) leads() bool { return s == nil || s.set.Has(0) }

// sends returns relay.Config.Mine.
func (s *share) sends() func(key string) bool {
	if s == nil {
		return nil
	}
	return func(key string) bool { return key == "" && s.leads() || key != "" && s.set.ByKey().Takes("", key) }
}

// openShare has a binding read some partitions, from where their last owners were.
func (b *binding) openShare(ctx context.Context, e *env, set partition.Set) error {
	p := b.progress
	err := p.checkAnchors(ctx)
	if err == nil && !p.anchored() {
		err = p.takeStock(ctx) // with what an owner of the whole has acked
	}
	for _, anchor := range p.anchors {
		if err == nil {
			err = anchor.SetAnchor(ctx, true)
		}
	}
	if err == nil {
		err = p.takeStock(ctx)
	}
	s := &share{env: e, progress: p, set: set}
	for feed, track := range p.latest.Load().Tracks() {
		if err == nil {
			s.feeds[feed], err = p.anchors[feed].OpenShare(ctx, b.scope.Share.Serial, s.of(scheduler.Feed(feed)), &track.Line)
		}
	}
	if err == nil {
		b.source, b.inbox, p.share = s.feeds[scheduler.Source], s.feeds[scheduler.Inbox], s
	}
	return err
}

// checkAnchors refuses a stream or a durable consumer that cannot have shares, unless it can have that
// one replaced.
func (p *progress) checkAnchors(ctx context.Context) error {
	for feed, anchor := range p.anchors {
		v, err := anchor.Look(ctx, nil)
		if err != nil {
			return err
		}
		switch policy := v.Durable.Config.DeliverPolicy; {
		case p.Broker.Server().Version.Before(2, 14):
			return errOldServer(p.env)
		case v.Stream.Config.Retention == jetstream.WorkQueuePolicy:
			return fault.Refusef(fault.ErrConfig, "stream %s is a work queue, which allows one durable consumer for a subject; "+
				"Config.Partitions needs limits or interest retention", anchor.Stream)
		case durable.Movable(v.Durable):
			continue
		case policy == jetstream.DeliverLastPerSubjectPolicy, v.Stream.Config.Retention != jetstream.LimitsPolicy:
			return fault.Refusef(fault.ErrConfig, "durable consumer %s has deliver policy %v, with which it cannot follow Config.Partitions", anchor.Name, policy)
		}
		_, err = p.registry.UpdateProgress(ctx, func(stored *registry.Progress, _ time.Time) error {
			stored.Tracks()[feed].MakeMovable()
			return nil
		})
		return cmp.Or(err, fmt.Errorf("%w: durable consumer %s is made again, with a start that can follow Config.Partitions", errRestart, anchor.Name))
	}
	return nil
}

func (p *progress) anchored() bool {
	return durable.IsAnchor(p.anchors[scheduler.Source].Latest()) && durable.IsAnchor(p.anchors[scheduler.Inbox].Latest())
}

// closeShares has a binding read the whole consumer, if that has been partitioned.
func (b *binding) closeShares(ctx context.Context) error {
	p := b.progress
	if !durable.IsAnchor(b.source.Latest()) && !durable.IsAnchor(b.inbox.Latest()) {
		return nil
	}
	if err := p.takeStock(ctx); err != nil {
		return err
	}
	for feed, track := range p.latest.Load().Tracks() {
		anchor := p.anchors[feed]
		if !durable.IsAnchor(anchor.Latest()) {
			continue
		}
		if err := anchor.Follow(ctx, &track.Line); err != nil {
			return err
		}
		if err := anchor.SetAnchor(ctx, false); err != nil {
			return err
		}
	}
	return p.takeStock(ctx)
}

// tidyEvery is how often a share is looked for that a deposed worker has made late.
const tidyEvery = 30 * time.Second

// tidier deletes the shares that have ended, once their successors have caught up.
type tidier struct {
	*progress
	tidyAt time.Time // when it last found none, or zero
}

func (t *tidier) deleteSpent(ctx context.Context) error {
	if !t.tidyAt.IsZero() && (!t.share.leads() || t.Host.Now().Sub(t.tidyAt) < tidyEvery) {
		return nil
	}
	left := 0
	for feed, track := range t.latest.Load().Tracks() {
		if !track.Partitioned {
			continue
		}
		anchor := t.anchors[feed].Latest()
		shares, err := durable.Shares(ctx, t.Broker, anchor)
		if err != nil {
			return err
		}
		table, err := t.registry.Table(ctx) // which has a share before NATS does
		if err != nil {
			return err
		}
		spent, kept := durable.Spent(shares, anchor, &track.Line, func(share durable.Share) bool { return table.Live(anchor.Name, share) })
		for _, s := range spent {
			if err := t.Broker.DeleteConsumer(ctx, s.Stream, s.Name); err != nil {
				return fmt.Errorf("delete durable consumer %s, whose partitions have moved: %w", s.Name, err)
			}
		}
		left += kept
	}
	again := !t.tidyAt.IsZero()
	if t.tidyAt = (time.Time{}); left == 0 {
		t.tidyAt = t.Host.Now()
	}
	if left > 0 || !again || t.share != nil || !t.latest.Load().Partitioned {
		return nil
	}
	// A consumer that is whole again need not keep the permissions that shares take.
	_, err := t.registry.UpdateProgress(ctx, func(stored *registry.Progress, _ time.Time) error {
		stored.Partitioned, stored.Inbox.Partitioned = false, false
		return nil
	})
	return err
}

// moveAnchors has the anchors follow the slowest partition.
func (s *share) moveAnchors(ctx context.Context) (err error) {
	latest := s.progress.latest.Load()
	if s.Host.Now().Sub(latest.at) > scheduler.AckWindow { // a replay may have been prepared since
		return nil
	}
	for feed, track := range latest.Tracks() {
		err = errors.Join(err, s.progress.anchors[feed].Follow(ctx, &track.Line))
	}
	return err
}

// overall returns how far all partitions have come, up to the source's sequence last. It is nil
// while one has no owner.
func (s *share) overall(ctx context.Context, last uint64) (*jetstream.ConsumerInfo, error) {
	table, err := s.registry.Table(ctx)
	if table == nil {
		return nil, err
	}
	var (
		anchor = s.progress.anchors[scheduler.Source].Latest()
		line   = &s.progress.latest.Load().Line
		shares []durable.Share
		sets   []partition.Set
	)
	for _, seat := range table.Seats {
		if seat.Serial == 0 {
			continue
		}
		info, err := durable.Spec{Stream: anchor.Stream, Name: durable.ShareName(anchor.Name, seat.Serial)}.Find(ctx, s.Broker)
		if info == nil {
			return nil, err
		}
		if _, err := line.Recount(ctx, s.Broker, info, last); err != nil {
			return nil, err
		}
		if share, ok := durable.AsShare(info); ok && share.Believed(anchor, line) {
			shares, sets = append(shares, share), append(sets, share.Set)
		}
	}
	if !table.Layout.All().CoveredBy(sets) {
		return nil, nil
	}
	all := durable.Overall(shares, last)
	all.Paused = anchor.Paused
	return all, nil
}
