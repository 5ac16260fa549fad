package redisstore

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// traffic is some messages, each with a token and no other effect than its key's entity.
type traffic struct {
	from, to  int
	key       func(message int) string // nil for none
	body      []byte                   // nil for no entity
	retention time.Duration            // an hour if zero
}

func keysOf(messages int) func(int) string {
	return func(message int) string { return "k-" + strconv.Itoa(message%messages) }
}

// claims has a key in a batch once, with all of its messages in that batch.
func (f traffic) claims(scope store.Scope, visit func(*store.Claim)) {
	const batch = 500
	for from := f.from; from < f.to; from += batch {
		claim, groups := &store.Claim{Scope: scope, Fence: store.Nonce(), Lease: time.Hour}, map[string]int{}
		for i := from; i < min(from+batch, f.to); i++ {
			key := ""
			if f.key != nil {
				key = f.key(i)
			}
			if _, ok := groups[key]; !ok || key == "" {
				groups[key], claim.Groups = len(claim.Groups), append(claim.Groups, store.ClaimGroup{Key: key})
			}
			g := &claim.Groups[groups[key]]
			g.Tokens = append(g.Tokens, store.ClaimToken{ID: store.NewTokenID(scope.Name, key, strconv.Itoa(i)), Stamp: 1<<60 + int64(i)<<22, Fingerprint: 1})
		}
		visit(claim)
	}
}

// handle commits the messages that are new, and returns their number.
func (f traffic) handle(t testing.TB, b *backend, scope store.Scope) (fresh int) {
	t.Helper()
	f.claims(scope, func(claim *store.Claim) {
		must(t, b.Claim(t.Context(), claim))
		commit := &store.Commit{Scope: scope, Nonce: store.Nonce(), Retention: cmp.Or(f.retention, time.Hour)}
		for _, g := range claim.Groups {
			out := store.CommitGroup{Key: g.Key, Fence: claim.Fence, Version: g.Entity.Version}
			for _, token := range g.Tokens {
				if token.Token.State = store.Done; token.Answer == store.Yours {
					out.Tokens = append(out.Tokens, store.CommitToken{ID: token.ID, Token: token.Token})
				}
			}
			if f.body != nil {
				out.Entity = &store.Entity{Version: out.Version + 1, Number: cmp.Or(g.Entity.Number, g.Tokens[0].Stamp), Body: f.body}
			}
			if out.Tokens != nil {
				commit.Groups, fresh = append(commit.Groups, out), fresh+len(out.Tokens)
			}
		}
		must(t, b.Commit(t.Context(), commit))
		if slices.ContainsFunc(commit.Groups, func(g store.CommitGroup) bool { return !g.Committed }) {
			t.Fatal("a group was not committed")
		}
	})
	return fresh
}

func (f traffic) wantNew(t testing.TB, b *backend, scope store.Scope, want int) {
	t.Helper()
	if got := f.handle(t, b, scope); got != want {
		t.Fatalf("%d of messages %d to %d were new, want %d", got, f.from, f.to, want)
	}
}

// dataBytes is what the server's keys take, without its buffers.
func dataBytes(t testing.TB, client *redis.Client) int64 {
	const sum = `local n = 0
		for _, key in ipairs(redis.call('KEYS', '*')) do n = n + redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) end
		return n`
	n, err := client.Eval(t.Context(), sum, nil).Int64()
	must(t, err)
	return n
}

func TestTokensAreSmall(t *testing.T) {
	t.Parallel()
	const n = 20_000
	for name, f := range map[string]traffic{
		"without keys":        {to: n},
		"a key each":          {to: n, key: keysOf(n)},
		"all of a single key": {to: n, key: keysOf(1), body: []byte("state")},
	} {
		t.Run(name, func(t *testing.T) {
			client := testenv.Redis(t, testenv.Redis7, "--hash-max-listpack-entries", "128").Client(t)
			b := open(t, client, Config{})
			f.wantNew(t, b, bind(t, b), n)
			if each := dataBytes(t, client) / n; each > 55 {
				t.Errorf("a token takes %d bytes", each)
			}
			for _, key := range client.Keys(t.Context(), "*").Val() {
				if size := client.MemoryUsage(t.Context(), key).Val(); size > 8<<10 {
					t.Fatalf("key %q has grown to %d bytes", key, size)
				}
			}
		})
	}
}

