package ukey

import "fmt"

// Widths is the number of bits, from 1 to 64, of each of several fields. The first
// is the most significant.
type Widths []int

// Pack joins fields into one number, so that a plain key can hold more than three.
// The widths may add up to 64.
func (w Widths) Pack(fields ...uint64) (uint64, error) {
	if _, err := w.total("Widths", 64); err != nil {
		return 0, err
	}
	if err := w.hold(fields); err != nil {
		return 0, err
	}
	var n uint64
	for i, field := range fields {
		n = n<<w[i] | field
	}
	return n, nil
}

// Unpack undoes Pack. A number too large for the widths is ErrInvalid.
func (w Widths) Unpack(n uint64) ([]uint64, error) {
	total, err := w.total("Widths", 64)
	if err != nil {
		return nil, err
	}
	if n>>total != 0 {
		return nil, invalid("%d does not fit in %d bits", n, total)
	}
	fields := make([]uint64, len(w))
	for i := len(w) - 1; i >= 0; i-- {
		fields[i], n = n&(1<<w[i]-1), n>>w[i]
	}
	return fields, nil
}

func (w Widths) total(name string, limit int) (int, error) {
	total := 0
	for i, width := range w {
		if width < 1 || width > 64 {
			return 0, fmt.Errorf("ukey: %s[%d] is %d: it must be from 1 to 64", name, i, width)
		}
		total += width
	}
	if total == 0 || total > limit {
		return 0, fmt.Errorf("ukey: %s add up to %d bits: they must make 1 to %d", name, total, limit)
	}
	return total, nil
}

func (w Widths) hold(fields []uint64) error {
	if len(fields) != len(w) {
		return fmt.Errorf("ukey: got %d numbers for %d widths", len(fields), len(w))
	}
	for i, field := range fields {
		if field>>w[i] != 0 {
			return fmt.Errorf("ukey: number %d is %d, which does not fit in its %d bits", i+1, field, w[i])
		}
	}
	return nil
}
