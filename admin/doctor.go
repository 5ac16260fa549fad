package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/producing"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/record"
	"github.com/onceflow/onceflow/internal/store"
)

// Level is how bad a finding is.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Unknown Level = "unknown" // the setting cannot be read from here
	Warning Level = "warning" // it takes a fault to lose something
	Unsafe  Level = "unsafe"  // effects can be lost or doubled with no fault at all
)

// Finding is what the doctor makes of a setting.
type Finding struct {
	Level    Level  `json:"level"`
	Consumer string `json:"consumer,omitempty"`
	Part     string `json:"part"` // such as "NATS", "stream ORDERS" or "producer shop"
	Setting  string `json:"setting"`
	Risk     string `json:"risk,omitempty"`
	Fix      string `json:"fix,omitempty"`
}

// Hints tell the doctor what it cannot learn through a client's connection.
type Hints struct {
	// Monitor is the URL of the NATS server's monitoring port, such as http://localhost:8222, which
	// tells how often the server syncs its files.
	Monitor string
	// SyncInterval stands in for Monitor, if the caller knows the server's sync_interval.
	SyncInterval time.Duration
	// Outputs is the streams that the consumers emit to. Without any, every other
	// stream of the account is checked.
	Outputs []string
}

// exam gathers the findings about one part.
type exam struct {
	consumer, part string
	findings       []Finding
}

func (e *exam) check(found bool, level Level, setting, risk, fix string) {
	if found {
		e.findings = append(e.findings, Finding{Level: level, Consumer: e.consumer, Part: e.part, Setting: setting, Risk: risk, Fix: fix})
	}
}

func (e *exam) adopt(findings []store.Finding) {
	for _, f := range findings {
		level := Warning
		if f.Unsafe {
			level = Unsafe
		}
		e.check(true, level, f.Setting, f.Risk, f.Fix)
	}
}

// result is the findings or, if there are none, a line that says what was found well.
func (e *exam) result(format string, args ...any) []Finding {
	e.check(len(e.findings) == 0, OK, fmt.Sprintf(format, args...), "", "")
	return e.findings
}

