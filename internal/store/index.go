package store

import (
	"context"

	"github.com/onceflow/onceflow/internal/format/index"
)

// Index finds entities. Its entries are written by Commit, as CommitGroup.Index says, and by
// Amend. Nothing else touches them, not Restore and not an entity's expiry, so a reader must
// check each against its entity.
//
// The reads hold a bounded number of bytes, lock nothing, and do not hold up other calls for long.
// What they return need not be durable, and what is written meanwhile may be left out.
type Index interface {
	// Walk visits a scope's entities in no order, now and then one twice. It needs no entries.
	Walk(ctx context.Context, scope string, w Walk) error

	// Indexed visits the entries of a term by rank and key. With zero it visits all entries, in no
	// order and now and then one twice.
	Indexed(ctx context.Context, scope string, term index.Term, visit func(Hit) error) error

	// CountIndexed returns how many entries each term has. It may stop at exactly most.
	CountIndexed(ctx context.Context, scope string, terms []index.Term, most int) ([]int, error)

	// Amend makes at most MaxBatch amendments. It checks the scope as a commit would. What it writes
	// is durable once a later Swap is.
	Amend(ctx context.Context, scope Scope, amendments []Amendment) error
}

// Walk is one call of Index.Walk. An error of either function ends it, and is returned.
type Walk struct {
	Prefix string // of the keys to visit
	Visit  func(key string, e Entity) error
	// Paged, unless it is nil, is called between pages, which may have had no entity.
	Paged func() error
}

// NextPage is for backends.
func (w *Walk) NextPage() error {
	if w.Paged == nil {
		return nil
	}
	return w.Paged()
}

// Hit is an entry, with its key's entity, which is zero if there is none.
type Hit struct {
	index.Entry
	Key    string
	Entity Entity
}

// Amendment changes a key's entries if its entity has the Version and Number, which are zero for
// one that is absent. Adding an entry that exists, or removing one that does not, does nothing.
type Amendment struct {
	Key             string
	Version, Number int64
	index.Change

	Made bool // answer
}
