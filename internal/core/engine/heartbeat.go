package engine

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/onceflow/onceflow/internal/core/build"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/text"
)

// heartbeat tells operators and other workers about this one. Its errors are left to the other
// tasks to report.
type heartbeat struct {
	*env
	world  *world
	active func() error
	self   registry.Worker // what never changes

	changed      host.Signal                            // the next beat should not wait
	session      atomic.Pointer[func(*registry.Worker)] // adds what the running session holds
	outcomes     map[handling.Outcome]*atomic.Int64
	awaitedNewer atomic.Int64                // when a message was last put off for newer code, in Unix seconds
	unfit        atomic.Pointer[unfitEntity] // the last for which a message was put off
	described    bool                        // the machine's diagram has been stored
}

func newHeartbeat(e *env, w *world, active func() error) *heartbeat {
	name, _ := os.Hostname()
	h := &heartbeat{env: e, world: w, active: active, changed: host.NewSignal(), outcomes: map[handling.Outcome]*atomic.Int64{}, self: registry.Worker{
		ID: strconv.FormatUint(e.Host.Nonce(), 36), Host: name, PID: os.Getpid(),
		Build: build.Name(), Version: e.cfg.Version, Format: registry.Format, Index: e.cfg.Index, Partitions: e.cfg.Partitions, Started: e.Host.Now().UTC(),
	}}
	for _, o := range []handling.Outcome{handling.Done, handling.Duplicate, handling.Retry, handling.Snoozed, handling.Dead, handling.Erased} {
		h.outcomes[o] = new(atomic.Int64)
	}
	return h
}

// count counts an outcome, and reports whether it is one that users hear of.
func (h *heartbeat) count(outcome handling.Outcome) (public bool) {
	count := h.outcomes[outcome]
	if count != nil {
		count.Add(1)
	}
	return count != nil
}

// awaitNewerCode notes that a message is left to newer code, and reports whether that is news.
func (h *heartbeat) awaitNewerCode() (news bool) {
	now := h.Host.Now().Unix()
	return now-h.awaitedNewer.Swap(now) >= 10
}

type unfitEntity struct {
	text string
	time time.Time
}

// noteUnfit notes that a key's message is put off since this code cannot handle its entity, and
// reports whether that is news.
func (h *heartbeat) noteUnfit(key string, why error) (news bool) {
	now := h.Host.Now()
	last := h.unfit.Swap(&unfitEntity{"key " + strconv.Quote(text.Clip(key, 128)) + ": " + text.Clip(why.Error(), 512), now})
	return last == nil || now.Sub(last.time) >= 10*time.Second
}

// start beats until the returned function is called.
func (h *heartbeat) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	beating := host.NewGroup(h.Host)
	beating.Go(func() {
		for first := true; ctx.Err() == nil; first = false {
			call, cancel := h.calls.bound(ctx)
			if first {
				_ = h.registry.Prune(call)
			}
			_ = h.registry.Beat(call, h.describe())
			h.storeDiagram(call)
			cancel()
			h.Host.Wait(ctx, h.changed, min(h.cfg.Lease, time.Second))
		}
	})
	return func() {
		cancel()
		beating.Join()
		ctx, cancel := h.Host.Timeout(context.Background(), shutdownTimeout)
		defer cancel()
		h.storeDiagram(ctx)
		_ = h.registry.Leave(ctx, h.self.ID)
	}
}

func (h *heartbeat) storeDiagram(ctx context.Context) {
	if diagram := h.world.diagram.Load(); diagram != nil && !h.described {
		h.described = h.registry.SetDiagram(ctx, *diagram) == nil
	}
}

func (h *heartbeat) describe() registry.Worker {
	self := h.self
	if err := h.active(); errors.Is(err, fault.ErrStandby) {
		self.Standby = true
	} else if err != nil {
		self.Trouble = text.Clip(err.Error(), 512)
	}
	self.AwaitingNewerCode = h.Host.Now().Unix()-h.awaitedNewer.Load() < 10
	if last := h.unfit.Load(); last != nil && h.Host.Now().Sub(last.time) < 10*time.Second {
		self.Unfit = last.text
	}
	self.Outcomes = map[string]int64{}
	for outcome, n := range h.outcomes {
		self.Outcomes[string(outcome)] = n.Load()
	}
	h.world.abandoned.describe(h.Host.Now(), &self)
	if add := h.session.Load(); add != nil {
		(*add)(&self)
	}
	return self
}
