package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/catalog"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/format/wire"
)

// Query chooses the entities that meet all its conditions. The zero Query chooses every one.
type Query struct {
	State  string // which takes in its old names
	Prefix string // of the key
	Parked bool   // it has parked events
	// IdleFor and InStateFor are how long ago, at least, its Key.Changed and Key.Since are.
	IdleFor, InStateFor time.Duration
	// Value is a value of its attribute named Attribute or, if that is empty, of any.
	Attribute, Value string
	// Holds is a whole text in its data: in JSON's quotes, or after its length, as binary codecs have it.
	Holds string

	// Limit, unless it is zero, chooses only that many.
	Limit int
	// Oldest chooses those that have been longest in their states, and yields them in that order.
	// It needs a Limit.
	Oldest bool
}

// Key is an entity in a list. [Consumer.Explain] has the rest of it.
type Key struct {
	Key    string   `json:"key"`
	Binary []byte   `json:"key_base64,omitempty"` // the key again, if it is not UTF-8
	State  string   `json:"state,omitempty"`
	Number idgen.ID `json:"number"`
	// Since is when it came into its state. Changed is when an event last had an effect on it, which
	// a repeat, an ignored event or a dead letter has not. Both are zero without a state machine, and
	// never before the start of the history that it keeps.
	Since      time.Time           `json:"since,omitzero"`
	Changed    time.Time           `json:"changed,omitzero"`
	Version    int64               `json:"version"`
	Schema     uint32              `json:"schema"`
	Parked     int                 `json:"parked"` // events
	Expires    time.Time           `json:"expires,omitzero"`
	Attributes map[string][]string `json:"attributes,omitempty"`
	Damage     string              `json:"damage,omitempty"` // why it cannot be read
}

func newKey(item *catalog.Item) Key {
	k := Key{
		Key: item.Key, State: item.State, Number: idgen.ID(item.Number), Since: item.Since.UTC(), Changed: item.Changed.UTC(),
		Version: item.Stored.Version, Schema: envelope.VersionOf(item.Stored.Schema), Parked: item.Parked,
		Expires: item.Stored.Expires.UTC(), Attributes: item.Attributes.Map(),
	}
	if !utf8.ValidString(k.Key) {
		k.Binary = []byte(k.Key)
	}
	if item.Damage != nil {
		k.Damage = item.Damage.Error()
	}
	return k
}

func (c *Consumer) catalog() catalog.Catalog {
	return catalog.Catalog{Store: c.backend, Consumer: c.name}
}

// Keys yields the entities that a query chooses, in bounded memory and beside running workers.
// Erased keys are left out.
//
// With a consumer.Index, a query by Value, Parked or State reads only what the index lists. Any other
// reads all entities, in no order, for which a Redis user needs +scan. The list is no snapshot: an
// entity that changes meanwhile may be left out or come twice, as may any while Redis shrinks its tables.
func (c *Consumer) Keys(ctx context.Context, q Query) iter.Seq2[Key, error] {
	return func(yield func(Key, error) bool) {
		n := 0
		err := c.list(ctx, q, func(k Key) error {
			if n++; !yield(k, nil) || n == q.Limit {
				return errListed
			}
			return nil
		})
		if err != nil && !errors.Is(err, errListed) {
			yield(Key{}, fmt.Errorf("list the keys of consumer %s: %w", c.name, err))
		}
	}
}

// These end a list, and the part of it under one term.
var (
	errListed   = errors.New("no more keys are wanted")
	errTooYoung = errors.New("the rest came into their states too late")
)

func (c *Consumer) list(ctx context.Context, q Query, visit func(Key) error) error {
	if err := q.check(); err != nil {
		return err
	}
	if c.binding.Stream == "" {
		return notFound("no worker of it has run on this store; check --store")
	}
	plan, err := c.catalog().Complete(ctx)
	if err != nil {
		return err
	}
	match, err := c.matcher(ctx, q)
	if err != nil {
		return err
	}
	terms, byAge := match.terms(plan)
	var oldest []Key
	see := func(item *catalog.Item) error {
		switch item.State = c.binding.Renames.Of(item.State); {
		case byAge && match.tooYoung(item):
			return errTooYoung
		case match.lacksTimes(item):
			return errors.New("it has no state machine, and so does not record when its entities change")
		case !match.chooses(item):
			return nil
		case !q.Oldest || byAge && len(terms) == 1:
			return visit(newKey(item))
		}
		if oldest = append(oldest, newKey(item)); len(oldest)/2 > q.Limit {
			oldest = sortByAge(oldest)[:q.Limit]
		}
		return nil
	}
	if terms == nil {
		err = c.catalog().Walk(ctx, q.Prefix, see)
	}
	for i := 0; i < len(terms) && err == nil; i++ {
		if err = c.catalog().Under(ctx, terms[i], see); errors.Is(err, errTooYoung) {
			err = nil
		}
	}
	for _, k := range sortByAge(oldest) {
		if err == nil {
			err = visit(k)
		}
	}
	return err
}

