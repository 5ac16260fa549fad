package rollback

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/message"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// Replay is a plan for handling again the messages whose commits are lost. Making it changes nothing.
type Replay struct {
	Loss *Loss
	// From and Until are the source's sequences that are delivered again. Those whose tokens the
	// store has kept are duplicates.
	From, Until uint64
	// Gone is the sequences among them that the stream no longer has.
	Gone []durable.Range
	// Replaced says that the stream has been created again, or has lost its last messages. Those
	// that it had are not in Gone, since their sequences stand for others now.
	Replaced bool
	// Letters is the dead letters that the lost commits made, and the redrives and discards of such
	// letters. They are deleted, since the replay decides on their messages anew.
	Letters []ownmsg.Letter
	// Expired says that the first messages are older than tokens are kept. Those that the store
	// has not lost may then take effect a second time.
	Expired bool

	survey   *Survey
	broker   broker.Broker
	registry registry.Registry
	redriven int           // how many of Letters, at their end, are redrives
	feeds    [2]replayFeed // the source, and the inbox
}

type replayFeed struct {
	stream      *jetstream.StreamInfo
	durable     string
	from, until uint64
	marked      uint64 // up to here, the marks say that all was acked
	vetted      bool   // what the durable consumer has delivered has been handled, unless it awaits an ack
	replaced    bool
	shares      []durable.Share
}

// PlanReplay works out the replay that mends a loss.
func (s *Survey) PlanReplay(ctx context.Context, b broker.Broker, backend store.Backend, loss *Loss) (*Replay, error) {
	r := &Replay{Loss: loss, survey: s, broker: b, registry: registry.Registry{Store: backend, Consumer: s.scope.Name}}
	binding, err := r.registry.Binding(ctx)
	if err == nil && binding.Stream == "" {
		err = errors.New("the store does not know which stream the consumer reads")
	}
	if err != nil {
		return nil, err
	}
	progress, _, err := r.registry.Progress(ctx)
	if err != nil {
		return nil, err
	}
	kept := loss.Kept
	if loss.Since.IsZero() && progress.Seen.Before(loss.Until) { // a backup from before there were marks
		kept.Source, kept.Inbox, loss.Since = progress.Floor(), progress.Inbox.Floor(), progress.Seen
	}
	kept.Source.Sequence = max(kept.Source.Sequence, max(progress.First, 1)-1)
	loss.Kept = kept

	if r.feeds[0], err = planFeed(ctx, b, binding.Stream, binding.Durable, &progress.Track, kept.Source, loss.Reached.Source); err != nil {
		return nil, err
	}
	if r.feeds[1], err = planFeed(ctx, b, ownmsg.Names(s.scope.Name).Stream(), ownmsg.InboxDurable, &progress.Inbox, kept.Inbox, loss.Reached.Inbox); err != nil {
		return nil, err
	}
	r.From, r.Until, r.Replaced = r.feeds[0].from, r.feeds[0].until, r.feeds[0].replaced
	if r.Gone, err = findGone(ctx, b, r.feeds[0]); err != nil {
		return nil, err
	}
	source := r.feeds[0].stream
	first, err := b.Next(ctx, source.Config.Name, r.From, ">")
	if err != nil {
		return nil, err
	}
	r.Expired = first != nil && first.Sequence <= r.Until && source.TimeStamp.Sub(first.Time) > binding.Retention
	rules := handling.Rules{Name: s.scope.Name, Ordered: binding.Ordered, Handler: handling.Handler{Keyed: binding.Keying == registry.Keyed}}
	return r, r.findLetters(ctx, backend, &rules)
}

func planFeed(ctx context.Context, b broker.Broker, stream, name string, track *durable.Track, kept, reached ownmsg.Floor) (f replayFeed, err error) {
	var delivered uint64
	switch info, err := b.Consumer(ctx, stream, name); {
	case err == nil:
		// One that no worker has looked at, or that has been edited, may have passed over messages.
		seen := track.Durable.IsZero() || info.Created.Equal(track.Durable) || info.Created.Before(reached.Stored)
		delivered, f.vetted = info.Delivered.Stream, seen && !slices.ContainsFunc(durable.Inspect(info.Config), func(f store.Finding) bool { return f.Unsafe })
		if durable.IsAnchor(info) {
			delivered, f.vetted = 0, false
		}
		if durable.IsAnchor(info) || track.Partitioned {
			if f.shares, err = durable.Shares(ctx, b, info); err != nil {
				return f, err
			}
			f.shares = slices.DeleteFunc(f.shares, func(s durable.Share) bool { return !s.Believed(info, &track.Line) })
			for _, s := range f.shares {
				delivered = max(delivered, s.Delivered.Stream)
			}
		}
	case !errors.Is(err, jetstream.ErrConsumerNotFound):
		return f, err
	}
	if f.stream, err = b.Stream(ctx, stream); err != nil {
		return f, err
	}
	if f.from, err = lastOf(ctx, b, f.stream, kept); err == nil {
		f.marked, err = lastOf(ctx, b, f.stream, reached)
	}
	state := &f.stream.State
	f.durable, f.from, f.until = name, f.from+1, min(max(reached.Sequence, delivered), state.LastSeq)

	cut := f.marked < reached.Sequence || delivered > state.LastSeq
	copied := state.Msgs > 0 && state.FirstTime.Before(f.stream.Created)
	f.replaced = cut || !track.Stream.IsZero() && !track.Stream.Equal(f.stream.Created) && !copied
	if cut {
		f.vetted, f.shares = false, nil
	}
	return f, err
}

