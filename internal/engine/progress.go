package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/durable"
	"github.com/onceflow/onceflow/internal/handling"
	"github.com/onceflow/onceflow/internal/registry"
)

func (s *session) retention() time.Duration {
	return max(s.cfg.Retention, handling.MinRetention*max(s.cfg.Lease, s.source.opened.Config.AckWait))
}

// errLapsed leaves it to the next session to judge whether it is safe to go on.
var errLapsed = fmt.Errorf("%w: this worker has been cut off for longer than tokens are kept", errRestart)

// checkLapse fails if messages that this worker committed, but could not ack, may have
// lost their tokens since.
func (s *session) checkLapse() error {
	if -s.reported.Left() > s.retention()+registry.SeenSlack {
		return errLapsed
	}
	return nil
}

// resume learns the settled range, unless tokens that are still needed may have expired.
func (s *session) resume(ctx context.Context) error {
	progress, err := s.registry.Resume(ctx, s.streamCreated, registry.WithInbox(s.source.opened, s.inbox.opened), s.retention())
	if err == nil {
		s.noteProgress(progress, time.Now())
	}
	return err
}

// reportProgress adds to the settled range, and records that a worker is running.
func (s *session) reportProgress(ctx context.Context) error {
	// A worker that cannot ack does not count as running.
	if err := s.checkLapse(); err != nil || !s.acks.confirmed() {
		return err
	}
	began, info := time.Now(), s.sourceInfo.Load()
	// An ordered consumer is rewound to its ack floor at every handover. While one key
	// holds that floor down, the tokens of what is done above it may expire.
	var above []durable.Range
	if s.cfg.Ordered && info.NumAckPending > 0 {
		above = s.lanes.settledAbove(began.Add(-s.retention() / 100))
	}
	progress, err := s.registry.Report(ctx, s.streamCreated, registry.WithInbox(info, s.inboxInfo.Load()), s.retention(), above...)
	if err == nil {
		s.noteProgress(progress, began)
	}
	return err
}

func (s *session) noteProgress(p registry.Progress, asOf time.Time) {
	if !p.Stream.Equal(s.streamCreated) {
		p = registry.Progress{}
	}
	s.settled.Store(&p.Settled)
	s.reported.Store(asOf)
}

// settledAbove returns the sequences between and after the source's messages that are
// held, if one of those arrived before stuck. It is for an ordered consumer, which
// has missed no delivery and gives none back: what it does not hold is settled.
func (l *lanes) settledAbove(stuck time.Time) (ranges []durable.Range) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, old := []uint64{l.newest + 1}, false
	for _, d := range l.deliveries {
		if !d.inbox {
			held, old = append(held, d.sequence), old || d.arrived.Before(stuck)
		}
	}
	if !old {
		return nil
	}
	slices.Sort(held)
	for i, next := range held[1:] {
		if next > held[i]+1 {
			ranges = append(ranges, durable.Range{First: held[i] + 1, Last: next - 1})
		}
	}
	return ranges
}
