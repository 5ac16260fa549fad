package main

import (
	"log/slog"
	"net/http"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/payment"
	"github.com/onceflow/onceflow/webhook"
)

var ignoredCallbacks = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "orderworker_callbacks_ignored_total",
	Help: "Callbacks that were acknowledged and changed nothing: of an unused type, of the other mode, or of a payment that is not ours.",
}, []string{"provider", "reason"})

// paymentConfig configures the machine that reads the callbacks.
func (c callbacks) paymentConfig(orders *order.Service, logger *slog.Logger) payment.Config {
	return payment.Config{
		Orders: orders, Settings: c.reading,
		Ignored: func(provider, reason, id string) {
			ignoredCallbacks.WithLabelValues(provider, reason).Inc()
			if reason != payment.Unused {
				logger.Info("callback ignored", "provider", provider, "reason", reason, "id", id)
			}
		},
	}
}

// routeCallbacks adds a route for each provider.
func routeCallbacks(mux *http.ServeMux, js jetstream.JetStream, providers []webhook.Provider, n order.Namespace, logger *slog.Logger) error {
	for _, provider := range providers {
		// An order event carries its own id. If that is reused for other content, the
		// order machine must get to see it, and so the stream may drop only exact repeats.
		route := webhook.Config{Subject: n.EventSubject(), KeepChanged: true, Logger: logger}
		if isPayment(provider) {
			provider, route = payment.Label(provider), webhook.Config{Subject: payment.Subject(n, provider.Name), Logger: logger}
		}
		handler, err := webhook.New(js, provider, route)
		if err != nil {
			return err
		}
		mux.Handle("/webhooks/"+provider.Name, handler)
		logger.Info("taking callbacks", "path", "/webhooks/"+provider.Name)
	}
	return nil
}

// isPayment is true of the providers whose callbacks go through the payment machine.
func isPayment(p webhook.Provider) bool { return p.Name != standardProvider }
