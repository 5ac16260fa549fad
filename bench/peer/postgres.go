package main

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceflow/onceflow/bench/internal/job"
)

var (
	//go:embed orders.sql
	ordersTable string
	//go:embed apply.sql
	applySQL string
)

// spareConns are for a framework's own work: listening, fetching and upkeep.
const spareConns = 6

// openPostgres returns a pool with a connection, already open, for every handler.
func (p *peer) openPostgres(ctx context.Context) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(p.Store)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = int32(p.Concurrency + spareConns)
	cfg.ConnConfig.RuntimeParams["plan_cache_mode"] = "force_generic_plan"
	// Those plans are made while the tables are empty, and would scan them for ever.
	cfg.ConnConfig.RuntimeParams["enable_seqscan"] = "off"
	cfg.ConnConfig.RuntimeParams["jit"] = "off" // or the cost of a scan that cannot be avoided would start it
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, ordersTable); err != nil {
		return nil, err
	}
	for range cfg.MaxConns {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Release()
	}
	return pool, nil
}

func applyArgs(e job.Event) []any {
	return []any{e.OrderID, job.Steps[e.Step()].State, e.Amount, e.Currency}
}
