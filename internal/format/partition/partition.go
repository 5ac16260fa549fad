// Package partition says which partition a message belongs to, and names sets of partitions.
package partition

import (
	"fmt"
	"hash/fnv"
	"iter"
	"math/bits"
	"strconv"
	"strings"
)

// Max is the most partitions.
const Max = 256

// Layout is a way to divide a consumer's messages. The zero Layout is none.
type Layout struct {
	Count int `json:"count"`
	// Token is the place in a subject, from 1, that has the message's partition, or zero.
	Token int `json:"token,omitempty"`
}

// OfKey returns a key's partition, as the server's partition() mapping does.
func (l Layout) OfKey(key string) int {
	h := fnv.New32a()
	_, _ = h.Write([]byte(key))
	return int(h.Sum32() % uint32(l.Count))
}

// InSubject returns the number that a subject has at Token, or -1 if that is no partition's.
func (l Layout) InSubject(subject string) int {
	place := 0
	for token := range strings.SplitSeq(subject, ".") {
		if place++; place == l.Token {
			if n, err := strconv.Atoi(token); err == nil && n >= 0 && n < Max && strconv.Itoa(n) == token {
				return n
			}
		}
	}
	return -1
}

// Of returns the partition that reads a message. The first reads subjects with too high a number, so
// that they are noticed. A message without a key is every partition's, unless its subject says whose.
func (l Layout) Of(subject, key string) (partition int, every bool) {
	switch {
	case l.Token == 0:
		return l.OfKey(key), key == ""
	case l.InSubject(subject) >= l.Count:
		return 0, false
	}
	return l.InSubject(subject), false
}

// Check refuses a layout that the filters cannot be narrowed to.
func (l Layout) Check(filters []string) error {
	for _, filter := range filters {
		if tokens := strings.Split(filter, "."); l.Token > len(tokens) || l.Token > 0 && tokens[l.Token-1] != "*" && tokens[l.Token-1] != ">" {
			return fmt.Errorf("%q has no wildcard as its token %d", filter, l.Token)
		}
	}
	return nil
}

// Set is some partitions of a layout.
type Set struct {
	Layout Layout
	Bits   [Max / 8]byte
}

// All returns all of a layout's partitions.
func (l Layout) All() Set {
	s := Set{Layout: l}
	for p := range l.Count {
		s.Add(p)
	}
	return s
}

// Add adds a partition.
func (s *Set) Add(p int) { s.Bits[p/8] |= 1 << (p % 8) }

// Has reports whether a partition is in the set.
func (s Set) Has(p int) bool { return p >= 0 && s.Bits[p/8]&(1<<(p%8)) != 0 }

// Takes reports whether one of the partitions reads a message.
func (s Set) Takes(subject, key string) bool {
	p, every := s.Layout.Of(subject, key)
	return every || s.Has(p)
}

// ByKey returns the set for messages whose subjects carry no partition, as those of the inbox do not.
func (s Set) ByKey() Set {
	s.Layout.Token = 0
	return s
}

// Len counts the partitions.
func (s Set) Len() (n int) {
	for _, b := range s.Bits {
		n += bits.OnesCount8(b)
	}
	return n
}

// Members yields the partitions in rising order.
func (s Set) Members() iter.Seq[int] {
	return func(yield func(int) bool) {
		for p := range s.Layout.Count {
			if s.Has(p) && !yield(p) {
				return
			}
		}
	}
}

// With adds the partitions of another set, unless that has another layout.
func (s Set) With(other Set) Set {
	for i := 0; i < len(s.Bits) && s.Layout == other.Layout; i++ {
		s.Bits[i] |= other.Bits[i]
	}
	return s
}

// Without takes away the partitions of another set, unless that has another layout.
func (s Set) Without(other Set) Set {
	for i := 0; i < len(s.Bits) && s.Layout == other.Layout; i++ {
		s.Bits[i] &^= other.Bits[i]
	}
	return s
}

// Overlaps reports whether two sets may have a message in common.
func (s Set) Overlaps(other Set) bool {
	return s.Len() > 0 && other.Len() > 0 && (s.Layout != other.Layout || s.Without(other) != s)
}

// CoveredBy reports whether some sets have all of this one's messages between them.
func (s Set) CoveredBy(sets []Set) bool {
	left := map[Layout]Set{s.Layout: s}
	for _, other := range sets {
		rest, known := left[other.Layout]
		if !known {
			rest = other.Layout.All()
		}
		if left[other.Layout] = rest.Without(other); other.Len() > 0 && left[other.Layout].Len() == 0 {
			return true
		}
	}
	return false
}

// Narrow returns the filters that take, of some that Layout.Check accepts, what the set reads.
func (s Set) Narrow(filters []string) (narrowed []string) {
	if s.Layout.Token == 0 {
		return filters
	}
	for _, filter := range filters {
		tokens := strings.Split(filter, ".")
		open := tokens[s.Layout.Token-1] == ">"
		for p := range Max {
			if s.Has(p) || p >= s.Layout.Count && s.Has(0) {
				tokens[s.Layout.Token-1] = strconv.Itoa(p)
				if narrowed = append(narrowed, strings.Join(tokens, ".")); open {
					narrowed = append(narrowed, strings.Join(tokens, ".")+".>")
				}
			}
		}
	}
	return narrowed
}

// String gives the partitions, the count and the token, as in "0,3/6/0".
func (s Set) String() string {
	var members []string
	for p := range s.Members() {
		members = append(members, strconv.Itoa(p))
	}
	return fmt.Sprintf("%s/%d/%d", strings.Join(members, ","), s.Layout.Count, s.Layout.Token)
}

// MarshalText is String.
func (s Set) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what String writes.
func (s *Set) UnmarshalText(text []byte) error {
	*s = Set{}
	members, layout, _ := strings.Cut(string(text), "/")
	count, token, _ := strings.Cut(layout, "/")
	var err error
	if s.Layout.Count, err = strconv.Atoi(count); err == nil {
		s.Layout.Token, err = strconv.Atoi(token)
	}
	if err != nil || s.Layout.Count < 1 || s.Layout.Count > Max || s.Layout.Token < 0 {
		return fmt.Errorf("%q is no set of partitions", text)
	}
	for member := range strings.FieldsFuncSeq(members, func(r rune) bool { return r == ',' }) {
		p, err := strconv.Atoi(member)
		if err != nil || p < 0 || p >= s.Layout.Count {
			return fmt.Errorf("%q is no set of partitions", text)
		}
		s.Add(p)
	}
	return nil
}
