package engine

import (
	"context"
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/store"
)

// claimer makes the first step's calls, one at a time.
type claimer struct {
	*env
	life     *life
	pipeline *pipeline
	scope    store.Scope
	progress *progress
	witness  *witness
	world    *world

	claim scheduler.Claim
	began time.Time // of the claim's last try
}

func (c *claimer) run() {
	work := c.pipeline.newStep(func(s *scheduler.Scheduler, _ time.Time) bool { return s.Stopping() || s.CanClaim() })
	try := c.pipeline.noteObstacle(scheduler.ClaimsFail, c.try)
	for claim := &c.claim; ; {
		var some bool
		c.pipeline.await(work, func(s *scheduler.Scheduler, _ time.Time) { some = s.NextClaim(claim) })
		if !some {
			return
		}
		claim.Scope, claim.Fence, claim.Lease, claim.Retention = c.scope, c.Host.Nonce(), c.cfg.Lease, c.progress.tokenLife()
		if err := c.calls.retry(c.life.work, c.life.open, "claim", try); err != nil {
			c.life.fail(err)
			c.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { s.ClaimFailed(now, claim) })
			return
		}
		probe.At(probe.Claimed)

		setting := handling.NewSetting(&c.cfg.Rules, c.world, &storeClock{host: c.Host, reading: claim.Now, after: c.Host.Now()})
		for i, t := range claim.Turns {
			t.Begin(setting, claim.Groups[i].Entity)
		}
		c.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { s.Claimed(now, c.began, claim) })
	}
}

func (c *claimer) try(ctx context.Context) error {
	if err := errors.Join(c.progress.checkLapse(), c.stamp()); err != nil {
		return err
	}
	c.began = c.Host.Now()
	return c.witness.claim(ctx, &c.claim)
}

// stamp offers a Snowflake ID for each token that has none. The store keeps the one
// from a token's first claim.
func (c *claimer) stamp() error {
	tokens := c.claim.Tokens()
	for i := range tokens {
		if tokens[i].Stamp == 0 {
			id, err := c.world.NewID()
			if err != nil {
				return err
			}
			tokens[i].Stamp = int64(id)
		}
	}
	return nil
}
