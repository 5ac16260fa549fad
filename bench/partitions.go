package main

import (
	"time"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
)

var partitionsWorkload = workload{"partitions", "Ordered, in 16 partitions", rate, measurePartitions, []contender{
	sharing("one", "a 20 ms handler, one worker", 1, job.Wait, input{events: 3200}),
	sharing("four", "the same, four workers", 4, job.Wait, input{events: 12_800}),
	sharing("plain", "a quick handler, four workers, plain subjects", 4, 0, input{events: 64_000}),
	sharing("subjects", "the same, with partitions in the subjects", 4, 0, input{events: 64_000, partitioned: true}),
}}

func sharing(name, title string, workers int, wait time.Duration, in input) contender {
	c := contender{name: name, title: title, program: worker, ordered: true, concurrency: 16, workers: workers, wait: wait}
	return c.does(job.Notify, everysec, in)
}

// measurePartitions times workers that have shared out the partitions, up to the last notification.
func measurePartitions(r *run) sample {
	r.settings.Partitions, r.settings.Wait = job.Partitions, r.wait
	if r.input.partitioned {
		r.settings.PartitionToken = job.PartitionToken
	}
	r.createDurable()
	for range r.workers - 1 {
		r.launch()
		r.others = append(r.others, r.process)
	}
	r.launch()

	// Workers see a pause end only at their next look, so their own durable consumers hold them back instead.
	var names []string
	r.await("the workers to have equal shares", func() bool {
		shares, err := durable.Shares(r.ctx, broker.New(r.nats.js), r.nats.durable(r.scope))
		r.check(err, "list the workers' durable consumers")
		names = nil
		for _, s := range shares[max(len(shares)-r.workers, 0):] {
			if s.Set.Len() == job.Partitions/r.workers {
				names = append(names, s.Name)
			}
		}
		return len(names) == r.workers
	})
	for _, name := range names {
		_, err := r.nats.js.PauseConsumer(r.ctx, job.Events, name, time.Now().Add(time.Hour))
		r.check(err, "pause a worker")
	}
	r.resume()
	r.sleep(time.Second)
	r.paused = names

	result := r.timed(r.awaitDone)
	r.stop()
	r.require(r.audit())
	return result
}
