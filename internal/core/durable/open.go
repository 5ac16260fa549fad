package durable

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
)

// Find returns the durable consumer, or nil if there is none.
func (s Spec) Find(ctx context.Context, b broker.Broker) (*jetstream.ConsumerInfo, error) {
	info, err := b.Consumer(ctx, s.Stream, s.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, nil
	}
	return info, err
}

// Plan is what has to be done before a durable consumer can be read.
//
// Making it changes the Track, which must be stored before Apply: once a durable consumer is
// repaired, nothing else shows that it has passed over messages.
type Plan struct {
	// StreamLost says that the stream has lost its last messages, or all.
	StreamLost bool
	// Lost is about how many of those had not been handled.
	Lost uint64

	spec   Spec
	found  *jetstream.ConsumerInfo // nil if it must be created
	stream *jetstream.StreamInfo
	resume uint64 // the first sequence that is still wanted; zero if the consumer has never run
	rewind uint64
	pause  *time.Time // until when one that is created is paused
	news   []string
}

// Plan compares a durable consumer and its stream with their track. seen is the Gone of the
// worker's last Feed, or zero.
func (s Spec) Plan(ctx context.Context, b broker.Broker, t *Track, seen Position) (p Plan, err error) {
	p.spec = s
	if p.found, err = s.Find(ctx, b); p.found != nil {
		err = s.Admit(p.found)
	}
	if err == nil {
		p.stream, err = b.Stream(ctx, s.Stream)
	}
	if err != nil {
		return p, err
	}

	if !p.stream.Created.Equal(t.Stream) {
		known, backlog := t.known(), t.BacklogAfter(0)
		restored, err := t.follow(ctx, b, p.stream)
		if err != nil {
			return p, err
		}
		if p.StreamLost = known && !restored; restored {
			p.tell("stream %s is a restored copy of the one that was read before; what was settled stays so", s.Stream)
		} else {
			p.Lost = backlog
		}
	}
	if t.known() {
		if err := p.checkTail(ctx, b, t, seen); err != nil {
			return p, err
		}
		p.resume = t.floor() + 1
	} else if len(t.Earlier) > 0 {
		p.tell("stream %s was deleted and created again; it is read from its start", s.Stream)
		p.resume = 1
	}
	t.Lost.add(p.Lost, p.stream.TimeStamp)
	p.checkDurable(t)
	if t.Rewind != 0 || p.StreamLost || t.known() && (p.found == nil || !p.found.Created.Equal(t.Durable)) {
		t.endEra(p.stream)
	}
	p.rewind = t.Rewind
	return p, nil
}

// InheritPause has a durable consumer that must be created paused for as long as another is. A pause
// is recorded nowhere but on the durable consumers.
func (p *Plan) InheritPause(from Plan) {
	if from.found != nil && from.found.Paused {
		p.pause = from.found.Config.PauseUntil
	}
}

func (p *Plan) tell(format string, args ...any) {
	p.news = append(p.news, fmt.Sprintf(format, args...))
}

// checkTail takes the track back to where the stream ended, if it has lost messages.
func (p *Plan) checkTail(ctx context.Context, b broker.Broker, t *Track, seen Position) error {
	kept, lost, onRecord := p.stream.State.LastSeq, false, t.tip()
	for _, reached := range []Position{onRecord, seen} {
		gone, err := lostTail(ctx, b, p.stream, reached)
		if gone {
			var last uint64
			last, err = survivor(ctx, b, p.stream, reached)
			if kept, lost = min(kept, last), true; reached == onRecord { // another worker may have counted what only this one has seen
				p.Lost = t.BacklogAfter(kept)
			}
		}
		if err != nil {
			return err
		}
	}
	if !lost && !ahead(p.found, p.stream) {
		return nil
	}
	p.StreamLost = true
	p.tell("stream %s has lost its last messages, those after sequence %d; new ones under the same sequences are handled", p.spec.Stream, kept)
	t.Last, t.Lost.Unacked = &Reading{Head: head(p.stream), Tip: tip(p.stream), Floor: min(t.floor(), kept), Reached: kept}, 0
	t.First = min(t.First, kept+1)
	if t.Rewind != 0 || p.found != nil && p.found.Delivered.Stream > kept {
		t.rewind(t.floor() + 1)
	}
	return nil
}

// ahead reports whether a durable consumer has delivered a sequence that its stream, read
// after it, does not have.
func ahead(info *jetstream.ConsumerInfo, stream *jetstream.StreamInfo) bool {
	return info != nil && info.Delivered.Consumer > 0 && info.Delivered.Stream > stream.State.LastSeq
}

// checkDurable demands a rewind of a durable consumer that may have passed over messages.
func (p *Plan) checkDurable(t *Track) {
	if p.found == nil {
		if t.known() {
			p.tell("durable consumer %s is gone; it is made again, and goes on where it was", p.spec.Name)
		}
		return
	}
	resume := max(p.resume, 1)
	for _, f := range p.spec.faults(p.found.Config) {
		p.tell("durable consumer %s has been given %s, which is put back", p.spec.Name, f.Setting)
		if t.known() {
			t.rewind(resume)
		}
	}
	if p.resume > 0 && !p.found.Created.Equal(t.Durable) && passed(p.found) >= max(resume, p.stream.State.FirstSeq) {
		p.tell("durable consumer %s was made again, and begins too late; it goes back to sequence %d", p.spec.Name, resume)
		t.rewind(resume)
	}
}

func (t *Track) rewind(seq uint64) {
	if t.Rewind == 0 || seq < t.Rewind {
		t.Rewind = seq
	}
}

