package store

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// Share is a worker's turn at some partitions of a consumer. The zero Share is none.
//
// One with no partitions is a turn at healing the store. Only a later one of those takes its place,
// in whatever epoch, so it stays ended even if a late SetEpoch brings its epoch back.
type Share struct {
	// Serial is higher for a later turn within an epoch.
	Serial uint64
	// Partitions has a bit for each.
	Partitions [32]byte
}

// shareSize is that of Scope.AppendShare.
const shareSize = 48

// AppendShare appends the epoch, the serial and the partitions.
func (s *Scope) AppendShare(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, s.Epoch), s.Share.Serial)
	return append(b, s.Share.Partitions[:]...)
}

// Shares is for backends: the shares that have been admitted, as AppendShare writes them.
type Shares []byte

// Check fails with ErrDeposed if the scope has a share that is not among them.
func (all Shares) Check(scope Scope) error {
	if scope.Share.Serial == 0 {
		return nil
	}
	mine := scope.AppendShare(nil)
	for share := range slices.Chunk(all, shareSize) {
		if bytes.Equal(share, mine) {
			return nil
		}
	}
	return ErrDeposed
}

// With returns the shares as Permits.Admit leaves them.
func (all Shares) With(scope Scope) (Shares, error) {
	mine := scope.AppendShare(nil)
	next := slices.Clone(mine)
	for share := range slices.Chunk(all, shareSize) {
		overlap := heals(share) && heals(mine)
		for i, bits := range share[16:] {
			overlap = overlap || bits&mine[16+i] != 0
		}
		switch {
		case !bytes.Equal(share[:8], mine[:8]) && !heals(share): // of another epoch
		case !overlap:
			next = append(next, share...)
		case binary.BigEndian.Uint64(share[8:]) > scope.Share.Serial:
			return all, ErrDeposed
		}
	}
	return next, nil
}

func heals(share []byte) bool { return [32]byte(share[16:]) == [32]byte{} }
