package envelope

import (
	"bytes"
	"time"

	"github.com/onceflow/onceflow/internal/format/wire"
)

// ErasedTimer is all that a tombstone holds. It is never set in the store, and its Due is when the
// key was erased.
const ErasedTimer = OwnPrefix + "erased"

// Tombstone returns what stands in for the entity of an erased key.
func Tombstone(at time.Time) Envelope { return Envelope{Timers: []Timer{{Name: ErasedTimer, Due: at}}} }

// Erased reports whether the envelope is a tombstone.
func (e *Envelope) Erased() bool { return len(e.Timers) == 1 && e.Timers[0].Name == ErasedTimer }

var tombstonePrefix = wire.AppendText(wire.AppendCount(nil, 1), ErasedTimer)

// encodeTombstone writes format 1, since a key can be erased while workers of that format run.
func encodeTombstone(at time.Time) []byte {
	b := wire.AppendTime(wire.AppendID(bytes.Clone(tombstonePrefix), 0), at)
	return append(b, 0, 0, 0) // no expiry, block or ledger
}

// IsTombstone is Erased for a body that has not been decoded.
func IsTombstone(body []byte) bool { return bytes.HasPrefix(body, tombstonePrefix) }

// ErasedAt returns when a body's key was erased, if it is a tombstone.
func ErasedAt(body []byte) (at time.Time, erased bool) {
	if !IsTombstone(body) {
		return at, false
	}
	e, _ := Decode(body)
	return e.Timer(ErasedTimer).Due.UTC(), true
}
