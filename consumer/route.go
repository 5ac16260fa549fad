package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/format/cloudevent"
	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/text"
)

// Route is a [Type] with its handler, for a consumer whose entities hold an S.
type Route[S any] struct{ route }

type route struct {
	name   string
	by     By
	keyed  bool
	broken error

	// decode reads a message, whose key, id and fingerprint it leaves to the options if the type has none.
	decode      func(options *reader[any], meta *handling.Meta, data []byte) (handling.Decoded, error)
	decodeTimer func(Codec, []byte) (any, error)
	handle      func(context.Context, *Msg[any], *handling.Run) error
}

// On routes a type of message to a handler like that of [New]. It does not use the type's Key.
func On[T any](t Type[T], handle func(context.Context, *Msg[T]) error) Route[struct{}] {
	t.Key = nil
	return Route[struct{}]{newRoute(t, false, handle != nil, withoutEntity(handle))}
}

// OnKeyed routes a type of message or timer to a handler like that of [NewKeyed].
func OnKeyed[T, S any](t Type[T], handle func(context.Context, *Msg[T], *Entity[S]) error) Route[S] {
	return Route[S]{newRoute(t, true, handle != nil, withEntity(handle))}
}

func newRoute[T any](t Type[T], keyed, hasHandler bool, handle func(context.Context, *Msg[T], *handling.Run) error) route {
	r := route{name: t.Name, by: t.By, keyed: keyed, broken: t.check(keyed)}
	if !hasHandler {
		r.broken = errors.New("its handler is nil")
	}
	r.decode = func(options *reader[any], meta *handling.Meta, data []byte) (handling.Decoded, error) {
		d, err := (&reader[T]{codec: options.codec, key: t.Key, id: t.ID, content: t.Fingerprint}).decode(meta, data)
		if err != nil {
			return d, err
		}
		m := &Msg[any]{Meta: Meta(*meta), Data: d.Value.(*Msg[T]).Data}
		if d.Value = m; t.ID == nil && options.id != nil {
			d.ID = options.id(m)
		}
		if t.Fingerprint == nil && options.content != nil {
			d.Content = options.content(m.Data)
		}
		return d, nil
	}
	r.decodeTimer = func(codec Codec, data []byte) (any, error) {
		var v T
		err := handling.UnmarshalEntity(codec, data, &v)
		return &Msg[any]{Data: v}, err
	}
	r.handle = func(ctx context.Context, m *Msg[any], run *handling.Run) error {
		data, _ := m.Data.(T) // which fails only for a nil interface
		return handle(ctx, &Msg[T]{Meta: m.Meta, Data: data, run: m.run}, run)
	}
	return r
}

// WithIgnoreUnknown makes [NewRouted] pass over a message that no route takes, in place of a dead letter.
func WithIgnoreUnknown() Option[any] {
	return Option[any]{func(r *reader[any]) { r.ignoreUnknown = true }}
}

// NewRouted makes a consumer with a Go type and a handler for each type of message. The first route
// that takes a message gets it. If there is none, the message is a dead letter; see [WithIgnoreUnknown].
// Either way, it is left to workers with a higher Config.Version while there are any.
//
// The routes are all made by [On], or else by [OnKeyed] and fsm.Routes. Those of one key share its
// entity, and its ids. The options see every type; [As] and [Meta.Type] tell them apart.
func NewRouted[S any](js jetstream.JetStream, s *idem.Store, cfg Config, routes []Route[S], opts ...Option[any]) (*Consumer, error) {
	r := &router{options: newReader(cfg, opts), entityCodec: cfg.withDefaults().EntityCodec}
	for i := range routes {
		if err := r.add(routes[i].route, cfg.Subjects); err != nil {
			return nil, configError(fmt.Errorf("the route for %s: %w", describe(routes[i].by, routes[i].name), err))
		}
	}
	if !slices.ContainsFunc(r.routes, func(x route) bool { return x.by != ByTimer }) {
		return nil, configError(errors.New("no route takes messages"))
	}
	handler := r.options.handler(r.handle)
	handler.Keyed, handler.Decode, handler.DecodeTimer = r.routes[0].keyed, r.decode, r.decodeTimer
	handler.CheckData = checkData[S]
	return build(js, s, cfg, handler)
}

type router struct {
	routes      []route
	options     *reader[any]
	entityCodec Codec
}

func (r *router) add(x route, subjects []string) error {
	switch {
	case x.handle == nil:
		return errors.New("it was not made by On or OnKeyed")
	case x.broken != nil:
		return x.broken
	case x.by == BySubject && len(subjects) > 0 && !slices.ContainsFunc(subjects, func(s string) bool { return subject.Overlap(s, x.name) }):
		return fmt.Errorf("it would get nothing, since Config.Subjects is %q", subjects)
	}
	for _, earlier := range r.routes {
		switch {
		case earlier.keyed != x.keyed:
			return errors.New("routes with and without an entity cannot share a consumer")
		case earlier.name == x.name:
			return errors.New("another route has that name")
		case earlier.by == BySubject && x.by == BySubject && subject.Covers(earlier.name, x.name):
			return fmt.Errorf("it would get nothing, since the route for %q comes first", earlier.name)
		}
	}
	r.routes = append(r.routes, x)
	return nil
}

func (r *router) named(name string) *route {
	if i := slices.IndexFunc(r.routes, func(x route) bool { return x.name == name }); i >= 0 {
		return &r.routes[i]
	}
	return nil
}

func (r *router) decode(meta *handling.Meta, data []byte) (handling.Decoded, error) {
	var (
		event  *cloudevent.Event
		looked []string
	)
	for i := range r.routes {
		x, content := &r.routes[i], data
		var has string
		switch x.by {
		case ByTimer:
			continue
		case BySubject:
			if has = meta.Subject; subject.Matches(x.name, has) {
				has = x.name
			}
		case ByCloudEvent:
			if event == nil {
				event = new(cloudevent.Read(meta.Header, data))
			}
			has, content = event.Type, event.Data
		default:
			has = meta.Header.Get(string(x.by[len(byHeader):]))
		}
		if has == x.name {
			if meta.Type != x.name { // on a second reading, others may be looking at meta
				meta.Type = x.name
			}
			return x.decode(r.options, meta, content)
		}
		if i == len(r.routes)-1 || r.routes[i+1].by != x.by {
			looked = append(looked, describe(x.by, text.Clip(has, 200)))
		}
	}
	if r.options.ignoreUnknown {
		return handling.Decoded{}, handling.ErrUnwanted
	}
	slices.Sort(looked)
	return handling.Decoded{}, fmt.Errorf("no route takes %s", strings.Join(slices.Compact(looked), " or "))
}

func (r *router) decodeTimer(name string, data []byte) (any, error) {
	if x := r.named(name); x != nil && x.by == ByTimer {
		return x.decodeTimer(r.entityCodec, data)
	}
	return nil, errors.New("no route takes this timer")
}

func (r *router) handle(ctx context.Context, m *Msg[any], run *handling.Run) error {
	return r.named(cmp.Or(m.Timer, m.Type)).handle(ctx, m, run)
}
