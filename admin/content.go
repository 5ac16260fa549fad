package admin

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// Content is bytes for people and for JSON: as text if that is what they are.
type Content struct {
	Text   string `json:"data,omitempty"`
	Binary []byte `json:"data_base64,omitempty"`
}

func newContent(data []byte) Content {
	control := func(r rune) bool { return r < ' ' && !unicode.IsSpace(r) }
	if utf8.Valid(data) && !bytes.ContainsFunc(data, control) {
		return Content{Text: string(data)}
	}
	return Content{Binary: data}
}

// Bytes returns the content exactly.
func (c Content) Bytes() []byte { return append([]byte(c.Text), c.Binary...) }
