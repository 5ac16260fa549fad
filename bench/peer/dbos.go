package main

import (
	"context"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// dbos runs a workflow for each event, under the event's id. Orders are in DBOS's own
// database, so one transaction writes an order and checkpoints the step.
func (p *peer) dbos(ctx context.Context) error {
	pool, err := p.openPostgres(ctx)
	if err != nil {
		return err
	}
	app, err := dbos.NewContext(context.WithoutCancel(ctx), dbos.Config{
		AppName: "bench", ApplicationVersion: "1", SystemDBPool: pool, Logger: warnings,
	})
	if err != nil {
		return err
	}
	orders, err := dbos.NewDataSource(app, pool)
	if err != nil {
		return err
	}
	workflow := func(ctx dbos.Context, e job.Event) (int, error) {
		seq, err := dbos.RunAsTransaction(ctx, orders, func(ctx context.Context, tx dbos.Tx) (seq int, err error) {
			err = tx.QueryRow(ctx, applySQL, applyArgs(e)...).Scan(&seq)
			return seq, err
		})
		if err != nil {
			return 0, err
		}
		// The server drops a repeat, so the publish needs no checkpoint of its own.
		return seq, p.publish(ctx, e.Notification(seq))
	}
	dbos.RegisterWorkflow(app, workflow)
	if err := dbos.Launch(app); err != nil {
		return err
	}
	return p.handleEach(ctx, 4*p.Concurrency, func(_ context.Context, m jetstream.Msg, e job.Event) error {
		started, err := dbos.RunWorkflow(app, workflow, e, dbos.WithWorkflowID(e.ID))
		if err != nil {
			return err
		}
		// The workflow is durable now. Waiting for it only bounds the concurrency.
		if err := m.Ack(); err != nil {
			return err
		}
		_, err = started.GetResult(dbos.WithHandlePollingInterval(50 * time.Millisecond))
		return err
	})
}
