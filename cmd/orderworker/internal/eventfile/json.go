package eventfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/onceflow/onceflow/internal/cli/input"
)

// splitter finds the records of JSON Lines, of JSON arrays, or of objects that take
// several lines each. Unlike a JSON decoder, it can go on after a broken one.
type splitter struct {
	in    *bufio.Reader
	limit int
	err   error // what ended the input

	line, column int  // of the next byte, from 1
	loose        bool // an object stood outside any array, so the file is no array
	array        int  // the line on which the open array began
	items        int
	doubted      int // bytes ahead in which a record has been found broken
}

// newSplitter takes any kind of line ending. Records above limit bytes are reported and passed over,
// without being kept in memory.
func newSplitter(text io.Reader, limit int) *splitter {
	return &splitter{in: bufio.NewReaderSize(text, 64<<10), limit: limit, line: 1, column: 1}
}

// next returns the next record, or io.EOF after the last. Whether it is valid JSON is for the caller
// to find out.
func (s *splitter) next() (Record, error) {
	for {
		switch c, ok := s.peek(); {
		case !ok && s.array > 0 && errors.Is(s.err, io.EOF):
			err := fmt.Errorf("the array that begins on line %d has no closing ]: the file may be cut short", s.array)
			s.array = 0
			return Record{Err: err, Line: s.line}, nil
		case !ok:
			return Record{}, s.err
		case isSpace(c), c == ',', c == '\x1e': // the last is the separator of RFC 7464
			s.take()
		case c == input.BOM[0] && s.skipMark(): // files that were joined have one each
		case c == '[' && s.array == 0 && !s.loose:
			s.array, s.items = s.line, 0
			s.take()
		case c == ']' && s.array > 0:
			s.array = 0
			s.take()
		default:
			record := s.record()
			if s.err != nil && !errors.Is(s.err, io.EOF) {
				return Record{}, s.err
			}
			return record, nil
		}
	}
}

// record reads until its brackets close. If they do not, it ends before the next
// line that looks like the start of another.
func (s *splitter) record() Record {
	r := Record{Line: s.line}
	if s.array > 0 {
		s.items++
		r.Item = s.items
	}
	var (
		first, _        = s.peek()
		indent          = s.column
		nest            nesting
		size, firstLine int
		previous        byte // the last that was not a space
		sound           bool // it is known to be valid JSON
	)
	s.loose = s.loose || s.array == 0 && first == '{'
	r.Data = make([]byte, 0, 256)
	for {
		c, ok := s.peek()
		if !ok {
			break
		}
		if size > 0 && nest.depth == 0 && (isLineEnd(c) || !nest.inString && s.separates(c, previous)) {
			break
		}
		// An object spread over lines with no indentation has braces at the margin too.
		flush := firstLine == 1 && nest.depth > 1 && (previous == '[' || previous == ',' || previous == ':')
		if c == '{' && s.line > r.LastLine && size > 0 && s.column <= indent && !flush && !sound {
			if sound = size <= s.limit && s.completes(r.Data); !sound {
				break
			}
		}
		if !isSpace(c) {
			previous, r.LastLine = c, s.line
			if s.line == r.Line {
				firstLine++
			}
		}
		if first == '{' || s.array > 0 {
			nest.step(c)
		}
		if size++; size <= s.limit {
			r.Data = append(r.Data, c)
		}
		s.take()
	}
	if r.Data = bytes.TrimRight(r.Data, " \t\r\n"); size > s.limit {
		r.Data, r.Err = nil, fmt.Errorf("the event is too large: it has %d bytes, and the server takes at most %d", size, s.limit)
	}
	return r
}

// completes reports whether what lies ahead, as far as the buffer reaches, makes valid
// JSON of a record's start. It looks at no stretch twice, so that a file full of broken
// records takes no longer than a sound one.
func (s *splitter) completes(start []byte) bool {
	if s.doubted > 0 {
		return false
	}
	ahead := &lookahead{in: s.in}
	decoder := jsontext.NewDecoder(io.MultiReader(bytes.NewReader(start), ahead), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	_, err := decoder.ReadValue()
	if err != nil {
		s.doubted = ahead.offset
	}
	return err == nil
}

// lookahead reads without consuming, a byte at a time, so that it waits for no more
// input than it needs.
type lookahead struct {
	in     *bufio.Reader
	offset int
}

func (l *lookahead) Read(p []byte) (int, error) {
	ahead, err := l.in.Peek(l.offset + 1)
	n := copy(p, ahead[min(l.offset, len(ahead)):])
	l.offset += n
	return n, err
}

// separates reports whether c, outside all brackets, begins something new. Anything
// else that follows on a record's line spoils the record.
func (s *splitter) separates(c, previous byte) bool {
	return s.array > 0 && (c == ',' || c == ']') || previous == '}' && (c == ',' || c == '{' || c == input.BOM[0])
}

// nesting follows brackets and strings.
type nesting struct {
	depth             int
	inString, escaped bool
}

func (n *nesting) step(c byte) {
	switch {
	case isLineEnd(c):
		n.inString, n.escaped = false, false // no JSON string spans lines
	case n.escaped:
		n.escaped = false
	case c == '"':
		n.inString = !n.inString
	case n.inString:
		n.escaped = c == '\\'
	case c == '{' || c == '[':
		n.depth++
	case (c == '}' || c == ']') && n.depth > 0:
		n.depth--
	}
}

func (s *splitter) peek() (byte, bool) {
	if s.err != nil {
		return 0, false
	}
	next, err := s.in.Peek(1)
	if s.err = err; err != nil {
		return 0, false
	}
	return next[0], true
}

// take passes over the byte that peek returned.
func (s *splitter) take() {
	c, _ := s.in.ReadByte()
	s.column, s.doubted = s.column+1, max(s.doubted-1, 0)
	if c == '\r' {
		if next, _ := s.peek(); next == '\n' {
			return
		}
	}
	if isLineEnd(c) {
		s.line, s.column = s.line+1, 1
	}
}

func (s *splitter) skipMark() bool {
	if next, _ := s.in.Peek(len(input.BOM)); string(next) != input.BOM {
		return false
	}
	_, err := s.in.Discard(len(input.BOM))
	return err == nil
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }
func isSpace(c byte) bool   { return c == ' ' || c == '\t' || isLineEnd(c) }
