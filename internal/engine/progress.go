package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/registry"
)

// minRetentionLeases keeps a token until well after the redelivery that follows a
// lost ack, whatever Config.Retention says.
const minRetentionLeases = 4

func (s *session) retention() time.Duration {
	return max(s.cfg.Retention, minRetentionLeases*max(s.cfg.Lease, s.source.config.AckWait))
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

// reportProgress adds to the settled range, and records that a worker is running.
func (s *session) reportProgress(ctx context.Context) error {
	// A worker that cannot ack does not count as running.
	if err := s.checkLapse(); err != nil || !s.acks.confirmed() {
		return err
	}
	began := time.Now()
	progress, err := s.registry.Report(ctx, s.streamCreated, s.sourceInfo.Load())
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
