package idgen

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
)

// ID is a Snowflake ID. As text it is a decimal number, in JSON a string, since
// JavaScript loses digits past 53 bits, and in SQL a BIGINT. No generator issues
// zero, so zero can stand for none.
type ID int64

// Parse reads an ID as String writes it: decimal digits and nothing else.
func Parse(s string) (ID, error) {
	const maxDigits = 19
	if len(s) <= maxDigits {
		if n, err := strconv.ParseUint(s, 10, 63); err == nil {
			return ID(n), nil
		}
	}
	return 0, fmt.Errorf("idgen: %.40q is not an ID: want a decimal number from 0 to 9223372036854775807", s)
}

// String returns the ID in decimal.
func (id ID) String() string { return strconv.FormatInt(int64(id), 10) }

// AppendText implements encoding.TextAppender.
func (id ID) AppendText(b []byte) ([]byte, error) {
	if id < 0 {
		return b, negative(int64(id))
	}
	return strconv.AppendInt(b, int64(id), 10), nil
}

// MarshalText implements encoding.TextMarshaler, and makes the ID a string in JSON.
func (id ID) MarshalText() ([]byte, error) { return id.AppendText(make([]byte, 0, 19)) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error { return id.parse(string(text)) }

// UnmarshalJSON takes a string or a number. Null leaves the ID as it is.
func (id *ID) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	if n := len(data); n >= 2 && data[0] == '"' && data[n-1] == '"' {
		data = data[1 : n-1]
	}
	return id.parse(string(data))
}

// Value implements driver.Valuer.
func (id ID) Value() (driver.Value, error) {
	if id < 0 {
		return nil, negative(int64(id))
	}
	return int64(id), nil
}

// Scan implements sql.Scanner, for integer and text columns.
func (id *ID) Scan(src any) error {
	switch v := src.(type) {
	case int64:
		if v < 0 {
			return negative(v)
		}
		*id = ID(v)
		return nil
	case uint64:
		return id.parse(strconv.FormatUint(v, 10))
	case []byte:
		return id.parse(string(v))
	case string:
		return id.parse(v)
	case nil:
		return errors.New("idgen: NULL is not an ID: scan into sql.Null[idgen.ID]")
	default:
		return fmt.Errorf("idgen: cannot scan a %T into an ID: use a BIGINT or text column", src)
	}
}

func (id *ID) parse(s string) error {
	parsed, err := Parse(s)
	if err == nil {
		*id = parsed
	}
	return err
}

func negative(n int64) error { return fmt.Errorf("idgen: %d is not an ID: it is negative", n) }
