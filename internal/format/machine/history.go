package machine

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/wire"
)

// Outcome is what a machine made of an event. It has the values of fsm.Outcome.
type Outcome string

// The outcomes.
const (
	Applied  Outcome = "applied"
	Repeat   Outcome = "repeat"
	Early    Outcome = "early"
	Ignored  Outcome = "ignored"
	Conflict Outcome = "conflict"
	Dead     Outcome = "dead"
)

// outcomes gives each outcome the number that is stored. Add only at the end.
var outcomes = []Outcome{Applied, Repeat, Early, Ignored, Conflict, Dead}

// Record is one line of an entity's history. fsm.Record documents it.
type Record struct {
	Time      time.Time
	Event     string
	MessageID string
	Stamp     idgen.ID
	Outcome   Outcome
	From, To  string
	Emitted   []string
	Note      string
}

// A record clips what it is given, so that history stays small.
const (
	maxText    = limit.Note
	maxEmitted = 32
)

// history holds the newest record whole, and each other as its difference from the next. So adding
// one encodes two, and dropping the oldest encodes none.
type history struct {
	records int
	newest  line
	older   []byte // oldest first
	added   []byte // follows older, and is kept apart so that that needs no copy

	since, changed int64 // see Ledger.Times; in Unix milliseconds
}

func (h *history) hasAges() bool { return h.since != h.newest.at || h.changed != h.newest.at }

func (h *history) size() int { return 16 + h.newest.size() + len(h.older) + len(h.added) }

func (h *history) append(b []byte) []byte {
	if h.records == 0 {
		return b
	}
	b = h.newest.append(wire.AppendCount(b, h.records), &origin)
	if h.hasAges() {
		b = binary.AppendVarint(binary.AppendVarint(b, h.newest.at-h.since), h.newest.at-h.changed)
	}
	return append(append(b, h.older...), h.added...)
}

func (h *history) read(r *wire.Reader, hasAges bool) {
	if !r.More() {
		return
	}
	h.records = r.Count()
	var d difference
	if d.read(r); !d.apply(&origin, &h.newest) || h.records == 0 {
		r.Fail()
	}
	h.since, h.changed = h.newest.at, h.newest.at
	if hasAges {
		h.since, h.changed = h.since-r.Int(), h.changed-r.Int()
	}
	h.older = r.Rest()
}

// Add appends to the history, dropping the oldest record if it is full. The
// record's To must be the ledger's state.
func (l *Ledger) Add(rec *Record) {
	h, next := &l.history, newLine(rec)
	switch {
	case h.records == 0 || len(next.texts[fromText]) > 0:
		h.since, h.changed = next.at, next.at
	case rec.Outcome != Repeat && rec.Outcome != Ignored && rec.Outcome != Dead:
		h.changed = max(h.changed, next.at)
	}
	if h.records > 0 {
		h.added = h.newest.append(slices.Grow(h.added, h.newest.size()), &next)
	}
	if h.newest, h.records = next, h.records+1; h.records > limit.History {
		if len(h.older) == 0 {
			h.older, h.added = h.added, nil
		}
		r := wire.NewReader(h.older)
		new(difference).read(&r)
		h.records, h.older = h.records-1, r.Rest()
	}
}

// Times returns when the entity came into its state, and when an event last had an effect on it.
// Both are zero if it has no history.
func (l *Ledger) Times() (since, changed time.Time) {
	return timeOf(l.history.since), timeOf(l.history.changed)
}

// History decodes the history, oldest first.
func (l *Ledger) History() ([]Record, error) {
	h := &l.history
	older, r := make([]difference, max(h.records-1, 0)), wire.NewReader(slices.Concat(h.older, h.added))
	for i := range older {
		older[i].read(&r)
	}
	records, at, state, ok := make([]Record, h.records), h.newest, l.State, r.Err() == nil
	for i := len(records) - 1; i >= 0 && ok; i-- {
		rec := &records[i]
		ok = at.unpack(rec)
		rec.To, rec.From = state, l.renames.Of(cmp.Or(rec.From, state))
		if next := at; i > 0 {
			ok, state = ok && older[i-1].apply(&next, &at), rec.From
		}
	}
	if !ok {
		return nil, fmt.Errorf("read the entity's history: %w", wire.ErrCorrupt)
	}
	return records, nil
}
