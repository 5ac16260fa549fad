package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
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

// Recovery is a plan to mend a rollback by handling messages again.
type Recovery struct {
	Consumer string    `json:"consumer"`
	Rollback *Rollback `json:"rollback"`
	Stream   string    `json:"stream"`
	// From and Until are the first and the last sequence that are delivered again.
	From  uint64 `json:"from"`
	Until uint64 `json:"until"`
	// Gone is those among them that the stream no longer has.
	Gone []Range `json:"gone"`
	// Replaced says that the stream has been created again, or has lost its last messages, so that
	// more may be gone than can be named.
	Replaced bool `json:"stream_replaced"`
	// Letters is how many dead letters are deleted, since their messages are among them.
	Letters int `json:"dead_letters"`
	// Expired says that the first messages are older than tokens are kept.
	Expired bool `json:"tokens_expired"`
}

// Range is the sequences of a stream from First to Last, both included.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// PlanRecovery says what Recover would do, and changes nothing. It returns nil if the store has
// not gone back in time.
func (c *Consumer) PlanRecovery(ctx context.Context) (*Recovery, error) {
	plan, _, err := c.planRecovery(ctx)
	return plan, err
}

func (c *Consumer) planRecovery(ctx context.Context) (*Recovery, *rollback.Replay, error) {
	if lost, err := c.storeLost(ctx); lost || err != nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("the store is not the one that consumer %s has used, so there is nothing to replay onto. "+
			"Check --store, restore a backup or import an export first, or run `onceflow accept-loss %[1]s`", c.name))
	}
	r, err := c.rollback(ctx)
	if r == nil || err != nil {
		return nil, nil, err
	}
	replay, err := r.survey.PlanReplay(ctx, c.broker, c.backend, r.loss)
	if err != nil {
		return nil, nil, fmt.Errorf("plan the replay: %w", err)
	}
	gone := make([]Range, len(replay.Gone))
	for i, r := range replay.Gone {
		gone[i] = Range{First: r.First, Last: r.Last}
	}
	return &Recovery{
		Consumer: c.name, Rollback: r, Stream: c.binding.Stream, From: replay.From, Until: replay.Until,
		Gone: gone, Replaced: replay.Replaced, Letters: len(replay.Letters), Expired: replay.Expired,
	}, replay, nil
}

// Replay says what becomes of the emits of the messages that [Consumer.Recover] has handled again.
// Those that JetStream had not acked always emit.
type Replay string

// The ways to replay.
const (
	MuteEmits   Replay = "mute"   // they are dropped
	ResendEmits Replay = "resend" // they are sent again, under new ids
)

// Recover stops any worker that has not noticed the rollback, and prepares the replay, which
// workers then carry out. It goes on although messages are gone from the stream, so look at
// [Consumer.PlanRecovery] first. It can be interrupted, and called again.
func (c *Consumer) Recover(ctx context.Context, how Replay) error {
	if how != MuteEmits && how != ResendEmits {
		return fmt.Errorf("recover consumer %s: the replay %.40q is neither MuteEmits nor ResendEmits", c.name, how)
	}
	if err := c.stopWorkers(ctx); err != nil {
		return err
	}
	_, replay, err := c.planRecovery(ctx)
	if replay == nil {
		return err
	}
	return replay.Prepare(ctx, how == MuteEmits)
}

func (c *Consumer) stopWorkers(ctx context.Context) error {
	workers, err := c.registry.Workers(ctx)
	if i := slices.IndexFunc(workers, func(w registry.Worker) bool { return w.Format < registry.Format }); i >= 0 {
		return fmt.Errorf("the worker on %s (pid %d) is of an earlier release, which knows nothing of replays; stop it first", workers[i].Host, workers[i].PID)
	}
	if err == nil {
		err = rollback.StopWorkers(ctx, host.Real, c.broker, c.own, c.backend, c.name)
	}
	return err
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
