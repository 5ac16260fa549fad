package ownmsg

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/internal/format/wire"
)

// Mark says which of a writer's calls the store must still have, because acks or emits rest on
// them. Each replaces the writer's earlier ones.
type Mark struct {
	StoreID, Writer uint64
	// Note is as of the writer's latest call.
	Note Note
	// Fired is the latest time up to which timers have been fired, by any writer.
	Fired  time.Time
	Counts []MarkedCount
	// Changed is the HashKey of each entity that the writer has changed since it last sent a mark.
	// It is news for those who wait, and nothing rests on it.
	Changed []uint32
}

// HashKey is 32-bit FNV-1a.
func HashKey(key string) uint32 {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key))
	return hash.Sum32()
}

// MarkedCount is what one shard of the store must have, at least, of one of the writer's counters.
type MarkedCount struct {
	Index uint16
	Shard uint8
	Value uint64
	At    time.Time // of that call, by the store's clock
}

// Note is what a writer knew to be committed when it made a call. The store keeps it with the
// call's count, and so tells after a rollback where its memory ends.
type Note struct {
	Source, Inbox Floor
	// Journal is when the journal's stream was created, in Unix milliseconds, or zero without one.
	// Journalled is a sequence that it had reached.
	Journal, Journalled uint64
}

// Floor is the messages of a stream up to a sequence, which were stored no later than Stored.
type Floor struct {
	Sequence uint64
	Stored   time.Time
}

// Mark is the subject of a writer's marks.
func (n Names) Mark(writer uint64) string { return n.subject("mark." + strconv.FormatUint(writer, 36)) }

// Marks is the filter that matches all marks.
func (n Names) Marks() string { return n.subject("mark.*") }

// Append encodes the note, in at most 60 bytes.
func (n Note) Append(b []byte) []byte {
	for _, floor := range [...]Floor{n.Source, n.Inbox} {
		// Rounded up, so that the last message stays within it.
		b = wire.AppendTime(binary.AppendUvarint(b, floor.Sequence), roundUp(floor.Stored))
	}
	return binary.AppendUvarint(binary.AppendUvarint(b, n.Journal), n.Journalled)
}

func roundUp(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(time.Millisecond - 1)
}

func readNote(r *wire.Reader) Note {
	return Note{Source: Floor{r.Uint(), r.Time()}, Inbox: Floor{r.Uint(), r.Time()}, Journal: r.Uint(), Journalled: r.Uint()}
}

// DecodeNote reads a note. One that cannot be read says nothing.
func DecodeNote(data []byte) Note {
	r := wire.NewReader(data)
	if note := readNote(&r); r.Err() == nil {
		return note
	}
	return Note{}
}

// Append encodes the mark.
func (m *Mark) Append(b []byte) []byte {
	b = m.Note.Append(wire.AppendID(wire.AppendID(b, int64(m.StoreID)), int64(m.Writer)))
	b = wire.AppendCount(wire.AppendTime(b, m.Fired), len(m.Counts))
	for _, c := range m.Counts {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(c.Index)), uint64(c.Shard))
		b = wire.AppendTime(binary.AppendUvarint(b, c.Value), c.At)
	}
	if len(m.Changed) > 0 {
		b = wire.AppendCount(b, 4*len(m.Changed))
	}
	for _, hash := range m.Changed {
		b = binary.BigEndian.AppendUint32(b, hash)
	}
	return b
}

// DecodeMark reads a mark.
func DecodeMark(data []byte) (Mark, error) {
	r := wire.NewReader(data)
	m := Mark{StoreID: uint64(r.ID()), Writer: uint64(r.ID()), Note: readNote(&r), Fired: r.Time()}
	for range r.Count() {
		m.Counts = append(m.Counts, MarkedCount{Index: uint16(r.Uint()), Shard: uint8(r.Uint()), Value: r.Uint(), At: r.Time()})
	}
	if r.More() {
		for hashes := r.Bytes(); len(hashes) >= 4; hashes = hashes[4:] {
			m.Changed = append(m.Changed, binary.BigEndian.Uint32(hashes))
		}
	}
	if err := r.Err(); err != nil {
		return Mark{}, fmt.Errorf("read a mark: %w", err)
	}
	return m, nil
}
