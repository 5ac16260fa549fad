package envelope

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/wire"
	"github.com/onceflow/onceflow/internal/format/words"
)

// Attributes is what an entity can be found by: a name and a value for each, sorted by name. They
// stay encoded, since most messages leave them alone.
type Attributes string

// All yields each value after its name.
func (a Attributes) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for rest := a; rest != ""; {
			if name, value := rest.cut(), rest.cut(); !yield(name, value) {
				return
			}
		}
	}
}

// cut takes off the first text.
func (a *Attributes) cut() string {
	length, n := binary.Uvarint([]byte((*a)[:min(len(*a), binary.MaxVarintLen32)]))
	text := (*a)[n : n+int(length)]
	*a = (*a)[n+len(text):]
	return string(text)
}

// searched is how much of an entity's data is searched for the values of its attributes.
const searched = 4096

// size is an upper bound of what append adds.
func (a Attributes) size() int { return 2 * len(a) }

// append stores the attributes. A value is mostly a part of the data too, and is then stored as its
// place there.
func (a Attributes) append(b, data []byte) []byte {
	for name, value := range a.All() {
		b = words.AppendField(b, name)
		if at := bytes.Index(data[:min(len(data), searched)], []byte(value)); at >= 0 {
			b = wire.AppendCount(wire.AppendCount(b, len(value)<<1|1), at)
		} else {
			b = append(wire.AppendCount(b, len(value)<<1), value...)
		}
	}
	return append(b, 0) // an empty name
}

// readAttributes undoes append, and reads the data that follows.
func readAttributes(r *wire.Reader) (_ Attributes, data []byte) {
	type stored struct {
		name      string
		value     []byte
		at, width uint64 // in the data, if value is nil
	}
	all := make([]stored, 0, 4)
	for name := words.Field(r); name != "" && len(all) <= limit.Attributes; name = words.Field(r) {
		if n := r.Uint(); n&1 == 0 {
			all = append(all, stored{name: name, value: r.Next(n >> 1)})
		} else {
			all = append(all, stored{name: name, at: r.Uint(), width: n >> 1})
		}
	}
	data = r.Rest()
	b := make([]byte, 0, 128)
	for _, s := range all {
		if s.value == nil {
			in := wire.NewReader(data)
			in.Next(s.at)
			s.value = in.Next(s.width)
		}
		if len(s.value) == 0 || len(all) > limit.Attributes {
			r.Fail()
		}
		b = wire.AppendText(wire.AppendText(b, s.name), s.value)
	}
	return Attributes(b), data
}

// With replaces the values of one name, and returns how many values there are then in all. It
// leaves out empty and repeated ones.
func (a Attributes) With(name string, values []string) (_ Attributes, total int) {
	pairs := make([][2]string, 0, 4)
	for other, value := range a.All() {
		if other != name {
			pairs = append(pairs, [2]string{other, value})
		}
	}
	for i, value := range values {
		if value != "" && !slices.Contains(values[:i], value) {
			pairs = append(pairs, [2]string{name, value})
		}
	}
	slices.SortStableFunc(pairs, func(x, y [2]string) int { return strings.Compare(x[0], y[0]) })
	b := make([]byte, 0, 128)
	for _, pair := range pairs {
		b = wire.AppendText(wire.AppendText(b, pair[0]), pair[1])
	}
	return Attributes(b), len(pairs)
}

// Map returns the values by name, or nil if there are none.
func (a Attributes) Map() map[string][]string {
	if a == "" {
		return nil
	}
	values := map[string][]string{}
	for name, value := range a.All() {
		values[name] = append(values[name], value)
	}
	return values
}
