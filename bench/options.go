package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// fewestEvents keeps a tiny -scale from leaving nothing to measure.
const fewestEvents = 100

type options struct {
	plan    []workload
	runs    int
	profile string
	write   bool
	root    string // the repository
}

func parseOptions(args []string) (o options, err error) {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	chosen := flags.String("workloads", strings.Join(names, ","), "the workloads to run; none with -write only redraws the docs")
	contenders := flags.String("contenders", "", "run only the contenders with these `names`, such as onceflow,watermill")
	scale := flags.Float64("scale", 1, "multiply the number of events")
	sweep := flags.Bool("sweep", false, "run only the peers that have settings to choose, with each of them")
	flags.IntVar(&o.runs, "runs", 5, "runs of each contender")
	flags.StringVar(&o.profile, "profile", "", "write onceflow's CPU and allocation profiles to `folder`")
	flags.BoolVar(&o.write, "write", false, "merge the figures into bench/results.json, and update docs/performance.md and its chart")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: choose with -workloads", flags.Arg(0))
	case o.runs < 1 || !(*scale > 0 && *scale <= 100):
		return o, errors.New("-runs must be at least 1, and -scale above 0 and at most 100")
	case o.write && (*contenders != "" || *sweep || o.profile != ""):
		return o, errors.New("-write takes whole workloads at full speed: leave out -contenders, -sweep and -profile")
	}
	if o.root, err = filepath.Abs(".."); err != nil {
		return o, err
	}
	if _, err := os.Stat(filepath.Join(o.root, string(peer))); err != nil {
		return o, errors.New("run the benchmark in the folder bench, or with `make bench`")
	}
	if o.profile != "" {
		if o.profile, err = filepath.Abs(o.profile); err != nil {
			return o, err
		}
	}
	if *chosen == "none" {
		return o, nil
	}

	wanted := list(*contenders)
	var known []string
	for _, name := range list(*chosen) {
		i := slices.Index(names, name)
		if i < 0 {
			return o, fmt.Errorf("there is no workload %q: choose from %s", name, strings.Join(names, ", "))
		}
		for _, c := range workloads[i].contenders {
			known = append(known, c.name)
		}
		if w := workloads[i].narrowed(wanted, *scale, *sweep); len(w.contenders) > 0 {
			o.plan = append(o.plan, w)
		}
	}
	slices.Sort(known)
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			return o, fmt.Errorf("these workloads have no contender %q: choose from %s", name, strings.Join(slices.Compact(known), ", "))
		}
	}
	if len(o.plan) == 0 {
		return o, errors.New("these flags leave nothing to run")
	}
	return o, nil
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

// narrowed returns the workload as the flags want it.
func (w workload) narrowed(wanted []string, scale float64, sweep bool) workload {
	all := w.contenders
	w.contenders = nil
	for _, c := range all {
		c.input.events = max(fewestEvents, int(scale*float64(c.input.events)))
		switch {
		case len(wanted) > 0 && !slices.Contains(wanted, c.name):
		case !sweep:
			w.contenders = append(w.contenders, c)
		case w.unit == rate:
			w.contenders = append(w.contenders, c.variants()...)
		}
	}
	return w
}

// variants returns the contender with each of the settings that -sweep tries.
func (c contender) variants() (all []contender) {
	for _, n := range c.sweep {
		v := c.as(fmt.Sprintf("%s-%d", c.name, n), fmt.Sprintf("%s, %d at once", c.title, n))
		v.concurrency = n
		all = append(all, v)
	}
	return all
}
