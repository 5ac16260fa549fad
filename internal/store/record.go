package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/onceflow/onceflow/internal/format/limit"
)

// Records moves what commits have stored, in a form that is the same for every backend. A copy
// between stores, an export and the journal are all written back through Restore.
type Records interface {
	// Scan visits all that a scope has stored, apart from registers and counts, in batches of a
	// bounded size. It does not hold up other calls for long. What is written meanwhile may be left
	// out.
	//
	// Parcels and timers come first, once each. Then come the entities, with their keys, and the
	// tokens that NewTokenRecord accepts. Those may come twice, and a token in two of its states.
	// A token comes without its key, and the tokens of other scopes may come too, where a backend
	// cannot tell them apart.
	Scan(ctx context.Context, scope string, visit func(*Batch) error) error

	// Restore writes a batch over whatever is stored, and ends any lease on its keys and on their
	// tokens. It checks the scope as a commit would, and is as durable. A Record with a key is
	// written whole or not at all, and repeating the call changes nothing.
	Restore(ctx context.Context, scope Scope, b *Batch) error

	// Read returns an entity for each key, and a token for each id that was restored without a key.
	// Those that are absent are zero. It takes at most MaxBatch of each.
	Read(ctx context.Context, scope string, keys []string, ids []TokenID) ([]Entity, []TokenRecord, error)

	// Groups returns, sorted, the names of the groups that have registers. It may take as long as
	// a Scan.
	Groups(ctx context.Context) ([]string, error)
}

// Batch is at most MaxBatch records, with at most MaxBatch tokens among them, and parcels. No key
// and no token appears twice.
type Batch struct {
	Records []Record
	// Parcels are written with their own Created and Since, and are due at once. One whose nonce and
	// shard are those of a stored parcel replaces it. Two that differ only in their shards are both
	// kept under the same nonce, which their entries' ids are made of; a backend without shards
	// lists them as one, with the earlier times.
	Parcels []Parcel

	// Upgraded is an answer of Restore: it has written what workers of format 1 would miss or misread.
	Upgraded bool
}

// Record is some of what belongs to one key, or tokens whose keys are not known.
type Record struct {
	// Key is empty if there are only Tokens, whose keys are not known or which have none. A claim
	// finds such a token under any key. It may be another scope's, which has gone on since, so it
	// replaces a stored token only if it Supersedes it.
	Key    string
	Entity *Entity // nil leaves it as it is, and one that has expired deletes it
	Tokens []TokenRecord

	SetTimers, CancelTimers []Timer // no timer is in both
}

// TokenRecord is a token that is done, dead or released. One that has expired is not written.
type TokenRecord struct {
	ID        TokenID
	Token     Token
	NotBefore time.Time // with Released: claims are answered Later until then
	Expires   time.Time
}

// NewTokenRecord is for backends. It returns the record of a stored token, whose deadline is that
// of its lease or its wait. A claim is recorded as released. It reports false for an unfinished
// token without a stamp, which is a run of package idem and leaves nothing to remember.
func NewTokenRecord(id TokenID, t Token, deadline, expires time.Time) (TokenRecord, bool) {
	r := TokenRecord{ID: id, Token: t, Expires: expires}
	switch t.State {
	case Claimed:
		r.Token.State = Released
	case Released:
		r.NotBefore = deadline
	default:
		r.Token.Attempts, r.Token.Strikes, r.Token.Deaths = 0, 0, 0
	}
	return r, t.State.Final() || t.Stamp != 0
}

// Supersedes reports whether a record has come at least as far as a stored token that may still
// be replaced. A final token may not, and a claimed one only by a final record.
func (r *TokenRecord) Supersedes(stored *Token) bool {
	if r.Token.State.Final() {
		return !stored.State.Final()
	}
	return stored.State == Released && stored.Attempts <= r.Token.Attempts
}

// Check refuses a batch that a backend could not write whole.
func (b *Batch) Check() error {
	tokens := 0
	for i := range b.Records {
		tokens += len(b.Records[i].Tokens)
		if err := b.Records[i].check(); err != nil {
			return err
		}
	}
	if max(len(b.Records), tokens) > MaxBatch {
		return fmt.Errorf("%d records with %d tokens in one call; the limit is %d of each", len(b.Records), tokens, MaxBatch)
	}
	for _, p := range b.Parcels {
		if p.ID.Nonce == 0 || p.ID.Shard >= Shards || p.Entries <= 0 || p.Entries > math.MaxInt32 {
			return fmt.Errorf("parcel %d needs a nonce, a shard below %d, and entries", p.ID.Nonce, Shards)
		}
	}
	return nil
}

func (r *Record) check() error {
	if len(r.Key) > limit.Key {
		return fmt.Errorf("a key of %d bytes is over the limit of %d", len(r.Key), limit.Key)
	}
	if r.Entity != nil && (r.Key == "" || r.Entity.Version < 1) {
		return fmt.Errorf("entity %d needs a key and a version", r.Entity.Number)
	}
	for i := range r.Tokens {
		if s := r.Tokens[i].Token.State; s != Released && !s.Final() {
			return fmt.Errorf("a token cannot be restored in state %d", s)
		}
	}
	for _, timers := range [...][]Timer{r.SetTimers, r.CancelTimers} {
		for _, t := range timers {
			if r.Key == "" || t.Key != r.Key || len(t.Name) > limit.TimerName {
				return fmt.Errorf("timer %d needs its record's key and a name of at most %d bytes", t.ID, limit.TimerName)
			}
		}
	}
	return nil
}
