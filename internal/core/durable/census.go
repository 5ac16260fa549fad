package durable

import (
	"context"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/format/partition"
)

// Census is some shares of one anchor, as they were a moment ago. It is taken before the track is
// read for a change, which all workers contend for.
type Census struct {
	before, stream *jetstream.StreamInfo
	shares         []Share
	sighting       Sighting
	// own says that it is only the worker's share, and uncounted that the server had not counted that.
	own, uncounted bool
}

// Census returns all shares of a feed that is an anchor.
func (f *Feed) Census(ctx context.Context) (c Census, err error) {
	f.mu.Lock()
	anchor := f.durable
	c.before, c.sighting.First = f.stream, true
	f.mu.Unlock()
	if !IsAnchor(anchor) {
		return Census{}, nil
	}
	if c.shares, err = Shares(ctx, f.broker, anchor); err != nil {
		return c, err
	}
	v, err := f.Look(ctx, nil)
	c.stream = v.Stream
	return c, err
}

// OwnCensus returns a feed that is a share. t is the track as the worker last saw it.
func (f *Feed) OwnCensus(ctx context.Context, t *Track, s Sighting) (Census, error) {
	v, err := f.Look(ctx, t)
	if err != nil {
		return Census{}, err
	}
	share, _ := AsShare(v.Durable)
	return Census{before: v.Before, stream: v.Stream, shares: []Share{share}, sighting: s, own: true, uncounted: v.Uncounted}, nil
}

// LookAfter is Look for an anchor. It also adds a census, which may be zero, to the track, and returns how many more
// messages have been lost.
func (f *Feed) LookAfter(ctx context.Context, t *Track, c Census) (v View, lost uint64, err error) {
	if c.stream == nil {
		v, err = f.Look(ctx, t)
		return v, 0, err
	}
	if v, err = f.look(ctx, t, tip(c.stream)); err != nil {
		return v, 0, err
	}
	for _, s := range c.shares {
		switch believed := t.known() && s.Believed(v.Durable, &t.Line); {
		case !believed && c.own:
			return v, 0, f.changed("has been rewound")
		case believed && ahead(s.ConsumerInfo, c.stream): // it will look right once the stream has grown again
			return v, 0, f.lose(Position{s.Delivered.Stream, c.stream.State.LastTime})
		}
	}
	return v, t.observeCensus(v.Durable, c), nil
}

// ObserveShares adds all of an anchor's shares, as they were before its view was taken.
func (t *Track) ObserveShares(anchor View, shares []Share) {
	t.observeCensus(anchor.Durable, Census{before: anchor.Before, stream: anchor.Stream, shares: shares, sighting: Sighting{First: true}})
}

func (t *Track) observeCensus(anchor *jetstream.ConsumerInfo, c Census) (lost uint64) {
	if !c.own {
		maps.DeleteFunc(t.Shares, func(name string, _ *Reading) bool {
			return !slices.ContainsFunc(c.shares, func(s Share) bool { return s.Name == name })
		})
	}
	for i, s := range c.shares {
		if t.known() && s.Believed(anchor, &t.Line) && !ahead(s.ConsumerInfo, c.stream) {
			seen := View{Before: c.before, Durable: s.ConsumerInfo, Stream: c.stream, Uncounted: c.uncounted || !c.own && s.NumPending == 0}
			latest := !slices.ContainsFunc(c.shares[i+1:], func(next Share) bool { return next.Set.Overlaps(s.Set) })
			lost += t.observeShare(seen, s.Set, c.sighting, latest)
		}
	}
	return lost
}

func (t *Track) observeShare(v View, set partition.Set, s Sighting, countLost bool) (lost uint64) {
	info, last := v.Durable, t.Shares[v.Durable.Name]
	if s.First && last != nil && (last.Deliveries > info.Delivered.Consumer || last.Floor > floor(info)) { // its worker has reported since
		return 0
	}
	if start := firstSequence(info); last == nil && t.Last != nil { // what was removed earlier has been counted
		last = &Reading{Head: t.Last.Head, Floor: start - 1, Reached: max(start-1, t.Last.gone()), Removed: t.Last.Removed}
	}
	now, lost := (&Track{Line: Line{Durable: info.Created, Last: last}}).read(v, s)
	if t.Shares == nil {
		t.Shares = map[string]*Reading{}
	}
	t.Shares[info.Name] = &now

	floor := now.Floor
	if now.Pending+now.Unacked == 0 && !v.Uncounted { // the stream's last messages may be other partitions'
		floor = max(floor, v.Before.State.LastSeq)
	}
	t.addPart(Part{Set: set, Floor: floor, Reached: info.Delivered.Stream, Ranges: t.acked(floor, s.Above)}, now.Tip)
	t.Through = info.TimeStamp
	t.advance(v.Stream, t.floorOf(set.Layout.All()))

	if !countLost {
		return 0
	}
	if n := uint64(set.Layout.Count); set.Layout.Token == 0 { // every share reads all messages
		lost = (lost*uint64(set.Len()) + n - 1) / n
	}
	t.Lost.add(lost, info.TimeStamp)
	return lost
}
