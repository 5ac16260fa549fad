package idemhttp

import (
	"errors"
	"fmt"
	"strings"
)

const (
	keyHeader      = "Idempotency-Key"
	replayedHeader = "Idempotent-Replayed"
	maxKey         = 255
)

var errLongKey = fmt.Errorf("is longer than %d bytes", maxKey)

// parseKey reads the header's values. The draft wants a string in quotes, as RFC
// 8941 defines it, and most clients send the key bare. Both name the same key. An
// error completes the sentence "The header ...".
func parseKey(values []string) (key string, err error) {
	if len(values) != 1 {
		return "", errors.New("appears more than once")
	}
	key = strings.Trim(values[0], " \t")
	if len(key) > 4*maxKey {
		return "", errLongKey
	}
	if strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c > '~' }) {
		return "", errors.New("has a character that is not printable ASCII")
	}
	if quoted, ok := strings.CutPrefix(key, `"`); ok {
		if key, err = unquote(quoted); err != nil {
			return "", err
		}
	}
	switch {
	case key == "":
		return "", errors.New("is empty")
	case len(key) > maxKey:
		return "", errLongKey
	}
	return key, nil
}

// unquote reads what follows an opening quote.
func unquote(s string) (string, error) {
	var key strings.Builder
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			// Parameters may follow. None is defined, so they are ignored.
			if rest := s[i+1:]; rest != "" && rest[0] != ';' {
				return "", errors.New("has text after its closing quote")
			}
			return key.String(), nil
		case '\\':
			if i++; i == len(s) || s[i] != '"' && s[i] != '\\' {
				return "", errors.New("has a backslash before something other than a quote or a backslash")
			}
		}
		key.WriteByte(s[i])
	}
	return "", errors.New("has no closing quote")
}
