// Package eventfile reads a file of order events, in JSON or CSV.
package eventfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/cli/input"
)

// Record is one event of a file, or what should have been one.
type Record struct {
	Data []byte // the event in JSON
	Err  error  // why it must not be sent

	Line, LastLine int
	Item           int // its place in a JSON array, from 1; otherwise 0
	Row            int // its row of CSV, as a spreadsheet numbers them; otherwise 0
}

// Place says where the record is, for a person.
func (r Record) Place() string {
	if r.Row == r.Line {
		return fmt.Sprintf("row %d", r.Row)
	}
	place := fmt.Sprintf("line %d", r.Line)
	if r.LastLine > r.Line {
		place += fmt.Sprintf(" (to %d)", r.LastLine)
	}
	if r.Item > 0 {
		place += fmt.Sprintf(", item %d", r.Item)
	}
	if r.Row > 0 {
		place += fmt.Sprintf(", row %d", r.Row)
	}
	return place
}

// ErrRefused ends the records of a CSV file that has a bad row. None of its events has been yielded.
var ErrRefused = errors.New("a CSV file is sent whole or not at all")

// headBytes is how far into a file its first event or its header row is looked for.
const headBytes = 64 << 10

var jsonStart = regexp.MustCompile(`(?:^|[\r\n])[ \t\x1e\x{feff}]*(?:\{|\[\s*[{\]])`)

// Read yields a file's records, and ends after an error. The file is CSV if a header row comes before
// any line of JSON. The events of JSON are yielded as they arrive, and those of CSV only once every row
// is known to be good. An event of more than limit bytes is a bad record.
func Read(file io.Reader, limit int) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var head bytes.Buffer
		text := input.NewReader(file) // which repeats an error, so the search may pass over one
		start := jsonStart.FindReaderIndex(bufio.NewReader(io.TeeReader(io.LimitReader(text, headBytes), &head)))
		before := head.Bytes()
		if start != nil {
			before = before[:start[0]]
		}
		header, noHeader := findHeader(before)
		whole := io.MultiReader(&head, text)

		var err error
		switch rest := bytes.TrimSpace(before); {
		case noHeader.Err == nil:
			err = readCSV(whole, header, yield)
		case start != nil, len(rest) == 0, rest[0] == '[':
			err = readJSON(whole, limit, yield)
		case yield(noHeader, nil):
			err = ErrRefused
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func readJSON(text io.Reader, limit int, yield func(Record, error) bool) error {
	for s := newSplitter(text, limit); ; {
		r, err := s.next()
		if err != nil {
			return unlessEOF(err)
		}
		if r.Err == nil {
			_, r.Err = order.ParseEvent(r.Data)
		}
		if !yield(r, nil) {
			return nil
		}
	}
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
