package main

import (
	"slices"
	"testing"
)

func TestAnInterruptedRunWithIDsCanBeRepeated(t *testing.T) {
	for _, verb := range []string{"redrive", "discard"} {
		t.Run(verb, func(t *testing.T) {
			s := newSite(t)
			s.start(s.Config())
			s.Publish(event{Key: "a", Fail: "no"}, event{Key: "b", Fail: "no"}, event{Key: "c", Fail: "no"})
			var ids []string
			for _, l := range s.Letters(3) {
				ids = append(ids, l.ID.String())
			}
			s.fixed.Store(true)
			line := "dead " + verb + " test --yes"

			s.run(line, ids[0]).says(t, 0, "1 dead letter") // as far as the interrupted run came
			report := objects[disposalReport](t, s.run(line+" --json --dry-run --limit 1", ids...))[0]
			if report.Matched != 1 || !slices.Equal(report.Missing, ids[:1]) {
				t.Errorf("with a limit: got %+v", report)
			}
			s.run(line, ids...).says(t, 0, "no dead letter "+ids[0]+" that", "2 dead letters")
			s.run(line, ids...).says(t, exitFailure, "nothing was done", ids[0], ids[1], ids[2])
		})
	}
}
