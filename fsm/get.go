package fsm

import (
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/lookup"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/store"
)

// Snapshot is a machine's entity as it was last committed.
type Snapshot[D any] struct {
	State   string
	Data    D
	Version int64    // as in consumer.Entity
	Number  idgen.ID // likewise
	Parked  []Parked
	History []Record // the last 100 outcomes, oldest first
}

// Parked is an early event that waits for its turn.
type Parked struct {
	Event, Fact string
	MessageID   string
	Stamp       idgen.ID
	Deadline    time.Time
}

// Record is one line of an entity's history. Its texts are clipped at 256 bytes.
type Record struct {
	Time      time.Time
	Event     string
	MessageID string
	Stamp     idgen.ID
	Outcome   Outcome
	From, To  string
	Emitted   []string // the subjects of the first 32 emits
	Note      string   // why the event was not applied, if there is more to say
}

// Outcome is what a machine made of an event.
type Outcome string

// The outcomes.
const (
	Applied  Outcome = "applied"
	Repeat   Outcome = "repeat"
	Early    Outcome = "early"    // parked; a later record says what became of it
	Ignored  Outcome = "ignored"  // by a row with Ignore or by ErrIgnore; also a stale event, or a timer without a row
	Conflict Outcome = "conflict" // resolved by Config.OnConflict
	Dead     Outcome = "dead"     // a conflict or a failure that became a dead letter
)

// Get reads a machine's entity. Of cfg it uses Name, EntityCodec, Upgrades and RenamedStates. If the
// key has no entity, the error matches idem.ErrNotFound. To find one by its number, use
// consumer.KeyOf first.
func Get[D any](ctx context.Context, s *idem.Store, cfg consumer.Config, key string) (*Snapshot[D], error) {
	snapshot, err := get[D](ctx, store.Unwrap(s), cfg, key)
	if err != nil {
		return nil, fmt.Errorf("consumer %s: get %q: %w", cfg.Name, key, err)
	}
	return snapshot, nil
}

func get[D any](ctx context.Context, from store.Backend, cfg consumer.Config, key string) (*Snapshot[D], error) {
	entities, err := lookup.Entities(from, cfg.Name)
	if err != nil {
		return nil, err
	}
	stored, err := lookup.Read(ctx, entities, cfg.Name, key)
	if err != nil {
		return nil, err
	}
	if stored.Version == 0 {
		return nil, idem.ErrNotFound
	}
	return snapshotOf[D](stored, &cfg)
}

func snapshotOf[D any](stored store.Entity, cfg *consumer.Config) (*Snapshot[D], error) {
	s := new(Snapshot[D])
	body, err := lookup.Decode(stored, cfg.EntityCodec, handling.UpgradesOf(cfg.Upgrades), &s.Data)
	if err != nil {
		return nil, err
	}
	ledger, err := machine.Decode(body.Machine)
	if err != nil {
		return nil, err
	}
	ledger.Rename(cfg.RenamedStates)
	s.State, s.Version, s.Number = ledger.State, stored.Version, idgen.ID(stored.Number)
	for _, p := range ledger.Parked {
		s.Parked = append(s.Parked, Parked{Event: p.Event, Fact: p.Fact, MessageID: p.Meta.ID, Stamp: p.Meta.Stamp, Deadline: p.Deadline})
	}
	history, err := ledger.History()
	for _, r := range history {
		s.History = append(s.History, Record{
			Time: r.Time, Event: r.Event, MessageID: r.MessageID, Stamp: r.Stamp,
			Outcome: Outcome(r.Outcome), From: r.From, To: r.To, Emitted: r.Emitted, Note: r.Note,
		})
	}
	return s, err
}
