package redisstore

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

var benchFlavors = []testenv.Flavor{testenv.Redis7, testenv.Redis8}

// benchServer does not rewrite its append-only file, so that the file's size
// counts every byte written.
func benchServer(b *testing.B, flavor testenv.Flavor) (*backend, *redis.Client) {
	client := testenv.Redis(b, flavor, "--auto-aof-rewrite-percentage", "0").Client(b)
	return open(b, client, Config{}), client
}

// BenchmarkClaimCommit reports the server's costs for each message. A keyed
// message creates a 256-byte entity, sets a timer and emits 128 bytes, which are
// then cleared. Duplicates are nine tenths of their batches.
func BenchmarkClaimCommit(b *testing.B) {
	for _, flavor := range benchFlavors {
		for _, kind := range []string{"keyless", "keyed", "duplicates"} {
			for _, size := range []int{1, 512} {
				b.Run(fmt.Sprintf("%s/%s/%d", flavor, kind, size), func(b *testing.B) { benchClaimCommit(b, flavor, kind, size) })
			}
		}
	}
}

func benchClaimCommit(b *testing.B, flavor testenv.Flavor, kind string, size int) {
	backend, client := benchServer(b, flavor)
	ctx, scope := b.Context(), bind(b, backend)
	body, entry, ids := make([]byte, 256), make([]byte, 128), make([]string, size)
	cpu := func() float64 { return infoNumber(b, client, "used_cpu_user") + infoNumber(b, client, "used_cpu_sys") }
	startCPU, messages := cpu(), 0
	b.ReportAllocs()
	for b.Loop() {
		for i := range ids {
			if messages++; kind != "duplicates" || messages%10 == 0 || ids[i] == "" {
				ids[i] = "order-" + strconv.Itoa(messages)
			}
		}
		claim := newClaim(scope, kind == "keyed", ids...)
		must(b, backend.Claim(ctx, claim))
		commit := newCommit(claim)
		for i := range commit.Groups {
			if g := &commit.Groups[i]; g.Key != "" {
				g.Entity.Body, g.Outbox = body, entry
			}
		}
		must(b, backend.Commit(ctx, commit))
		if kind == "keyed" {
			must(b, backend.Clear(ctx, scope.Name, []store.ParcelID{commit.Groups[0].Parcel}))
		}
	}
	b.ReportMetric((cpu()-startCPU)*1e6/float64(messages), "redis-µs/msg")
	b.ReportMetric(infoNumber(b, client, "aof_current_size")/float64(messages), "aof-B/msg")
}

// BenchmarkFormats reports the server's time for a message that has no outbox, timer or index entry, as
// each format is written. A key gets four messages, and an entity of 200 bytes.
func BenchmarkFormats(b *testing.B) {
	const n = 100_000
	for kind, f := range map[string]traffic{"keyless": {to: n}, "keyed": {to: n, key: keysOf(n / 4), body: make([]byte, 200)}} {
		for format := 1; format <= 2; format++ {
			b.Run(fmt.Sprint(kind, "/", format), func(b *testing.B) {
				backend, client := benchServer(b, testenv.Redis7)
				cpu := func() float64 { return infoNumber(b, client, "used_cpu_user") + infoNumber(b, client, "used_cpu_sys") }
				for b.Loop() {
					must(b, client.FlushAll(b.Context()).Err())
					scope, start, commands := bind(b, backend), cpu(), infoNumber(b, client, "total_commands_processed")
					if format == 1 {
						scope = unchecked(scope.Name)
					}
					f.wantNew(b, backend, scope, n)
					b.ReportMetric((cpu()-start)*1e6/n, "redis-µs/msg")
					b.ReportMetric((infoNumber(b, client, "total_commands_processed")-commands)/n, "commands/msg")
				}
			})
		}
	}
}

// BenchmarkTokenMemory reports the growth of used_memory for each finished token, at several counts.
// Where keys have entities, each has had one message before the measurement, and then gets three.
func BenchmarkTokenMemory(b *testing.B) {
	for _, flavor := range benchFlavors {
		for _, kind := range []string{"keyless", "one key", "entities"} {
			for _, tokens := range []int{20_000, 30_000, 41_000, 100_000, 1_000_000, 3_000_000} {
				b.Run(fmt.Sprintf("%s/%s/%d", flavor, kind, tokens), func(b *testing.B) { benchTokenMemory(b, flavor, kind, tokens) })
			}
		}
	}
}

func benchTokenMemory(b *testing.B, flavor testenv.Flavor, kind string, tokens int) {
	client := testenv.Redis(b, flavor, "--appendonly", "no").Client(b)
	backend := open(b, client, Config{})
	used := func() float64 {
		time.Sleep(500 * time.Millisecond) // for rehashing to end
		return infoNumber(b, client, "used_memory") - infoNumber(b, client, "mem_clients_normal")
	}
	for b.Loop() {
		f := traffic{to: 2000} // loads the scripts, and has Redis allocate its statistics of each command
		f.handle(b, backend, bind(b, backend))
		must(b, client.FlushAll(b.Context()).Err())
		scope := bind(b, backend)
		switch f.to = 0; kind {
		case "one key":
			f.key, f.body = keysOf(1), make([]byte, 200)
		case "entities":
			f.to, f.key, f.body = tokens/3, keysOf(tokens/3), make([]byte, 200)
		}
		f.handle(b, backend, scope)
		before := used()
		f.from, f.to = f.to, f.to+tokens
		f.wantNew(b, backend, scope, tokens)
		b.ReportMetric((used()-before)/float64(tokens), "B/token")
	}
}
