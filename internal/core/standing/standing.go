// Package standing says how far a consumer's messages have come, to anyone who asks and whether or not
// a worker runs. Of a partitioned consumer it asks the shares, since the anchors follow only the slowest.
package standing

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// Standing is a consumer's source and inbox.
type Standing struct {
	Source, Inbox Feed
	// Layout is that of the partitions that are being read, or last were. It is zero if there are none.
	Layout partition.Layout

	table *registry.Table // or nil
}

// Feed is the source or the inbox.
type Feed struct {
	// Own is the consumer's own durable consumer, or nil. Shares is all that it is the anchor of.
	Own    *jetstream.ConsumerInfo
	Shares []durable.Share
	// Readers is the durable consumers that say how far the messages have come.
	Readers []*jetstream.ConsumerInfo
	Count

	parts []part // by partition
}

// Count is messages that have not been delivered, and those that have and are not acked.
type Count struct{ Backlog, Unsettled int }

func (c Count) plus(other Count) Count {
	return Count{c.Backlog + other.Backlog, c.Unsettled + other.Unsettled}
}

// part is one partition's portion of what its reader counts.
type part struct {
	reader *jetstream.ConsumerInfo
	Count
}

// Total counts both feeds.
func (s *Standing) Total() Count { return s.Source.plus(s.Inbox.Count) }

// Read takes the consumer's own durable consumers, either of which may be nil. Unless they are anchors,
// it does no I/O.
func Read(ctx context.Context, b broker.Broker, r registry.Registry, source, inbox *jetstream.ConsumerInfo) (_ *Standing, err error) {
	s := &Standing{Source: Feed{Own: source}, Inbox: Feed{Own: inbox}}
	for _, f := range []*Feed{&s.Source, &s.Inbox} {
		if f.Shares, err = SharesOf(ctx, b, f.Own); err != nil {
			return nil, err
		}
	}
	var progress registry.Progress
	if durable.IsAnchor(source) {
		if progress, _, err = r.Progress(ctx); err == nil {
			s.table, err = r.Table(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	s.count(&progress)
	return s, nil
}

// SharesOf is durable.Shares for any durable consumer, or for nil.
func SharesOf(ctx context.Context, b broker.Broker, own *jetstream.ConsumerInfo) ([]durable.Share, error) {
	if !durable.IsAnchor(own) {
		return nil, nil
	}
	return durable.Shares(ctx, b, own)
}

func (s *Standing) count(progress *registry.Progress) {
	source, inbox := s.rank(&s.Source, &progress.Line), s.rank(&s.Inbox, &progress.Inbox.Line)
	if len(source) > 0 {
		s.Layout = source[0].Set.Layout
	} else if s.table != nil {
		s.Layout = s.table.Layout
	}
	s.Source.count(s.Layout, source)
	s.Inbox.count(s.Layout.All().ByKey().Layout, inbox)
}

// rank returns the shares that can be believed: those that a worker holds, and then the others, newest first.
func (s *Standing) rank(f *Feed, l *durable.Line) []durable.Share {
	var held, ended []durable.Share
	for _, share := range slices.Backward(f.Shares) {
		switch {
		case !share.Believed(f.Own, l):
		case s.table.Live(f.Own.Name, share):
			held = append(held, share)
		default:
			ended = append(ended, share)
		}
	}
	return append(held, ended...)
}

// count gives each partition an even portion of the first share that has it or, failing that, of the anchor.
func (f *Feed) count(layout partition.Layout, shares []durable.Share) {
	if f.Own == nil {
		return
	}
	if layout.Count == 0 {
		f.Readers, f.Count = []*jetstream.ConsumerInfo{f.Own}, Count{int(f.Own.NumPending), f.Own.NumAckPending}
		return
	}
	pending, unacked := dealer{}, dealer{}
	for p := range layout.Count {
		share := durable.Share{ConsumerInfo: f.Own, Set: layout.All()}
		if i := slices.IndexFunc(shares, func(s durable.Share) bool { return s.Set.Layout == layout && s.Set.Has(p) }); i >= 0 {
			share = shares[i]
		}
		pile, among := share.Name, share.Set.Len()
		next := part{reader: share.ConsumerInfo, Count: Count{Unsettled: unacked.deal(pile, share.NumAckPending, among)}}
		if layout.Token == 0 { // every share is given all messages
			pile, among = "", layout.Count
		}
		next.Backlog = pending.deal(pile, int(share.NumPending), among)
		if f.parts, f.Count = append(f.parts, next), f.plus(next.Count); !slices.Contains(f.Readers, next.reader) {
			f.Readers = append(f.Readers, next.reader)
		}
	}
}

// dealer turns fractions into whole numbers. Those of one pile have one denominator, and their sum is
// rounded up, so that no last message is rounded away.
type dealer map[string]int

func (d dealer) deal(pile string, n, among int) int {
	before := d[pile] + among - 1
	d[pile] += n
	return (before+n)/among - before/among
}

// CaughtUp reports whether all of the source up to a sequence has been acked, and that can be believed.
func CaughtUp(ctx context.Context, b broker.Broker, r registry.Registry, source *jetstream.ConsumerInfo, last uint64) (bool, error) {
	acked := func(info *jetstream.ConsumerInfo) (bool, error) {
		if !durable.Acked(info, last) {
			return false, nil
		}
		_, err := durable.Recount(ctx, b, info, last)
		return err == nil && durable.Acked(info, last), err
	}
	if !durable.IsAnchor(source) {
		if done, err := acked(source); !done {
			return false, err
		}
	}
	shares, err := SharesOf(ctx, b, source)
	if err != nil {
		return false, err
	}
	progress, _, err := r.Progress(ctx) // after the acks, which a replay that it tells of would undo
	if err != nil {
		return false, err
	}
	if durable.IsAnchor(source) && progress.Floor().Sequence < last {
		var sets []partition.Set
		for _, s := range shares {
			if done, err := acked(s.ConsumerInfo); err != nil {
				return false, err
			} else if done && s.Believed(source, &progress.Line) {
				sets = append(sets, s.Set)
			}
		}
		if len(sets) == 0 || !sets[0].Layout.All().CoveredBy(sets) {
			return false, nil
		}
	}
	return progress.Believes(ctx, b, source)
}
