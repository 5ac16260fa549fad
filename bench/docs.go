package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onceflow/onceflow/bench/internal/job"
)

const unmeasured = "Not measured yet: run `make bench BENCHFLAGS=-write`.\n"

// writeDocs rewrites the marked regions of performance.md, and draws its chart.
func (r results) writeDocs(dir string) error {
	file := filepath.Join(dir, "performance.md")
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	picture, chart := "", r.chart()
	if chart != "" {
		picture = "![Events a second for each contender; the table of rates has the same figures](images/performance.svg)\n"
	}
	page := string(data)
	for name, content := range map[string]string{
		"chart":   picture,
		"targets": r.targetTable().markdown(),
		"rates":   r.table(workloads, rate).markdown(),
		"latency": r.table(workloads, latency).markdown(),
		"kills":   r.table(workloads, damage).markdown(),
		"memory":  r.table(workloads, memory).markdown(),
		"sizing":  r.sizingTable().markdown(),
		"setting": r.settingList(),
	} {
		if page, err = replaceRegion(page, name, content); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	if chart != "" {
		if err := os.MkdirAll(filepath.Join(dir, "images"), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "images", "performance.svg"), []byte(chart), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(file, []byte(page), 0o644)
}

func replaceRegion(page, name, content string) (string, error) {
	begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("there is no region from %s to %s", begin, end)
	}
	return before + begin + "\n\n" + content + "\n" + end + after, nil
}

// sizingTable applies the sizing rule to some loads.
func (r results) sizingTable() table {
	const day = 24 * 60 * 60
	t := table{{"load", "Redis 7", "Redis 8"}}
	var token, entity [2]float64
	for i, version := range []string{"7", "8"} {
		tokens := r["memory"].greatest(sample.bytesPerEvent, "short"+version, "long"+version)
		orders := r["memory"].greatest(sample.bytesPerEvent, "order"+version)
		if len(tokens) == 0 || len(orders) == 0 {
			return t
		}
		token[i] = tokens[0]
		entity[i] = float64(len(job.Steps)) * (orders[0] - token[i])
	}
	for _, load := range []struct {
		title            string
		tokens, entities float64
	}{
		{"10 messages a second, kept 7 days", 10 * 7 * day, 0},
		{"100 a second, kept 7 days", 100 * 7 * day, 0},
		{"1,000 a second, kept 1 day", 1000 * day, 0},
		{"a million delivered orders, their tokens expired", 0, 1e6},
	} {
		row := []string{load.title}
		for i := range token {
			row = append(row, fmt.Sprintf("%.2f GB", (load.tokens*token[i]+load.entities*entity[i])/1e9))
		}
		t = append(t, row)
	}
	return t
}

// settingList says where, when and with what the results were taken.
func (r results) settingList() string {
	if len(r) == 0 {
		return unmeasured
	}
	var machines, stores, versions, dates, runs []string
	for _, w := range workloads {
		m, ok := r[w.name]
		if !ok {
			continue
		}
		machines, versions, dates = append(machines, m.Setting.Machine), append(versions, m.Setting.Modules), append(dates, m.Setting.Date)
		for _, samples := range m.Samples {
			if samples[0].Store != "" {
				stores = append(stores, samples[0].Store)
			}
			if !w.once() {
				runs = append(runs, grouped(len(samples)))
			}
		}
	}
	var b strings.Builder
	item := func(label string, values []string) {
		if len(values) > 0 {
			slices.Sort(values)
			fmt.Fprintf(&b, "- %s: %s.\n", label, strings.Join(slices.Compact(values), "; "))
		}
	}
	item("Machine", machines)
	item("Stores", stores)
	item("Built with", versions)
	item("Measured on", dates)
	item("Timed runs of each contender", runs)
	item(fmt.Sprintf("Workloads during which other work took more than %g cores", noisy), r.disturbed(workloads))
	return b.String()
}
