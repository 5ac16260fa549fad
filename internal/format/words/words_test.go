package words

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const someUUID = "0190f3a2-7c4e-7b1d-9a3f-5e6d7c8b9a0f"

func TestThePackedFormIsPinned(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "",
		"notifications.order.paid": "c1c5c8",
		"awaiting_payment":         "885fcc",
		"order..paid.x":            "c52e2ec82e78",
		"Order reorder":            hex.EncodeToString([]byte("Order reorder")),
		"order.é.paid":             "c52e0007c3a92e70616964",
		"evt-0001234af":            "b02d040001234a66",
		"evt_" + someUUID:          "b05f01" + strings.ReplaceAll(someUUID, "-", ""),
	} {
		if got := hex.EncodeToString(Append(nil, text)); got != want {
			t.Errorf("%q is packed as %s, not %s", text, got, want)
		}
	}
	if got := fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(list[:], " ")))); got != "e026ac53ff40fc2e" {
		t.Errorf("the list has changed, and stored names with it: its hash is %s", got)
	}
}

func TestAnyTextsComeBack(t *testing.T) {
	piece := rapid.OneOf(rapid.SampledFrom(list[:]), rapid.String(), rapid.SampledFrom([]string{
		".", ".", "_", "12345", "a", strings.Repeat("0f", 31), "\x00", "\x01", "\x02", "\x7f", "\x80", someUUID, someUUID[1:], strings.ToUpper(someUUID),
	}))
	text := rapid.Map(rapid.SliceOfN(piece, 0, 6), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOfN(text, 1, 3).Draw(t, "texts")
		packed := Append([]byte{}, texts[0])
		if got, ok := Text(packed); !ok || got != texts[0] || len(packed) > len(got)+4 {
			t.Fatalf("%x is read as %q, %v", packed, got, ok)
		}
		for _, next := range texts[1:] {
			packed = AppendNext(packed, next)
		}
		if got, ok := List(packed); !ok || !slices.Equal(got, texts) {
			t.Fatalf("%x is read as %q, %v", packed, got, ok)
		}
	})
}

func TestCorruptTextsAreRefused(t *testing.T) {
	for _, packed := range []string{"\x00", "\x00\x02a", "\x01short", "\x03", "a\x02b"} {
		if got, ok := Text([]byte(packed)); ok {
			t.Errorf("%q is read as %q", packed, got)
		}
	}
}
