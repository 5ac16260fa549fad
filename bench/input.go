package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/internal/format/partition"
)

const (
	// apart is the distance in the stream between two events of one order.
	apart = 2000
	// With duplicates, every duplicateEvery-th event is sent again duplicateAfter later.
	duplicateEvery, duplicateAfter = 100, 500
)

// input describes the events of a run. Two inputs that differ only in events are
// the same up to the end of the shorter.
type input struct {
	events      int
	adjacent    bool // an order's events follow each other
	hotEvery    int  // one event in so many is about the hot order; zero for none
	same        bool // all events are copies of the first
	duplicates  bool
	partitioned bool // subjects carry the partition
	idLength    int
}

// event returns event number n.
func (in input) event(n int) job.Event {
	if in.same {
		n = 0
	}
	gap := apart
	if in.adjacent {
		gap = 1
	}
	order, step := n/(gap*len(job.Steps))*gap+n%gap, n/gap%len(job.Steps)
	if in.hot(n) {
		order = 0
	}
	e := job.Event{ID: job.ID(n, in.idLength), Type: job.Steps[step].Event, OrderID: fmt.Sprintf("A-%07d", order)}
	if step <= 1 {
		e.Amount, e.Currency = int64(500+order%9500), "EUR"
	}
	if step == 1 {
		e.PaymentID = "p-" + strconv.Itoa(order)
	}
	return e
}

func (in input) subject(n int) string {
	if !in.partitioned {
		return job.EventSubject
	}
	return "orders." + strconv.Itoa(partition.Layout{Count: job.Partitions}.OfKey(in.event(n).OrderID))
}

// hot reports whether event number n is one of those that are given to the hot order.
func (in input) hot(n int) bool { return in.hotEvery > 0 && n%in.hotEvery == 0 }

// distinct returns the events that are to take effect.
func (in input) distinct() input {
	if in.same {
		in.events = 1
	}
	return in
}

// copies returns how often event number n is in the stream.
func (in input) copies(n int) int {
	if in.duplicates && n%duplicateEvery == 0 && n+duplicateAfter < in.events {
		return 2
	}
	return 1
}

func (in input) payload(s *scope, n int) []byte {
	data, err := json.Marshal(in.event(n))
	s.check(err, "encode an event")
	return data
}

// load fills dir with the files of a NATS server that holds the input and an empty
// stream for notifications. Each run gets a copy.
func (in input) load(s *scope, dir string) {
	server := startNATS(s, dir)
	for _, cfg := range []jetstream.StreamConfig{
		{Name: job.Events, Subjects: []string{"orders.>"}, Storage: jetstream.FileStorage},
		{Name: job.Notifications, Subjects: []string{"notifications.>"}, Storage: jetstream.FileStorage, Duplicates: time.Hour},
	} {
		_, err := server.js.CreateStream(s.ctx, cfg)
		s.check(err, "create stream "+cfg.Name)
	}
	sent := 0
	send := func(n int) {
		// One acknowledged publish now and then keeps the server from falling behind.
		if sent++; sent%2000 == 0 {
			_, err := server.js.Publish(s.ctx, in.subject(n), in.payload(s, n))
			s.check(err, "load the input")
			return
		}
		s.check(server.js.Conn().Publish(in.subject(n), in.payload(s, n)), "load the input")
	}
	for n := range in.events {
		send(n)
		if earlier := n - duplicateAfter; earlier >= 0 && in.copies(earlier) > 1 {
			send(earlier)
		}
	}
	server.await(s, "the input to be stored", func() bool { return server.stored(s, job.Events) == sent })
	server.js.Conn().Close()
	server.Signal(syscall.SIGINT)
	server.Wait()
}
