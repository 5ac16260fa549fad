package redisstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/onceflow/onceflow/internal/store"
)

// A long body mostly grows at its end, as one with many facts does. So that a claim and a commit need
// not move all of it, the stretch that commits leave alone, its core, is kept under a name of its
// own. The key's record then has a stub: stubMark, the core's digest, and the body without the core.
// A commit writes both at once. The digest says whether a core is the stub's, so a worker can keep
// cores for as long as it likes.
//
// An entity that expires has no core, since its commit may come after the expiry.

const (
	stubMark = "\xff\xffstub"
	stubSize = len(stubMark) + len(digest{})

	// coreStart is where a core begins in its body. The bytes before it have lengths, which change.
	coreStart = 16
	// coreStep is the least that a core has, and the least that it grows by.
	coreStep = 4 << 10
)

// digest is zero for no core, in the stub of a body that would itself pass for one.
type digest [16]byte

type core struct {
	digest digest
	bytes  []byte
}

func newCore(b []byte) core {
	sum := sha256.Sum256(b)
	return core{digest(sum[:]), b}
}

// digestOf reports whether a stored body is a stub, and of which core.
func digestOf(body []byte) (d digest, isStub bool) {
	if len(body) < stubSize || string(body[:len(stubMark)]) != stubMark {
		return d, false
	}
	return digest(body[len(stubMark):]), true
}

func isStub(body []byte) bool {
	_, is := digestOf(body)
	return is
}

// stub returns what to store of a body that has the core, which may be zero.
func (c core) stub(body []byte) []byte {
	if c.bytes == nil && !isStub(body) {
		return body
	}
	start := min(coreStart, len(body))
	return slices.Concat([]byte(stubMark), c.digest[:], body[:start], body[start+len(c.bytes):])
}

// withoutCore returns what to store of an entity whose core, if it has one, is deleted.
func withoutCore(e store.Entity) *store.Entity {
	e.Body = core{}.stub(e.Body)
	return &e
}

// join undoes stub.
func (c core) join(stub []byte) []byte {
	start := min(stubSize+coreStart, len(stub))
	return bytes.Join([][]byte{stub[stubSize:start], c.bytes, stub[start:]}, nil) // which does not zero first
}

func (b *backend) coreName(scope, key string) string {
	return b.root(keyShard(key), scope) + coreLetter + key
}

// joinCore gives an entity that has been read its whole body, and returns its core too. If the
// entity has changed meanwhile, it returns the later one. If the core is lost, the body stays a
// stub, so that this key fails and no other.
func (b *backend) joinCore(ctx context.Context, scope, key string, e *store.Entity) (core, error) {
	for want, is := digestOf(e.Body); is; want, is = digestOf(e.Body) {
		var found core
		if name := b.coreName(scope, key); want != found.digest {
			if found = b.long.recall(name).core; found.digest != want {
				c := b.newCall(getScript, unchecked(scope), only(keyShard(key)), 1).add(name)
				if err := b.run(ctx, getScript, c); err != nil {
					return core{}, err
				}
				found = newCore([]byte(c.reply.at(0).text()))
			}
		}
		if found.digest == want {
			e.Body = found.join(e.Body)
			return found, nil
		}
		later, err := b.storedEntity(ctx, scope, key)
		if err != nil || later.Version == e.Version && bytes.Equal(later.Body, e.Body) {
			return core{}, err
		}
		*e = later
	}
	return core{}, nil
}

// joinClaimed gives a claim's entities their whole bodies, and takes note of the long ones.
func (b *backend) joinClaimed(ctx context.Context, claim *store.Claim) error {
	for i := range claim.Groups {
		g := &claim.Groups[i]
		had, is := digestOf(g.Entity.Body)
		if !is && !mayHaveCore(&g.Entity) {
			continue
		}
		version := g.Entity.Version
		found, err := b.joinCore(ctx, claim.Scope.Name, g.Key, &g.Entity)
		if err != nil {
			return fmt.Errorf("redis claim: %w", err)
		}
		if is {
			b.long.noteClaim(claimOf{claim.Scope.Name, g.Key, claim.Fence, version}, had)
		}
		if mayHaveCore(&g.Entity) {
			b.long.keep(b.coreName(claim.Scope.Name, g.Key), longBody{found, bytes.Clone(g.Entity.Body[coreStart+len(found.bytes):])})
		}
	}
	return nil
}

func mayHaveCore(e *store.Entity) bool {
	return len(e.Body) >= coreStart+coreStep && e.Expires.IsZero()
}

// nextCore returns the core for a body that follows this one.
func (l longBody) nextCore(body []byte) core {
	body = body[coreStart:]
	same := commonPrefix(body, l.core.bytes)
	if same == len(l.core.bytes) {
		if same += commonPrefix(body[same:], l.rest); same < len(l.core.bytes)+coreStep {
			return l.core
		}
	}
	if same < coreStep {
		return core{}
	}
	return newCore(bytes.Clone(body[:same]))
}

// commonPrefix rounds down, which also keeps a core clear of bytes that are the same by chance.
func commonPrefix(a, b []byte) (n int) {
	for _, step := range [...]int{4096, 64} {
		for n+step <= min(len(a), len(b)) && bytes.Equal(a[n:n+step], b[n:n+step]) {
			n += step
		}
	}
	return n
}

// coreChanges is the cores that a commit replaces, by their keys. A zero one is deleted.
type coreChanges struct {
	cores  map[string]core
	whole  map[*store.CommitGroup]*store.Entity // as the caller gave them
	claims []claimOf
}

// splitCores replaces the long bodies of a commit by stubs, until coreChanges.end.
func (b *backend) splitCores(commit *store.Commit) (changes coreChanges) {
	for i := range commit.Groups {
		g := &commit.Groups[i]
		claim := claimOf{commit.Scope.Name, g.Key, g.Fence, g.Version}
		had, wasStub := b.long.claimedCore(claim)
		if wasStub {
			changes.claims = append(changes.claims, claim)
		}
		if g.Key == "" || g.Entity == nil || !wasStub && !mayHaveCore(g.Entity) && !isStub(g.Entity.Body) {
			continue
		}
		if changes.cores == nil {
			changes.cores, changes.whole = map[string]core{}, map[*store.CommitGroup]*store.Entity{}
		}
		var next core
		name, stored := b.coreName(claim.scope, g.Key), *g.Entity
		if mayHaveCore(g.Entity) && writesFormat2(commit.Scope) {
			next = b.long.recall(name).nextCore(g.Entity.Body)
		}
		if b.long.keep(name, longBody{core: next}); next.digest != had {
			changes.cores[g.Key] = next
		}
		stored.Body = next.stub(stored.Body)
		changes.whole[g], g.Entity = g.Entity, &stored
	}
	return changes
}

// addTo has a script write the cores of its groups.
func (changes *coreChanges) addTo(c *call, groups []placed[store.CommitGroup]) {
	for i := 0; i < len(groups) && len(changes.cores) > 0; i++ {
		g := groups[i]
		if next, changed := changes.cores[g.item.Key]; changed {
			next.addTo(c, g.shard, g.item.Key)
		}
	}
}

func (c core) addTo(to *call, shard uint8, key string) {
	if name := to.roots[shard] + coreLetter + key; c.bytes == nil {
		to.add(2, "DEL", name)
	} else {
		to.addCommand("SET", name, []any{c.bytes})
	}
}

// end gives the caller its entities back. A commit that has failed may be repeated.
func (changes *coreChanges) end(long *longBodies, failed bool) {
	for g, whole := range changes.whole {
		g.Entity = whole
	}
	if !failed {
		long.endClaims(changes.claims)
	}
}
