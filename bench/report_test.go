package main

import (
	"encoding/xml"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func atRates(rates ...int) (samples []sample) {
	for _, r := range rates {
		samples = append(samples, sample{Events: r, Seconds: 1})
	}
	return samples
}

var someResults = results{"postgres": {Samples: map[string][]sample{
	"onceflow": atRates(9000, 3000, 1000), "river": atRates(3000, 500, 100), "dbos": atRates(1000, 750, 200),
}}}

func TestTargetsCompareWithTheFasterPeerInEachRound(t *testing.T) {
	got := someResults.targetTable()
	if len(got) != 3 || !slices.Equal(got[2][1:], []string{"4", "3 to 5", "at least 4", "yes"}) {
		t.Errorf("the targets are %q", got)
	}
}

func TestDocsAreRewrittenInPlace(t *testing.T) {
	read := func(elem ...string) string {
		data, err := os.ReadFile(filepath.Join(elem...))
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "performance.md"), []byte(read("..", "docs", "performance.md")), 0o600); err != nil {
		t.Fatal(err)
	}
	var pages [2]string
	for i := range pages {
		if err := someResults.writeDocs(dir); err != nil {
			t.Fatal(err)
		}
		pages[i] = read(dir, "performance.md")
	}
	if pages[0] != pages[1] || !strings.Contains(pages[0], "| 3,000 | 1,000 to 9,000 |") || !strings.Contains(pages[0], "## Method") {
		t.Errorf("the page is\n%s\nand, written again,\n%s", pages[0], pages[1])
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(read(dir, "images", "performance.svg")), &chart); err != nil || !slices.Contains(chart.Texts, "3,000") {
		t.Errorf("the chart has texts %q and error %v", chart.Texts, err)
	}
}

func TestResultsComeFromOneMachine(t *testing.T) {
	here, there := measurement{Setting: setting{Machine: "here"}}, measurement{Setting: setting{Machine: "there"}}
	r := results{"orders": here, "link": there}
	r.replace("dedupe", here)
	if got := slices.Sorted(maps.Keys(r)); !slices.Equal(got, []string{"dedupe", "orders"}) {
		t.Errorf("the results are those of %q", got)
	}
}
