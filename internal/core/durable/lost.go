package durable

import (
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Lost counts the messages that their stream removed before they were handled. JetStream
// tells nobody of them, so the count is worked out from what two readings leave unexplained,
// and is an estimate.
type Lost struct {
	Count    uint64    `json:"count"`
	Accepted uint64    `json:"accepted"` // those of Count that an operator has taken note of
	Noticed  time.Time `json:"noticed"`
	// Unacked is the sequence up to which deliveries have been counted.
	Unacked uint64 `json:"unacked"`
}

func (l *Lost) add(n uint64, noticed time.Time) {
	if n > 0 {
		l.Count, l.Noticed = l.Count+n, noticed
	}
}

// BacklogAfter returns how many messages after a sequence were unhandled at the last observation.
func (t *Track) BacklogAfter(seq uint64) uint64 {
	if t.Last == nil {
		return 0
	}
	unsettled := less(t.Last.Tip.Sequence, max(t.Last.Floor, seq))
	if t.Rewind != 0 { // what the readings have as acked is wanted again
		return unsettled
	}
	var backlog uint64
	for _, r := range append(slices.Collect(maps.Values(t.Shares)), t.Last) {
		if !r.Stale {
			backlog += r.Pending + r.Unacked
		}
	}
	return min(backlog, unsettled)
}

// read takes a reading, and counts the messages lost since the one before.
func (t *Track) read(v View, s Sighting) (now Reading, lost uint64) {
	info, state := v.Durable, &v.Stream.State
	now = Reading{
		Head: head(v.Stream), Tip: tip(v.Stream), Floor: floor(info),
		Reached:    max(info.Delivered.Stream, less(v.Before.State.FirstSeq, 1)),
		Deliveries: info.Delivered.Consumer, Pending: info.NumPending, Unacked: uint64(info.NumAckPending),
		Removed: less(state.LastSeq, state.Msgs),
	}
	whole := takesAll(info, v.Stream)
	if !whole && now.Pending == 0 {
		now.Reached = max(now.Reached, state.LastSeq)
	}
	last := t.Last
	if last == nil || last.Stale {
		return now, 0
	}
	now.Reached, now.Stuck = max(now.Reached, last.Reached), last.Unacked > 0 && now.Floor == last.Floor
	same := info.Created.Equal(t.Durable)
	deliveries := now.Deliveries // of a durable consumer that is new, or has been rewound
	if same && now.Deliveries >= last.Deliveries {
		deliveries -= last.Deliveries
	}
	if v.Uncounted {
		now.Pending = less(last.Pending, deliveries)
	}
	if now.Removed == 0 {
		return now, 0
	}

	// A work queue also removes a message because it is acked, by this consumer or another.
	cfg := &v.Stream.Config
	byLimits := cfg.Retention == jetstream.LimitsPolicy ||
		cfg.MaxAge > 0 && last.Head.Sequence > 0 && v.Stream.TimeStamp.Sub(last.Head.Stored) >= cfg.MaxAge

	var undelivered uint64
	if whole { // every sequence was a message of ours
		undelivered = less(now.Reached-last.Reached, deliveries)
	} else {
		undelivered = min(less(last.Pending, now.Pending+deliveries), less(now.Removed, last.Removed))
		if s.First && (byLimits || cfg.MaxAge > 0) { // nobody can tell any more which of them matched the filter
			undelivered = max(undelivered, less(v.Before.State.FirstSeq, 1+last.Reached+deliveries))
		}
	}

	// The floor passes a delivery that is removed as it passes one that is acked. It was not
	// acked if it had long been waiting, or is not due again yet.
	gone := min(less(state.FirstSeq, 1), max(now.Floor, last.Floor))
	var unacked uint64
	for _, seq := range s.Postponed {
		if seq <= gone && seq > t.Lost.Unacked {
			unacked++
		}
	}
	if byLimits && (last.Stuck || s.First) && gone > last.Floor {
		unacked = max(unacked, min(gone-last.Floor, less(last.Unacked, now.Unacked)))
		if unacked > 0 {
			t.Lost.Unacked = gone
		}
	}
	return now, undelivered + unacked
}

// takesAll reports whether a durable consumer's filter takes every sequence of its stream.
func takesAll(info *jetstream.ConsumerInfo, stream *jetstream.StreamInfo) bool {
	cfg, filter := &stream.Config, Filter(info.Config)
	if cfg.Mirror != nil { // which skips the sequences that its own filter does not take
		return false
	}
	return filter[0] == ">" || len(cfg.Sources) == 0 && cfg.SubjectTransform == nil && slices.Equal(filter, slices.Sorted(slices.Values(cfg.Subjects)))
}

// less subtracts, and stops at zero.
func less(a, b uint64) uint64 { return a - min(a, b) }
