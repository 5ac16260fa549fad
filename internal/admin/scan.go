package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/outbox"
	"github.com/onceflow/onceflow/internal/ownstream"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	scanBatch = 1000
	scanBytes = 8 << 20
)

// scan visits the dead letters that exist when it starts, oldest first, while visit
// returns true. It pulls them in batches through a consumer of its own.
func (c *Consumer) scan(ctx context.Context, visit func(*Letter) bool) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read the dead letters of consumer %s: %w", c.name, err)
		}
	}()
	stream, err := c.js.Stream(ctx, c.ownName())
	if err != nil {
		return err
	}
	reader, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: ownstream.Names(c.name).Dead(), AckPolicy: jetstream.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return err
	}
	defer func() { // the server does it, a minute later, if this fails
		_ = stream.DeleteConsumer(context.WithoutCancel(ctx), reader.CachedInfo().Name)
	}()

	s := scanner{reader: reader, visit: visit, last: stream.CachedInfo().State.LastSeq, pending: reader.CachedInfo().NumPending}
	for s.pending > 0 && err == nil {
		err = s.fetch(ctx, scanBytes+int(c.js.Conn().MaxPayload()))
	}
	return err
}

type scanner struct {
	reader        jetstream.Consumer
	visit         func(*Letter) bool
	last          uint64 // the stream's last sequence at the start
	seen, pending uint64
}

var errGap = errors.New("some were lost on the way from the server; try again")

func (s *scanner) fetch(ctx context.Context, bytes int) error {
	pull, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	batch, err := s.reader.Fetch(int(min(s.pending, scanBatch)), jetstream.FetchMaxBytes(bytes), jetstream.FetchContext(pull))
	if err != nil {
		return err
	}
	before := s.seen
	for msg := range batch.Messages() {
		md, err := msg.Metadata()
		if err != nil {
			return err
		}
		if s.seen++; md.Sequence.Consumer != s.seen {
			return errGap
		}
		stored := ownstream.Letter{Seq: md.Sequence.Stream}
		if err := json.Unmarshal(msg.Data(), &stored); err != nil {
			return fmt.Errorf("message %d of stream %s is no dead letter: %w", stored.Seq, md.Stream, err)
		}
		if s.pending = md.NumPending; stored.Seq > s.last || !s.visit(newLetter(stored)) {
			s.pending = 0
		}
		if s.pending == 0 {
			return nil
		}
	}
	if s.seen > before {
		return ctx.Err()
	}
	// Nothing came: another operator may have deleted the rest.
	info, err := s.reader.Info(ctx)
	if err != nil {
		return err
	}
	if s.pending = info.NumPending; info.Delivered.Consumer != s.seen {
		return errGap
	}
	return nil
}

// scanOutbox visits the outbox entries that have not been cleared.
func (c *Consumer) scanOutbox(ctx context.Context, visit func(e *outbox.Entry, committed time.Time)) error {
	for after := (store.ParcelID{}); ; {
		parcels, _, err := c.backend.Parcels(ctx, c.name, after, scanBatch)
		if err != nil {
			return fmt.Errorf("read the outbox of consumer %s: %w", c.name, err)
		}
		if len(parcels) == 0 {
			return nil
		}
		for _, p := range parcels {
			entries, err := outbox.Decode(nil, p.Body)
			if err != nil {
				return err
			}
			for i := range entries {
				visit(&entries[i], p.Created.UTC())
			}
			after = p.ID
		}
	}
}
