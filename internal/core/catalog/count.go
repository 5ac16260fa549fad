package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/format/machine"
)

// mostCounted is the most entries of one state that an SQL database is asked to count.
const mostCounted = 50_000

// Counts is how many entities are in each state of a consumer's machine.
type Counts struct {
	States map[string]int // without those that cannot be told
	// AsOf is when the audit began that some of them are taken from, or zero if all are of now.
	AsOf time.Time
	// Missing says why some states are left out, or is nil.
	Missing error

	skimmed int // the entities that were read for them
}

// Count takes a bounded time. It counts a few entities one by one. For many it takes what the index
// has, and the rest from the latest audit.
func (c Catalog) Count(ctx context.Context) (Counts, error) {
	binding, err := c.registry().Binding(ctx)
	if err != nil {
		return Counts{}, err
	}
	counts, err := c.countAsStored(ctx, &binding)
	for old, name := range binding.Renames {
		if n, counted := counts.States[old]; counted {
			counts.States[name] += n
			delete(counts.States, old)
		}
	}
	return counts, err
}

func (c Catalog) countAsStored(ctx context.Context, binding *registry.Binding) (Counts, error) {
	counts := Counts{States: map[string]int{}}
	stored, err := c.registry().Diagram(ctx)
	if stored == nil {
		return counts, err
	}
	var diagram machine.Diagram
	if err := json.Unmarshal(stored, &diagram); err != nil {
		return counts, fmt.Errorf("read the consumer's diagram: %w", err)
	}
	var census registry.Census
	if binding.Index != nil { // otherwise no worker renews it
		if census, _, err = c.registry().Census(ctx); err != nil {
			return counts, err
		}
	}
	total := 0
	for _, n := range census.States {
		total += n
	}
	why, skimmed := ErrTooMany, 0
	if total <= skimEntities {
		if why = c.Skim(ctx, func(item *Item) { counts.States[item.State]++; skimmed++ }); why == nil {
			counts.skimmed = skimmed
			delete(counts.States, "")
			for _, state := range diagram.States {
				counts.States[state] += 0
			}
			return counts, nil
		}
	}
	states := slices.AppendSeq(slices.AppendSeq(diagram.States, maps.Keys(census.States)), maps.Keys(binding.Renames))
	slices.Sort(states)
	counts, err = c.countMany(ctx, slices.Compact(states), census, why)
	counts.skimmed = skimmed
	return counts, err
}

// countMany is given why the entities are not counted one by one.
func (c Catalog) countMany(ctx context.Context, states []string, census registry.Census, why error) (Counts, error) {
	counts := Counts{States: map[string]int{}}
	plan, err := c.Complete(ctx)
	indexed := make([]int, len(states))
	if plan != nil {
		terms := make([]index.Term, len(states))
		for i, state := range states {
			terms[i] = index.State(state)
		}
		indexed, err = c.Store.CountIndexed(ctx, c.Consumer, terms, mostCounted)
	}
	if err != nil {
		return counts, err
	}
	for i, state := range states {
		switch listed := plan.Lists(state); {
		case listed && indexed[i] != mostCounted:
			counts.States[state] = indexed[i]
		case census.States == nil:
			counts.Missing = why
		case listed:
			counts.States[state], counts.AsOf = max(census.States[state], mostCounted), census.At
		default:
			counts.States[state], counts.AsOf = census.States[state], census.At
		}
	}
	return counts, nil
}
