package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

	tidy bool // no share that has ended is left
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
	if err := checkAnchor(ctx, e, p.anchors[scheduler.Source]); err != nil {
		return err
	}
	err := p.takeStock(ctx) // with what an owner of the whole has acked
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

// checkAnchor refuses a stream or a durable consumer that cannot have shares.
func checkAnchor(ctx context.Context, e *env, anchor *durable.Feed) error {
	v, err := anchor.Look(ctx, nil)
	if err != nil {
		return err
	}
	movable := []jetstream.DeliverPolicy{jetstream.DeliverAllPolicy, jetstream.DeliverByStartSequencePolicy, jetstream.DeliverByStartTimePolicy}
	switch policy := v.Durable.Config.DeliverPolicy; {
	case e.Broker.Server().Version.Before(2, 14):
		return errOldServer(e)
	case v.Stream.Config.Retention == jetstream.WorkQueuePolicy:
		return fault.Refusef(fault.ErrConfig, "stream %s is a work queue, which allows one durable consumer for a subject; "+
			"Config.Partitions needs limits or interest retention", anchor.Stream)
	case !slices.Contains(movable, policy):
		return fault.Refusef(fault.ErrConfig, "durable consumer %s has deliver policy %v, with which it cannot follow Config.Partitions", anchor.Name, policy)
	}
	return nil
}

// closeShares has a binding read the whole consumer, if that has been partitioned.
func (b *binding) closeShares(ctx context.Context, e *env) error {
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
		shares, err := durable.Shares(ctx, e.Broker, anchor.Latest())
		if err == nil {
			err = errors.Join(anchor.Follow(ctx, &track.Line), e.deleteShares(ctx, shares))
		}
		if err == nil {
			err = anchor.SetAnchor(ctx, false)
		}
		if err != nil {
			return err
		}
	}
	return p.takeStock(ctx)
}

func (e *env) deleteShares(ctx context.Context, shares []durable.Share) error {
	for _, s := range shares {
		if err := e.Broker.DeleteConsumer(ctx, s.Stream, s.Name); err != nil {
			return fmt.Errorf("delete durable consumer %s, whose partitions have moved: %w", s.Name, err)
		}
	}
	return nil
}

// deleteSpent deletes the shares that have ended, once their successors have caught up.
func (s *share) deleteSpent(ctx context.Context) error {
	if s.tidy {
		return nil
	}
	left := 0
	for feed, track := range s.progress.latest.Load().Tracks() {
		anchor := s.progress.anchors[feed].Latest()
		shares, err := durable.Shares(ctx, s.Broker, anchor)
		if err != nil {
			return err
		}
		table, err := s.registry.Table(ctx) // which has a share before NATS does
		if table == nil {
			return err
		}
		spent, kept := durable.Spent(shares, anchor, &track.Line, func(share durable.Share) bool {
			return slices.ContainsFunc(table.Seats, func(seat registry.Seat) bool { return durable.ShareName(anchor.Name, seat.Serial) == share.Name })
		})
		if err := s.deleteShares(ctx, spent); err != nil {
			return err
		}
		left += kept
	}
	s.tidy = left == 0
	return nil
}

// observe adds what the share has acked to the progress, and returns how many more messages have been lost.
func (s *share) observe(ctx context.Context, stored *registry.Progress, sightings [2]durable.Sighting) (lost uint64, err error) {
	if lost, err = s.feeds[scheduler.Source].ObserveShare(ctx, &stored.Track, sightings[scheduler.Source]); err == nil {
		_, err = s.feeds[scheduler.Inbox].ObserveShare(ctx, &stored.Inbox, sightings[scheduler.Inbox])
	}
	return lost, err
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
		if _, err := durable.Recount(ctx, s.Broker, info, last); err != nil {
			return nil, err
		}
		if share, ok := durable.AsShare(info); ok && share.Believed(anchor, &s.progress.latest.Load().Line) {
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