// Doctor checks NATS, the store with its producers, and some consumers against the promise. Every part
// that it has looked at gets at least one finding.
func (a *Admin) Doctor(ctx context.Context, consumers []*Consumer, hints Hints) ([]Finding, error) {
	sync, err := hints.fileSync(ctx)
	if err != nil {
		return nil, err
	}
	ordered := slices.ContainsFunc(consumers, func(c *Consumer) bool { return c.binding.Ordered })
	nc := a.js.Conn()
	findings := examineServer(nc.ConnectedServerVersion(), nc.MaxPayload(), ordered)
	findings = append(findings, examineSync(sync)...)

	settings, err := a.backend.Inspect(ctx)
	if err != nil {
		return nil, fmt.Errorf("inspect the store: %w", err)
	}
	e := exam{part: "store"}
	e.adopt(settings)
	findings = append(findings, e.result("no setting weakens the promise")...)

	for _, c := range consumers {
		for _, examine := range []func(context.Context) ([]Finding, error){c.examineIdentity, c.examineSource, c.examineOwn, c.examineOutbox} {
			more, err := examine(ctx)
			if err != nil {
				return nil, fmt.Errorf("examine consumer %s: %w", c.name, err)
			}
			findings = append(findings, more...)
		}
	}
	producers, err := a.producers(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range producers {
		more, err := p.examine(ctx)
		if err != nil {
			return nil, err
		}
		findings = append(findings, more...)
	}
	outputs, err := a.outputs(ctx, consumers, hints.Outputs)
	for _, info := range outputs {
		findings = append(findings, examineOutput(info, a.clustered(), len(hints.Outputs) > 0)...)
	}
	return findings, err
}

func (a servers) clustered() bool { return a.js.Conn().ConnectedClusterName() != "" }

func (c *Consumer) examineIdentity(ctx context.Context) ([]Finding, error) {
	loss, err := c.Loss(ctx)
	e, accept := exam{consumer: c.name, part: "store"}, fmt.Sprintf("run `onceflow accept-loss %s`", c.name)
	e.check(loss.moved != "", Unsafe, "the consumer is moving, or has moved", loss.moved, "correct --store, or run the copy or the import again")
	e.check(loss.StoreLost && loss.moved == "", Unsafe, "not the store that the consumer has used",
		"its entities, timers and tokens are missing, and workers refuse to run",
		"correct --store or restore the data; failing that, "+accept)
	e.check(loss.RolledBack, Unsafe, "it has gone back in time",
		"it lacks commits whose messages are acked, and workers handle nothing", fmt.Sprintf("run `onceflow recover %s --emits mute` or `--emits resend`; failing that, %s", c.name, accept))
	e.check(loss.Lapsed, Unsafe, "deliveries unacked for longer than tokens are kept",
		"those that were committed can take effect a second time, and workers refuse to start", "check them, then "+accept)
	e.check(loss.OtherNATS, Unsafe, "the consumer belongs to another NATS installation",
		"the two would share tokens, entities and timers, and workers refuse to run here", "correct --nats or --store; to move it here, "+accept)
	e.check(!loss.StoreLost && c.binding.Stream == "", Unknown, "no worker has run on this store",
		"the source stream and its durable consumer cannot be checked", "start a worker, and run this again")
	return e.result("the one that the consumer has used"), err
}

func (c *Consumer) examineSource(ctx context.Context) ([]Finding, error) {
	if c.binding.Stream == "" {
		return nil, nil
	}
	info, err := c.stream(ctx, c.binding.Stream)
	if err != nil {
		return nil, err
	}
	e := exam{consumer: c.name, part: "stream " + c.binding.Stream}
	if info == nil {
		e.check(true, Unsafe, "it does not exist", "producers' messages are stored nowhere", "create the stream")
		return e.findings, nil
	}
	limit, n := info.Config.MaxConsumers, c.binding.Partitions.Count
	e.check(n > 0 && limit > 0 && limit <= 2*n, Warning, fmt.Sprint("max_consumers=", limit),
		"each worker with partitions needs a durable consumer of its own, and another when they move; without it they stand still",
		fmt.Sprintf("allow at least %d for this consumer", 2*n+1))
	findings := e.source(info.Config, c.clustered(), c.binding.Retention)

	source, err := c.source(ctx)
	return append(findings, c.examineDurable(c.binding.Durable, source)...), err
}

func (c *Consumer) examineDurable(name string, info *jetstream.ConsumerInfo) []Finding {
	e := exam{consumer: c.name, part: "durable " + name}
	if info == nil {
		e.check(true, Warning, "it does not exist", "nothing is delivered", "start a worker, which creates it")
		return e.findings
	}
	e.adopt(durable.Inspect(info.Config))
	return e.result("explicit acks, unlimited deliveries, max_ack_pending=%d", info.Config.MaxAckPending)
}

func (c *Consumer) examineOwn(ctx context.Context) ([]Finding, error) {
	info, err := c.stream(ctx, c.ownName())
	if info == nil {
		return nil, err
	}
	e := exam{consumer: c.name, part: "stream " + c.ownName()}
	findings := e.own(info.Config, c.clustered())
	inbox, err := c.inbox(ctx)
	return append(findings, c.examineDurable(ownmsg.InboxDurable, inbox)...), err
}

// examineOutbox looks for emitted messages that no stream takes.
func (c *Consumer) examineOutbox(ctx context.Context) ([]Finding, error) {
	const maxSubjects = 20
	var subjects []string
	err := c.scanOutbox(ctx, func(entry *outbox.Entry, _ time.Time) {
		if len(subjects) < maxSubjects && !slices.Contains(subjects, entry.Subject) {
			subjects = append(subjects, entry.Subject)
		}
	})
	e := exam{consumer: c.name, part: "outbox"}
	if err != nil { // as while the store waits for a standby, which the other findings may explain
		e.check(true, Unknown, "it cannot be read", err.Error(), "cure that, and run this again")
		return e.findings, ctx.Err()
	}
	for _, subject := range subjects {
		_, err := c.js.StreamNameBySubject(ctx, subject)
		missing := errors.Is(err, jetstream.ErrStreamNotFound)
		if err != nil && !missing {
			return nil, fmt.Errorf("find the stream of subject %s: %w", subject, err)
		}
		e.check(missing, Warning, "no stream takes "+subject,
			"messages emitted to it stay in the outbox, and too many of them slow the intake", "create a stream for the subject")
	}
	return e.result("nothing waits for a missing stream"), nil
}

// examine makes a warning of all that the producer's status has to say, unless it is merely not running.
func (p *Producer) examine(ctx context.Context) ([]Finding, error) {
	s, err := p.Status(ctx)
	e := exam{part: "producer " + p.name}
	for i, n := range slices.Concat(s.Stalls, s.Notes) {
		e.check(i < len(s.Stalls) || n.Code != "no_relay", Warning, strings.ReplaceAll(n.Code, "_", " "), n.Message,
			fmt.Sprintf("cure that, until `onceflow status %s` no longer says so", p.name))
	}
	return e.result("nothing holds back its messages"), err
}

// outputs returns the named streams or, if none is named, those that could be outputs.
func (a servers) outputs(ctx context.Context, consumers []*Consumer, named []string) (outputs []jetstream.StreamConfig, err error) {
	for _, name := range named {
		info, err := a.stream(ctx, name)
		if err != nil {
			return nil, err
		}
		if info == nil {
			return nil, notFound("there is no stream %q", name)
		}
		outputs = append(outputs, info.Config)
	}
	if len(named) > 0 {
		return outputs, nil
	}
	streams := a.js.ListStreams(ctx)
	for info := range streams.Info() {
		name := info.Config.Name
		_, own := ownmsg.Consumer(name)
		own = own || strings.HasPrefix(name, record.Names("").Stream()) || strings.HasPrefix(name, producing.StreamPrefix)
		bucket := strings.HasPrefix(name, "KV_") || strings.HasPrefix(name, "OBJ_")
		onlySource := len(consumers) == 1 && consumers[0].binding.Stream == name // with several, one may feed another
		if !own && !bucket && !onlySource && len(info.Config.Subjects) > 0 {
			outputs = append(outputs, info.Config)
		}
	}
	if err := streams.Err(); err != nil {
		return nil, fmt.Errorf("list the streams: %w", err)
	}
	slices.SortFunc(outputs, func(a, b jetstream.StreamConfig) int { return strings.Compare(a.Name, b.Name) })
	return outputs, nil
}
