package redisstore

import "sync"

// maxKeptBytes bounds the long bodies that a process keeps.
const maxKeptBytes = 32 << 20

// longBodies is what a process knows of long bodies.
type longBodies struct {
	mu   sync.Mutex
	kept map[string]longBody // by the names of their cores; any may be dropped, or out of date
	size int                 // of kept

	claimed map[claimOf]digest // of the stubs that claims have found, until they are committed
}

// longBody is a body from coreStart on, as it was last claimed. Its bytes never change.
type longBody struct {
	core core // zero if it has none
	rest []byte
}

func (l longBody) size() int { return len(l.core.bytes) + len(l.rest) }

type claimOf struct {
	scope, key string
	fence      uint64
	version    int64
}

func (l *longBodies) recall(name string) longBody {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.kept[name]
}

func (l *longBodies) keep(name string, body longBody) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kept == nil {
		l.kept = map[string]longBody{}
	}
	l.size += body.size() - l.kept[name].size()
	delete(l.kept, name)
	for other, dropped := range l.kept {
		if l.size <= maxKeptBytes {
			break
		}
		l.size -= dropped.size()
		delete(l.kept, other)
	}
	if body.size() > 0 {
		l.kept[name] = body
	}
}

func (l *longBodies) noteClaim(c claimOf, d digest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claimed == nil {
		l.claimed = map[claimOf]digest{}
	}
	l.claimed[c] = d
}

func (l *longBodies) claimedCore(c claimOf) (d digest, wasStub bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d, wasStub = l.claimed[c]
	return d, wasStub
}

func (l *longBodies) endClaims(claims []claimOf) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range claims {
		delete(l.claimed, c)
	}
}