// lastOf returns the sequence up to which a stream's messages are those of a floor. The stream may
// have been created again since, or have lost its tail.
func lastOf(ctx context.Context, b broker.Broker, stream *jetstream.StreamInfo, floor ownmsg.Floor) (uint64, error) {
	if floor.Stored.IsZero() {
		return min(floor.Sequence, stream.State.LastSeq), nil
	}
	newer, err := broker.Seek(ctx, b, stream, floor.Stored.Add(time.Nanosecond))
	return min(floor.Sequence, newer-1), err
}

// findGone returns the sequences of a feed's replay that have no message.
func findGone(ctx context.Context, b broker.Broker, f replayFeed) (gone []durable.Range, err error) {
	next := f.from
	reach := func(seq uint64) {
		if seq = min(seq, f.until+1); seq > next {
			gone = append(gone, durable.Range{First: next, Last: seq - 1})
		}
		next = max(next, seq)
	}
	if state := &f.stream.State; state.NumDeleted == 0 && state.Msgs > 0 {
		reach(state.FirstSeq)
		return gone, nil
	}
	err = broker.Scan(ctx, b, broker.Span{Stream: f.stream, From: f.from, Filter: ">", HeadersOnly: true}, func(msg *jetstream.RawStreamMsg) bool {
		reach(msg.Sequence)
		next++
		return next <= f.until
	})
	reach(f.until + 1)
	return gone, err
}

// findLetters finds the dead letters whose tokens are lost, and whose messages come again. Kept
// beside the outcome of the replay, such a letter could be redriven into a second effect.
func (r *Replay) findLetters(ctx context.Context, tokens store.Tokens, rules *handling.Rules) error {
	own, inbox := r.survey.own, r.feeds[1].from
	for i, letters := range []iter.Seq2[ownmsg.Letter, error]{own.Letters(ctx), own.InInbox(ctx, ownmsg.Discard, inbox), own.InInbox(ctx, ownmsg.Redrive, inbox)} {
		for l, err := range letters {
			lost := false
			if err == nil && r.bringsAgain(&l) {
				lost, err = tokenLost(ctx, own, tokens, rules, l)
			}
			if err != nil {
				return err
			}
			if !lost {
				continue
			}
			l.Header, l.Data = nil, nil
			r.Letters = append(r.Letters, l)
			if i == 2 {
				r.redriven++
			}
		}
	}
	return nil
}

// bringsAgain reports whether the replay has the message of a letter that is not much older than the loss.
func (r *Replay) bringsAgain(l *ownmsg.Letter) bool {
	gone := slices.ContainsFunc(r.Gone, func(g durable.Range) bool { return g.First <= l.Sequence && l.Sequence <= g.Last })
	replayed := l.Timer != "" || l.Stream == r.feeds[0].stream.Config.Name && l.Sequence >= r.From && !gone
	return replayed && l.Time.After(r.Loss.Since.Add(-time.Hour))
}

func tokenLost(ctx context.Context, own *ownstream.Stream, tokens store.Tokens, rules *handling.Rules, l ownmsg.Letter) (bool, error) {
	l, err := own.Fill(ctx, l)
	if err != nil && !errors.Is(err, ownstream.ErrPartsGone) {
		return false, err
	}
	key, ids := rules.LetterTokens(&l)
	for _, id := range ids {
		if t, err := tokens.Token(ctx, rules.Name, key, id); err != nil || t != nil && (t.State == store.Done || t.State == store.Dead) {
			return false, err
		}
	}
	return true, nil
}

// Missing returns how many sequences are Gone.
func (r *Replay) Missing() (n uint64) {
	for _, g := range r.Gone {
		n += g.Last - g.First + 1
	}
	return n
}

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
