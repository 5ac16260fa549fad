package consumer

import (
	"encoding/hex"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

// Meta is what is known of a message apart from its content. The functions that
// give a message its key and id see only Consumer and the fields from Subject on.
type Meta struct {
	// Consumer is Config.Name.
	Consumer string
	// ID is what makes two deliveries the same message, within its key: the result
	// of [WithID], else the Nats-Msg-Id header, else the CloudEvents source and id,
	// else the message's position in the stream.
	ID string
	// Key is the entity that the message is about, for a keyed consumer.
	Key string
	// Stamp is the message's Snowflake ID, the same on every delivery.
	Stamp idgen.ID
	// Attempt counts from 1. Only failures of the handler raise it.
	Attempt int
	// Now is when this run began, by the store's clock, which timers also follow.
	Now time.Time
	// Timer is the name of the timer that has fired, if this is no ordinary message.
	// Data is then the zero value, or what [SetTimer] was given.
	Timer string
	// Type is the [Type.Name] of the route that takes the message, in a consumer made by [NewRouted].
	Type string
	// Redriven says that the message was a dead letter.
	Redriven bool

	Subject string
	Header  nats.Header // must not be changed
	// Stream, Sequence and Stored are the message's position.
	Stream   string
	Sequence uint64
	Stored   time.Time
}

// IdempotencyKey returns 32 hex digits that stand for this message: the same on
// every run, on every worker, and after a redrive. Pass it to any outside system
// that the handler calls. For two calls to one system, add a suffix to it.
func (m Meta) IdempotencyKey() string {
	id := store.NewTokenID(m.Consumer, m.Key, m.ID)
	return hex.EncodeToString(id[:])
}

// Msg is a message in a handler's hands. Its methods may be called from any
// goroutine until the handler returns.
type Msg[T any] struct {
	Meta
	Data T

	run *handling.Run
}

var errNoRun = errors.New("consumer: the message is not being handled; to test a handler, use package consumertest")

// Emit adds a message to the handler's effects: it is published to JetStream,
// once, if and after they are committed. v goes through Config.Codec, unless it
// is a []byte. If no stream takes the subject, the message waits in the outbox.
//
// A message that could never be published, such as one above the server's payload
// limit, is refused with a [Permanent] error.
func (m *Msg[T]) Emit(subject string, v any, opts ...EmitOption) error {
	if m.run == nil {
		return errNoRun
	}
	header, delay := handling.ReadEmitOptions(opts)
	return m.run.Emit(subject, header, v, delay)
}

// NewID returns a new Snowflake ID, unique among all workers of the store.
func (m *Msg[T]) NewID() (idgen.ID, error) {
	if m.run == nil {
		return 0, errNoRun
	}
	return m.run.NewID()
}

// EmitOption is an option of [Msg.Emit].
type EmitOption struct{ emitOption }

type emitOption = handling.EmitOption

// WithHeader adds a header to an emitted message. Nats-Msg-Id is onceflow's to set.
func WithHeader(name, value string) EmitOption { return EmitOption{handling.WithHeader(name, value)} }

// WithDelay has an emitted message published after a while, when a timer set for then would fire.
// It keeps no order with other emits, has at most 2 MiB, and cannot be cancelled: for that, set a
// timer and emit when it fires.
func WithDelay(d time.Duration) EmitOption { return EmitOption{handling.WithDelay(d)} }

func attach[T any](value any, meta *handling.Meta, run *handling.Run) any {
	m, ok := value.(*Msg[T])
	if !ok {
		m = new(Msg[T])
	}
	m.Meta, m.run = Meta(*meta), run
	return m
}