func sortByAge(keys []Key) []Key {
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key)) })
	return keys
}

func (q *Query) check() error {
	switch {
	case q.Limit < 0:
		return fmt.Errorf("the limit %d is negative", q.Limit)
	case q.IdleFor < 0 || q.InStateFor < 0:
		return fmt.Errorf("the duration %v is negative", min(q.IdleFor, q.InStateFor))
	case q.Oldest && q.Limit == 0:
		return errors.New("the oldest can be chosen only with a limit")
	case q.Attribute != "" && q.Value == "":
		return fmt.Errorf("attribute %.64q needs a value to look for", q.Attribute)
	}
	return nil
}

// matcher is a query at one moment.
type matcher struct {
	Query
	now       time.Time // by the store's clock
	noMachine bool
	states    []string // the names under which State may be stored
	spellings [][]byte // of Holds
}

func (c *Consumer) matcher(ctx context.Context, q Query) (m *matcher, err error) {
	m = &matcher{Query: q}
	if q.State != "" {
		m.State, m.states = c.binding.Renames.Of(q.State), c.binding.Renames.Names(q.State)
	}
	if q.Holds != "" {
		var quoted bytes.Buffer
		encoder := json.NewEncoder(&quoted)
		for _, escapeHTML := range []bool{false, true} {
			encoder.SetEscapeHTML(escapeHTML)
			_ = encoder.Encode(q.Holds) // a string always can be
		}
		m.spellings = append(bytes.SplitN(bytes.TrimSpace(quoted.Bytes()), []byte("\n"), 2), wire.AppendText(nil, q.Holds))
	}
	if m.timed() {
		diagram, err := c.registry.Diagram(ctx)
		if m.noMachine = diagram == nil; err != nil {
			return nil, err
		}
		m.now, err = c.registry.Now(ctx)
		return m, err
	}
	return m, nil
}

// terms returns under what a complete index lists all that the query chooses, or nil, and whether it
// lists the oldest first.
func (m *matcher) terms(plan *index.Plan) (terms []index.Term, byAge bool) {
	switch {
	case plan == nil:
		return nil, false
	case m.Value != "":
		return []index.Term{index.Value(m.Value)}, false
	case m.Parked:
		return []index.Term{index.Parked}, true
	}
	for _, state := range m.states {
		if !plan.Lists(state) {
			return nil, false
		}
		terms = append(terms, index.State(state))
	}
	return terms, terms != nil
}

func (m *matcher) timed() bool { return m.IdleFor > 0 || m.InStateFor > 0 }

func (m *matcher) lacksTimes(item *catalog.Item) bool { return m.noMachine && item.State == "" }

// tooYoung relies on Changed never being before Since.
func (m *matcher) tooYoung(item *catalog.Item) bool {
	return m.timed() && m.now.Sub(item.Since) < max(m.IdleFor, m.InStateFor)
}

func (m *matcher) chooses(item *catalog.Item) bool {
	return (m.State == "" || item.State == m.State) && strings.HasPrefix(item.Key, m.Prefix) && (!m.Parked || item.Parked > 0) &&
		(!m.timed() || !item.Since.IsZero() && !m.tooYoung(item)) && (m.IdleFor == 0 || m.now.Sub(item.Changed) >= m.IdleFor) &&
		(m.Value == "" || hasAttribute(item, m.Attribute, m.Value)) &&
		(m.Holds == "" || slices.ContainsFunc(m.spellings, func(text []byte) bool { return bytes.Contains(item.Data, text) }))
}

func hasAttribute(item *catalog.Item, name, value string) bool {
	for n, v := range item.Attributes.All() {
		if v == value && (name == "" || n == name) {
			return true
		}
	}
	return false
}

func (c *Consumer) readStates(ctx context.Context, s *Status) error {
	counts, err := c.counter.Count(ctx, c.catalog(), time.Now())
	switch s.States, s.StatesAsOf = counts.States, counts.AsOf; {
	case counts.Missing == nil:
	case !errors.Is(counts.Missing, catalog.ErrTooMany):
		s.note("uncounted", "Not all states are counted: %v.", counts.Missing)
	case c.binding.Index == nil:
		s.note("uncounted", "The store is too large to count entities by state without Config.Index.")
	default:
		s.note("uncounted", "Some states are not counted until a worker has audited the index.")
	}
	if err != nil || c.binding.Index == nil {
		return err
	}
	plan, err := c.catalog().Complete(ctx)
	if err == nil && plan == nil {
		s.note("index_incomplete", "The index is not complete, so `onceflow keys` reads every entity. "+
			"A worker completes it once all that run have the same Config.Index; on Redis that needs +scan.")
	}
	return err
}
