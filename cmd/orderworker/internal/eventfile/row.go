package eventfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/currency"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

const digits = "0123456789"

// isCurrency knows the codes of ISO 4217, past and present. The list has those that are newer than the library's.
func isCurrency(code string) bool {
	_, err := currency.ParseISO(code)
	return err == nil || slices.Contains([]string{"MRU", "SLE", "UYW", "VED", "VES", "XAD", "XCG", "ZWG"}, strings.ToUpper(code))
}

// damage is what spreadsheets and exporters make of text. Any of it would be a valid identifier,
// though not the one that was meant.
var damage = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{
		regexp.MustCompile(`^[+-]?\d+(?:[Ee]\+\d+|[.,]\d+[Ee][+-]?\d+)$`),
		"is in scientific notation, as a spreadsheet writes a long number when it has lost its digits; export the column as text",
	},
	{regexp.MustCompile(`^(?:\d+[.,]0+|\d{1,3}(?:[.,]\d{3})+)$`), "has been formatted as a number; export the column as text"},
	{regexp.MustCompile(`^(?:="|'\d+$)`), "has a spreadsheet's mark for text, which may or may not be part of it; remove the mark"},
	{regexp.MustCompile(`^(?:(?i:null|none|nan|#?n/a)|\\N|\p{Pd})$`), "stands for a missing value"},
	// A spreadsheet's errors are in its user's language.
	{regexp.MustCompile(`^(?:#[¡¿]?[\p{Lu}/0]+[!?]|#\p{Lu}/\p{Lu}|#NV|Err:\d{3}|###+)$`), "stands for a missing value"},
	{regexp.MustCompile(`\n`), "has a line break, as when a quote is not closed"},
	{regexp.MustCompile(`\x{fffd}`), "has a character that was lost when the file was converted; export it again as UTF-8"},
}

// event returns a row as JSON. A row may lack its last cells. As in JSON, only the fields of its type count.
func (c columns) event(cells []string) ([]byte, error) {
	fields, object := fieldsOf[c.cell(cells, "type")], []byte{'{'} // no fields for an unknown type, which ParseEvent then names
	for i, cell := range cells[:min(len(cells), len(c))] {
		f := c[i]
		// An amount such as 49,99 on any row shows that the column may be in major units.
		if cell == "" || !slices.Contains(fields, f) && !slices.Contains(required, f.Name) && (!f.Number || !strings.ContainsAny(cell, digits)) {
			continue
		}
		if cause := doubt(f, cell); cause != "" {
			return nil, fmt.Errorf("%s %s %s", f.Name, terminal.Excerpt([]byte(cell)), cause)
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		if object = append(object, `"`+f.Name+`":`...); f.Number {
			object = append(object, cmp.Or(strings.TrimLeft(cell, "0"), "0")...)
		} else {
			object, _ = jsontext.AppendQuote(object, cell) // it is UTF-8
		}
	}
	e, err := order.ParseEvent(append(object, '}'))
	if err != nil {
		return nil, err
	}
	return e.AppendJSON(object[:0]), nil
}

// doubt says why a cell cannot be taken as it is, or is empty.
func doubt(f order.Field, cell string) string {
	switch {
	case f.Number && isDigits(cell):
		return ""
	case f.Number && cell[0] == '-' && isDigits(cell[1:]):
		return "is negative"
	case f.Number:
		return "is ambiguous: write whole minor units in digits alone, such as 4999 for 49.99"
	case !utf8.ValidString(cell):
		return "is not valid UTF-8; save the file as UTF-8"
	case f.Name == "currency" && isDigits(cell):
		return "is a number, as when an amount with a decimal comma has slipped into the next cell"
	case f.Name == "currency" && !isCurrency(cell): // or a payment in EUR would be requested back
		return "is not a code of ISO 4217, such as EUR"
	}
	for _, d := range damage {
		if d.pattern.MatchString(cell) {
			return d.cause
		}
	}
	return ""
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, digits) == "" }
