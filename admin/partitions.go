package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/standing"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/text"
)

// Partition is one partition of a consumer with consumer.Config.Partitions.
type Partition struct {
	Partition int `json:"partition"`
	// Owner is the ID of the Worker that runs it, with its Host and PID, or empty.
	Owner string `json:"owner"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`

	// Backlog is an estimate: what has not been delivered is counted only for a worker's partitions
	// together, and is spread evenly over them. Unsettled is what the owner holds.
	Backlog   int `json:"backlog"`
	Unsettled int `json:"unsettled"`
	// OldestSequence is the first message that the owner holds of it or, failing that, the first at
	// which its backlog may begin. It is zero if nothing waits.
	OldestSequence uint64  `json:"oldest_sequence"`
	OldestAge      float64 `json:"oldest_age_seconds"`
}

// standing returns how far the consumer's messages have come.
func (c *Consumer) standing(ctx context.Context) (*standing.Standing, error) {
	source, err := c.source(ctx)
	if err != nil {
		return nil, err
	}
	inbox, err := c.inbox(ctx)
	if err != nil {
		return nil, err
	}
	return standing.Read(ctx, c.broker, c.registry, source, inbox)
}

// shares returns those of both feeds. It asks NATS nothing unless the last workers had partitions.
func (c *Consumer) shares(ctx context.Context) ([]durable.Share, error) {
	if table, err := c.registry.Table(ctx); table == nil {
		return nil, err
	}
	stands, err := c.standing(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Concat(stands.Source.Shares, stands.Inbox.Shares), nil
}

func (c *Consumer) readPartitions(ctx context.Context, s *Status, stands *standing.Standing) error {
	if stands.Layout.Count == 0 {
		return nil
	}
	workers, err := c.registry.Workers(ctx)
	if err != nil {
		return err
	}
	partitions, err := stands.Partitions(ctx, c.broker, workers)
	var unowned []int
	for n, p := range partitions {
		shown := Partition{Partition: n, Backlog: p.Backlog, Unsettled: p.Unsettled, OldestSequence: p.Oldest.Sequence, OldestAge: p.Age.Seconds()}
		if p.Owner != nil {
			shown.Owner, shown.Host, shown.PID = p.Owner.ID, p.Owner.Host, p.Owner.PID
		} else if !p.Awaited {
			unowned = append(unowned, n)
		}
		s.Partitions = append(s.Partitions, shown)
	}
	explained := slices.ContainsFunc(s.Stalls, func(n Notice) bool {
		return slices.Contains([]string{"no_workers", "no_owner", "rolled_back", "store_lost", "moved"}, n.Code)
	})
	if len(unowned) > 0 && !explained {
		s.stall("unowned_partitions", "No worker runs %s of %d: %s. One takes over when the last owner's lease (%v) has run out, and timers wait until then.",
			text.Count(len(unowned), "partition"), len(partitions), text.Ranges(unowned), c.binding.Lease)
	}
	return err
}

// noteDisagreement names the workers, if they are not all set to the same partitions.
func (s *Status) noteDisagreement(workers []registry.Worker) {
	var layouts []partition.Layout
	who := map[partition.Layout][]string{}
	for _, w := range workers {
		if who[w.Partitions] == nil {
			layouts = append(layouts, w.Partitions)
		}
		who[w.Partitions] = append(who[w.Partitions], fmt.Sprintf("%s (pid %d)", w.Host, w.PID))
	}
	if len(layouts) < 2 {
		return
	}
	var sides []string
	for _, l := range layouts {
		wanted, names := "none", who[l]
		if l.Count > 0 {
			wanted = fmt.Sprint(l.Count)
		}
		if l.Token > 0 {
			wanted += fmt.Sprintf(", by token %d of the subject,", l.Token)
		}
		if len(names) > 3 {
			names = append(names[:3], fmt.Sprintf("%d more", len(names)-3))
		}
		sides = append(sides, wanted+" on "+strings.Join(names, ", "))
	}
	s.note("partitions_differ", "Workers disagree about the number of partitions: %s. It changes once they all agree.", strings.Join(sides, "; "))
}
