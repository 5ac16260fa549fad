package main

import (
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// measureRate times the contender on a backlog.
func measureRate(r *run) sample {
	r.prepare()
	result := r.timed(r.awaitDone)
	r.stop()
	r.require(r.audit())
	return result
}

// measureReplay lets onceflow handle the input, deletes its durable consumer, and
// times the second reading, in which no handler may run.
func measureReplay(r *run) sample {
	if r.store == noStore {
		return measureRate(r)
	}
	profile := r.profile
	r.profile = ""
	measureRate(r)
	r.profile = profile

	r.check(r.nats.js.DeleteConsumer(r.ctx, job.Events, job.Durable), "delete the durable consumer")
	r.prepare()
	result := r.timed(r.awaitDone)
	r.stop()
	r.require(r.auditTally(func(int) int { return 0 }))
	return result
}

// measureLatency sends one event at a time to an idle contender.
func measureLatency(r *run) sample {
	r.prepare()
	result := r.timeEach(2*time.Millisecond, func(n int) []byte { return r.input.payload(r.scope, n) })
	r.awaitDone()
	r.stop()
	r.require(r.audit())
	return result
}

// timeEach sends each event after a rest, and times it from its publish until a subscriber has its
// notification.
func (r *run) timeEach(rest time.Duration, payload func(n int) []byte) sample {
	nc := r.nats.js.Conn()
	notifications, err := nc.SubscribeSync("notifications.>")
	r.check(err, "subscribe to the notifications")
	var took []float64
	result := r.timed(func() {
		for n := range r.input.events {
			r.sleep(rest)
			event := payload(n)
			began := time.Now()
			r.check(nc.Publish(job.EventSubject, event), "publish an event")
			_, err := notifications.NextMsg(testenv.Patience)
			r.check(err, "wait for a notification")
			took = append(took, time.Since(began).Seconds())
		}
	})
	took = took[len(took)/20:] // the first ones warm up
	slices.Sort(took)
	result.P50, result.P99 = took[len(took)/2], took[len(took)*99/100]
	return result
}

// measureMemory finds how much Redis grows by handling the input.
func measureMemory(r *run) sample {
	client := r.redis.Client(r)
	used := func() (bytes int) {
		info, err := client.Info(r.ctx, "memory").Result()
		r.check(err, "ask Redis for its memory")
		sign := map[string]int{"used_memory": 1, "mem_clients_normal": -1, "mem_not_counted_for_evict": -1}
		for line := range strings.FieldsSeq(info) {
			name, value, _ := strings.Cut(line, ":")
			bytes += sign[name] * sum(value)
		}
		return bytes
	}
	before := used()
	result := measureRate(r)
	r.sleep(500 * time.Millisecond) // Redis finishes growing its tables in the background
	result.Bytes = used() - before
	return result
}

const (
	kills     = 10
	killLease = 2 * time.Second
)

// measureKills kills the contender at even steps through the input, each time while it
// is publishing, and starts it again. What is wrong with the output is the result.
func measureKills(r *run) sample {
	published := func() int { return r.nats.stored(r.scope, job.Notifications) }
	r.settings.Lease = killLease
	r.prepare()
	r.resume()
	for kill, before := 1, 0; kill <= kills; kill++ {
		due := max(kill*r.input.events/(kills+2), before+1)
		r.await("the contender to publish", func() bool { return published() >= min(due, r.input.events) })
		r.process.Kill()
		if r.remaining() == 0 {
			r.Fatalf("the input ran out before kill %d; raise -scale", kill)
		}
		r.launch()
		before = published()
	}

	// Wait until the output is at rest: briefly if it looks whole, and else for as long
	// as the contender may take to find what its dead selves left.
	r.await("the input to be acked", func() bool { return r.nats.unacked(r.scope) == 0 })
	for count, changed := 0, time.Now(); ; r.sleep(100 * time.Millisecond) {
		r.checkAlive()
		if now := published(); now != count {
			count, changed = now, time.Now()
		}
		rest := 3 * killLease
		if count < r.input.events {
			rest += r.recovery
		}
		if time.Since(changed) > rest {
			break
		}
	}
	r.stop()
	return sample{Events: r.input.events, Faults: r.audit()}
}
