// Command peer runs one of the contenders that onceflow is compared with.
package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// peer is what every contender here starts with.
type peer struct {
	job.Settings
	tally job.Tally
	js    jetstream.JetStream
}

// Each contender runs until its context ends. No server fails during a run, so any
// error is fatal.
var contenders = map[string]func(*peer, context.Context) error{
	"bare":        (*peer).bare,
	"watermill":   (*peer).watermill,
	"handwritten": (*peer).handwritten,
	"river":       (*peer).river,
	"dbos":        (*peer).dbos,
}

func main() { job.Main(run) }

func run(ctx context.Context, s job.Settings, tally job.Tally) error {
	contender, ok := contenders[s.Contender]
	if !ok {
		return fmt.Errorf("there is no peer named %q", s.Contender)
	}
	nc, err := nats.Connect(s.NATS)
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	if err := contender(&peer{Settings: s, tally: tally, js: js}, ctx); ctx.Err() == nil {
		return fmt.Errorf("%s stopped: %w", s.Contender, err)
	}
	return nil
}

// consume runs the workers on a channel of deliveries, until one of them fails.
func (p *peer) consume(ctx context.Context, prefetch, workers int, work func(context.Context, <-chan jetstream.Msg) error) error {
	durable, err := p.js.Consumer(ctx, job.Events, job.Durable)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	deliveries := make(chan jetstream.Msg, prefetch/2)
	pulling, err := durable.Consume(func(m jetstream.Msg) {
		select {
		case deliveries <- m:
		case <-ctx.Done():
		}
	}, jetstream.PullMaxMessages(prefetch))
	if err != nil {
		return err
	}
	defer pulling.Stop()
	for range workers {
		group.Go(func() error { return work(ctx, deliveries) })
	}
	return group.Wait()
}

// handleEach calls handle for each delivery, from Concurrency goroutines.
func (p *peer) handleEach(ctx context.Context, prefetch int, handle func(context.Context, jetstream.Msg, job.Event) error) error {
	return p.consume(ctx, prefetch, p.Concurrency, func(ctx context.Context, deliveries <-chan jetstream.Msg) error {
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case m := <-deliveries:
				var e job.Event
				if err := json.Unmarshal(m.Data(), &e); err != nil {
					return err
				}
				if err := handle(ctx, m, e); err != nil {
					return err
				}
			}
		}
	})
}

// publish waits for the stream's acknowledgement. The server drops a repeat.
func (p *peer) publish(ctx context.Context, n job.Notification) error {
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	_, err = p.js.Publish(ctx, job.NotifySubject, data, jetstream.WithMsgID(n.Cause))
	return err
}
