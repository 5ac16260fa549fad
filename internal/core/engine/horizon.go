package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/scheduler"
)

// horizon feeds a durable.Horizon with how far the source's messages have come, on all workers.
type horizon struct {
	*env
	durable.Horizon
	pipeline *pipeline
	source   *durable.Feed
	share    *share // or nil
	self     string // the worker's id in heartbeats

	stuck []string // the keys whose handlers are, and whose timers wait for them
}

func (h *horizon) reset() { h.Horizon = durable.Horizon{Patience: h.Patience} }

// advance returns the time up to which timers may fire: an order that was paid in
// time must not expire because its payment is still in the backlog. It looks no further
// than a sequence.
func (h *horizon) advance(ctx context.Context, now time.Time, until uint64) (time.Time, error) {
	stream, err := h.Broker.Stream(ctx, h.cfg.Source.Stream)
	if err != nil {
		return time.Time{}, err
	}
	v, err := h.source.Look(ctx, nil)
	if err == nil && h.share != nil {
		v.Durable, err = h.share.overall(ctx, stream.State.LastSeq)
	} else if err == nil {
		_, err = durable.Recount(ctx, h.Broker, v.Durable, stream.State.LastSeq)
	}
	if err != nil || v.Durable == nil || v.Durable.Paused {
		h.Interrupt()
		return time.Time{}, err
	}
	var (
		working uint64
		stuck   []string
	)
	if v.Durable.NumAckPending > 0 {
		if working, stuck, err = h.registry.AtWork(ctx, h.self); err != nil {
			return time.Time{}, err
		}
	}
	if slices.ContainsFunc(h.stuck, func(key string) bool { return !slices.Contains(stuck, key) }) {
		h.reset() // it has passed over that key's messages
	}
	h.stuck = stuck
	h.pipeline.do(func(s *scheduler.Scheduler, now time.Time) {
		s.SetStuckKeys(stuck)
		if mine := s.OldestAtWork(now); mine != 0 {
			working = min(cmp.Or(working, mine), mine)
		}
	})
	return h.Advance(now, min(stream.State.LastSeq, until), v.Durable, working, h.Host.Now()), nil
}
