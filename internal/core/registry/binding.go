package registry

import (
	"context"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// Binding is what a consumer's name stands for. Stream, Filter and Keying are fixed
// by its first worker, since its tokens and settled range depend on them.
type Binding struct {
	Stream string   `json:"stream"`
	Filter []string `json:"filter"`
	Keying Keying   `json:"keying"`

	// Version is the highest that any worker has run with.
	Version uint32 `json:"version"`
	// Missed is since when older workers have found none with that version, or zero.
	Missed time.Time `json:"missed,omitzero"`
	// Renames is as the last worker to start with that version had it.
	Renames machine.Renames `json:"renames,omitempty"`

	// Adopted says that the filter is that of a durable consumer which onceflow did not make,
	// so that Config.Subjects may be empty.
	Adopted bool `json:"adopted,omitempty"`

	// The rest is as the worker that started last had it.
	Durable   string        `json:"durable"`
	Ordered   bool          `json:"ordered"`
	Lease     time.Duration `json:"lease_ns"`
	Retention time.Duration `json:"retention_ns"`
	Journal   time.Duration `json:"journal_ns,omitempty"`

	Partitions partition.Layout `json:"partitions,omitzero"`

	Index      *index.Plan `json:"index,omitempty"`
	References References  `json:"references,omitzero"`
}

// Keying is how a consumer groups its messages, which decides where their tokens lie.
type Keying string

// The ways of keying, named for an error message.
const (
	Unkeyed     Keying = "without keys"
	Keyed       Keying = "with keys"
	WholeStream Keying = "ordered without keys"
)

// Binding returns the consumer's binding. Its Stream is empty if no worker has run.
func (r Registry) Binding(ctx context.Context) (Binding, error) {
	b, _, _, err := read[Binding](ctx, r, "binding")
	return b, err
}

// Bind records a worker's binding, or refuses it if it contradicts the first.
func (r Registry) Bind(ctx context.Context, want Binding) error {
	_, err := update(ctx, r, "binding", func(have *Binding, _ time.Time) error {
		if err := have.Admit(want); err != nil {
			return err
		}
		if want.Version < have.Version {
			want.Version, want.Missed, want.Renames = have.Version, have.Missed, have.Renames
		}
		want.Adopted = want.Adopted || have.Adopted
		*have = want
		return nil
	})
	return err
}

// Admit refuses a binding that cannot follow this one under the same name.
func (b Binding) Admit(next Binding) error {
	switch {
	case b.Stream == "":
		return nil
	case b.Stream != next.Stream:
		return fault.Refusef(fault.ErrConfig, "this name has been used to read stream %s; to read %s, choose another Config.Name",
			b.Stream, next.Stream)
	case !slices.Equal(b.Filter, next.Filter):
		return fault.Refusef(fault.ErrConfig, "this name has been used with the filter %q, and now has %q. %s",
			b.Filter, next.Filter, durable.FilterAdvice)
	case b.Keying != next.Keying:
		return fault.Refusef(fault.ErrConfig, "this name has been used %s, and %s it would not recognise earlier messages; "+
			"choose a new Config.Name and a start position", b.Keying, next.Keying)
	}
	return nil
}
