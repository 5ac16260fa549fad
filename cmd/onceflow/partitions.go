package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/text"
)

// Up to maxPartitionRows partitions have a row each. Of more, only the slowRows with the oldest messages
// do, and the others share a row for each owner.
const maxPartitionRows, slowRows = 16, 8

func printPartitions(p *printer, all []admin.Partition) {
	if len(all) == 0 {
		return
	}
	byAge := func(a, b admin.Partition) int { return cmp.Compare(b.OldestAge, a.OldestAge) }
	slow := slices.SortedStableFunc(slices.Values(all), byAge)[:min(len(all), slowRows)]
	var rows [][]admin.Partition
	shared := map[string]int{} // each owner's row
	for _, part := range all {
		switch row, begun := shared[part.Owner]; {
		case len(all) <= maxPartitionRows || part.OldestSequence != 0 && slices.Contains(slow, part):
			rows = append(rows, []admin.Partition{part})
		case begun:
			rows[row] = append(rows[row], part)
		default:
			shared[part.Owner], rows = len(rows), append(rows, []admin.Partition{part})
		}
	}

	p.line("")
	p.row("OWNER", "BACKLOG", "UNSETTLED", "OLDEST", "PARTITIONS")
	for _, row := range rows {
		var (
			numbers            []int
			backlog, unsettled int
		)
		for _, part := range row {
			numbers, backlog, unsettled = append(numbers, part.Partition), backlog+part.Backlog, unsettled+part.Unsettled
		}
		first, owner, oldest := slices.MinFunc(row, byAge), "none", ""
		if first.Owner != "" {
			owner = fmt.Sprintf("%s (pid %d)", first.Host, first.PID)
		}
		if first.OldestSequence != 0 {
			oldest = fmt.Sprintf("%v (sequence %d)", time.Duration(first.OldestAge)*time.Second, first.OldestSequence)
		}
		p.row(owner, backlog, unsettled, oldest, text.Ranges(numbers))
	}
}
