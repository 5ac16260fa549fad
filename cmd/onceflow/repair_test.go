package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/cli/command"
)

func TestRepairingErasingAndLiftingAKey(t *testing.T) {
	s := newSite(t)
	const key = "a\x1b[2J"
	w := s.start(s.Config())
	s.Publish(event{Key: key, N: 1234567}, event{Key: key, Fail: "no"})
	s.Letters(1)
	file := filepath.Join(t.TempDir(), "data")
	s.OK(os.WriteFile(file, []byte("[7,8]"), 0o600))
	run := func(line string, more ...string) result {
		t.Helper()
		r := s.run(line, append([]string{key}, more...)...)
		if strings.Contains(r.stdout+r.stderr, "\x1b") {
			t.Errorf("%s prints the key as it is: %q", line, r.stdout+r.stderr)
		}
		return r
	}

	for line, want := range map[string]string{
		"repair test --state paid":               "why",
		"repair test --why so":                   "say what to change",
		"repair test --why so --emit out.x":      "SUBJECT=DATA",
		"repair test --why so --set-timer a=day": "NAME=WHEN",
		"repair test --why so --set-data @none":  "no such file",
		"erase test too many":                    "CONSUMER KEY",
	} {
		run(line).fails(t, command.ExitUsage, want)
	}
	change := []string{"--why", "a, b\x1b", "--who", "desk", "--set-data", "@" + file, "--emit", `out.fixed={"a":1,"b":2}`, "--set-timer", "remind=48h"}
	run("repair test --dry-run", change...).says(t, 0, "[1234567]", "[7,8]", "Emits to out.fixed", "remind is set for", "--if-version 1")
	run("repair test --dry-run --why so --cancel-timer none").fails(t, command.ExitFailure, `no timer "none"`)
	run("repair test --dry-run --why so --state paid").fails(t, command.ExitFailure, "no state machine")
	run("repair test", change...).says(t, command.ExitUsage, "add --yes")
	run("repair test --yes --if-version 2", change...).fails(t, command.ExitFailure, "at version 1, and not at 2")
	run("repair test --yes --if-version 1", change...).says(t, 0, "Repaired.", "desk: a, b", "remind")
	if s.AwaitOut(2); !slices.Equal(s.seen(key), []int{7, 8}) || s.Out()[1] != `{"a":1,"b":2}` {
		t.Errorf("got %v and %q", s.seen(key), s.Out())
	}
	if e := objects[admin.Explanation](t, run("repair test --yes --json --why so --cancel-timer remind")); len(e) != 1 || e[0].Entity.Version != 3 || len(e[0].Timers) != 0 {
		t.Errorf("got %+v", e)
	}

	run("erase test").says(t, command.ExitUsage, "1 dead letter", "add --yes")
	s.run("erase test nobody --yes").fails(t, command.ExitFailure, "nothing was erased")
	run("lift test --yes").fails(t, command.ExitFailure, "no tombstone")
	run("erase test --yes").says(t, 0, "and 1 dead letter", "source stream IN", "the key itself", "exports")
	run("explain test").fails(t, command.ExitFailure, "was erased at")
	if e := objects[admin.Erasure](t, run("erase test --yes --json")); len(e) != 1 || e[0].Key != key || len(e[0].Remains) == 0 {
		t.Errorf("got %+v", e)
	}
	s.Publish(event{Key: key, N: 2})
	s.Await(consumer.Erased, 1)
	run("lift test --yes").says(t, 0, "Lifted")
	s.Publish(event{Key: key, N: 3})
	s.AwaitOut(3)
	if s.Settle(w); !slices.Equal(s.seen(key), []int{3}) {
		t.Errorf("got %v", s.seen(key))
	}
}
