package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
)

// sample is what one run yields. Times are in seconds.
type sample struct {
	Events   int
	Store    string  `json:",omitempty"` // with its version
	Seconds  float64 `json:",omitempty"`
	CPU      cpu     `json:",omitzero"`
	P50, P99 float64 `json:",omitempty"`
	Bytes    int     `json:",omitempty"`
	Faults   faults  `json:",omitzero"`
}

func (s sample) rate() float64 { return float64(s.Events) / s.Seconds }
func (s sample) p50() float64  { return s.P50 }
func (s sample) p99() float64  { return s.P99 }

func (s sample) bytesPerEvent() float64 { return float64(s.Bytes) / float64(s.Events) }

// micros turns seconds for the whole run into microseconds for an event.
func (s sample) micros(seconds float64) float64 { return 1e6 * seconds / float64(s.Events) }

// measurement is one workload's samples, by contender. It is only ever replaced whole,
// so a ratio never compares figures that were taken at different times.
type measurement struct {
	Setting setting
	Samples map[string][]sample
}

// results holds measurements by workload.
type results map[string]measurement

// replace puts in a workload's measurement, and drops those that were taken on another machine.
func (r results) replace(workload string, m measurement) {
	maps.DeleteFunc(r, func(_ string, old measurement) bool { return old.Setting.Machine != m.Setting.Machine })
	r[workload] = m
}

func loadResults(file string) (results, error) {
	r := results{}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	return r, json.Unmarshal(data, &r)
}

func (r results) save(file string) error {
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(data, '\n'), 0o644)
}

// spread is the least, the median and the greatest of some figure.
type spread struct{ low, median, high float64 }

// spreadOf needs at least one sample.
func spreadOf(samples []sample, figure func(sample) float64) spread {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = figure(s)
	}
	return spreadOfValues(values)
}

// spreadOfValues sorts values.
func spreadOfValues(values []float64) spread {
	slices.Sort(values)
	last := len(values) - 1
	return spread{values[0], (values[last/2] + values[(last+1)/2]) / 2, values[last]}
}
