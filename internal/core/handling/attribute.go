package handling

import (
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/text"
)

// Attribute returns the values of one of the entity's attributes.
func (r *Run) Attribute(name string) (values []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, value := range r.Entity.Attributes.All() {
		if other == name {
			values = append(values, value)
		}
	}
	return values
}

// SetAttribute replaces them.
func (r *Run) SetAttribute(name string, values []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	total := len(values)
	switch {
	case name == "" || len(name) > limit.AttributeName || strings.Contains(name, "="):
		r.failure = Permanentf("attribute %q: a name has 1 to %d bytes, and no '='", text.Clip(name, limit.AttributeName), limit.AttributeName)
	case slices.ContainsFunc(values, func(v string) bool { return len(v) > limit.Key }):
		r.failure = Permanentf("attribute %q: a value has at most %d bytes", name, limit.Key)
	case total <= limit.Attributes:
		r.Entity.Attributes, total = r.Entity.Attributes.With(name, values)
	}
	if total > limit.Attributes {
		r.failure = Permanentf("attribute %q: an entity's attributes have at most %d values in all", text.Clip(name, limit.AttributeName), limit.Attributes)
	}
}
