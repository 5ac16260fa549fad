// Package erasure replaces a key's entity by a tombstone, and lifts that again. It needs neither
// a worker nor any code of the user's.
//
// What is erased is recorded in the consumer's own stream, and the store is made to agree:
//
//  1. The key is claimed, as for a message. So no handler's commit can cross the erasure.
//  2. Under that lease, the key's last erasure is read from the stream, and a new one is added.
//  3. The commit makes the entity agree with it. It is journalled and marked as a worker's is.
//
// A store that has gone back in time no longer agrees. Workers see to that before they handle
// anything, by the same steps (enforce.go).
package erasure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/journal"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	// lease is for how long a key is held up if the process dies between the steps.
	lease = 2 * time.Second
	// retention is for how long the journal can tell by its token whether the store has such a commit.
	retention = 7 * 24 * time.Hour
)

// Eraser makes the commits.
type Eraser struct {
	Host    host.Host
	Store   store.Backend
	Own     *ownstream.Stream
	Scope   store.Scope
	Marks   *rollback.Writer
	Journal *journal.Journal // or nil
}

// wish says what a key's last erasure is to be, given what it is and the entity. It reports
// whether it has changed it.
type wish func(last *ownmsg.Erasure, entity store.Entity, now time.Time) (changed bool, err error)

// settle takes the three steps, until a commit succeeds. It returns the key's last erasure.
func (e *Eraser) settle(ctx context.Context, key string, want wish) (*ownmsg.Erasure, error) {
	for {
		claim, err := e.claim(ctx, key)
		if err != nil {
			return nil, err
		}
		claimed := &claim.Groups[0]
		token := store.CommitToken{ID: claimed.Tokens[0].ID, Token: claimed.Tokens[0].Token}
		g := store.CommitGroup{Key: key, Fence: claim.Fence, Version: claimed.Entity.Version}
		last, refusal := e.record(ctx, key, claim, want)
		if token.Token.State = store.Released; refusal == nil {
			token.Token.State = store.Done
			replace(&g, claimed.Entity, last)
		}
		g.Tokens = []store.CommitToken{token}
		if done, err := e.commit(ctx, &g, claim); done || refusal != nil || err != nil {
			return last, errors.Join(refusal, err)
		}
	}
}

// claim waits for a key's lease.
func (e *Eraser) claim(ctx context.Context, key string) (*store.Claim, error) {
	for {
		fence := e.Host.Nonce()
		token := store.ClaimToken{ID: store.NewTokenID(e.Scope.Name+"\x00erasure", key, fmt.Sprint(fence)), Stamp: int64(fence>>1 | 1)}
		claim := &store.Claim{
			Scope: e.Scope, Fence: fence, Lease: lease, Retention: lease, Orphan: true,
			Groups: []store.ClaimGroup{{Key: key, Tokens: []store.ClaimToken{token}}},
		}
		if err := e.Marks.Claim(ctx, e.Store, claim); err != nil || !claim.Groups[0].Busy {
			return claim, err
		}
		// An ordered worker leaves a busy key free only between two turns, so this must not fall into step with it.
		if !host.Sleep(ctx, e.Host, time.Millisecond+time.Duration(fence%uint64(10*time.Millisecond))) {
			return nil, fmt.Errorf("a handler has the key, and has not returned: %w", ctx.Err())
		}
	}
}

func (e *Eraser) record(ctx context.Context, key string, claim *store.Claim, want wish) (*ownmsg.Erasure, error) {
	last, err := e.Own.Erasure(ctx, key)
	if err != nil {
		return nil, err
	}
	if last == nil { // which is as if it were lifted
		last = &ownmsg.Erasure{Key: []byte(key), Lifted: true}
	}
	entity := claim.Groups[0].Entity
	changed, err := want(last, entity, claim.Now.UTC())
	if !changed || err != nil {
		return last, err
	}
	if entity.Number != 0 && !slices.Contains(last.Numbers, entity.Number) {
		last.Numbers = append(last.Numbers, entity.Number)
	}
	return last, e.Own.RecordErasure(ctx, last)
}

// agrees reports whether an entity is as its key's last erasure says.
func agrees(entity store.Entity, last *ownmsg.Erasure) bool {
	switch at, erased := envelope.ErasedAt(entity.Body); {
	case !last.Lifted:
		return erased
	case erased:
		return at.After(last.At)
	}
	return !slices.Contains(last.Numbers, entity.Number)
}

// replace has a commit make an entity agree with its key's last erasure.
func replace(g *store.CommitGroup, entity store.Entity, last *ownmsg.Erasure) {
	if agrees(entity, last) {
		return
	}
	tombstone := envelope.Tombstone(last.At)
	g.Entity = &store.Entity{Version: entity.Version + 1, Schema: envelope.Schema(0), Number: entity.Number, Body: tombstone.Encode()}
	if last.Lifted {
		g.Entity.Expires = time.UnixMilli(1)
	}
	// The timers of one that cannot be read fire, and do nothing.
	body, _ := envelope.Decode(entity.Body)
	g.Index = new(index.Plan).Change(entity.Number, &body, entity.Number, &tombstone) // all that any plan has listed
	for i := 0; i < len(body.Timers) && !body.Erased(); i++ {
		t := &body.Timers[i]
		g.CancelTimers = append(g.CancelTimers, store.Timer{ID: t.ID, Key: g.Key, Name: t.Name, Due: t.Due, Parking: envelope.IsMachineTimer(t.Name)})
	}
}

// commit reports false if the key's lease was lost.
func (e *Eraser) commit(ctx context.Context, g *store.CommitGroup, claim *store.Claim) (bool, error) {
	if e.Journal != nil {
		e.Journal.AddRecord(g, claim.Groups[0].Entity, nil, claim.Now.Add(retention), false)
	}
	c := &store.Commit{Scope: e.Scope, Nonce: e.Host.Nonce(), Lease: lease, Retention: retention, Groups: []store.CommitGroup{*g}}
	e.Marks.BeginCommit(c, 1)
	err := e.Store.Commit(ctx, c)
	if g = &c.Groups[0]; err == nil && g.Committed && g.Entries > 0 {
		if err = e.Journal.Committed(ctx, c, claim.Now); err == nil {
			err = e.Store.Clear(ctx, e.Scope.Name, []store.ParcelID{g.Parcel})
		}
	}
	if err != nil {
		return false, err
	}
	e.Marks.EndCommit(c)
	return g.Committed, nil
}
