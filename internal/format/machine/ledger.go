// Package machine is what a state machine stores: its ledger in each entity, and
// its diagram. Both are apart from the user's codec, so that operators' tools
// can read them without the user's code.
package machine

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/message"
	"github.com/onceflow/onceflow/internal/format/wire"
	"github.com/onceflow/onceflow/internal/format/words"
)

// Ledger is a machine's part of an entity. Facts and history stay encoded, so
// that adding to them costs no decoding.
type Ledger struct {
	State  string
	Parked []Parked

	oldFacts []byte // see UseOldFacts
	facts    []byte // factSize bytes each
	newFacts []byte // remembered since Decode, kept apart so that facts need no copy
	history  history
	renames  Renames
}

// Parked is an early event, kept whole so that it can become a dead letter.
type Parked struct {
	Event, Fact string
	Deadline    time.Time
	// Meta has the message's ID, Stamp and the fields from Subject on.
	Meta message.Meta
	Data []byte
	// WasDead says that it has been a dead letter before.
	WasDead bool
}

// A ledger's first byte says which parts it has. One of format 1 begins with a length of at most 128.
const (
	format2   = 0xc0
	hasParked = 1 << 0
	hasAges   = 1 << 1 // Times has others than the newest record's
)

// Decode reads a ledger of either format, which then shares b's memory but never changes it. An
// empty b is the zero Ledger.
func Decode(b []byte) (l Ledger, err error) {
	r := wire.NewReader(b)
	switch {
	case len(b) == 0:
	case b[0] < format2:
		l.readFormat1(&r)
	default:
		l.read(&r)
	}
	if err := r.Err(); err != nil {
		return Ledger{}, fmt.Errorf("read the state machine's ledger: %w", err)
	}
	return l, nil
}

func (l *Ledger) read(r *wire.Reader) {
	parts := r.Byte()
	if parts&^(hasParked|hasAges) != format2 {
		r.Fail()
	}
	l.facts, l.State = r.Next(uint64(r.Count()*factSize)), words.Field(r)
	if parts&hasParked != 0 {
		for range r.Count() {
			p := readParked(r)
			p.WasDead = r.Byte() != 0
			l.Parked = append(l.Parked, p)
		}
	}
	l.history.read(r, parts&hasAges != 0)
}

func readParked(r *wire.Reader) Parked {
	return Parked{
		Event: r.Text(), Fact: r.Text(), Deadline: r.Time(),
		Meta: message.Meta{
			ID: r.Text(), Stamp: idgen.ID(r.ID()), Subject: r.Text(), Header: r.Header(),
			Stream: r.Text(), Sequence: r.Uint(), Stored: time.Unix(0, r.ID()),
		},
		Data: r.Bytes(),
	}
}

// Encode returns the ledger as it is stored, without its old facts.
func (l *Ledger) Encode() []byte {
	b := make([]byte, 1, 8+len(l.State)+len(l.facts)+len(l.newFacts)+l.history.size())
	b[0] = format2
	b = words.AppendField(append(append(wire.AppendCount(b, (len(l.facts)+len(l.newFacts))/factSize), l.facts...), l.newFacts...), l.State)
	if len(l.Parked) > 0 {
		b[0] |= hasParked
		b = wire.AppendCount(b, len(l.Parked))
	}
	for i := range l.Parked {
		b = l.Parked[i].append(b)
	}
	if l.history.hasAges() {
		b[0] |= hasAges
	}
	return l.history.append(b)
}

func (p *Parked) append(b []byte) []byte {
	m := &p.Meta
	b = wire.AppendTime(wire.AppendText(wire.AppendText(b, p.Event), p.Fact), p.Deadline)
	b = wire.AppendID(wire.AppendText(b, m.ID), int64(m.Stamp))
	b = wire.AppendHeader(wire.AppendText(b, m.Subject), m.Header)
	b = wire.AppendID(binary.AppendUvarint(wire.AppendText(b, m.Stream), m.Sequence), m.Stored.UnixNano())
	if b = wire.AppendText(b, p.Data); p.WasDead {
		return append(b, 1)
	}
	return append(b, 0)
}