// Apply creates the durable consumer, or repairs and rewinds it, and logs why.
func (p Plan) Apply(ctx context.Context, b broker.Broker, log *slog.Logger) (*Feed, error) {
	for _, news := range p.news {
		log.Warn(news)
	}
	apply := p.repair
	if p.found == nil {
		apply = p.create
	}
	var info *jetstream.ConsumerInfo
	applied, err := apply(ctx, b)
	if err == nil {
		info, err = b.Consumer(ctx, p.spec.Stream, p.spec.Name)
	}
	switch {
	case errors.Is(err, jetstream.ErrConsumerExists), errors.Is(err, jetstream.ErrConsumerDoesNotExist), err == nil && !info.Created.Equal(applied.Created):
		// The plan was for another durable consumer, and this one may begin anywhere.
		return nil, fmt.Errorf("durable consumer %s has just been created or deleted by someone else", p.spec.Name)
	case err != nil:
		return nil, fmt.Errorf("set up durable consumer %s on stream %s: %w", p.spec.Name, p.spec.Stream, err)
	}
	return &Feed{Spec: p.spec, Opened: info, Rewound: p.rewind, broker: b, stream: p.stream, durable: info, tip: tip(p.stream)}, nil
}

// create begins where the spec says, unless that is later than where the consumer was.
func (p Plan) create(ctx context.Context, b broker.Broker) (_ *jetstream.ConsumerInfo, err error) {
	spec := p.spec
	spec.Cumulative = spec.Cumulative && p.stream.Config.Retention == jetstream.LimitsPolicy // the others delete what is acked
	cfg, start := spec.Config(), spec.StartSequence
	cfg.PauseUntil = p.pause
	if p.resume > 0 && cfg.DeliverPolicy != jetstream.DeliverAllPolicy {
		if start == 0 {
			start, err = broker.Seek(ctx, b, p.stream, p.spec.StartTime)
		}
		if p.rewind > 0 {
			start = min(start, p.rewind)
		}
		startAt(&cfg, min(start, p.resume))
	}
	if err != nil {
		return nil, err
	}
	return p.write(ctx, b.CreateConsumer, cfg)
}

func startAt(cfg *jetstream.ConsumerConfig, seq uint64) {
	cfg.DeliverPolicy, cfg.OptStartSeq, cfg.OptStartTime = jetstream.DeliverByStartSequencePolicy, seq, nil
	if seq <= 1 {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverAllPolicy, 0
	}
}

// repair returns the durable consumer that it has found, or the one that it has put in its place.
func (p Plan) repair(ctx context.Context, b broker.Broker) (*jetstream.ConsumerInfo, error) {
	cfg := p.spec.repaired(p.found)
	if cfg.AckPolicy != p.found.Config.AckPolicy { // which no update can change
		return p.replace(ctx, b, cfg)
	}
	if !reflect.DeepEqual(cfg, p.found.Config) {
		if _, err := p.write(ctx, b.UpdateConsumer, cfg); err != nil {
			return nil, err
		}
	}
	if p.rewind == 0 {
		return p.found, nil
	}
	// A reset names no incarnation and may arrive at any time, when its sequence has come to lie
	// ahead of messages that are wanted. Only the first sequence never does. A durable consumer
	// that is created late is told by its time of creation.
	if p.stream.Config.Retention != jetstream.LimitsPolicy || less(p.rewind, p.stream.State.FirstSeq) <= maxReread {
		if err := b.ResetConsumer(ctx, p.spec.Stream, p.spec.Name, 1); !errors.Is(err, errors.ErrUnsupported) {
			return p.found, err
		}
	}
	return p.replace(ctx, b, cfg)
}

// maxReread is how many settled messages a rewind may bring again, to spare the durable consumer
// from being replaced.
const maxReread = 100_000

// replace rewinds a durable consumer by deleting it and making it again.
func (p Plan) replace(ctx context.Context, b broker.Broker, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	switch p.stream.Config.Retention {
	case jetstream.InterestPolicy:
		return nil, p.spec.refuse("must go back to sequence %d. On this server, or with its start position, that takes deleting it, and the stream would then drop its backlog. "+
			"Create another durable consumer with the same filter to keep the messages, delete this one, and start a worker", max(p.rewind, 1))
	case jetstream.WorkQueuePolicy: // which holds only what is still wanted, and allows no other start
	default:
		startAt(&cfg, p.rewind)
	}
	if err := b.DeleteConsumer(ctx, p.spec.Stream, p.spec.Name); err != nil {
		return nil, err
	}
	return p.write(ctx, b.CreateConsumer, cfg)
}

// errMaxAckPendingExcess is the answer of a server, an account or a stream that allows fewer.
// Its description ends with the limit.
const errMaxAckPendingExcess jetstream.ErrorCode = 10121

// write creates or updates the durable consumer, with the highest MaxAckPending that is allowed.
func (p Plan) write(ctx context.Context, write func(context.Context, string, jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error), cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	for {
		info, err := write(ctx, p.spec.Stream, cfg)
		refusal, ok := errors.AsType[*jetstream.APIError](err)
		if !ok || refusal.ErrorCode != errMaxAckPendingExcess {
			return info, err
		}
		limit, _ := strconv.Atoi(refusal.Description[strings.LastIndexByte(refusal.Description, ' ')+1:])
		if limit <= 0 || limit >= cfg.MaxAckPending {
			return nil, err
		}
		cfg.MaxAckPending = limit
	}
}
