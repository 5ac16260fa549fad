package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/engine"
	"github.com/onceflow/onceflow/internal/core/gate"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/subject"
)

// Config configures a consumer. Only Name and Stream are required.
type Config struct {
	// Name is the consumer's identity: its tokens, entities and dead letters are
	// kept under it, and workers with the same name share the work. It has up to
	// 100 letters, digits, '-' and '_'.
	Name string
	// Stream is the stream to read. It must exist.
	Stream string
	// Subjects narrows the stream to these filters. It cannot change under one Name.
	Subjects []string
	// Durable is the JetStream consumer to use; the default is Name. If onceflow did
	// not make it, it keeps its settings, unless a later edit would break the promise.
	Durable string

	// StartSequence or StartTime is where to begin, if the durable consumer has to
	// be created. The default is the stream's first message.
	StartSequence uint64
	StartTime     time.Time
	// MuteEmits makes Emit check its message and then drop it, for rebuilding a
	// projection without notifying anyone again.
	MuteEmits bool

	// Ordered handles the messages of each key, and publishes their emits, in
	// stream order, through retries and failover. Without keys, the whole stream is
	// one key. Without Partitions, one worker is active and the others stand by. Needs NATS 2.14.
	Ordered bool
	// BlockOnFailure makes a dead letter of an Ordered consumer block its key
	// until an operator redrives or discards it. By default the key goes on.
	BlockOnFailure bool
	// Partitions divides the keys of an Ordered consumer into so many parts, up to 256, which
	// its workers share out among themselves. It can change from one deploy to the next.
	Partitions int
	// PartitionToken says that subjects carry their partition, as this token, counted from 1: it is 2
	// for "orders.*.>". Each worker then reads only its own. The number must be that of the server's
	// partition() mapping on the key. By default each worker reads all, and passes over the others' keys.
	PartitionToken int

	// Version is the version of your messages' and entities' schema. Raise it when
	// older workers would misread what this code writes or accepts. They then put
	// off, rather than touch, entities that it wrote and messages that they refuse.
	Version int
	// RenamedStates maps the old names of a state machine's states to their present ones. An entity
	// that is stored under an old name is handled, read and listed under the present one.
	RenamedStates map[string]string
	// Upgrades are the changes to the shape of entities' data, oldest first. An entity gets those that
	// it has not had when a handler is next given it, and they are committed with that handler's
	// effects. Entities count them, so only ever add to the end. Older code leaves such an entity alone.
	Upgrades []Upgrade

	// Concurrency is the most handlers that run at once, up to 100,000. The default
	// is 64.
	Concurrency int
	// MaxAttempts is how often a handler may fail before its message becomes a dead
	// letter. Snoozes, restarts and outages use up none. The default is 20, which
	// with the default Backoff takes about an hour and a half.
	MaxAttempts int
	// Backoff is the wait after a failed attempt, counted from 1; up to a fifth is
	// added as jitter. The default doubles from half a second to ten minutes.
	Backoff func(attempt int) time.Duration
	// Timeout ends a handler's context with the cause [ErrTimeout], which counts as a failed attempt. A
	// handler that has not returned a second later is abandoned: it loses its slot, and its effects are
	// dropped. The default is none, and a handler that runs for three leases is then reported as stuck.
	Timeout time.Duration
	// Rate limits the messages that are in no group; see [WithGroup].
	Rate Rate
	// Breaker stops a group on all workers when six of a worker's last ten messages have failed. Single
	// messages then probe the service until one succeeds, and failures use up no attempts. See also [Down].
	Breaker bool

	// Lease is how long a dead worker's messages, keys and unsent emits wait for
	// another. It does not limit handlers, whose leases are renewed. The default is
	// 15 seconds, the least 250 milliseconds and the most a day.
	Lease time.Duration
	// Retention is how long a producer's duplicate is recognised. The default is
	// seven days, and the most 100 years. It counts as four leases at least, and
	// tokens are kept for a lease and 3 seconds more.
	Retention time.Duration
	// Journal is for how long a copy of every commit is kept in a stream. With it, workers heal a
	// store that has gone back in time, or been emptied, by themselves. Make it longer than the age
	// of any backup that you might restore. The least is a second, and the default is no journal.
	Journal time.Duration
	// DrainTimeout is how long Run waits for handlers once its context has ended,
	// before it cancels theirs. The default is 20 seconds.
	DrainTimeout time.Duration

	// Codec decodes messages, and encodes emits, replies and the requests of Call. The default is JSON.
	Codec Codec
	// EntityCodec stores entities' data. The default is JSON.
	EntityCodec Codec

	// Index, unless it is nil, makes entities quick to list and to count, however many there are.
	Index *Index
	// References lets operators find an entity by the reference that a customer quotes.
	References References

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Hooks observe the consumer. The first one's Around is the outermost.
	Hooks []Hooks
}

const (
	minLease, maxLease         = 250 * time.Millisecond, 24 * time.Hour
	minRetention, maxRetention = time.Second, 100 * 365 * 24 * time.Hour
	maxTimeout                 = 365 * 24 * time.Hour
	maxConcurrency             = 100_000
)

