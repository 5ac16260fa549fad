package eventfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

// readCSV yields the bad rows or, if there are none, the events. One amount in the wrong unit puts
// all the others in doubt, so the events wait in a temporary file until the last row is checked.
func readCSV(text io.Reader, h header, yield func(Record, error) bool) error {
	spool, err := os.CreateTemp("", "orderworker-send-")
	if err != nil {
		return fmt.Errorf("make a temporary file for the events: %w", err)
	}
	defer os.Remove(spool.Name())
	defer spool.Close()
	_ = os.Remove(spool.Name()) // at once where that is possible, so that no kill leaves it behind

	buffer := bufio.NewWriter(spool)
	encoder, refused := gob.NewEncoder(buffer), false
	err = readTable(bufio.NewReader(&lineEnds{in: text}), h, func(r Record) error {
		switch refused = refused || r.Err != nil; {
		case !refused:
			return encoder.Encode(r)
		case r.Err != nil && !yield(r, nil):
			return errStopped
		}
		return nil
	})
	switch {
	case errors.Is(err, errStopped):
		return nil
	case err != nil:
		return err
	case refused:
		return ErrRefused
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	for decoder := gob.NewDecoder(spool); ; {
		var r Record
		if err := decoder.Decode(&r); err != nil || !yield(r, nil) {
			return unlessEOF(err)
		}
	}
}

var errStopped = errors.New("no more records are wanted")

// readTable visits a record for each row that is not blank, a title or a header.
func readTable(text *bufio.Reader, h header, visit func(Record) error) error {
	if err := skipTitle(text, h, visit); err != nil {
		return err
	}
	var (
		read    bytes.Buffer // what the reader has taken and not yet returned
		reader  = newCSVReader(io.TeeReader(text, &read), h.delimiter)
		t       = table{delimiter: h.delimiter}
		wrapped int // the line breaks within cells so far
	)
	at := func(line int) Record { return Record{Line: h.line - 1 + line, Row: h.line - 1 + line - wrapped} }
	for {
		start := reader.InputOffset()
		cells, err := reader.Read()
		raw := read.Next(int(reader.InputOffset() - start))
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			r := at(syntax.StartLine)
			r.Err = fmt.Errorf(`%w; a cell with a " must be in quotes, with that " doubled`, syntax.Err)
			wrapped, err = wrapped+syntax.Line-syntax.StartLine, visit(r)
		} else if err == nil {
			line, _ := reader.FieldPos(0)
			r := at(line)
			for i, cell := range cells {
				wrapped, cells[i] = wrapped+strings.Count(cell, "\n"), strings.TrimFunc(cell, isPadding)
			}
			err = t.add(r, cells, raw, visit)
		}
		if err != nil {
			return unlessEOF(err)
		}
	}
}

// skipTitle refuses an event above the header, where sorting a sheet can put one.
func skipTitle(text *bufio.Reader, h header, visit func(Record) error) error {
	for n := 1; n < h.line; n++ {
		line, err := text.ReadString('\n')
		cells, _ := newCSVReader(strings.NewReader(line), h.delimiter).Read()
		isEvent := len(cells) >= len(required) && slices.ContainsFunc(cells, func(cell string) bool { return fieldsOf[strings.TrimSpace(cell)] != nil })
		if err == nil && isEvent {
			err = visit(Record{Line: n, Row: n, Err: fmt.Errorf("it is an event above the header, which is on line %d; move the header up", h.line)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// table is the rows under one header.
type table struct {
	delimiter rune
	columns   columns
	header    Record
	names     []string // of the columns, as they are written
	missing   []string // the columns whose lack has been reported
	spill     spill
	// A delimiter in a cell without quotes shifts the cells after it, and may push out only an empty one.
	// So a row may be wider than the header only if every row is as wide, as when each ends in a delimiter.
	first Record
	width int // of the first row; zero once that has been reported
	rows  int
}

func (t *table) add(r Record, cells []string, raw []byte, visit func(Record) error) error {
	filled := func(cell string) bool { return cell != "" }
	if !slices.ContainsFunc(cells, filled) {
		return nil
	}
	if c := columnsOf(cells); len(c.lacks()) == 0 { // files that were joined have one each
		*t = table{delimiter: t.delimiter, columns: c, header: r, names: cells}
		return nil
	}
	if lacks, err := t.lacksColumn(cells, visit); lacks {
		return err
	}
	if t.rows++; t.rows == 1 {
		t.first, t.width = r, len(cells)
	}
	if n := len(t.columns); t.width > n && len(cells) <= n {
		t.first.Err, t.width = t.tooWide(t.width), 0
		if err := visit(t.first); err != nil {
			return err
		}
	}
	if n := len(t.columns); len(cells) > n && (len(cells) != t.width || slices.ContainsFunc(cells[n:], filled)) {
		r.Err = t.tooWide(len(cells))
	} else {
		r.Data, r.Err = t.columns.event(cells)
	}
	if split := t.columns.splitAmount(cells); split != nil && t.delimiter == ',' {
		r.Err = split
	}
	if t.rows == 1 && r.Err != nil {
		t.width = 0
	}
	if r.Err == nil && t.delimiter == ',' {
		for _, ambiguous := range t.spill.add(t, r, cells, raw) {
			if err := visit(ambiguous); err != nil {
				return err
			}
		}
	}
	return visit(r)
}

// lacksColumn reports whether a row's type needs a column that the header lacks. That is
// the header's fault, and is told once.
func (t *table) lacksColumn(cells []string, visit func(Record) error) (bool, error) {
	kind := t.columns.cell(cells, "type")
	i := slices.IndexFunc(fieldsOf[kind], func(f order.Field) bool { return t.columns.index(f.Name) < 0 })
	if i < 0 || slices.Contains(t.missing, fieldsOf[kind][i].Name) {
		return i >= 0, nil
	}
	r, f := t.header, fieldsOf[kind][i]
	t.missing = append(t.missing, f.Name)
	r.Err = fmt.Errorf("the header has no column %s, which %s needs", f.Name, kind)
	if like := slices.IndexFunc(t.names, func(name string) bool { return strings.Contains(fold(name), fold(f.Name)) }); like >= 0 {
		r.Err = fmt.Errorf("%w; if that is %.64q, rename it", r.Err, t.names[like])
		if f.Number {
			r.Err = fmt.Errorf("%w, and see that it holds minor units, such as 4999 for 49.99", r.Err)
		}
	}
	return true, visit(r)
}

func (t *table) tooWide(cells int) error {
	return fmt.Errorf("it has %d cells, and the header has %d; a cell that holds the delimiter must be in quotes", cells, len(t.columns))
}

// isPadding takes in the marks that cannot be seen, such as the byte order mark of a joined file.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

// lineEnds turns CRLF, and CR alone, into LF.
type lineEnds struct {
	in      io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.in.Read(p)
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !l.afterCR {
			kept = append(kept, c)
		}
		l.afterCR = c == '\r'
	}
	return len(kept), err
}
