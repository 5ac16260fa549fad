// Command bench compares onceflow with its peers on real servers. Run it with
// `make bench`; docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	o, err := parseOptions(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := within(ctx, func(s *scope) { benchmark(s, o) }); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func benchmark(s *scope, o options) {
	if o.profile != "" {
		s.check(os.MkdirAll(o.profile, 0o750), "make the folder for profiles")
	}
	file := filepath.Join(o.root, "bench", "results.json")
	kept, err := loadResults(file)
	s.check(err, "read the earlier results")

	b := &bench{scope: s, options: o, binaries: map[program]string{}, loaded: map[input]string{}}
	fresh := results{}
	var failures error
	for _, w := range o.plan {
		samples, err := b.measure(w)
		s.check(s.ctx.Err(), "interrupted")
		fresh[w.name] = measurement{Setting: describeSetting(s), Samples: samples}
		failures = errors.Join(failures, err)
		if o.write && err == nil {
			kept.replace(w.name, fresh[w.name])
			s.check(kept.save(file), "save the results")
		}
	}
	fresh.print(os.Stdout, o.plan)
	if o.write {
		s.check(kept.writeDocs(filepath.Join(o.root, "docs")), "update the docs")
	}
	s.check(failures, "some runs failed")
}
