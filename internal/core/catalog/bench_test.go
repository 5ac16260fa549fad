package catalog

import (
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/onceflow/onceflow/idem/redisstore"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// eachStore runs a benchmark on every kind of store. used returns the bytes that Redis holds.
func eachStore(b *testing.B, run func(b *testing.B, s store.Backend, used func() int)) {
	quiet := slog.New(slog.DiscardHandler)
	b.Run("Redis", func(b *testing.B) {
		client := testenv.Redis(b, testenv.Redis7, "--appendonly", "no").Client(b)
		s, err := redisstore.New(b.Context(), client, redisstore.Config{Logger: quiet})
		ok(b, err)
		run(b, store.Unwrap(s), func() int {
			n, err := strconv.Atoi(client.InfoMap(b.Context(), "memory").Item("Memory", "used_memory"))
			ok(b, err)
			return n
		})
	})
	for name, database := range map[string]func(testing.TB) *testenv.Database{
		"SQLite":     testenv.SQLite,
		"PostgreSQL": func(b testing.TB) *testenv.Database { return testenv.Postgres(b).NewDatabase(b) },
		"MariaDB":    func(b testing.TB) *testenv.Database { return testenv.MariaDB(b).NewDatabase(b) },
	} {
		b.Run(name, func(b *testing.B) {
			s, err := sqlstore.New(b.Context(), database(b).Open(b), sqlstore.Config{Logger: quiet})
			ok(b, err)
			run(b, store.Unwrap(s), func() int { return 0 })
		})
	}
}

func orderKey(i int) string  { return fmt.Sprintf("A-%08d", i) }
func paymentID(i int) string { return fmt.Sprintf("pay-%08d", i) }

// BenchmarkMillion lists the 100 paid orders among a million, each of which has a payment id.
func BenchmarkMillion(b *testing.B) {
	const orders, paid = 1_000_000, 100
	eachStore(b, func(b *testing.B, s store.Backend, used func() int) {
		var batch store.Batch
		for i := 1; i <= orders; i++ {
			state := "delivered"
			if i%(orders/paid) == 0 {
				state = "paid"
			}
			batch.Records = append(batch.Records, store.Record{Key: orderKey(i), Entity: order(int64(i), 1, state, paymentID(i))})
			if i%1000 == 0 {
				ok(b, s.Restore(b.Context(), scope, &batch))
				batch = store.Batch{}
			}
		}
		timed := func(unit string, per time.Duration, want int, do func() int) {
			began := time.Now()
			if got := do(); got != want {
				b.Fatalf("%s: found %d, want %d", unit, got, want)
			}
			b.ReportMetric(float64(time.Since(began))/float64(per), unit)
		}
		before := used()
		for b.Loop() {
			timed("build-s", time.Second, paid, func() int { return audit(b, s)["paid"] })
			timed("state-ms", time.Millisecond, paid, func() int { return len(under(b, s, index.State("paid"))) })
			timed("attribute-ms", time.Millisecond, 1, func() int { return len(under(b, s, index.Value(paymentID(orders/2)))) })
			timed("walk-s", time.Second, orders, func() (n int) {
				ok(b, Catalog{s, scope.Name}.Walk(b.Context(), "", func(*Item) error { n++; return nil }))
				return n
			})
		}
		if before > 0 {
			b.ReportMetric(float64(used()-before)/(orders+paid), "B/entry")
		}
	})
}

// BenchmarkCost claims and commits the four events of 10,000 orders, 500 at a time: with no index,
// with one of states, and with a payment id as well. The three take turns, in scopes of their own.
func BenchmarkCost(b *testing.B) {
	const orders, batch = 10_000, 500
	states := []string{"awaiting_payment", "paid", "shipped", "delivered"}
	eachStore(b, func(b *testing.B, s store.Backend, _ func() int) {
		ways := []struct {
			name string
			plan *index.Plan
			took time.Duration
		}{{name: "none"}, {name: "states", plan: plan}, {name: "attrib", plan: plan}}
		for b.Loop() {
			for step, state := range states {
				for first := 0; first < orders; first += batch {
					for i := range ways {
						way := &ways[(i+first/batch)%len(ways)] // a fixed order skews the times on SQLite
						began := time.Now()
						advance(b, s, store.Scope{Name: way.name}, way.plan, first, batch, func(n int) *store.Entity {
							if way.name == "attrib" && step > 0 {
								return order(int64(n+1), int64(step+1), state, paymentID(n))
							}
							return order(int64(n+1), int64(step+1), state)
						})
						way.took += time.Since(began)
					}
				}
			}
		}
		for _, way := range ways {
			b.ReportMetric(float64(way.took.Microseconds())/float64(b.N*orders*len(states)), way.name+"-µs/event")
		}
	})
}

// advance claims some orders, and commits their next entities.
func advance(b *testing.B, s store.Backend, scope store.Scope, plan *index.Plan, first, n int, next func(int) *store.Entity) {
	claim := store.Claim{Scope: scope, Fence: store.Nonce(), Lease: time.Hour, Retention: time.Hour}
	for i := range n {
		key := orderKey(first + i)
		token := store.ClaimToken{ID: store.NewTokenID(scope.Name, key, fmt.Sprint(claim.Fence)), Stamp: 1, Fingerprint: 1}
		claim.Groups = append(claim.Groups, store.ClaimGroup{Key: key, Tokens: []store.ClaimToken{token}})
	}
	ok(b, s.Claim(b.Context(), &claim))
	commit := store.Commit{Scope: scope, Nonce: store.Nonce(), Lease: time.Hour, Retention: time.Hour}
	for i, g := range claim.Groups {
		entity := next(first + i)
		before, _ := envelope.Decode(g.Entity.Body)
		after, _ := envelope.Decode(entity.Body)
		commit.Groups = append(commit.Groups, store.CommitGroup{
			Key: g.Key, Fence: claim.Fence, Tokens: []store.CommitToken{{ID: g.Tokens[0].ID, Token: store.Token{State: store.Done}}},
			Version: g.Entity.Version, Entity: entity, Index: plan.Change(g.Entity.Number, &before, entity.Number, &after),
		})
	}
	if ok(b, s.Commit(b.Context(), &commit)); !commit.Groups[0].Committed {
		b.Fatal("the commit was refused")
	}
}
