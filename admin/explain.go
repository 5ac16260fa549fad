package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/lookup"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/subject"
)

// Explanation is all that is known of one key.
type Explanation struct {
	Consumer string    `json:"consumer"`
	Key      string    `json:"key"`
	Entity   *Entity   `json:"entity"`             // nil if the key has none
	Erased   time.Time `json:"erased_at,omitzero"` // if it has a tombstone
	// FoundBy is empty if the key was asked for, and otherwise "number", "reference", "attribute" or "data".
	FoundBy string `json:"found_by,omitempty"`

	Timeline []Moment `json:"timeline"`
	// Truncated says that the entity's history is full, and may have dropped its oldest.
	Truncated bool     `json:"truncated"`
	Parked    []Parked `json:"parked"`
	Timers    []Timer  `json:"timers"`
	Unsent    []Unsent `json:"unsent"`
	Letters   []Letter `json:"dead_letters"`
}

// Entity is a key's state.
type Entity struct {
	State     string    `json:"state,omitempty"` // of its machine
	Number    idgen.ID  `json:"number"`
	Version   int64     `json:"version"`
	Schema    uint32    `json:"schema"`
	Expires   time.Time `json:"expires,omitzero"`
	BlockedBy idgen.ID  `json:"blocked_by,omitempty"` // a dead letter

	Attributes map[string][]string `json:"attributes,omitempty"`
	Content
}

// Moment is one line of a timeline: what a machine made of an event, or a dead letter.
type Moment struct {
	Time      time.Time `json:"time"`
	Event     string    `json:"event"`
	Outcome   string    `json:"outcome"` // an fsm.Outcome
	MessageID string    `json:"message_id"`
	Stamp     idgen.ID  `json:"stamp"`
	From      string    `json:"from,omitempty"`
	To        string    `json:"to,omitempty"`
	Emitted   []string  `json:"emitted,omitempty"`
	Note      string    `json:"note,omitempty"`
	Letter    idgen.ID  `json:"dead_letter,omitempty"` // while the letter exists
}

// Parked is an event that waits for its turn.
type Parked struct {
	Event     string    `json:"event"`
	Fact      string    `json:"fact,omitempty"`
	MessageID string    `json:"message_id"`
	Deadline  time.Time `json:"deadline"`
	WaitsFor  string    `json:"waits_for"`
}

// Timer is a timer that is set.
type Timer struct {
	Name string    `json:"name"`
	Due  time.Time `json:"due"`
}

// Unsent is an emitted message that is still in the outbox.
type Unsent struct {
	ID        idgen.ID  `json:"id"`
	Subject   string    `json:"subject"`
	Committed time.Time `json:"committed"`
}

