// Package oteltrace traces consumers with OpenTelemetry.
//
// Each run of a handler is a span, and a child of the span that published its
// message. What the handler emits carries the span's context through the outbox, so
// one trace runs from a producer through any number of consumers.
package oteltrace

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/onceflow/onceflow/consumer"
)

const scope = "github.com/onceflow/onceflow/telemetry/oteltrace"

// Config configures tracing. The zero value suits most programs.
type Config struct {
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider
	// Propagator defaults to W3C Trace Context and Baggage. It is not the global one,
	// which passes on nothing unless it has been set.
	Propagator propagation.TextMapPropagator
}

var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

func (c Config) withDefaults() Config {
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.Propagator == nil {
		c.Propagator = w3c
	}
	return c
}

// Hooks returns the hooks for any number of consumers. Put them first in
// consumer.Config.Hooks, so that the others run inside the span.
func Hooks(cfg Config) consumer.Hooks {
	cfg = cfg.withDefaults()
	tracer := cfg.TracerProvider.Tracer(scope)
	return consumer.Hooks{
		Around: func(ctx context.Context, m consumer.Meta, next func(context.Context) error) error {
			// A span around Consumer.Run is no parent for a message that has none.
			ctx = cfg.Propagator.Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), carrier(m.Header))
			ctx, span := tracer.Start(ctx, "process "+m.Consumer, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes(m)...))
			defer span.End()

			err := next(ctx)
			if errors.Is(err, consumer.ErrSnoozed) {
				span.SetAttributes(attribute.Bool("onceflow.snoozed", true))
			} else if err != nil {
				span.SetStatus(codes.Error, text(err.Error()))
			}
			return err
		},
		Inject: func(ctx context.Context, header nats.Header) { cfg.Propagator.Inject(ctx, carrier(header)) },
	}
}

// Inject adds the trace context of ctx to a message that a producer is about to
// publish. A handler's emits need no such call.
func Inject(ctx context.Context, cfg Config, msg *nats.Msg) {
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	cfg.withDefaults().Propagator.Inject(ctx, carrier(msg.Header))
}

func attributes(m consumer.Meta) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 11),
		attribute.String("messaging.system", "nats"),
		attribute.String("messaging.operation.name", "process"),
		attribute.String("messaging.operation.type", "process"),
		attribute.String("messaging.consumer.group.name", m.Consumer),
		attribute.String("messaging.destination.name", text(m.Subject)),
		attribute.String("messaging.message.id", text(m.ID)),
		attribute.String("onceflow.stamp", m.Stamp.String()),
		attribute.Int("onceflow.attempt", m.Attempt),
	)
	if m.Key != "" {
		attrs = append(attrs, attribute.String("onceflow.key", text(m.Key)))
	}
	if m.Timer != "" {
		attrs = append(attrs, attribute.String("onceflow.timer", text(m.Timer)))
	}
	if m.Redriven {
		attrs = append(attrs, attribute.Bool("onceflow.redriven", true))
	}
	return attrs
}

// text mends invalid UTF-8, for which an OTLP exporter would drop a whole batch.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// carrier ignores the case of names. NATS keeps it, and producers that borrow an HTTP
// carrier write Traceparent where others write traceparent.
type carrier nats.Header

func (c carrier) Get(name string) string {
	if values := c[name]; len(values) > 0 {
		return values[0]
	}
	for have, values := range c {
		if len(values) > 0 && strings.EqualFold(have, name) {
			return values[0]
		}
	}
	return ""
}

func (c carrier) Set(name, value string) {
	maps.DeleteFunc(c, func(have string, _ []string) bool { return strings.EqualFold(have, name) })
	c[name] = []string{value}
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }
