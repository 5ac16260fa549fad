package prommetrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/telemetry/prommetrics"
)

func Example() {
	registry := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
	metrics, err := prommetrics.New(prommetrics.Config{Registerer: registry})
	if err != nil {
		log.Fatal(err)
	}
	newBilling := func(js jetstream.JetStream, store *idem.Store) (*consumer.Consumer, error) {
		cfg := consumer.Config{Name: "billing", Stream: "ORDERS", Hooks: []consumer.Hooks{metrics.Hooks("billing")}}
		c, err := consumer.New(js, store, cfg, func(context.Context, *consumer.Msg[int]) error { return nil })
		if err == nil {
			metrics.Watch(c)
		}
		return c, err
	}

	// The test kit stands in for the servers, and for c.Run.
	k := consumertest.New(exampleT{}, newBilling)
	k.Redeliver(k.Deliver(1250))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "onceflow_deliveries_total" {
				fmt.Println(m.GetLabel()[0].GetValue(), m.GetLabel()[1].GetValue(), m.GetCounter().GetValue())
			}
		}
	}
	// Output:
	// billing dead 0
	// billing done 1
	// billing duplicate 1
	// billing retry 0
	// billing snoozed 0
}

type exampleT struct{}

func (exampleT) Helper()                           {}
func (exampleT) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
