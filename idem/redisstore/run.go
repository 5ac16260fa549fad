package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/store"
)

// server is a client of one master.
type server interface {
	Process(ctx context.Context, cmd redis.Cmder) error
	Pipeline() redis.Pipeliner
	Options() *redis.Options
}

// cluster is a client of several. Calls go straight to the masters' own clients:
// the cluster client would send WAIT to any node, and a redirected script over
// another connection than its WAIT.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

const (
	// movePatience is how long a call waits for a slot to finish moving before it fails.
	// It is short, since the leases that the call got on other shards are running.
	movePatience = 2 * time.Second
	// maxWait bounds WAIT and WAITAOF.
	maxWait = 3 * time.Second
)

var errNotDurable = errors.New("not confirmed as durable")

// run makes calls of one script, and fills in their replies.
func (b *backend) run(ctx context.Context, s *script, calls ...*call) error {
	if len(calls) == 0 {
		return nil
	}
	for _, c := range calls {
		if len(c.args) > maxArguments && b.byShard.Load() {
			c.packArguments()
		}
	}
	if b.cluster == nil {
		b.send(ctx, b.server, s, calls)
	} else {
		b.route(ctx, s, calls)
	}
	var worst error
	for _, c := range calls {
		switch {
		case c.err == nil:
		case redis.HasErrorPrefix(c.err, "FORGOT "):
			return fmt.Errorf("redis %s: %w", s.name, store.ErrForgot)
		case redis.HasErrorPrefix(c.err, "DEPOSED "):
			worst = store.ErrDeposed
		case redis.HasErrorPrefix(c.err, "WENTBACK ") && !errors.Is(worst, store.ErrDeposed):
			worst = store.ErrWentBack
		case worst == nil:
			worst = explain(c.err)
		}
	}
	if worst != nil {
		b.noticeSharding(ctx, worst)
		return fmt.Errorf("redis %s: %w", s.name, worst)
	}
	return nil
}

func explain(err error) error {
	switch {
	case redis.HasErrorPrefix(err, "OOM "):
		return fmt.Errorf("the server is full; raise maxmemory or shorten the retention: %w", err)
	case hasCode(err, "ASK ", "TRYAGAIN "):
		return fmt.Errorf("a slot is moving, and its shard waits until it has moved: %w", err)
	default:
		return err
	}
}

func hasCode(err error, codes ...string) bool {
	return slices.ContainsFunc(codes, func(code string) bool { return redis.HasErrorPrefix(err, code) })
}

// route sends each call to its shard's master, and again while the cluster is
// changing. It never follows ASK: half a shard is of no use.
func (b *backend) route(ctx context.Context, s *script, calls []*call) {
	start := time.Now()
	for attempt := 0; ; attempt++ {
		b.scatter(ctx, s, calls)
		var again []*call
		for _, c := range calls {
			if c.err != nil && worthRerouting(c.err, attempt) {
				again = append(again, c)
			}
		}
		if again == nil {
			return
		}
		b.cluster.ReloadState(ctx)
		if time.Since(start) > movePatience {
			return
		}
		if !host.Sleep(ctx, host.Real, 5*time.Millisecond<<min(attempt, 4)) {
			return
		}
		calls = again
	}
}

func worthRerouting(err error, attempt int) bool {
	if _, answered := errors.AsType[redis.Error](err); answered {
		return hasCode(err, "MOVED ", "ASK ", "TRYAGAIN ", "CLUSTERDOWN ", "READONLY ", "LOADING ", "MASTERDOWN ", "UNBLOCKED ")
	}
	return attempt < 3 && !errors.Is(err, errNotDurable) && !errors.Is(err, redis.ErrClosed)
}

