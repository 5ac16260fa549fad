// Package durable looks after a JetStream durable consumer: making or adopting
// it, and learning from it which messages are settled.
package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/store"
)

// ErrRefused marks a configuration that onceflow will not run with. Waiting does
// not help.
var ErrRefused = errors.New("refusing to run")

const (
	// ownerKey is the metadata that marks a durable consumer as onceflow's.
	ownerKey = "onceflow.consumer"
	// maxAckPending is high because it is shared by all workers, and messages that
	// wait for a retry keep their slots. Workers bound their own intake.
	maxAckPending = 250_000
	// errMaxAckPendingExcess is the server's answer when the account allows fewer.
	errMaxAckPendingExcess jetstream.ErrorCode = 10121
)

// Spec describes the durable consumer that a worker wants.
type Spec struct {
	Owner         string // the onceflow consumer's name
	Stream, Name  string
	Subjects      []string
	AckWait       time.Duration
	StartSequence uint64
	StartTime     time.Time
}

// Find returns the durable consumer, or nil if there is none. It refuses one that
// the spec cannot use.
func (s Spec) Find(ctx context.Context, js jetstream.JetStream) (jetstream.Consumer, error) {
	c, err := js.Consumer(ctx, s.Stream, s.Name)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		return nil, nil
	case errors.Is(err, jetstream.ErrNotPullConsumer):
		return nil, s.refuse("is a push consumer; name another in Config.Durable")
	case err != nil:
		return nil, fmt.Errorf("look up durable consumer %s: %w", s.Name, err)
	}

	cfg := c.CachedInfo().Config
	owner := cfg.Metadata[ownerKey]
	if owner != "" && owner != s.Owner {
		return nil, s.refuse("belongs to the onceflow consumer %q; name another in Config.Durable", owner)
	}
	if want := Filter(s.config()); (owner != "" || len(s.Subjects) > 0) && !slices.Equal(want, Filter(cfg)) {
		return nil, s.refuse("filters on %q, and Config.Subjects is %q. %s", Filter(cfg), want, FilterAdvice)
	}
	var unsafe []string
	for _, f := range Inspect(cfg) {
		if f.Unsafe && owner == "" {
			unsafe = append(unsafe, fmt.Sprintf("%s: %s; %s", f.Setting, f.Risk, f.Fix))
		}
	}
	if unsafe != nil {
		return nil, s.refuse("was not made by onceflow, which will not rewrite it, and has unsafe settings:\n  %s", strings.Join(unsafe, "\n  "))
	}
	return c, nil
}

// FilterAdvice is the way forward for someone who changed a consumer's filter.
const FilterAdvice = "A filter cannot change under one name, because the messages that it passed over count as settled. " +
	"Restore it and give the other subjects to a second consumer, or choose a new Config.Name and a start position"