func TestTidyGivesMemoryBackAndKeepsTheRest(t *testing.T) {
	t.Parallel()
	const keys = 2000
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	b := open(t, client, Config{})
	scope := bind(t, b)
	lasting := []traffic{{to: keys, key: keysOf(keys), body: []byte("state"), retention: 9 * time.Hour}, {to: keys, retention: 9 * time.Hour}}
	for _, f := range lasting {
		f.wantNew(t, b, scope, keys)
	}
	before := dataBytes(t, client)
	for _, f := range lasting {
		f.from, f.to, f.retention = keys, 4*keys, store.ExpiryGrain
		f.wantNew(t, b, scope, 3*keys)
	}
	must(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
	testenv.Eventually(t, "the memory to come back", func() bool {
		time.Sleep(200 * time.Millisecond) // each try reads every key
		must(t, b.Tidy(ctx, scope.Name, 0))
		return dataBytes(t, client) < before*21/20
	})
	must(t, client.ConfigSet(ctx, "maxmemory", "0").Err())
	for _, f := range lasting {
		f.wantNew(t, b, scope, 0)
	}
	if e, err := b.Entity(ctx, scope.Name, "k-7"); err != nil || e.Version != 4 || string(e.Body) != "state" {
		t.Errorf("an entity has become %+v, %v", e, err)
	}
}

func TestAPackedTokenExpiresWithoutTidying(t *testing.T) {
	t.Parallel()
	b := open(t, testenv.Redis(t, testenv.Redis7).Client(t), Config{})
	scope, began := bind(t, b), time.Now()
	kinds := []traffic{{to: 1, retention: store.ExpiryGrain}, {to: 12, key: keysOf(1), body: []byte("state"), retention: store.ExpiryGrain}}
	for _, f := range kinds {
		f.wantNew(t, b, scope, f.to)
	}
	for _, f := range kinds {
		f.retention = time.Hour
		fresh := 0
		testenv.Eventually(t, "the tokens to be new again", func() bool {
			fresh += f.handle(t, b, scope)
			return fresh == f.to
		})
		if lasted := time.Since(began); lasted < store.ExpiryGrain {
			t.Errorf("a token lasted only %v", lasted)
		}
		f.wantNew(t, b, scope, 0)
	}
}

// Between two pages of a walk, the table doubles or shrinks to a quarter.
func TestAWalkMissesNothingWhileATableIsResized(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), open(t, testenv.Redis(t, testenv.Redis7).Client(t), Config{})
	name := b.stems[0] + "table"
	change := &script{name: "change", source: newScript(grows, "table").source + `
		local t = openTable(ARGV[3])
		for i = tonumber(ARGV[5]), tonumber(ARGV[6]) - 1 do
			local field = struct.pack('>I8', i)
			if ARGV[4] == '1' then put(t, field, 'v') else remove(t, field) end
		end
		saveTables()
		return 0`}
	change.hash = redis.NewScript(change.source).Hash()
	set := func(present bool, from, to int) {
		must(t, b.run(ctx, change, b.newCall(change, unchecked(""), only(0), 4).add(name, present, from, to)))
	}
	const stay = 2500
	set(true, 0, stay)
	for _, present := range []bool{true, false} {
		found, pages := map[string]bool{}, 0
		must(t, b.walkTable(ctx, 0, name, func(page []string) error {
			for i := 0; i < len(page); i += 2 {
				found[page[i]] = true
			}
			if pages++; pages <= 3 {
				set(present, pages*stay, (pages+1)*stay)
			}
			return nil
		}))
		for i := range uint64(stay) {
			if !found[string(pack(i))] {
				t.Fatalf("entry %d was missed in %d pages; the table was growing: %v", i, pages, present)
			}
		}
	}
}

// A call without a permit writes what the first release does.
func TestBothFormatsAreReadAndRewritten(t *testing.T) {
	t.Parallel()
	const keys = 50
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	b := open(t, client, Config{})
	scope := bind(t, b)
	f := traffic{key: keysOf(keys), body: []byte("state")}
	for round, writer := range []store.Scope{unchecked(scope.Name), scope, unchecked(scope.Name), scope} {
		f.to += keys
		f.wantNew(t, b, writer, keys)
		for _, reader := range []store.Scope{scope, unchecked(scope.Name)} {
			f.wantNew(t, b, reader, 0)
		}
		e, err := b.Entity(ctx, scope.Name, "k-7")
		must(t, err)
		if key, err := b.KeyOf(ctx, scope.Name, e.Number); e.Version != int64(round+1) || key != "k-7" {
			t.Fatalf("in round %d the entity is %+v, and its number leads to %q, %v", round, e, key, err)
		}
		if got, want := len(client.Keys(ctx, "*:orders:n*").Val()), keys*(1-round%2); got != want {
			t.Errorf("in round %d, %d numbers have keys of their own, want %d", round, got, want)
		}
	}
}

// Programs of the first release go on looking for the results of package idem under their own keys.
func TestARestoredResultOfPackageIdemStaysLoose(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	b := open(t, client, Config{})
	var tokens []store.TokenRecord
	for stamp := range int64(2) {
		tokens = append(tokens, store.TokenRecord{
			ID: store.NewTokenID("s", "", fmt.Sprint(stamp)), Token: store.Token{State: store.Done, Stamp: stamp}, Expires: time.Now().Add(time.Hour),
		})
	}
	must(t, b.Restore(ctx, bind(t, b), &store.Batch{Records: []store.Record{{Tokens: tokens}}}))
	for _, token := range tokens {
		if loose := client.Exists(ctx, b.stems[idShard(token.ID)]+tokenLetter+string(token.ID[:])).Val() == 1; loose != (token.Token.Stamp == 0) {
			t.Errorf("the token with stamp %d has a key of its own: %v", token.Token.Stamp, loose)
		}
	}
}
