package eventfile

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

// read lists a file's events, its bad records and its error, a line each.
func read(file io.Reader) string {
	var out strings.Builder
	for r, err := range Read(file, 1000) {
		switch {
		case err != nil:
			fmt.Fprintln(&out, err)
		case r.Err != nil:
			fmt.Fprintf(&out, "%s: %v\n", r.Place(), r.Err)
		default:
			fmt.Fprintf(&out, "%s\n", r.Data)
		}
	}
	return out.String()
}

func TestUntidyFilesGiveTheEventsOfACleanOne(t *testing.T) {
	const (
		top   = "id,type,order_id,payment_id,amount,currency\n"
		first = "007,order.created,Ä 12e34,,4999,eur\n"
		rest  = "e2,payment.succeeded,Ä 12e34,218e-1,9223372036854775807,EUR\ne3,order.shipped,Ä 12e34,,,\n"
		clean = top + first + rest
		want  = `{"id":"007","type":"order.created","order_id":"Ä 12e34","amount":4999,"currency":"EUR"}
{"id":"e2","type":"payment.succeeded","order_id":"Ä 12e34","payment_id":"218e-1","amount":9223372036854775807,"currency":"EUR"}
{"id":"e3","type":"order.shipped","order_id":"Ä 12e34"}
`
	)
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(swap(",", "\t", "\n", "\r\n"))
	for name, file := range map[string]string{
		"clean":               clean,
		"semicolons":          "sep=;\n" + swap(",", ";"),
		"tabs":                swap(",", "\t"),
		"BOM and CRLF":        "\ufeff" + swap("\n", "\r\n"),
		"CR":                  swap("\n", "\r"),
		"UTF-16":              utf16,
		"no last line break":  strings.TrimSpace(clean),
		"blank rows":          "\n" + swap("\n", "\n\n,,,,,\n \n"),
		"a title":             "[Shop] \"Orders; by type, id\nType,order.created\n,,,\n" + clean,
		"other spellings":     "ID,Type,Order ID,paymentId,AMOUNT, currency\n" + first + rest,
		"padding":             swap(",", "\u00a0, "),
		"quotes":              `"` + strings.TrimSuffix(swap(",", `","`, "\n", "\"\n\""), `"`),
		"a short row":         swap(",,,\n", "\n"),
		"unused cells":        swap(",,,\n", ",NULL,N/A,EUR\n", ",4999", ",004999"),
		"trailing delimiters": top + strings.ReplaceAll(first+rest, "\n", ",\n"),
		"other columns":       "\"a\nnote\"," + strings.TrimSuffix(swap("\n", "\n\"\xe9, 1,5\n{\"\"a\"\"}\","), "\"\xe9, 1,5\n{\"\"a\"\"}\","),
		"joined files":        "\ufeffCurrency,amount,order_id,type,id\neur,4999,Ä 12e34,order.created,007\n\ufeff" + top + rest,
	} {
		if got := read(iotest.OneByteReader(strings.NewReader(file))); got != want {
			t.Errorf("%s: %q gives\n%s", name, file, got)
		}
	}
}

func TestEveryFieldOfEveryTypeIsAColumn(t *testing.T) {
	for eventType, fields := range order.Fields() {
		var names, cells []string
		for _, f := range fields {
			names, cells = append(names, f.Name), append(cells, "x"+f.Name)
			if f.Name == "type" {
				cells[len(cells)-1] = eventType
			} else if f.Name == "currency" {
				cells[len(cells)-1] = "EUR"
			} else if f.Number {
				cells[len(cells)-1] = "12"
			}
		}
		got := read(strings.NewReader(strings.Join(names, ",") + "\n" + strings.Join(cells, ",")))
		if _, err := order.ParseEvent([]byte(got)); err != nil {
			t.Errorf("%s gives %s", eventType, got)
		}
	}
}

