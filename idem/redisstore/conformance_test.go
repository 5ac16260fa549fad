package redisstore

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/storetest"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	for name, start := range map[string]func(*testing.T) store.Backend{
		"Redis7": func(t *testing.T) store.Backend {
			return open(t, testenv.Redis(t, testenv.Redis7).Client(t), Config{})
		},
		"Redis8": func(t *testing.T) store.Backend {
			return open(t, testenv.Redis(t, testenv.Redis8).Client(t), Config{})
		},
		"Valkey over RESP2": func(t *testing.T) store.Backend {
			return open(t, connect(t, redis.Options{Addr: testenv.Redis(t, testenv.Valkey).Addr(), Protocol: 2}), Config{})
		},
		"Cluster": func(t *testing.T) store.Backend {
			return open(t, testenv.RedisCluster(t, testenv.Redis7).Client(t), Config{})
		},
	} {
		t.Run(name, func(t *testing.T) { storetest.RunBound(t, start) })
	}
}

// Calls without a permit write format 1.
func TestConformanceWithoutPermitsBehindSentinel(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Backend {
		return open(t, testenv.RedisSentinel(t, testenv.Redis8).Client(t), Config{})
	})
}
