package main

import (
	"context"
	"net/http"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/order"
	"github.com/onceflow/onceflow/internal/payment"
	"github.com/onceflow/onceflow/webhook"
)

// payments is the way from providers' callbacks to order events.
type payments struct {
	providers []webhook.Provider
	shop      order.Config
	replicas  int
}

// open adds a route for each provider. It returns the payment machine's consumer,
// if any provider needs it.
func (p payments) open(ctx context.Context, mux *http.ServeMux, js jetstream.JetStream, store *idem.Store, cfg consumer.Config) ([]*consumer.Consumer, error) {
	for _, provider := range p.providers {
		// An order event carries its own id. If that is reused for other content, the
		// order machine must get to see it, and so the stream may drop only exact repeats.
		route := webhook.Config{Subject: p.shop.Namespace.EventSubject(), KeepChanged: true, Logger: cfg.Logger}
		if isPayment(provider) {
			provider, route = payment.Label(provider), webhook.Config{Subject: payment.Subject(p.shop.Namespace, provider.Name), Logger: cfg.Logger}
		}
		handler, err := webhook.New(js, provider, route)
		if err != nil {
			return nil, err
		}
		mux.Handle("/webhooks/"+provider.Name, handler)
		cfg.Logger.Info("taking callbacks", "path", "/webhooks/"+provider.Name)
	}
	if !slices.ContainsFunc(p.providers, isPayment) {
		return nil, nil
	}
	if err := payment.EnsureStream(ctx, js, p.shop.Namespace, p.replicas); err != nil {
		return nil, err
	}
	worker, err := payment.NewConsumer(js, store, p.shop, cfg)
	return []*consumer.Consumer{worker}, err
}

func isPayment(p webhook.Provider) bool { return p.Name != standardProvider }
