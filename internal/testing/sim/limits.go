package sim

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// This file is "Where it ends" in docs/guarantees.md. No check forgives anything but through
// a function here, and none of those may allow more than that section does.

// excuses is what the faults have noted for those functions.
type excuses struct {
	crashes int
	replays int // times that a durable consumer has been made to deliver acked messages

	// When a stream last began to give old sequences to new messages, by the true clock and by
	// that of NATS.
	reusedAt     time.Duration
	reusedByNATS time.Time
	setBack      [][2]time.Time // the stretches of time by which the clock of NATS has been
	leftAhead    bool           // a durable consumer has been, of a stream that lost its tail
	skips        []skip         // what the source's has then passed over

	lapses  []time.Time   // when the operator accepted one, by the store's clock
	reports []report      // in a run with a short retention
	stepped time.Duration // how far the servers' clocks have been set, in all

	steppedByFence map[uint64]time.Duration // that, as of each claim since the first step
}

// mayDieInnocent: three unrelated crashes that each hit the same suspect make a dead letter.
func (w *world) mayDieInnocent() bool { return w.crashes >= handling.MaxDeaths }

// mayCopy reports whether an emit may be in its stream a second time.
func (w *world) mayCopy(s *natsmodel.Stream, first *emit, heldUp time.Duration) bool {
	stepped := w.stepped - first.stepped
	switch window := s.Config.Duplicates; {
	case s.Get(first.Sequence) != first.Message: // the stream has removed the first copy
		return true
	case stepped > 2*time.Second:
		return true
	case w.order == mixed && window < 2*w.lease && w.Now()-heldUp-first.storedAt < w.lease:
		return true // an ordered worker has taken over from an unordered one that was about to send it
	case window == 0:
		return w.Now()-heldUp-first.storedAt < time.Second+stepped
	default:
		return heldUp+stepped > window/2
	}
}

// noteClaim and noteCommit tell each emit from when a step of the clocks counts for it. A relay
// dates a parcel by one of the claims that its commit ends.
func (w *world) noteClaim(c *store.Claim) {
	if w.stepped == 0 {
		return
	}
	if w.steppedByFence == nil {
		w.steppedByFence = map[uint64]time.Duration{}
	}
	w.steppedByFence[c.Fence] = w.stepped
}

func (w *world) noteCommit(c *store.Commit) {
	stepped := w.stepped
	for i := range c.Groups {
		stepped = min(stepped, w.steppedByFence[c.Groups[i].Fence])
	}
	for i := 0; stepped > 0 && i < len(c.Groups); i++ {
		entries, _ := outbox.Decode(nil, c.Groups[i].Outbox)
		for _, e := range entries {
			if strings.HasPrefix(e.Subject, "out.") {
				r, part := w.emitOf(e.Data)
				r.emits[part].stepped = stepped
			}
		}
	}
}

// mayReuseSequences and mayStepNATSClock keep a run within a limit, and take note of what they
// allow: the server's clock must not be set back with its files.
func (w *world) mayReuseSequences() bool {
	if w.repeatedByNATS(w.nats.Clock()) {
		return false
	}
	w.reusedAt, w.reusedByNATS = w.Now(), w.nats.Clock()
	return true
}

func (w *world) mayStepNATSClock(by time.Duration) bool {
	now := w.nats.Clock().Add(ms) // its readings can be a little ahead
	if now.Add(by).Before(w.reusedByNATS.Add(2 * ms)) {
		return false
	}
	if by < 0 {
		w.setBack = append(w.setBack, [2]time.Time{now.Add(by - ms), now})
	}
	return true
}

// mayStayAhead and mayPurge keep a run within a limit: a durable consumer that is left ahead of a
// stream which goes back to a sequence is noticed by what has replaced the last message on record.
func (w *world) mayStayAhead(s *natsmodel.Stream, keep uint64) bool {
	progress, _, _ := w.registry().Progress(context.Background())
	last := progress.Last
	if s == w.ownStream() {
		last = progress.Inbox.Last
	}
	may := last != nil && last.Tip.Sequence > keep
	w.leftAhead = w.leftAhead || may
	if d := s.Durable(consumerName); may && d != nil {
		w.skips = append(w.skips, skip{after: w.sent, first: keep + 1, last: s.Last()})
	}
	return may
}

// skip is the sequences that a source gives out again, after so many messages.
type skip struct {
	after       int
	first, last uint64
}

// mayBeOvertaken reports whether a message has a sequence that the durable consumer was left ahead of.
func (w *world) mayBeOvertaken(c sourceCopy) bool {
	return slices.ContainsFunc(w.skips, func(s skip) bool { return c.place > s.after && s.first <= c.Sequence && c.Sequence <= s.last })
}

