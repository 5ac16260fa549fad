package redisstore

import (
	"context"
)

// walkTable visits the entries of a table (see table.lua), a page at a time and some of them twice.
// A page has fields and values by turns.
func (b *backend) walkTable(ctx context.Context, shard uint8, name string, visit func(page []string) error) error {
	for cursor := int64(0); ; {
		c := b.newCall(walkScript, unchecked(""), only(shard), 2).add(name, cursor)
		if err := b.run(ctx, walkScript, c); err != nil {
			return err
		}
		var page []string
		for i := 1; i < c.reply.len(); i++ {
			for bucket, j := c.reply.at(i), 0; j < bucket.len(); j++ {
				page = append(page, bucket.at(j).text())
			}
		}
		cursor = c.reply.at(0).number()
		if err := visit(page); err != nil || cursor == 0 {
			return err
		}
	}
}
