package standing

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
)

// Partition is how one partition stands. What its owner holds is exact, as of a heartbeat. The rest is
// known only of its share as a whole.
type Partition struct {
	Owner *registry.Worker // or nil
	// Awaited says that a worker without trouble is due it, and takes it once it is free.
	Awaited bool
	Count
	// Oldest is its first message in the source that is not settled, or zero. Age is by NATS's clock.
	Oldest durable.Position
	Age    time.Duration
}

// Partitions describes each of the Layout's, given the live workers.
func (s *Standing) Partitions(ctx context.Context, b broker.Reader, workers []registry.Worker) (all []Partition, err error) {
	type start struct {
		reader *jetstream.ConsumerInfo
		from   uint64
	}
	firsts := map[start]durable.Position{}
	for n, source := range s.Source.parts {
		p := Partition{Owner: s.seated(workers, func(seat *registry.Seat) bool { return seat.Holds.Layout == s.Layout && seat.Holds.Has(n) }), Count: source.Count}
		due := s.seated(workers, func(seat *registry.Seat) bool {
			return seat.Due.Layout != s.Layout && seat.Due.Len() > 0 || seat.Due.Has(n)
		})
		p.Awaited = due != nil && due.Trouble == ""
		if s.Inbox.parts != nil {
			p.Count = p.plus(s.Inbox.parts[n].Count)
		}
		at, waiting := start{source.reader, source.reader.Delivered.Stream + 1}, source.Backlog > 0
		if p.Owner != nil {
			var held registry.Held
			if i := slices.IndexFunc(p.Owner.Held, func(h registry.Held) bool { return h.Partition == n }); i >= 0 {
				held = p.Owner.Held[i]
			}
			p.Unsettled, p.Oldest = held.Messages, held.Oldest
		} else if source.Unsettled > 0 {
			at.from, waiting = max(source.reader.AckFloor.Stream+1, source.reader.Config.OptStartSeq), true
		}
		if waiting && p.Oldest.Sequence == 0 {
			if _, known := firsts[at]; !known {
				if firsts[at], err = s.first(ctx, b, at.from); err != nil {
					return nil, err
				}
			}
			p.Oldest = firsts[at]
		}
		if p.Oldest.Sequence != 0 {
			p.Age = max(s.Source.Own.TimeStamp.Sub(p.Oldest.Stored), 0)
		}
		all = append(all, p)
	}
	return all, nil
}

// seated returns the first live worker with such a seat, or nil.
func (s *Standing) seated(workers []registry.Worker, such func(*registry.Seat) bool) *registry.Worker {
	for i := 0; s.table != nil && i < len(s.table.Seats); i++ {
		seat := &s.table.Seats[i]
		w := slices.IndexFunc(workers, func(w registry.Worker) bool { return w.ID == seat.Worker })
		if w >= 0 && such(seat) {
			return &workers[w]
		}
	}
	return nil
}

// first returns the consumer's first message from a sequence on, or zero.
func (s *Standing) first(ctx context.Context, b broker.Reader, from uint64) (first durable.Position, _ error) {
	for _, filter := range durable.Filter(s.Source.Own.Config) {
		msg, err := b.Next(ctx, s.Source.Own.Stream, from, filter)
		if err != nil {
			return first, err
		}
		if msg != nil && (first.Sequence == 0 || msg.Sequence < first.Sequence) {
			first = durable.Position{Sequence: msg.Sequence, Stored: msg.Time}
		}
	}
	return first, nil
}
