package envelope

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/wire"
)

func sample() Envelope {
	at := time.UnixMilli(1_800_000_000_000)
	e := Envelope{
		Timers:  []Timer{{Name: "onceflow.parking", ID: 1, Due: at}, {Name: "é", ID: 2, Due: at, Data: "d"}},
		Expires: at, Blocked: 3, Machine: []byte("ledger"), Data: []byte(`{"id":"p-1"}`), Upgrades: 4,
	}
	e.Attributes, _ = e.Attributes.With("payment", []string{"p-1", "p-2"})
	return e
}

func TestFormat2IsPinned(t *testing.T) {
	const want = "9f0e6c65646765720202c2c9000000000000000180c0e285e36800040002c3a9000000000000000280c0e285e368016480c0e285e36800000000000000030401cc070701cc06702d32007b226964223a22702d31227d"
	e := sample()
	if got := hex.EncodeToString(e.Encode()); got != want {
		t.Errorf("the body is %s", got)
	}
}

func TestBodiesComeBack(t *testing.T) {
	far := Envelope{Data: []byte(strings.Repeat("x", searched-1) + "ab")}
	far.Attributes, _ = far.Attributes.With("\xff", []string{"a", "ab", strings.Repeat("x", limit.Key)})
	for _, e := range []Envelope{{}, {Data: []byte{1}}, sample(), far, {OldFacts: []byte("facts"), Machine: []byte("m"), Blocked: 1}, Tombstone(time.UnixMilli(5))} {
		body := e.Encode()
		if got, err := Decode(body); err != nil || !got.Equal(&e) || len(body) > e.Size() || IsTombstone(body) != e.Erased() {
			t.Errorf("%.200x is read as %.200v, %v", body, got, err)
		}
	}
}

func TestFormat1IsKnownByAnyNumberOfTimers(t *testing.T) {
	for _, n := range []int{0, 1, 127, 128, limit.Timers} {
		want, body := Envelope{Expires: time.UnixMilli(9), Blocked: 3, Machine: []byte("m"), Data: []byte("d")}, wire.AppendCount(nil, n)
		for range n {
			want.Timers = append(want.Timers, Timer{Name: "t", ID: 7, Due: time.UnixMilli(8)})
			body = append(body, "\x01t\x00\x00\x00\x00\x00\x00\x00\x07\x10"...)
		}
		if got, err := Decode(append(body, "\x12\x03\x01md"...)); err != nil || !got.Equal(&want) {
			t.Errorf("with %d timers: %v", n, err)
		}
	}
}

func TestABodyThatIsCutShortIsRefused(t *testing.T) {
	e := sample()
	body := e.Encode()
	for n := 1; n < len(body)-len(`"}`); n++ { // after which only the user's codec can tell
		if got, err := Decode(body[:n]); err == nil {
			t.Errorf("%d bytes are read as %+v", n, got)
		}
	}
}
