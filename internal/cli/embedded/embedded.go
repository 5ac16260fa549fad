// Package embedded runs the NATS server of a data folder.
//
// Any number of processes may join one folder. The one that holds the folder's
// lock is the host: it runs a real JetStream server on loopback and writes its
// URL, with a random token, to a file that only its user can read. The others
// connect to that URL. When the host ends, however it ends, the operating
// system frees the lock, and the first process to reconnect becomes the host.
//
// To everyone else a change of host looks like a restart of the server:
// subscriptions carry on, and a request that was under way gets no answer.
//
// A message is written to its file before it is acknowledged, so killing the
// host loses none. Files are synced to disk once a second and on Close, so a
// power failure can lose the messages of about the last second.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/cli/command"
)

const (
	folder   = "nats"
	lockFile = "lock"
	urlFile  = "url"

	// patience bounds the wait for a host that is starting, stopping or frozen.
	patience      = time.Minute
	retryInterval = 25 * time.Millisecond
)

// Member is one process's use of a data folder's server.
type Member struct {
	// Conn reconnects without limit, whichever process is the host.
	Conn *nats.Conn

	dir    string
	logger *slog.Logger

	mu     sync.Mutex
	lock   *flock.Flock
	host   *host  // nil unless this member is the host
	token  string // of the server that was dialled last
	closed bool
}

// Exists reports whether the data folder dir has a server's files.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, folder))
	return err == nil
}

// Join connects to the server of the data folder dir, and starts it first if
// no process has. The server's files go in dir/nats. ctx bounds only the joining.
func Join(ctx context.Context, dir string, logger *slog.Logger, opts ...nats.Option) (*Member, error) {
	home, err := filepath.Abs(filepath.Join(dir, folder))
	if err == nil {
		err = os.MkdirAll(home, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("make the folder of the embedded NATS server: %w", err)
	}
	m := &Member{dir: home, logger: logger, lock: flock.New(filepath.Join(home, lockFile))}
	if err := m.connect(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("join the embedded NATS server in %s: %w", home, err), m.leave())
	}
	return m, nil
}

func (m *Member) connect(ctx context.Context, opts []nats.Option) error {
	opts = slices.Concat(opts, []nats.Option{
		nats.SetCustomDialer(dialer{m}),
		nats.SkipHostLookup(),
		nats.TokenHandler(m.currentToken),
		// An old host's port can pass to a server that wants another token.
		nats.IgnoreAuthErrorAbort(),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(retryInterval),
		nats.ReconnectJitter(retryInterval, retryInterval),
	})
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		// Failing to host is final. Failing to reach another host is not.
		if _, err := m.locate(); err != nil && !errors.Is(err, errNotReady) {
			return err
		}
		var err error
		if m.Conn, err = nats.Connect("nats://embedded", opts...); err == nil {
			return nil
		}
		if !command.Sleep(ctx, retryInterval) {
			return fmt.Errorf("the process that hosts it does not answer (%w); resume or end that process: %w", err, ctx.Err())
		}
	}
}

var errNotReady = errors.New("the host is starting or stopping")

// locate returns the server's address, after becoming the host if there is none.
// The lock alone says whether there is one, so a URL left by a killed host is
// never believed.
func (m *Member) locate() (addr string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return "", net.ErrClosed
	}
	if m.host == nil {
		locked, err := m.lock.TryLock()
		if err != nil {
			return "", fmt.Errorf("lock the folder: %w", err)
		}
		if locked {
			if m.host, err = startHost(m.dir, m.logger); err != nil {
				return "", errors.Join(err, m.lock.Unlock())
			}
		}
	}
	var u *url.URL
	if m.host != nil {
		u = m.host.url
	} else if u, err = readURL(m.dir); err != nil {
		return "", err
	}
	m.token = u.User.Username()
	return u.Host, nil
}

func readURL(dir string) (*url.URL, error) {
	text, err := os.ReadFile(filepath.Join(dir, urlFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, errNotReady
	}
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(strings.TrimSpace(string(text)))
	if err != nil || u.Hostname() != loopback {
		return nil, errNotReady // debris, which the host is about to replace
	}
	return u, nil
}

func (m *Member) currentToken() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.token
}

// dialer makes every attempt to connect or reconnect a bid to become the host.
type dialer struct{ m *Member }

func (d dialer) Dial(network, _ string) (net.Conn, error) {
	addr, err := d.m.locate()
	if err != nil {
		return nil, err
	}
	return net.DialTimeout(network, addr, nats.DefaultTimeout)
}

// Hosting reports whether the server runs in this process.
func (m *Member) Hosting() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.host != nil
}

// Close closes the connection. A host also shuts the server down, with
// everything written out, and leaves the folder to the next.
func (m *Member) Close() error {
	if m.Conn.IsConnected() {
		// Acks are not answered: this round trip sees them to the server. One
		// that is lost all the same costs a redelivery.
		_ = m.Conn.FlushTimeout(5 * time.Second)
	}
	m.Conn.Close()
	return m.leave()
}

func (m *Member) leave() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if m.host == nil {
		return nil
	}
	m.host.awaitLull()
	err := m.host.stop()
	m.host = nil
	return errors.Join(err, m.lock.Unlock())
}
