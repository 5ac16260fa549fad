package main_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestThreeWorkersShareSixPartitionsThroughKills(t *testing.T) {
	t.Parallel()
	s, flags := newSite(t, redisURL(t)), []string{"--ordered", "--partitions", "6"}
	messages := traffic.Encode(traffic.Generate(1, 1000))
	under, further := messages[:len(messages)/2], messages[len(messages)/2:]
	workers := []runningWorker{s.start(flags...), s.start(flags...), s.start(flags...)}
	for i, burst := range slices.Collect(slices.Chunk(under, len(under)/6+1)) {
		s.publish(burst...)
		workers[i%3].Kill()
		workers[i%3] = s.start(flags...)
	}

	var status struct {
		Workers []struct {
			PID      int
			Outcomes struct{ Done int }
		}
	}
	done := func() (each []int) {
		succeed(t, json.Unmarshal([]byte(s.operator().command("", []string{"status", "orders", "--json"}, 0).Stdout()), &status))
		for _, w := range workers {
			for _, beat := range status.Workers {
				if beat.PID == w.PID() {
					each = append(each, beat.Outcomes.Done)
				}
			}
		}
		return each
	}
	testenv.Eventually(t, "equal shares", func() bool {
		return !slices.ContainsFunc(workers, func(w runningWorker) bool {
			shares := regexp.MustCompile(`running partitions.*`).FindAllString(w.Output(), -1)
			return shares == nil || !regexp.MustCompile(`\[\d \d]`).MatchString(shares[len(shares)-1])
		})
	})
	s.audit(traffic.Watch{Quiet: siteLease})
	before := done()
	s.publish(further...)
	streams, _ := s.audit(traffic.Watch{})
	testenv.Eventually(t, "each worker to report a quarter of the further events", func() bool {
		after := done()
		return len(after) == 3 && min(after[0]-before[0], after[1]-before[1], after[2]-before[2]) >= len(further)/4
	})

	last := map[string]int64{}
	for _, n := range streams.Notifications {
		if last[n.OrderID]++; n.Seq != last[n.OrderID] {
			t.Fatalf("notification %d of order %s is at place %d in the stream", n.Seq, n.OrderID, last[n.OrderID])
		}
	}
}

func TestPartitionsNeedOrdered(t *testing.T) {
	t.Parallel()
	bareSite(t).command("", []string{"run", "--partitions", "6"}, 2, "--partitions needs --ordered")
}
