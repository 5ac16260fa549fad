package order

import (
	"bytes"
	"encoding/hex"
	"math"
	"reflect"
	"strings"
	"testing"
)

func fullOrder() *Order {
	return &Order{
		Ref: "ref", Amount: math.MaxInt64, Currency: "EUR", Seq: 3, Shipped: true,
		Payments: []Payment{{ID: "f"}, {ID: "p", Succeeded: true, Amount: 9, Currency: "EUR", Accepted: 7, Kept: 6, Requested: 2, Refunded: 3}},
		Refunds:  []Refund{{ID: "r", PaymentID: "p", Amount: 3}},
	}
}

// Stores hold these bytes, and hashes of the fingerprint.
func TestStoredFormatsArePinned(t *testing.T) {
	const format1 = "010a0372656610ffffffffffffffff7f1a034555522003280132030a0166" +
		"32140a017010011809220345555228073006380240033a080a01721201701803"
	const want = "020a0372656610ffffffffffffffff7f1a034555522003280132030a0166" +
		"32100a0170100118092728073006380240033a080a01721201701803"
	data, _ := encodeOrder(fullOrder())
	if got := hex.EncodeToString(data); got != want {
		t.Errorf("the order is stored as\n%s, not\n%s", got, want)
	}
	for _, stored := range []string{format1, want} {
		var decoded Order
		data, _ = hex.DecodeString(stored)
		if err := decodeOrder(data, &decoded); err != nil || !reflect.DeepEqual(&decoded, fullOrder()) {
			t.Errorf("got %+v, %v", decoded, err)
		}
	}
	e := Event{ID: "e", Type: "t", OrderID: "o", PaymentID: "p", RefundID: "r", Amount: 1, Currency: "C"}
	if got := string(e.fingerprint()); got != "\x01t\x01p\x01r\x01C\x02" {
		t.Errorf("the fingerprint is %q", got)
	}
}

func TestAPaymentsWholeLifeIsStored(t *testing.T) {
	whole := &Order{
		PendingUntil: 1, Payments: []Payment{{Pending: true, Released: true, Withheld: 2, Reversed: 3, Uncollected: 4}},
		Uncounted: []Refund{{ID: "r", Status: RefundFailed, Held: 6}}, Disputes: []Dispute{{ID: "d", PaymentID: "p", Amount: 5, Status: DisputeWon}},
	}
	const want = "02320a4801500158026003680442140a0172220d726566756e642e6661696c656428064a150a01641201701805220b646973707574652e776f6e5001"
	data, _ := encodeOrder(whole)
	var decoded Order
	if err := decodeOrder(data, &decoded); err != nil || !reflect.DeepEqual(&decoded, whole) || hex.EncodeToString(data) != want {
		t.Errorf("%x is read as %+v, %v", data, decoded, err)
	}
}

func TestFieldsOfNewerCodeAreCarriedAlong(t *testing.T) {
	newer := fullOrder()
	newer.newer = string(putText(putNumber(nil, 20, 5), 21, strings.Repeat("x", 300)))
	newer.Payments[1].newer, newer.Refunds[0].newer = newer.newer, newer.newer
	data, _ := encodeOrder(newer)

	var decoded Order
	if err := decodeOrder(data, &decoded); err != nil || !reflect.DeepEqual(&decoded, newer) {
		t.Fatalf("got %+v, %v", decoded, err)
	}
	if again, _ := encodeOrder(&decoded); !bytes.Equal(again, data) {
		t.Errorf("the order was %x, and is written back as %x", data, again)
	}
}

func TestWhatRepeatsTheOrdersAmountDoesNotChangeWithIt(t *testing.T) {
	payment := Payment{ID: "EUR", Succeeded: true, Amount: 1, Currency: "EUR", Kept: 1, newer: string(putText(putNumber(nil, 20, 1), 21, "EUR"))}
	o := Order{Amount: 1, Currency: "EUR", Payments: []Payment{payment}}
	for range 2 {
		data, _ := encodeOrder(&o)
		if err := decodeOrder(data, &o); err != nil || !reflect.DeepEqual(o.Payments, []Payment{payment}) {
			t.Fatalf("%x is read as %+v, %v", data, o, err)
		}
		o.Amount, o.Currency = 2, "USD"
	}
}

func TestDamagedOrdersAreRefused(t *testing.T) {
	data, _ := encodeOrder(fullOrder())
	for _, bad := range [][]byte{nil, []byte(`{"ref":"x"}`), data[:len(data)-1], data[:3], {format, 0x32, 2, 0x0a, 9}, {format, 0x80}, {format, 0x16}, {format + 1}} {
		if err := decodeOrder(bad, new(Order)); err == nil {
			t.Errorf("%x is accepted", bad)
		}
	}
}
