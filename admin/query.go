package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/core/catalog"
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
