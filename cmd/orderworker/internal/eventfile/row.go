package eventfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

const digits = "0123456789"

var currencyCode = regexp.MustCompile(`^[A-Za-z0-9]+$`)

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
	{regexp.MustCompile(`^(?:(?i:null|none|nan|#?n/a)|\\N|#[A-Z/0]+[!?]|###+)$`), "stands for a missing value"},
	{regexp.MustCompile(`\n`), "has a line break, as when a quote is not closed"},
	{regexp.MustCompile(`\x{fffd}`), "has a character that was lost when the file was converted; export it again as UTF-8"},
}

// event returns a row as JSON. A row may lack its last cells. As in JSON, only the fields of its type count.
func (c columns) event(cells []string) ([]byte, error) {
	var fields []order.Field // none for an unknown type, which ParseEvent then names
	if i := c.index("type"); i < len(cells) {
		fields = fieldsOf[cells[i]]
	}
	object := []byte{'{'}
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
	case f.Name == "currency" && !currencyCode.MatchString(cell): // or a payment in EUR would be requested back
		return "is not a code such as EUR"
	}
	for _, d := range damage {
		if d.pattern.MatchString(cell) {
			return d.cause
		}
	}
	return ""
}

// splitAmount names the likeliest cause of a row that is too wide: 49,99 without quotes.
func (c columns) splitAmount(cells []string) error {
	i := c.index("amount")
	if i < 0 || len(cells) <= len(c) || !isDigits(cells[i]) || !isDigits(cells[i+1]) || len(cells[i+1]) > 3 {
		return nil
	}
	return fmt.Errorf("it has more cells than the header, as if its amount were %s,%s, which is ambiguous: "+
		"write whole minor units in digits alone, such as 4999 for 49.99", terminal.Excerpt([]byte(cells[i])), cells[i+1])
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, digits) == "" }
