package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATSProgram returns the path of nats-server, built from the module's own
// dependency.
func NATSProgram(t testing.TB) string {
	t.Helper()
	return Build(t, "github.com/nats-io/nats-server/v2")
}

// NATSRelease returns the path of a released nats-server, such as v2.10.29. The first
// call on a machine builds it, so a test that needs one is Long.
func NATSRelease(t testing.TB, version string) string {
	t.Helper()
	Long(t)
	dir := cacheDir(t, "nats", version)
	defer lock(t, dir+".lock")()
	program := filepath.Join(dir, "nats-server")
	if _, err := os.Stat(program); err != nil {
		install := exec.Command("go", "install", "github.com/nats-io/nats-server/v2@"+version)
		install.Env = append(os.Environ(), "GOBIN="+dir)
		out, err := install.CombinedOutput()
		must(t, err, "build NATS %s\n%s", version, out)
	}
	return program
}

// NATSNode is a JetStream server in a process of its own, so it can be killed.
type NATSNode struct {
	daemon
	name, dir string
	port      int
}

// NATSProcess starts a JetStream server as a process. Each config string is
// added to its configuration file; address, name and folder are already set.
func NATSProcess(t testing.TB, config ...string) *NATSNode {
	t.Helper()
	return NATSProcessOf(t, NATSProgram(t), config...)
}

// NATSProcessOf is NATSProcess with the given program.
func NATSProcessOf(t testing.TB, program string, config ...string) *NATSNode {
	t.Helper()
	n := launchNATS(t, program, "nats", strings.Join(config, "\n"))
	n.waitReady()
	return n
}

func launchNATS(t testing.TB, program, name, config string) *NATSNode {
	t.Helper()
	dir := t.TempDir()
	n := &NATSNode{name: name, dir: dir, port: Port(t)}
	file := filepath.Join(dir, "nats.conf")
	must(t, os.WriteFile(file, []byte("server_name: "+name+"\n"+config+"\n"), 0o600), "write %s", file)
	args := []string{"-c", file, "-a", "127.0.0.1", "-p", strconv.Itoa(n.port), "-js", "-sd", dir}
	n.launch(t, syscall.SIGKILL,
		func() *exec.Cmd { return exec.Command(program, args...) },
		func(p *Process) bool { return strings.Contains(p.Output(), "Server is ready") })
	return n
}

// Name returns the server's name, as in a stream's cluster information.
func (n *NATSNode) Name() string { return n.name }

// Dir returns the folder that holds the server's files.
func (n *NATSNode) Dir() string { return n.dir }

// URL returns the server's address, which a restart does not change.
func (n *NATSNode) URL() string { return "nats://" + loopback(n.port) }

// Connect is like NATSServer.Connect.
func (n *NATSNode) Connect(t testing.TB, opts ...nats.Option) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	return connectNATS(t, n.URL(), opts)
}

// NATSClusterNodes is a JetStream cluster.
type NATSClusterNodes struct {
	Nodes []*NATSNode

	t  testing.TB
	js jetstream.JetStream
}

// NATSCluster starts three JetStream servers as processes, and waits until they
// can hold a stream with three replicas.
func NATSCluster(t testing.TB) *NATSClusterNodes {
	t.Helper()
	return NATSClusterOf(t, NATSProgram(t))
}

// NATSClusterOf is NATSCluster with the given program. Each config string is added to
// every server's configuration file.
func NATSClusterOf(t testing.TB, program string, config ...string) *NATSClusterNodes {
	t.Helper()
	routes := []string{loopback(Port(t)), loopback(Port(t)), loopback(Port(t))}
	c := &NATSClusterNodes{t: t}
	for i, route := range routes {
		c.Nodes = append(c.Nodes, launchNATS(t, program, fmt.Sprintf("n%d", i+1), fmt.Sprintf(
			"cluster { name: test, listen: %q, routes: [\"nats://%s\"] }\n%s", route, strings.Join(routes, `", "nats://`), strings.Join(config, "\n"))))
	}
	for _, n := range c.Nodes {
		n.waitReady()
	}
	_, c.js = c.Connect(t)
	const probe = "TESTENV_PROBE"
	c.retry("the NATS cluster to form", func(ctx context.Context) bool {
		if _, err := c.js.AccountInfo(ctx); err != nil {
			return false
		}
		_, err := c.js.CreateStream(ctx, jetstream.StreamConfig{Name: probe, Replicas: len(c.Nodes)})
		return err == nil
	})
	c.retry("the probe stream to go", func(ctx context.Context) bool {
		err := c.js.DeleteStream(ctx, probe)
		return err == nil || errors.Is(err, jetstream.ErrStreamNotFound)
	})
	return c
}

// retry bounds each try, because a cluster without a leader does not answer.
func (c *NATSClusterNodes) retry(what string, try func(context.Context) bool) {
	c.t.Helper()
	Eventually(c.t, what, func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
		defer cancel()
		return try(ctx)
	})
}

// URL returns the addresses of all nodes, separated by commas.
func (c *NATSClusterNodes) URL() string {
	urls := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		urls[i] = n.URL()
	}
	return strings.Join(urls, ",")
}

// Connect is like NATSServer.Connect, and reaches any node.
func (c *NATSClusterNodes) Connect(t testing.TB, opts ...nats.Option) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	return connectNATS(t, c.URL(), opts)
}

// StreamLeader waits until a running node leads the stream, and returns it.
func (c *NATSClusterNodes) StreamLeader(stream string) *NATSNode {
	c.t.Helper()
	return c.leader("stream "+stream, func(ctx context.Context) *jetstream.ClusterInfo {
		s, err := c.js.Stream(ctx, stream)
		if err != nil {
			return nil
		}
		return s.CachedInfo().Cluster
	})
}

func (c *NATSClusterNodes) leader(of string, ask func(context.Context) *jetstream.ClusterInfo) *NATSNode {
	c.t.Helper()
	var leader *NATSNode
	c.retry("a leader of "+of, func(ctx context.Context) bool {
		info := ask(ctx)
		for _, n := range c.Nodes {
			if info != nil && info.Leader == n.name && n.Running() {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}
