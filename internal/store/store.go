// Package store is the contract between onceflow and the place where it keeps
// tokens, entities and the outbox. Package storetest checks a backend against it.
//
// Four rules hold for every method:
//
//   - Time is the store's clock, to the millisecond, never the caller's.
//   - After an error the caller knows nothing, and may repeat the call with the
//     same arguments. The repeat recognises an earlier success as its own.
//   - A nil error means that what the call wrote is as durable as configured.
//     So is what it read, if an ack, a publish or a caller's result can follow
//     from it: a finished token, a parcel or a due timer. An entity that is merely
//     looked at need not be.
//   - Names and keys are bytes. They compare exactly and are never interpreted.
package store

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"time"
)

// Format is the version of what all users of a store must understand. A backend records it on
// first use and refuses a higher one with ErrNewerFormat. What only one consumer's workers read
// goes by ownmsg.Format.
const Format = 1

// Errors that repeating a call cannot cure. Any other error is worth a retry.
var (
	// ErrForgot means that the store does not hold the Scope's StoreID.
	ErrForgot = errors.New("the store has lost its data, or is another store")
	// ErrDeposed means that the store holds another Epoch than the Scope's.
	ErrDeposed = errors.New("another worker owns the consumer")
	// ErrNewerFormat means that a later release of onceflow wrote the store.
	ErrNewerFormat = errors.New("the store was written by a newer release of onceflow")
)

// Backend is a store. Implementations are safe for concurrent use, also by
// several processes.
type Backend interface {
	Permits
	Tokens
	Entities
	Index
	Outbox
	Registers
	Counters
	Records

	// Inspect reports the server's settings that weaken the promise.
	Inspect(ctx context.Context) ([]Finding, error)
}

// Tidier is a Backend that needs a worker's help to give back the memory of expired tokens.
type Tidier interface {
	// Tidy does a bounded part of that work for a scope whose tokens last for retention, and may do
	// some for others. Each worker calls it once a second. It works when the store is full.
	Tidy(ctx context.Context, scope string, retention time.Duration) error
}

// Scope names whose data a call is about, and what the caller believes of it.
// Scopes never see each other's tokens, entities or outbox.
type Scope struct {
	// Name is a consumer's name or a scope of package idem: at most 255 bytes.
	Name string
	// StoreID and Epoch are the permit. Claim, Renew and Commit compare them
	// with the stored permit of every shard that they touch, atomically with
	// their writes, and fail with ErrForgot or ErrDeposed, in that order. A
	// zero StoreID turns the check off.
	StoreID, Epoch uint64
	// Share, unless it is zero, is part of the permit: it must be one that has been admitted.
	Share Share
}

// Permits let a worker notice that the store forgot everything, and let the
// owner of an ordered consumer fence off the one before it.
type Permits interface {
	// Bind gives the scope the store id proposed unless it has one, and returns
	// the one in force. Racing callers agree. Shards that lack the id, or hold
	// another, are given it with epoch zero.
	Bind(ctx context.Context, scope string, proposed uint64) (uint64, error)

	// Rebind replaces the store id from, or with zero the lack of one, by to, and keeps the epoch.
	// It fails with ErrForgot if a shard has neither. Once it returns, no call with the old id
	// writes anything, not even one that began before.
	Rebind(ctx context.Context, scope string, from, to uint64) error

	// Verify checks the permit on every shard, as a commit would.
	Verify(ctx context.Context, scope Scope) error

	// SetEpoch stores scope.Epoch on every shard, or fails with ErrForgot. Once
	// it returns, no call with another epoch writes anything, not even one that
	// began before.
	SetEpoch(ctx context.Context, scope Scope) error

	// Admit checks the store id and the epoch, and puts scope.Share on every shard in place of the
	// shares that have one of its partitions. It fails with ErrDeposed if one of those has a higher
	// serial. Once it returns, no call with one of them writes anything, not even one that began before.
	Admit(ctx context.Context, scope Scope) error
}

// Registers are small named values in groups, changed by compare-and-swap.
// Worker ids, the settled range and everything else off the hot path are built
// on them. Groups and names are at most 255 bytes; values are not empty.
type Registers interface {
	// Registers returns those of the named registers that exist, or the whole
	// group if none is named, and the store's time.
	Registers(ctx context.Context, group string, names ...string) (map[string][]byte, time.Time, error)

	// Swap sets a register to next if it holds prev, where nil stands for
	// absent. It reports true if it did, or if the register already had next.
	Swap(ctx context.Context, group, name string, prev, next []byte) (bool, error)
}

// SecretGroup is the group of registers that holds the secrets of idem.Secret.
const SecretGroup = "idem:secrets"

// Finding is a setting that weakens the promise.
type Finding struct {
	Setting string // the setting and its value, as the server names them
	Risk    string // what it can lose
	Fix     string // what to change
	Unsafe  bool   // effects can be lost or doubled with no fault at all
}

// Nonce returns a random number that is not zero, for a fence, a commit, a
// store id or an epoch.
func Nonce() uint64 {
	var b [8]byte
	for {
		_, _ = rand.Read(b[:]) // documented never to fail
		if n := binary.BigEndian.Uint64(b[:]); n != 0 {
			return n
		}
	}
}

// Millis is a duration as the stores keep it. It rounds up, so that nothing ends sooner than was asked.
func Millis(d time.Duration) int64 {
	ms := max(d, 0).Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
