package machine

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/wire"
	"github.com/onceflow/onceflow/internal/format/words"
	"github.com/onceflow/onceflow/internal/text"
)

// line is a Record whose texts are packed by package words.
type line struct {
	outcome   byte
	at, stamp int64 // at is in Unix milliseconds, or zero
	texts     [textCount][]byte
}

// The texts of a line.
const (
	fromText = iota // only if the state has changed: the rest follows from the records after
	eventText
	idText
	noteText
	emittedText
	textCount
)

// A stamp is taken apart as idgen's default layout has it. Any other only takes more room.
const (
	sequenceBits, nodeBits = 12, 10
	timeShift              = sequenceBits + nodeBits
)

// origin is what the newest line is stored as a difference from: the stamp zero, at its time.
var origin = line{at: 1704067200000}

func newLine(rec *Record) line {
	l := line{outcome: byte(slices.Index(outcomes, rec.Outcome)), stamp: int64(rec.Stamp)}
	if !rec.Time.IsZero() {
		l.at = rec.Time.UnixMilli()
	}
	fields := [textCount]string{eventText: rec.Event, idText: rec.MessageID, noteText: rec.Note}
	if rec.From != rec.To {
		fields[fromText] = rec.From
	}
	b := make([]byte, 0, 64)
	for i, field := range fields[:emittedText] {
		start := len(b)
		b = words.Append(b, text.Clip(field, maxText))
		l.texts[i] = b[start:]
	}
	start, pack := len(b), words.Append
	for _, subject := range rec.Emitted[:min(len(rec.Emitted), maxEmitted)] {
		b, pack = pack(b, text.Clip(subject, maxText)), words.AppendNext
	}
	l.texts[emittedText] = b[start:]
	return l
}

// unpack fills in all of a record but To. It reports false if the line is corrupt.
func (l *line) unpack(rec *Record) (ok bool) {
	rec.Time, rec.Stamp, rec.Outcome = timeOf(l.at), idgen.ID(l.stamp), outcomes[l.outcome]
	for i, field := range [...]*string{fromText: &rec.From, eventText: &rec.Event, idText: &rec.MessageID, noteText: &rec.Note} {
		if *field, ok = words.Text(l.texts[i]); !ok {
			return false
		}
	}
	if len(l.texts[emittedText]) > 0 {
		rec.Emitted, ok = words.List(l.texts[emittedText])
	}
	return ok
}

func timeOf(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// size is about the most that append adds.
func (l *line) size() int {
	size := 24
	for _, t := range l.texts {
		size += len(t)
	}
	return size
}

// difference is what a line is stored as, given the next:
//
//	a byte        the outcome in its low three bits, and above them a bit for each text that is not empty
//	varints       the milliseconds between the stamps; the stamp's sequence, doubled, and one more if
//	              its node is not the next's; then that node; and what the time differs by besides
//	for each text how many bytes it begins with as the next's does, and how many follow, in four bits
//	              each, where 15 says that a varint has the rest; then those bytes
type difference struct {
	outcome        byte
	earlier, lag   int64
	sequence, node int64 // node is -1 for the next's
	shared         [textCount]uint64
	rest           [textCount][]byte
}

const (
	outcomeBits = 3
	nibble      = 15
)

func nodeOf(stamp int64) int64 { return stamp >> sequenceBits & (1<<nodeBits - 1) }

// append stores the line's difference from the next.
func (l *line) append(b []byte, next *line) []byte {
	head, earlier := len(b), next.stamp>>timeShift-l.stamp>>timeShift
	b = binary.AppendVarint(append(b, l.outcome), earlier)
	if sequence := int(l.stamp & (1<<sequenceBits - 1)); nodeOf(l.stamp) == nodeOf(next.stamp) {
		b = wire.AppendCount(b, sequence<<1)
	} else {
		b = wire.AppendCount(wire.AppendCount(b, sequence<<1|1), int(nodeOf(l.stamp)))
	}
	b = binary.AppendVarint(b, l.at-(next.at-earlier))
	for i, t := range l.texts {
		if len(t) == 0 {
			continue
		}
		b[head] |= 1 << (outcomeBits + i)
		shared := 0
		for other := next.texts[i]; shared < min(len(t), len(other)) && t[shared] == other[shared]; {
			shared++
		}
		rest := t[shared:]
		b = append(b, byte(min(shared, nibble)<<4|min(len(rest), nibble)))
		for _, n := range [...]int{shared, len(rest)} {
			if n >= nibble {
				b = wire.AppendCount(b, n-nibble)
			}
		}
		b = append(b, rest...)
	}
	return b
}

func (d *difference) read(r *wire.Reader) {
	head := r.Byte()
	d.outcome, d.earlier = head&(1<<outcomeBits-1), r.Int()
	sequence := r.Uint()
	if d.sequence, d.node = int64(sequence>>1), -1; sequence&1 != 0 {
		d.node = int64(r.Uint())
	}
	d.lag = r.Int()
	length := func(n byte) uint64 {
		if n == nibble {
			return nibble + r.Uint()
		}
		return uint64(n)
	}
	for i := range textCount {
		if head&(1<<(outcomeBits+i)) != 0 {
			lengths := r.Byte()
			d.shared[i] = length(lengths >> 4)
			d.rest[i] = r.Next(length(lengths & nibble))
		}
	}
}

// apply undoes line.append. It reports false if the difference is corrupt.
func (d *difference) apply(next, l *line) bool {
	node := d.node
	if node < 0 {
		node = nodeOf(next.stamp)
	}
	l.outcome, l.at = d.outcome, next.at-d.earlier+d.lag
	l.stamp = (next.stamp>>timeShift-d.earlier)<<timeShift | node<<sequenceBits | d.sequence
	for i, shared := range d.shared {
		if shared > uint64(len(next.texts[i])) {
			return false
		}
		if l.texts[i] = d.rest[i]; shared > 0 {
			l.texts[i] = slices.Concat(next.texts[i][:shared], d.rest[i])
		}
	}
	return int(d.outcome) < len(outcomes)
}
