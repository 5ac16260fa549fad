//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/testing/chaos"
)

type msg = consumer.Msg[chaos.Event]

// ledger posts events to accounts.
type ledger struct {
	chaos.Settings
	runLog *os.File
}

func newConsumer(js jetstream.JetStream, store *idem.Store, settings chaos.Settings) (c *consumer.Consumer, err error) {
	l := &ledger{Settings: settings}
	if l.RunLog != "" {
		if l.runLog, err = os.OpenFile(l.RunLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
			return nil, err
		}
	}
	cfg := consumer.Config{
		Name: chaos.Consumer, Stream: chaos.InStream,
		Ordered: l.Ordered, Partitions: l.Partitions, Version: l.Version, Lease: l.Lease, Retention: l.Retention, Journal: l.Journal,
		MaxAttempts: 1000,
		Backoff:     func(attempt int) time.Duration { return l.Backoff << min(attempt-1, 2) },
	}
	// With an id of its own, a producer's duplicate gets past the input stream.
	id := consumer.WithID(func(m *msg) string { return strconv.Itoa(m.Data.N) })
	key := func(m *msg) string { return m.Data.Key }

	switch {
	case l.Handler == chaos.Unkeyed:
		return consumer.New(js, store, cfg, func(ctx context.Context, m *msg) error { return l.post(ctx, m, nil) }, id)
	case l.Handler != chaos.Machine:
		return consumer.NewKeyed(js, store, cfg, key, l.handle, id)
	case l.Version < 2:
		machine, err := l.oldMachine()
		if err != nil {
			return nil, err
		}
		return consumer.NewKeyed(js, store, cfg, key, machine.Handle, id)
	default:
		machine, err := l.newMachine()
		if err != nil {
			return nil, err
		}
		return consumer.NewKeyed(js, store, cfg, key, machine.Handle, id)
	}
}

func (l *ledger) handle(ctx context.Context, m *msg, e *consumer.Entity[chaos.Account]) error {
	if m.Data.Timer {
		e.SetTimer(strconv.Itoa(-m.Data.N), 100*time.Millisecond)
	}
	return l.post(ctx, m, &e.Data)
}

// post has its effects first and misbehaves afterwards, so that a failure has
// something to drop.
func (l *ledger) post(ctx context.Context, m *msg, account *chaos.Account) (err error) {
	posted := chaos.Posted{N: m.Data.N, Attempt: m.Attempt}
	if m.Timer != "" {
		if posted.N, err = strconv.Atoi(m.Timer); err != nil {
			return err
		}
	}
	if l.runLog != nil {
		if _, err := fmt.Fprintln(l.runLog, posted.N, m.Attempt, time.Now().UnixNano()); err != nil {
			return err
		}
	}
	if account != nil {
		*account = account.Post(posted.N)
		posted.After = *account
	}
	if !m.Data.Reject { // whose padding fills a message by itself
		posted.Pad = m.Data.Pad
	}
	if err := m.Emit(chaos.OutSubject, posted); err != nil {
		return err
	}
	if l.Handler == chaos.Rows {
		tx, err := sqlstore.Tx(ctx)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO postings VALUES ($1)", posted.N); err != nil {
			return err
		}
	}
	return l.misbehave(ctx, m)
}

func (l *ledger) misbehave(ctx context.Context, m *msg) error {
	switch e := &m.Data; {
	case e.Kill:
		die()
	case e.Reject:
		return consumer.Permanent(errors.New("rejected on purpose"))
	case m.Attempt <= e.Fail, e.Gated && !l.gateOpen():
		return errors.New("failed on purpose")
	case e.Stall && !l.gateOpen():
		fmt.Println(chaos.SaysStalling)
		<-ctx.Done()
		fmt.Println(chaos.SaysCancelled)
		return ctx.Err()
	case e.Sleep > 0:
		select {
		case <-time.After(e.Sleep):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (l *ledger) gateOpen() bool {
	_, err := os.Stat(l.Gate)
	return err == nil
}

func eventOf(e chaos.Event) (name, fact string) {
	if e.Fact {
		fact = strconv.Itoa(e.N)
	}
	if e.Review {
		return "review", fact
	}
	return "post", fact
}

func (l *ledger) oldMachine() (*fsm.Machine[chaos.Event, chaos.Account], error) {
	post := func(ctx context.Context, s *fsm.Step[chaos.Event, chaos.Account]) error {
		return l.post(ctx, s.Msg, &s.Entity.Data)
	}
	return fsm.New(fsm.Config[chaos.Event, chaos.Account]{
		Initial: "open", Event: eventOf,
		Transitions: []fsm.Transition[chaos.Event, chaos.Account]{{Event: "post", From: []string{"open"}, Do: post}},
	})
}

// newMachine has one more event, state and field, which the old one would refuse,
// not know and drop.
func (l *ledger) newMachine() (*fsm.Machine[chaos.Event, chaos.Reviewed], error) {
	post := func(ctx context.Context, s *fsm.Step[chaos.Event, chaos.Reviewed]) error {
		if s.Msg.Data.Review {
			s.Entity.Data.Reviews++
		}
		return l.post(ctx, s.Msg, &s.Entity.Data.Account)
	}
	both := []string{"open", "reviewed"}
	return fsm.New(fsm.Config[chaos.Event, chaos.Reviewed]{
		Initial: "open", Event: eventOf,
		Transitions: []fsm.Transition[chaos.Event, chaos.Reviewed]{
			{Event: "post", From: both, To: "open", Do: post},
			{Event: "review", From: both, To: "reviewed", Do: post},
		},
	})
}
