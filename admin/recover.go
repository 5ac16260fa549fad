package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/rollback"
)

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
	if err = cmp.Or(err, registry.RefuseEarlier(workers, "replays")); err == nil {
		err = rollback.StopWorkers(ctx, host.Real, c.broker, c.own, c.backend, c.name)
	}
	return err
}
