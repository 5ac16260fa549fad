package main

import (
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
)

// The benchmark adds this file to a contender for -profile. The CPU profile runs from
// one SIGUSR1 to the next, and the allocations are written after it.
func init() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	write := func(suffix string, profile func(*os.File) error) {
		file, err := os.Create(os.Getenv("BENCH_PROFILE") + suffix)
		if err == nil {
			err = profile(file)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	go func() {
		<-signals
		write(".cpu.prof", func(f *os.File) error { return pprof.StartCPUProfile(f) })
		os.Stdout.WriteString("profile started\n")
		<-signals
		pprof.StopCPUProfile()
		runtime.GC()
		write(".allocs.prof", func(f *os.File) error { return pprof.Lookup("allocs").WriteTo(f, 0) })
		os.Stdout.WriteString("profile written\n")
	}()
}
