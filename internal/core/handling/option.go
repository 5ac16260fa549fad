package handling

import (
	"time"

	"github.com/nats-io/nats.go"
)

// EmitOption is a header or a delay. consumer.EmitOption embeds it.
type EmitOption struct {
	name, value string
	delays      bool
	delay       time.Duration
}

func (o EmitOption) self() EmitOption { return o }

// WithHeader implements consumer.WithHeader.
func WithHeader(name, value string) EmitOption { return EmitOption{name: name, value: value} }

// WithDelay implements consumer.WithDelay.
func WithDelay(d time.Duration) EmitOption { return EmitOption{delays: true, delay: d} }

// ReadEmitOptions returns a nil header if none of the options is one.
func ReadEmitOptions[O interface{ self() EmitOption }](opts []O) (header nats.Header, delay time.Duration) {
	for _, wrapped := range opts {
		opt := wrapped.self()
		if opt.delays {
			delay = opt.delay
			continue
		}
		if header == nil {
			header = make(nats.Header, len(opts))
		}
		header.Add(opt.name, opt.value)
	}
	return header, delay
}
