package redisstore

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// The stored values, with sizes in bytes. Numbers are big-endian, and a time is
// milliseconds of Unix time in a double, which is what Lua computes with.
//
//	final token  state 1, fence 8, fingerprint 8, stamp 8, result
//	other token  state 1, fence 8, fingerprint 8, stamp 8,
//	             attempts 4, strikes 1, deaths 1, alone 1, deadline 8
//	lease        Claimed 1, fence 8, deadline 8
//	entity       entityMark 1, version 8, number 8, schema 4, expires 8, body
//	permit       store id 8, epoch 8
//	label        created 8, since 8, entries 4
//	timer        id 8, size of name 1, name, key
//	index entry  term 6, rank 8, key
//	count        value 8 (a double), time 8, note; under the name writer 8, index 2
//
// The first nine bytes of a token or lease are its head. That and an entity's
// version are all that a commit has to check.
//
// packed.go has what format 2 adds.
const (
	headSize       = 9
	finalTokenSize = 25
	openTokenSize  = 40
	entitySize     = 29
	labelSize      = 20

	entityMark = 'E'
	// refused is Released by a commit that failed. A repeat of that commit must
	// not take it for its own success.
	refused store.State = 5
)

var errDamaged = errors.New("a value is not in onceflow's format; does another program write under the same prefix?")

var order = binary.BigEndian

func uint48At(s string, at int) uint64 {
	return uint64(s[at])<<40 | uint64(s[at+1])<<32 | uint64(uint32At(s, at+2))
}

func uint64At(s string, at int) uint64 { return order.Uint64([]byte(s[at : at+8])) }

func uint32At(s string, at int) uint32 { return order.Uint32([]byte(s[at : at+4])) }

func millisAt(s string, at int) int64 { return int64(math.Float64frombits(uint64At(s, at))) }

func appendMillis(b []byte, ms int64) []byte {
	return order.AppendUint64(b, math.Float64bits(float64(ms)))
}

func bytesOrNil(s string) []byte {
	if s == "" {
		return nil
	}
	return []byte(s)
}

func appendHead(b []byte, state store.State, fence uint64) []byte {
	return order.AppendUint64(append(b, byte(state)), fence)
}

func appendToken(b []byte, fence uint64, c *store.CommitToken) []byte {
	t := &c.Token
	b = appendHead(b, t.State, fence)
	b = order.AppendUint64(order.AppendUint64(b, t.Fingerprint), uint64(t.Stamp))
	switch t.State {
	case store.Done:
		return append(b, t.Result...)
	case store.Released:
		b = append(order.AppendUint32(b, t.Attempts), t.Strikes, t.Deaths, 0)
		return appendMillis(b, store.Millis(c.Wait))
	default:
		return b
	}
}

// isFinal takes a stored token, or "" for none.
func isFinal(token string) bool { return token != "" && store.State(token[0]).Final() }

// parseToken also returns the deadline of a token that is not final.
func parseToken(s string) (t store.Token, deadline int64, err error) {
	if len(s) < finalTokenSize {
		return t, 0, errDamaged
	}
	t = store.Token{State: store.State(s[0]), Fingerprint: uint64At(s, 9), Stamp: int64(uint64At(s, 17))}
	if t.State == refused {
		t.State = store.Released
	}
	switch {
	case t.State == store.Done || t.State == store.Dead:
		t.Result = bytesOrNil(s[finalTokenSize:])
		return t, 0, nil
	case (t.State == store.Claimed || t.State == store.Released) && len(s) == openTokenSize:
		t.Attempts, t.Strikes, t.Deaths = uint32At(s, 25), s[29], s[30]
		return t, millisAt(s, 32), nil
	default:
		return t, 0, errDamaged
	}
}

// appendEntity never makes one compact that expires, since its tokens may have to outlive it.
func appendEntity(b []byte, e *store.Entity, format2 bool) []byte {
	if format2 && e.Expires.IsZero() {
		return appendCompact(b, e)
	}
	var expires int64
	if !e.Expires.IsZero() {
		expires = max(e.Expires.UnixMilli(), 1) // Redis would refuse less, half-way through a commit
	}
	b = order.AppendUint64(append(b, entityMark), uint64(e.Version))
	b = order.AppendUint32(order.AppendUint64(b, uint64(e.Number)), e.Schema)
	return append(appendMillis(b, expires), e.Body...)
}

// parseEntity takes a reply, which is nil for an absent entity.
func parseEntity(r reply) (store.Entity, error) {
	if r.absent() {
		return store.Entity{}, nil
	}
	s := r.text()
	if isCompact(s) {
		return parseCompact(s)
	}
	if len(s) < entitySize || s[0] != entityMark {
		return store.Entity{}, errDamaged
	}
	e := store.Entity{
		Version: int64(uint64At(s, 1)),
		Number:  int64(uint64At(s, 9)),
		Schema:  uint32At(s, 17),
		Body:    bytesOrNil(s[entitySize:]),
	}
	if expires := millisAt(s, 21); expires != 0 {
		e.Expires = time.UnixMilli(expires)
	}
	return e, nil
}

func appendTimer(b []byte, t *store.Timer) []byte {
	b = append(order.AppendUint64(b, uint64(t.ID)), byte(len(t.Name)))
	return append(append(b, t.Name...), t.Key...)
}

func parseTimer(s string) (store.Timer, error) {
	if len(s) < 9 || len(s) < 9+int(s[8]) {
		return store.Timer{}, errDamaged
	}
	keyAt := 9 + int(s[8])
	return store.Timer{ID: int64(uint64At(s, 0)), Name: s[9:keyAt], Key: s[keyAt:]}, nil
}

func packPermit(s store.Scope) []byte {
	return order.AppendUint64(order.AppendUint64(make([]byte, 0, 16), s.StoreID), s.Epoch)
}

func pack(n uint64) []byte { return order.AppendUint64(nil, n) }
