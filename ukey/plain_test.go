package ukey_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/onceflow/onceflow/ukey"
)

const (
	base58    = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
	snowflake = 286286413824000001
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// checkGolden pins a key. People print keys, so a failure here means that the
// code is wrong, never the key.
func checkGolden(t *testing.T, c *ukey.Codec, key string, numbers ...uint64) {
	t.Helper()
	if got, err := c.Encode(numbers...); got != key {
		t.Errorf("%v encodes to %q, %v; want %q", numbers, got, err, key)
	}
	if got, err := c.Decode(key); !slices.Equal(got, numbers) {
		t.Errorf("%q decodes to %v, %v; want %v", key, got, err, numbers)
	}
}

// printable returns an alphabet of at least so many characters.
func printable(least int) *rapid.Generator[string] {
	var all []byte
	for c := byte('!'); c <= '~'; c++ {
		all = append(all, c)
	}
	return rapid.Custom(func(t *rapid.T) string {
		return string(rapid.Permutation(all).Draw(t, "order")[:rapid.IntRange(least, len(all)).Draw(t, "radix")])
	})
}

func TestPlainGoldenKeys(t *testing.T) {
	c := must(ukey.NewPlain(ukey.PlainConfig{}))
	checkGolden(t, c, "0048", 0)
	checkGolden(t, c, "a048", 1)
	checkGolden(t, c, "Z048", 61)
	checkGolden(t, c, "a008g", 62)
	checkGolden(t, c, "a2304p", 1, 2, 3)
	checkGolden(t, c, "l9c4RikRaf0Fi", snowflake)
	checkGolden(t, c, "lYGhAa61hyf0lYGhAa61hyf0JR", math.MaxUint64, 0, math.MaxUint64)
	checkGolden(t, must(ukey.NewPlain(ukey.PlainConfig{Version: 31})), "3d7abxeU", 12345, 67)
	checkGolden(t, must(ukey.NewPlain(ukey.PlainConfig{Alphabet: base58})), "4fr2A1Eo", 12345, 67)
}

func TestPlainRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg := ukey.PlainConfig{
			Alphabet: printable(51).Draw(t, "alphabet"),
			Version:  rapid.IntRange(0, 31).Draw(t, "version"),
			Random:   rapid.IntRange(0, 64).Draw(t, "random"),
		}
		numbers := rapid.SliceOfN(rapid.Uint64(), 1, 3).Draw(t, "numbers")
		c := must(ukey.NewPlain(cfg))
		key := must(c.Encode(numbers...))
		if got, err := c.Decode(key); !slices.Equal(got, numbers) {
			t.Fatalf("%q decodes to %v, %v", key, got, err)
		}
		if got, err := must(ukey.NewPlain(ukey.PlainConfig{Alphabet: cfg.Alphabet})).Describe(key); got != cfg {
			t.Fatalf("%q is described as %+v, %v", key, got, err)
		}
	})
}

func TestRandomCharactersVary(t *testing.T) {
	c := must(ukey.NewPlain(ukey.PlainConfig{Random: 12}))
	a, b := must(c.Encode(1)), must(c.Encode(1))
	if a == b || a[:1]+a[13:] != "a048" {
		t.Errorf("got %q and %q", a, b)
	}
}

var badPlainKeys = map[string]string{
	"":                              "fewer than 4",
	"048":                           "fewer than 4",
	"4oZMbgcWl":                     "overruns",
	"a08g":                          "overruns",
	"a-048":                         `character 2, "-"`,
	"é048":                          `character 1, "\u00e9"`,
	"a048\n":                        `character 5, "\n"`,
	"0a08g":                         "leading zero",
	"lYGhAa61hyg0Jq":                "overflows",
	"aaaaaaaaaaaa0Ny":               "overflows",
	"a000":                          "segment 1 is missing",
	"a00g":                          "segment 1 is missing",
	"aa049":                         "segment 2 is missing",
	"aZZZ":                          "none is above 31",
	"3d7abxeU":                      "version is 31, not 0",
	"ax048":                         "1 random characters, not 0",
	strings.Repeat("a", 70) + "048": "no key has more than 64",
	strings.Repeat("a", 1000):       "no key has more than 128",
}

