package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/machine"
)

// waitsFor says what must happen before an event that is parked in a state can
// apply: the shortest way to a state that takes it.
func waitsFor(d *machine.Diagram, state, event string) string {
	if d == nil {
		return "its turn; no worker has stored the machine's diagram"
	}
	takes := func(state string) bool {
		return slices.ContainsFunc(d.Edges, func(e machine.Edge) bool { return e.From == state && e.Event == event && !e.Ignore })
	}
	if takes(state) {
		return fmt.Sprintf("its guard or action to agree: state %s takes it, but they said \"not yet\"", state)
	}
	ways := map[string][]string{state: nil} // the steps to each state
	for queue := []string{state}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		for _, e := range d.Edges {
			if _, seen := ways[e.To]; e.From != from || e.Ignore || seen {
				continue
			}
			ways[e.To] = append(slices.Clone(ways[from]), eventsBetween(d, from, e.To))
			if takes(e.To) {
				return fmt.Sprintf("%s, to reach state %s", strings.Join(ways[e.To], ", then "), e.To)
			}
			queue = append(queue, e.To)
		}
	}
	return fmt.Sprintf("its deadline: the machine now has no way from %s to a state that takes it", state)
}

func eventsBetween(d *machine.Diagram, from, to string) string {
	var events []string
	for _, e := range d.Edges {
		if e.From == from && e.To == to && !e.Ignore && !slices.Contains(events, e.Event) {
			events = append(events, e.Event)
		}
	}
	return strings.Join(events, " or ")
}
