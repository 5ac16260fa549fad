// Package words shortens the names and ids that entities store. Any bytes can be packed, and come
// back as they were. The packed form needs nothing else to be read, and is a row of:
//
//	0x00, a text     bytes as they are
//	0x01, 16 bytes   a UUID in lower case
//	0x02             the boundary of two texts of a list
//	0x03 to 0x1f     so many bytes follow, each two decimal or lower-case hexadecimal digits
//	0x20 to 0x7f     itself
//	0x80 and above   a word of the list, after a dot if the byte before is a word too
package words

import (
	"encoding/hex"
	"strings"

	"github.com/onceflow/onceflow/internal/format/wire"
)

const (
	verbatim  = 0x00
	uuid      = 0x01
	boundary  = 0x02
	firstWord = 0x80

	fewestPairs, mostPairs = 0x03, 0x1f

	uuidSize, uuidLength = 16, 36
)

// codes is a hash table of the words, with open addressing.
var codes = func() (table [1024]byte) {
	for i, word := range list {
		at := slot(word)
		for table[at] != 0 {
			at = (at + 1) % len(table)
		}
		table[at] = firstWord + byte(i)
	}
	return table
}()

func slot(word string) int {
	return (int(word[0])*37 + int(word[len(word)/2])*11 + len(word)*131) % 1024
}

// codeOf returns zero for what is no word of the list.
func codeOf(word string) byte {
	for at := slot(word); ; at = (at + 1) % len(codes) {
		if code := codes[at]; code == 0 || list[code-firstWord] == word {
			return code
		}
	}
}

// Append packs a text. That makes it at most four bytes longer, if it is under 2 MiB.
func Append(b []byte, text string) []byte {
	if head := len(text) - uuidLength; head >= 0 && isUUID(text[head:]) {
		b = append(appendWords(b, text[:head]), uuid)
		for _, part := range uuidParts {
			b = appendPairs(b, text[head+part[0]:head+part[1]])
		}
		return b
	}
	return appendWords(b, text)
}

func appendWords(b []byte, text string) []byte {
	afterWord := -2 // where the last word of the list ended
	for i := 0; i < len(text); {
		if pairs := countDigits(text[i:min(len(text), i+2*mostPairs)]) / 2; pairs >= fewestPairs {
			b, i = appendPairs(append(b, byte(pairs)), text[i:i+2*pairs]), i+2*pairs
			continue
		}
		end := i
		for end < len(text) && 'a' <= text[end] && text[end] <= 'z' {
			end++
		}
		if end == i {
			if text[i] < ' ' || text[i] >= firstWord {
				return wire.AppendText(append(b, verbatim), text[i:])
			}
			b, i = append(b, text[i]), i+1
			continue
		}
		switch code := codeOf(text[i:end]); {
		case code == 0:
			b = append(b, text[i:end]...)
		case afterWord == i-1 && text[i-1] == '.':
			b[len(b)-1], afterWord = code, end
		default:
			b, afterWord = append(b, code), end
		}
		i = end
	}
	return b
}

// countDigits returns how many hexadecimal digits a text begins with.
func countDigits(text string) (n int) {
	for n < len(text) && ('0' <= text[n] && text[n] <= '9' || 'a' <= text[n] && text[n] <= 'f') {
		n++
	}
	return n
}

func appendPairs(b []byte, digits string) []byte {
	b, _ = hex.AppendDecode(b, []byte(digits))
	return b
}

// uuidParts is where the digits of a UUID begin and end.
var uuidParts = [...][2]int{{0, 8}, {9, 13}, {14, 18}, {19, 23}, {24, 36}}

func isUUID(text string) bool {
	for _, part := range uuidParts {
		if part[0] > 0 && text[part[0]-1] != '-' || countDigits(text[part[0]:part[1]]) < part[1]-part[0] {
			return false
		}
	}
	return true
}

// AppendNext packs a text of a list, other than the first.
func AppendNext(b []byte, text string) []byte { return Append(append(b, boundary), text) }

// AppendField packs a text, with the packed length in front.
func AppendField(b []byte, text string) []byte {
	var room [128]byte
	return wire.AppendText(b, Append(room[:0], text))
}

// Field reads what AppendField wrote.
func Field(r *wire.Reader) string {
	text, ok := Text(r.Bytes())
	if !ok {
		r.Fail()
	}
	return text
}

// Text undoes Append. It reports false if packed is corrupt.
func Text(packed []byte) (string, bool) {
	text, rest, ok := first(packed)
	return text, ok && rest == nil
}

// List undoes Append and AppendNext.
func List(packed []byte) (texts []string, ok bool) {
	for ok = true; ok && packed != nil; {
		var text string
		text, packed, ok = first(packed)
		texts = append(texts, text)
	}
	return texts, ok
}

// first unpacks up to a boundary. rest is nil if there is none.
func first(packed []byte) (_ string, rest []byte, ok bool) {
	if len(packed) == 1 && packed[0] >= firstWord {
		return list[packed[0]-firstWord], nil, true
	}
	var room [128]byte
	text, afterWord := room[:0], false
	for len(packed) > 0 {
		c := packed[0]
		switch packed = packed[1:]; {
		case c >= firstWord && afterWord:
			text = append(append(text, '.'), list[c-firstWord]...)
		case c >= firstWord:
			text = append(text, list[c-firstWord]...)
		case c >= ' ':
			text = append(text, c)
		case c == boundary:
			return string(text), packed, true
		case c == uuid && len(packed) >= uuidSize:
			digits := hex.EncodeToString(packed[:uuidSize])
			text = append(text, strings.Join([]string{digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]}, "-")...)
			packed = packed[uuidSize:]
		case c >= fewestPairs && int(c) <= len(packed):
			text, packed = hex.AppendEncode(text, packed[:c]), packed[c:]
		case c == verbatim:
			r := wire.NewReader(packed)
			if text, packed = append(text, r.Bytes()...), r.Rest(); r.Err() != nil {
				return "", nil, false
			}
		default:
			return "", nil, false
		}
		afterWord = c >= firstWord
	}
	return string(text), nil, true
}
