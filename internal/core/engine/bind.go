package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/journal"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/format/message"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// binding is the streams, the durable consumers and the store that a consumer's name stands for.
type binding struct {
	scope         store.Scope
	home          registry.Home
	own           *ownstream.Stream
	source, inbox *durable.Feed // that are read
	progress      *progress

	journal *journal.Journal // nil without Config.Journal
	survey  *rollback.Survey
	mended  time.Time       // Progress.Mended, as read before the survey
	replay  *message.Replay // the last that was prepared, or nil
	emptied bool            // the store has lost its data, and the journal may have it all
}

// justEmptied reports whether the store has lost its data since the binding looked at it. The next
// one finds out whether the journal can rebuild it. b may be nil.
func (b *binding) justEmptied(err error) bool {
	return errors.Is(err, store.ErrForgot) && b != nil && b.journal != nil && !b.emptied
}

// binder makes a worker's bindings.
type binder struct {
	*env
	bound                 bool             // it has made one before
	sourceGone, inboxGone durable.Position // what the last session found the streams to have lost
	lastMark              *ownmsg.Mark     // of the last session, whose messages may not have arrived
}

// remember takes note of what a binding's session has found out.
func (b *binder) remember(ended *binding, marks *rollback.Writer) {
	if mark := marks.Mark(); len(mark.Counts) > 0 {
		b.lastMark = &mark
	}
	b.rememberGone(ended)
}

func (b *binder) rememberGone(ended *binding) {
	anchors := ended.progress.anchors
	b.sourceGone, b.inboxGone = cmp.Or(ended.source.Gone(), anchors[scheduler.Source].Gone()), cmp.Or(ended.inbox.Gone(), anchors[scheduler.Inbox].Gone())
}

// bind finds or creates the streams and durable consumers, and checks that they and the store are
// the ones that the consumer's name stands for. If the store has gone back in time, it stops short
// of the durable consumers, and the error matches fault.ErrRolledBack.
func (b *binder) bind(ctx context.Context) (*binding, error) {
	stream, err := b.Broker.Stream(ctx, b.cfg.Source.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) && !b.bound {
		return nil, fault.Refusef(jetstream.ErrStreamNotFound, "stream %s does not exist; create it, or correct Config.Stream", b.cfg.Source.Stream)
	}
	made := new(binding)
	if err == nil {
		err = b.bindStore(ctx, made, stream)
	}
	if err == nil {
		err = b.checkMarks(ctx, made)
	}
	if err == nil {
		made.replay, err = b.registry.Replay(ctx)
	}
	if err == nil {
		err = b.bindFeeds(ctx, made)
	}
	if err == nil {
		err = made.progress.takeStock(ctx)
		b.rememberGone(made)
	}

	switch api, ok := errors.AsType[*jetstream.APIError](err); {
	case err == nil:
		b.bound = true
	case errors.Is(err, fault.ErrRefused): // perhaps only since the store has lost its data meanwhile
		err = cmp.Or(b.verify(ctx, made.scope), err)
	case errors.Is(err, ownstream.ErrNamesake):
		err = fault.Refusef(fault.ErrConfig, "%w", err)
	case ok && api.Code == http.StatusBadRequest && !transient(api):
		err = fault.Refusef(fault.ErrServerRefused, "%w", err)
	}
	return made, err
}

// transient reports whether a cluster that is missing a server can give this answer.
func transient(api *jetstream.APIError) bool {
	const noPeers jetstream.ErrorCode = 10005
	return api.ErrorCode == noPeers
}

// bindStore learns the store's id from onceflow's own stream, writing it there on
// the consumer's first run.
func (b *binder) bindStore(ctx context.Context, made *binding, source *jetstream.StreamInfo) (err error) {
	if made.own, err = ownstream.Ensure(ctx, b.Host, b.Broker, b.cfg.Name, source.Config); err != nil {
		return err
	}
	if b.Broker.Server().Domain != "" {
		if err := (&echo{env: b.env}).probeOwnStream(ctx, b.cfg.tick()); err != nil {
			return err
		}
	}
	id, err := b.storeID(ctx, made.own)
	if err != nil {
		return err
	}
	made.scope = store.Scope{Name: b.cfg.Name, StoreID: id}
	err = b.verify(ctx, made.scope)
	if made.emptied = errors.Is(err, store.ErrForgot) && b.cfg.Journal > 0; err != nil && !made.emptied {
		return err
	}
	site := registry.Site{Broker: b.Broker, Source: source, Own: made.own.Info(), Bound: id != 0}
	if made.home = site.Home(); !made.emptied {
		if err := b.registry.MoveIn(ctx, site); err != nil {
			return err
		}
	}
	if id == 0 {
		if id, err = b.Store.Bind(ctx, b.cfg.Name, b.Host.Nonce()); err == nil {
			made.scope.StoreID, err = made.own.RecordStoreID(ctx, id)
		}
		if err != nil {
			return err
		}
	}
	if b.cfg.Journal > 0 {
		made.journal, err = journal.Open(ctx, journal.Config{Host: b.Host, Broker: b.Broker, Store: b.Store, Scope: made.scope}, b.cfg.Journal, source.Config)
		return err
	}
	return nil
}

