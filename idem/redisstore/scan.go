package redisstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/store"
)

// Scan implements store.Records.
func (b *backend) Scan(ctx context.Context, scope string, visit func(*store.Batch) error) error {
	out := store.NewBatcher(visit)
	if err := store.EachParcel(ctx, b, scope, out.Parcel); err != nil {
		return err
	}
	for _, shard := range allShards.all() {
		for set := range timerLetters {
			if err := b.scanTimers(ctx, scope, shard, set, out); err != nil {
				return err
			}
		}
	}
	entities := b.root(0, scope)[len(b.stems[0]):] + entityLetter
	_, now, err := b.Registers(ctx, queueGroup, "")
	if err != nil {
		return err
	}
	packed := func(id, value string) error {
		token, err := parsePacked(id, value)
		if err != nil || token.Expires.Before(now) {
			return err
		}
		return out.Token(token)
	}
	err = b.scanNames(ctx, "*", func(values []value) error {
		values = slices.DeleteFunc(values, func(v value) bool { return !b.isToken(&v) && !strings.HasPrefix(b.afterTag(&v), entities) })
		return b.readEach(ctx, valuesScript, scope, values, func(_ *value, v value) error {
			switch {
			case v.text == "": // it has expired since
				return nil
			case b.isToken(&v):
				token, ok, err := v.tokenRecord()
				if !ok {
					return err
				}
				return out.Token(token)
			}
			key := strings.Clone(b.afterTag(&v)[len(entities):])
			entity, err := b.wholeEntity(ctx, scope, key, v.text)
			for _, tokens := splitRecord(v.text); tokens != "" && err == nil; tokens = tokens[recordedSize:] {
				err = packed(tokens[:recordedSize-packedSize], tokens[recordedSize-packedSize:recordedSize])
			}
			if err != nil || entity.Version == 0 {
				return err
			}
			return out.Entity(key, entity)
		})
	})
	// The tables come last, since tokens move there from records.
	for shard := uint8(0); shard < shardCount && err == nil; shard++ {
		err = b.walkTable(ctx, shard, b.stems[shard]+tokenLetter, func(page []string) (err error) {
			for i := 0; i < len(page) && err == nil; i += 2 {
				err = packed(page[i], page[i+1])
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

func (b *backend) afterTag(v *value) string { return v.name[len(b.stems[v.shard]):] }

func (b *backend) isToken(v *value) bool {
	id, ok := strings.CutPrefix(b.afterTag(v), tokenLetter)
	return ok && len(id) == len(store.TokenID{})
}

func (b *backend) scanTimers(ctx context.Context, scope string, shard uint8, set int, out *store.Batcher) error {
	for due, member := "-inf", ""; ; {
		c := b.newCall(pageScript, unchecked(scope), only(shard), 4).add(timerLetters[set], store.MaxBatch, due, member)
		if err := b.run(ctx, pageScript, c); err != nil {
			return err
		}
		timers, err := appendTimers(nil, set, c.reply)
		for i := 0; i < len(timers) && err == nil; i++ {
			err = out.Timer(timers[i])
		}
		if err != nil || len(timers) < store.MaxBatch {
			return err
		}
		member, due = c.reply.at(c.reply.len()-2).text(), c.reply.at(c.reply.len()-1).text()
	}
}

// Groups implements store.Records.
func (b *backend) Groups(ctx context.Context) ([]string, error) {
	groups := map[string]bool{}
	err := b.scanNames(ctx, registerLetter+"*", func(values []value) error {
		for i := range values {
			groups[b.afterTag(&values[i])[len(registerLetter):]] = true
		}
		return nil
	})
	return slices.Sorted(maps.Keys(groups)), err
}

var quotePattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`)

// scanNames visits the keys whose names match a pattern after their tags, some of them twice.
func (b *backend) scanNames(ctx context.Context, pattern string, visit func([]value) error) error {
	if !b.byShard.Load() {
		return b.scanShards(ctx, allShards, quotePattern.Replace(b.config.Prefix)+"{??}"+pattern, visit)
	}
	for _, shard := range allShards.all() {
		if err := b.scanShards(ctx, only(shard), quotePattern.Replace(b.stems[shard])+pattern, visit); err != nil {
			return err
		}
	}
	return nil
}

// scanShards begins again if the server restarts, fails over or gives the shard to another. A
// cursor would then pass over keys, with no error.
func (b *backend) scanShards(ctx context.Context, shards shardSet, pattern string, visit func([]value) error) error {
	const start = "0"
	for cursor, run := start, ""; ; {
		c := b.newCall(scanScript, unchecked(""), shards, 3).add(cursor, pattern, store.MaxBatch)
		if err := b.run(ctx, scanScript, c); err != nil {
			return fmt.Errorf("list the keys, for which the Redis user needs +scan: %w", err)
		}
		if cursor != start && c.reply.at(0).text() != run {
			cursor = start
			continue
		}
		names := c.reply.at(2)
		values := make([]value, 0, names.len())
		for i := range names.len() {
			name := names.at(i).text()
			if shard := slices.Index(b.stems[:], name[:len(b.stems[0])]); shard >= 0 {
				values = append(values, value{shard: uint8(shard), name: name})
			}
		}
		run, cursor = c.reply.at(0).text(), c.reply.at(1).text()
		if err := visit(values); err != nil || cursor == start {
			return err
		}
	}
}
