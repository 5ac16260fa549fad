package redisstore

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/store/storetest"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestNewRefuses(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t, testenv.Redis7)
	client := server.Client(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": server.Addr()}})
	t.Cleanup(func() { _ = ring.Close() })
	for want, c := range map[string]struct {
		client redis.UniversalClient
		config Config
	}{
		"Config.Prefix \"a{b}\"": {client, Config{Prefix: "a{b}"}},
		"Config.Prefix has 101":  {client, Config{Prefix: strings.Repeat("p", 101)}},
		"Config.WaitReplicas":    {client, Config{WaitReplicas: -1}},
		"appendonly yes":         {testenv.Redis(t, testenv.Redis8, "--appendonly", "no").Client(t), Config{WaitAOF: true}},
		"WAITAOF":                {testenv.Redis(t, testenv.Redis8, "--rename-command", "waitaof", "").Client(t), Config{WaitAOF: true}},
		"client is nil":          {nil, Config{}},
		"is nil":                 {(*redis.Client)(nil), Config{}},
		"Ring":                   {ring, Config{}},
		"ClusterClient":          {testenv.Redis(t, testenv.Redis7, "--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(testenv.Port(t))).Client(t), Config{}},
		"is a replica":           {replicaOf(t, testenv.Redis7, server).Client(t), Config{}},
	} {
		_, err := New(t.Context(), c.client, c.config)
		wantError(t, err, want)
	}
}

func TestPasswordStaysOutOfErrors(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t, testenv.Redis7, "--requirepass", "right")
	_, err := New(t.Context(), connect(t, redis.Options{Addr: server.Addr(), Password: "s3cret"}), Config{})
	wantError(t, err, "WRONGPASS")
	if strings.Contains(err.Error(), "s3cret") {
		t.Fatal(err)
	}
}

// warnings opens a store and returns what it logged, which Inspect must agree with.
func warnings(t *testing.T, client redis.UniversalClient, config Config) string {
	t.Helper()
	var log bytes.Buffer
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	findings, err := open(t, client, config).Inspect(t.Context())
	must(t, err)
	for _, f := range findings {
		if !strings.Contains(log.String(), f.Setting) {
			t.Errorf("New did not warn of %q", f.Setting)
		}
	}
	if lines := strings.Count(log.String(), "level=WARN"); lines != len(findings) {
		t.Errorf("%d warnings for %d findings", lines, len(findings))
	}
	return log.String()
}

func wantText(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, text := range want {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from %q", text, got)
		}
	}
}

func TestStartupChecks(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor testenv.Flavor) {
		server := testenv.Redis(t, flavor)
		ctx, admin := t.Context(), server.Client(t)
		if log := warnings(t, admin, Config{}); log != "" {
			t.Errorf("warnings about a safe server: %s", log)
		}
		wantText(t, warnings(t, admin, Config{WaitReplicas: 1}), "connected_slaves 0 with WaitReplicas 1")

		must(t, admin.ConfigSet(ctx, "maxmemory-policy", "volatile-lru").Err())
		must(t, admin.ConfigSet(ctx, "appendonly", "no").Err())
		noConfig := user(t, server, "managed", "~*", "+@all", "-config")
		_, err := New(ctx, noConfig, Config{})
		wantError(t, err, "maxmemory-policy volatile-lru")
		wantText(t, warnings(t, noConfig, Config{AllowEviction: true}), "volatile-lru", "appendonly no")

		noInfo := user(t, server, "blind", "~*", "+@all", "-config", "-info")
		wantText(t, warnings(t, noInfo, Config{}), "maxmemory-policy unknown", "appendonly unknown")
	})
}

func user(t *testing.T, server *testenv.RedisServer, name string, rules ...string) *redis.Client {
	t.Helper()
	must(t, server.Client(t).ACLSetUser(t.Context(), name, append([]string{"reset", "on", ">password"}, rules...)...).Err())
	return connect(t, redis.Options{Addr: server.Addr(), Username: name, Password: "password"})
}