// checkMarks fails if the store lacks something that acks or emits rest on.
func (b *binder) checkMarks(ctx context.Context, made *binding) error {
	progress, _, err := b.registry.Progress(ctx) // first, since what it says is acked was marked before
	if err != nil {
		return err
	}
	made.mended = progress.Mended
	var mine []ownmsg.Mark
	if b.lastMark != nil {
		mine = append(mine, *b.lastMark)
	}
	if made.survey, err = rollback.Take(ctx, made.own, b.Store, made.scope, mine...); err != nil {
		return err
	}
	if b.lastMark != nil && (b.lastMark.StoreID != made.scope.StoreID || made.survey.Has(b.lastMark) || made.own.PublishMark(ctx, b.lastMark) == nil) {
		b.lastMark = nil
	}
	switch loss := made.survey.Loss(); {
	case loss != nil:
		return loss.Explain(b.cfg.Name)
	case made.emptied:
		return store.ErrForgot
	case made.survey.Marked():
		return nil
	}
	// A worker of format 1 may have committed messages, even if it has settled none.
	if before, err := b.registry.Binding(ctx); err != nil || len(progress.Ranges) == 0 && (before.Stream == "" || before.Retention > 0) {
		return err
	}
	mark, err := rollback.Inherit(ctx, b.Host, b.Store, made.scope, ownmsg.Note{Source: progress.Floor(), Inbox: progress.Inbox.Floor()})
	if err == nil {
		_ = made.own.PublishMark(ctx, &mark) // a session says so if the stream takes no marks
	}
	return err
}

// verify checks that the store is the consumer's, if it has one yet. takeOver sees to the epoch.
func (b *binder) verify(ctx context.Context, scope store.Scope) error {
	if scope.StoreID == 0 {
		return nil
	}
	if err := b.Store.Verify(ctx, scope); !errors.Is(err, store.ErrDeposed) {
		return err
	}
	return nil
}

// sourceSpec completes the source's spec from what the consumer's name stands for, and returns
// the binding that goes with it. It refuses a worker that contradicts the name.
func (b *binder) sourceSpec(ctx context.Context) (durable.Spec, registry.Binding, error) {
	spec := b.cfg.Source
	recorded, err := b.registry.Binding(ctx)
	if err != nil {
		return spec, recorded, err
	}
	found, err := spec.Find(ctx, b.Broker)
	if err != nil {
		return spec, recorded, err
	}
	spec.InUse = recorded.Durable == spec.Name
	adopted := found != nil && durable.Foreign(found)
	if len(spec.Subjects) == 0 && spec.InUse && (adopted || recorded.Adopted) {
		spec.Subjects = recorded.Filter
	} else if len(spec.Subjects) == 0 && adopted {
		spec.Subjects = durable.Filter(found.Config)
	}
	record := registry.Binding{
		Stream: spec.Stream, Filter: spec.Filter(), Keying: registry.Unkeyed, Version: b.cfg.Version, Adopted: adopted,
		Durable: spec.Name, Ordered: b.cfg.Ordered, Lease: b.cfg.Lease, Retention: b.cfg.Retention, Journal: b.cfg.Journal, Renames: b.cfg.Renames,
		Index: b.cfg.Index, References: b.cfg.References, Partitions: b.cfg.Partitions,
	}
	if b.cfg.Handler.Keyed {
		record.Keying = registry.Keyed
	} else if b.cfg.Ordered {
		record.Keying = registry.WholeStream
	}
	return spec, record, recorded.Admit(record)
}

// bindFeeds readies the two durable consumers. A refused worker must leave nothing behind: no
// durable consumer with a filter that the binding forbids, and no binding with one that the
// server does.
func (b *binder) bindFeeds(ctx context.Context, made *binding) error {
	source, record, err := b.sourceSpec(ctx)
	if err != nil {
		return err
	}
	names := ownmsg.Names(b.cfg.Name)
	inbox := durable.Spec{
		Owner: b.cfg.Name, Stream: names.Stream(), Name: ownmsg.InboxDurable,
		Subjects: []string{names.Inbox()}, AckWait: b.cfg.Lease, InUse: true,
	}
	var sourcePlan, inboxPlan durable.Plan
	_, err = b.registry.UpdateProgress(ctx, func(p *registry.Progress, now time.Time) (err error) {
		if b.cfg.Index != nil && p.Index == nil && !source.InUse && p.Durable.IsZero() && p.Mended.IsZero() { // there are no entities yet
			p.Index = &registry.Coverage{Plan: *b.cfg.Index, ID: b.Host.Nonce(), Complete: true}
		}
		if sourcePlan, err = source.Plan(ctx, b.Broker, &p.Track, b.sourceGone); err == nil {
			inboxPlan, err = inbox.Plan(ctx, b.Broker, &p.Inbox, b.inboxGone)
		}
		if inboxPlan.StreamLost {
			p.OwnLost, p.Rearm = now, true
		}
		return err
	})
	if err != nil {
		return err
	}
	if inboxPlan.StreamLost {
		b.cfg.Logger.Error("onceflow's own stream was lost or put back, and dead letters may be gone with it; the store is whole, so work goes on",
			"stream", names.Stream())
	}
	b.logLost(sourcePlan.Lost)
	sourcePlan.InheritPause(inboxPlan)
	inboxPlan.InheritPause(sourcePlan)
	b.sourceGone, b.inboxGone = durable.Position{}, durable.Position{}
	if made.source, err = sourcePlan.Apply(ctx, b.Broker, b.cfg.Logger); err != nil {
		return err
	}
	if made.inbox, err = inboxPlan.Apply(ctx, b.Broker, b.cfg.Logger); err != nil {
		return err
	}
	if !b.bound {
		for _, f := range durable.Inspect(made.source.Opened.Config) {
			b.cfg.Logger.Warn("the durable consumer has a risky setting", "setting", f.Setting, "risk", f.Risk, "fix", f.Fix)
		}
	}
	record.Retention = max(b.cfg.Retention, handling.MinRetention*max(b.cfg.Lease, made.source.Opened.Config.AckWait))
	made.progress = &progress{env: b.env, anchors: [2]*durable.Feed{made.source, made.inbox}, retention: record.Retention}
	return b.registry.Bind(ctx, record)
}
