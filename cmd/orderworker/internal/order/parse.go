package order

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/onceflow/onceflow/internal/cli/input"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

const (
	// MaxIdentifier is the longest id of an event, an order, a payment or anything else, in bytes.
	MaxIdentifier = 256
	maxDepth      = 256
)

type field int

const (
	fieldID field = iota
	fieldType
	fieldOrderID
	fieldPaymentID
	fieldRefundID
	fieldAmount
	fieldCurrency
	fieldAmendmentID
	fieldCaptureID
	fieldDisputeID
	fieldCount
)

var fieldNames = [fieldCount]string{
	"id", "type", "order_id", "payment_id", "refund_id", "amount", "currency", "amendment_id", "capture_id", "dispute_id",
}

// parser reads one event. It first notes where each known field's value lies, since
// only the type, which may come last, says which of them count.
type parser struct {
	source  bytes.Buffer
	decoder jsontext.Decoder
	scratch []byte

	values [fieldCount][]byte // as JSON
	differ [fieldCount]bool   // the field came twice, with two values
	err    error              // about the first bad field
}

var (
	parsers = sync.Pool{New: func() any { return new(parser) }}
	// Fields that count are checked one by one. The others are none of our business.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

// ParseEvent reads an event from JSON. Its error names the field and the cause.
func ParseEvent(data []byte) (Event, error) {
	p := parsers.Get().(*parser)
	defer parsers.Put(p)
	p.values, p.differ, p.err = [fieldCount][]byte{}, [fieldCount]bool{}, nil
	if err := p.scan(input.TrimBOM(data)); err != nil {
		return Event{}, err
	}

	id := p.identifier(fieldID)
	s := p.shape()
	e := Event{ID: id, Type: s.name, OrderID: p.identifier(fieldOrderID)}
	if s.payment {
		e.PaymentID = p.identifier(fieldPaymentID)
	}
	if s.refund {
		e.RefundID = p.identifier(fieldRefundID)
	}
	if s.own != 0 {
		e.OwnID = p.identifier(s.own)
	}
	if s.amount {
		e.Amount = p.amount()
	}
	if s.currency {
		e.Currency = strings.ToUpper(string(p.text(fieldCurrency)))
	}
	if p.err != nil {
		return Event{}, p.err
	}
	return e, nil
}

func (p *parser) scan(data []byte) error {
	if isBlank(data) {
		return errors.New("the event is empty")
	}
	p.source = *bytes.NewBuffer(data) // the decoder reads a Buffer in place
	d := &p.decoder
	d.Reset(&p.source, lenient...)
	if d.PeekKind() != '{' {
		if err := p.skip(); err != nil {
			return err
		}
		return fmt.Errorf("the event is not a JSON object: %s", terminal.Excerpt(bytes.TrimSpace(data)))
	}
	if _, err := d.ReadToken(); err != nil {
		return notJSON(err)
	}
	for d.PeekKind() == '"' {
		name, err := d.ReadValue()
		if err != nil {
			return notJSON(err)
		}
		f, start := p.fieldNamed(name), d.InputOffset()
		if err := p.skip(); err != nil {
			return err
		}
		if f < fieldCount {
			value := data[start:d.InputOffset()]
			for value[0] == ':' || value[0] <= ' ' {
				value = value[1:]
			}
			p.differ[f] = p.differ[f] || p.values[f] != nil && !bytes.Equal(p.values[f], value)
			p.values[f] = value
		}
	}
	if _, err := d.ReadToken(); err != nil {
		return notJSON(err)
	}
	if rest := data[d.InputOffset():]; !isBlank(rest) {
		return fmt.Errorf("the event is not valid JSON: more follows its closing brace: %s", terminal.Excerpt(bytes.TrimSpace(rest)))
	}
	return nil
}

// skip passes over one value.
func (p *parser) skip() error {
	d := &p.decoder
	for outside := d.StackDepth(); ; {
		if _, err := d.ReadToken(); err != nil {
			return notJSON(err)
		}
		switch depth := d.StackDepth(); {
		case depth <= outside:
			return nil
		case depth > maxDepth:
			return fmt.Errorf("the event's JSON is nested too deeply: the limit is a depth of %d", maxDepth)
		}
	}
}

// fieldNamed returns fieldCount for an unknown name.
func (p *parser) fieldNamed(quoted []byte) field {
	name, _ := p.unquote(quoted)
	for f, known := range fieldNames {
		if string(name) == known {
			return field(f)
		}
	}
	return fieldCount
}

// unquote's result is valid until its next call.
func (p *parser) unquote(quoted []byte) (text []byte, isUnicode bool) {
	if bytes.IndexByte(quoted, '\\') < 0 {
		text = quoted[1 : len(quoted)-1]
		return text, utf8.Valid(text)
	}
	var err error
	p.scratch, err = jsontext.AppendUnquote(p.scratch[:0], quoted)
	return p.scratch, err == nil
}

func (p *parser) fail(f field, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("field %s %s", fieldNames[f], fmt.Sprintf(format, args...))
	}
}

