package main

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
)

// newRememberer returns a consumer whose machine takes any number of payments, each a fact.
func newRememberer(js jetstream.JetStream, store *idem.Store, cfg consumer.Config, id consumer.Option[job.Event]) (*consumer.Consumer, error) {
	machine, err := fsm.New(fsm.Config[job.Event, job.Order]{
		Initial: "open",
		Event:   func(e job.Event) (name, fact string) { return e.Type, e.PaymentID },
		Transitions: []fsm.Transition[job.Event, job.Order]{{
			Event: job.Steps[1].Event, From: []string{"open"},
			Do: func(_ context.Context, s *fsm.Step[job.Event, job.Order]) error {
				return s.Msg.Emit(job.NotifySubject, s.Entity.Data.Apply(s.Msg.Data))
			},
		}},
	})
	if err != nil {
		return nil, err
	}
	return consumer.NewKeyed(js, store, cfg, orderID, machine.Handle, id)
}
