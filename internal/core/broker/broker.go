// Package broker is JetStream as the core sees it. Client is the real one, which talks to the
// server itself wherever nats.go's way would trust an answer too far: every read is answered
// by the stream's leader, and every receipt is checked. The simulation has another.
package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Broker is a connection to a JetStream account. It is safe for concurrent use. While it is
// disconnected it sends nothing, since that could arrive after any length of time.
//
// A server's refusal is a *jetstream.APIError, so jetstream.ErrStreamNotFound and the like match.
type Broker interface {
	// Connected returns nil, ErrDisconnected, or nats.ErrConnectionClosed if that is for good.
	Connected() error
	// Reconnects counts the connections after the first. Each may have lost what was sent before it.
	Reconnects() uint64
	// Server describes the server that was last connected to.
	Server() Server

	Streams
	Consumers

	// Publish returns nil once a stream has stored the message.
	Publish(ctx context.Context, msg *nats.Msg) error
	// Send publishes a message, and asks for no receipt. It does not keep data.
	Send(subject string, data []byte) error
	// NewPublisher is for many messages at once. It waits for their receipts for timeout.
	NewPublisher(timeout time.Duration) (Publisher, error)
	// Listeners sends a request and counts who answers: nobody, one, or two for more than one.
	// It waits for the first answer until ctx ends, and for the second for linger.
	Listeners(ctx context.Context, msg *nats.Msg, linger time.Duration) (int, error)
}

// Reader reads streams as their leaders have them.
type Reader interface {
	Stream(ctx context.Context, name string) (*jetstream.StreamInfo, error)
	// Next returns the first message from a sequence on that matches the filter, or nil.
	Next(ctx context.Context, stream string, from uint64, filter string) (*jetstream.RawStreamMsg, error)
}

// Streams reads and changes streams.
type Streams interface {
	Reader
	// StreamOf returns the name of the stream that takes a subject, or "".
	StreamOf(ctx context.Context, subject string) (string, error)
	// Subjects returns how many messages a stream has on each subject that matches a filter.
	Subjects(ctx context.Context, stream, filter string) (map[string]uint64, error)
	// Get returns the message with a sequence, or nil.
	Get(ctx context.Context, stream string, seq uint64) (*jetstream.RawStreamMsg, error)
	// Last returns the last message on a subject, or nil.
	Last(ctx context.Context, stream, subject string) (*jetstream.RawStreamMsg, error)
	// Skim quickly visits the first messages of a span, with none left out, while visit returns
	// true. It may stop anywhere, and does not say why. Use Scan.
	Skim(ctx context.Context, span Span, visit func(*jetstream.RawStreamMsg) bool)

	CreateStream(ctx context.Context, cfg jetstream.StreamConfig) error
	UpdateStream(ctx context.Context, cfg jetstream.StreamConfig) error
	// Purge deletes the messages that match a filter and, unless it is zero, lie below a sequence.
	Purge(ctx context.Context, stream, filter string, below uint64) error
	// Delete deletes one message.
	Delete(ctx context.Context, stream string, seq uint64) error
}

// Consumers reads and changes durable consumers.
type Consumers interface {
	Consumer(ctx context.Context, stream, name string) (*jetstream.ConsumerInfo, error)
	// ConsumerNames names a stream's consumers.
	ConsumerNames(ctx context.Context, stream string) ([]string, error)
	// CreateConsumer fails with jetstream.ErrConsumerExists if the name has other settings.
	CreateConsumer(ctx context.Context, stream string, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error)
	UpdateConsumer(ctx context.Context, stream string, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error)
	// DeleteConsumer succeeds if there is no such consumer.
	DeleteConsumer(ctx context.Context, stream, name string) error
	// ResetConsumer has a consumer forget what it has delivered, number its deliveries from 1
	// again, and go on from a sequence or, if that is zero, from its ack floor. The error matches
	// errors.ErrUnsupported if the server is too old, or the sequence lies before the consumer's start.
	ResetConsumer(ctx context.Context, stream, name string, seq uint64) error

	NewPuller(stream, consumer string) (Puller, error)
	// Answer sends an answer, and does not wait. It is not fenced: it settles whatever message
	// has the delivery's sequence in a consumer of that name.
	Answer(a Answer)
	// Flush returns once the server has read all that was sent.
	Flush(ctx context.Context) error
}

