package durable

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// still is a server on which nothing happens.
type still struct {
	broker.Broker
	stream *jetstream.StreamInfo
	anchor *jetstream.ConsumerInfo
}

func (s still) Stream(context.Context, string) (*jetstream.StreamInfo, error) { return s.stream, nil }

func (s still) Consumer(context.Context, string, string) (*jetstream.ConsumerInfo, error) {
	return s.anchor, nil
}

func TestAShareIsBelievedOnlyAsItWasMadeAndWithinItsStream(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change  func(*jetstream.ConsumerInfo)
		floor   uint64
		changed bool
	}{
		"as it was made":      {func(*jetstream.ConsumerInfo) {}, 8, false},
		"made again, for new": {func(s *jetstream.ConsumerInfo) { s.Config.DeliverPolicy = jetstream.DeliverNewPolicy }, 0, false},
		"made again, later":   {func(s *jetstream.ConsumerInfo) { startAt(&s.Config, 5) }, 0, false},
		"beyond the filter":   {func(s *jetstream.ConsumerInfo) { s.Config.Metadata[partitionsKey] = "0,1/2/3" }, 0, false},
		"ahead of the stream": {func(s *jetstream.ConsumerInfo) { s.Delivered.Stream = 11 }, 0, true},
	} {
		server := still{
			stream: &jetstream.StreamInfo{State: jetstream.StreamState{Msgs: 10, FirstSeq: 1, LastSeq: 10}},
			anchor: &jetstream.ConsumerInfo{NumPending: 10, Config: Spec{}.Config()},
		}
		info := &jetstream.ConsumerInfo{NumPending: 2, Delivered: jetstream.SequenceInfo{Consumer: 8, Stream: 8}, Config: Spec{}.Config()}
		info.Config.Metadata = map[string]string{partitionsKey: partition.Layout{Count: 2}.All().String()}
		c.change(info)
		share, _ := AsShare(info)

		feed := &Feed{Opened: server.anchor, broker: server, stream: server.stream}
		track := &Track{Line: Line{Durable: time.Unix(1, 0), First: 1}}
		_, _, err := feed.LookAfter(t.Context(), track, Census{before: server.stream, stream: server.stream, shares: []Share{share}})
		if track.floor() != c.floor || errors.Is(err, ErrChanged) != c.changed || (feed.Gone().Sequence == 11) != c.changed {
			t.Errorf("%s: the floor is %d, %+v is gone, and the error is %v", name, track.floor(), feed.Gone(), err)
		}
	}
}
