package redisstore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/store"
)

// A shard has one sorted set of index entries. An entry's score is its term, so that ZCOUNT counts a
// term, and members sort as the contract orders entries. That takes 100 bytes beside the member.
//
// Most attributes' values are those of one entity, and stay. So the first entry of such a term goes
// into a table instead, with the term as its field (entries.lua).

const (
	termSize  = 6
	entrySize = termSize + 8
)

func entryMember(c *call, e index.Entry, key string) []byte {
	b := order.AppendUint16(c.room(entrySize+len(key)), uint16(e.Term>>32))
	return append(order.AppendUint64(order.AppendUint32(b, uint32(e.Term)), uint64(e.Rank)), key...)
}

// termOf takes a member of at least entrySize.
func termOf(member string) index.Term { return index.Term(uint48At(member, 0)) }

// ranksByNumber tells a value's entry by its rank, which is too large for a time.
func ranksByNumber(e index.Entry) bool { return e.Rank >= 1<<48 }

// indexChanges gathers the changes of one shard into at most four commands.
type indexChanges struct{ remove, add, unlist, list []any }

func (ic *indexChanges) include(c *call, key string, change *index.Change) {
	for _, e := range change.Remove {
		if ranksByNumber(e) {
			ic.unlist = append(ic.unlist, entryMember(c, e, key))
		} else {
			ic.remove = append(ic.remove, entryMember(c, e, key))
		}
	}
	for _, e := range change.Add {
		if ranksByNumber(e) {
			ic.list = append(ic.list, entryMember(c, e, key))
		} else {
			ic.add = append(ic.add, int64(e.Term), entryMember(c, e, key))
		}
	}
}

func (ic *indexChanges) addTo(c *call, shard uint8) {
	if ic.remove != nil || ic.add != nil {
		c.addCommand("ZREM", c.roots[shard]+indexLetter, ic.remove)
		c.addCommand("ZADD", c.roots[shard]+indexLetter, ic.add)
	}
	c.addCommand("UNLIST", c.roots[shard], ic.unlist)
	c.addCommand("LIST", c.roots[shard], ic.list)
}

// addIndexChanges adds a commit's changes to its call.
func addIndexChanges(c *call, groups []placed[store.CommitGroup]) {
	var changes [shardCount]indexChanges
	for _, g := range groups {
		changes[g.shard].include(c, g.item.Key, &g.item.Index)
	}
	for _, shard := range c.shards.all() {
		changes[shard].addTo(c, shard)
	}
}

// Amend implements store.Index.
func (b *backend) Amend(ctx context.Context, scope store.Scope, amendments []store.Amendment) error {
	parts := split(b, amendments, func(a *store.Amendment) uint8 { return keyShard(a.Key) })
	calls := make([]*call, len(parts))
	for i, p := range parts {
		c := b.newCall(amendScript, scope, p.shards, 7*len(p.items))
		for _, placed := range p.items {
			a := placed.item
			var begins []byte
			if a.Version != 0 {
				begins = order.AppendUint64(pack(uint64(a.Version)), uint64(a.Number))
			}
			c.addKeyed(placed.shard, entityLetter, a.Key)
			commandsAt := len(c.add(begins, 0).args)
			var changes indexChanges
			changes.include(c, a.Key, &a.Change)
			changes.addTo(c, placed.shard)
			c.args[commandsAt-1] = len(c.args) - commandsAt
		}
		calls[i] = c
	}
	if err := b.run(ctx, amendScript, calls...); err != nil {
		return err
	}
	for i, p := range parts {
		for j, a := range p.items {
			a.item.Made = calls[i].reply.at(j).number() == 1
		}
	}
	return nil
}

// CountIndexed implements store.Index. Redis counts any number as quickly.
func (b *backend) CountIndexed(ctx context.Context, scope string, terms []index.Term, _ int) ([]int, error) {
	counts, _, err := b.readTerms(ctx, scope, terms...)
	return counts, err
}

// readTerms counts each term's entries, and returns the members that tables have of any of them, sorted.
func (b *backend) readTerms(ctx context.Context, scope string, terms ...index.Term) (counts []int, members []string, err error) {
	args := make([]any, len(terms))
	for i, term := range terms {
		args[i] = int64(term)
	}
	calls := b.newCalls(termsScript, unchecked(scope), allShards, args...)
	if err := b.run(ctx, termsScript, calls...); err != nil {
		return nil, nil, err
	}
	counts = make([]int, len(terms))
	for _, c := range calls {
		for i := range counts {
			found := c.reply.at(i)
			counts[i] += int(found.at(0).number())
			for j := 1; j < found.len(); j++ {
				members = append(members, found.at(j).text())
			}
		}
	}
	slices.Sort(members)
	return counts, members, nil
}

// indexReader reads one shard's entries of a term, or of all.
type indexReader struct {
	shard   uint8
	score   index.Term // and
	member  string     // to go on after
	pending []string   // read, and not yet taken
	ended   bool
}