func (b *backend) scatter(ctx context.Context, s *script, calls []*call) {
	byMaster := make(map[*redis.Client][]*call)
	for _, c := range calls {
		var master *redis.Client
		if master, c.err = b.cluster.MasterForKey(ctx, b.stems[c.shards.first()]); c.err == nil {
			byMaster[master] = append(byMaster[master], c)
		}
	}
	var wg sync.WaitGroup
	left := len(byMaster)
	for master, calls := range byMaster {
		if left--; left == 0 {
			b.send(ctx, master, s, calls)
		} else {
			wg.Go(func() { b.send(ctx, master, s, calls) })
		}
	}
	wg.Wait()
}

// send makes calls on one server. Those that find the script missing did not
// run, and go again with its source, which also loads it.
func (b *backend) send(ctx context.Context, to server, s *script, calls []*call) {
	b.exchange(ctx, to, s, calls)
	var again []*call
	for _, c := range calls {
		if c.err != nil && redis.HasErrorPrefix(c.err, "NOSCRIPT") {
			c.args = append([]any{"eval", s.source}, c.args[2:]...)
			again = append(again, c)
		}
	}
	if again != nil {
		b.exchange(ctx, to, s, again)
	}
}

// exchange is one round trip. The wait is in the scripts' pipeline, since it
// covers only the writes of its own connection.
func (b *backend) exchange(ctx context.Context, to server, s *script, calls []*call) {
	if len(calls) == 1 && !b.waitsFor(s) {
		cmd := redis.NewCmd(ctx, calls[0].args...)
		calls[0].err = to.Process(ctx, cmd)
		calls[0].reply.value = cmd.Val()
		return
	}
	pipe := to.Pipeline()
	cmds := make([]*redis.Cmd, len(calls))
	for i, c := range calls {
		cmds[i] = pipe.Do(ctx, c.args...)
	}
	var wait *redis.Cmd
	if b.waitsFor(s) {
		wait = b.addWait(ctx, pipe, to.Options().ReadTimeout)
	}
	_, failed := pipe.Exec(ctx)
	var unconfirmed error
	if wait != nil {
		unconfirmed = b.confirm(wait)
	}
	for i, c := range calls {
		c.reply.value, c.err = cmds[i].Result()
		if c.err == nil && c.reply.absent() {
			c.err = errors.Join(errors.New("no reply"), failed) // no script answers nil
		}
		if c.err == nil {
			c.err = unconfirmed
		}
	}
}

func (b *backend) waitsFor(s *script) bool {
	return s.durable && b.config.waits()
}

func (b *backend) addWait(ctx context.Context, pipe redis.Pipeliner, readTimeout time.Duration) *redis.Cmd {
	timeout, replicas := maxWait, b.config.WaitReplicas
	if readTimeout > 0 {
		timeout = min(timeout, readTimeout*2/3) // a short count says more than a broken connection
	}
	if !b.config.WaitAOF {
		return pipe.Do(ctx, "wait", replicas, store.Millis(timeout))
	}
	if replicas > 0 {
		// A replica that is asked in the same breath as the write answers before it
		// syncs, and then not for a second. So it is asked twice.
		pipe.Do(ctx, "wait", replicas, store.Millis(timeout/4))
		timeout -= timeout / 4
	}
	return pipe.Do(ctx, "waitaof", 1, replicas, store.Millis(timeout))
}

// confirm checks the counts: a wait that times out is no error to Redis.
func (b *backend) confirm(wait *redis.Cmd) error {
	if err := wait.Err(); err != nil {
		return err
	}
	replicas := reply{wait.Val()}
	if b.config.WaitAOF {
		if replicas.at(0).number() < 1 {
			return fmt.Errorf("%w: the master did not sync its append-only file in time", errNotDurable)
		}
		replicas = replicas.at(1)
	}
	if n := replicas.number(); n < int64(b.config.WaitReplicas) {
		return fmt.Errorf("%w: %d of %d replicas answered in time; check them, or lower WaitReplicas",
			errNotDurable, n, b.config.WaitReplicas)
	}
	return nil
}