func TestABadRowRefusesTheWholeFile(t *testing.T) {
	const top, good = "id,type,order_id,amount,currency,note\n", "e1,order.created,A,1,EUR,\n"
	third := func(row string) string { return top + good + row + "\n" + good }
	const last, row = "id,type,order_id,currency,amount,", "\ne,order.created,A,EUR,"
	for file, want := range map[string]string{
		last + "note" + row + "49,99":                                       "row 2: its amount may be 49,99",
		last + "Order Comments,tag" + row + "49,9 €,x":                      "row 2: its amount may be",
		last + "note" + row + "4,999":                                       "row 2: its amount may be 4,999",
		last + "Kunde" + row + "49,99" + row + "50":                         "row 2: its amount may be 49,99",
		last + "Kunde" + row + "50,Ute" + row + "49,99":                     "row 3: its amount may be 49,99",
		third(`e,order.created,A,1,EURO,`):                                  "row 3: currency EURO is not a code",
		third(`e,order.created,A,1,ERU,`):                                   "row 3: currency ERU is not a code",
		"id,type,order_id,currency,Amount (EUR)" + row + "1" + row + "2":    `row 1: the header has no column amount, which order.created needs; if that is "Amount (EUR)", rename it`,
		"id,type,order_id\ne,payment.failed,A":                              "row 1: the header has no column payment_id",
		third(`e,order.created,A,"49,99",EUR,`):                             "row 3: amount 49,99 is ambiguous",
		third(`e,order.created,A,49.00,EUR,`):                               "row 3: amount 49.00 is ambiguous",
		third(`e,order.created,A,4 999,EUR,`):                               "row 3: amount 4 999 is ambiguous",
		third(`e,order.shipped,A,49.99,EUR,`):                               "row 3: amount 49.99 is ambiguous",
		third(`e,order.created,A,1,€,`):                                     "row 3: currency € is not a code",
		third(`e,order.created,A,-1,EUR,`):                                  "row 3: amount -1 is negative",
		third(`e,order.created,A,49,99,EUR,`):                               "row 3: it has more cells than the header, as if its amount were 49,99",
		third(`e,order.created,A,49,99,EUR`):                                "row 3: currency 99 is a number",
		top + "e,order.created,A,49,99,EUR,\n":                              "row 2: it has more cells than the header, as if its amount were 49,99",
		third(`e,order.shipped,Doe, J,,,`):                                  "row 3: it has 7 cells, and the header has 6",
		top + "e,order.shipped,Doe, J,,,\n" + good:                          "row 2: it has 7 cells",
		top + "e,order.shipped,A,,,,more\n":                                 "row 2: it has 7 cells",
		third(`e,order.shipped,1.2E+17`):                                    "row 3: order_id 1.2E+17 is in scientific notation",
		third(`"1,2E+17",order.shipped,A`):                                  "row 3: id 1,2E+17 is in scientific notation",
		third(`e,order.shipped,1001.0`):                                     "row 3: order_id 1001.0 has been formatted as a number",
		third(`e,order.shipped,'007`):                                       "row 3: order_id '007 has a spreadsheet's mark",
		third(`e,order.shipped,#REF!`):                                      "row 3: order_id #REF! stands for a missing value",
		third(`e,order.shipped,#NV`):                                        "row 3: order_id #NV stands for a missing value",
		third(`e,order.shipped,#N/D`):                                       "row 3: order_id #N/D stands for a missing value",
		third(`e,order.shipped,#¿NOMBRE?`):                                  "stands for a missing value",
		third(`e,order.shipped,#ЗНАЧ!`):                                     "stands for a missing value",
		third(`e,order.shipped,Err:502`):                                    "row 3: order_id Err:502 stands for a missing value",
		third(`e,order.shipped,-`):                                          "row 3: order_id - stands for a missing value",
		third("e,order.shipped,\xc4"):                                       `row 3: order_id "\xc4" is not valid UTF-8`,
		third("e,order.shipped,\ufffd"):                                     "was lost when the file was converted",
		third("e,order.shipped,\"A\nf,b,C\""):                               `row 3: order_id "A\nf,b,C" has a line break`,
		third(`e,order.shipped,A,,,"open`):                                  `row 3: extraneous or missing "`,
		third(`e,order.shipped,A,,,12" pipe`):                               `row 3: bare "`,
		third(`e,order.created,A,,EUR`):                                     "row 3: field amount is missing",
		third(`e,order.ship,A`):                                             "row 3: field type is unknown",
		third(`Total`):                                                      "row 3: field type is missing",
		"id,type,order_id,ID\na,order.shipped,A,b\n":                        "row 2: field id is given twice",
		good + top + good:                                                   "row 1: it is an event above the header",
		"Orders\nid,type,order\n" + good:                                    "row 2: the header has no column order_id",
		good:                                                                "line 1: the file is not valid JSON, and has no header row",
		"Orders\n\n" + third("e,order.shipped,A,,,\"two\nlines\"\n\ne,x,A"): "line 8, row 7: field type is unknown",
	} {
		got := strings.Split(read(strings.NewReader(file)), "\n")
		if len(got) != 3 || !strings.Contains(got[0], want) || got[1] != ErrRefused.Error() {
			t.Errorf("%q\n got %q\nwant %s", file, got, want)
		}
	}
}

func TestHonestRowsAreNotRefused(t *testing.T) {
	const top, row = "id,type,order_id,currency,amount,", "\ne,order.created,A,EUR,"
	for _, file := range []string{
		top + "quantity" + row + "49,99" + row + "49,1" + row + "49,1.5" + row + "49,\ne,order.shipped,A",
		top + "quantity,note" + row + "49,12" + row + "49,2,gift",
		top + "note" + row + `49,"99"` + row + `"49",99` + row + "49, 99" + row + "49,2026" + row + "49,2 boxes" + row + "49",
		strings.ReplaceAll(top+"note"+row+"49,99", ",", ";"),
		"id,type,currency,amount,order_id\ne,order.created,EUR,49,99\ne,order.created,EUR,49,A",
		"id,type,order_id,amount,currency\ne,order.created,A,49,zwg\ne,order.created,A,49,HRK\ne,order.created,A,49,VES",
	} {
		if got := read(strings.NewReader(file)); strings.Count(got, `"amount":49,`) != strings.Count(file, "order.created") {
			t.Errorf("%q gives\n%s", file, got)
		}
	}
}

func TestJSONIsNotTakenForCSV(t *testing.T) {
	const event = `{"id":1,"type":"order.shipped","order_id":1}`
	for file, want := range map[string]string{
		"":                                "",
		"[\n]":                            "",
		"[7]":                             "line 1, item 1: the event is not a JSON object: 7\n",
		"7\n" + event:                     "line 1: the event is not a JSON object: 7\n" + event + "\n",
		event + "\n\"id\"\n":              event + "\nline 2: the event is not a JSON object: \"id\"\n",
		strings.Repeat("\n", 1e5) + event: event + "\n",
	} {
		if got := read(strings.NewReader(file)); got != want {
			t.Errorf("%.50q gives %q", file, got)
		}
	}
}

func TestNoEventOfATableThatCannotBeReadToItsEndIsYielded(t *testing.T) {
	broken := errors.New("the disk is gone")
	file := io.MultiReader(strings.NewReader("id,type,order_id\n1,order.shipped,1\n"), iotest.ErrReader(broken))
	if got := read(file); got != broken.Error()+"\n" {
		t.Errorf("got %q", got)
	}
}