// Indexed implements store.Index.
func (b *backend) Indexed(ctx context.Context, scope string, term index.Term, visit func(store.Hit) error) error {
	if term != 0 {
		_, members, err := b.readTerms(ctx, scope, term)
		if err != nil {
			return err
		}
		return b.mergeSets(ctx, scope, term, members, visit)
	}
	err := b.mergeSets(ctx, scope, term, nil, visit)
	for shard := uint8(0); shard < shardCount && err == nil; shard++ {
		err = b.walkTable(ctx, shard, b.root(shard, scope)+valuesLetter, func(page []string) error {
			members := make([]string, len(page)/2)
			for i := range members {
				members[i] = page[2*i] + page[2*i+1]
			}
			return b.visitHits(ctx, scope, members, visit)
		})
	}
	return err
}

// mergeSets visits the entries of the shards' sorted sets, and some other members, in order.
func (b *backend) mergeSets(ctx context.Context, scope string, term index.Term, others []string, visit func(store.Hit) error) error {
	readers := []*indexReader{{pending: others, ended: true}}
	for _, shard := range allShards.all() {
		readers = append(readers, &indexReader{shard: shard, score: term})
	}
	for each := 8; ; each = min(2*each, store.MaxBatch/shardCount) {
		if err := b.readIndex(ctx, scope, term, readers, each); err != nil {
			return err
		}
		readers = slices.DeleteFunc(readers, func(r *indexReader) bool { return len(r.pending) == 0 })
		if len(readers) == 0 {
			return nil
		}
		if err := b.visitHits(ctx, scope, takeEarliest(readers), visit); err != nil {
			return err
		}
	}
}

// readIndex gives each reader at least so many pending members, or all that it has left.
func (b *backend) readIndex(ctx context.Context, scope string, term index.Term, readers []*indexReader, each int) error {
	readers = slices.DeleteFunc(slices.Clone(readers), func(r *indexReader) bool { return r.ended || len(r.pending) >= each })
	calls := make([]*call, len(readers))
	for i, r := range readers {
		calls[i] = b.newCall(anyPageScript, unchecked(scope), only(r.shard), 4).add(indexLetter, each, int64(r.score), r.member)
	}
	if err := b.run(ctx, anyPageScript, calls...); err != nil {
		return err
	}
	for i, r := range readers {
		page := calls[i].reply
		r.ended = page.len() < 2*each
		for j := 0; j < page.len(); j += 2 {
			if r.member = page.at(j).text(); len(r.member) < entrySize {
				return fmt.Errorf("redis index: %w", errDamaged)
			}
			if r.score = termOf(r.member); term != 0 && r.score != term {
				r.ended = true
				break
			}
			r.pending = append(r.pending, r.member)
		}
	}
	return nil
}

// takeEarliest returns, sorted, the pending members before which no shard can have another.
func takeEarliest(readers []*indexReader) (members []string) {
	var last string // empty for no bound
	for _, r := range readers {
		if !r.ended && (last == "" || r.member < last) {
			last = r.member
		}
	}
	for _, r := range readers {
		for len(r.pending) > 0 && (last == "" || r.pending[0] <= last) {
			members, r.pending = append(members, r.pending[0]), r.pending[1:]
		}
	}
	slices.Sort(members)
	return members
}

// visitHits reads the entities of members together, and the few large ones again when their turn comes.
func (b *backend) visitHits(ctx context.Context, scope string, members []string, visit func(store.Hit) error) error {
	const large = 4096
	values := make([]value, len(members))
	for i, member := range members {
		if len(member) < entrySize {
			return fmt.Errorf("redis index: %w", errDamaged)
		}
		shard := keyShard(member[entrySize:])
		values[i] = value{shard: shard, name: b.root(shard, scope) + entityLetter + member[entrySize:]}
	}
	err := b.readEach(ctx, anyValuesScript, scope, values, func(to *value, read value) error {
		if to.text = read.text; len(read.text) >= large {
			to.text = strings.Clone(read.text[:large])
		}
		return nil
	})
	for i := 0; i < len(members) && err == nil; i++ {
		member := members[i]
		hit := store.Hit{Entry: index.Entry{Term: termOf(member), Rank: int64(uint64At(member, termSize))}, Key: member[entrySize:]}
		if stored := values[i].text; len(stored) == large {
			hit.Entity, err = b.Entity(ctx, scope, hit.Key)
		} else if stored != "" {
			hit.Entity, err = b.wholeEntity(ctx, scope, hit.Key, stored)
		}
		if err == nil {
			err = visit(hit)
		}
	}
	return err
}

// Walk implements store.Index.
func (b *backend) Walk(ctx context.Context, scope string, w store.Walk) error {
	entities := b.root(0, scope)[len(b.stems[0]):] + entityLetter
	first := true
	return b.scanNames(ctx, quotePattern.Replace(entities+w.Prefix)+"*", func(values []value) error {
		if !first {
			if err := w.NextPage(); err != nil {
				return err
			}
		}
		first = false
		return b.readEach(ctx, anyValuesScript, scope, values, func(_ *value, v value) error {
			if v.text == "" { // it has expired since
				return nil
			}
			key := b.afterTag(&v)[len(entities):]
			entity, err := b.wholeEntity(ctx, scope, key, v.text)
			if err != nil || entity.Version == 0 {
				return err
			}
			return w.Visit(key, entity)
		})
	})
}
