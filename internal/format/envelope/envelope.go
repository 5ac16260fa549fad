// Package envelope is the format of an entity's body: what onceflow keeps about
// a key, around the bytes of the user's codec.
package envelope

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/format/wire"
	"github.com/onceflow/onceflow/internal/format/words"
)

// OwnPrefix begins the names of the timers that no handler can set.
const OwnPrefix = "onceflow."

const (
	// EmitTimer holds a delayed emit, as an outbox entry, in an entity that is made for it.
	EmitTimer = OwnPrefix + "emit"
	// RepairTimer is never set. A state machine is given a repair under this name.
	RepairTimer = OwnPrefix + "repair"
)

// IsMachineTimer reports whether a timer is one that a state machine has set for its own needs.
func IsMachineTimer(name string) bool { return strings.HasPrefix(name, OwnPrefix) && name != EmitTimer }

// format2 is above every Config.Version, so a worker of format 1 leaves the entity to newer code.
const format2 = 1 << 31

// Schema returns what to store as an entity's schema, given the Config.Version that writes it.
func Schema(version uint32) uint32 { return version | format2 }

// VersionOf undoes Schema.
func VersionOf(schema uint32) uint32 { return schema &^ format2 }

// Envelope is a decoded body. Copies share their slices, so nothing changes one
// in place: a copy is a snapshot.
type Envelope struct {
	Timers  []Timer
	Expires time.Time // as the handler asked; zero for never
	Blocked int64     // the dead letter that blocks an ordered key, or zero
	Machine []byte    // a machine.Ledger, or empty
	Data    []byte    // in the user's codec

	OldFacts   []byte // that the ledger has set aside
	Upgrades   int    // how many of Config.Upgrades the data has had
	Attributes Attributes
}

// Timer maps a timer's name to the one firing that still counts.
type Timer struct {
	Name string
	ID   int64
	Due  time.Time
	Data string // for its handler; may be empty
}

// Timer returns the named timer, or the zero Timer.
func (e *Envelope) Timer(name string) Timer {
	for _, t := range e.Timers {
		if t.Name == name {
			return t
		}
	}
	return Timer{}
}

// SetTimer adds a timer in place of any of the same name.
func (e *Envelope) SetTimer(t Timer) {
	e.CancelTimer(t.Name)
	e.Timers = append(slices.Clip(e.Timers), t)
}

// CancelTimer removes the named timer, if it is set.
func (e *Envelope) CancelTimer(name string) {
	if i := slices.IndexFunc(e.Timers, func(t Timer) bool { return t.Name == name }); i >= 0 {
		e.Timers = slices.Concat(e.Timers[:i], e.Timers[i+1:])
	}
}

// Equal reports whether two envelopes would encode alike.
func (e *Envelope) Equal(other *Envelope) bool {
	return string(e.Machine) == string(other.Machine) && string(e.Data) == string(other.Data) && e.Upgrades == other.Upgrades &&
		e.Attributes == other.Attributes && string(e.OldFacts) == string(other.OldFacts) &&
		e.Blocked == other.Blocked && e.Expires.Equal(other.Expires) && slices.Equal(e.Timers, other.Timers)
}

// Size is an upper bound of the encoded length.
func (e *Envelope) Size() int { return len(e.OldFacts) + e.restSize() }

func (e *Envelope) restSize() int {
	size := 4*binary.MaxVarintLen64 + len(e.Machine) + len(e.Data) + e.Attributes.size()
	for _, t := range e.Timers {
		size += 3*binary.MaxVarintLen64 + len(t.Name) + len(t.Data)
	}
	return size
}

// A body's first byte says which parts it has.
const (
	hasTimers = 1 << iota
	hasExpiry
	hasBlock
	hasUpgrades
	hasAttributes
	hasOldFacts

	marker = 0x80
	// bias is added to the length that follows. A body of format 1 begins with its number of timers,
	// which is at most 1,000. So if its first byte has the marker, its second is below bias.
	bias = 8
)

// Encode returns the body to store. Old facts come first, so that they keep their place in it.
func (e *Envelope) Encode() []byte {
	if e.Erased() {
		return encodeTombstone(e.Timers[0].Due)
	}
	b := wire.AppendCount(append(make([]byte, 0, e.restSize()), marker), bias+len(e.Machine))
	if len(e.OldFacts) == 0 {
		return e.appendRest(b)
	}
	b[0] |= hasOldFacts
	b = wire.AppendCount(b, len(e.OldFacts))
	head := len(b)
	b = e.appendRest(b)
	return bytes.Join([][]byte{b[:head], e.OldFacts, b[head:]}, nil)
}

// appendRest also completes the first byte.
func (e *Envelope) appendRest(b []byte) []byte {
	b = append(b, e.Machine...)
	if len(e.Timers) > 0 {
		b[0] |= hasTimers
		b = wire.AppendCount(b, len(e.Timers))
	}
	for _, t := range e.Timers {
		b = wire.AppendText(wire.AppendTime(wire.AppendID(words.AppendField(b, t.Name), t.ID), t.Due), t.Data)
	}
	if !e.Expires.IsZero() {
		b[0] |= hasExpiry
		b = wire.AppendTime(b, e.Expires)
	}
	if e.Blocked != 0 {
		b[0] |= hasBlock
		b = wire.AppendID(b, e.Blocked)
	}
	if e.Upgrades > 0 {
		b[0] |= hasUpgrades
		b = wire.AppendCount(b, e.Upgrades)
	}
	if e.Attributes != "" {
		b[0] |= hasAttributes
		b = e.Attributes.append(b, e.Data)
	}
	return append(b, e.Data...)
}

// Decode reads a body of either format. An empty one is the zero Envelope.
func Decode(body []byte) (e Envelope, err error) {
	r := wire.NewReader(body)
	switch {
	case len(body) == 0:
	case len(body) == 1 || body[0] < marker || body[1] < bias:
		e.readFormat1(&r)
	default:
		e.read(&r)
	}
	if err := r.Err(); err != nil {
		return Envelope{}, fmt.Errorf("read entity: %w", err)
	}
	return e, nil
}

func (e *Envelope) read(r *wire.Reader) {
	parts := r.Byte()
	if parts >= marker|hasOldFacts<<1 {
		r.Fail()
	}
	ledgerSize := r.Uint() - bias
	if parts&hasOldFacts != 0 {
		e.OldFacts = r.Bytes()
	}
	e.Machine = r.Next(ledgerSize)
	if parts&hasTimers != 0 {
		for range r.Count() {
			e.Timers = append(e.Timers, Timer{Name: words.Field(r), ID: r.ID(), Due: r.Time(), Data: r.Text()})
		}
	}
	if parts&hasExpiry != 0 {
		e.Expires = r.Time()
	}
	if parts&hasBlock != 0 {
		e.Blocked = r.ID()
	}
	if parts&hasUpgrades != 0 {
		e.Upgrades = int(r.Uint() & math.MaxInt32)
	}
	if parts&hasAttributes != 0 {
		e.Attributes, e.Data = readAttributes(r)
	} else {
		e.Data = r.Rest()
	}
}

func (e *Envelope) readFormat1(r *wire.Reader) {
	for range r.Count() {
		e.Timers = append(e.Timers, Timer{Name: r.Text(), ID: r.ID(), Due: r.Time()})
	}
	e.Expires, e.Blocked, e.Machine, e.Data = r.Time(), int64(r.Uint()), r.Bytes(), r.Rest()
}
