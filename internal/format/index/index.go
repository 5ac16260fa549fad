// Package index says what an entity can be found under. A store keeps the entries and knows nothing
// of their meaning; all of them follow from the entity, by Summary.Entries.
package index

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/machine"
)

// Term is a hash of what is looked for, from 1 to MaxTerm. Two may collide, so a hit is no proof.
// Stored entries depend on how terms are derived: that must not change.
type Term uint64

// MaxTerm fits in a score of Redis.
const MaxTerm Term = 1<<48 - 1

func term(kind byte, text string) Term {
	sum := sha256.Sum256(append(append(make([]byte, 0, 128), kind), text...))
	return max(Term(binary.BigEndian.Uint64(sum[:]))&MaxTerm, 1)
}

// State is the term of the entities in a state.
func State(name string) Term { return term('s', name) }

// Value is the term of the entities that have an attribute, of any name, with that value.
func Value(value string) Term { return term('v', value) }

// Parked is the term of the entities with parked events.
var Parked = term('p', "")

// Entry lists a key under a term.
type Entry struct {
	Term Term
	// Rank orders a term's keys, and is not negative. For a state or for Parked, it is when the entity
	// came into its state, in Unix milliseconds. For a value it is the entity's number. So an entity
	// never has an entry that an earlier one of its key has left behind.
	Rank int64
}

// Change is what to do to one key's entries. No entry is in both lists.
type Change struct{ Add, Remove []Entry }

// Summary is what can be told of an entity without the user's code.
type Summary struct {
	Number         int64
	Erased         bool
	State          string
	Since, Changed time.Time // see machine.Ledger.Times
	Parked         int
	Attributes     envelope.Attributes
	Data           []byte
}

// Summarize reads an entity's body.
func Summarize(number int64, body []byte) (Summary, error) {
	e, err := envelope.Decode(body)
	if err != nil {
		return Summary{Number: number}, err
	}
	return summaryOf(number, &e)
}

func summaryOf(number int64, e *envelope.Envelope) (Summary, error) {
	s := Summary{Number: number, Erased: e.Erased()}
	if s.Erased {
		return s, nil
	}
	ledger, err := machine.Decode(e.Machine)
	s.State, s.Parked, s.Attributes, s.Data = ledger.State, len(ledger.Parked), e.Attributes, e.Data
	s.Since, s.Changed = ledger.Times()
	return s, err
}

// Entries returns all that a plan lists the entity under. Without a plan, that is all that any could.
func (s *Summary) Entries(plan *Plan) []Entry { return s.appendEntries(nil, plan) }

func (s *Summary) appendEntries(entries []Entry, plan *Plan) []Entry {
	since := max(s.Since.UnixMilli(), 0)
	if s.State != "" && (plan == nil || plan.Lists(s.State)) {
		entries = append(entries, Entry{State(s.State), since})
	}
	if s.Parked > 0 {
		entries = append(entries, Entry{Parked, since})
	}
	for _, value := range s.Attributes.All() {
		if e := (Entry{Value(value), max(s.Number, 0)}); !slices.Contains(entries, e) {
			entries = append(entries, e)
		}
	}
	return entries
}

// Plan is what a consumer keeps an index of: attributes, parked events, and all states but some.
type Plan struct {
	Except []string `json:"except,omitempty"` // sorted
}

// Lists reports whether the entities in a state have an entry for it. A nil plan lists none.
func (p *Plan) Lists(state string) bool { return p != nil && !slices.Contains(p.Except, state) }

// Equal reports whether two plans, which may be nil, are the same.
func (p *Plan) Equal(other *Plan) bool {
	return p == other || p != nil && other != nil && slices.Equal(p.Except, other.Except)
}

// Change returns what replacing an entity does to its key's entries. Each is given by its number and
// its body. The plan may be nil.
func (p *Plan) Change(oldNumber int64, before *envelope.Envelope, number int64, after *envelope.Envelope) Change {
	if p == nil {
		return Change{}
	}
	// One that is damaged has the entries of what can be read.
	was, _ := summaryOf(oldNumber, before)
	is, _ := summaryOf(number, after)
	if was.Attributes == is.Attributes && was.Number == is.Number { // which spares hashing them
		if was.State == is.State && was.Since.Equal(is.Since) && (was.Parked > 0) == (is.Parked > 0) {
			return Change{}
		}
		was.Attributes, is.Attributes = "", ""
	}
	had, has := was.appendEntries(make([]Entry, 0, 4), p), is.appendEntries(make([]Entry, 0, 4), p)
	return Change{Add: onlyIn(has, had), Remove: onlyIn(had, has)}
}

func onlyIn(these, others []Entry) (only []Entry) {
	for _, e := range these {
		if !slices.Contains(others, e) {
			only = append(only, e)
		}
	}
	return only
}
