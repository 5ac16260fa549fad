package eventfile

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

// maxTitleLines is how many lines that are not blank may stand above the header.
const maxTitleLines = 100

var (
	delimiters = []rune{',', ';', '\t', '|'}
	required   = []string{"id", "type", "order_id"}

	fieldsOf = order.Fields() // by type
	// named has every field under its folded name.
	named = func() map[string]order.Field {
		all := map[string]order.Field{}
		for _, fields := range fieldsOf {
			for _, f := range fields {
				all[fold(f.Name)] = f
			}
		}
		return all
	}()
)

// fold makes one name of order_id, "Order ID" and orderId.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if isPadding(r) || r == '_' || r == '-' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// columns is the field of each column. That of an unknown name is zero.
type columns []order.Field

func columnsOf(cells []string) columns {
	c := make(columns, len(cells))
	for i, cell := range cells {
		c[i] = named[fold(cell)]
	}
	return c
}

func (c columns) index(name string) int {
	return slices.IndexFunc(c, func(f order.Field) bool { return f.Name == name })
}

// cell returns a row's cell for a field, or nothing.
func (c columns) cell(cells []string, name string) string {
	if i := c.index(name); i >= 0 && i < len(cells) {
		return cells[i]
	}
	return ""
}

// lacks returns what keeps the columns from being a header.
func (c columns) lacks() []string {
	return slices.DeleteFunc(slices.Clone(required), func(name string) bool { return c.index(name) >= 0 })
}

// header is where a file's table begins.
type header struct {
	line      int
	delimiter rune
}

// findHeader returns the first row that has the required names under some delimiter. If there is
// none, the record's Err says so, of the line that comes nearest.
func findHeader(head []byte) (header, Record) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(head))
	none := Record{Line: 1, Data: head, Err: errors.New("the file is not valid JSON, and has no header row of CSV with the columns id, type and order_id; " +
		"save a workbook as CSV")}
	fewest, line, offset, tried := len(required), 0, 0, 0
	for row := range strings.Lines(text) {
		rest := text[offset:]
		if line, offset = line+1, offset+len(row); strings.TrimFunc(row, isPadding) == "" {
			continue
		}
		if tried++; tried > maxTitleLines+1 {
			break
		}
		for _, delimiter := range delimiters {
			cells, _ := newCSVReader(strings.NewReader(rest), delimiter).Read() // a title need not be CSV
			switch lacks := columnsOf(cells).lacks(); {
			case len(lacks) == 0:
				return header{line, delimiter}, Record{}
			case len(lacks) < fewest:
				fewest = len(lacks)
				none = Record{Line: line, Row: line, Err: fmt.Errorf("the header has no column %s; every event needs id, type and order_id", strings.Join(lacks, " or "))}
			}
		}
	}
	return header{}, none
}

func newCSVReader(text io.Reader, delimiter rune) *csv.Reader {
	r := csv.NewReader(text)
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	return r
}
