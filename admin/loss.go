package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
)

// Loss is what an operator has to accept. All but Messages keep workers from starting.
type Loss struct {
	// StoreLost says that the store is not the one that the consumer has used.
	StoreLost bool `json:"store_lost"`
	// RolledBack says that the store has gone back in time.
	RolledBack bool `json:"rolled_back"`
	// Lapsed says that deliveries were left unacked for longer than tokens are kept.
	Lapsed bool `json:"lapsed"`
	// OtherNATS says that, in the store, the consumer belongs to another NATS installation.
	OtherNATS bool `json:"other_nats"`
	// Messages is about how many the stream has lost before they were handled, since the
	// last loss was accepted.
	Messages int `json:"messages_lost"`
	// Details says in words what is gone and what can follow.
	Details []string `json:"details"`

	of        string // the consumer
	moved     string // why workers refuse the store, if that is because of a move
	lostInAll uint64
	rollback  *Rollback
}

// None reports whether there is nothing to accept.
func (l Loss) None() bool { return !l.StopsWorkers() && !l.RolledBack && l.Messages == 0 }

// StopsWorkers reports whether workers exit because of the loss, instead of waiting or going on.
func (l Loss) StopsWorkers() bool { return l.StoreLost || l.Lapsed || l.OtherNATS }

// Loss finds out what the consumer has lost.
func (c *Consumer) Loss(ctx context.Context) (loss Loss, err error) {
	loss.of, loss.Details = c.name, []string{}
	for _, find := range []func(context.Context, *Loss) error{c.findStoreLoss, c.findOtherNATS, c.findRollback, c.findGaps} {
		if err := find(ctx, &loss); err != nil || loss.OtherNATS || loss.RolledBack { // the progress then tells nothing
			return loss, err
		}
	}
	return loss, nil
}

func (l *Loss) detail(format string, args ...any) {
	l.Details = append(l.Details, fmt.Sprintf(format, args...))
}

func (c *Consumer) findStoreLoss(ctx context.Context, loss *Loss) (err error) {
	if loss.moved, err = c.moved(ctx); loss.moved != "" {
		loss.StoreLost = true
		loss.detail("%s", loss.moved)
		loss.detail("Accept this only if the other store is gone for good. The consumer then goes on with what this store has, and without all the rest.")
	}
	if loss.StoreLost || err != nil {
		return err
	}
	if loss.StoreLost, err = c.storeLost(ctx); loss.StoreLost {
		loss.detail("The store is not the one that this consumer has used: it has lost its data, or --store names another.")
		loss.detail("Gone with the data are the entities, the timers, emitted messages not yet published, and the tokens. " +
			"Unacked deliveries and producers' duplicates can therefore take effect a second time.")
		loss.detail("Dead letters and the position in the stream are kept.")
	}
	return err
}

// site describes this NATS installation, or is nil if it lacks the source stream.
func (c *Consumer) site(ctx context.Context) (*registry.Site, error) {
	source, err := c.stream(ctx, c.binding.Stream)
	if source == nil {
		return nil, err
	}
	id, err := c.own.StoreID(ctx)
	return &registry.Site{Broker: c.broker, Source: source, Own: c.own.Info(), Bound: id != 0}, err
}

func (c *Consumer) findOtherNATS(ctx context.Context, loss *Loss) error {
	site, err := c.site(ctx)
	if site == nil || err != nil {
		return err
	}
	atHome, err := c.registry.AtHome(ctx, *site)
	if loss.OtherNATS = !atHome && err == nil; loss.OtherNATS {
		loss.detail("In this store, the consumer belongs to another NATS installation. Accepting moves it to this one, and stops the workers of the other.")
		loss.detail("Entities, tokens, timers and unsent emits come along. Left behind are the other installation's dead letters, " +
			"and the messages and fired timers that it has not handled.")
	}
	return err
}

func (c *Consumer) findRollback(ctx context.Context, loss *Loss) (err error) {
	if loss.rollback, err = c.rollback(ctx); loss.rollback != nil {
		loss.RolledBack = true
		loss.detail("%s", loss.rollback)
		loss.detail("If the loss is accepted, those messages stay acked and their effects stay undone: entities keep their older states, " +
			"timers that had been cancelled or had fired will fire, and producers' duplicates take effect again.")
		loss.detail("`onceflow recover %s --emits mute` or `--emits resend` handles the messages again instead.", c.name)
	}
	return err
}

