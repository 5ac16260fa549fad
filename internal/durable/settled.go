package durable

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Settled is the sequences of one incarnation of a stream that a consumer has
// acked. What lies inside is done, whether or not its token is still there. It is
// stored as JSON.
type Settled struct {
	Stream time.Time `json:"stream_created"`
	Ranges []Range   `json:"ranges"`
	// Through is the server's time at the last observation. A message stored later
	// is not settled whatever its sequence: it belongs to a recreated stream.
	Through time.Time `json:"through"`

	// Durable is when the durable consumer last observed was created, and First the
	// sequence at which it began.
	Durable time.Time `json:"durable_created"`
	First   uint64    `json:"first"`
}

// Range is the sequences from First to Last, both included.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Contains reports whether a message is settled.
func (s *Settled) Contains(seq uint64, stored time.Time) bool {
	i := sort.Search(len(s.Ranges), func(i int) bool { return s.Ranges[i].Last >= seq })
	return i < len(s.Ranges) && s.Ranges[i].First <= seq && !stored.After(s.Through)
}

// Observe adds what a durable consumer has acked, on the stream that was created
// at the given time, and any ranges above its ack floor that are known to be settled.
func (s *Settled) Observe(stream time.Time, info *jetstream.ConsumerInfo, above ...Range) {
	if info.TimeStamp.Before(s.Through) {
		return // a slow worker's view, perhaps of an earlier incarnation
	}
	if !stream.Equal(s.Stream) {
		*s = Settled{Stream: stream}
	}
	if !info.Created.Equal(s.Durable) {
		s.Durable, s.First = info.Created, firstSequence(info)
	}
	s.Through = info.TimeStamp

	all := slices.Concat(s.Ranges, above)
	if info.AckFloor.Stream >= s.First {
		all = append(all, Range{s.First, info.AckFloor.Stream})
	}
	if len(all) == 0 {
		return
	}
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	s.Ranges = all[:1]
	for _, r := range all[1:] {
		if last := &s.Ranges[len(s.Ranges)-1]; r.First <= last.Last+1 {
			last.Last = max(last.Last, r.Last)
		} else {
			s.Ranges = append(s.Ranges, r)
		}
	}
}

// firstSequence is where a consumer began. If that cannot be known, onceflow's own
// began where it stands now. Another's may have handled anything below its ack floor,
// and none of that has a token, so all of it counts.
func firstSequence(info *jetstream.ConsumerInfo) uint64 {
	switch cfg := &info.Config; {
	case cfg.DeliverPolicy == jetstream.DeliverByStartSequencePolicy:
		return cfg.OptStartSeq
	case cfg.DeliverPolicy == jetstream.DeliverAllPolicy, cfg.Metadata[ownerKey] == "":
		return 1
	default:
		return info.Delivered.Stream + 1
	}
}
