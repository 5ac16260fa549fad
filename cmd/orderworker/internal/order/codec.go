package order

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// An order is stored as a format byte and then numbered fields, in the wire format
// of Protocol Buffers. A new field takes a new number: code that does not know it
// carries it along, and data that lacks it reads as zero. The format byte is for a
// change that older code must not touch.
//
// Format 2 has two more wire types, which have no value. In the order's records, such as its
// payments, they stand for the order's amount and its currency.
const (
	format = 2

	sameAmount   protowire.Type = 6
	sameCurrency protowire.Type = 7
)

func encodeOrder(o *Order) ([]byte, error) {
	b := make([]byte, 1, 48+64*len(o.Payments)+48*len(o.Refunds))
	b[0] = format
	b = putText(b, 1, o.Ref)
	b = putNumber(b, 2, o.Amount)
	b = putText(b, 3, o.Currency)
	b = putNumber(b, 4, o.Seq)
	b = putFlag(b, 5, o.Shipped)
	var room [128]byte
	for i := range o.Payments {
		b = o.putRecord(b, 6, o.Payments[i].encode(room[:0]))
	}
	for i := range o.Refunds {
		b = o.putRecord(b, 7, o.Refunds[i].encode(room[:0]))
	}
	for i := range o.Uncounted {
		b = o.putRecord(b, 8, o.Uncounted[i].encode(room[:0]))
	}
	for i := range o.Disputes {
		b = o.putRecord(b, 9, o.Disputes[i].encode(room[:0]))
	}
	b = putNumber(b, 10, o.PendingUntil)
	return append(b, o.newer...), nil
}

func decodeOrder(data []byte, o *Order) error {
	if len(data) == 0 || data[0] == 0 || data[0] > format {
		return fmt.Errorf("the order is not in format 1 or %d: another program or a newer orderworker wrote it", format)
	}
	*o = Order{}
	corrupt := false
	for r := (record{data: data[1:], text: string(data[1:]), corrupt: &corrupt}); r.next(); {
		switch r.field {
		case 1:
			o.Ref = r.value
		case 2:
			o.Amount = r.number
		case 3:
			o.Currency = r.value
		case 4:
			o.Seq = r.number
		case 5:
			o.Shipped = r.number != 0
		case 6:
			o.Payments = append(o.Payments, decodePayment(r.inner(o)))
		case 7:
			o.Refunds = append(o.Refunds, decodeRefund(r.inner(o)))
		case 8:
			o.Uncounted = append(o.Uncounted, decodeRefund(r.inner(o)))
		case 9:
			o.Disputes = append(o.Disputes, decodeDispute(r.inner(o)))
		case 10:
			o.PendingUntil = r.number
		default:
			o.newer += r.carried()
		}
	}
	if corrupt {
		return errors.New("the stored order is cut short or corrupt")
	}
	return nil
}

func (p *Payment) encode(b []byte) []byte {
	b = putText(b, 1, p.ID)
	b = putFlag(b, 2, p.Succeeded)
	b = putNumber(b, 3, p.Amount)
	b = putText(b, 4, p.Currency)
	b = putNumber(b, 5, p.Accepted)
	b = putNumber(b, 6, p.Kept)
	b = putNumber(b, 7, p.Requested)
	b = putNumber(b, 8, p.Refunded)
	b = putFlag(b, 9, p.Pending)
	b = putFlag(b, 10, p.Released)
	b = putNumber(b, 11, p.Withheld)
	b = putNumber(b, 12, p.Reversed)
	b = putNumber(b, 13, p.Uncollected)
	return append(b, p.newer...)
}

func decodePayment(r record) (p Payment) {
	for r.next() {
		switch r.field {
		case 1:
			p.ID = r.value
		case 2:
			p.Succeeded = r.number != 0
		case 3:
			p.Amount = r.number
		case 4:
			p.Currency = r.value
		case 5:
			p.Accepted = r.number
		case 6:
			p.Kept = r.number
		case 7:
			p.Requested = r.number
		case 8:
			p.Refunded = r.number
		case 9:
			p.Pending = r.number != 0
		case 10:
			p.Released = r.number != 0
		case 11:
			p.Withheld = r.number
		case 12:
			p.Reversed = r.number
		case 13:
			p.Uncollected = r.number
		default:
			p.newer += r.carried()
		}
	}
	return p
}