// documentedRules reads a worker's ACL from the manual.
func documentedRules(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/redis.md")
	must(t, err)
	match := regexp.MustCompile("(?s)ACL SETUSER onceflow on >PASSWORD (.*?)```").FindSubmatch(page)
	if match == nil {
		t.Fatal("docs/redis.md has no ACL")
	}
	return strings.Fields(string(match[1]))
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	storetest.RunBound(t, func(t *testing.T) store.Backend {
		server := testenv.Redis(t, testenv.Redis8, "--appendfsync", "no")
		worker := user(t, server, "worker", documentedRules(t)...)
		if log := warnings(t, worker, Config{}); log != "" {
			t.Errorf("warnings: %s", log)
		}
		wantError(t, second(open(t, worker, Config{}).Groups(t.Context())), "needs +scan")
		return scanningAs{open(t, worker, Config{}), open(t, user(t, server, "operator", append(documentedRules(t), "+scan")...), Config{})}
	})
}

// scanningAs has another user make the calls that no worker does.
type scanningAs struct {
	store.Queues
	operator store.Backend
}

func (s scanningAs) Scan(ctx context.Context, scope string, visit func(*store.Batch) error) error {
	return s.operator.Scan(ctx, scope, visit)
}

func (s scanningAs) Walk(ctx context.Context, scope string, w store.Walk) error {
	return s.operator.Walk(ctx, scope, w)
}

func (s scanningAs) Groups(ctx context.Context) ([]string, error) { return s.operator.Groups(ctx) }

// A command that is refused half-way through a commit would finish tokens
// without their effects.
func TestNewRefusesAnIncompleteACL(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor testenv.Flavor) {
		server := testenv.Redis(t, flavor)
		handle(t, open(t, user(t, server, "whole", documentedRules(t)...), Config{}), unchecked("s"), "k")
		for command := range scriptCommands {
			_, err := New(t.Context(), user(t, server, command, append(documentedRules(t), "-"+command)...), Config{})
			if command == "time" { // the prelude fails first, in the server's words
				wantError(t, err, "redis open")
			} else {
				wantError(t, err, "may not run ["+command+"]")
			}
		}
		_, err := New(t.Context(), user(t, server, "other", documentedRules(t)...), Config{Prefix: "other:"})
		wantError(t, err, "NOPERM")
	})
}

