package ukey

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// A plain key is its segments, its random characters, and three characters of
// meta: version<<12 | len1<<8 | len2<<4 | len3.
const (
	maxSegments = 3
	metaLength  = 3
	maxVersion  = 31
	maxRandom   = 64
	// minPlainRadix is the least whose three digits hold the 17 bits of meta.
	minPlainRadix = 51
)

// PlainConfig describes plain keys. The zero value gives base 62, version 0 and
// no random characters.
type PlainConfig struct {
	// Alphabet is the digits from zero up: 51 or more distinct printable ASCII
	// characters. Shuffling it hides nothing.
	Alphabet string
	// Version, from 0 to 31, is carried in each key. Decode refuses any other.
	Version int
	// Random is how many random characters, at most 64, vary the look of a key.
	// They carry nothing and protect nothing. Decode refuses any other number.
	Random int
}

type plain struct {
	alphabet
	version, random int
}

// NewPlain returns a codec whose keys hold one to three numbers, and are as short
// as those are small. Anyone can read and forge them.
func NewPlain(cfg PlainConfig) (*Codec, error) {
	if cfg.Version < 0 || cfg.Version > maxVersion {
		return nil, fmt.Errorf("ukey: PlainConfig.Version is %d: it must be from 0 to %d", cfg.Version, maxVersion)
	}
	if cfg.Random < 0 || cfg.Random > maxRandom {
		return nil, fmt.Errorf("ukey: PlainConfig.Random is %d: it must be from 0 to %d", cfg.Random, maxRandom)
	}
	a, err := newAlphabet("PlainConfig.Alphabet", cfg.Alphabet, minPlainRadix)
	if err != nil {
		return nil, err
	}
	return &Codec{plain: &plain{alphabet: a, version: cfg.Version, random: cfg.Random}}, nil
}

// Describe returns the config that made a plain key in this codec's alphabet,
// whatever its version and number of random characters. A program that has
// printed several versions uses it to pick the codec.
func (c *Codec) Describe(key string) (PlainConfig, error) {
	if c.plain == nil {
		return PlainConfig{}, errors.New("ukey: only a codec from NewPlain can describe a key")
	}
	k, err := c.plain.parse(key)
	if err != nil {
		return PlainConfig{}, err
	}
	return PlainConfig{Alphabet: c.plain.chars, Version: k.version, Random: k.random}, nil
}

func (p *plain) encode(numbers []uint64) (string, error) {
	if len(numbers) == 0 || len(numbers) > maxSegments {
		return "", fmt.Errorf("ukey: a plain key holds 1 to %d numbers, not %d: Widths.Pack joins several into one", maxSegments, len(numbers))
	}
	var buf [maxKey]byte
	digits := buf[:0]
	meta := uint64(p.version) << 12
	for i, n := range numbers {
		start := len(digits)
		digits = p.appendNumber(digits, n, 1)
		meta |= uint64(len(digits)-start) << lengthShift(i)
	}
	for range p.random {
		digits = append(digits, byte(rand.Uint64N(p.radix)))
	}
	return p.write(p.appendNumber(digits, meta, metaLength)), nil
}

func lengthShift(segment int) int { return 8 - 4*segment }

// appendNumber appends n in at least width digits.
func (p *plain) appendNumber(digits []byte, n uint64, width int) []byte {
	start := len(digits)
	for ; n > 0 || len(digits)-start < width; n /= p.radix {
		digits = append(digits, byte(n%p.radix))
	}
	slices.Reverse(digits[start:])
	return digits
}

func (p *plain) decode(key string) ([]uint64, error) {
	k, err := p.parse(key)
	switch {
	case err != nil:
		return nil, err
	case k.version != p.version:
		return nil, invalid("its version is %d, not %d", k.version, p.version)
	case k.random != p.random:
		return nil, invalid("it has %d random characters, not %d", k.random, p.random)
	}
	numbers := make([]uint64, k.count)
	copy(numbers, k.segments[:])
	return numbers, nil
}

type plainKey struct {
	segments               [maxSegments]uint64
	count, version, random int
}

func (p *plain) parse(key string) (k plainKey, err error) {
	var buf [maxKey]byte
	digits, err := p.read(&buf, key)
	if err != nil {
		return k, err
	}
	if len(digits) <= metaLength {
		return k, invalid("it has %d characters, and no key has fewer than %d", len(digits), metaLength+1)
	}
	rest := digits[:len(digits)-metaLength]
	meta, _ := p.number(digits[len(rest):])
	if k.version = int(meta >> 12); k.version > maxVersion {
		return k, invalid("its version is %d, and none is above %d", k.version, maxVersion)
	}
	for i := range maxSegments {
		length := int(meta >> lengthShift(i) & 0xf)
		switch {
		case length == 0 && i > 0:
			continue
		case length == 0 || k.count < i:
			return k, invalid("segment %d is missing", k.count+1)
		case length > len(rest):
			return k, invalid("the length of segment %d overruns the key", i+1)
		case length > 1 && rest[0] == 0:
			return k, invalid("segment %d has a leading zero digit", i+1)
		}
		var ok bool
		if k.segments[i], ok = p.number(rest[:length]); !ok {
			return k, invalid("segment %d overflows 64 bits", i+1)
		}
		rest, k.count = rest[length:], i+1
	}
	if k.random = len(rest); k.random > maxRandom {
		return k, invalid("it has %d random characters, and no key has more than %d", k.random, maxRandom)
	}
	return k, nil
}

func (p *plain) number(digits []byte) (n uint64, ok bool) {
	for _, d := range digits {
		high, low := bits.Mul64(n, p.radix)
		sum, carry := bits.Add64(low, uint64(d), 0)
		if high|carry != 0 {
			return 0, false
		}
		n = sum
	}
	return n, true
}
