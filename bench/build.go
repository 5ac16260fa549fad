package main

import (
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
)

// program is a contender's main package, relative to the repository.
type program string

const (
	orderworker program = "cmd/orderworker"
	worker      program = "bench/worker"
	peer        program = "bench/peer"
)

// profileHook is added to a program at build time, without touching its folder.
//
//go:embed testdata/profile.go
var profileHook []byte

// build compiles a program in its own module, so that orderworker is the binary that
// users get. The go command skips the link if nothing has changed.
func (p program) build(s *scope, root string, profiled bool) string {
	dir, binary := filepath.Join(root, string(p)), filepath.Join(root, "bin", "bench", filepath.Base(string(p)))
	args := []string{"build", "-buildvcs=false"}
	if profiled {
		scratch := s.TempDir()
		hook, overlay := filepath.Join(scratch, "profile.go"), filepath.Join(scratch, "overlay.json")
		replace, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(dir, "bench_profile.go"): hook}})
		s.check(err, "encode the overlay")
		s.check(os.WriteFile(hook, profileHook, 0o600), "write the profile hook")
		s.check(os.WriteFile(overlay, replace, 0o600), "write the overlay")
		args, binary = append(args, "-overlay", overlay), binary+"-profiled"
	}
	cmd := exec.CommandContext(s.ctx, "go", append(args, "-o", binary, ".")...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("build %s: %v\n%s", p, err, out)
	}
	return binary
}
