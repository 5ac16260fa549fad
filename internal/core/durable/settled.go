package durable

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// Range is the messages with sequences from First to Last, both included, that were stored
// no later than Through. One stored after it has the sequence of a message that was lost.
type Range struct {
	First   uint64    `json:"first"`
	Last    uint64    `json:"last"`
	Through time.Time `json:"through,omitzero"` // zero in format 1, where the Line's counts
}

func (r Range) equal(other Range) bool {
	return r.First == other.First && r.Last == other.Last && r.Through.Equal(other.Through)
}

// Contains reports whether a message is settled. It is then done, whether or not its token
// is still there.
func (l *Line) Contains(p Position) bool {
	i := sort.Search(len(l.Ranges), func(i int) bool { return l.Ranges[i].Last >= p.Sequence })
	return i < len(l.Ranges) && l.Ranges[i].First <= p.Sequence && !p.Stored.After(cmp.Or(l.Ranges[i].Through, l.Through))
}

// settle adds ranges, in rising order, that are acked in a stream whose last message was
// stored at the given time. The sequences outside them keep the times that they had.
func (l *Line) settle(acked []Range, through time.Time) {
	var all []Range
	rest := acked
	for _, old := range l.Ranges {
		old.Through = cmp.Or(old.Through, l.Through)
		for len(rest) > 0 && rest[0].Last < old.First {
			rest = rest[1:]
		}
		for i := 0; i < len(rest) && rest[i].First <= old.Last; i++ {
			if rest[i].First > old.First {
				all = append(all, Range{old.First, rest[i].First - 1, old.Through})
			}
			old.First = rest[i].Last + 1
			if old.Through.After(through) { // the stream has lost messages, which stay settled
				through = old.Through
			}
		}
		if old.First <= old.Last {
			all = append(all, old)
		}
	}
	for _, r := range acked {
		all = append(all, Range{r.First, r.Last, through})
	}
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.First, b.First) })

	l.Ranges = nil
	for _, r := range all {
		if n := len(l.Ranges); n > 0 && l.Ranges[n-1].Last+1 >= r.First && l.Ranges[n-1].Through.Equal(r.Through) {
			l.Ranges[n-1].Last = max(l.Ranges[n-1].Last, r.Last)
		} else {
			l.Ranges = append(l.Ranges, r)
		}
	}
}
