// Package ukey turns numbers into short keys and back, with no table between:
// order references, invitation codes, the tail of a link.
//
// A plain key ([NewPlain]) can be read and forged by anyone. A sealed key
// ([NewSealed]) has a fixed length, looks random, and opens only with the secret.
// Neither format will ever change, so keys are safe to print.
package ukey

import (
	"errors"
	"fmt"
)

// ErrInvalid is what every error of Decode and Unpack matches: the key is not one
// that this codec makes.
var ErrInvalid = errors.New("ukey: invalid key")

const defaultAlphabet = "0a234b678915cdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// maxKey is the length of the longest key in either format.
const maxKey = 128

// Codec encodes and decodes keys of one format. It is safe for concurrent use.
type Codec struct {
	// One is set. Behind an interface, Encode's arguments would be allocated.
	plain  *plain
	sealed *sealed
}

var errNoFormat = errors.New("ukey: the Codec is empty: get one from NewPlain or NewSealed")

// Encode returns the key for the numbers: one to three of them for a plain key,
// and one for each width for a sealed key.
func (c *Codec) Encode(numbers ...uint64) (string, error) {
	switch {
	case c.plain != nil:
		return c.plain.encode(numbers)
	case c.sealed != nil:
		return c.sealed.encode(numbers)
	default:
		return "", errNoFormat
	}
}

// Decode returns the numbers that Encode was given. The key may be anything that
// a stranger sent.
func (c *Codec) Decode(key string) ([]uint64, error) {
	switch {
	case c.plain != nil:
		return c.plain.decode(key)
	case c.sealed != nil:
		return c.sealed.decode(key)
	default:
		return nil, errNoFormat
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// alphabet maps digits to characters and back.
type alphabet struct {
	chars  string
	radix  uint64
	digits [256]byte
}

const foreign = 0xff

func newAlphabet(field, chars string, least int) (alphabet, error) {
	if chars == "" {
		chars = defaultAlphabet
	}
	a := alphabet{chars: chars, radix: uint64(len(chars))}
	for i := range a.digits {
		a.digits[i] = foreign
	}
	for i, c := range chars {
		if c <= ' ' || c > '~' {
			return alphabet{}, fmt.Errorf("ukey: %s has %q: use printable ASCII without spaces", field, c)
		}
		if a.digits[c] != foreign {
			return alphabet{}, fmt.Errorf("ukey: %s has %q twice", field, c)
		}
		a.digits[c] = byte(i)
	}
	if len(chars) < least {
		return alphabet{}, fmt.Errorf("ukey: %s has %d characters: it needs at least %d", field, len(chars), least)
	}
	return a, nil
}

// read returns the key's digits, in buf.
func (a *alphabet) read(buf *[maxKey]byte, key string) ([]byte, error) {
	if len(key) > maxKey {
		return nil, invalid("it has %d bytes, and no key has more than %d", len(key), maxKey)
	}
	for i := range len(key) {
		if buf[i] = a.digits[key[i]]; buf[i] == foreign {
			return nil, invalid("character %d, %+.1q, is not in the alphabet", i+1, key[i:])
		}
	}
	return buf[:len(key)], nil
}

// write returns the key with those digits, which it overwrites.
func (a *alphabet) write(digits []byte) string {
	for i, d := range digits {
		digits[i] = a.chars[d]
	}
	return string(digits)
}
