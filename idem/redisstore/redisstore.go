// Package redisstore keeps onceflow's tokens, entities and outbox in Redis 7.0 or
// later, or in Valkey: on one server, behind Sentinel, on Cluster, or on a service
// that shards behind one endpoint.
//
// A batch of messages is claimed by one Lua script and committed by another.
// Everything is read from masters, whatever the client's options say.
//
// The server should have appendonly yes and maxmemory-policy noeviction; [New]
// checks both. Where a replica can take over, set [Config.WaitReplicas].
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/store"
)

// Config is the settings of a store. The zero value suits one server.
type Config struct {
	// Prefix starts the name of every key. Stores with different prefixes share
	// nothing. It has no braces and at most 100 bytes. A long one makes each entity
	// take more memory. The default is "of:".
	Prefix string

	// WaitReplicas is how many replicas must have a commit before its message is
	// acked or its outbox published. Set it to the number of replicas that each
	// master has, and a failover loses nothing; while fewer answer, work waits.
	// The default is not to wait.
	WaitReplicas int

	// WaitAOF also waits until the commit is synced to the append-only file of
	// the master and of WaitReplicas replicas. It needs Redis 7.2 or Valkey. With
	// appendfsync everysec, each wait takes up to a second.
	WaitAOF bool

	// AllowEviction accepts, with a warning, a server whose maxmemory-policy is
	// not noeviction. A message whose token was evicted can take effect twice.
	AllowEviction bool

	// Logger gets New's warnings about the server. The default is slog.Default().
	Logger *slog.Logger
}

const (
	defaultPrefix = "of:"
	maxPrefix     = 100
)

func (c Config) validate() error {
	switch {
	case strings.ContainsAny(c.Prefix, "{}"):
		return fmt.Errorf("Config.Prefix %q has a brace, which would change its keys' slots", c.Prefix)
	case len(c.Prefix) > maxPrefix:
		return fmt.Errorf("Config.Prefix has %d bytes; the limit is %d", len(c.Prefix), maxPrefix)
	case c.WaitReplicas < 0:
		return fmt.Errorf("Config.WaitReplicas is %d; it cannot be negative", c.WaitReplicas)
	}
	return nil
}

func (c Config) waits() bool { return c.WaitReplicas > 0 || c.WaitAOF }

// backend implements store.Backend. It has either a server or a cluster.
type backend struct {
	long longBodies

	server  server
	cluster cluster
	config  Config
	stems   [shardCount]string // the prefix and each shard's tag
	// byShard says that a script may touch only one shard, and have only maxArguments.
	// It is true on a cluster and on a service that behaves like one.
	byShard atomic.Bool
	// byID has the scopes whose last claim was told to look for tokens by their ids.
	byID sync.Map
	// queues has the scopes that are known to be in queueGroup.
	queues sync.Map
}

