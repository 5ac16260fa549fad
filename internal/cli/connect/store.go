package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	sqliteScheme = "sqlite"
	storeForms   = "redis://, rediss://, redis+sentinel://, redis+cluster://, postgres://, mysql:// or sqlite:PATH"
)

// Store is an open store and the client under it.
type Store struct {
	Store *idem.Store

	client  io.Closer
	created string // the SQLite file, if opening the store has made it
}

// Close closes the store's connections.
func (s *Store) Close() error { return s.client.Close() }

// CloseUnused is Close for a command that may write nothing. If opening the store has made an SQLite
// file, and that is still empty and open nowhere else, it removes the file again.
func (s *Store) CloseUnused(ctx context.Context) {
	unused := false
	if s.created != "" {
		groups, err := store.Unwrap(s.Store).Groups(context.WithoutCancel(ctx))
		unused = err == nil && len(groups) == 0
	}
	// The last connection to close deletes the log.
	if s.Close() == nil && unused && isMissing(s.created+"-wal") {
		_ = os.Remove(s.created)
	}
}

// CheckStoreExists keeps a command that only reads from making an SQLite file at a mistyped path.
func (o Options) CheckStoreExists() error {
	if a, err := o.storeAddress(); err == nil && a.scheme == sqliteScheme && a.path != "" && isMissing(a.path) {
		return fmt.Errorf("the file %s does not exist; check --data and --store", a.path)
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// OpenStore opens the store of o.Store, or else SQLite under o.Data. A nil
// logger means slog.Default. The URL forms are:
//
//	redis://[USER:PASSWORD@]HOST[:PORT][/DB]
//	redis+sentinel://[USER:PASSWORD@]SENTINEL,SENTINEL.../MASTER[/DB]
//	redis+cluster://[USER:PASSWORD@]NODE,NODE...
//	postgres://[USER:PASSWORD@]HOST[:PORT]/DATABASE    also postgresql://
//	mysql://[USER:PASSWORD@]HOST[:PORT]/DATABASE       also for MariaDB
//	sqlite:PATH
//
// With rediss in place of redis, each Redis form uses TLS. These parameters are
// onceflow's, and all others go to the driver:
//
//	prefix             all           prefix of keys or tables
//	schema             SQL           schema of the tables
//	max_conns          SQL           size of the connection pool (default 16)
//	wait_replicas      Redis         see redisstore.Config
//	wait_aof           Redis         see redisstore.Config
//	allow_eviction     Redis         see redisstore.Config
//	sentinel_username  Sentinel      the sentinels' own credentials; USER and
//	sentinel_password  Sentinel      PASSWORD are the master's
//	tls_ca             Redis, MySQL  PEM file of the authorities to trust
//	tls_cert, tls_key  Redis, MySQL  PEM files of a client certificate
//	tls_server_name    Redis         name in the servers' certificate, if not their host
func (o Options) OpenStore(ctx context.Context, logger *slog.Logger) (*Store, error) {
	if logger == nil {
		logger = slog.Default()
	}
	a, err := o.storeAddress()
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	var s *Store
	switch a.scheme {
	case "redis", "rediss", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster":
		s, err = openRedis(ctx, a, logger)
	case "postgres", "postgresql":
		s, err = openSQL(ctx, a, logger, postgresPool)
	case "mysql":
		s, err = openSQL(ctx, a, logger, mysqlPool)
	case sqliteScheme:
		isNew := isMissing(a.path)
		if s, err = openSQL(ctx, a, logger, sqlitePool); err == nil && isNew {
			s.created = a.path
		}
	default:
		return nil, fmt.Errorf("--store: unknown scheme %q: use %s", a.scheme, storeForms)
	}
	if err != nil {
		return nil, fmt.Errorf("open the store at %s: %w", a, err)
	}
	return s, nil
}

func (o Options) storeAddress() (*address, error) {
	if o.Store == "" {
		return &address{scheme: sqliteScheme, path: o.defaultDatabase()}, nil
	}
	raw := strings.TrimSpace(o.Store)
	if rest, ok := strings.CutPrefix(raw, sqliteScheme+":"); ok {
		// The path is taken as typed, like any other on a command line.
		path, query, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
		params, err := parseParams(query)
		return &address{scheme: sqliteScheme, path: path, params: params}, err
	}
	a, err := parseAddress(raw)
	if errors.Is(err, errNoScheme) {
		return nil, fmt.Errorf("%w: use %s", err, storeForms)
	}
	return a, err
}

// reach makes the first contact with a store's server.
func reach(ctx context.Context, ping func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := ping(ctx); err != nil {
		return fmt.Errorf("%w; check that the server is running, and --store and its credentials", err)
	}
	return nil
}
