package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/onceflow/onceflow/bench/internal/job"
)

const riverBatch = 500

// warnings is the log of the peers that have one.
var warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

// eventArgs is a job, unique by the event's id.
type eventArgs job.Event

func (eventArgs) Kind() string { return "event" }

// river moves events from the stream into River in batches, and works them there.
func (p *peer) river(ctx context.Context) error {
	pool, err := p.openPostgres(ctx)
	if err != nil {
		return err
	}
	driver := riverpgxv5.New(pool)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: warnings})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, j *river.Job[eventArgs]) error {
		return p.workJob(ctx, pool, j)
	}))
	client, err := river.NewClient(driver, &river.Config{
		Queues:               map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: p.Concurrency}},
		Workers:              workers,
		FetchCooldown:        river.FetchCooldownMin,
		FetchPollInterval:    20 * time.Millisecond,
		JobTimeout:           p.Lease,
		RescueStuckJobsAfter: p.Lease,
		Logger:               warnings,
	})
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	err = p.consume(ctx, 2*riverBatch, 1, func(ctx context.Context, deliveries <-chan jetstream.Msg) error {
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case first := <-deliveries:
				batch := []jetstream.Msg{first}
				for len(deliveries) > 0 && len(batch) < riverBatch {
					batch = append(batch, <-deliveries)
				}
				if err := insertJobs(ctx, client, batch); err != nil {
					return err
				}
			}
		}
	})
	if stopErr := client.StopAndCancel(context.WithoutCancel(ctx)); stopErr != nil {
		return stopErr
	}
	return err
}

func insertJobs(ctx context.Context, client *river.Client[pgx.Tx], batch []jetstream.Msg) error {
	unique := &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}
	jobs := make([]river.InsertManyParams, 0, len(batch))
	seen := make(map[string]bool, len(batch)) // one statement cannot hold a job twice
	for _, m := range batch {
		var args eventArgs
		if err := json.Unmarshal(m.Data(), &args); err != nil {
			return err
		}
		if !seen[args.ID] {
			seen[args.ID] = true
			jobs = append(jobs, river.InsertManyParams{Args: args, InsertOpts: unique})
		}
	}
	if _, err := client.InsertMany(ctx, jobs); err != nil {
		return err
	}
	for _, m := range batch {
		if err := m.Ack(); err != nil {
			return err
		}
	}
	return nil
}

// workJob completes the job in the transaction that writes its order. It publishes
// before the commit, which saves a second job for the notification.
func (p *peer) workJob(ctx context.Context, pool *pgxpool.Pool, j *river.Job[eventArgs]) error {
	e := job.Event(j.Args)
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		var seq int
		if err := tx.QueryRow(ctx, applySQL, applyArgs(e)...).Scan(&seq); err != nil {
			return err
		}
		if _, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, j); err != nil {
			return err
		}
		return p.publish(ctx, e.Notification(seq))
	})
}
