package durable

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/subject"
)

// Stalled reports whether MaxAckPending is what holds back a consumer's backlog.
func Stalled(info *jetstream.ConsumerInfo) bool {
	return info.NumPending > 0 && info.Config.MaxAckPending > 0 && info.NumAckPending >= info.Config.MaxAckPending
}

// Recount corrects an info that says nothing is pending although the stream has a message
// for the consumer, up to the sequence last. The server says so for a moment after it has
// created a consumer or moved its leader, and that must not pass for having caught up.
func Recount(ctx context.Context, r broker.Reader, info *jetstream.ConsumerInfo, last uint64) (corrected bool, err error) {
	return new(Line).Recount(ctx, r, info, last)
}

// Recount does not ask about what the line knows a share's partitions to have passed. A share can
// have hundreds of filters, and its own position does not move for the messages of others.
func (l *Line) Recount(ctx context.Context, r broker.Reader, info *jetstream.ConsumerInfo, last uint64) (corrected bool, err error) {
	if info.NumPending > 0 || info.Delivered.Stream >= last {
		return false, nil
	}
	after, filters := info.Delivered.Stream, Filter(info.Config)
	ask := filters
	if share, ok := AsShare(info); ok {
		if after = max(after, l.floorOf(share.Set)); less(last, after) < uint64(len(filters)) {
			ask = []string{">"} // message by message
		}
	}
	for _, filter := range ask {
		for from := after + 1; from <= last; {
			next, err := r.Next(ctx, info.Stream, from, filter)
			if err != nil {
				return false, fmt.Errorf("look for an undelivered message: %w", err)
			}
			if next == nil || next.Sequence > last {
				break
			}
			if from = next.Sequence + 1; slices.ContainsFunc(filters, func(f string) bool { return subject.Matches(f, next.Subject) }) {
				info.NumPending++
				break
			}
		}
	}
	return info.NumPending > 0, nil
}

// Delivered reports whether every message up to seq has been delivered. The
// stream's last messages may lie outside the consumer's filter.
func Delivered(info *jetstream.ConsumerInfo, seq uint64) bool {
	return info.Delivered.Stream >= seq || info.NumPending == 0
}

// Acked reports whether every message up to seq has been acked.
func Acked(info *jetstream.ConsumerInfo, seq uint64) bool {
	return info.AckFloor.Stream >= seq || Delivered(info, seq) && info.NumAckPending == 0
}

// floor returns the sequence up to which a durable consumer wants nothing more. Its ack
// floor alone does not say where it began.
func floor(info *jetstream.ConsumerInfo) uint64 {
	if info.NumAckPending == 0 {
		return max(info.Delivered.Stream, info.AckFloor.Stream)
	}
	return info.AckFloor.Stream
}

// passed returns a sequence above which a durable consumer has certainly left out nothing. It is
// floor, unless an older server shows no ack floor because there has been no ack yet.
func passed(info *jetstream.ConsumerInfo) uint64 {
	if info.AckFloor.Stream == 0 && info.Config.DeliverPolicy != jetstream.DeliverAllPolicy {
		return info.Delivered.Stream
	}
	return floor(info)
}
