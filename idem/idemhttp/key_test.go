package idemhttp

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// keys maps a header to its key, or to "" if it is refused.
var keys = map[string]string{
	`abc`: "abc", ` "abc" `: "abc", `"a b,c"`: "a b,c", `"a\"\\"`: `a"\`, `"abc";v=1`: "abc", `a/b+c==`: "a/b+c==",
	``: "", `""`: "", `"abc`: "", `"abc\`: "", `"a\n"`: "", `"a", "b"`: "", "a\x00": "", "é": "",
	strings.Repeat("k", 256):              "",
	`"` + strings.Repeat(`\\`, 255) + `"`: strings.Repeat(`\`, 255),
}

func TestParseKey(t *testing.T) {
	for header, want := range keys {
		if got, err := parseKey([]string{header}); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v", header, got, err)
		}
	}
	if _, err := parseKey([]string{"a", "b"}); err == nil {
		t.Error("two headers were accepted")
	}
}

func FuzzParseKey(f *testing.F) {
	for header := range keys {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		key, err := parseKey([]string{header})
		if err != nil {
			return
		}
		if again, err := parseKey([]string{strconv.Quote(key)}); again != key || key == "" || len(key) > maxKey {
			t.Fatalf("%q gives %q, and that in quotes %q, %v", header, key, again, err)
		}
	})
}

func TestStoredChangesTurnOneHeaderIntoTheOther(t *testing.T) {
	word := rapid.SampledFrom([]string{"a", "b", "c"})
	header := rapid.MapOf(word, rapid.SliceOfN(word, 0, 3))
	rapid.Check(t, func(t *rapid.T) {
		before, after := http.Header(header.Draw(t, "before")), http.Header(header.Draw(t, "after"))
		stored, err := (&response{Header: compare(before, after)}).encode(defaultMaxBytes)
		if err != nil {
			t.Fatal(err)
		}
		r, err := decodeResponse(stored)
		if err != nil {
			t.Fatal(err)
		}
		if r.Header.apply(before); !maps.EqualFunc(before, after, slices.Equal) {
			t.Fatalf("got %v", before)
		}
	})
}
