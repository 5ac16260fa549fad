// Package testenv gives tests real servers: NATS, Redis, Valkey, PostgreSQL,
// MariaDB, MySQL and SQLite. Each listens on a free loopback port, keeps its
// files in a temporary folder and is stopped when the test that asked for it
// ends. Methods without a testing.TB of their own report to that test.
//
// Four environment variables steer it:
//
//	ONCEFLOW_TEST_STRICT=1  a missing program fails the test instead of skipping it
//	ONCEFLOW_TEST_LONG=1    tests that call Long run
//	ONCEFLOW_TEST_SKIPS=F   the file in which Skip lists the tests that did not run
//	ONCEFLOW_TOOLS=DIR      where `make tools` installs (default ~/.cache/onceflow)
package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Patience is how long this package waits for anything. It is generous because
// it only matters to a test that is about to fail.
const Patience = 90 * time.Second

// Eventually waits until cond holds, and fails the test after Patience.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !poll(cond) {
		t.Fatalf("gave up after %v waiting for: %s", Patience, what)
	}
}

func poll(cond func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Long skips a slow test unless ONCEFLOW_TEST_LONG=1.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("ONCEFLOW_TEST_LONG") != "1" {
		Skip(t, "slow test: run `make test-all`, or set ONCEFLOW_TEST_LONG=1")
	}
}

// Shared returns the path of an optional data file that is kept outside the
// repository: in $ONCEFLOW_TEST_DATA, or else in a folder named "shared" beside
// the checkout. It skips the test if the file is absent.
func Shared(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("ONCEFLOW_TEST_DATA")
	if dir == "" {
		dir = filepath.Join(Root(t), "..", "shared")
	}
	path := filepath.Join(dir, filepath.FromSlash(name))
	if _, err := os.Stat(path); err != nil {
		Skip(t, "optional data file %s is absent (set ONCEFLOW_TEST_DATA to its folder): %v", name, err)
	}
	return path
}

// startDir is read before any test can change the working directory.
var startDir, _ = os.Getwd()

// Root returns the folder of the module under test.
func Root(t testing.TB) string {
	t.Helper()
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("no go.mod in or above %s", startDir)
	return ""
}

func must(t testing.TB, err error, format string, args ...any) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", fmt.Sprintf(format, args...), err)
	}
}
