package rollback

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/message"
)

// Prepare has workers carry out the replay. Until its last write nothing runs, so it can be
// interrupted, and planned again.
func (r *Replay) Prepare(ctx context.Context, mute bool) error {
	replay := &message.Replay{Loss: r.Loss.Until, Mute: mute, Fired: r.survey.Fired()}
	for i, f := range r.feeds {
		unacked, delivered, err := findUnacked(ctx, r.broker, f)
		if err != nil {
			return err
		}
		acked := f.marked
		if f.vetted {
			acked = max(acked, min(delivered, f.until))
		}
		replay.Acked[i] = message.Span{Stream: f.stream.Config.Name, Until: acked, Stored: f.stream.State.LastTime, Except: unacked}
		for _, s := range f.shares {
			if unacked, delivered, err = findUnacked(ctx, r.broker, replayFeed{stream: f.stream, durable: s.Name}); err != nil {
				return err
			}
			replay.Acked[i].Shares = append(replay.Acked[i].Shares, message.ShareSpan{Set: s.Set, Except: unacked, Until: min(delivered, f.until)})
		}
	}
	some := r.From+r.Missing() <= r.Until
	replay.CaughtUp = !some || replay.Acked[0].Last() < r.From
	earlier, err := r.registry.Replay(ctx)
	if err != nil {
		return err
	}
	source := &replay.Acked[0]
	if earlier != nil && earlier.Loss.Equal(replay.Loss) { // that try may have deleted letters
		source.Except = append(source.Except, earlier.Acked[0].Except...)
		source.Dead = earlier.Acked[0].Dead
	}
	for i, l := range r.Letters { // a dead message has emitted nothing, unless a redrive has handled it
		handled := i >= len(r.Letters)-r.redriven && replay.Covers(message.Position{Stream: replay.Acked[1].Stream, Sequence: l.Seq, Key: l.Key})
		if l.Timer == "" && !handled {
			source.Dead = append(source.Dead, l.Sequence)
		}
	}
	source.Dead = slices.Compact(slices.Sorted(slices.Values(source.Dead)))
	source.Except = slices.Compact(slices.Sorted(slices.Values(append(source.Except, source.Dead...))))
	state := &r.feeds[0].stream.State
	lifts, err := r.survey.own.Lifts(ctx, state.FirstTime)
	if err != nil {
		return err
	}
	for _, l := range lifts {
		replay.Lifts, replay.Last = append(replay.Lifts, message.Lift{Key: l.Key, Stored: l.Stored}), state.LastSeq
	}
	if err := r.registry.BeginReplay(ctx, replay); err != nil {
		return err
	}
	for _, l := range r.Letters {
		if err := r.survey.own.Forget(ctx, l); err != nil {
			return err
		}
	}
	_, err = r.registry.UpdateProgress(ctx, func(p *registry.Progress, now time.Time) error {
		if p.Mend(now); some {
			p.Replay(r.feeds[0].stream, r.From)
		}
		p.Inbox.Replay(r.feeds[1].stream, r.feeds[1].from)
		return nil
	})
	if err != nil {
		return err
	}
	return r.survey.Close(ctx, r.Loss, r.Loss.Kept)
}

// findUnacked returns how far a durable consumer has delivered, and which of that awaits an ack.
func findUnacked(ctx context.Context, b broker.Broker, f replayFeed) (unacked []uint64, delivered uint64, err error) {
	info, err := b.Consumer(ctx, f.stream.Config.Name, f.durable)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		return nil, 0, nil
	case err != nil, info.NumAckPending == 0:
	case info.Paused:
		err = errors.New("it is paused; resume it first, since no worker runs before the replay is prepared")
	default:
		unacked, err = pullUnacked(ctx, b, f, info)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("find out which messages durable consumer %s has not had acked: %w", f.durable, err)
	}
	return unacked, info.Delivered.Stream, nil
}

// pullUnacked returns the sequences that await an ack. JetStream says only how many there are.
// But a nak brings a message again just if it is one of them.
func pullUnacked(ctx context.Context, b broker.Broker, f replayFeed, info *jetstream.ConsumerInfo) ([]uint64, error) {
	stream := f.stream.Config.Name
	puller, err := b.NewPuller(stream, f.durable)
	if err != nil {
		return nil, err
	}
	defer puller.Close()
	for seq := info.AckFloor.Stream + 1; seq <= info.Delivered.Stream; seq++ {
		b.Answer(broker.Answer{Reply: broker.AckSubject(stream, f.durable, seq, info.Delivered.Consumer), Verb: broker.Nak})
		if seq%4096 == 0 {
			if err := b.Flush(ctx); err != nil {
				return nil, err
			}
		}
	}
	// The server reads answers in order, so it has read the naks once it has answered this.
	if _, err := b.Listeners(ctx, broker.Echo(broker.AckSubject(stream, f.durable, info.Delivered.Stream, info.Delivered.Consumer)), 0); err != nil {
		return nil, err
	}

	unacked := map[uint64]bool{}
	for idle := 0; len(unacked) < info.NumAckPending; idle++ {
		if idle == 5 {
			return nil, errors.Join(ctx.Err(), fmt.Errorf("%d of %d came; is a worker still pulling? Try again", len(unacked), info.NumAckPending))
		}
		err := puller.Pull(&info.Config, min(info.NumAckPending-len(unacked), broker.MaxPull), time.Second, func(d broker.Delivery, _ bool) {
			if d.Sequence <= info.Delivered.Stream && !unacked[d.Sequence] {
				unacked[d.Sequence], idle = true, 0
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(unacked)), nil
}

// Accept lets workers go on without what is lost.
func (s *Survey) Accept(ctx context.Context, r registry.Registry, loss *Loss) error {
	_, err := r.UpdateProgress(ctx, func(p *registry.Progress, now time.Time) error {
		p.Mend(now)
		return nil
	})
	if err != nil {
		return err
	}
	return s.Close(ctx, loss, loss.Reached)
}
