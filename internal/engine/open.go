package engine

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/durable"
	"github.com/onceflow/onceflow/internal/ownstream"
	"github.com/onceflow/onceflow/internal/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// open sets up a session, waiting for NATS, for the store, and for its turn to own
// an ordered consumer.
func (w *worker) open(ctx context.Context) (*session, error) {
	s := &session{worker: w, acks: ackGate{conn: w.js.Conn()}}
	for stoodBy := false; ; stoodBy = true {
		if err := w.retry(ctx, ctx, "start", s.bind); err != nil {
			return nil, err
		}
		w.opened = true
		var mine bool
		err := w.retry(ctx, ctx, "take over", func(ctx context.Context) (err error) {
			mine, err = s.takeOver(ctx)
			return err
		})
		if err != nil {
			s.abdicate()
			return nil, err
		}
		if mine {
			return s, nil
		}
		if !stoodBy {
			w.cfg.Logger.Info("standing by: another worker owns the ordered consumer")
		}
		if err := s.standBy(ctx); err != nil {
			return nil, err
		}
	}
}

// bind finds or creates the streams and durable consumers, and checks that they and
// the store are the ones that the consumer's name stands for.
func (s *session) bind(ctx context.Context) error {
	if err := s.connection(); err != nil {
		return err
	}
	s.maxPayload.Store(s.js.Conn().MaxPayload())
	source, err := s.js.Stream(ctx, s.cfg.Source.Stream)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound) && !s.opened:
		return fmt.Errorf("%w: stream %s does not exist; create it, or correct Config.Stream", durable.ErrRefused, s.cfg.Source.Stream)
	case err != nil:
		return fmt.Errorf("open stream %s: %w", s.cfg.Source.Stream, err)
	}
	s.stream, s.streamCreated = source, source.CachedInfo().Created

	for _, step := range []func(context.Context) error{s.bindStore, s.bindSource, s.bindInbox, s.resume} {
		err := step(ctx)
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.Code == http.StatusBadRequest && !transient(api) {
			return fmt.Errorf("%w: %w", durable.ErrRefused, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// transient reports whether a cluster that is missing a server can give this answer.
func transient(api *jetstream.APIError) bool {
	const noPeers jetstream.ErrorCode = 10005
	return api.ErrorCode == noPeers
}

// connection returns nil if a request to NATS is worth making.
func (e *Engine) connection() error {
	switch e.js.Conn().Status() {
	case nats.CONNECTED:
		return nil
	case nats.CLOSED:
		return nats.ErrConnectionClosed
	default:
		return errDisconnected
	}
}

// bindStore learns the store's id from onceflow's own stream, writing it there on
// the consumer's first run.
func (s *session) bindStore(ctx context.Context) (err error) {
	if s.own, err = ownstream.Ensure(ctx, s.js, s.cfg.Name, s.stream.CachedInfo().Config); err != nil {
		return err
	}
	id, err := s.own.StoreID(ctx)
	if err == nil && id == 0 {
		if id, err = s.backend.Bind(ctx, s.cfg.Name, store.Nonce()); err == nil {
			id, err = s.own.RecordStoreID(ctx, id)
		}
	}
	if err != nil {
		return err
	}
	s.scope = store.Scope{Name: s.cfg.Name, StoreID: id}
	if err := s.backend.Verify(ctx, s.scope); !errors.Is(err, store.ErrDeposed) { // takeOver sees to the epoch
		return err
	}
	return nil
}

func (s *session) bindSource(ctx context.Context) error {
	spec := s.cfg.Source
	found, err := spec.Find(ctx, s.js)
	if err != nil {
		return err
	}
	binding := registry.Binding{
		Stream: spec.Stream, Filter: spec.Filter(found), Keying: registry.Unkeyed, Version: s.cfg.Version,
		Durable: spec.Name, Ordered: s.cfg.Ordered, Lease: s.cfg.Lease,
	}
	if s.cfg.Handler.Keyed {
		binding.Keying = registry.Keyed
	} else if s.cfg.Ordered {
		binding.Keying = registry.WholeStream
	}
	// A refused worker must leave nothing behind: no durable consumer with a filter
	// that the binding forbids, and no binding with one that the server does.
	recorded, err := s.registry.Binding(ctx)
	if err == nil {
		err = recorded.Admit(binding)
	}
	if err != nil {
		return err
	}
	consumer, err := spec.Ensure(ctx, s.js, found)
	if err != nil {
		return err
	}
	s.source = newFeed(spec, consumer)
	binding.Retention = s.retention()
	if err := s.registry.Bind(ctx, binding); err != nil {
		return err
	}

	// The settled range is only as good as the pairing of stream and consumer.
	again, err := s.js.Stream(ctx, spec.Stream)
	if err != nil {
		return err
	}
	if !again.CachedInfo().Created.Equal(s.streamCreated) {
		return errors.New("the stream was recreated just now")
	}
	if !s.opened {
		for _, f := range durable.Inspect(consumer.CachedInfo().Config) {
			s.cfg.Logger.Warn("the durable consumer has a risky setting", "setting", f.Setting, "risk", f.Risk, "fix", f.Fix)
		}
	}
	return nil
}

func (s *session) bindInbox(ctx context.Context) error {
	names := ownstream.Names(s.cfg.Name)
	spec := durable.Spec{
		Owner: s.cfg.Name, Stream: names.Stream(), Name: ownstream.InboxDurable,
		Subjects: []string{names.Inbox()}, AckWait: s.cfg.Lease,
	}
	consumer, err := spec.Find(ctx, s.js)
	if err == nil {
		consumer, err = spec.Ensure(ctx, s.js, consumer)
	}
	if err == nil {
		s.inbox = newFeed(spec, consumer)
	}
	return err
}

// feed is a durable consumer that a session pulls from.
type feed struct {
	spec   durable.Spec
	opened *jetstream.ConsumerInfo // as the session found it
}

func newFeed(spec durable.Spec, c jetstream.Consumer) *feed {
	return &feed{spec: spec, opened: c.CachedInfo()}
}

// errGone ends a session whose acks would now mean other messages.
var errGone = fmt.Errorf("%w: a stream or durable consumer was deleted or recreated", errRestart)

// info asks the server about the feed, and fails with errGone unless it is the
// durable consumer that the session began with.
func (f *feed) info(ctx context.Context, js jetstream.JetStream) (*jetstream.ConsumerInfo, error) {
	c, err := js.Consumer(ctx, f.spec.Stream, f.spec.Name) // a handle of its own, since Info writes to one
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, errGone
	case err != nil:
		return nil, err
	case !c.CachedInfo().Created.Equal(f.opened.Created):
		return nil, errGone
	}
	return c.CachedInfo(), nil
}
