package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/format/index"
)

// Tokens is the hot path: the claim and the commit of the protocol.
//
// Both take a batch of groups. A group is the messages of one key, or a single
// message without a key. Each group gets one verdict, is written whole or not at
// all, and does not affect the others. Within one call no key and no token
// appears twice. A call carries at most MaxBatch tokens.
type Tokens interface {
	// Claim leases tokens, and the entity of their key, and fills in the answers.
	Claim(ctx context.Context, c *Claim) error

	// Renew extends the leases of each Leased by lease from now, if all of them
	// are still claimed under its fence, expired or not. Otherwise it sets Lost.
	Renew(ctx context.Context, scope Scope, lease time.Duration, leased []Leased) error

	// Commit finishes or releases claimed tokens and stores their effects.
	Commit(ctx context.Context, c *Commit) error

	// Forgive zeroes Strikes and Deaths of those tokens that are claimed or
	// released, under whatever fence. A worker that lost its lease and lived
	// calls it.
	Forgive(ctx context.Context, scope string, leased []Leased) error

	// Token reads one token, or returns nil if it is absent or has expired.
	Token(ctx context.Context, scope, key string, id TokenID) (*Token, error)
}

// MaxBatch is the most tokens in one call.
const MaxBatch = 1024

// ExpiryGrain is how much longer than it was asked a backend may keep a token, if it was asked for
// at least as long. It rounds the expiry up to a multiple of this.
const ExpiryGrain = 4096 * time.Millisecond

// TokenID stands for (scope, key, id), so that a token's size does not depend
// on theirs.
type TokenID [16]byte

// NewTokenID derives a TokenID. Stored tokens depend on it: it must not change.
func NewTokenID(scope, key, id string) TokenID {
	b := make([]byte, 0, 256)
	b = append(binary.AppendUvarint(b, uint64(len(scope))), scope...)
	b = append(binary.AppendUvarint(b, uint64(len(key))), key...)
	sum := sha256.Sum256(append(b, id...))
	return TokenID(sum[:16])
}

// Fingerprint hashes what a message says. It is never zero, and must not change.
func Fingerprint(content []byte) uint64 {
	sum := sha256.Sum256(content)
	return max(binary.BigEndian.Uint64(sum[:]), 1)
}

// State is where a token stands. The values are stored.
type State uint8

// The states. Done and Dead are final until the token expires.
const (
	Claimed  State = 1
	Released State = 2
	Done     State = 3
	Dead     State = 4
)

// Final reports whether the state is Done or Dead.
func (s State) Final() bool { return s == Done || s == Dead }

// Token is the record of one message. A backend need not keep Attempts, Strikes
// and Deaths once the token is final.
type Token struct {
	State       State
	Strikes     uint8  // takeovers of an expired claim; stops at 255
	Deaths      uint8  // those of the Strikes whose claim was made Alone
	Attempts    uint32 // runs of the handler that failed
	Stamp       int64  // given at the first claim, and kept
	Fingerprint uint64 // likewise
	Result      []byte // what package idem returns to later callers; only when Done
}

// Claim is one call of Tokens.Claim.
type Claim struct {
	Scope Scope
	Fence uint64 // a Nonce; the same only when the call is repeated
	Lease time.Duration
	// Retention is how long an abandoned claim is kept at least.
	Retention time.Duration
	// Orphan says that no redelivery will come to finish an abandoned claim, so
	// the backend must drop it after Retention. Otherwise it may keep it.
	Orphan bool
	// Alone marks the claims: taking one over counts a death as well as a strike.
	Alone   bool
	Groups  []ClaimGroup
	Counter *Counter // nil for none

	Now time.Time // answer: the store's time
}

// ClaimGroup asks for tokens and, with a key, for the entity: all that can be
// had or nothing.
//
// Each token is answered by the first row that fits:
//
//	absent or past its retention         Yours, as offered
//	another fingerprint                  Mismatch, untouched
//	done or dead                         Finished, untouched
//	claimed under this fence             Yours; only the deadline moves
//	claimed, deadline not passed         the group is Busy
//	claimed, deadline passed             Yours, with a strike
//	released under this fence            the group is Busy (a stray repeat)
//	released, and its Wait is not over   Later, untouched
//	released                             Yours
//
// If any token would be Yours, the key is leased too, even when it has no entity
// yet; if another fence has an unexpired lease on it, the group is Busy. If no
// token would be Yours, the key is neither leased nor loaded.
type ClaimGroup struct {
	Key    string // empty for none; the group then has exactly one token
	Tokens []ClaimToken

	Busy   bool   // answer: nothing was written, and the other answers are void
	Entity Entity // answer, if the key was leased; zero if there is none
}

// ClaimToken is one token of a ClaimGroup.
type ClaimToken struct {
	ID          TokenID
	Stamp       int64 // offered, for a token that is absent
	Fingerprint uint64

	Answer Answer
	Token  Token         // answer: the token as it is now stored
	Wait   time.Duration // answer, with Later: how much longer
}

// Answer is what a claim says of one token.
type Answer uint8

// The answers; see ClaimGroup.
const (
	Yours Answer = iota + 1
	Finished
	Mismatch
	Later
)

// Leased names the leases that one ClaimGroup was given.
type Leased struct {
	Key    string
	Fence  uint64
	Tokens []TokenID

	Lost bool // answer of Renew
}

// Commit is one call of Tokens.Commit.
type Commit struct {
	Scope Scope
	Nonce uint64 // names the parcels; the same only when the call is repeated
	// Lease is how long from now the parcels become due for a sweep.
	Lease time.Duration
	// Retention is how long from now the tokens are kept, beyond any Wait.
	Retention time.Duration
	Groups    []CommitGroup
	Counter   *Counter // nil for none
}

// CommitGroup concludes every token that one ClaimGroup was given.
//
// If one of its tokens is released, done or dead under Fence, the call is a
// repeat: the group is Committed and nothing is written. Otherwise, if every
// token and the key are still claimed under Fence (expired or not) and the
// entity is at Version or has expired since the claim, everything is written and the key's lease ends. If not,
// nothing of the group's effects is stored and Committed is false; whatever is
// still claimed under Fence is then released as it stands, with no Wait, so
// that nobody waits for the lease. A repeat of that call is false again.
type CommitGroup struct {
	Key    string
	Fence  uint64
	Tokens []CommitToken

	Version int64   // of the entity as claimed; zero if there was none
	Entity  *Entity // to store; nil leaves it as it is

	// Outbox holds Entries encoded entries. The backend joins those of the
	// committed groups, in order, into as few parcels as it can.
	Outbox  []byte
	Entries int

	SetTimers, CancelTimers []Timer // no timer is in both

	Index index.Change // to the entries of Key

	Committed bool     // answer
	Fenced    bool     // answer of a Tx.Commit that fails with ErrFenced
	Parcel    ParcelID // answer, if Committed and Entries > 0; also on a repeat
}

// Finishes reports whether the group has a token that is done or dead.
func (g *CommitGroup) Finishes() bool {
	return slices.ContainsFunc(g.Tokens, func(t CommitToken) bool { return t.Token.State != Released })
}

// CommitToken is the new record of one token.
type CommitToken struct {
	ID    TokenID
	Token Token         // Released, Done or Dead
	Wait  time.Duration // with Released: claims are answered Later for this long
}
