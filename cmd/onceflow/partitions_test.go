package main

import (
	"strings"
	"testing"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestStatusListsPartitions(t *testing.T) {
	s := newSite(t)
	cfg := s.Config()
	cfg.Ordered, cfg.Partitions = true, 3
	s.start(cfg).AwaitReady()
	testenv.Eventually(t, "the owner's heartbeat", func() bool { return len(s.status().Stalls) == 0 })
	s.run("status").says(t, 0, "OLDEST  PARTITIONS", "-       2\n")
	if status := s.status(); len(status.Partitions) != 3 || status.Partitions[2].Owner != status.Workers[0].ID {
		t.Errorf("got %+v", status)
	}
}

func TestManyPartitionsShareRows(t *testing.T) {
	all := make([]admin.Partition, 64)
	for i := range all {
		if all[i].Partition = i; i < 60 {
			all[i] = admin.Partition{Partition: i, Owner: string(rune('a' + i/30)), Host: "box", PID: 1 + i/30, Backlog: 2}
		}
	}
	all[7].Unsettled, all[7].OldestSequence, all[7].OldestAge = 5, 41, 90.5
	var out strings.Builder
	p := newPrinter(&out)
	printPartitions(p, all)
	const want = `
OWNER        BACKLOG  UNSETTLED  OLDEST               PARTITIONS
box (pid 1)  58       0          -                    0-6, 8-29
box (pid 1)  2        5          1m30s (sequence 41)  7
box (pid 2)  60       0          -                    30-59
none         0        0          -                    60-63
`
	if err := p.flush(); err != nil || out.String() != want {
		t.Errorf("got %s%v", &out, err)
	}
}
