package redisstore

import (
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/storetest"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

var serverless = testenv.RedisRules{Sharded: true, OneSlot: true, MaxArguments: 3999}

func service(t *testing.T, flavor testenv.Flavor, rules testenv.RedisRules) (*testenv.RedisService, *redis.Client) {
	s := testenv.NewRedisService(t, testenv.Redis(t, flavor), rules)
	return s, connect(t, redis.Options{Addr: s.Addr()})
}

func TestConformanceOnAShardedService(t *testing.T) {
	storetest.RunBound(t, func(t *testing.T) store.Backend {
		_, client := service(t, testenv.Redis7, serverless)
		return open(t, client, Config{})
	})
}

// The largest batch, once spread over the shards and once in a single one, where its
// claim and its commit each have more than 3,999 arguments.
func TestServicesTakeTheLargestBatch(t *testing.T) {
	var oneShard []string
	for _, key := range names("crowded", 32*store.MaxBatch) {
		if keyShard(key) == 3 && len(oneShard) < store.MaxBatch {
			oneShard = append(oneShard, key)
		}
	}
	eachFlavor(t, func(t *testing.T, flavor testenv.Flavor) {
		for name, rules := range map[string]testenv.RedisRules{
			"one slot":                  {Sharded: true, OneSlot: true},
			"routed by the first key":   {Sharded: true},
			"few arguments":             {MaxArguments: 3999},
			"one slot and few of those": serverless,
		} {
			t.Run(name, func(t *testing.T) {
				_, client := service(t, flavor, rules)
				b := open(t, client, Config{})
				scope := bind(t, b)
				for _, keys := range [][]string{names("spread", store.MaxBatch), oneShard} {
					handle(t, b, scope, keys...)
					for _, key := range keys[:20] {
						if e, err := b.Entity(t.Context(), scope.Name, key); err != nil || e.Version != 1 || string(e.Body) != "state" {
							t.Fatalf("entity %s is %+v, %v", key, e, err)
						}
					}
				}
				wantEntries(t, b, scope.Name, 2*store.MaxBatch)
			})
		}
	})
}

func TestAServiceIsShardedUnderAWorker(t *testing.T) {
	t.Parallel()
	s, client := service(t, testenv.Redis7, testenv.RedisRules{})
	b := open(t, client, Config{})
	scope := bind(t, b)
	handle(t, b, scope, names("before", 50)...)
	claim := newClaim(scope, true, names("during", 50)...)
	must(t, b.Claim(t.Context(), claim))

	s.Enforce(testenv.RedisRules{OneSlot: true})
	commit := newCommit(claim)
	wantError(t, b.Commit(t.Context(), commit), "CROSSSLOT")
	must(t, b.Commit(t.Context(), commit))
	handle(t, b, scope, names("after", 50)...)
	wantEntries(t, b, scope.Name, 150)
}

func TestAServiceThatWantsDeclaredKeysIsRefused(t *testing.T) {
	t.Parallel()
	_, client := service(t, testenv.Redis7, testenv.RedisRules{DeclaredKeys: true})
	_, err := New(t.Context(), client, Config{})
	wantError(t, err, "allow-undeclared-keys")
}

func TestWaitingOnAShardedServiceIsWarnedOf(t *testing.T) {
	t.Parallel()
	master := testenv.Redis(t, testenv.Redis7)
	replicaOf(t, testenv.Redis7, master)
	if log := warnings(t, master.Client(t), Config{WaitReplicas: 1}); log != "" {
		t.Errorf("warnings about one server: %s", log)
	}
	client := connect(t, redis.Options{Addr: testenv.NewRedisService(t, master, serverless).Addr()})
	wantText(t, warnings(t, client, Config{WaitReplicas: 1}), "shards behind one endpoint")
}

// The old master becomes a replica, and the client's connections to it stay open.
func TestSwitchoverBehindOneAddress(t *testing.T) {
	t.Parallel()
	old := testenv.Redis(t, testenv.Redis7)
	heir := replicaOf(t, testenv.Redis7, old)
	endpoint := testenv.NewEndpoint(t, old.Addr())
	var stores []*backend
	for _, config := range []Config{{}, {WaitReplicas: 1}} { // single commands, and pipelines
		stores = append(stores, open(t, connect(t, redis.Options{Addr: endpoint.Addr()}), config))
	}
	host, port, err := net.SplitHostPort(heir.Addr())
	must(t, err)
	must(t, heir.Client(t).ReplicaOf(t.Context(), "no", "one").Err())
	must(t, old.Client(t).ReplicaOf(t.Context(), host, port).Err())
	endpoint.Switch(heir.Addr())
	for _, b := range stores {
		claim := newClaim(unchecked("s"), true, time.Now().String())
		testenv.Eventually(t, "a claim on the new master", func() bool { return b.Claim(t.Context(), claim) == nil })
	}
}
