// Package job is the work that every contender does, and how it is told to.
package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// The names that orderworker uses, and so everyone does.
const (
	Events        = "ORDERS"
	EventSubject  = "orders.events"
	Notifications = "NOTIFICATIONS"
	NotifySubject = "notifications.order"
	Durable       = "orders"
)

const (
	// Retention is how long every contender remembers an id.
	Retention = 7 * 24 * time.Hour
	// Wait is how long the handler of Slow takes.
	Wait = 20 * time.Millisecond
	// Partitions is how many a partitioned consumer has.
	Partitions = 16
	// PartitionToken is where subjects may carry their partition.
	PartitionToken = 2
	// Subscribed is what a contender with a push consumer prints once it is ready.
	Subscribed = "subscribed"
)

// Work is what the handler does with an event.
type Work string

// The kinds of work.
const (
	Count    Work = "count"    // add it to the Tally
	Slow     Work = "slow"     // the same, after Wait
	Notify   Work = "notify"   // apply it to its Order, and publish a Notification
	Insert   Work = "insert"   // write a row for it
	Remember Work = "remember" // Notify, on a state machine that keeps its payment id as a fact
)

// Refused returns the number of the one event, among so many, whose row breaks a constraint.
func Refused(events int) int { return events / 2 }

// Settings is a contender's only argument, as JSON.
type Settings struct {
	Contender   string
	Work        Work
	NATS, Store string // URLs
	Concurrency int
	Pipeline    bool // whether go-redis may join concurrent commands into one round trip
	Ordered     bool
	Lease       time.Duration
	Events      int
	TallyFile   string

	Partitions, PartitionToken int
	Wait                       time.Duration // of the handler of Notify
}

// Subjects returns the filter of onceflow's consumer, which needs one only to find partitions in.
func Subjects(s Settings) []string {
	if s.PartitionToken == 0 {
		return nil
	}
	return []string{"orders.>"}
}

// Main runs a contender until SIGTERM, and then saves its tally.
func Main(run func(context.Context, Settings, Tally) error) {
	if err := serve(run); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(run func(context.Context, Settings, Tally) error) error {
	var s Settings
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &s) != nil {
		return errors.New("this program is started by the benchmark: run `make bench`")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var tally Tally
	if s.Work != Notify {
		tally = make(Tally, s.Events)
	}
	if err := run(ctx, s, tally); err != nil {
		return err
	}
	return tally.save(s.TallyFile)
}
