package testenv

import (
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATSServer is a JetStream server inside the test process.
type NATSServer struct {
	t    testing.TB
	opts *server.Options

	mu      sync.Mutex
	running *server.Server
}

// NATS starts a JetStream server inside the test process. Each configure
// function may change its options first.
func NATS(t testing.TB, configure ...func(*server.Options)) *NATSServer {
	t.Helper()
	s := &NATSServer{t: t, opts: &server.Options{
		Host: "127.0.0.1", Port: Port(t),
		JetStream: true, StoreDir: t.TempDir(),
		NoLog: true, NoSigs: true,
		AuthTimeout: Patience.Seconds(), TLSTimeout: Patience.Seconds(),
	}}
	for _, f := range configure {
		f(s.opts)
	}
	t.Cleanup(s.Stop)
	s.Start()
	return s
}

// URL returns the server's address, which a restart does not change.
func (s *NATSServer) URL() string { return "nats://" + loopback(s.opts.Port) }

// Dir returns the folder that holds the server's files.
func (s *NATSServer) Dir() string { return s.opts.StoreDir }

// Server returns the running server, or nil after Stop.
func (s *NATSServer) Server() *server.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running
}

// Start starts the server again after Stop, on the same port and files.
func (s *NATSServer) Start() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return
	}
	AwaitPort(s.t, s.opts.Port)
	srv, err := server.NewServer(s.opts.Clone())
	must(s.t, err, "configure NATS")
	s.running = srv
	srv.Start()
	if !srv.ReadyForConnections(Patience) {
		s.t.Fatalf("NATS did not start on %s", s.URL())
	}
}

// Stop shuts the server down and waits until it has.
func (s *NATSServer) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Connect returns a connection that reconnects quickly and without limit, and
// is closed when t ends.
func (s *NATSServer) Connect(t testing.TB, opts ...nats.Option) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	return connectNATS(t, s.URL(), opts)
}

func connectNATS(t testing.TB, url string, opts []nats.Option) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	nc, err := nats.Connect(url, append([]nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectWait(50 * time.Millisecond),
		nats.Timeout(20 * time.Second),
	}, opts...)...)
	must(t, err, "connect to NATS at %s", url)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	must(t, err, "open JetStream")
	return nc, js
}