func (f *Refund) encode(b []byte) []byte {
	b = putText(b, 1, f.ID)
	b = putText(b, 2, f.PaymentID)
	b = putNumber(b, 3, f.Amount)
	b = putText(b, 4, f.Status)
	b = putNumber(b, 5, f.Held)
	return append(b, f.newer...)
}

func decodeRefund(r record) (f Refund) {
	for r.next() {
		switch r.field {
		case 1:
			f.ID = r.value
		case 2:
			f.PaymentID = r.value
		case 3:
			f.Amount = r.number
		case 4:
			f.Status = r.value
		case 5:
			f.Held = r.number
		default:
			f.newer += r.carried()
		}
	}
	return f
}

// A dispute is stored as a refund is.
func (d *Dispute) encode(b []byte) []byte {
	return (&Refund{ID: d.ID, PaymentID: d.PaymentID, Amount: d.Amount, Status: d.Status, newer: d.newer}).encode(b)
}

func decodeDispute(r record) Dispute {
	f := decodeRefund(r)
	return Dispute{ID: f.ID, PaymentID: f.PaymentID, Amount: f.Amount, Status: f.Status, newer: f.newer}
}

func putText(b []byte, field protowire.Number, text string) []byte {
	if text == "" {
		return b
	}
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), text)
}

// putRecord shortens the fields of inner that repeat the order's, in place.
func (o *Order) putRecord(b []byte, field protowire.Number, inner []byte) []byte {
	short := inner[:0]
	for len(inner) > 0 {
		number, kind, tag := protowire.ConsumeTag(inner)
		whole := inner[:tag+protowire.ConsumeFieldValue(number, kind, inner[tag:])]
		n, size := protowire.ConsumeVarint(whole[tag:]) // the value, or its length
		switch inner = inner[len(whole):]; {
		case kind == protowire.VarintType && int64(n) == o.Amount:
			short = protowire.AppendTag(short, number, sameAmount)
		case kind == protowire.BytesType && string(whole[tag+size:]) == o.Currency:
			short = protowire.AppendTag(short, number, sameCurrency)
		default:
			short = append(short, whole...)
		}
	}
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), short)
}

func putNumber(b []byte, field protowire.Number, n int64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), uint64(n))
}

func putFlag(b []byte, field protowire.Number, flag bool) []byte {
	if !flag {
		return b
	}
	return putNumber(b, field, 1)
}

// record walks over fields. It holds the same bytes twice, so that all the strings
// of an order share one allocation.
type record struct {
	data    []byte
	text    string
	end     int // of the current field
	corrupt *bool
	of      *Order // nil for the order's own fields

	field  protowire.Number
	number int64
	value  string
	whole  string // the field as it is encoded, unless it repeats the order's
}

func (r *record) next() bool {
	start := r.end
	if start == len(r.data) {
		return false
	}
	field, kind, tag := protowire.ConsumeTag(r.data[start:])
	var (
		number uint64
		value  []byte
		size   int
	)
	switch rest := r.data[start+max(tag, 0):]; {
	case tag < 0:
		size = tag
	case kind == sameAmount && r.of != nil:
		r.end += tag
		r.field, r.number, r.value, r.whole = field, r.of.Amount, "", ""
		return true
	case kind == sameCurrency && r.of != nil:
		r.end += tag
		r.field, r.number, r.value, r.whole = field, 0, r.of.Currency, ""
		return true
	case kind == protowire.VarintType:
		number, size = protowire.ConsumeVarint(rest)
	case kind == protowire.BytesType:
		value, size = protowire.ConsumeBytes(rest)
	default:
		size = protowire.ConsumeFieldValue(field, kind, rest)
	}
	if size < 0 {
		*r.corrupt = true
		return false
	}
	r.end += tag + size
	r.field, r.number, r.value, r.whole = field, int64(number), r.text[r.end-len(value):r.end], r.text[start:r.end]
	return true
}

// carried returns the current field in a form that stays right if the order's amount changes.
func (r *record) carried() string {
	if r.whole != "" {
		return r.whole
	}
	return string(putText(putNumber(nil, r.field, r.number), r.field, r.value))
}

// inner returns the record that the current field holds.
func (r *record) inner(of *Order) record {
	return record{data: r.data[r.end-len(r.value) : r.end], text: r.value, corrupt: r.corrupt, of: of}
}