// Puller asks one consumer for messages. It is for one goroutine.
type Puller interface {
	// Pull asks for up to n messages, within the consumer's limits, and hands over each as it
	// comes, saying whether another is waiting. It returns when the server will send no more,
	// which is after expiry at the latest.
	Pull(limits *jetstream.ConsumerConfig, n int, expiry time.Duration, receive func(d Delivery, more bool)) error
	Close()
}

// Delivery is a message as a consumer delivers it.
type Delivery struct {
	Subject  string
	Header   nats.Header
	Data     []byte
	Sequence uint64    // in its stream
	Stored   time.Time // by the server's clock
	Number   uint64    // counts the consumer's deliveries, redeliveries included
	Again    bool      // it is a redelivery
	Pending  uint64    // how many messages the consumer has yet to deliver
	Reply    string    // the subject of its answers
}

// Answer is what a worker says of a delivery.
type Answer struct {
	Reply string
	Verb  Verb
	Delay time.Duration // with Nak
	// Notice is for the worker to Send before an Ack, or nil. It waits for as long as the ack does.
	Notice *Notice
}

// Notice is a message that tells a delivery's sender how it has ended.
type Notice struct {
	Subject string
	Data    []byte
}

// AckSubject is the subject of the answers to a delivery that somebody else has had.
func AckSubject(stream, consumer string, sequence, number uint64) string {
	return fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", stream, consumer, sequence, number)
}

// Echo is a request that the server answers on a delivery's ack subject. It does not know the
// body, and so does nothing else.
func Echo(ackSubject string) *nats.Msg { return &nats.Msg{Subject: ackSubject, Data: []byte("?")} }

// Verb is the kind of an Answer.
type Verb uint8

// The verbs.
const (
	Ack    Verb = iota // it is settled
	Nak                // deliver it again, after Delay
	Extend             // it is still being worked on
)

// Publisher sends batches of messages, and collects their receipts.
type Publisher interface {
	// Begin starts a batch of n messages.
	Begin(n int) Batch
	Close()
}

// Batch is messages whose receipts are awaited together. It is for one goroutine at a time.
type Batch interface {
	// Send sends message i at once, or never. It does not keep msg.
	Send(i int, msg *nats.Msg)
	// Wait returns, for each message, nil if it is stored, and otherwise why it may not be.
	Wait(ctx context.Context) []error
}

// Errors of a Broker.
var (
	ErrDisconnected = errors.New("not connected to NATS")
	// ErrDeleted is the answer to a pull whose consumer is deleted while it waits.
	ErrDeleted = errors.New("the consumer was deleted")
	// ErrNoStream is the server's answer to a publish that nobody listens to.
	ErrNoStream = errors.New("no stream takes the subject")
	// ErrNoReceipt is the error of a message of a Batch that was not sent, or not answered.
	ErrNoReceipt = errors.New("JetStream did not answer")
	// ErrIDTaken is the answer of a replicated stream that has seen a message's id, but has not
	// stored the message. NATS 2.10 says so with a receipt for a duplicate at sequence zero, and
	// goes on saying so after it has refused the first copy.
	ErrIDTaken = errors.New("the stream has seen the message's id but has not stored it: a copy is on its way, " +
		"or NATS 2.10 refused one and remembers it until the duplicate window has passed")
)

// Server describes a NATS server.
type Server struct {
	Version    Version
	Domain     string // of JetStream, if it has one
	MaxPayload int
}

// Version is the version of a NATS server, such as 2.11.8.
type Version string

// Before reports whether the version is older than major.minor. One that cannot be read
// has the benefit of the doubt.
func (v Version) Before(major, minor int) bool {
	var a, b int
	_, err := fmt.Sscanf(string(v), "%d.%d", &a, &b)
	return err == nil && (a < major || a == major && b < minor)
}
