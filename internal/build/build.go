// Package build names the running program, for dead letters and status.
package build

import (
	"path"
	"runtime/debug"
	"sync"
)

// Name is the main package's name with its version or, failing that, its commit.
var Name = sync.OnceValue(func() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	version := info.Main.Version
	if version == "" || version == "(devel)" {
		version = "devel"
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				version = s.Value[:min(12, len(s.Value))]
			}
		}
	}
	return path.Base(info.Path) + "@" + version
})
