package main

import (
	"encoding/json"
	"fmt"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// An entity's events are timed from factsMargin before the one in question to as many after it.
const (
	youngAge, oldAge = 100, 10_000
	factsMargin      = 50
)

var (
	remembering   = onceflow.does(job.Remember, everysec, input{events: 2 * factsMargin})
	factsWorkload = workload{"facts", "An entity whose every event has a fact", latency, measureFacts, []contender{
		remembering.as("young", "onceflow, its 100th event"), remembering.as("old", "onceflow, its 10,000th event"),
	}}
)

// measureFacts brings two entities to their ages, so that the worker is as warm for either, and times
// the next events of the one that the contender is named after.
func measureFacts(r *run) sample {
	r.prepare()
	r.resume()
	sent := 0
	next := func(key string) []byte {
		sent++
		data, err := json.Marshal(job.Event{ID: job.ID(sent, 0), Type: job.Steps[1].Event, OrderID: key, PaymentID: fmt.Sprint("p-", sent)})
		r.check(err, "encode an event")
		return data
	}
	ages := map[string]int{"young": youngAge - factsMargin, "old": oldAge - factsMargin}
	for _, key := range []string{"old", "young"} {
		for range ages[key] {
			r.check(r.nats.js.Conn().Publish(job.EventSubject, next(key)), "publish an event")
		}
	}
	settled := func() bool { return r.nats.stored(r.scope, job.Notifications) == sent && r.nats.unacked(r.scope) == 0 }
	r.await("the entities to age", settled)

	result := r.timeEach(0, func(int) []byte { return next(r.name) })
	r.await("the last notification", settled)
	r.stop()
	var f faults
	seen := map[string]int{}
	for _, n := range r.nats.notifications(r.scope) {
		if seen[n.OrderID]++; n.Seq != seen[n.OrderID] {
			f.Miscounted++
		}
	}
	r.require(f)
	return result
}
