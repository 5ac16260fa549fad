package machine

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/internal/format/wire"
)

// FactID stands for an event's name and fact within one entity.
type FactID [12]byte

// A fact is stored as its FactID and 32 bits of its fingerprint.
const factSize = len(FactID{}) + 4

// NewFactID derives a FactID. Stored ledgers depend on it: it must not change.
func NewFactID(event, fact string) FactID {
	sum := sha256.Sum256(append(wire.AppendText(make([]byte, 0, 128), event), fact...))
	return FactID(sum[:])
}

// shorten leaves zero, which is no fingerprint, and makes nothing else zero.
func shorten(fingerprint uint64) uint32 {
	return max(uint32(fingerprint>>32), uint32(min(fingerprint, 1)))
}

// Facts is how many facts the ledger remembers.
func (l *Ledger) Facts() int { return (len(l.oldFacts) + len(l.facts) + len(l.newFacts)) / factSize }

// setAsideAt is the size at which facts are set aside.
const setAsideAt = 64 * factSize

// UseOldFacts gives a ledger that has been decoded what SetFactsAside last returned. Those facts are
// stored beside it, so that an event need not copy them.
func (l *Ledger) UseOldFacts(facts []byte) error {
	if len(facts)%factSize != 0 {
		return fmt.Errorf("read the state machine's facts: %w", wire.ErrCorrupt)
	}
	l.oldFacts = facts
	return nil
}

// SetFactsAside returns the old facts, after adding the others if they are many. Call it before Encode.
func (l *Ledger) SetFactsAside() []byte {
	if len(l.facts)+len(l.newFacts) >= setAsideAt {
		l.oldFacts, l.facts, l.newFacts = slices.Concat(l.oldFacts, l.facts, l.newFacts), nil, nil
	}
	return l.oldFacts
}

// Recall reports whether a fact is remembered, and whether that was with another fingerprint. A
// fingerprint of zero differs from none.
func (l *Ledger) Recall(id FactID, fingerprint uint64) (known, differs bool) {
	for _, facts := range [...][]byte{l.oldFacts, l.facts, l.newFacts} {
		if i := find(facts, id); i >= 0 {
			was := binary.BigEndian.Uint32(facts[i+len(id):])
			return true, was != 0 && fingerprint != 0 && was != shorten(fingerprint)
		}
	}
	return false, false
}

// Remember adds a fact that Recall does not know.
func (l *Ledger) Remember(id FactID, fingerprint uint64) {
	l.newFacts = binary.BigEndian.AppendUint32(append(slices.Grow(l.newFacts, factSize), id[:]...), shorten(fingerprint))
}

// Forget removes a fact.
func (l *Ledger) Forget(id FactID) {
	for _, facts := range [...]*[]byte{&l.oldFacts, &l.facts, &l.newFacts} {
		if i := find(*facts, id); i >= 0 {
			*facts = slices.Concat((*facts)[:i], (*facts)[i+factSize:])
		}
	}
}

func find(facts []byte, id FactID) int {
	head := binary.LittleEndian.Uint64(id[:])
	for i := 0; i < len(facts); i += factSize {
		if binary.LittleEndian.Uint64(facts[i:]) == head && FactID(facts[i:]) == id {
			return i
		}
	}
	return -1
}
