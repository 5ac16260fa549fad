package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// openRedis returns a client with a connection, already open, for every handler.
func (p *peer) openRedis(ctx context.Context) (redis.Cmdable, error) {
	options, err := redis.ParseURL(p.Store)
	if err != nil {
		return nil, err
	}
	options.PoolSize, options.ReadTimeout = p.Concurrency, time.Minute
	client := redis.NewClient(options)
	if p.Pipeline {
		return client.AutoPipeline()
	}
	for range p.Concurrency {
		conn := client.Conn()
		defer conn.Close() // back to the pool
		if err := conn.Ping(ctx).Err(); err != nil {
			return nil, err
		}
	}
	return client, nil
}

// apply plays an event on a stored order, which is empty if there is none yet.
func apply(before string, e job.Event) (after []byte, n job.Notification, err error) {
	var order job.Order
	if before != "" {
		if err := json.Unmarshal([]byte(before), &order); err != nil {
			return nil, n, err
		}
	}
	n = order.Apply(e)
	after, err = json.Marshal(&order)
	return after, n, err
}
