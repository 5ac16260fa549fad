package redisstore

import (
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/store"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, client redis.UniversalClient, config Config) *backend {
	t.Helper()
	if config.Logger == nil {
		config.Logger = quiet
	}
	s, err := New(t.Context(), client, config)
	must(t, err)
	return (*store.Handle)(s).Backend().(*backend)
}

func connect(t testing.TB, options redis.Options) *redis.Client {
	if options.ReadTimeout == 0 {
		options.ReadTimeout = 30 * time.Second
	}
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