func (c Config) withDefaults() Config {
	c.Durable = cmp.Or(c.Durable, c.Name)
	c.Concurrency = cmp.Or(c.Concurrency, 64)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 20)
	c.Lease = cmp.Or(c.Lease, 15*time.Second)
	c.Retention = cmp.Or(c.Retention, 7*24*time.Hour)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 20*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Backoff == nil {
		c.Backoff = func(attempt int) time.Duration {
			return min(250*time.Millisecond<<min(attempt, 20), 10*time.Minute)
		}
	}
	if c.Codec == nil {
		c.Codec = handling.JSON{}
	}
	if c.EntityCodec == nil {
		c.EntityCodec = handling.JSON{}
	}
	return c
}

var natsName = regexp.MustCompile(`^[^\s\pC.*>/\\]+$`)

func (c Config) validate() error {
	const natsRule = `is empty, or holds a space, a control character or one of . * > / \`
	if err := limit.CheckName("Config.Name", c.Name); err != nil {
		return err
	}
	switch {
	case !natsName.MatchString(c.Stream):
		return fmt.Errorf("Config.Stream %q %s", c.Stream, natsRule)
	case !natsName.MatchString(c.Durable):
		return fmt.Errorf("Config.Durable %q %s", c.Durable, natsRule)
	case c.StartSequence != 0 && !c.StartTime.IsZero():
		return errors.New("Config.StartSequence and StartTime are both set; choose one")
	case c.BlockOnFailure && !c.Ordered:
		return errors.New("Config.BlockOnFailure needs Ordered")
	case c.Version < 0 || c.Version > math.MaxInt32:
		return fmt.Errorf("Config.Version %d must be from 0 to %d", c.Version, math.MaxInt32)
	case c.Concurrency < 0:
		return fmt.Errorf("Config.Concurrency %d is negative", c.Concurrency)
	case c.Concurrency > maxConcurrency:
		return fmt.Errorf("Config.Concurrency %d must be at most %d", c.Concurrency, maxConcurrency)
	case c.MaxAttempts < 0:
		return fmt.Errorf("Config.MaxAttempts %d is negative", c.MaxAttempts)
	case c.Lease < minLease:
		return fmt.Errorf("Config.Lease %v must be at least %v", c.Lease, minLease)
	case c.Lease > maxLease:
		return fmt.Errorf("Config.Lease %v must be at most a day; it does not limit handlers", c.Lease)
	case c.Retention > maxRetention:
		return fmt.Errorf("Config.Retention %v must be at most 100 years", c.Retention)
	case c.Retention < minRetention:
		return fmt.Errorf("Config.Retention %v must be at least %v", c.Retention, minRetention)
	case c.Journal != 0 && (c.Journal < minRetention || c.Journal > maxRetention):
		return fmt.Errorf("Config.Journal %v must be zero, or from %v to 100 years", c.Journal, minRetention)
	case c.Timeout < 0 || c.Timeout > maxTimeout:
		return fmt.Errorf("Config.Timeout %v must be zero, for none, or positive and at most a year", c.Timeout)
	case c.DrainTimeout < 0:
		return fmt.Errorf("Config.DrainTimeout %v is negative", c.DrainTimeout)
	case c.DrainTimeout > maxTimeout:
		return fmt.Errorf("Config.DrainTimeout %v must be at most a year", c.DrainTimeout)
	}
	if err := gate.Rate(c.Rate).Check(); err != nil {
		return fmt.Errorf("Config.Rate: %w", err)
	}
	if err := machine.Renames(c.RenamedStates).Check(); err != nil {
		return fmt.Errorf("Config.RenamedStates maps %w", err)
	}
	if err := handling.UpgradesOf(c.Upgrades).Check(); err != nil {
		return err
	}
	for _, filter := range c.Subjects {
		if err := subject.CheckFilter(filter); err != nil {
			return fmt.Errorf("Config.Subjects has %q: %w", filter, err)
		}
	}
	return nil
}

func (c Config) forEngine(handler handling.Handler) engine.Config {
	cfg := engine.Config{
		Rules: handling.Rules{
			Name: c.Name, Handler: handler, Version: uint32(c.Version), MaxAttempts: c.MaxAttempts, Backoff: c.Backoff,
			Ordered: c.Ordered, BlockOnFailure: c.BlockOnFailure, MuteEmits: c.MuteEmits, Rate: gate.Rate(c.Rate),
			Upgrades: handling.UpgradesOf(c.Upgrades), Renames: maps.Clone(c.RenamedStates), Index: c.Index.plan(c.RenamedStates),
		},
		Source: durable.Spec{
			Owner: c.Name, Stream: c.Stream, Name: c.Durable, Subjects: slices.Clone(c.Subjects), AckWait: c.Lease,
			StartSequence: c.StartSequence, StartTime: c.StartTime, Cumulative: c.Ordered && !handler.Keyed,
		},
		Partitions:  c.layout(),
		Concurrency: c.Concurrency, Lease: c.Lease, Retention: c.Retention, DrainTimeout: c.DrainTimeout, Journal: c.Journal,
		Timeout: c.Timeout, Breaker: c.Breaker, References: registry.References(c.References), Logger: c.Logger.With("consumer", c.Name),
	}
	for _, h := range c.Hooks {
		h.addTo(&cfg)
	}
	return cfg
}
