package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// tick is the unit of the times in /proc, in seconds.
const tick = 0.01

// cpu is processor time in seconds, user and system together.
type cpu struct {
	Worker, NATS, Store float64
	// Other is the rest of the machine: the benchmark itself, the kernel's own
	// threads, other programs, and what a hypervisor took.
	Other float64
}

func (c cpu) minus(o cpu) cpu {
	return cpu{c.Worker - o.Worker, c.NATS - o.NATS, c.Store - o.Store, c.Other - o.Other}
}

// readCPU charges each process with its children, living or dead: PostgreSQL's
// backends, and the rewrite of Redis's append-only file.
func readCPU(s *scope, nats, store int, workers []int) cpu {
	const parent, firstTime, lastTime = 1, 11, 14 // fields after the program's name
	var c cpu
	accounts := map[int]*float64{nats: &c.NATS, store: &c.Store}
	for _, pid := range workers {
		accounts[pid] = &c.Worker
	}
	delete(accounts, 0) // no store
	files, err := filepath.Glob("/proc/[0-9]*/stat")
	s.check(err, "list the processes")
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // it has just ended
		}
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		for _, pid := range []string{filepath.Base(filepath.Dir(file)), fields[parent]} {
			if account := accounts[sum(pid)]; account != nil {
				*account += tick * float64(sum(fields[firstTime:lastTime+1]...))
				break
			}
		}
	}

	stat, err := os.ReadFile("/proc/stat")
	s.check(err, "read the CPU times (the benchmark needs Linux)")
	t := strings.Fields(string(stat)) // cpu user nice system idle iowait irq softirq steal
	c.Other = tick*float64(sum(t[1], t[2], t[3], t[6], t[7], t[8])) - c.Worker - c.NATS - c.Store
	return c
}

func sum(numbers ...string) (total int) {
	for _, text := range numbers {
		n, _ := strconv.Atoi(text)
		total += n
	}
	return total
}
