package eventfile

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"github.com/onceflow/onceflow/internal/cli/terminal"
)

// Between commas, an amount of 49,99 without quotes is two cells.

// splitAmount names the likeliest cause of a row that is too wide: 49,99 without quotes.
func (c columns) splitAmount(cells []string) error {
	i := c.index("amount")
	if i < 0 || len(cells) <= len(c) || !isDigits(cells[i]) || !isDigits(cells[i+1]) || len(cells[i+1]) > 3 {
		return nil
	}
	return fmt.Errorf("it has more cells than the header, as if its amount were %s,%s, which is ambiguous: "+
		"write whole minor units in digits alone, such as 4999 for 49.99", terminal.Excerpt([]byte(cells[i])), cells[i+1])
}

var (
	fraction = regexp.MustCompile(`^\d{1,3}(?:\s?(?:\p{Sc}|[A-Z]{3}))?$`)
	words    = regexp.MustCompile(`^\pL`)
	freeText = regexp.MustCompile(`^$|note|comment|remark|memo|description|message|reason|text|name`)
)

// spill finds the split amounts that make no row too wide, since the row leaves out its last
// cell. A small number after the amount may as well be a quantity, so it is refused only if its
// column is not one of numbers: by its name, or since another row has words there, or ends before it.
type spill struct {
	suspects   []Record
	notNumbers bool
}

// add takes a good row, with the text that it was read from, and returns the rows that are now known to be ambiguous.
func (s *spill) add(t *table, r Record, cells []string, raw []byte) (ambiguous []Record) {
	i, fields := t.columns.index("amount"), fieldsOf[t.columns.cell(cells, "type")]
	if i < 0 || i+1 == len(t.columns) || !slices.Contains(fields, t.columns[i]) {
		return nil
	}
	s.notNumbers = s.notNumbers || i+1 == len(cells) || words.MatchString(cells[i+1]) || freeText.MatchString(fold(t.names[i+1]))
	if i+1 < len(cells) && !slices.Contains(fields, t.columns[i+1]) && fraction.MatchString(cells[i+1]) && (s.notNumbers || len(s.suspects) < maxSuspects) {
		if whole := cells[i] + "," + cells[i+1]; bytes.Contains(raw, []byte(whole)) {
			r.Data, r.Err = nil, fmt.Errorf("its amount may be %s, which has spilled into column %.64q: write whole minor units in digits alone, "+
				"such as 4999 for 49.99; if the cells are right, put %s in quotes", terminal.Excerpt([]byte(whole)), t.names[i+1], cells[i+1])
			s.suspects = append(s.suspects, r)
		}
	}
	if s.notNumbers {
		ambiguous, s.suspects = s.suspects, nil
	}
	return ambiguous
}

// maxSuspects bounds the memory that a file with a quantity in each row takes. One is enough to refuse a file.
const maxSuspects = 100
