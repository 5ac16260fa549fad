package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
)

// setting is where and with what a workload was measured.
type setting struct {
	Date, Machine, Modules string
}

// modules are the ones whose versions matter, by the names that the docs give them.
var modules = [][2]string{
	{"nats-server", "github.com/nats-io/nats-server/v2"},
	{"nats.go", "github.com/nats-io/nats.go"},
	{"go-redis", "github.com/redis/go-redis/v9"},
	{"Watermill", "github.com/ThreeDotsLabs/watermill"},
	{"watermill-nats", "github.com/ThreeDotsLabs/watermill-nats/v2"},
	{"River", "github.com/riverqueue/river"},
	{"DBOS Transact", "github.com/dbos-inc/dbos-transact-golang"},
}

func describeSetting(s *scope) setting {
	read := func(file string) string {
		data, err := os.ReadFile(file)
		s.check(err, "describe the machine")
		return string(data)
	}
	processor := capture(`model name\s*: (.*)`, read("/proc/cpuinfo"), runtime.GOARCH)
	kilobytes := sum(capture(`MemTotal:\s*(\d+)`, read("/proc/meminfo"), "0"))

	versions, required := []string{"Go " + strings.TrimPrefix(runtime.Version(), "go")}, read("go.mod")
	for _, m := range modules {
		versions = append(versions, m[0]+" "+capture(regexp.QuoteMeta(m[1])+` v(\S+)`, required, "(unknown)"))
	}
	return setting{
		Date:    time.Now().UTC().Format(time.DateOnly),
		Machine: fmt.Sprintf("%d cores of %s, %.0f GiB of memory, Linux", runtime.NumCPU(), processor, float64(kilobytes)/(1<<20)),
		Modules: strings.Join(versions, ", "),
	}
}

// storeVersion names a store by the log of its start.
func storeVersion(log string) string {
	return capture(`starting (PostgreSQL \S+)`, log, "Redis "+capture(`Redis version=([\d.]+)`, log, "(unknown)"))
}

// capture returns the first group of the pattern's first match.
func capture(pattern, text, otherwise string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return otherwise
}
