package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/format/message"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// Worker is a heartbeat: what one worker says of itself, about once a second.
type Worker struct {
	ID      string    `json:"id"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Build   string    `json:"build"`
	Version uint32    `json:"version"`
	Format  int       `json:"format,omitempty"` // the highest that it can read; zero for 1
	Started time.Time `json:"started"`
	Seen    time.Time `json:"seen"` // by the store's clock

	Index *index.Plan `json:"index,omitempty"` // by which its commits keep the index

	// Partitions is what it is set to, whatever it serves. Held has those of its own that have messages.
	Partitions partition.Layout `json:"partitions,omitzero"`
	Held       []Held           `json:"held,omitempty"`

	Standby bool   `json:"standby,omitempty"`
	Trouble string `json:"trouble,omitempty"` // why it is not ready

	// InFlight is the messages that the worker holds. Of those, an ordered consumer's
	// HeldBack wait for a retry, an unsent emit or a dead letter of their key.
	InFlight int `json:"in_flight"`
	HeldBack int `json:"held_back,omitempty"`
	// Of those, Retrying are themselves to be tried again, one for each key, and
	// BehindRetries come after them. RetryingKeys is some of those keys.
	Retrying      int      `json:"retrying,omitempty"`
	BehindRetries int      `json:"behind_retries,omitempty"`
	RetryingKeys  []string `json:"retrying_keys,omitempty"`
	// OldestAtWork is the lowest sequence that it has held for a while without a failure.
	OldestAtWork uint64 `json:"oldest_at_work,omitempty"`
	// Full says that it holds all it may, and has stopped pulling.
	Full bool `json:"full,omitempty"`
	// BlockedKeys is some of the keys that a dead letter blocks.
	BlockedKeys []string `json:"blocked_keys,omitempty"`
	// AwaitingNewerCode says that it has lately put off a message for newer code.
	AwaitingNewerCode bool `json:"awaiting_newer_code,omitempty"`
	// Unfit names an entity that its code has lately been unable to handle, and says why.
	Unfit string `json:"unfit,omitempty"`
	// OutboxError is why it has lately failed to publish.
	OutboxError string `json:"outbox_error,omitempty"`

	// Stuck is the longest-running of StuckCount handlers that have no timeout, and have run for too long.
	Stuck      []Handler `json:"stuck,omitempty"`
	StuckCount int       `json:"stuck_count,omitempty"`
	// Abandoned is the oldest of AbandonedCount handlers that have timed out, and have not returned.
	Abandoned      []Handler `json:"abandoned,omitempty"`
	AbandonedCount int       `json:"abandoned_count,omitempty"`
	// Jammed says that such handlers take all its slots.
	Jammed bool `json:"jammed,omitempty"`
	// Losing is the oldest message whose lease it has lost several times in a row.
	Losing *Handler `json:"losing,omitempty"`
	// IdleFor is for how long it has got nowhere with a backlog, if that is too long.
	IdleFor time.Duration `json:"idle_for,omitempty"`
	// Throttled is the messages that wait for a rate or a breaker.
	Throttled int `json:"throttled,omitempty"`
	// LongestKey is the key with the most messages waiting, if those are many.
	LongestKey   string `json:"longest_key,omitempty"`
	LongestQueue int    `json:"longest_queue,omitempty"`

	// Outcomes counts its deliveries by outcome since it started.
	Outcomes map[string]int64 `json:"outcomes"`
}

// Held is the messages of one partition that a worker holds or has spilled.
type Held struct {
	Partition int              `json:"partition"`
	Messages  int              `json:"messages"`
	Oldest    durable.Position `json:"oldest,omitzero"` // of those from the source
}

// Handler is a message that a worker is still at.
type Handler struct {
	Key      string  `json:"key"`
	ID       string  `json:"id"`
	Timer    string  `json:"timer"`
	Sequence uint64  `json:"sequence"`
	Seconds  float64 `json:"seconds"`
}

// NewHandler describes the handler of a message, which has run for so long.
func NewHandler(m *message.Meta, running time.Duration) Handler {
	return Handler{Key: m.Key, ID: m.ID, Timer: m.Timer, Sequence: m.Sequence, Seconds: running.Round(time.Millisecond).Seconds()}
}

// Format is what this code says in Worker.Format.
const Format = ownmsg.Format

// silence is how long after its last heartbeat a worker counts as gone.
const silence = 10 * time.Second

func (r Registry) workers() string { return "workers/" + r.Consumer }

// Beat stores a worker's heartbeat.
func (r Registry) Beat(ctx context.Context, w Worker) error {
	return r.replace(ctx, w.ID, func(now time.Time) ([]byte, error) {
		w.Seen = now
		return json.Marshal(w)
	})
}

// Leave removes a worker's heartbeat.
func (r Registry) Leave(ctx context.Context, id string) error {
	return r.replace(ctx, id, func(time.Time) ([]byte, error) { return nil, nil })
}

func (r Registry) replace(ctx context.Context, id string, next func(now time.Time) ([]byte, error)) error {
	prev, now, err := r.Store.Registers(ctx, r.workers(), id)
	if err != nil {
		return err
	}
	value, err := next(now)
	if err == nil {
		_, err = r.Store.Swap(ctx, r.workers(), id, prev[id], value)
	}
	return err
}

// Workers returns the workers that are alive, oldest first.
func (r Registry) Workers(ctx context.Context) ([]Worker, error) {
	alive, _, _, err := r.census(ctx)
	return alive, err
}

// AtWork returns the lowest OldestAtWork of all workers but self, or zero, and the keys that any names as stuck.
func (r Registry) AtWork(ctx context.Context, self string) (oldest uint64, stuck []string, err error) {
	workers, _, now, err := r.census(ctx)
	for _, w := range workers {
		if now.Sub(w.Seen) >= SeenSlack {
			continue
		}
		if w.ID != self && w.OldestAtWork != 0 {
			oldest = min(cmp.Or(oldest, w.OldestAtWork), w.OldestAtWork)
		}
		for _, h := range w.Stuck {
			stuck = append(stuck, h.Key)
		}
	}
	return oldest, stuck, err
}

// Prune removes the heartbeats of workers that have died.
func (r Registry) Prune(ctx context.Context) error {
	_, dead, _, err := r.census(ctx)
	for _, id := range slices.Sorted(maps.Keys(dead)) {
		if _, err := r.Store.Swap(ctx, r.workers(), id, dead[id], nil); err != nil {
			return err
		}
	}
	return err
}

func (r Registry) census(ctx context.Context) (alive []Worker, dead map[string][]byte, now time.Time, err error) {
	dead, now, err = r.Store.Registers(ctx, r.workers())
	if err != nil {
		return nil, nil, now, fmt.Errorf("read the consumer's workers: %w", err)
	}
	for id, value := range dead {
		var w Worker
		if json.Unmarshal(value, &w) == nil && now.Sub(w.Seen) < silence {
			alive = append(alive, w)
			delete(dead, id)
		}
	}
	slices.SortFunc(alive, func(a, b Worker) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	return alive, dead, now, nil
}
