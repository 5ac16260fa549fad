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

var (
	first  = []byte("the first secret of the tests")
	second = []byte("the second secret of the tests")
)

func orders(active int, secrets ...[]byte) *ukey.Codec {
	return must(ukey.NewSealed(ukey.SealedConfig{Secrets: secrets, Active: active, Purpose: "order", Length: 12}))
}

// The keys come from a separate implementation of docs/ukey.md, over OpenSSL's AES.
func TestSealedGoldenKeys(t *testing.T) {
	checkGolden(t, orders(0, first), "0PN8nXVr4rAN", snowflake)
	checkGolden(t, orders(0, first), "0WPl2CNr2qtf", snowflake+1)
	checkGolden(t, orders(1, first, second), "aiZw5snniFPn", snowflake)

	secrets := [][]byte{first}
	checkGolden(t, must(ukey.NewSealed(ukey.SealedConfig{Secrets: secrets})), "0D7L1FMQSlej0cyKl", 0)
	checkGolden(t, must(ukey.NewSealed(ukey.SealedConfig{
		Secrets: secrets, Widths: ukey.Widths{20, 4}, Length: 8, Alphabet: "0123456789ABCDEFGHJKMNPQRSTVWXYZ",
	})), "0B0ZVXY2", 12345, 3)
	checkGolden(t, must(ukey.NewSealed(ukey.SealedConfig{Secrets: secrets, Widths: ukey.Widths{64, 64, 64, 64}, Length: 50})),
		"0VdHdBcK5xDs49Xd1WwCRVOCWJrYipw9GcrIQnogiS84ODrmAt", math.MaxUint64, 0, 1, math.MaxUint64)
}

func TestASecretFromAFileIsTheSameSecret(t *testing.T) {
	checkGolden(t, orders(0, []byte("\ufeff"+string(first)+"\r\n\r\n")), "0PN8nXVr4rAN", snowflake)
}

func TestRandomBytesAreNeverTrimmed(t *testing.T) {
	if _, err := ukey.NewSealed(ukey.SealedConfig{Secrets: [][]byte{[]byte(" \xff23456789abcde\n")}}); err != nil {
		t.Error(err)
	}
}

func TestSealedRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		widths, numbers := fields(t, 256)
		c := must(ukey.NewSealed(ukey.SealedConfig{Secrets: [][]byte{first}, Widths: widths, Alphabet: printable(10).Draw(t, "alphabet")}))
		key := must(c.Encode(numbers...))
		if got, err := c.Decode(key); !slices.Equal(got, numbers) {
			t.Fatalf("%q decodes to %v, %v", key, got, err)
		}
		// With 32 check bits, no slip of the finger opens.
		typo := []byte(key)
		i, j := rapid.IntRange(0, len(key)-1).Draw(t, "i"), rapid.IntRange(0, len(key)-1).Draw(t, "j")
		typo[i] = key[j]
		if _, err := c.Decode(string(typo)); string(typo) != key && !errors.Is(err, ukey.ErrInvalid) {
			t.Fatalf("%q for %q: %v", typo, key, err)
		}
	})
}

func TestRotation(t *testing.T) {
	old, fresh := must(orders(0, first).Encode(7)), must(orders(1, first, second).Encode(7))
	for name, c := range map[string]struct {
		codec      *ukey.Codec
		old, fresh bool
	}{
		"before":    {orders(0, first), true, false},
		"announced": {orders(0, first, second), true, true},
		"active":    {orders(1, first, second), true, true},
		"retired":   {orders(1, nil, second), false, true},
	} {
		for key, opens := range map[string]bool{old: c.old, fresh: c.fresh} {
			if got, err := c.codec.Decode(key); slices.Equal(got, []uint64{7}) != opens || errors.Is(err, ukey.ErrInvalid) == opens {
				t.Errorf("%s: %q gives %v, %v", name, key, got, err)
			}
		}
	}
}

func TestAKeyOpensOnlyWhereItWasSealed(t *testing.T) {
	base := ukey.SealedConfig{Secrets: [][]byte{first}, Purpose: "invitation", Widths: ukey.Widths{8, 16}, Length: 12}
	key := must(must(ukey.NewSealed(base)).Encode(1, 2))
	for name, change := range map[string]func(*ukey.SealedConfig){
		"purpose": func(c *ukey.SealedConfig) { c.Purpose = "coupon" },
		"secret":  func(c *ukey.SealedConfig) { c.Secrets = [][]byte{second} },
		"widths":  func(c *ukey.SealedConfig) { c.Widths = ukey.Widths{16, 8} },
		"length":  func(c *ukey.SealedConfig) { c.Length = 13 },
	} {
		cfg := base
		change(&cfg)
		if got, err := must(ukey.NewSealed(cfg)).Decode(key); !errors.Is(err, ukey.ErrInvalid) {
			t.Errorf("under another %s: %v, %v", name, got, err)
		}
	}
}

// The docs say that one guess in 5.6 opens at 12 characters: 2^63 / 62^11.
func TestOddsOfAGuess(t *testing.T) {
	ours, guesser := orders(0, first), orders(0, second)
	opened := 0
	for n := range uint64(10_000) {
		if _, err := ours.Decode(must(guesser.Encode(n))); err == nil {
			opened++
		}
	}
	if opened < 1620 || opened > 1920 {
		t.Errorf("%d of 10,000 guesses opened, want about 1,772", opened)
	}
}

func TestSealedRefusals(t *testing.T) {
	one := [][]byte{first}
	for want, cfg := range map[string]ukey.SealedConfig{
		"Secrets is empty":       {},
		"Secrets[1] has 5 bytes": {Secrets: [][]byte{first, []byte("short              ")}},
		"Secrets[0] has 0 bytes": {Secrets: [][]byte{nil, first}},
		"room for 62":            {Secrets: slices.Repeat(one, 63)},
		"Active is 1":            {Secrets: one, Active: 1},
		"Widths[0] is 65":        {Secrets: one, Widths: ukey.Widths{65}},
		"257 bits":               {Secrets: one, Widths: ukey.Widths{64, 64, 64, 64, 1}},
		"from 12 to 128":         {Secrets: one, Length: 11},
		"from 5 to 128":          {Secrets: one, Widths: ukey.Widths{1}, Length: 4},
		"Length is 129":          {Secrets: one, Length: 129},
		"at least 10":            {Secrets: one, Alphabet: "01"},
	} {
		_, err := ukey.NewSealed(cfg)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "short") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, numbers := range [][]uint64{nil, {1, 2}, {1 << 63}} {
		if key, err := orders(0, first).Encode(numbers...); err == nil {
			t.Errorf("%v was sealed as %q", numbers, key)
		}
	}
}

func FuzzSealed(f *testing.F) {
	fuzzDecode(f, orders(0, first), "0PN8nXVr4rAN", "ZPN8nXVr4rAN", "000000000000")
}

func BenchmarkCodec(b *testing.B) {
	for _, c := range []struct {
		name  string
		codec *ukey.Codec
	}{{"plain", must(ukey.NewPlain(ukey.PlainConfig{}))}, {"sealed", orders(0, first)}} {
		key := must(c.codec.Encode(snowflake))
		b.Run(c.name+"/encode", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(c.codec.Encode(snowflake))
			}
		})
		b.Run(c.name+"/decode", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(c.codec.Decode(key))
			}
		})
	}
}
