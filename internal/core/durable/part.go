package durable

import (
	"math"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/format/partition"
)

// Part is how far some partitions have come beyond the floor of their line. No partition is in two.
type Part struct {
	Set     partition.Set `json:"partitions"`
	Floor   uint64        `json:"floor"`   // up to here, they want nothing more
	Reached uint64        `json:"reached"` // and after here, nothing has been delivered to them
	Ranges  []Range       `json:"ranges,omitempty"`
}

// SettledInPart reports whether the partition of a message has settled it. One that is every partition's
// must have been settled by all that the reader has.
func (l *Line) SettledInPart(p Position, subject, key string, reader partition.Set) bool {
	var by []partition.Set
	for _, part := range l.Parts {
		if !(&Line{Ranges: part.Ranges}).Contains(p) {
			continue
		}
		if n, every := part.Set.Layout.Of(subject, key); every {
			by = append(by, part.Set)
		} else if part.Set.Has(n) {
			return true
		}
	}
	return by != nil && reader.CoveredBy(by)
}

// floorOf returns the sequence after which the work of some partitions goes on.
func (l *Line) floorOf(set partition.Set) uint64 {
	lowest, left := uint64(math.MaxUint64), set
	for _, part := range l.Parts {
		if part.Set.Layout == set.Layout && part.Set.Overlaps(set) {
			lowest, left = min(lowest, part.Floor), left.Without(part.Set)
		}
	}
	if left.Len() > 0 {
		return l.floor()
	}
	return max(lowest, l.floor())
}

// Unsettled reports whether some partition has been delivered messages that will come again.
func (l *Line) Unsettled() bool {
	return slices.ContainsFunc(l.Parts, func(p Part) bool { return p.Reached > max(p.Floor, l.floor()) })
}

// endEra has no share believed that exists now. What they have settled stays so, but is read again.
func (l *Line) endEra(stream *jetstream.StreamInfo) {
	l.Era, l.Shares = max(l.Era+1, stream.TimeStamp.UnixMilli()), nil
	for i := range l.Parts {
		l.Parts[i].Floor, l.Parts[i].Reached = 0, min(l.Parts[i].Reached, stream.State.LastSeq)
	}
}

// addPart joins what a share has acked to what its partitions had settled.
func (l *Line) addPart(news Part, tip Position) {
	var parts []Part
	add := func(p Part) {
		i := slices.IndexFunc(parts, func(q Part) bool {
			return p.Set.Layout == q.Set.Layout && p.Floor == q.Floor && p.Reached == q.Reached && slices.EqualFunc(p.Ranges, q.Ranges, Range.equal)
		})
		if i >= 0 {
			parts[i].Set = parts[i].Set.With(p.Set)
		} else if p.Set.Len() > 0 {
			parts = append(parts, p)
		}
	}
	join := func(set partition.Set, old Part) {
		both := Line{Ranges: old.Ranges}
		both.settle(news.Ranges, tip.Stored)
		add(Part{Set: set, Floor: max(old.Floor, news.Floor), Reached: max(old.Reached, news.Reached), Ranges: both.Ranges})
	}
	fresh := news.Set
	for _, old := range l.Parts {
		rest := old.Set.Without(news.Set)
		join(old.Set.Without(rest), old)
		fresh, old.Set = fresh.Without(old.Set), rest
		add(old)
	}
	join(fresh, Part{})
	l.Parts = parts
}

// advance takes a reading of a partitioned line, from which nothing can be counted.
func (t *Track) advance(stream *jetstream.StreamInfo, floor uint64) {
	state := &stream.State
	t.Last = &Reading{
		Head: head(stream), Tip: tip(stream), Floor: floor, Reached: floor, Removed: less(state.LastSeq, state.Msgs), Stale: true,
	}
	t.settle(t.acked(floor, nil), t.Last.Tip.Stored)
	t.dropPassedParts()
}

func (l *Line) dropPassedParts() {
	l.Parts = slices.DeleteFunc(l.Parts, func(p Part) bool {
		return max(p.Floor, p.Reached) <= l.floor() && !slices.ContainsFunc(p.Ranges, func(r Range) bool { return r.Last > l.floor() })
	})
}