func TestScriptCommandsAreListed(t *testing.T) {
	files, err := luaFiles.ReadDir("lua")
	must(t, err)
	used := []string{"zrem"} // only in commands built by Go
	for _, file := range files {
		if file.Name() == "scan.lua" { // no worker runs it
			continue
		}
		text, err := luaFiles.ReadFile("lua/" + file.Name())
		must(t, err)
		for _, match := range regexp.MustCompile(`call\('(\w+)'`).FindAllSubmatch(text, -1) {
			used = append(used, strings.ToLower(string(match[1])))
		}
	}
	slices.Sort(used)
	if used = slices.Compact(used); !slices.Equal(used, slices.Sorted(maps.Keys(scriptCommands))) {
		t.Errorf("scripts use %v, and New checks %v", used, scriptCommands)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	name := open(t, client, Config{}).stems[5] + formatLetter
	if n, err := client.Get(ctx, name).Int(); n != store.Format {
		t.Fatalf("the recorded format is %d (%v)", n, err)
	}
	must(t, client.Incr(ctx, name).Err())
	for range 2 {
		if _, err := New(ctx, client, Config{}); !errors.Is(err, store.ErrNewerFormat) {
			t.Fatalf("got %v, want ErrNewerFormat", err)
		}
	}
	open(t, client, Config{Prefix: "other:"})
}

func TestPrefixesShareNothing(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	ids := map[uint64]bool{}
	for _, prefix := range []string{"a", "a:", "A", "订单 "} {
		before := client.DBSize(ctx).Val()
		b := open(t, client, Config{Prefix: prefix})
		scope := bind(t, b)
		ids[scope.StoreID] = true
		handle(t, b, scope, names("k", 20)...)
		if ok, err := b.Swap(ctx, "group", "name", nil, []byte(prefix)); !ok {
			t.Fatalf("prefix %q sees another's register (%v)", prefix, err)
		}
		if added, own := client.DBSize(ctx).Val()-before, len(client.Keys(ctx, prefix+"{*").Val()); int(added) != own {
			t.Errorf("prefix %q added %d keys, %d of them under it", prefix, added, own)
		}
	}
	if len(ids) != 4 {
		t.Error("prefixes share a store id")
	}
}

// Stored data depends on these names and values.
func TestStoredLayout(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	b := open(t, client, Config{})
	claim := newClaim(unchecked("orders"), true, "o-1")
	id := store.TokenID([]byte("0123456789abcdef"))
	claim.Fence, claim.Groups[0].Tokens[0] = 1, store.ClaimToken{ID: id, Fingerprint: 2, Stamp: 3}
	must(t, b.Claim(ctx, claim))
	must(t, b.Commit(ctx, newCommit(claim)))

	const zeros = "\x00\x00\x00\x00\x00\x00\x00"
	const stem = "of:{d2}"
	for name, want := range map[string]string{
		stem + "t0123456789abcdef":           "\x03" + zeros + "\x01" + zeros + "\x02" + zeros + "\x03",
		stem + "6:orders:eo-1":               "E" + zeros + "\x01" + zeros + "\x03" + "\x00\x00\x00\x00" + zeros + "\x00state",
		stem + "6:orders:n" + zeros + "\x03": "o-1",
	} {
		if got := client.Get(ctx, name).Val(); got != want {
			t.Errorf("%q holds %q, want %q; the keys are %q", name, got, want, client.Keys(ctx, "*orders*").Val())
		}
	}
}

func TestStoredLayoutOfFormat2(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	b := open(t, client, Config{})
	claim := newClaim(bind(t, b), true, "o-1", "")
	claim.Fence = 0x0f0e0d0c
	claim.Groups[0].Tokens[0] = store.ClaimToken{ID: store.TokenID([]byte("0123456789abcdef")), Fingerprint: 2, Stamp: 3}
	claim.Groups[1].Tokens[0] = store.ClaimToken{ID: store.TokenID([]byte("4123456789abcdef")), Fingerprint: 2, Stamp: 3}
	must(t, b.Claim(ctx, claim))
	must(t, b.Commit(ctx, newCommit(claim)))

	const zeros, stem, bucket = "\x00\x00\x00\x00\x00\x00\x00", "of:{d2}", "\x00\x00\x00\x00"
	token := client.HGet(ctx, stem+"t"+bucket, "4123456789abcdef").Val()
	if len(token) != packedSize || token[4:] != "\x0e\x0d\x0c"+zeros+"\x02"+zeros+"\x03" ||
		time.Until(time.UnixMilli(int64(uint32At(token, 0))*2048)).Round(10*time.Minute) != time.Hour {
		t.Fatalf("the table holds %q", token)
	}
	if got := client.Get(ctx, stem+"6:orders:eo-1").Val(); got != "\x910123456789abcdef"+token+"\x01\x00state" {
		t.Errorf("the record is %q", got)
	}
	if got := client.HGet(ctx, stem+"6:orders:N"+bucket, zeros+"\x03").Val(); got != "o-1" {
		t.Errorf("the number leads to %q", got)
	}
}

func TestBadBatchesAreRefused(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), open(t, testenv.Redis(t, testenv.Redis7).Client(t), Config{})
	wantError(t, b.Claim(ctx, newClaim(unchecked("s"), false, names("m", store.MaxBatch+1)...)), "the limit is 1024")
	wantError(t, b.Claim(ctx, &store.Claim{Groups: []store.ClaimGroup{{Key: "k"}}}), "needs a token")

	claim := newClaim(unchecked("s"), true, "k")
	must(t, b.Claim(ctx, claim))
	commit := newCommit(claim)
	commit.Groups[0].SetTimers[0].Key = "other"
	wantError(t, b.Commit(ctx, commit), "its group's key")
	commit = newCommit(claim)
	commit.Groups[0].Tokens[0].Token.State = store.Claimed
	wantError(t, b.Commit(ctx, commit), "state 1")
}

func TestForeignValuesAreErrors(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), testenv.Redis(t, testenv.Redis7).Client(t)
	b := open(t, client, Config{})
	must(t, client.Set(ctx, b.root(keyShard("k"), "s")+entityLetter+"k", "not an entity, though long enough for one", 0).Err())
	if err := b.Claim(ctx, newClaim(unchecked("s"), true, "k")); !errors.Is(err, errDamaged) {
		t.Errorf("got %v, want errDamaged", err)
	}
}
