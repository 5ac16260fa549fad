package idgen

import (
	"fmt"
	"time"
)

// defaultEpoch is 2024-01-01T00:00:00Z. Stored IDs depend on it.
const defaultEpoch = 1704067200000

// Layout says how an ID's 63 bits are divided, from the highest down. The zero
// value is 41, 5, 5 and 12 bits from the start of 2024, which lasts until 2093.
type Layout struct {
	// Epoch is the time of timestamp zero, taken to the millisecond.
	Epoch time.Time

	// The widths are all zero, for the default, or add up to 63. Only
	// DatacenterBits and WorkerBits may then be zero.
	TimeBits, DatacenterBits, WorkerBits, SequenceBits uint8
}

// Parts is what an ID is made of.
type Parts struct {
	Time                         time.Time // in UTC
	Datacenter, Worker, Sequence int
}

// Split takes an ID apart. It returns the zero Parts for a negative ID, and for
// a layout whose widths New would refuse.
func (l Layout) Split(id ID) Parts {
	l = l.withDefaults()
	if id < 0 || l.validate() != nil {
		return Parts{}
	}
	rest := int64(id)
	take := func(bits uint8) int {
		field := rest & mask(bits)
		rest >>= bits
		return int(field)
	}
	var p Parts
	p.Sequence = take(l.SequenceBits)
	p.Worker = take(l.WorkerBits)
	p.Datacenter = take(l.DatacenterBits)
	p.Time = time.UnixMilli(l.Epoch.UnixMilli() + rest).UTC()
	return p
}

// Lowest returns the lowest ID of t's millisecond, so that a range of times
// becomes a range of IDs. For a time before the epoch that is 0; for one past the
// layout's end, the error is ErrExhausted.
func (l Layout) Lowest(t time.Time) (ID, error) {
	l = l.withDefaults()
	if err := l.validate(); err != nil {
		return 0, err
	}
	if t.Before(l.Epoch) {
		return 0, nil
	}
	epoch := l.Epoch.UnixMilli()
	if end := time.UnixMilli(epoch + mask(l.TimeBits) + 1); !t.Before(end) {
		return 0, fmt.Errorf("%w: %s is past its end, %s", ErrExhausted,
			t.UTC().Format(time.RFC3339Nano), end.UTC().Format(time.RFC3339Nano))
	}
	return ID(t.UnixMilli()-epoch) << (63 - l.TimeBits), nil
}

func (l Layout) withDefaults() Layout {
	if l.Epoch.IsZero() {
		l.Epoch = time.UnixMilli(defaultEpoch)
	}
	if l.TimeBits|l.DatacenterBits|l.WorkerBits|l.SequenceBits == 0 {
		l.TimeBits, l.DatacenterBits, l.WorkerBits, l.SequenceBits = 41, 5, 5, 12
	}
	return l
}

func (l Layout) validate() error {
	sum := int(l.TimeBits) + int(l.DatacenterBits) + int(l.WorkerBits) + int(l.SequenceBits)
	if sum != 63 {
		return fmt.Errorf("idgen: Layout.TimeBits, DatacenterBits, WorkerBits and SequenceBits add up to %d: they must make 63", sum)
	}
	if l.TimeBits == 0 || l.SequenceBits == 0 {
		return fmt.Errorf("idgen: Layout.TimeBits is %d and SequenceBits %d: neither may be zero", l.TimeBits, l.SequenceBits)
	}
	return nil
}

func mask(bits uint8) int64 { return 1<<bits - 1 }
