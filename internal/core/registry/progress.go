package registry

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
)

// Progress is how far the consumer has come, and when a worker last said so.
type Progress struct {
	durable.Track               // of the source
	Inbox         durable.Track `json:"inbox,omitzero"`

	Seen    time.Time `json:"seen"`    // by the store's clock
	Unacked bool      `json:"unacked"` // some deliveries were unacked then
	// Delivered is the highest sequence that the durable consumer has delivered.
	Delivered uint64 `json:"delivered"`
	// Retention is what tokens were given then, which a later deploy may have raised.
	Retention time.Duration `json:"retention"`

	// Mended is when the store was last healed, readied for a replay or accepted as it is, after it
	// had gone back in time. OwnLost is when the own stream was last found to have lost messages.
	Mended  time.Time `json:"mended,omitzero"`
	OwnLost time.Time `json:"own_stream_lost,omitzero"`
	// Rearm says that entities may have timers whose firings are lost, and which must be set again.
	Rearm bool `json:"rearm,omitempty"`

	Index *Coverage `json:"index,omitempty"`
}

// Tracks returns those of the source and the inbox.
func (p *Progress) Tracks() [2]*durable.Track { return [2]*durable.Track{&p.Track, &p.Inbox} }

// Mend notes that workers may go on after a rollback.
func (p *Progress) Mend(now time.Time) {
	p.Mended, p.Seen, p.Rearm, p.Index = now, now, true, nil
	p.WentBack()
	p.Inbox.WentBack()
}

// LastLoss returns the later of Mended and OwnLost.
func (p *Progress) LastLoss() time.Time {
	return slices.MaxFunc([]time.Time{p.Mended, p.OwnLost}, time.Time.Compare)
}

// SeenSlack covers the time between two reports of a running worker.
const SeenSlack = 3 * time.Second

// Progress returns the consumer's progress and the store's time.
func (r Registry) Progress(ctx context.Context) (Progress, time.Time, error) {
	p, _, now, err := read[Progress](ctx, r, "progress")
	return p, now, err
}

// UpdateProgress changes the progress. change may be called several times, and what it reads
// from NATS meanwhile is newer than every observation that the progress holds.
func (r Registry) UpdateProgress(ctx context.Context, change func(p *Progress, now time.Time) error) (Progress, error) {
	return update(ctx, r, "progress", change)
}

// Lapsed reports whether messages may have been committed but not acked so long ago that
// their tokens have expired. source and inbox may be nil. Their shares must have been observed.
func (p *Progress) Lapsed(now time.Time, source, inbox *jetstream.ConsumerInfo) bool {
	unacked := p.Unacked // if the durable consumer that knew is gone
	if source != nil && source.Created.Equal(p.Durable) {
		unacked = p.awaits(source, inbox)
	}
	return unacked && !p.Durable.IsZero() && now.Sub(p.Seen) > p.Retention+SeenSlack
}

// awaits reports whether messages that may have been committed will come again: they are
// unacked, or an ordered consumer has been rewound past them.
func (p *Progress) awaits(source, inbox *jetstream.ConsumerInfo) bool {
	if p.Unsettled() || p.Inbox.Unsettled() {
		return true
	}
	delivered := p.Delivered
	if p.Last != nil { // unless the stream has lost them
		delivered = min(delivered, p.Last.Tip.Sequence, p.Last.Reached)
	}
	if durable.IsAnchor(source) { // whose deliveries are from before it was one
		return source.NumAckPending > 0 || inbox != nil && inbox.NumAckPending > 0 || p.Floor().Sequence < delivered && source.NumPending > 0
	}
	return source.NumAckPending > 0 || inbox != nil && inbox.NumAckPending > 0 ||
		source.Created.Equal(p.Durable) && source.Delivered.Stream < delivered && source.NumPending > 0
}

// Report is what a worker has seen of the consumer's two durable consumers.
type Report struct {
	Source, Inbox durable.View
	durable.Sighting
	Retention time.Duration
}

// Observe adds a report, and returns how many messages it shows to be lost. It refuses a lapse
// that a starting worker finds, or that comes about during a pause.
func (r Registry) Observe(p *Progress, now time.Time, report Report) (lost uint64, err error) {
	source, inbox := report.Source.Durable, report.Inbox.Durable
	// During a pause nothing is redelivered, so for what is unacked no worker is running.
	unacked := p.awaits(source, inbox)
	waiting := source.Paused && unacked && !p.Durable.IsZero()
	if (report.First || waiting) && p.Lapsed(now, source, inbox) {
		return 0, fault.Refusef(fault.ErrLapsed, "deliveries were left unacked, and no worker has run or the consumer has been paused for %v, "+
			"longer than tokens are kept (%v), so some messages may take effect a second time. Check them, then run `onceflow accept-loss %s`",
			now.Sub(p.Seen).Round(time.Second), p.Retention, r.Consumer)
	}
	if !source.Created.Equal(p.Durable) {
		p.Delivered = 0
	}
	lost = p.Observe(report.Source, report.Sighting)
	p.Inbox.Observe(report.Inbox, durable.Sighting{})
	p.Inbox.Lost = durable.Lost{} // trimming it looks like a loss
	p.Unacked, p.Delivered = unacked, max(p.Delivered, source.Delivered.Stream)
	if !waiting {
		p.Seen, p.Retention = now, report.Retention
	}
	return lost, nil
}
