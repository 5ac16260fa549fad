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
	// Delivered is the highest sequence that the durable consumer has delivered.
	Delivered uint64 `json:"delivered"`
	// Retention is what tokens were given then, which a later deploy may have raised.
	Retention time.Duration `json:"retention"`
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
	if p.Lapsed(now, stream, info) {
		return p, r.refuseLapse(&p, now)
	}
	return r.Report(ctx, stream, info, retention)
}

// Lapsed reports whether Resume would refuse.
func (p *Progress) Lapsed(now, stream time.Time, info *jetstream.ConsumerInfo) bool {
	unacked := p.awaits(info)
	if !info.Created.Equal(p.Durable) { // the durable consumer that knew is gone
		unacked = p.Unacked
	}
	return unacked && stream.Equal(p.Stream) && now.Sub(p.Seen) > p.Retention+SeenSlack
}

// awaits reports whether messages that may have been committed will come again: they are
// unacked, or an ordered consumer has been rewound past them.
func (p *Progress) awaits(info *jetstream.ConsumerInfo) bool {
	return info.NumAckPending > 0 || info.Created.Equal(p.Durable) && info.Delivered.Stream < p.Delivered && info.NumPending > 0
}

// WithInbox returns the source's info with the inbox's unacked deliveries added: a
// redrive too is protected only by its token.
func WithInbox(source, inbox *jetstream.ConsumerInfo) *jetstream.ConsumerInfo {
	both := *source
	if inbox != nil {
		both.NumAckPending += inbox.NumAckPending
	}
	return &both
}

func (r Registry) refuseLapse(p *Progress, now time.Time) error {
	return fmt.Errorf("%w: deliveries were left unacked, and no worker has run or the consumer has been paused for %v, "+
		"longer than tokens are kept (%v), so some messages may take effect a second time. Check them, then run `onceflow accept-loss %s`",
		durable.ErrRefused, now.Sub(p.Seen).Round(time.Second), p.Retention, r.Consumer)
}

// Report records the durable consumer's state, on the stream created at the given time,
// and any settled ranges above its ack floor.
func (r Registry) Report(ctx context.Context, stream time.Time, info *jetstream.ConsumerInfo, retention time.Duration, above ...durable.Range) (Progress, error) {
	return update(ctx, r, "progress", func(p *Progress, now time.Time) error {
		// During a pause nothing is redelivered, so for what is unacked no worker is running.
		unacked := p.awaits(info)
		held := info.Paused && unacked && stream.Equal(p.Stream)
		if held && p.Lapsed(now, stream, info) {
			return r.refuseLapse(p, now)
		}
		if !info.Created.Equal(p.Durable) {
			p.Delivered = 0
		}
		p.Observe(stream, info, above...)
		if p.Unacked, p.Delivered = unacked, max(p.Delivered, info.Delivered.Stream); !held {
			p.Seen, p.Retention = now, retention
		}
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
