package redisstore

import (
	"iter"
	"math/bits"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/onceflow/onceflow/internal/store"
)

// Everything in this file is part of the stored format.

const shardCount = store.Shards

// tags are the shards' hash tags. Shard i is near slot 1024*i + 512, so that
// masters with equal ranges of slots get equal shares.
var tags = [shardCount]string{
	"{u0}", "{qp}", "{dj}", "{wz}", "{d2}", "{pv}", "{uh}", "{iy}",
	"{ly}", "{h9}", "{uv}", "{q6}", "{9s}", "{qn}", "{dt}", "{ha}",
}

// What follows the prefix and the tag in a key's name. A root starts with a digit.
const (
	tokenLetter    = "t" // and a loose token's id; alone, the table of packed ones
	registerLetter = "r" // and the group
	formatLetter   = "f"
	waitLetter     = "w" // written so that WAIT has something to wait for
	absentLetter   = "x" // never written; see prelude.lua
)

// What follows a root. The scripts name some of these too.
const (
	entityLetter   = "e" // and the key
	coreLetter     = "b" // and the key; see long.go
	leaseLetter    = "l" // and the key
	timerLetter    = "t"
	parkingLetter  = "k"
	parcelLetter   = "p"
	dueLetter      = "d"
	createdLetter  = "c"
	orderLetter    = "o"
	countsLetter   = "m"
	indexLetter    = "x"
	valuesLetter   = "X" // the index's table
	byIDLetter     = "i" // see byid.go
	positionLetter = "q" // and the hash of a key of a queue
)

func keyShard(key string) uint8 { return uint8(xxhash.Sum64String(key) % shardCount) }

func idShard(id store.TokenID) uint8 { return id[0] % shardCount }

func tokenShard(key string, id store.TokenID) uint8 {
	if key == "" {
		return idShard(id)
	}
	return keyShard(key)
}

// root names a scope's permit in a shard, and starts the names of its other keys
// there. The length keeps one scope's names apart from another's, and the tag
// comes first, so braces in a scope or key cannot move the slot.
func (b *backend) root(shard uint8, scope string) string {
	return b.stems[shard] + strconv.Itoa(len(scope)) + ":" + scope + ":"
}

// shardSet has a bit for each shard.
type shardSet uint16

const allShards shardSet = 1<<shardCount - 1

func only(shard uint8) shardSet { return 1 << shard }

func (s shardSet) first() uint8 { return uint8(bits.TrailingZeros16(uint16(s))) }

func (s shardSet) len() int { return bits.OnesCount16(uint16(s)) }

// all yields each shard, in rising order, after its position in the set.
func (s shardSet) all() iter.Seq2[int, uint8] {
	return func(yield func(int, uint8) bool) {
		for i, rest := 0, s; rest != 0 && yield(i, rest.first()); i++ {
			rest &= rest - 1
		}
	}
}

// placed is an item of a batch with its shard.
type placed[T any] struct {
	item  *T
	shard uint8
}

// part is the items of a batch that travel in one call.
type part[T any] struct {
	shards shardSet
	items  []placed[T]
}

// split divides a batch into calls, keeping its order: one on a single server,
// and otherwise one for each shard in use.
func split[T any](b *backend, items []T, shardOf func(*T) uint8) []part[T] {
	if len(items) == 0 {
		return nil
	}
	if !b.byShard.Load() {
		p := part[T]{items: make([]placed[T], len(items))}
		for i := range items {
			shard := shardOf(&items[i])
			p.items[i] = placed[T]{&items[i], shard}
			p.shards |= only(shard)
		}
		return []part[T]{p}
	}
	var byShard [shardCount][]placed[T]
	for i := range items {
		shard := shardOf(&items[i])
		byShard[shard] = append(byShard[shard], placed[T]{&items[i], shard})
	}
	var parts []part[T]
	for shard, items := range byShard {
		if items != nil {
			parts = append(parts, part[T]{only(uint8(shard)), items})
		}
	}
	return parts
}