// New returns a store on the server behind client, which is a [redis.Client]
// (plain or failover) or a [redis.ClusterClient]. The client stays the caller's
// to close.
//
// New fails if the server may evict keys, forbids a command that the store needs,
// cannot run its scripts, or holds data of a newer release. It logs a warning for each
// setting that can lose data in a fault.
func New(ctx context.Context, client redis.UniversalClient, config Config) (*idem.Store, error) {
	b, err := newBackend(client, config)
	if err == nil {
		err = b.open(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return store.Wrap[idem.Store](b), nil
}

func newBackend(client redis.UniversalClient, config Config) (*backend, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Prefix = cmp.Or(config.Prefix, defaultPrefix)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	b := &backend{config: config}
	for shard, tag := range tags {
		b.stems[shard] = config.Prefix + tag
	}
	if client == nil || client == (*redis.Client)(nil) || client == (*redis.ClusterClient)(nil) {
		return nil, errors.New("the client is nil")
	}
	switch client := client.(type) {
	case *redis.Ring:
		return nil, errors.New("a Ring sends keys elsewhere when a server is down, which loses tokens; use a Client or a ClusterClient")
	case cluster:
		b.cluster = client
		b.byShard.Store(true)
	case server:
		b.server = client
	default:
		return nil, fmt.Errorf("cannot use a client of type %T; use a Client or a ClusterClient", client)
	}
	return b, nil
}

func (b *backend) open(ctx context.Context) error {
	if err := b.eachMaster(ctx, b.checkServer); err != nil {
		return err
	}
	findings, err := b.Inspect(ctx)
	if err != nil {
		return err
	}
	for _, f := range findings {
		if f.Unsafe && !b.config.AllowEviction {
			return fmt.Errorf("%s: %s; %s, or accept the risk with AllowEviction", f.Setting, f.Risk, f.Fix)
		}
	}
	if err := b.checkFormat(ctx); err != nil {
		return err
	}
	if err := b.probeService(ctx); err != nil {
		return err
	}
	for _, f := range append(findings, b.serviceFindings()...) {
		b.config.Logger.WarnContext(ctx, "a Redis setting weakens exactly-once", "setting", f.Setting, "risk", f.Risk, "fix", f.Fix)
	}
	return nil
}

// checkServer refuses a master that could not run the store at all.
func (b *backend) checkServer(ctx context.Context, master server) error {
	info, err := readInfo(ctx, master)
	if err != nil {
		return fmt.Errorf("reach Redis at %s: %w", master.Options().Addr, err)
	}
	major, _, _ := strings.Cut(info["redis_version"], ".")
	if n, err := strconv.Atoi(major); err == nil && n < 7 {
		return fmt.Errorf("the server is Redis %s; 7.0 or later is needed", info["redis_version"])
	}
	if b.cluster == nil && info["cluster_enabled"] == "1" {
		return errors.New("the server is a node of a Redis Cluster; connect with a ClusterClient")
	}
	if b.cluster == nil && info["role"] == "slave" {
		return errors.New("the server is a replica; connect to its master")
	}
	switch {
	case b.config.WaitAOF:
		if err := master.Process(ctx, redis.NewCmd(ctx, "waitaof", 1, 0, 1)); err != nil {
			return fmt.Errorf("Config.WaitAOF needs the WAITAOF command (Redis 7.2 or Valkey) and appendonly yes: %w", err)
		}
	case b.config.WaitReplicas > 0:
		if err := master.Process(ctx, redis.NewCmd(ctx, "wait", 0, 1)); err != nil {
			return fmt.Errorf("Config.WaitReplicas needs the WAIT command: %w", err)
		}
	}
	return nil
}

// checkFormat records or checks the format in every shard, and so also checks the
// user's permissions on every master.
func (b *backend) checkFormat(ctx context.Context) error {
	calls := make([]*call, shardCount)
	for i, shard := range allShards.all() {
		calls[i] = b.newKeyCall(openScript, shard, formatLetter).add(store.Format)
		for command, arguments := range scriptCommands {
			calls[i].add(command, arguments)
		}
	}
	if err := b.run(ctx, openScript, calls...); err != nil {
		if answer, ok := errors.AsType[redis.Error](err); ok && strings.HasPrefix(answer.Error(), "ERR ") {
			return fmt.Errorf("the server must run Lua scripts as Redis 7 and Valkey do, and let this user run them: %w", err)
		}
		return err
	}
	for _, c := range calls {
		if forbidden := c.reply.at(1); forbidden.len() > 0 {
			return fmt.Errorf("the Redis user may not run %v on keys that start with %q; allow that in its ACL", forbidden.value, b.config.Prefix)
		}
		format, err := strconv.Atoi(c.reply.at(0).text())
		if err != nil {
			return errDamaged
		}
		if format > store.Format {
			return fmt.Errorf("%w: prefix %q has format %d and this release knows %d; upgrade it",
				store.ErrNewerFormat, b.config.Prefix, format, store.Format)
		}
	}
	return nil
}
