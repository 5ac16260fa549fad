package redisstore

import (
	"encoding/binary"
	"math"
	"math/bits"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// The values that format 2 adds to those of record.go. packed.lua says where they lie.
//
//	packed token    twice the expiry in grains, plus one if dead 4, the end of the fence 3,
//	                fingerprint 8, stamp 8, result
//	compact entity  compactMark plus the number of tokens 1,
//	                for each token its id 16 and the packed token, which has no result,
//	                number 8, version 1 (or longVersion and 8), schema (a varint, its top bit last), body
//
// The oldest token comes last, and its stamp is usually the entity's number. Those eight bytes are
// then stored once, and the first byte has sharedMark.
const (
	packedSize   = 23
	recordedSize = len(store.TokenID{}) + packedSize

	compactMark = 0x80
	sharedMark  = 0x10
	longVersion = 0xff
	toPack      = 8 // see commit.lua
)

// writesFormat2 reports whether a call packs tokens and writes compact entities. Only a consumer's
// workers and those who move it present a permit, and they keep the first release away. Programs
// that use package idem, and an erasure, may share their data with that release at any time.
func writesFormat2(scope store.Scope) bool { return scope.StoreID != 0 }

// packable reports whether a token that is to last for life need not stay loose.
//
// One without a stamp is of package idem. One with a strike has been taken from a worker that may
// still send its commit, and only the whole fence is sure to tell that from a repeat.
func packable(t *store.Token, life time.Duration) bool {
	const (
		longestValue = 64 // that Redis packs
		longestLife  = 100 * 365 * 24 * time.Hour
	)
	return t.State.Final() && t.Stamp != 0 && t.Strikes == 0 &&
		packedSize+len(t.Result) <= longestValue && life >= store.ExpiryGrain && life <= longestLife
}

// appendToPack appends a packed token with a byte in place of its expiry, which the script knows.
func appendToPack(b []byte, fence uint64, t *store.Token) []byte {
	b = append(b, toPack+byte(t.State), byte(fence>>16), byte(fence>>8), byte(fence))
	b = order.AppendUint64(order.AppendUint64(b, t.Fingerprint), uint64(t.Stamp))
	if t.State == store.Done {
		b = append(b, t.Result...)
	}
	return b
}

func parsePacked(id, s string) (store.TokenRecord, error) {
	if len(id) != len(store.TokenID{}) || len(s) < packedSize {
		return store.TokenRecord{}, errDamaged
	}
	expiry := uint32At(s, 0)
	return store.TokenRecord{
		ID:      store.TokenID([]byte(id)),
		Expires: time.UnixMilli(int64(expiry/2) * store.ExpiryGrain.Milliseconds()),
		Token: store.Token{
			State: store.Done + store.State(expiry%2), Fingerprint: uint64At(s, 7), Stamp: int64(uint64At(s, 15)), Result: bytesOrNil(s[packedSize:]),
		},
	}, nil
}

// appendCompact appends an entity that has no tokens yet.
func appendCompact(b []byte, e *store.Entity) []byte {
	b = order.AppendUint64(append(b, compactMark), uint64(e.Number))
	if uint64(e.Version) < longVersion {
		b = append(b, byte(e.Version))
	} else {
		b = order.AppendUint64(append(b, longVersion), uint64(e.Version))
	}
	return append(binary.AppendUvarint(b, uint64(bits.RotateLeft32(e.Schema, 1))), e.Body...)
}

func isCompact(record string) bool { return record != "" && record[0] >= compactMark }

// splitRecord returns a compact record from its number on, and its tokens. Both are empty for any
// other record, and for one that is too short.
func splitRecord(record string) (entity, tokens string) {
	if !isCompact(record) {
		return "", ""
	}
	end := 1 + recordedSize*int(record[0]%sharedMark)
	numberAt := end
	if record[0]&sharedMark != 0 {
		numberAt -= 8
	}
	if end > len(record) || numberAt < 1 {
		return "", ""
	}
	return record[numberAt:], record[1:end]
}

func parseCompact(record string) (store.Entity, error) {
	s, _ := splitRecord(record)
	if len(s) < 9 || s[8] == longVersion && len(s) < 17 {
		return store.Entity{}, errDamaged
	}
	e := store.Entity{Number: int64(uint64At(s, 0)), Version: int64(s[8])}
	if s = s[9:]; e.Version == longVersion {
		e.Version, s = int64(uint64At(s, 0)), s[8:]
	}
	schema, size := binary.Uvarint([]byte(s[:min(len(s), binary.MaxVarintLen32)]))
	if size <= 0 || schema > math.MaxUint32 {
		return store.Entity{}, errDamaged
	}
	e.Schema, e.Body = bits.RotateLeft32(uint32(schema), -1), bytesOrNil(s[size:])
	return e, nil
}
