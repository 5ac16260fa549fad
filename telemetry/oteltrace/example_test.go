package oteltrace_test

import (
	"context"
	"fmt"
	"log"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/telemetry/oteltrace"
)

func Example() {
	spans := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))
	tracing := oteltrace.Config{TracerProvider: provider}

	newBilling := func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		cfg := consumer.Config{Name: "billing", Stream: "ORDERS", Hooks: []consumer.Hooks{oteltrace.Hooks(tracing)}}
		return consumer.New(js, store, cfg, func(context.Context, *consumer.Msg[int]) error { return nil })
	}

	ctx, checkout := provider.Tracer("shop").Start(context.Background(), "checkout")
	msg := &nats.Msg{Subject: "orders.paid", Data: []byte("1250")}
	oteltrace.Inject(ctx, tracing, msg)
	consumertest.New(exampleT{}, newBilling).Deliver(msg) // in place of js.PublishMsg and Run

	span := spans.GetSpans()[0]
	fmt.Println(span.Name, "is a child of checkout:", span.Parent.SpanID() == checkout.SpanContext().SpanID())
	// Output: process billing is a child of checkout: true
}

type exampleT struct{}

func (exampleT) Helper()                           {}
func (exampleT) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
