package testenv

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Flavor names a Redis-compatible server program.
type Flavor string

// The flavors that onceflow is tested on.
const (
	Redis7 Flavor = "redis7" // the system's redis-server: 7.0 on Debian 12
	Redis8 Flavor = "redis8"
	Valkey Flavor = "valkey"
)

// Program returns the path of the flavor's server, skipping or failing the
// test like Tool.
func (f Flavor) Program(t testing.TB) string {
	t.Helper()
	switch f {
	case Redis7:
		return Tool(t, "redis7", "redis-server")
	case Redis8:
		return find(t, "Redis 8", inTools("redis8", "redis-server"))
	case Valkey:
		return Tool(t, "valkey", "valkey-server")
	}
	t.Fatalf("unknown Redis flavor %q", string(f))
	return ""
}

// RedisServer is one Redis or Valkey process.
type RedisServer struct {
	daemon
	port int
	dir  string
}

// Redis starts a server with an append-only file and no eviction. The args are
// added to its command line and win: Redis(t, Redis8, "--appendonly", "no").
func Redis(t testing.TB, flavor Flavor, args ...string) *RedisServer {
	t.Helper()
	program := flavor.Program(t)
	s := &RedisServer{port: Port(t), dir: t.TempDir()}
	args = slices.Concat([]string{
		"--bind", "127.0.0.1", "--port", strconv.Itoa(s.port), "--dir", s.dir,
		"--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction",
		"--repl-diskless-sync-delay", "0",
	}, args)
	s.run(t, program, args, "Ready to accept connections")
	return s
}

// run tells readiness from the log, which works whatever TLS or ACL is set.
func (s *RedisServer) run(t testing.TB, program string, args []string, readyLine string) {
	t.Helper()
	s.launch(t, syscall.SIGKILL,
		func() *exec.Cmd { return exec.Command(program, args...) },
		func(p *Process) bool { return strings.Contains(p.Output(), readyLine) })
	s.waitReady()
}

// Addr returns the server's host and port.
func (s *RedisServer) Addr() string { return loopback(s.port) }

// URL returns the server's redis:// URL.
func (s *RedisServer) URL() string { return "redis://" + s.Addr() }

// redisTimeout replaces the client's few seconds, which a busy machine exceeds.
const redisTimeout = 30 * time.Second

// Client returns a client that is closed when t ends.
func (s *RedisServer) Client(t testing.TB) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: s.Addr(), ReadTimeout: redisTimeout, ContextTimeoutEnabled: true})
	t.Cleanup(func() { _ = c.Close() })
	return c
}
