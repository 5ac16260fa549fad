package eventfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/onceflow/onceflow/internal/cli/input"
)

// split lists the records: where each is, and its text without spaces, or "bad".
func split(t *testing.T, r io.Reader) string {
	t.Helper()
	var list []string
	for s := newSplitter(input.NewReader(r), 100); ; {
		record, err := s.next()
		if errors.Is(err, io.EOF) {
			return strings.Join(list, "; ")
		} else if err != nil {
			t.Fatal(err)
		}
		text := strings.Join(strings.Fields(string(record.Data)), "")
		if record.Err != nil || !json.Valid(record.Data) {
			text = "bad"
		}
		list = append(list, fmt.Sprint(strings.TrimPrefix(record.Place(), "line "), " ", text))
	}
}

func TestSplit(t *testing.T) {
	for _, c := range []struct{ file, want string }{
		{"", ""},
		{" [ ]\n", ""},
		{"{\"a\":1}\n\n  {\"b\":\"}\\\"{\"}", `1 {"a":1}; 3 {"b":"}\"{"}`},
		{"\ufeff{\"a\":1}\r\n\r\n\ufeff{\"b\":2}\r{\"c\":3},\r\n", `1 {"a":1}; 3 {"b":2}; 4 {"c":3}`},
		{`{"a":1} {"b":2}{"c":3}`, `1 {"a":1}; 1 {"b":2}; 1 {"c":3}`},
		{"{\n  \"a\": [\n    {}\n  ]\n}\n{\n\"b\": [\n{},\n{}\n]\n}\n", `1 (to 5) {"a":[{}]}; 6 (to 11) {"b":[{},{}]}`},
		{`[{"a":[1,2]} , 7,"x,]",{"b":2}]`, `1, item 1 {"a":[1,2]}; 1, item 2 7; 1, item 3 "x,]"; 1, item 4 {"b":2}`},
		{"[\n  {\n    \"a\": 1\n  },\n  {\"b\":2},\n]\n[{}]", `2 (to 4), item 1 {"a":1}; 5, item 2 {"b":2}; 7, item 1 {}`},
		{"{\"a\":1}\ufeff{\"b\":2}", `1 {"a":1}; 1 {"b":2}`},
		// PostgreSQL's json_agg breaks lines at every depth, and indents them all alike.
		{"[{\"a\":[{}, \n {}, \n {}]}, \n {\"b\":2}]", `1 (to 3), item 1 {"a":[{},{},{}]}; 4, item 2 {"b":2}`},
		{"{\"a\":[\n{},\n{}]}\n{\"b\":\n{}}", `1 (to 3) {"a":[{},{}]}; 4 (to 5) {"b":{}}`},

		// A broken record costs no other.
		{"{\"a\":\n{\"b\":2}\n{\"c\":\"x\n{\"d\":[1,\n{\"e\":5}", `1 bad; 2 {"b":2}; 3 bad; 4 bad; 5 {"e":5}`},
		{"it's {\"a\":1}\n{\"b\":2} and more\n[[[\n{\"c\":3}}\n{\n{}", `1 bad; 2 bad; 3 bad; 4 bad; 5 bad; 6 {}`},
		{"// exported today\n[\n{}\n]", "1 bad; 3, item 1 {}"},
		{"[[[[\n{}\n", "1, item 1 bad; 2, item 2 {}; 3 bad"},
		{"{\"a\":\"" + strings.Repeat("x", 100) + "\"}\n{}", "1 bad; 2 {}"},
		{"[\n{\"a\":1},\n{\"b\":", `2, item 1 {"a":1}; 3, item 2 bad; 3 bad`},
	} {
		if got := split(t, iotest.OneByteReader(strings.NewReader(c.file))); got != c.want {
			t.Errorf("%q\n got %s\nwant %s", c.file, got, c.want)
		}
	}
}

func TestUTF16(t *testing.T) {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		file, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String("{\"a\":\"订😀\"}\r\n{}\r\n")
		if got := split(t, iotest.OneByteReader(strings.NewReader(file))); err != nil || got != `1 {"a":"订😀"}; 2 {}` {
			t.Errorf("%q: %s, %v", file, got, err)
		}
	}
}

// A decoder of UTF-8 would make one order of two whose ids differ in such a byte.
func TestBytesThatAreNotUTF8AreLeftForTheParserToRefuse(t *testing.T) {
	const event = "{\"a\":\"\xe9\"}"
	for _, mark := range []string{"", "\ufeff"} {
		if r, err := newSplitter(input.NewReader(strings.NewReader(mark+event)), 100).next(); err != nil || string(r.Data) != event {
			t.Errorf("got %q, %v", r.Data, err)
		}
	}
}

func TestAReadErrorIsNotTheEndOfTheFile(t *testing.T) {
	broken := errors.New("the disk is gone")
	s := newSplitter(io.MultiReader(strings.NewReader("{}\n{\"a\""), iotest.ErrReader(broken)), 100)
	if _, err := s.next(); err != nil {
		t.Fatal(err)
	}
	if _, err := s.next(); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
