package rollback

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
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
