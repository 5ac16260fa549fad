// Package durable looks after a JetStream durable consumer: making or adopting it,
// putting it right when it or its stream has changed, and learning from it which
// messages are settled.
package durable

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	// ownerKey is the metadata that marks a durable consumer as onceflow's.
	ownerKey = "onceflow.consumer"
	// cumulativeKey marks one that onceflow has made for cumulative acks.
	cumulativeKey = "onceflow.cumulative"
	// maxAckPending is high because it is shared by all workers, and messages that
	// wait for a retry keep their slots. Workers bound their own intake.
	maxAckPending = 250_000
	// lowMaxAckPending is the server's default. A higher value is an operator's choice.
	lowMaxAckPending = 1000
)

// Spec describes the durable consumer that a worker wants.
type Spec struct {
	Owner         string // the onceflow consumer's name
	Stream, Name  string
	Subjects      []string
	AckWait       time.Duration
	StartSequence uint64
	StartTime     time.Time
	// Cumulative says that messages are finished in the order of the stream, so that a new durable
	// consumer may take one ack for many.
	Cumulative bool
	// InUse says that the onceflow consumer has run on a durable consumer of this name. Settings
	// that break the promise are then put right, whoever made it. Otherwise they are refused.
	InUse bool
}

// FilterAdvice is the way forward for someone who changed a consumer's filter.
const FilterAdvice = "A filter cannot change under one name, because the messages that it passed over count as settled. " +
	"Restore it and give the other subjects to a second consumer, or choose a new Config.Name and a start position"

// Config returns the settings with which the durable consumer is first created.
func (s Spec) Config() jetstream.ConsumerConfig {
	cfg := jetstream.ConsumerConfig{
		Durable:       s.Name,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       s.AckWait,
		MaxDeliver:    -1, // attempts are counted in the token
		MaxAckPending: maxAckPending,
		Metadata:      map[string]string{ownerKey: s.Owner},
	}
	if s.Cumulative {
		cfg.AckPolicy, cfg.Metadata[cumulativeKey] = jetstream.AckAllPolicy, "true"
	}
	setFilter(&cfg, s.Subjects)
	switch {
	case s.StartSequence != 0:
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, s.StartSequence
	case !s.StartTime.IsZero():
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, &s.StartTime
	}
	return cfg
}

// cumulative reports whether onceflow has made a durable consumer for cumulative acks.
func cumulative(cfg jetstream.ConsumerConfig) bool {
	return cfg.AckPolicy == jetstream.AckAllPolicy && cfg.Metadata[cumulativeKey] != ""
}

func setFilter(cfg *jetstream.ConsumerConfig, subjects []string) {
	switch cfg.FilterSubject, cfg.FilterSubjects = "", nil; {
	case len(subjects) > 1:
		cfg.FilterSubjects = subjects
	case len(subjects) == 1 && subjects[0] != ">":
		cfg.FilterSubject = subjects[0]
	}
}

// Filter returns the spec's subjects in a form that can be compared.
func (s Spec) Filter() []string { return Filter(s.Config()) }

// Foreign reports whether onceflow did not make a durable consumer.
func Foreign(info *jetstream.ConsumerInfo) bool { return info.Config.Metadata[ownerKey] == "" }

// faults names the settings under which a durable consumer passes over messages, or
// cannot be read.
func (s Spec) faults(cfg jetstream.ConsumerConfig) (faults []store.Finding) {
	if have := Filter(cfg); !slices.Equal(have, s.Filter()) {
		faults = append(faults, store.Finding{Setting: fmt.Sprintf("filter=%q", have)})
	}
	if cumulative(cfg) && !s.Cumulative {
		faults = append(faults, store.Finding{Setting: fmt.Sprint("ack_policy=", cfg.AckPolicy)})
	}
	for _, f := range Inspect(cfg) {
		if f.Unsafe {
			faults = append(faults, f)
		}
	}
	return faults
}

// Admit refuses a durable consumer that the spec cannot use.
func (s Spec) Admit(info *jetstream.ConsumerInfo) error {
	switch owner := info.Config.Metadata[ownerKey]; {
	case info.Config.DeliverSubject != "":
		return s.refuse("is a push consumer; name another in Config.Durable")
	case owner != "" && owner != s.Owner:
		return s.refuse("belongs to the onceflow consumer %q; name another in Config.Durable", owner)
	case s.InUse:
		return nil
	case !slices.Equal(s.Filter(), Filter(info.Config)):
		return s.refuse("filters on %q, and Config.Subjects is %q. %s", Filter(info.Config), s.Filter(), FilterAdvice)
	case owner != "":
		return nil
	}
	var unsafe []string
	for _, f := range s.faults(info.Config) {
		unsafe = append(unsafe, fmt.Sprintf("%s: %s; %s", f.Setting, f.Risk, f.Fix))
	}
	if unsafe != nil {
		return s.refuse("was not made by onceflow, which does not adopt one with unsafe settings:\n  %s", strings.Join(unsafe, "\n  "))
	}
	return nil
}

// repaired returns a durable consumer's settings without their faults. Those of one that
// onceflow made are also brought in step with the spec.
func (s Spec) repaired(info *jetstream.ConsumerInfo) jetstream.ConsumerConfig {
	cfg := info.Config
	cfg.MaxDeliver, cfg.HeadersOnly = -1, false
	if !s.Cumulative || !cumulative(cfg) {
		cfg.AckPolicy = jetstream.AckExplicitPolicy
	}
	if len(cfg.PriorityGroups) > 0 {
		cfg.PriorityGroups, cfg.PriorityPolicy, cfg.PinnedTTL = nil, jetstream.PriorityPolicyNone, 0
	}
	if !slices.Equal(Filter(cfg), s.Filter()) {
		setFilter(&cfg, s.Subjects)
	}
	if !Foreign(info) {
		cfg.AckWait, cfg.BackOff, cfg.InactiveThreshold = s.AckWait, nil, 0
		if cfg.MaxAckPending > 0 && cfg.MaxAckPending <= lowMaxAckPending {
			cfg.MaxAckPending = maxAckPending
		}
	}
	return cfg
}

func (s Spec) refuse(format string, args ...any) error {
	return fault.Refusef(fault.ErrConfig, "durable consumer %s of stream %s %s", s.Name, s.Stream, fmt.Sprintf(format, args...))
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
	add(cfg.AckPolicy != jetstream.AckExplicitPolicy && !cumulative(cfg), true, "ack_policy", cfg.AckPolicy,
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
	add(cfg.MaxAckPending > 0 && cfg.MaxAckPending <= lowMaxAckPending, false, "max_ack_pending", cfg.MaxAckPending,
		"that many messages waiting for a retry stall every worker", fmt.Sprint("raise it to ", maxAckPending))
	return findings
}
