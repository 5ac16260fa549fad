package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/record"
)

// Discard has overdue messages dropped for good, by their [Emit.ID]. Whatever they hold back goes on.
//
// It records the decision and returns. A running worker carries it out at its first try from ten
// seconds later, and until then another decision can replace it. If an id is not that of an overdue
// message, nothing is done, and the error matches [ErrNotFound].
func (o *Outbox) Discard(ctx context.Context, ids ...string) error { return o.rule(ctx, "", ids) }

// Redirect has overdue messages published to another subject, with the same headers and Nats-Msg-Id,
// and in their place among those of their keys. One that turns out to be in the stream of its own subject
// is not sent again. Redirect refuses a subject that could not take them, and is otherwise like [Outbox.Discard].
func (o *Outbox) Redirect(ctx context.Context, subject string, ids ...string) error {
	err := (&outbox.Entry{Subject: subject}).Check(o.broker.Server().MaxPayload)
	if err == nil && (strings.HasPrefix(subject, "onceflow.") || strings.HasPrefix(subject, record.Names("").Subject())) {
		err = errors.New("the subject is onceflow's own")
	}
	if err != nil {
		return fmt.Errorf("redirect to %.200q: %w", subject, err)
	}
	return o.rule(ctx, subject, ids)
}

func (o *Outbox) rule(ctx context.Context, to string, ids []string) error {
	if err := o.checkWorkers(ctx); err != nil {
		return err
	}
	var (
		missing = map[string]bool{}
		entries = map[uint64][]int64{}
		stored  = map[uint64]bool{}
		streams = &outlets{servers: o.servers}
	)
	for _, id := range ids {
		missing[id] = true
	}
	for e, err := range o.scan(ctx, func(nonce uint64) { stored[nonce] = true }) {
		if err != nil {
			return err
		}
		if !missing[e.ID] {
			continue
		}
		if err := o.admit(ctx, streams, &e, to); err != nil {
			return fmt.Errorf("nothing was done: message %s: %w", e.ID, err)
		}
		delete(missing, e.ID)
		entries[e.nonce] = append(entries[e.nonce], e.entry)
	}
	if len(missing) > 0 {
		return notFound("nothing was done: %s has no overdue message %.100q; it may have been published since", o.owner, slices.Min(slices.Collect(maps.Keys(missing))))
	}
	if err := o.docket.Prune(ctx, stored); err != nil {
		return err
	}
	for nonce, entries := range entries {
		if err := o.docket.Add(ctx, nonce, entries, to); err != nil {
			return fmt.Errorf("only some of the messages may have been decided on: %w", err)
		}
	}
	return nil
}

// checkWorkers refuses to rule beside a worker that would go on sending the messages.
func (o *Outbox) checkWorkers(ctx context.Context) error {
	workers, err := registry.Registry{Store: o.backend, Consumer: o.docket.Scope}.Workers(ctx)
	return cmp.Or(err, registry.RefuseEarlier(workers, "discards and redirects"))
}

// admit refuses a ruling on a message that would lose or double something.
func (o *Outbox) admit(ctx context.Context, streams *outlets, e *Emit, to string) error {
	if own := ownmsg.Names(o.docket.Scope); strings.HasPrefix(e.Subject, strings.TrimSuffix(own.All(), ">")) {
		return fmt.Errorf("it carries a dead letter or a delayed emit, for which stream %s must have room", own.Stream())
	}
	if to == "" {
		return nil
	}
	if problem, err := streams.problem(ctx, to, e.Size); err != nil {
		return err
	} else if problem != "" {
		return fmt.Errorf("it cannot go to %q: %s", to, problem)
	}
	for _, earlier := range []string{e.Subject, e.RedirectedTo} {
		if earlier == "" || earlier == to {
			continue
		}
		info, err := streams.find(ctx, earlier)
		if err != nil {
			return err
		}
		if problem, _ := streams.problem(ctx, earlier, e.Size); problem == "" && info.Config.Retention != jetstream.LimitsPolicy {
			return fmt.Errorf("it may have been delivered: stream %s could take it, and forgets what has been consumed; cure what holds it up, or discard it", info.Config.Name)
		}
	}
	return nil
}
