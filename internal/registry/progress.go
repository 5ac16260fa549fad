package registry

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/durable"
)

// Progress is how far the consumer has come, and when a worker last said so.
type Progress struct {
	durable.Settled
	Seen    time.Time `json:"seen"`    // by the store's clock
	Unacked bool      `json:"unacked"` // some deliveries were unacked then
}

// SeenSlack covers the time between two reports of a running worker.
const SeenSlack = 3 * time.Second

// Progress returns the consumer's progress and the store's time.
func (r Registry) Progress(ctx context.Context) (Progress, time.Time, error) {
	p, _, now, err := read[Progress](ctx, r, "progress")
	return p, now, err
}

// Resume is a starting worker's first Report. It refuses to go on if messages may
// have been committed but not acked so long ago that their tokens have expired.
func (r Registry) Resume(ctx context.Context, stream time.Time, info *jetstream.ConsumerInfo, retention time.Duration) (Progress, error) {
	p, now, err := r.Progress(ctx)
	if err != nil {
		return p, err
	}
	if p.Lapsed(now, stream, info, retention) {
		return p, fmt.Errorf("%w: deliveries were left unacked, and no worker has run for %v, longer than tokens are kept (%v), "+
			"so some messages may take effect a second time. Check them, then run `onceflow accept-loss %s`",
			durable.ErrRefused, now.Sub(p.Seen).Round(time.Second), retention, r.Consumer)
	}
	return r.Report(ctx, stream, info)
}

// Lapsed reports whether Resume would refuse.
func (p *Progress) Lapsed(now, stream time.Time, info *jetstream.ConsumerInfo, retention time.Duration) bool {
	unacked := info.NumAckPending > 0
	if !info.Created.Equal(p.Durable) { // the durable consumer that knew is gone
		unacked = p.Unacked
	}
	return unacked && stream.Equal(p.Stream) && now.Sub(p.Seen) > retention+SeenSlack
}

// Report records the durable consumer's state, on the stream created at the given time,
// and any settled ranges above its ack floor.
func (r Registry) Report(ctx context.Context, stream time.Time, info *jetstream.ConsumerInfo, above ...durable.Range) (Progress, error) {
	return update(ctx, r, "progress", func(p *Progress, now time.Time) error {
		p.Observe(stream, info, above...)
		p.Seen, p.Unacked = now, info.NumAckPending > 0
		return nil
	})
}

// AcceptLapse lets Resume go on although tokens may have expired.
func (r Registry) AcceptLapse(ctx context.Context) error {
	_, err := update(ctx, r, "progress", func(p *Progress, now time.Time) error {
		p.Seen = now
		return nil
	})
	return err
}
