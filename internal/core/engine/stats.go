package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/core/standing"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// Stats converts to consumer.Stats, which documents it.
type Stats struct {
	Backlog          int
	Unsettled        int
	Timers           int
	ParkedKeys       int
	Overdue          int
	OutboxAge        time.Duration
	DeadLetters      int
	Lost             int
	RolledBack       bool
	Mended           time.Time
	Stuck, Abandoned int
	Throttled        int
	OpenBreakers     int
}

// Stats implements consumer.Consumer.Stats.
func (e *Engine) Stats(ctx context.Context) (s Stats, err error) {
	b, from, source := e.env.Broker, e.env.Store, e.env.cfg.Source
	defer func() {
		if err != nil {
			err = fmt.Errorf("read the stats of consumer %s: %w", source.Owner, err)
		}
	}()
	own, err := ownstream.Open(ctx, b, source.Owner)
	if err != nil {
		return s, err
	}
	stands, err := e.standing(ctx)
	if err != nil {
		return s, err
	}
	s.Backlog, s.Unsettled = stands.Total().Backlog, stands.Total().Unsettled
	if s.DeadLetters, err = own.CountLetters(ctx); err != nil {
		return s, err
	}
	if s.Timers, s.ParkedKeys, err = from.CountTimers(ctx, source.Owner); err != nil {
		return s, err
	}
	progress, _, err := e.env.registry.Progress(ctx)
	if err != nil {
		return s, err
	}
	survey, err := rollback.Find(ctx, own, from, source.Owner)
	if err != nil {
		return s, err
	}
	workers, err := e.env.registry.Workers(ctx)
	if err != nil {
		return s, err
	}
	for _, w := range workers {
		s.Stuck, s.Abandoned, s.Throttled = s.Stuck+w.StuckCount, s.Abandoned+w.AbandonedCount, s.Throttled+w.Throttled
	}
	open, err := e.env.registry.Breakers(ctx)
	if s.OpenBreakers = len(open); err != nil {
		return s, err
	}
	s.Lost, s.RolledBack, s.Mended = int(progress.Lost.Count), survey.Loss() != nil, progress.Mended
	s.Overdue, s.OutboxAge, err = from.Overdue(ctx, source.Owner, source.AckWait)
	return s, err
}

func (e *Engine) standing(ctx context.Context) (*standing.Standing, error) {
	b, spec := e.env.Broker, e.env.cfg.Source
	source, err := b.Consumer(ctx, spec.Stream, spec.Name)
	if err != nil {
		return nil, err
	}
	inbox, err := b.Consumer(ctx, ownmsg.Names(spec.Owner).Stream(), ownmsg.InboxDurable)
	if err != nil {
		return nil, err
	}
	return standing.Read(ctx, b, e.env.registry, source, inbox)
}

// Partitions says how each partition stands, if this worker is set to have any.
func (e *Engine) Partitions(ctx context.Context) ([]standing.Partition, error) {
	if e.env.cfg.Partitions.Count == 0 {
		return nil, nil
	}
	stands, err := e.standing(ctx)
	if err != nil {
		return nil, err
	}
	workers, err := e.env.registry.Workers(ctx)
	if err != nil {
		return nil, err
	}
	return stands.Partitions(ctx, e.env.Broker, workers)
}

// WaitCaughtUp implements consumer.Consumer.WaitCaughtUp.
func (e *Engine) WaitCaughtUp(ctx context.Context) error {
	var stream *jetstream.StreamInfo
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		var err error
		if stream == nil {
			stream, err = e.env.Broker.Stream(ctx, e.env.cfg.Source.Stream)
		}
		if err == nil {
			var caughtUp bool
			if caughtUp, err = e.caughtUp(ctx, stream); caughtUp {
				return nil
			}
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) || isAny(err, endsWorker...) {
			return fmt.Errorf("wait for consumer %s to catch up: %w", e.env.cfg.Name, err)
		}
		if !host.Sleep(ctx, e.env.Host, wait) {
			return fmt.Errorf("wait for consumer %s to catch up: %w", e.env.cfg.Name, ctx.Err())
		}
	}
}

func (e *Engine) caughtUp(ctx context.Context, stream *jetstream.StreamInfo) (bool, error) {
	info, err := e.env.Broker.Consumer(ctx, e.env.cfg.Source.Stream, e.env.cfg.Source.Name) // it may not have been created yet
	if err != nil {
		return false, err
	}
	return standing.CaughtUp(ctx, e.env.Broker, e.env.registry, info, stream.State.LastSeq)
}
