package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/catalog"
	"github.com/onceflow/onceflow/internal/format/envelope"
)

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
