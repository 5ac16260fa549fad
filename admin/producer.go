package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/core/producing"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
)

// ProducerStatus is how a producer stands, across all its processes.
type ProducerStatus struct {
	Producer   string  `json:"producer"`
	Backlog    int     `json:"backlog"`
	BacklogAge float64 `json:"backlog_age_seconds"` // of its oldest message
	Relaying   bool    `json:"relaying"`
	// Host, PID and Schedules are those of the process that relays, or last did.
	Host      string   `json:"host"`
	PID       int      `json:"pid"`
	Schedules []string `json:"schedules"`
	// RolledBackAt is when the store was last found to have gone back in time.
	RolledBackAt time.Time `json:"rolled_back_at,omitzero"`
	Stalls       []Notice  `json:"stalls"`
	Notes        []Notice  `json:"notes"`
}

// Producer is one producer. It is safe for concurrent use, and needs no closing.
type Producer struct {
	servers
	name  string
	lease time.Duration
}

// Producer looks up a producer by the name in its Config. The error for an unknown name matches
// [ErrNotFound], and lists the known ones.
func (a *Admin) Producer(ctx context.Context, name string) (*Producer, error) {
	producers, err := a.producers(ctx)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(producers))
	for i, p := range producers {
		if names[i] = p.name; p.name == name {
			return p, nil
		}
	}
	return nil, notFound("there is no producer %.100q; the store has: %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

// Producers looks up the store's producers that have ever run or have messages, sorted by name.
func (a *Admin) Producers(ctx context.Context) ([]*Producer, error) { return a.producers(ctx) }

func (a servers) producers(ctx context.Context) (producers []*Producer, err error) {
	queues, ok := a.backend.(store.Queues)
	if !ok {
		return nil, nil
	}
	relays, _, err := registry.Relays(ctx, queues)
	if err != nil {
		return nil, err
	}
	scopes, err := queues.QueueScopes(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the producers: %w", err)
	}
	names := slices.Collect(maps.Keys(relays))
	for _, scope := range scopes {
		names = append(names, strings.TrimPrefix(scope, store.QueuePrefix))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		producers = append(producers, &Producer{servers: a, name: name, lease: cmp.Or(relays[name].Lease, producing.DefaultLease)})
	}
	return producers, nil
}

// Name is the producer's name.
func (p *Producer) Name() string { return p.name }

// Outbox returns the producer's outbox.
func (p *Producer) Outbox() *Outbox {
	return &Outbox{servers: p.servers, owner: "producer " + p.name, docket: registry.Docket{Store: p.backend, Scope: producing.Scope(p.name)}, lease: p.lease}
}

// Status asks the store how the producer stands.
func (p *Producer) Status(ctx context.Context) (ProducerStatus, error) {
	name := p.name
	stats, err := producing.ReadStats(ctx, p.backend, name)
	if err != nil {
		return ProducerStatus{}, fmt.Errorf("read the status of producer %s: %w", name, err)
	}
	relay, found := stats.Relay, Status{Stalls: []Notice{}, Notes: []Notice{}}
	waiting := fmt.Sprintf("The outbox has %s, the oldest from %v ago", text.Count(stats.Backlog, "message"), stats.Oldest.Round(time.Second))
	switch overdue := stats.Oldest > cmp.Or(relay.Lease, producing.DefaultLease); {
	case stats.Relaying && overdue:
		found.stall("overdue_outbox", "%s: %s. %s", waiting, cmp.Or(relay.Error, "the relay reports no error, and may be behind"), outboxAdvice(name+" --producer"))
	case stats.Relaying && relay.Error != "":
		found.stall("relay_trouble", "The relay on %s (pid %d) has trouble: %s.", relay.Host, relay.PID, relay.Error)
	case stats.Relaying:
	case overdue:
		found.stall("no_relay", "%s, and no process runs the producer. Call its Run.", waiting)
	case len(relay.Schedules) > 0:
		found.stall("no_relay", "No process runs the producer, so its schedules do not fire: %s.", strings.Join(relay.Schedules, ", "))
	default:
		found.note("no_relay", "No process runs the producer.")
	}
	if stats.Relaying && relay.Unmarked != "" {
		found.note("unmarked", "If the store goes back in time, the relay may not notice: %s.", relay.Unmarked)
	}
	if stats.Now.Sub(relay.WentBack) < noteFor {
		found.note("rolled_back", "At %s the store was found to have gone back in time. Messages may have been published whose rows "+
			"or results it no longer has, and unpublished ones may be lost. Compare the streams with your rows.", relay.WentBack.Format(time.RFC3339))
	}
	return ProducerStatus{
		Producer: name, Backlog: stats.Backlog, BacklogAge: stats.Oldest.Seconds(), Relaying: stats.Relaying, Host: relay.Host, PID: relay.PID,
		Schedules: append([]string{}, relay.Schedules...), RolledBackAt: relay.WentBack, Stalls: found.Stalls, Notes: found.Notes,
	}, nil
}

// leftOut says what a copy or an export lacks of each of the store's producers.
func (a servers) leftOut(ctx context.Context) ([]string, error) {
	producers, err := a.producers(ctx)
	var sentences []string
	for _, p := range producers {
		s, err := p.Status(ctx)
		if err != nil {
			return nil, err
		}
		sentence := fmt.Sprintf("Producer %s is left out: its outbox, which has %s, is only in this store. Run it here until that is empty.",
			p.name, text.Count(s.Backlog, "message"))
		if len(s.Schedules) > 0 {
			sentence += " On another store its schedules begin anew, without the ticks that fell due in between."
		}
		sentences = append(sentences, sentence)
	}
	return sentences, err
}
