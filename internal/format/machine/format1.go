package machine

import (
	"encoding/binary"
	"slices"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/wire"
)

// readFormat1 converts a ledger of the first release.
func (l *Ledger) readFormat1(r *wire.Reader) {
	const oldFactSize = len(FactID{}) + 8
	state, facts := r.Text(), r.Bytes()
	if len(facts)%oldFactSize != 0 {
		r.Fail()
		return
	}
	l.State, l.newFacts = state, make([]byte, 0, len(facts))
	for fact := range slices.Chunk(facts, oldFactSize) {
		l.Remember(FactID(fact), binary.BigEndian.Uint64(fact[len(FactID{}):]))
	}
	for range r.Count() {
		l.Parked = append(l.Parked, readParked(r))
	}
	for range r.Count() {
		in := wire.NewReader(r.Bytes())
		rec, outcome := Record{Time: in.Time(), Stamp: idgen.ID(in.ID())}, in.Uint()
		rec.From, rec.Event, rec.MessageID, rec.Note = in.Text(), in.Text(), in.Text(), in.Text()
		for in.More() {
			rec.Emitted = append(rec.Emitted, in.Text())
		}
		if in.Err() != nil || outcome >= uint64(len(outcomes)) {
			r.Fail()
			return
		}
		rec.Outcome = outcomes[outcome]
		l.Add(&rec)
	}
}