// value returns a field as JSON, or nil if it has no one value.
func (p *parser) value(f field) []byte {
	switch v := p.values[f]; {
	case v == nil:
		p.fail(f, "is missing")
	case p.differ[f]:
		p.fail(f, "is given twice, with different values")
	case v[0] == 'n':
		p.fail(f, "is missing: it is null")
	default:
		return v
	}
	return nil
}

func (p *parser) text(f field) []byte {
	v := p.value(f)
	if v == nil {
		return nil
	}
	if v[0] != '"' {
		p.fail(f, "must be a string, not %s", terminal.Excerpt(v))
		return nil
	}
	text, isUnicode := p.unquote(v)
	if !isUnicode {
		p.fail(f, "is not valid UTF-8: %s", terminal.Excerpt(v))
	}
	return p.bounded(f, text)
}

func (p *parser) bounded(f field, text []byte) []byte {
	switch {
	case len(text) == 0:
		p.fail(f, "is empty")
	case len(text) > MaxIdentifier:
		p.fail(f, "is too long: it has %d bytes, and the limit is %d", len(text), MaxIdentifier)
	default:
		return text
	}
	return nil
}

func (p *parser) identifier(f field) string {
	switch v := p.value(f); {
	case v == nil:
	case v[0] == '"':
		return string(p.text(f))
	case isInteger(v):
		return string(p.bounded(f, v))
	default:
		p.fail(f, "must be a string or an integer, not %s", terminal.Excerpt(v))
	}
	return ""
}

func (p *parser) shape() shape {
	name := p.text(fieldType)
	for _, s := range shapes {
		if s.name == string(name) {
			return s
		}
	}
	var known []string
	for _, s := range shapes {
		known = append(known, s.name)
	}
	p.fail(fieldType, "is unknown: %s is none of %s", terminal.Excerpt(p.values[fieldType]), strings.Join(known, ", "))
	return shape{}
}

func (p *parser) amount() int64 {
	switch v := p.value(fieldAmount); {
	case v == nil:
	case !isNumber(v):
		p.fail(fieldAmount, "must be a number, not %s", terminal.Excerpt(v))
	case v[0] == '-':
		p.fail(fieldAmount, "is negative: %s", terminal.Excerpt(v))
	case !isInteger(v):
		// Even 49.00 is refused: it is more likely 4900 cents than 49.
		p.fail(fieldAmount, "has a fraction or an exponent: %s; write whole minor units as an integer, such as 4999 for 49.99", terminal.Excerpt(v))
	default:
		n, err := strconv.ParseInt(string(v), 10, 64)
		if err != nil {
			p.fail(fieldAmount, "is too large: %s overflows the limit of 2^63-1", terminal.Excerpt(v))
		}
		return n
	}
	return 0
}

func isNumber(v []byte) bool  { return v[0] == '-' || '0' <= v[0] && v[0] <= '9' }
func isInteger(v []byte) bool { return isNumber(v) && !bytes.ContainsAny(v, ".eE") }

func isBlank(data []byte) bool {
	for _, c := range data {
		if c != ' ' && c != '\t' && c != '\r' && c != '\n' {
			return false
		}
	}
	return true
}

// notJSON leaves out the library's path to the error, which is the sender's text
// and of any length.
func notJSON(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the event is not valid JSON: it ends too soon")
	case ok:
		return fmt.Errorf("the event is not valid JSON: %w, at byte %d", syntax.Err, syntax.ByteOffset+1)
	}
	return fmt.Errorf("the event is not valid JSON: %w", err)
}
