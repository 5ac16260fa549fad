// Package wire reads and writes the fields of onceflow's binary records.
// Integers are varints unless they are random or a Snowflake ID, which take
// eight bytes; text has its length in front.
package wire

import (
	"encoding/binary"
	"errors"
	"time"
)

// ErrCorrupt means that a record ended in the middle of a field.
var ErrCorrupt = errors.New("stored record is cut short or corrupt")

// AppendCount appends a length or another small number.
func AppendCount(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

// AppendID appends eight bytes.
func AppendID(b []byte, id int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(id)) }

// AppendText appends a length and that many bytes.
func AppendText[T ~string | ~[]byte](b []byte, text T) []byte {
	return append(AppendCount(b, len(text)), text...)
}

// AppendTime appends Unix milliseconds, with zero for the zero time.
func AppendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return append(b, 0)
	}
	return binary.AppendVarint(b, t.UnixMilli())
}

// AppendHeader appends a count of values, then a name and a value for each.
func AppendHeader(b []byte, header map[string][]string) []byte {
	n := 0
	for _, values := range header {
		n += len(values)
	}
	b = AppendCount(b, n)
	for name, values := range header {
		for _, value := range values {
			b = AppendText(AppendText(b, name), value)
		}
	}
	return b
}

// Reader takes fields off the front of a record. After a failure every field
// reads as zero, so callers check Err once, at the end.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads b. The slices that it returns share b's memory, and have no
// spare capacity, so appending to one copies it.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Err returns ErrCorrupt if a field was incomplete.
func (r *Reader) Err() error { return r.err }

// More reports whether anything is left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Rest returns everything that is left.
func (r *Reader) Rest() []byte { return r.take(len(r.rest)) }

// Uint reads a varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	r.skip(n)
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.rest)
	r.skip(n)
	return v
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Next(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// Next reads n bytes.
func (r *Reader) Next(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	return r.take(int(n))
}

// Count reads the number of items that follow, each at least one byte long.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// ID reads what AppendID wrote.
func (r *Reader) ID() int64 {
	if len(r.rest) < 8 {
		r.Fail()
		return 0
	}
	return int64(binary.BigEndian.Uint64(r.take(8)))
}

// Bytes reads what AppendText wrote.
func (r *Reader) Bytes() []byte { return r.take(r.Count()) }

// Text reads what AppendText wrote.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Time reads what AppendTime wrote.
func (r *Reader) Time() time.Time {
	ms := r.Int()
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// Header reads what AppendHeader wrote. An empty header is nil.
func (r *Reader) Header() map[string][]string {
	n := r.Count()
	if n == 0 {
		return nil
	}
	header := map[string][]string{}
	for range n {
		name := r.Text()
		header[name] = append(header[name], r.Text())
	}
	return header
}

func (r *Reader) take(n int) []byte {
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// skip passes over a varint whose length encoding/binary gave as n.
func (r *Reader) skip(n int) {
	if n <= 0 {
		r.Fail()
		return
	}
	r.rest = r.rest[n:]
}

// Fail gives up on a record that makes no sense.
func (r *Reader) Fail() { r.rest, r.err = nil, ErrCorrupt }
