package admin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/internal/core/rollback"
)

// Rollback is what a store that has gone back in time has lost.
type Rollback struct {
	// Messages is about how many were committed from Since to Until. Since is zero if the store
	// cannot tell where its memory ends.
	Messages int       `json:"messages"`
	Since    time.Time `json:"since,omitzero"`
	Until    time.Time `json:"until"`
	// Unhealed is what the journal could not bring back, once workers have tried it.
	Unhealed *Unhealed `json:"unhealed,omitempty"`

	words  string
	survey *rollback.Survey
	loss   *rollback.Loss
}

// String says what is lost, in sentences.
func (r *Rollback) String() string { return cmp.Or(r.words, "The store has gone back in time.") }

// Unhealed is what a journal could not bring back.
type Unhealed struct {
	// Reason is why the journal is of no use, or may lack commits.
	Reason string `json:"reason,omitempty"`
	// Forks have two different commits on one version, Gaps have a version without a record, and
	// Rows have a commit that wrote the user's own SQL rows.
	Forks KeySample `json:"forks,omitzero"`
	Gaps  KeySample `json:"gaps,omitzero"`
	Rows  KeySample `json:"rows,omitzero"`
}

// KeySample counts keys, and has the first of them. The empty key stands for messages without one.
type KeySample struct {
	Count int      `json:"count"`
	First []string `json:"first"`
}

// CheckStore returns nil if the store is the consumer's, and has all that the consumer has acked.
// Otherwise what Explain, Keys and consumer.Get read there is out of date. The error then says what to
// do, and matches consumer.ErrStoreLost, or consumer.ErrRolledBack until a replay has caught up.
func (c *Consumer) CheckStore(ctx context.Context) error {
	_, err := rollback.Sound(ctx, c.own, c.backend, c.name)
	return err
}

// rollback returns what the store has lost, or nil if it has not gone back in time.
func (c *Consumer) rollback(ctx context.Context) (*Rollback, error) {
	survey, err := rollback.Find(ctx, c.own, c.backend, c.name)
	loss := survey.Loss()
	if loss == nil {
		return nil, err
	}
	r := &Rollback{Messages: loss.Messages, Since: loss.Since.UTC(), Until: loss.Until.UTC(), survey: survey, loss: loss}
	r.words = fmt.Sprintf("The store has gone back in time: %v.", loss)
	left, err := c.registry.Unhealed(ctx, loss.Until)
	if left != nil {
		r.Unhealed = &Unhealed{Reason: left.Reason, Forks: KeySample(left.Forks), Gaps: KeySample(left.Gaps), Rows: KeySample(left.Rows)}
		r.words += fmt.Sprintf(" The journal could not heal it: %s.", left.Describe(20))
	}
	return r, err
}

// readMending adds what a status says of rollbacks that are over, and of a lost own stream.
func (c *Consumer) readMending(ctx context.Context, s *Status) error {
	progress, now, err := c.registry.Progress(ctx)
	if err != nil || s.Rollback != nil {
		return err
	}
	recent := func(t time.Time) bool { return now.Sub(t) < noteFor }
	if recent(progress.OwnLost) {
		s.note("own_stream_lost", "Stream %s was lost or put back, as noticed at %s. Dead letters and redrives may be gone with it. "+
			"The store was whole, so work has gone on.", c.ownName(), progress.OwnLost.UTC().Format(time.RFC3339))
	}
	replay, err := c.registry.Replay(ctx)
	if until := replay.Awaited(); until != 0 {
		s.note("replaying", "The messages up to sequence %d are being handled again. Newer ones and timers wait for them.", until)
	} else if recent(progress.Mended) {
		s.note("mended", "The store had gone back in time, which was mended or accepted at %s.", progress.Mended.UTC().Format(time.RFC3339))
	}
	return err
}

// noteFor is for how long a status tells of something that is over.
const noteFor = 7 * 24 * time.Hour
