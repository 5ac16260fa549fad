// Package overlay builds mutants: programs made from this module's sources with some text
// replaced, which leaves the files themselves alone.
package overlay

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// Patch replaces the one occurrence of some text in a file, whose path is from the module's root.
type Patch struct{ File, Old, New string }

// Overlay is patched sources.
type Overlay struct {
	sources map[string]string // by path
}

// New applies patches, and fails the test if one no longer fits.
func New(t testing.TB, patches ...Patch) Overlay {
	t.Helper()
	o := Overlay{map[string]string{}}
	for _, p := range patches {
		path := filepath.Join(testenv.Root(t), p.File)
		source, patched := o.sources[path]
		if !patched {
			source = read(t, path)
		}
		if n := strings.Count(source, p.Old); n != 1 {
			t.Errorf("the patch no longer applies: %s has %q %d times", p.File, p.Old, n)
		}
		o.sources[path] = strings.Replace(source, p.Old, p.New, 1)
	}
	return o
}

// Build builds a main package, and returns the program's path.
func (o Overlay) Build(t testing.TB, pkg string) string {
	t.Helper()
	replace := map[string]string{}
	for path, source := range o.sources {
		replace[path] = write(t, []byte(source))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(t.TempDir(), "mutant")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", write(t, overlay), "-o", binary, pkg)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", build, err, out)
	}
	return binary
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// write returns the path of a temporary file.
func write(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
