package durable

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func at(second int64) time.Time { return time.Unix(1000+second, 0) }

func observed(created, now int64, start, floor uint64) *jetstream.ConsumerInfo {
	return &jetstream.ConsumerInfo{
		Created: at(created), TimeStamp: at(now), AckFloor: jetstream.SequenceInfo{Stream: floor},
		Config: jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start},
	}
}

func TestSettledJoinsWhatEachDurableAcked(t *testing.T) {
	var s Settled
	for _, step := range []struct {
		stream int64
		info   *jetstream.ConsumerInfo
		want   []Range
	}{
		{0, observed(1, 1, 100, 99), nil},
		{0, observed(1, 2, 100, 150), []Range{{100, 150}}},
		{0, observed(3, 3, 1, 40), []Range{{1, 40}, {100, 150}}},
		{0, observed(3, 4, 1, 99), []Range{{1, 150}}},
		{0, observed(3, 5, 1, 10), []Range{{1, 150}}}, // rewound
		{6, observed(6, 7, 1, 5), []Range{{1, 5}}},    // the stream was recreated
		{0, observed(3, 5, 1, 200), []Range{{1, 5}}},  // a slow worker's report on the old one
	} {
		if s.Observe(at(step.stream), step.info); !slices.Equal(s.Ranges, step.want) {
			t.Fatalf("at %v the ranges are %v, want %v", step.info.TimeStamp, s.Ranges, step.want)
		}
	}
	if !s.Contains(5, at(7)) || s.Contains(6, at(7)) {
		t.Error("Contains does not follow the ranges")
	}
	if s.Contains(5, at(8)) {
		t.Error("a message stored after the last observation, in a stream recreated unnoticed, counts as settled")
	}
}

func TestHorizonWaitsForTheBacklogAndALittleForRetries(t *testing.T) {
	h := Horizon{Patience: 10 * time.Second}
	step := func(now int64, last, delivered, floor uint64, want time.Time) {
		t.Helper()
		info := &jetstream.ConsumerInfo{
			Delivered: jetstream.SequenceInfo{Stream: delivered}, AckFloor: jetstream.SequenceInfo{Stream: floor},
			NumPending: last - delivered, NumAckPending: int(delivered - floor),
		}
		if got := h.Advance(at(now), last, info, at(now)); !got.Equal(want) {
			t.Fatalf("at %d the horizon is %v, want %v", now, got, want)
		}
	}
	step(0, 100, 10, 10, time.Time{})
	step(50, 200, 90, 90, time.Time{}) // however long the backlog takes
	step(51, 200, 150, 100, at(0))
	step(52, 200, 200, 120, at(0)) // message 121 is stuck
	step(61, 200, 200, 120, at(0))
	h.Interrupt()
	step(62, 200, 200, 120, at(0))
	step(72, 200, 200, 120, at(62))
	step(73, 200, 200, 200, at(73))
}