// findGaps looks for what has gone wrong since a worker last took stock.
func (c *Consumer) findGaps(ctx context.Context, loss *Loss) error {
	progress, now, err := c.registry.Progress(ctx)
	if err != nil {
		return err
	}
	lost := progress.Lost
	defer func() { loss.countMessages(c.binding.Stream, lost) }() // even if the stream is gone
	before, err := c.stream(ctx, c.binding.Stream)
	if before == nil {
		return err
	}
	stands, err := c.standing(ctx)
	if err != nil {
		return err
	}
	v, inbox := durable.View{Before: before, Durable: stands.Source.Own}, stands.Inbox.Own
	if v.Stream, err = c.stream(ctx, c.binding.Stream); v.Stream == nil {
		return err
	}
	same := v.Stream.Created.Equal(progress.Stream)
	if !same {
		if same, err = progress.CopiedIn(ctx, c.broker, v.Stream); err != nil {
			return err
		}
	}

	if same && progress.Rewind == 0 {
		progress.ObserveShares(v, stands.Source.Shares)
	}
	if len(stands.Inbox.Shares) > 0 {
		own, err := c.stream(ctx, c.ownName())
		if own == nil {
			return err
		}
		progress.Inbox.ObserveShares(durable.View{Before: own, Durable: inbox, Stream: own}, stands.Inbox.Shares)
	}

	if loss.Lapsed = same && progress.Lapsed(now, v.Durable, inbox); loss.Lapsed {
		loss.detail("Deliveries were left unacked, and no worker has run or the consumer has been paused for %v, longer than tokens are kept (%v). "+
			"Those that had been committed will take effect a second time.", now.Sub(progress.Seen).Round(time.Second), progress.Retention)
		for _, source := range stands.Source.Readers {
			if source.NumAckPending > 0 {
				loss.detail("Unacked: %s of stream %s, between sequences %d and %d.",
					text.Count(source.NumAckPending, "message"), source.Stream, source.AckFloor.Stream+1, source.Delivered.Stream)
			}
		}
	}

	// With no worker to count lost messages, count them as the next one will.
	if workers, err := c.registry.Workers(ctx); err != nil {
		return err
	} else if len(workers) == 0 && same && v.Durable != nil && progress.Rewind == 0 {
		progress.Observe(v, durable.Sighting{First: true})
		lost = progress.Lost
	} else if backlog := progress.BacklogAfter(0); len(workers) == 0 && !same && backlog > 0 {
		lost.Count, lost.Noticed = lost.Count+backlog, v.Stream.TimeStamp
	}
	return nil
}

func (l *Loss) countMessages(stream string, lost durable.Lost) {
	if l.lostInAll = lost.Count; lost.Count > lost.Accepted {
		l.Messages = int(lost.Count - lost.Accepted)
		l.detail("Stream %s has lost about %s that had not been handled, to its limits, a purge, a deletion or a crash; the last were noticed at %s. "+
			"Only their producer can send them again.", stream, text.Count(l.Messages, "message"), lost.Noticed.UTC().Format(time.RFC3339))
	}
}

// AcceptLoss lets workers start in spite of a loss, and has Status pass over it. The loss must be
// one that [Consumer.Loss] has returned, so that no more is accepted than someone has seen.
func (c *Consumer) AcceptLoss(ctx context.Context, loss Loss) error {
	if loss.of != c.name {
		return fmt.Errorf("accept a loss of consumer %s: it is not one that this consumer's Loss has returned", c.name)
	}
	if loss.StoreLost {
		if err := c.own.ForgetStoreID(ctx); err != nil {
			return fmt.Errorf("forget the store's id: %w", err)
		}
		if err := c.registry.SetMoving(ctx, nil); err != nil {
			return err
		}
	}
	if loss.rollback != nil {
		return loss.rollback.survey.Accept(ctx, c.registry, loss.rollback.loss)
	}
	if loss.OtherNATS {
		site, err := c.site(ctx)
		if site == nil || err != nil {
			return cmp.Or[error](err, jetstream.ErrStreamNotFound)
		}
		return c.registry.Move(ctx, *site)
	}
	if !loss.Lapsed && loss.Messages == 0 {
		return nil
	}
	_, err := c.registry.UpdateProgress(ctx, func(p *registry.Progress, now time.Time) error {
		if loss.Lapsed {
			p.Seen = now
		}
		p.Lost.Accepted = max(p.Lost.Accepted, loss.lostInAll)
		return nil
	})
	return err
}

func (c *Consumer) storeLost(ctx context.Context) (bool, error) {
	id, err := c.own.StoreID(ctx)
	if err != nil || id == 0 {
		return false, err
	}
	switch err := c.backend.Verify(ctx, store.Scope{Name: c.name, StoreID: id}); {
	case errors.Is(err, store.ErrForgot):
		return true, nil
	case err == nil, errors.Is(err, store.ErrDeposed): // the epoch is an ordered worker's affair
		return false, nil
	default:
		return false, fmt.Errorf("check the store's id: %w", err)
	}
}
