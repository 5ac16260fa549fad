package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestCopyCommand(t *testing.T) {
	s, to := newSite(t), testenv.SQLite(t).URL
	w := s.start(s.Config())
	s.Publish(event{Key: "a", N: 1}, event{Key: "b", Fail: "no"})
	s.Letters(1)
	s.Settle(w)
	s.run("copy test").fails(t, command.ExitUsage, `"to"`)
	s.run("copy test", "--to", "").fails(t, command.ExitUsage, "needs the URL")
	s.run("copy test --yes", "--to", "nonsense://user:hunter2@host").fails(t, command.ExitFailure, "--to: unknown scheme")
	s.run("copy test --yes", "--to", to).fails(t, command.ExitFailure, "onceflow pause test")
	s.run("pause test").says(t, 0, "aused")
	s.run("copy test", "--to", to).fails(t, command.ExitUsage, "add --yes")
	s.run("copy test --yes", "--to", to).says(t, 0, "1 entity, 2 tokens, 0 timers and 0 unsent emits", "has moved to sqlite:", "onceflow resume test")
	if err := w.Wait(); !strings.Contains(err.Error(), "has moved") {
		t.Errorf("the paused worker ended with %v", err)
	}

	if again := objects[admin.Transferred](t, s.run("copy test --yes --json", "--to", to))[0]; !again.Already {
		t.Errorf("a second run says %+v", again)
	}
	s.run("copy test --yes", "--to", testenv.SQLite(t).URL).fails(t, command.ExitFailure, "has moved")
	s.awaitStalls("moved", "paused")
	s.run("doctor test").says(t, command.ExitFailure, "has moved to another store")
	onceflow(t, "dead", "list", "test", "--nats", s.NATS.URL(), "--store", to).says(t, 0, "no")
}

func TestExportAndImportCommands(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	path, to := filepath.Join(dir, "test.export"), testenv.SQLite(t).URL
	importing := func(more ...string) result {
		return onceflow(t, append([]string{"import", "--nats", s.NATS.URL(), "--store", to}, more...)...)
	}
	w := s.start(s.Config())
	s.Publish(event{Key: "a", N: 1})
	s.Await(consumer.Done, 1)
	s.Settle(w)
	s.OK(os.WriteFile(path, []byte("yesterday's"), 0o644))
	s.run("export test", path).fails(t, command.ExitFailure, "workers are running")
	if files := rig.Must(os.ReadDir(dir))(t); len(files) != 1 || string(rig.Must(os.ReadFile(path))(t)) != "yesterday's" {
		t.Errorf("a failed export left %v, or changed the last one", files)
	}
	importing("test", path).fails(t, command.ExitFailure, "not an export of onceflow")

	w.Stop()
	s.run("export test --json").fails(t, command.ExitUsage, "name a FILE")
	s.run("export test", dir).fails(t, command.ExitFailure, "not a plain file")
	s.run("export test", path).says(t, 0, "Exported 1 entity, 1 token,", "secrets")
	if mode := rig.Must(os.Stat(path))(t).Mode(); mode != 0o600 {
		t.Errorf("the file's mode is %v", mode)
	}
	importing("other", path).fails(t, command.ExitFailure, `an export of consumer "test"`)
	typo := filepath.Join(dir, "typo.db")
	onceflow(t, "import", "other", path, "--nats", s.NATS.URL(), "--store", "sqlite:"+typo).fails(t, command.ExitFailure, `an export of consumer "test"`)
	if files := rig.Must(filepath.Glob(typo + "*"))(t); len(files) > 0 {
		t.Errorf("a refused import left %v", files)
	}
	s.run("import test", path).fails(t, command.ExitFailure, "use an empty store")
	if got := objects[admin.Transferred](t, importing("test", path, "--json"))[0]; got.Entities != 1 || got.Tokens != 1 {
		t.Errorf("imported %+v", got)
	}
}
