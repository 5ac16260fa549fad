package standing

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
)

func TestWhatSharesCountIsSpreadOverTheirPartitions(t *testing.T) {
	type share struct {
		set              string
		pending, unacked int
	}
	for name, c := range map[string]struct {
		shares []share // oldest first
		want   string
	}{
		"all read the same backlog":       {[]share{{"0,1/3/0", 10, 0}, {"2/3/0", 10, 0}}, "{10 0} [{4 0} {3 0} {3 0}]"},
		"one has read further":            {[]share{{"0,1/3/0", 0, 3}, {"2/3/0", 30, 0}}, "{10 3} [{0 2} {0 1} {10 0}]"},
		"a last message is kept":          {[]share{{"0,1/3/0", 0, 0}, {"2/3/0", 1, 0}}, "{1 0} [{0 0} {0 0} {1 0}]"},
		"subjects carry the partition":    {[]share{{"0,2/3/2", 5, 0}, {"1/3/2", 7, 1}}, "{12 1} [{3 0} {7 1} {2 0}]"},
		"a successor replaces a share":    {[]share{{"0,1,2/3/0", 30, 6}, {"0,1/3/0", 0, 1}}, "{10 3} [{0 1} {0 0} {10 2}]"},
		"the anchor stands in for a loss": {[]share{{"0,1,2/3/0", 0, 0}, {"0/2/0", 0, 0}}, "{50 0} [{0 0} {50 0}]"},
	} {
		s := &Standing{Source: Feed{Own: &jetstream.ConsumerInfo{NumPending: 100}}}
		for i, given := range c.shares {
			next := durable.Share{ConsumerInfo: &jetstream.ConsumerInfo{Name: fmt.Sprint(i), NumPending: uint64(given.pending), NumAckPending: given.unacked}}
			if err := next.Set.UnmarshalText([]byte(given.set)); err != nil {
				t.Fatal(err)
			}
			s.Source.Own.Config.FilterSubject = "in.*"
			next.Config = durable.Spec{Subjects: next.Set.Narrow([]string{"in.*"})}.Config()
			s.Source.Shares = append(s.Source.Shares, next)
		}
		s.count(new(registry.Progress))
		var each []Count
		for _, p := range s.Source.parts {
			each = append(each, p.Count)
		}
		if got := fmt.Sprint(s.Total(), each); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
		s = &Standing{Source: Feed{Own: s.Source.Own, Shares: s.Source.Shares}}
		if s.count(&registry.Progress{Track: durable.Track{Line: durable.Line{Era: 1}}}); s.Total().Backlog != 100 {
			t.Errorf("%s: shares from before a rewind are believed: %v", name, s.Total())
		}
	}
}
