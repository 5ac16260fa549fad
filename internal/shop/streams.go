package shop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/order"
	"github.com/onceflow/onceflow/internal/ownstream"
)

// Streams is what NATS holds: all that an audit may look at.
type Streams struct {
	Events        []Arrival
	Notifications []order.Notification
	Letters       []Letter
}

// Arrival is a message in the stream of events.
type Arrival struct {
	order.Event
	Sequence   uint64
	Unreadable bool
}

// Letter is a dead letter.
type Letter struct {
	OrderID, EventID string
	Sequence         uint64 // of the event
	Error            string
}

// Read adds the messages that have been stored since its last call, and reads the
// dead letters anew. After an error it can be called again.
func (s *Streams) Read(ctx context.Context, js jetstream.JetStream, ns order.Namespace) error {
	err := readStream(ctx, js, ns.EventStream(), len(s.Events), func(data []byte) error {
		e, err := order.ParseEvent(data)
		s.Events = append(s.Events, Arrival{Event: e, Sequence: uint64(len(s.Events) + 1), Unreadable: err != nil})
		return nil
	})
	if err != nil {
		return err
	}
	err = readStream(ctx, js, ns.NotificationStream(), len(s.Notifications), func(data []byte) error {
		var n order.Notification
		if err := json.Unmarshal(data, &n); err != nil {
			return err
		}
		s.Notifications = append(s.Notifications, n)
		return nil
	})
	if err != nil {
		return err
	}
	own, err := ownstream.Open(ctx, js, ns.Consumer())
	if err != nil {
		return err
	}
	s.Letters = nil
	for l, err := range own.Letters(ctx) {
		if err != nil {
			return err
		}
		s.Letters = append(s.Letters, Letter{OrderID: l.Key, EventID: l.MessageID, Sequence: l.Sequence, Error: l.Error})
	}
	return nil
}

// readStream passes on the messages after the first skip. An audit needs them all,
// so a gap is an error.
func readStream(ctx context.Context, js jetstream.JetStream, name string, skip int, each func([]byte) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read stream %s: %w", name, err)
		}
	}()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	next, last := uint64(skip+1), stream.CachedInfo().State.LastSeq
	if next > last {
		return nil
	}
	reader, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: next, InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return err
	}
	messages, err := reader.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for ; next <= last; next++ {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		if meta, err := msg.Metadata(); err != nil || meta.Sequence.Stream != next {
			return errors.Join(fmt.Errorf("message %d is gone", next), err)
		}
		if err := each(msg.Data()); err != nil {
			return fmt.Errorf("message %d: %w", next, err)
		}
	}
	return nil
}

// Progress is how far the workers have come, by the server's own count.
type Progress struct {
	Events        int // in the stream
	Unsettled     int // of those, not yet acknowledged
	Floor         int // how many from the start of the stream are all acknowledged
	Redeliveries  int
	Notifications int
}

// ReadProgress asks the server. It fails until a worker has run.
func ReadProgress(ctx context.Context, js jetstream.JetStream, ns order.Namespace) (Progress, error) {
	events, err := js.Stream(ctx, ns.EventStream())
	if err != nil {
		return Progress{}, err
	}
	durable, err := events.Consumer(ctx, ns.Consumer())
	if err != nil {
		return Progress{}, err
	}
	notifications, err := js.Stream(ctx, ns.NotificationStream())
	if err != nil {
		return Progress{}, err
	}
	info, stored := durable.CachedInfo(), events.CachedInfo().State.LastSeq
	return Progress{
		Events:        int(stored),
		Unsettled:     int(stored-min(info.Delivered.Stream, stored)) + info.NumAckPending,
		Floor:         int(info.AckFloor.Stream),
		Redeliveries:  max(int(info.Delivered.Consumer)-int(info.Delivered.Stream), 0),
		Notifications: int(notifications.CachedInfo().State.Msgs),
	}, nil
}

// Watch says when the workers of a namespace count as finished.
type Watch struct {
	Namespace order.Namespace
	// Quiet is how long nothing must happen. Make it longer than a lease, so that what
	// a dead worker left in its outbox has its chance to be doubled.
	Quiet time.Duration
	// Patience is how long to wait, with nothing happening, for what is still missing.
	Patience time.Duration
	// Expiring also waits for every unpaid order to expire.
	Expiring bool
	// Progress, if set, is called several times a second.
	Progress func(Progress)
}

// Await waits until the workers have finished or stand still, and then audits the
// streams. It fails only if ctx ends or the streams cannot be read.
func (w Watch) Await(ctx context.Context, js jetstream.JetStream) (*Streams, Report, error) {
	var (
		streams Streams
		last    Progress
		changed = time.Now()
		ticker  = time.NewTicker(100 * time.Millisecond)
	)
	defer ticker.Stop()
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		now, err := ReadProgress(attempt, js, w.Namespace)
		cancel()
		if err == nil && w.Progress != nil {
			w.Progress(now)
		}
		// A message that is redelivered for ever is no progress.
		if now.Redeliveries = 0; err == nil && now != last {
			last, changed = now, time.Now()
		}
		still := time.Since(changed)
		givingUp := still > w.Quiet+w.Patience
		if err == nil && (givingUp || now.Unsettled == 0 && still >= w.Quiet) {
			attempt, cancel := context.WithTimeout(ctx, time.Minute)
			err = streams.Read(attempt, js, w.Namespace)
			cancel()
			if err == nil {
				if r := Audit(&streams, w.Expiring); givingUp || len(r.Lost) == 0 {
					return &streams, r, nil
				}
			}
		}
		if err != nil && givingUp {
			return nil, Report{}, err
		}
		select {
		case <-ctx.Done():
			return nil, Report{}, context.Cause(ctx)
		case <-ticker.C:
		}
	}
}
