package connect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/onceflow/onceflow/internal/cli/embedded"
)

// NATS is an open connection, which reconnects without limit.
type NATS struct {
	Conn *nats.Conn
	JS   jetstream.JetStream

	member *embedded.Member // nil unless the server is the embedded one
}

// OpenNATS connects to the servers of o.NATS, or else joins the embedded server
// of o.Data. A nil logger means slog.Default.
func (o Options) OpenNATS(ctx context.Context, logger *slog.Logger) (*NATS, error) {
	if logger == nil {
		logger = slog.Default()
	}
	n := &NATS{}
	var err error
	if o.NATS != "" {
		if n.Conn, err = o.dialNATS(ctx, logger); err != nil {
			return nil, err
		}
	} else {
		if o.NATSCreds != "" || o.NATSNKey != "" || o.natsTLS().given() {
			return nil, errors.New("NATS credentials or TLS files are given, but no server: add --nats URL")
		}
		// A change of host is routine, and not worth a warning.
		if n.member, err = embedded.Join(ctx, o.dataDir(), logger, commonOptions(logger, slog.LevelDebug)...); err != nil {
			return nil, err
		}
		n.Conn = n.member.Conn
	}
	if n.JS, err = jetstream.New(n.Conn); err != nil {
		return nil, errors.Join(fmt.Errorf("open JetStream: %w", err), n.Close())
	}
	return n, nil
}

// HasNATS reports whether a server is named, or the embedded one has ever run.
func (o Options) HasNATS() bool { return o.NATS != "" || embedded.Exists(o.dataDir()) }

// Close sends what is buffered and disconnects. If this process hosts the
// embedded server, it stops that too.
func (n *NATS) Close() error {
	if n.member != nil {
		return n.member.Close()
	}
	if n.Conn.IsConnected() {
		_ = n.Conn.FlushTimeout(5 * time.Second) // a lost ack only costs a redelivery
	}
	n.Conn.Close()
	return nil
}

func (o Options) dialNATS(ctx context.Context, logger *slog.Logger) (*nats.Conn, error) {
	servers, err := parseNATS(o.NATS)
	if err != nil {
		return nil, fmt.Errorf("--nats: %w", err)
	}
	urls := make([]string, len(servers))
	for i, s := range servers {
		u := url.URL{Scheme: s.scheme, User: s.user, Host: s.hosts[0], Path: s.path}
		urls[i] = strings.ReplaceAll(u.String(), ",", "%2C")
	}
	security, err := o.natsSecurity()
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", o.NATSName(), err)
	}
	opts := slices.Concat(commonOptions(logger, slog.LevelWarn), security, []nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.IgnoreAuthErrorAbort(), // credentials can be put right while we wait
		nats.PingInterval(10 * time.Second),
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	nc, err := nats.Connect(strings.Join(urls, ","), opts...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w; check that it is running, and --nats and its credentials", o.NATSName(), err)
	}
	return nc, nil
}

// commonOptions names the connection and logs what happens to it.
func commonOptions(logger *slog.Logger, outage slog.Level) []nats.Option {
	ctx := context.Background()
	return []nats.Option{
		nats.Name(filepath.Base(os.Args[0])),
		nats.Timeout(connectTimeout / 2),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			logger.Log(ctx, outage, "lost the connection to NATS; reconnecting", "error", err)
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) {
			logger.Log(ctx, min(outage, slog.LevelInfo), "reconnected to NATS", "addr", nc.ConnectedAddr())
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			logger.Warn("NATS reports an error", "error", err)
		}),
	}
}

func (o Options) natsTLS() tlsFiles { return tlsFiles{ca: o.NATSCA, cert: o.NATSCert, key: o.NATSKey} }

func (o Options) natsSecurity() ([]nats.Option, error) {
	var opts []nats.Option
	if files := o.natsTLS(); files.given() {
		config, err := files.config()
		if err != nil {
			return nil, err
		}
		opts = append(opts, nats.Secure(config))
	}
	switch {
	case o.NATSCreds != "" && o.NATSNKey != "":
		return nil, errors.New("give --nats-creds or --nats-nkey, not both")
	case o.NATSCreds != "":
		// Checked first, for an error that names the flag and the file.
		if _, err := readSeed("--nats-creds", o.NATSCreds); err != nil {
			return nil, err
		}
		// The client reads it again at each reconnect, so it can be rotated.
		opts = append(opts, nats.UserCredentials(o.NATSCreds))
	case o.NATSNKey != "":
		pair, err := readSeed("--nats-nkey", o.NATSNKey)
		if err != nil {
			return nil, err
		}
		public, err := pair.PublicKey()
		if err != nil {
			return nil, fmt.Errorf("--nats-nkey: %w", err)
		}
		opts = append(opts, nats.Nkey(public, pair.Sign))
	}
	return opts, nil
}

func readSeed(flag, path string) (nkeys.KeyPair, error) {
	if bare := strings.TrimSpace(path); nkeys.IsValidEncoding([]byte(bare)) || strings.Contains(bare, "-----BEGIN") {
		return nil, fmt.Errorf("%s takes the name of a file, not the secret itself", flag)
	}
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	pair, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %s holds no user seed: %w", flag, path, err)
	}
	return pair, nil
}

// parseNATS reads a list of URLs. As in other NATS tools, nats:// is optional.
func parseNATS(list string) ([]*address, error) {
	var servers []*address
	for raw := range strings.SplitSeq(list, ",") {
		if raw = strings.TrimSpace(raw); raw == "" {
			continue
		}
		if !schemePattern.MatchString(raw) {
			if len(servers) > 0 && strings.Contains(raw, "@") {
				return nil, errEscaping // the comma may be part of a password
			}
			raw = "nats://" + raw
		}
		a, err := parseAddress(raw)
		switch {
		case err != nil:
			return nil, err
		case !slices.Contains([]string{"nats", "tls", "ws", "wss"}, a.scheme):
			return nil, fmt.Errorf("unknown scheme %q: use nats://, tls://, ws:// or wss://", a.scheme)
		case a.hosts[0] == "":
			return nil, errors.New("the URL has no host")
		case a.params.rest() != "":
			return nil, errors.New("a NATS URL takes no parameters")
		}
		servers = append(servers, a)
	}
	if len(servers) == 0 {
		return nil, errors.New("the URL has no host")
	}
	return servers, nil
}