// Explain gathers what is known of a key. If no entity has that key, the text may be an entity's
// number, its reference (see consumer.References), a value of one of its attributes or, among up to
// about 10,000 entities, a whole value in its data. For a consumer without keys it takes a message's
// id. If the text means no key, or several, the error matches [ErrNotFound].
func (c *Consumer) Explain(ctx context.Context, text string) (*Explanation, error) {
	if text == "" || len(text) > limit.Key {
		return nil, notFound("a key has from 1 to %d bytes, and this has %d", limit.Key, len(text))
	}
	key, by := text, ""
	stored, err := c.backend.Entity(ctx, c.name, text)
	if err == nil && stored.Version == 0 {
		if key, by, err = c.keyOf(ctx, text); key == "" {
			key, by = text, ""
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the entity %q: %w", text, err)
	}
	e, err := c.explainKey(ctx, key)
	if err != nil {
		return nil, err
	}
	var found finding
	unknown := e == nil || e.Entity == nil && len(e.Unsent) == 0 && !slices.ContainsFunc(e.Letters, func(l Letter) bool { return l.Key != "" })
	if unknown && !envelope.IsTombstone(stored.Body) {
		if found = c.search(ctx, text, e == nil); len(found.keys) == 1 {
			by = found.by
			e, err = c.explainKey(ctx, found.keys[0])
			found = finding{}
		}
	}
	if e != nil {
		e.FoundBy = by
		e.Erased, _ = envelope.ErasedAt(stored.Body)
	} else if err == nil {
		err = c.notOne(text, found, c.nothingKnown(ctx, text))
	}
	return e, err
}

// explainKey returns nil if nothing is known of the key.
func (c *Consumer) explainKey(ctx context.Context, key string) (*Explanation, error) {
	e := &Explanation{Consumer: c.name, Key: key, Timeline: []Moment{}, Parked: []Parked{}, Timers: []Timer{}, Unsent: []Unsent{}}
	if err := c.explainEntity(ctx, e); err != nil {
		return nil, fmt.Errorf("read the entity %q: %w", key, err)
	}
	err := c.scanOutbox(ctx, func(entry *outbox.Entry, committed time.Time) {
		if entry.Key == e.Key && !subject.Matches(ownmsg.Names(c.name).Verdicts(), entry.Subject) {
			e.Unsent = append(e.Unsent, Unsent{ID: idgen.ID(entry.ID), Subject: entry.Subject, Committed: committed})
		}
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(e.Unsent, func(a, b Unsent) int { return a.Committed.Compare(b.Committed) })

	spelt := asInJSON(e.Key)
	e.Letters, err = c.collect(ctx, func(l *Letter) bool {
		return l.Key == spelt || l.Key == "" && (l.MessageID == spelt || mentions(l.data, e.Key))
	})
	if err != nil {
		return nil, err
	}
	if e.Entity == nil && len(e.Letters)+len(e.Unsent) == 0 {
		return nil, nil
	}
	e.addLetters()
	return e, nil
}

func (c *Consumer) nothingKnown(ctx context.Context, key string) error {
	if err := c.checkNotErased(ctx, key); err != nil {
		return err
	}
	switch lost, err := c.storeLost(ctx); {
	case err != nil:
		return err
	case lost:
		return notFound("nothing is known of %q, but this is not the store that consumer %s has used; check --store", key, c.name)
	case c.binding.Keying != registry.Keyed:
		return notFound("consumer %s has no keys, and no dead letter of a message %q", c.name, key)
	}
	return notFound("consumer %s has no entity, dead letter or unsent message for %q; "+
		"its messages may not have been handled yet, or its entity has expired", c.name, key)
}

func (c *Consumer) explainEntity(ctx context.Context, e *Explanation) error {
	stored, body, err := lookup.Envelope(ctx, c.backend, c.name, e.Key)
	if err != nil || stored.Version == 0 {
		return err
	}
	ledger, err := machine.Decode(body.Machine)
	if err != nil {
		return err
	}
	ledger.Rename(c.binding.Renames)
	e.Entity = &Entity{
		State: ledger.State, Number: idgen.ID(stored.Number), Version: stored.Version, Schema: envelope.VersionOf(stored.Schema),
		Expires: body.Expires.UTC(), BlockedBy: idgen.ID(body.Blocked), Content: newContent(body.Data),
		Attributes: body.Attributes.Map(),
	}
	for _, t := range body.Timers {
		if !envelope.IsMachineTimer(t.Name) { // it shows as the parked events' deadline
			e.Timers = append(e.Timers, Timer{Name: t.Name, Due: t.Due.UTC()})
		}
	}
	slices.SortStableFunc(e.Timers, func(a, b Timer) int { return a.Due.Compare(b.Due) })

	history, err := ledger.History()
	if err != nil {
		return err
	}
	e.Truncated = len(history) >= limit.History
	for _, r := range history {
		e.Timeline = append(e.Timeline, Moment{
			Time: r.Time.UTC(), Event: r.Event, Outcome: string(r.Outcome), MessageID: r.MessageID, Stamp: r.Stamp,
			From: r.From, To: r.To, Emitted: r.Emitted, Note: r.Note,
		})
	}
	diagram, err := c.diagram(ctx)
	for _, p := range ledger.Parked {
		e.Parked = append(e.Parked, Parked{
			Event: p.Event, Fact: p.Fact, MessageID: p.Meta.ID, Deadline: p.Deadline.UTC(), WaitsFor: waitsFor(diagram, ledger.State, p.Event),
		})
	}
	return err
}

// addLetters links each dead letter to its line of the history, or gives it a line.
func (e *Explanation) addLetters() {
	recorded := map[idgen.ID]int{} // the latest death of each message
	for i, m := range e.Timeline {
		if m.Outcome == string(machine.Dead) {
			recorded[m.Stamp] = i
		}
	}
	var added []Moment
	for _, l := range e.Letters {
		if i, ok := recorded[l.Stamp]; ok && e.Timeline[i].Letter == 0 {
			e.Timeline[i].Letter, e.Timeline[i].Note = l.ID, l.Error
			continue
		}
		m := Moment{Time: l.Time, Event: l.Subject, Outcome: string(machine.Dead), MessageID: l.MessageID, Stamp: l.Stamp, Note: l.Error, Letter: l.ID}
		if l.Timer != "" {
			m.Event = l.Timer
		}
		if l.Key == "" && l.MessageID != e.Key {
			m.Note = "has no key, but mentions this one: " + l.Error
		}
		added = append(added, m)
	}
	// The history keeps its own order, whatever its times say.
	slices.SortStableFunc(added, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	merged := make([]Moment, 0, len(e.Timeline)+len(added))
	for _, m := range e.Timeline {
		for len(added) > 0 && added[0].Time.Truncate(time.Millisecond).Before(m.Time) {
			merged, added = append(merged, added[0]), added[1:]
		}
		merged = append(merged, m)
	}
	merged = append(merged, added...)
	e.Timeline = merged
}
