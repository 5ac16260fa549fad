package admin

import (
	"cmp"
	"slices"
	"time"
)

// pageBytes is about the most that the letters of one track of a page may weigh.
const pageBytes = 32 << 20

// streamOrder is the order in which the letters' messages were stored. It merges two
// tracks by their stored times.
type streamOrder struct {
	stream  string    // the source stream
	created time.Time // when its present incarnation was
}

const (
	// bySequence is the track of the source stream's present incarnation. There the
	// sequence decides, since a server's clock can step back.
	bySequence = iota
	// byTime is the track of timers and earlier incarnations, which only time compares.
	byTime
	tracks
)

// compareOn orders the letters of each track. No two letters are equal.
var compareOn = [tracks]func(a, b *Letter) int{
	bySequence: func(a, b *Letter) int {
		return cmp.Or(cmp.Compare(a.Position.Sequence, b.Position.Sequence), a.Position.Stored.Compare(b.Position.Stored), cmp.Compare(a.seq, b.seq))
	},
	byTime: compareTimes,
}

func compareTimes(a, b *Letter) int {
	return cmp.Or(a.Position.Stored.Compare(b.Position.Stored), cmp.Compare(a.Position.Sequence, b.Position.Sequence), cmp.Compare(a.seq, b.seq))
}

func (o streamOrder) trackOf(l *Letter) int {
	if l.Position.Stream == o.stream && !l.Position.Stored.Before(o.created) {
		return bySequence
	}
	return byTime
}

// bookmark is the last letter of each track that earlier pages had, or nil.
type bookmark [tracks]*Letter

// advance moves a bookmark past a page.
func (o streamOrder) advance(b bookmark, letters []Letter) bookmark {
	for _, l := range letters {
		b[o.trackOf(&l)] = &l
	}
	return b
}

// page finds the first letters after a bookmark, among letters offered in any order.
type page struct {
	order  streamOrder
	most   int
	tracks [tracks]shortlist
}

func newPage(order streamOrder, after bookmark, most, maxBytes int) *page {
	p := &page{order: order, most: most}
	for t := range p.tracks {
		p.tracks[t] = shortlist{compare: compareOn[t], after: after[t], most: most, maxBytes: maxBytes}
	}
	return p
}

func (p *page) offer(l *Letter) {
	l.data, l.header = nil, nil
	p.tracks[p.order.trackOf(l)].offer(l)
}

// letters merges the tracks. It ends where a track was cut, since the next letter may be
// one that was dropped.
func (p *page) letters() []Letter {
	a, b := &p.tracks[bySequence], &p.tracks[byTime]
	slices.SortFunc(a.letters, a.compare)
	slices.SortFunc(b.letters, b.compare)
	merged := make([]Letter, 0, min(len(a.letters)+len(b.letters), p.most))
	for len(merged) < cap(merged) && !a.exhausted() && !b.exhausted() {
		next := a
		if len(a.letters) == 0 || len(b.letters) > 0 && compareTimes(b.letters[0], a.letters[0]) < 0 {
			next = b
		}
		merged, next.letters = append(merged, *next.letters[0]), next.letters[1:]
	}
	return merged
}

// shortlist keeps the first letters of one track, with no gap among them.
type shortlist struct {
	compare        func(a, b *Letter) int
	most, maxBytes int
	after          *Letter // it takes only later letters, if this is set
	cut            *Letter // the first letter that it has dropped, or nil

	letters []*Letter
	bytes   int
}

func (s *shortlist) offer(l *Letter) {
	if s.after != nil && s.compare(l, s.after) <= 0 || s.cut != nil && s.compare(l, s.cut) > 0 {
		return
	}
	s.letters, s.bytes = append(s.letters, l), s.bytes+l.weight()
	if len(s.letters)/2 <= s.most && s.bytes <= s.maxBytes {
		return
	}
	// Dropping many letters at once makes the sorting rare.
	slices.SortFunc(s.letters, s.compare)
	for n := len(s.letters); n > 1 && (n > s.most || s.bytes > s.maxBytes/8*7); n-- {
		s.cut = s.letters[n-1]
		s.letters, s.bytes = slices.Delete(s.letters, n-1, n), s.bytes-s.cut.weight()
	}
}

// exhausted reports whether the track's next letter is one that was dropped.
func (s *shortlist) exhausted() bool { return len(s.letters) == 0 && s.cut != nil }

// weight is about the memory that a letter takes.
func (l *Letter) weight() int {
	const fixed = 300
	return fixed + len(l.Key) + len(l.MessageID) + len(l.Error) + len(l.Build) + len(l.Subject) + len(l.Timer)
}
