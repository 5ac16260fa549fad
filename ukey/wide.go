package ukey

import "math/bits"

const wideBits = 256

// wide is the fields of a sealed key as one number, least significant word first.
// Unlike a big.Int it stays on the stack.
type wide [wideBits / 64]uint64

// push shifts a field in from the right.
func (w *wide) push(field uint64, width int) {
	for i, word := range w {
		w[i], field = word<<width|field, word>>(64-width)
	}
}

// pop undoes push.
func (w *wide) pop(width int) (field uint64) {
	for i := len(w) - 1; i >= 0; i-- {
		w[i], field = w[i]>>width|field<<(64-width), w[i]&(1<<width-1)
	}
	return field
}

// pushDigit appends a digit, and reports whether the number still fits.
func (w *wide) pushDigit(digit byte, radix uint64) bool {
	carry := uint64(digit)
	for i, word := range w {
		high, low := bits.Mul64(word, radix)
		w[i], carry = bits.Add64(low, carry, 0)
		carry += high
	}
	return carry == 0
}

// popDigit undoes pushDigit.
func (w *wide) popDigit(radix uint64) byte {
	var rest uint64
	for i := len(w) - 1; i >= 0; i-- {
		if rest|w[i] != 0 {
			w[i], rest = bits.Div64(rest, w[i], radix)
		}
	}
	return byte(rest)
}
