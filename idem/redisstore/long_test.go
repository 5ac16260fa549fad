package redisstore

import (
	"bytes"
	"crypto/rand"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// growing is the entity of the key "k", whose body changes at both ends.
type growing struct {
	*testing.T
	client *redis.Client
	b      *backend
	scope  store.Scope
	middle []byte
	stored store.Entity
}

// newGrowing returns one that has a core.
func newGrowing(t *testing.T) *growing {
	t.Parallel()
	g := &growing{T: t, client: testenv.Redis(t, testenv.Redis7).Client(t)}
	g.b = open(t, g.client, Config{})
	g.scope = bind(t, g.b)
	g.grow(100_000)
	g.grow(1)
	g.wantCore(true)
	return g
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

// prepare claims the key, and returns the commit of a body.
func (g *growing) prepare(b *backend, body []byte) *store.Commit {
	g.Helper()
	claim := newClaim(g.scope, true, "k")
	claim.Groups[0].Tokens[0].ID = store.NewTokenID(g.scope.Name, "k", strconv.FormatUint(claim.Fence, 36))
	must(g, b.Claim(g.Context(), claim))
	g.want("a claim", claim.Groups[0].Entity)
	clear(claim.Groups[0].Entity.Body) // which is the caller's
	commit := newCommit(claim)
	c := &commit.Groups[0]
	c.Entity.Body, c.SetTimers, c.Index.Add = body, nil, []index.Entry{{Term: 1}}
	return commit
}

func (g *growing) commit(b *backend, commit *store.Commit) {
	g.Helper()
	g.stored = *commit.Groups[0].Entity
	must(g, b.Commit(g.Context(), commit))
	if g.want("the caller", *commit.Groups[0].Entity); !commit.Groups[0].Committed {
		g.Fatal("the commit was refused")
	}
}

func (g *growing) next(by int) []byte {
	g.middle = append(g.middle, random(by)...)
	return slices.Concat(random(coreStart), g.middle, random(500))
}

func (g *growing) grow(by int) {
	g.Helper()
	g.commit(g.b, g.prepare(g.b, g.next(by)))
}

func (g *growing) want(reader string, got store.Entity) {
	g.Helper()
	if got.Version != g.stored.Version || !bytes.Equal(got.Body, g.stored.Body) {
		g.Fatalf("%s has version %d with %d bytes, not version %d with its %d", reader, got.Version, len(got.Body), g.stored.Version, len(g.stored.Body))
	}
}

// wantCore also reads the entity in every way, as a process that has kept nothing.
func (g *growing) wantCore(want bool) {
	g.Helper()
	ctx, b, name := g.Context(), open(g, g.client, Config{}), g.scope.Name
	if has := g.client.Exists(ctx, b.coreName(name, "k")).Val() == 1; has != want {
		g.Fatalf("that it has a core is %v", has)
	}
	entity, err := b.Entity(ctx, name, "k")
	must(g, err)
	read, _, err := b.Read(ctx, name, []string{"k"}, nil)
	must(g, err)
	found := map[string]store.Entity{"Entity": entity, "Read": read[0]}
	must(g, b.Walk(ctx, name, store.Walk{Visit: func(_ string, e store.Entity) error { found["Walk"] = e; return nil }}))
	must(g, b.Indexed(ctx, name, 1, func(h store.Hit) error { found["Indexed"] = h.Entity; return nil }))
	must(g, b.Scan(ctx, name, func(batch *store.Batch) error {
		for _, r := range batch.Records {
			if r.Entity != nil {
				found["Scan"] = *r.Entity
			}
		}
		return nil
	}))
	for _, reader := range []string{"Entity", "Read", "Walk", "Indexed", "Scan"} {
		g.want(reader, found[reader])
	}
}

func TestALongBodyIsNotMovedWhole(t *testing.T) {
	g := newGrowing(t)
	traffic := func() float64 {
		return infoNumber(t, g.client, "total_net_input_bytes") + infoNumber(t, g.client, "total_net_output_bytes")
	}
	before := traffic()
	const commits = 50
	for range commits {
		g.grow(200) // so that the core grows twice
	}
	if each := (traffic() - before) / commits; each > 15_000 || len(g.b.long.claimed) > 0 {
		t.Errorf("a claim and a commit move %.0f bytes, and %d claims are left", each, len(g.b.long.claimed))
	}
	g.wantCore(true)
}

func TestWorkersTakeTurnsOnALongBody(t *testing.T) {
	g := newGrowing(t)
	workers := []*backend{g.b, open(t, g.client, Config{})}
	for i, by := range []int{1, coreStep, 1, 1, coreStep, coreStep, 1, 1} {
		if i == 6 {
			g.middle[50_000]++
		}
		g.commit(workers[i%2], g.prepare(workers[i%2], g.next(by)))
		g.wantCore(true)
	}
}

func TestACoreGoesWithItsBody(t *testing.T) {
	g := newGrowing(t)
	for name, replace := range map[string]func(){
		"a short body": func() { g.commit(g.b, g.prepare(g.b, []byte("erased"))) },
		"an expiry": func() {
			commit := g.prepare(g.b, g.next(1))
			commit.Groups[0].Entity.Expires = time.Now().Add(time.Hour)
			g.commit(g.b, commit)
		},
		"a body like a stub": func() { g.commit(g.b, g.prepare(g.b, append([]byte(stubMark), random(20)...))) },
		"a restored one": func() {
			g.stored.Body = append([]byte(stubMark), random(40)...)
			must(t, g.b.Restore(t.Context(), g.scope, &store.Batch{Records: []store.Record{{Key: "k", Entity: &g.stored}}}))
		},
	} {
		t.Log(name)
		replace()
		g.wantCore(false)
		g.grow(1)
		g.grow(1)
		g.wantCore(true)
	}
}

func TestARefusedCommitLeavesTheCore(t *testing.T) {
	g := newGrowing(t)
	late := g.prepare(g.b, []byte("short"))
	must(t, g.b.Restore(t.Context(), g.scope, &store.Batch{Records: []store.Record{{Key: "k"}}})) // which ends the lease
	if must(t, g.b.Commit(t.Context(), late)); late.Groups[0].Committed {
		t.Fatal("it was committed")
	}
	g.wantCore(true)
}

func TestAReaderFollowsACoreThatHasChanged(t *testing.T) {
	g := newGrowing(t)
	early, err := g.b.storedEntity(t.Context(), g.scope.Name, "k")
	must(t, err)
	g.grow(2 * coreStep)
	g.grow(1)
	_, err = open(t, g.client, Config{}).joinCore(t.Context(), g.scope.Name, "k", &early)
	must(t, err)
	g.want("the reader", early)
}

func TestALostCoreFailsOnlyItsKey(t *testing.T) {
	g := newGrowing(t)
	must(t, g.client.Del(t.Context(), g.b.coreName(g.scope.Name, "k")).Err())
	claim := newClaim(g.scope, true, "k", "other")
	if must(t, open(t, g.client, Config{}).Claim(t.Context(), claim)); !isStub(claim.Groups[0].Entity.Body) {
		t.Errorf("the body has %d bytes, and passes for whole", len(claim.Groups[0].Entity.Body))
	}
}

func TestKeptBodiesAreBounded(t *testing.T) {
	var long longBodies
	body := longBody{rest: make([]byte, maxKeptBytes/4)}
	for _, name := range append(names("k", 9), "k8") {
		long.keep(name, body)
	}
	if len(long.kept) != 4 || long.size != maxKeptBytes || long.recall("k8").size() == 0 {
		t.Errorf("%d bodies are kept, counted as %d bytes", len(long.kept), long.size)
	}
}
