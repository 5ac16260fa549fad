package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/onceflow/onceflow/bench/internal/job"
)

// noisy is how many cores the rest of the machine may use before a figure is suspect.
const noisy = 0.25

// table is rows of cells, the headings first.
type table [][]string

func (t table) markdown() string {
	if len(t) < 2 {
		return unmeasured
	}
	var b strings.Builder
	for i, row := range t {
		b.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return b.String()
}

func (t table) print(out io.Writer) {
	if len(t) < 2 {
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w)
	for _, row := range t {
		fmt.Fprintln(w, strings.ReplaceAll(strings.Join(row, "\t"), "`", ""))
	}
	_ = w.Flush()
}

var headings = map[unit][]string{
	rate:    {"workload", "contender", "events", "events a second", "slowest to fastest", "worker µs", "NATS µs", "store µs"},
	latency: {"workload", "contender", "p50 ms", "least to most", "p99 ms", "least to most"},
	memory:  {"what", "how many", "bytes each"},
	damage:  {"contender", "events", "lost", "doubled", "other orders miscounted", "alien"},
}

// table has a row for each contender of the plan that has samples in the unit.
func (r results) table(plan []workload, u unit) table {
	t := table{headings[u]}
	for _, w := range plan {
		title := w.title
		for _, c := range w.contenders {
			if samples := r[w.name].Samples[c.name]; w.unit == u && len(samples) > 0 {
				t = append(t, w.row(title, c, samples))
				title = ""
			}
		}
	}
	return t
}

func (w workload) row(title string, c contender, samples []sample) []string {
	first := samples[0]
	switch w.unit {
	case latency:
		row := []string{title, c.title}
		for _, figure := range []func(sample) float64{sample.p50, sample.p99} {
			s := spreadOf(samples, figure)
			row = append(row, fmt.Sprintf("%.2f", 1e3*s.median), fmt.Sprintf("%.2f to %.2f", 1e3*s.low, 1e3*s.high))
		}
		return row
	case memory:
		count := first.Events
		if c.work == job.Notify {
			count /= len(job.Steps)
		}
		return []string{c.title, grouped(count), grouped(int(math.Round(float64(first.Bytes) / float64(count))))}
	case damage:
		f := first.Faults
		return []string{c.title, grouped(first.Events), grouped(f.Lost), grouped(f.Doubled), grouped(f.Miscounted), grouped(f.Alien)}
	}
	perEvent := func(part func(cpu) float64) string {
		return fmt.Sprintf("%.1f", spreadOf(samples, func(s sample) float64 { return s.micros(part(s.CPU)) }).median)
	}
	s := spreadOf(samples, sample.rate)
	return []string{
		title, c.title, grouped(first.Events), rounded(s.median), rounded(s.low) + " to " + rounded(s.high),
		perEvent(func(c cpu) float64 { return c.Worker }),
		perEvent(func(c cpu) float64 { return c.NATS }),
		perEvent(func(c cpu) float64 { return c.Store }),
	}
}

// brief describes one run in a line.
func (w workload) brief(c contender, s sample) string {
	switch w.unit {
	case latency:
		return fmt.Sprintf("p50 %.2f ms, p99 %.2f ms", 1e3*s.P50, 1e3*s.P99)
	case memory:
		return w.row("", c, []sample{s})[2] + " bytes"
	case damage:
		return s.Faults.String()
	}
	return fmt.Sprintf("%8s/s in %4.1f s; µs an event: worker %.1f, NATS %.1f, store %.1f; other work %.2f cores",
		rounded(s.rate()), s.Seconds, s.micros(s.CPU.Worker), s.micros(s.CPU.NATS), s.micros(s.CPU.Store), max(0, s.otherCores()))
}

func (s sample) otherCores() float64 { return s.CPU.Other / s.Seconds }

// disturbed names the timed workloads that shared the machine with other work.
func (r results) disturbed(plan []workload) (names []string) {
	for _, w := range plan {
		for _, samples := range r[w.name].Samples {
			if !w.once() && spreadOf(samples, sample.otherCores).median > noisy {
				names = append(names, w.name)
				break
			}
		}
	}
	return names
}

func (r results) print(out io.Writer, plan []workload) {
	for _, u := range []unit{rate, latency, memory, damage} {
		r.table(plan, u).print(out)
	}
	r.targetTable().print(out)
	if names := r.disturbed(plan); names != nil {
		fmt.Fprintf(out, "\nOther work took more than %g cores during: %s. Measure these again on a quiet machine.\n",
			noisy, strings.Join(names, ", "))
	}
}

// rounded keeps the three digits of a rate that mean something.
func rounded(rate float64) string {
	step := math.Pow(10, max(0, math.Floor(math.Log10(rate))-2))
	return grouped(int(math.Round(rate/step) * step))
}

// grouped writes a number with commas between its thousands.
func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