// mayBeOutOfPlace: a message whose subject has the wrong partition keeps no order, even if workers
// stop going by the subject before they come to it.
func (w *world) mayBeOutOfPlace(m *message) bool {
	return len(m.misplaced) > 0 || len(w.layouts) > 1 && slices.ContainsFunc(m.copies, func(c sourceCopy) bool {
		return slices.ContainsFunc(w.layouts, func(by partition.Layout) bool { return misplaces(by, c.Subject, m) })
	})
}

// mayOutlastErasure: a misplaced message can become a letter after the erasure, and be redriven after a lift.
func (m *message) mayOutlastErasure() bool { return len(m.misplaced) > 0 }

func (w *world) mayPurge() bool { return !w.leftAhead }

// mayBeUnsettled reports whether a message of the source may be missing from the settled range,
// since the clock of NATS has been set back to before it.
func (w *world) mayBeUnsettled(m *natsmodel.Message) bool { return w.repeatedByNATS(m.Stored) }

// repeatedByNATS reports whether the clock of NATS shows a time twice.
func (w *world) repeatedByNATS(t time.Time) bool {
	return slices.ContainsFunc(w.setBack, func(s [2]time.Time) bool { return !t.Before(s[0]) && t.Before(s[1]) })
}

// mayMisack reports whether an ack that was sent at some time may settle a new message under an
// old sequence.
func (w *world) mayMisack(sent time.Duration) bool {
	return sent < w.reusedAt+3*time.Second
}

// mayBeLate keeps a run within a limit: no copy of a command outlasts the tokens that would refuse it.
func (w *world) mayBeLate(by time.Duration) bool { return by < w.retention }

// outlastsToken reports whether the first and the last of some times are a retention apart.
func (w *world) outlastsToken(times []time.Time) bool { return w.between(times) >= w.retention }

// between returns the most that the store's clock can have passed between the first and the last
// of some of its readings.
func (w *world) between(times []time.Time) time.Duration {
	return times[len(times)-1].Sub(times[0]) + w.stepped
}

// mayRepeat reports whether a message may have ended at all of the given times.
func (w *world) mayRepeat(m *message, times []time.Time) bool {
	// It is refused for its id as it comes, and again as its misplaced letter is redriven. Its effect still comes once at most.
	if len(m.misplaced) > 0 && m.sharesID && len(m.runs) <= 1 && len(w.layouts) > 1 {
		return true
	}
	// The token of a parked event is as old as the run that parked it.
	if before := slices.DeleteFunc(slices.Clone(m.begun), times[0].Before); len(before) > 0 {
		times = append(before[len(before)-1:], times...)
	}
	for _, other := range m.key.messages { // whose token is what makes m a dead letter
		if m.sharesID && other.id == m.id {
			earlier, _ := endings(other.runs, other.letters)
			times = append(earlier, times...)
			slices.SortFunc(times, time.Time.Compare)
		}
	}
	first, last, lapse := times[0].Add(-w.stepped), times[len(times)-1].Add(w.stepped), w.retention+3*time.Second
	switch {
	case len(m.copies) > 1 || len(m.letters)+len(m.misplaced) > 0: // a producer's or an operator's duplicate
		return w.outlastsToken(times)
	case w.between(times) < lapse:
		return false
	case slices.ContainsFunc(w.lapses, func(t time.Time) bool { return t.After(first) && t.Before(last) }):
		return true
	}
	// Its token had expired. That is no excuse if the settled range had long had it by then, or if
	// it was unacked for a retention in which no worker ran.
	c := &m.copies[0]
	for i, r := range w.reports {
		at := durable.Position{Sequence: c.Sequence, Stored: c.Stored}
		settled := r.Contains(at) || r.SettledInPart(at, c.Subject, m.key.name, partition.Set{})
		if settled && r.at+lapse < c.lastDeliveredAt && r.Seen.Before(times[len(times)-1]) {
			return false
		}
		if before := w.reports[max(i, 1)-1]; r.at-before.at > lapse+w.stepped && before.Seen.After(first) && r.Seen.Before(last) &&
			c.ackedAt > r.at && w.replays == 0 {
			return false
		}
	}
	return true
}

// report is a consumer's progress, as a worker has recorded it.
type report struct {
	registry.Progress
	at time.Duration
}

// noteProgress is called when the progress may have changed.
func (w *world) noteProgress() {
	if w.retention == longRetention {
		return
	}
	progress, _, _ := w.registry().Progress(context.Background())
	if n := len(w.reports); !progress.Seen.IsZero() && (n == 0 || !progress.Seen.Equal(w.reports[n-1].Seen)) {
		w.reports = append(w.reports, report{progress, w.Now()})
	}
}
