package consumer

import (
	"errors"
	"fmt"

	"github.com/onceflow/onceflow/internal/format/partition"
)

// layout is zero for a consumer that has one owner, or none.
func (c Config) layout() partition.Layout {
	if c.Partitions < 2 {
		return partition.Layout{}
	}
	return partition.Layout{Count: c.Partitions, Token: c.PartitionToken}
}

func (c Config) validatePartitions(keyed bool) error {
	switch {
	case c.Partitions < 0 || c.Partitions > partition.Max:
		return fmt.Errorf("Config.Partitions %d must be from 0 to %d", c.Partitions, partition.Max)
	case c.Partitions > 1 && !c.Ordered:
		return errors.New("Config.Partitions needs Ordered; the workers of an unordered consumer share its messages without it")
	case c.Partitions > 1 && !keyed:
		return errors.New("Config.Partitions needs a consumer with keys")
	case c.PartitionToken < 0:
		return fmt.Errorf("Config.PartitionToken %d is negative", c.PartitionToken)
	case c.PartitionToken > 0 && (c.Partitions == 0 || len(c.Subjects) == 0):
		return errors.New("Config.PartitionToken needs Partitions and Subjects")
	}
	if err := (partition.Layout{Token: c.PartitionToken}).Check(c.Subjects); err != nil {
		return fmt.Errorf("Config.PartitionToken does not fit Config.Subjects: %w", err)
	}
	return nil
}
