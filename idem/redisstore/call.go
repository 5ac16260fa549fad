package redisstore

import (
	"fmt"

	"github.com/onceflow/onceflow/internal/store"
)

// call is one run of a script.
type call struct {
	shards shardSet
	roots  [shardCount]string // of the shards in use
	args   []any              // the whole command
	arena  []byte             // holds the arguments that are built here

	reply reply
	err   error
}

// newCall starts a call on a scope's shards, with the arguments of prelude.lua
// and room for more.
func (b *backend) newCall(s *script, scope store.Scope, shards shardSet, more int) *call {
	c := b.startCall(s, shards, more)
	for _, shard := range shards.all() {
		c.roots[shard] = b.root(shard, scope.Name)
		c.add(c.roots[shard])
	}
	if scope.StoreID == 0 {
		return c.add(b.waitKey(s, shards), "")
	}
	permit := packPermit(scope)
	if scope.Share.Serial != 0 {
		permit = scope.AppendShare(permit)
	}
	return c.add(b.waitKey(s, shards), permit)
}

// newKeyCall starts a call on one key that belongs to no scope.
func (b *backend) newKeyCall(s *script, shard uint8, name string) *call {
	return b.startCall(s, only(shard), 4).add(b.stems[shard]+name, b.waitKey(s, only(shard)), "")
}

// newCalls starts as few calls as will cover the shards.
func (b *backend) newCalls(s *script, scope store.Scope, shards shardSet, args ...any) []*call {
	if !b.byShard.Load() {
		return []*call{b.newCall(s, scope, shards, len(args)).add(args...)}
	}
	calls := make([]*call, shards.len())
	for i, shard := range shards.all() {
		calls[i] = b.newCall(s, scope, only(shard), len(args)).add(args...)
	}
	return calls
}

func (b *backend) startCall(s *script, shards shardSet, more int) *call {
	c := &call{shards: shards, args: make([]any, 0, 6+shards.len()+more)}
	return c.add("evalsha", s.hash, 1+shards.len(), b.stems[shards.first()]+absentLetter)
}

func (b *backend) waitKey(s *script, shards shardSet) string {
	if !b.waitsFor(s) {
		return ""
	}
	return b.stems[shards.first()] + waitLetter
}

func unchecked(scope string) store.Scope { return store.Scope{Name: scope} }

func (c *call) add(args ...any) *call {
	c.args = append(c.args, args...)
	return c
}

// room returns an empty slice in the arena that can grow to size, so that a
// batch's many small arguments share a few allocations.
func (c *call) room(size int) []byte {
	if size > cap(c.arena)-len(c.arena) {
		c.arena = make([]byte, 0, max(size, min(32*cap(c.args), 16<<10)))
	}
	at := len(c.arena)
	c.arena = c.arena[:at+size]
	return c.arena[at : at : at+size]
}

func (c *call) addToken(stem string, id *store.TokenID) {
	name := c.room(len(stem) + 1 + len(id))
	c.add(append(append(append(name, stem...), tokenLetter...), id[:]...))
}

// addKeyed adds the name of a key's entity or lease.
func (c *call) addKeyed(shard uint8, letter, key string) {
	name := c.room(len(c.roots[shard]) + 1 + len(key))
	c.add(append(append(append(name, c.roots[shard]...), letter...), key...))
}

// addCommand adds a command for commands.lua. Lua cannot unpack 8,000 values, so
// a long one becomes several; pairs stay together.
func (c *call) addCommand(command, key string, args []any) {
	const most = 4000
	for len(args) > 0 {
		n := min(len(args), most)
		c.add(2+n, command, key).add(args[:n]...)
		args = args[n:]
	}
}

// maxArguments is the longest request that ElastiCache Serverless takes.
const maxArguments = 3999

// packArguments replaces all of ARGV by one argument, which prelude.lua unpacks.
func (c *call) packArguments() {
	first := 4 + c.shards.len() // see startCall
	var packed []byte
	for _, arg := range c.args[first:] {
		at := len(packed) + 4
		packed = order.AppendUint32(packed, 0)
		switch v := arg.(type) {
		case []byte:
			packed = append(packed, v...)
		case bool:
			digit := byte('0')
			if v {
				digit = '1'
			}
			packed = append(packed, digit)
		default: // a string or an integer
			packed = fmt.Append(packed, v)
		}
		order.PutUint32(packed[at-4:], uint32(len(packed)-at))
	}
	c.args = append(c.args[:first], packed)
}

// reply is a script's answer, or a piece of one. Asking it for what it does not
// hold gives a zero value.
type reply struct{ value any }

func (r reply) absent() bool { return r.value == nil }

func (r reply) text() string {
	s, _ := r.value.(string)
	return s
}

func (r reply) number() int64 {
	n, _ := r.value.(int64)
	return n
}

func (r reply) len() int {
	list, _ := r.value.([]any)
	return len(list)
}

func (r reply) at(i int) reply {
	if list, _ := r.value.([]any); i < len(list) {
		return reply{list[i]}
	}
	return reply{}
}
