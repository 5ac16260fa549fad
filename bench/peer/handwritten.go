package main

import (
	"context"
	_ "embed"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/bench/internal/job"
)

var (
	//go:embed claim.lua
	claimSource string
	//go:embed commit.lua
	commitSource string

	claim, commit = redis.NewScript(claimSource), redis.NewScript(commitSource)
)

const (
	// donePrefix starts a finished token. The notification's seq follows, so that a
	// redelivery can publish what a dead worker still owed.
	donePrefix = "done:"
	busyDelay  = 10 * time.Millisecond
)

// handwritten is what a careful engineer writes without a framework: a leased claim
// and a fenced commit for each message, then the publish, then the ack.
func (p *peer) handwritten(ctx context.Context) error {
	store, err := p.openRedis(ctx)
	if err != nil {
		return err
	}
	for _, script := range []*redis.Script{claim, commit} {
		if err := script.Load(ctx, store).Err(); err != nil {
			return err
		}
	}
	return p.handleEach(ctx, 500, func(ctx context.Context, m jetstream.Msg, e job.Event) error {
		seq, done, err := p.once(ctx, store, e)
		switch {
		case err != nil:
			return err
		case !done:
			return m.NakWithDelay(busyDelay)
		case p.Work == job.Notify:
			if err := p.publish(ctx, e.Notification(seq)); err != nil {
				return err
			}
		}
		return m.Ack()
	})
}

// once reports whether the event has taken effect, now or earlier.
func (p *peer) once(ctx context.Context, store redis.Scripter, e job.Event) (seq int, done bool, err error) {
	keys := []string{"token:" + e.ID}
	if p.Work == job.Notify {
		keys = append(keys, "order:"+e.OrderID)
	}
	fence := strconv.FormatUint(rand.Uint64(), 36)
	found, err := claim.EvalSha(ctx, store, keys, fence, p.Lease.Milliseconds()).StringSlice()
	if err != nil {
		return 0, false, err
	}
	token, before := found[0], found[1]
	if digits, ok := strings.CutPrefix(token, donePrefix); ok {
		seq, err = strconv.Atoi(digits)
		return seq, true, err
	}
	if token != "" {
		return 0, false, nil
	}

	var after []byte
	var n job.Notification
	if p.Work != job.Notify {
		p.tally.Add(e)
	} else if after, n, err = apply(before, e); err != nil {
		return 0, false, err
	}
	done, err = commit.EvalSha(ctx, store, keys,
		fence, donePrefix+strconv.Itoa(n.Seq), job.Retention.Milliseconds(), before, after).Bool()
	return n.Seq, done, err
}