// Ensure creates the durable consumer if found, from Find, is nil. It brings one
// that onceflow made in step with the spec, and leaves any other as it is.
func (s Spec) Ensure(ctx context.Context, js jetstream.JetStream, found jetstream.Consumer) (jetstream.Consumer, error) {
	cfg, write := s.config(), js.CreateConsumer
	if found != nil {
		have := found.CachedInfo().Config
		if have.Metadata[ownerKey] == "" || have.AckWait == s.AckWait && have.MaxDeliver <= 0 &&
			len(have.BackOff) == 0 && !have.HeadersOnly && have.InactiveThreshold == 0 && have.MaxAckPending >= maxAckPending {
			return found, nil
		}
		cfg, write = have, js.UpdateConsumer
		cfg.AckWait, cfg.MaxDeliver, cfg.BackOff, cfg.HeadersOnly = s.AckWait, -1, nil, false
		cfg.InactiveThreshold, cfg.MaxAckPending = 0, max(have.MaxAckPending, maxAckPending)
	}
	c, err := write(ctx, s.Stream, cfg)
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == errMaxAckPendingExcess {
		cfg.MaxAckPending = 0 // whatever the account allows
		c, err = write(ctx, s.Stream, cfg)
	}
	if errors.Is(err, jetstream.ErrConsumerExists) {
		return nil, fmt.Errorf("another worker has just created durable consumer %s", s.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("set up durable consumer %s on stream %s: %w", s.Name, s.Stream, err)
	}
	return c, nil
}

// Filter returns the filter that the spec's consumer has, or would be given.
func (s Spec) Filter(found jetstream.Consumer) []string {
	if found != nil {
		return Filter(found.CachedInfo().Config)
	}
	return Filter(s.config())
}

func (s Spec) config() jetstream.ConsumerConfig {
	cfg := jetstream.ConsumerConfig{
		Durable:       s.Name,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       s.AckWait,
		MaxDeliver:    -1, // attempts are counted in the token
		MaxAckPending: maxAckPending,
		Metadata:      map[string]string{ownerKey: s.Owner},
	}
	if len(s.Subjects) == 1 {
		cfg.FilterSubject = s.Subjects[0]
	} else {
		cfg.FilterSubjects = s.Subjects
	}
	switch {
	case s.StartSequence != 0:
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, s.StartSequence
	case !s.StartTime.IsZero():
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, &s.StartTime
	}
	return cfg
}

func (s Spec) refuse(format string, args ...any) error {
	return fmt.Errorf("%w: durable consumer %s of stream %s %s", ErrRefused, s.Name, s.Stream, fmt.Sprintf(format, args...))
}

// Filter returns a consumer's subjects in a form that can be compared.
func Filter(cfg jetstream.ConsumerConfig) []string {
	subjects := slices.Clone(cfg.FilterSubjects)
	if cfg.FilterSubject != "" {
		subjects = append(subjects, cfg.FilterSubject)
	}
	if len(subjects) == 0 {
		return []string{">"}
	}
	slices.Sort(subjects)
	return subjects
}

// Inspect names the settings of a durable consumer that weaken the promise.
func Inspect(cfg jetstream.ConsumerConfig) (findings []store.Finding) {
	add := func(found, unsafe bool, setting string, value any, risk, fix string) {
		if found {
			findings = append(findings, store.Finding{Setting: fmt.Sprint(setting, "=", value), Risk: risk, Fix: fix, Unsafe: unsafe})
		}
	}
	add(cfg.AckPolicy != jetstream.AckExplicitPolicy, true, "ack_policy", cfg.AckPolicy,
		"messages count as acked before they are committed", "use a consumer with explicit acks")
	add(cfg.MaxDeliver > 0, true, "max_deliver", cfg.MaxDeliver,
		"a message is dropped silently after that many deliveries", "set it to -1")
	add(cfg.HeadersOnly, true, "headers_only", true,
		"messages arrive without their content", "turn it off")
	add(len(cfg.PriorityGroups) > 0, true, "priority_groups", cfg.PriorityGroups,
		"the server refuses pulls that name no group", "use a consumer without groups")
	add(len(cfg.BackOff) > 0, false, "backoff", cfg.BackOff,
		"it replaces ack_wait and distorts the delay of retries", "remove it, and use Config.Backoff")
	add(cfg.InactiveThreshold > 0, false, "inactive_threshold", cfg.InactiveThreshold,
		"the server deletes the consumer when workers are down for that long", "remove it")
	add(cfg.MemoryStorage, false, "mem_storage", true,
		"a restart of the server makes it deliver the stream again", "use a consumer with file storage")
	add(cfg.MaxAckPending > 0 && cfg.MaxAckPending <= 1000, false, "max_ack_pending", cfg.MaxAckPending,
		"that many messages waiting for a retry stall every worker", fmt.Sprint("raise it to ", maxAckPending))
	return findings
}

// Stalled reports whether MaxAckPending is what holds back a consumer's backlog.
func Stalled(info *jetstream.ConsumerInfo) bool {
	return info.NumPending > 0 && info.Config.MaxAckPending > 0 && info.NumAckPending >= info.Config.MaxAckPending
}

// Recount corrects an info that says nothing is pending although the stream, as last
// read, has a message for the consumer. The server says so for a moment after it has
// created a consumer or moved its leader, and that must not pass for having caught up.
func Recount(ctx context.Context, stream jetstream.Stream, info *jetstream.ConsumerInfo) error {
	last := stream.CachedInfo().State.LastSeq
	if info.NumPending > 0 || info.Delivered.Stream >= last {
		return nil
	}
	for _, filter := range Filter(info.Config) {
		switch next, err := stream.GetMsg(ctx, info.Delivered.Stream+1, jetstream.WithGetMsgSubject(filter)); {
		case errors.Is(err, jetstream.ErrMsgNotFound):
		case err != nil:
			return fmt.Errorf("look for an undelivered message in stream %s: %w", info.Stream, err)
		case next.Sequence <= last:
			info.NumPending++
		}
	}
	return nil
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
