package machine

import (
	"encoding/hex"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/message"
)

func reopen(t rapid.TB, l *Ledger) Ledger {
	opened, err := Decode(l.Encode())
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

func TestAHistoryKeepsEveryField(t *testing.T) {
	text := rapid.SampledFrom([]string{"", "order.paid", "order.paid.é", "order", "id-001234", "id-001235", strings.Repeat("x", 15), strings.Repeat("x", 200), "\x00\xff"})
	name := text.Filter(func(s string) bool { return s != "" })
	number := rapid.OneOf(rapid.Int64(), rapid.Int64Range(1<<58, 1<<58+1<<24))
	rapid.Check(t, func(t *rapid.T) {
		l := Ledger{State: "new"}
		var want []Record
		var since, changed time.Time
		for i := range rapid.SampledFrom([]int{1, 2, 5, 5, 5, 5, 5, limit.History + 3}).Draw(t, "records") {
			rec := Record{
				Time: time.UnixMilli(rapid.Int64Range(1, 1<<43).Draw(t, "time")), Stamp: idgen.ID(number.Draw(t, "stamp")),
				Event: text.Draw(t, "event"), MessageID: text.Draw(t, "id"), Note: text.Draw(t, "note"),
				Outcome: rapid.SampledFrom(outcomes).Draw(t, "outcome"), From: l.State, To: l.State,
			}
			if i < 3 { // so a full history has dropped the last change of state
				rec.To, rec.Emitted = name.Draw(t, "state"), append([]string(nil), rapid.SliceOfN(name, 0, 3).Draw(t, "emitted")...)
			}
			if i == 0 || rec.From != rec.To {
				since, changed = rec.Time, rec.Time
			} else if o := rec.Outcome; rec.Time.After(changed) && (o == Applied || o == Early || o == Conflict) {
				changed = rec.Time
			}
			l.State, want = rec.To, append(want, rec)
			if l.Add(&rec); rapid.Bool().Draw(t, "stored") {
				l = reopen(t, &l)
			}
		}
		if got, err := l.History(); err != nil || !reflect.DeepEqual(got, want[max(len(want)-limit.History, 0):]) {
			t.Fatalf("got %+v, %v\nnot %+v", got, err, want)
		}
		if gotSince, gotChanged := l.Times(); !gotSince.Equal(since) || !gotChanged.Equal(changed) {
			t.Fatalf("the times are %v and %v, not %v and %v", gotSince, gotChanged, since, changed)
		}
	})
}

// sample has a fact with a fingerprint and one without, a parked event and two records.
func sample() Ledger {
	at, stamp := time.UnixMilli(1_800_000_000_000), idgen.ID(95_932_800_000<<22|3<<12|7)
	l := Ledger{State: "paid", Parked: []Parked{{
		Event: "ship", Fact: "s", Deadline: at, Data: []byte("{}"),
		Meta: message.Meta{ID: "3", Stamp: 3, Subject: "in", Stream: "IN", Sequence: 9, Stored: time.Unix(0, 5)},
	}}}
	l.Remember(NewFactID("pay", "p"), 0x1122334455667788)
	l.Remember(NewFactID("ship", "s"), 0)
	l.Add(&Record{Time: at, Event: "pay", MessageID: "id-1", Stamp: stamp, Outcome: Applied, From: "new", To: "paid", Emitted: []string{"out.a", "out.b"}})
	l.Add(&Record{Time: at.Add(time.Second), Event: "pay", MessageID: "id-2", Stamp: stamp + 1000<<22, Outcome: Repeat, From: "paid", To: "paid", Note: "why"})
	return l
}

const (
	sampleFormat1 = "047061696428ca3524c2d8e15b777e0d4d0c1122334455667788fd56f9bdf6e8757e5467243b0000000000000000010473686970017380c0e285e3680133000000000000000302696e0002494e090000000000000005027b7d022980c0e285e368059582970000300700036e6577037061790469642d3100056f75742e61056f75742e621dd0cfe285e36805958297fa0030070100037061790469642d3203776879"
	sampleFormat2 = "c302ca3524c2d8e15b777e0d4d0c11223344fd56f9bdf6e8757e5467243b0000000001c8010473686970017380c0e285e3680133000000000000000302696e0002494e090000000000000005027b7d000271cfffd2e0ca050f030001cb0469642d3203776879d00fd00fb8d00f0e0001bf1031310b6f75742e61026f75742e62"
)

func TestBothFormatsOpenAndFormat2IsWritten(t *testing.T) {
	if l := sample(); hex.EncodeToString(l.Encode()) != sampleFormat2 {
		t.Errorf("the ledger is stored as %x", l.Encode())
	}
	for _, stored := range []string{sampleFormat1, sampleFormat2} {
		b, _ := hex.DecodeString(stored)
		if l, err := Decode(b); err != nil || hex.EncodeToString(l.Encode()) != sampleFormat2 {
			t.Errorf("%s is written back as %x, %v", stored, l.Encode(), err)
		}
	}
}

func TestFactsAreRecalledWithTheirFingerprints(t *testing.T) {
	l := sample()
	l.Remember(NewFactID("pay", "small"), 1)
	l = reopen(t, &l)
	for _, c := range []struct {
		event, fact    string
		fingerprint    uint64
		known, differs bool
	}{
		{"pay", "p", 0x1122334455667788, true, false},
		{"pay", "p", 0x1122334555667788, true, true},
		{"pay", "p", 0, true, false},
		{"pay", "small", 1 << 40, true, true},
		{"ship", "s", 7, true, false},
		{"pay", "s", 7, false, false},
	} {
		if known, differs := l.Recall(NewFactID(c.event, c.fact), c.fingerprint); known != c.known || differs != c.differs {
			t.Errorf("%+v: got %v, %v", c, known, differs)
		}
	}
}

func TestFactsThatAreSetAsideAreRecalledAndForgotten(t *testing.T) {
	const facts, forgotten = 200, 3
	var l Ledger
	id := func(i int) FactID { return NewFactID("pay", strconv.Itoa(i)) }
	for i := range facts {
		if l.Remember(id(i), 1); i == facts/2 {
			l.Forget(id(forgotten))
		}
		old := l.SetFactsAside()
		if l = reopen(t, &l); l.UseOldFacts(old) != nil || len(l.Encode()) > setAsideAt {
			t.Fatalf("with %d facts the ledger has %d bytes, and %d beside it", i+1, len(l.Encode()), len(old))
		}
	}
	for i := range facts {
		if known, _ := l.Recall(id(i), 1); known != (i != forgotten) || l.Facts() != facts-1 {
			t.Errorf("of %d facts, that number %d is known is %v", l.Facts(), i, known)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, stored := range []string{sampleFormat1, sampleFormat2} {
		b, _ := hex.DecodeString(stored)
		for i := range b {
			f.Add(b[:i])
			f.Add(append(append(b[:i:i], 0xff), b[i+1:]...))
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		l, err := Decode(b)
		if err != nil {
			return
		}
		before, damage := l.History()
		l.Add(&Record{Outcome: Repeat})
		l = reopen(t, &l)
		if after, err := l.History(); damage == nil && (err != nil || len(before) < limit.History && len(after) != len(before)+1) {
			t.Errorf("%d records and one more are %d, %v", len(before), len(after), err)
		}
	})
}
