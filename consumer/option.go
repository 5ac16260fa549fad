package consumer

import (
	"context"

	"github.com/onceflow/onceflow/internal/core/handling"
)

// Option is a setting that depends on the type of the messages.
type Option[T any] struct{ apply func(*reader[T]) }

// WithID says what makes two deliveries the same message. Where id returns "", the
// default of [Meta.ID] applies. An id has at most 1,024 bytes.
func WithID[T any](id func(*Msg[T]) string) Option[T] {
	return Option[T]{func(r *reader[T]) { r.id = id }}
}

// WithFingerprint says what a message's content is. A message with a known id and
// other content is no duplicate: it becomes a dead letter. By default the content
// is the message's bytes; return only the fields that matter if a producer's retry
// can differ in others, or nil never to compare.
func WithFingerprint[T any](content func(T) []byte) Option[T] {
	return Option[T]{func(r *reader[T]) { r.content = content }}
}

// WithOnDead has a function called when a message or timer becomes a dead letter. What it emits is
// committed with the letter, so that a saga can compensate. It must do no I/O. If it fails, its emits
// are dropped, and the letter says why.
//
// It is called once for a message: not again if a redrive fails, and not for one that cannot be
// decoded, or that reuses the id of another.
func WithOnDead[T any](dead func(m *Msg[T], cause error) error) Option[T] {
	return Option[T]{func(r *reader[T]) { r.dead = dead }}
}

// reader decodes messages and finds their identity.
type reader[T any] struct {
	codec   Codec
	key, id func(*Msg[T]) string
	content func(T) []byte
	group   func(*Msg[T]) Group
	dead    func(*Msg[T], error) error

	ignoreUnknown bool
}

func newReader[T any](cfg Config, opts []Option[T]) *reader[T] {
	r := &reader[T]{codec: cfg.withDefaults().Codec}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(r)
		}
	}
	return r
}

// handler takes the types off the reader's functions and handle.
func (r *reader[T]) handler(handle func(context.Context, *Msg[T], *handling.Run) error) handling.Handler {
	h := handling.Handler{
		Keyed: r.key != nil, Decode: r.decode, Attach: attach[T],
		Handle: func(ctx context.Context, m any, run *handling.Run) error { return handle(ctx, m.(*Msg[T]), run) },
	}
	if r.group != nil {
		h.Gate = r.gate
	}
	if r.dead != nil {
		h.Dead = func(m any, cause error) error { return r.dead(m.(*Msg[T]), cause) }
	}
	return h
}

func (r *reader[T]) decode(meta *handling.Meta, data []byte) (handling.Decoded, error) {
	m := &Msg[T]{Meta: Meta(*meta)}
	d := handling.Decoded{Value: m, Content: data}
	if err := handling.Unmarshal(r.codec, data, &m.Data); err != nil {
		return d, err
	}
	if r.key != nil {
		d.Key = r.key(m)
	}
	if r.id != nil {
		d.ID = r.id(m)
	}
	if r.content != nil {
		d.Content = r.content(m.Data)
	}
	return d, nil
}