func TestPlainRefusals(t *testing.T) {
	c := must(ukey.NewPlain(ukey.PlainConfig{}))
	for key, want := range badPlainKeys {
		if got, err := c.Decode(key); got != nil || !errors.Is(err, ukey.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gives %v, %v; want %q", key, got, err, want)
		}
	}
	for _, numbers := range [][]uint64{nil, {1, 2, 3, 4}} {
		if _, err := c.Encode(numbers...); err == nil {
			t.Errorf("%v was encoded", numbers)
		}
	}
	for want, cfg := range map[string]ukey.PlainConfig{
		"Version is 32":     {Version: 32},
		"Version is -1":     {Version: -1},
		"Random is 65":      {Random: 65},
		"at least 51":       {Alphabet: base58[:50]},
		"has 'z' twice":     {Alphabet: base58 + "z"},
		"printable ASCII":   {Alphabet: base58 + "é"},
		"Alphabet has ' ':": {Alphabet: base58 + " "},
	} {
		if _, err := ukey.NewPlain(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := new(ukey.Codec).Decode("a048"); err == nil {
		t.Error("the zero Codec decoded a key")
	}
}

func TestPlainAllocatesOnce(t *testing.T) {
	c := must(ukey.NewPlain(ukey.PlainConfig{Random: 4}))
	key := must(c.Encode(snowflake, 2, 3))
	encode := testing.AllocsPerRun(100, func() { _, _ = c.Encode(snowflake, 2, 3) })
	decode := testing.AllocsPerRun(100, func() { _, _ = c.Decode(key) })
	if encode > 1 || decode > 1 {
		t.Errorf("%v allocations to encode, %v to decode", encode, decode)
	}
}

// fields draws widths that add up to at most limit, and numbers that fit them.
func fields(t *rapid.T, limit int) (widths ukey.Widths, numbers []uint64) {
	for left := rapid.IntRange(1, limit).Draw(t, "bits"); left > 0; {
		width := rapid.IntRange(1, min(left, 64)).Draw(t, "width")
		widths, left = append(widths, width), left-width
		numbers = append(numbers, rapid.Uint64Max(1<<width-1).Draw(t, "number"))
	}
	return widths, numbers
}

func TestPack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		widths, numbers := fields(t, 64)
		if got, err := widths.Unpack(must(widths.Pack(numbers...))); !slices.Equal(got, numbers) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
	for _, widths := range []ukey.Widths{{4, 3}, {8}, {60, 5}, {0, 8}, {-1, 8}, nil} {
		if n, err := widths.Pack(1, 8); err == nil {
			t.Errorf("%v packed 1 and 8 as %d", widths, n)
		}
	}
	if _, err := (ukey.Widths{4, 4}).Unpack(256); !errors.Is(err, ukey.ErrInvalid) {
		t.Errorf("9 bits in 8: %v", err)
	}
}

// fuzzDecode checks that a key is refused, or is the only one for its numbers.
func fuzzDecode(f *testing.F, c *ukey.Codec, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	for seed := range badPlainKeys {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		numbers, err := c.Decode(key)
		if errors.Is(err, ukey.ErrInvalid) {
			return
		}
		if again, err := c.Encode(numbers...); again != key {
			t.Fatalf("%q decodes to %v, which encodes to %q, %v", key, numbers, again, err)
		}
	})
}

func FuzzPlain(f *testing.F) {
	fuzzDecode(f, must(ukey.NewPlain(ukey.PlainConfig{})), "a2304p", "lYGhAa61hyf0lYGhAa61hyf0JR")
}
