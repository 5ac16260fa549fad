package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/internal/format/index"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
)

// storeClock is the store's clock, which can be set.
type storeClock struct {
	loop   *loop.Loop
	skew   time.Duration
	before time.Time // the highest reading before the last step
}

func (c *storeClock) now() time.Time { return loop.Epoch.Add(c.loop.Now() + c.skew) }

func (c *storeClock) step(by time.Duration) { c.before, c.skew = c.highest(), c.skew+by }

// highest returns the latest time that the clock has shown.
func (c *storeClock) highest() time.Time {
	if now := c.now(); now.After(c.before) {
		return now
	}
	return c.before
}

// storeLink is a worker's store.Backend. Its calls are independent, as on a pool of connections.
// A new method of the store needs one here, made with call.
type storeLink struct{ p *worker }

var (
	errRefused = errors.New("the store refuses the connection")
	errReset   = errors.New("the connection to the store was reset")
)

// call sends a request to the store, and waits for its answer. serve may run after call has
// returned, more than once or never, so it must work on a copy of whatever the caller may change.
func call[T any](ctx context.Context, s storeLink, method string, serve func() (T, error)) (none T, _ error) {
	p, links := s.p, &s.p.machine.store
	if p.at(method); ctx.Err() != nil {
		return none, ctx.Err()
	}
	var reply struct {
		loop.Latch
		value T
		err   error
	}
	// travel calls arrive at a link's other end, or else leaves the caller with an error or silence.
	travel := func(link *loop.Link, what string, arrive func()) {
		if !link.Lost.Strikes(p.Loop) {
			p.After(link.Trip(p.Loop), arrive)
			return
		}
		p.Tracef(p.process.Name, "loses the %s of %s", what, method)
		if reply.err = errReset; p.Chance(0.8) {
			p.After(link.Latency, reply.Open)
		}
	}

	if p.Now() < p.machine.refusedUntil || p.machine.banned {
		reply.err = errRefused
		p.After(links[up].Latency, reply.Open)
	} else {
		travel(&links[up], "request", func() {
			reply.value, reply.err = serve()
			travel(&links[down], "reply", reply.Open)
		})
		// A client that repeats a command may leave the first copy on its way.
		if delay := p.machine.repeats.Delay(p.Loop); delay > 0 {
			rollbacks, stepped := p.rollbacks, p.stepped
			p.After(delay, func() {
				if p.rollbacks != rollbacks { // its connection has ended with the server
					return
				}
				if !p.mayBeLate(delay + p.stepped - stepped) {
					return
				}
				p.Tracef("store", "gets another copy of %s from %s, %v late", method, p.process.Name, delay)
				_, _ = serve()
			})
		}
	}

	if !p.process.Await(ctx, &reply.Latch, 0) {
		return none, ctx.Err()
	}
	if reply.err != nil {
		return none, reply.err
	}
	value := reply.value
	p.at(answered(method))
	return value, nil
}

func answered(method string) string { return method + " answered" }

// command is call for a method that returns only an error.
func command(ctx context.Context, s storeLink, method string, serve func() error) error {
	_, err := call(ctx, s, method, func() (struct{}, error) { return struct{}{}, serve() })
	return err
}

// query is call for a method that returns two values.
func query[A, B any](ctx context.Context, s storeLink, method string, serve func() (A, B, error)) (A, B, error) {
	type pair struct {
		a A
		b B
	}
	both, err := call(ctx, s, method, func() (both pair, err error) {
		both.a, both.b, err = serve()
		return both, err
	})
	return both.a, both.b, err
}

// counted is command for a call with a counter, which it replaces by a copy.
func counted(ctx context.Context, s storeLink, method string, counter **store.Counter, serve func() error) error {
	mine, sent, seen := *counter, **counter, (*counter).Seen
	sent.Note, *counter = slices.Clone(sent.Note), &sent
	sentAt, servedAt := s.p.Now(), time.Duration(0)
	err := command(ctx, s, method, func() error {
		sent.Seen, servedAt = seen, cmp.Or(servedAt, s.p.Now())
		return serve()
	})
	if err == nil {
		mine.Counted(0, sent.At[0])
	}
	if err == nil && method != "Commit" {
		s.p.sawCall(sent.ID.Writer, method == "Claim", sentAt, servedAt)
	}
	return err
}

func (s storeLink) Claim(ctx context.Context, c *store.Claim) error {
	s.p.noteClaim(c)
	sent := *c
	sent.Groups = slices.Clone(c.Groups)
	for i := range sent.Groups {
		sent.Groups[i].Tokens = slices.Clone(sent.Groups[i].Tokens)
	}
	err := counted(ctx, s, "Claim", &sent.Counter, func() error {
		err := s.p.store.Claim(ctx, &sent)
		s.p.traceClaim(&sent, err)
		return err
	})
	for i := 0; err == nil && i < len(c.Groups); i++ {
		c.Now, c.Groups[i].Busy, c.Groups[i].Entity = sent.Now, sent.Groups[i].Busy, sent.Groups[i].Entity
		copy(c.Groups[i].Tokens, sent.Groups[i].Tokens)
	}
	return err
}

func (s storeLink) Commit(ctx context.Context, c *store.Commit) error {
	return s.commit(ctx, c, func(sent *store.Commit) error { return s.p.store.Commit(ctx, sent) })
}

func (s storeLink) commit(ctx context.Context, c *store.Commit, serve func(*store.Commit) error) error {
	s.p.noteCommit(c)
	sent := *c
	sent.Groups = slices.Clone(c.Groups)
	for i := range sent.Groups {
		sent.Groups[i].Tokens = slices.Clone(sent.Groups[i].Tokens)
	}
	err := counted(ctx, s, "Commit", &sent.Counter, func() error {
		err := s.p.watchErased(&sent, serve)
		s.p.rememberCommit(&sent, err)
		s.p.traceCommit(&sent, err)
		return err
	})
	for i := 0; err == nil && i < len(c.Groups); i++ {
		c.Groups[i].Committed, c.Groups[i].Parcel = sent.Groups[i].Committed, sent.Groups[i].Parcel
	}
	return err
}

func (s storeLink) Renew(ctx context.Context, scope store.Scope, lease time.Duration, held []store.Leased) error {
	sent := slices.Clone(held)
	err := command(ctx, s, "Renew", func() error { return s.p.store.Renew(ctx, scope, lease, sent) })
	if err == nil {
		copy(held, sent)
	}
	return err
}

func (s storeLink) Forgive(ctx context.Context, scope string, held []store.Leased) error {
	return command(ctx, s, "Forgive", func() error { return s.p.store.Forgive(ctx, scope, held) })
}

func (s storeLink) Token(ctx context.Context, scope, key string, id store.TokenID) (*store.Token, error) {
	return call(ctx, s, "Token", func() (*store.Token, error) { return s.p.store.Token(ctx, scope, key, id) })
}

func (s storeLink) Bind(ctx context.Context, scope string, proposed uint64) (uint64, error) {
	return call(ctx, s, "Bind", func() (uint64, error) { return s.p.store.Bind(ctx, scope, proposed) })
}

func (s storeLink) Verify(ctx context.Context, scope store.Scope) error {
	return command(ctx, s, "Verify", func() error { return s.p.store.Verify(ctx, scope) })
}

func (s storeLink) SetEpoch(ctx context.Context, scope store.Scope) error {
	return command(ctx, s, "SetEpoch", func() error {
		s.p.note("the store takes epoch %s from %s", short(scope.Epoch), s.p.process.Name)
		return s.p.store.SetEpoch(ctx, scope)
	})
}

func (s storeLink) Admit(ctx context.Context, scope store.Scope) error {
	return command(ctx, s, "Admit", func() error {
		s.p.note("the store is offered share %s, of partitions %08b, by %s", strconv.FormatUint(scope.Share.Serial, 36), scope.Share.Partitions[:2], s.p.process.Name)
		return s.p.store.Admit(ctx, scope)
	})
}

func (s storeLink) ReadParcels(ctx context.Context, scope string, ids []store.ParcelID) ([]store.Parcel, time.Time, error) {
	return query(ctx, s, "ReadParcels", func() ([]store.Parcel, time.Time, error) { return s.p.store.ReadParcels(ctx, scope, ids) })
}

func (s storeLink) Entity(ctx context.Context, scope, key string) (store.Entity, error) {
	return call(ctx, s, "Entity", func() (store.Entity, error) { return s.p.store.Entity(ctx, scope, key) })
}

func (s storeLink) KeyOf(ctx context.Context, scope string, number int64) (string, error) {
	return call(ctx, s, "KeyOf", func() (string, error) { return s.p.store.KeyOf(ctx, scope, number) })
}

func (s storeLink) Sweep(ctx context.Context, scope string, limit int, hold time.Duration) ([]store.Parcel, time.Time, error) {
	return query(ctx, s, "Sweep", func() ([]store.Parcel, time.Time, error) {
		parcels, now, err := s.p.store.Sweep(ctx, scope, limit, hold)
		s.p.traceParcels("sweeps up", parcels...)
		return parcels, now, err
	})
}

func (s storeLink) Parcels(ctx context.Context, scope string, after store.ParcelID, limit int) ([]store.Parcel, time.Time, error) {
	return query(ctx, s, "Parcels", func() ([]store.Parcel, time.Time, error) {
		parcels, now, err := s.p.store.Parcels(ctx, scope, after, limit)
		s.p.traceParcels("adopts", parcels...)
		return parcels, now, err
	})
}

func (s storeLink) Requeue(ctx context.Context, scope string, p store.Parcel, wait time.Duration) error {
	return command(ctx, s, "Requeue", func() error {
		s.p.traceParcels("requeues", p)
		return s.p.store.Requeue(ctx, scope, p, wait)
	})
}

func (s storeLink) Clear(ctx context.Context, scope string, ids []store.ParcelID) error {
	return command(ctx, s, "Clear", func() error { return s.p.store.Clear(ctx, scope, ids) })
}

func (s storeLink) Timers(ctx context.Context, scope string, due time.Time, limit int) ([]store.Timer, error) {
	return call(ctx, s, "Timers", func() ([]store.Timer, error) {
		timers, err := s.p.store.Timers(ctx, scope, due, limit)
		s.p.noteListed(timers)
		return timers, err
	})
}

func (s storeLink) ClearTimers(ctx context.Context, scope string, timers []store.Timer) error {
	return command(ctx, s, "ClearTimers", func() error { return s.p.store.ClearTimers(ctx, scope, timers) })
}

func (s storeLink) Overdue(ctx context.Context, scope string, age time.Duration) (int, time.Duration, error) {
	return query(ctx, s, "Overdue", func() (int, time.Duration, error) { return s.p.store.Overdue(ctx, scope, age) })
}

func (s storeLink) CountTimers(ctx context.Context, scope string) (int, int, error) {
	return query(ctx, s, "CountTimers", func() (int, int, error) { return s.p.store.CountTimers(ctx, scope) })
}

func (s storeLink) Registers(ctx context.Context, group string, names ...string) (map[string][]byte, time.Time, error) {
	return query(ctx, s, "Registers", func() (map[string][]byte, time.Time, error) { return s.p.store.Registers(ctx, group, names...) })
}

func (s storeLink) Swap(ctx context.Context, group, name string, prev, next []byte) (bool, error) {
	return call(ctx, s, "Swap", func() (bool, error) {
		swapped, err := s.p.store.Swap(ctx, group, name, prev, next)
		if swapped && name == "progress" {
			s.p.noteProgress()
		}
		if swapped && s.p.Tracing() && (name == "progress" || name == "owner") {
			s.p.Tracef("store", "takes from %s the %s %s", s.p.process.Name, name, next)
		}
		return swapped, err
	})
}

func (s storeLink) Inspect(ctx context.Context) ([]store.Finding, error) {
	return call(ctx, s, "Inspect", func() ([]store.Finding, error) { return s.p.store.Inspect(ctx) })
}

func (s storeLink) Rebind(ctx context.Context, scope string, from, to uint64) error {
	return command(ctx, s, "Rebind", func() error { return s.p.store.Rebind(ctx, scope, from, to) })
}

func (s storeLink) Count(ctx context.Context, scope store.Scope, c *store.Counter) error {
	return counted(ctx, s, "Count", &c, func() error { return s.p.store.Count(ctx, scope, c) })
}

func (s storeLink) Counts(ctx context.Context, scope string) ([]store.Count, time.Time, error) {
	return query(ctx, s, "Counts", func() ([]store.Count, time.Time, error) { return s.p.store.Counts(ctx, scope) })
}

func (s storeLink) SetCounts(ctx context.Context, scope string, counts []store.Count) error {
	return command(ctx, s, "SetCounts", func() error { return s.p.store.SetCounts(ctx, scope, counts) })
}

func (s storeLink) Scan(ctx context.Context, scope string, visit func(*store.Batch) error) error {
	batches, err := call(ctx, s, "Scan", func() (batches []*store.Batch, _ error) {
		err := s.p.store.Scan(ctx, scope, func(b *store.Batch) error {
			batches = append(batches, b)
			return nil
		})
		return batches, err
	})
	for i := 0; err == nil && i < len(batches); i++ {
		err = visit(batches[i])
	}
	return err
}

func (s storeLink) Restore(ctx context.Context, scope store.Scope, b *store.Batch) error {
	sent := store.Batch{Records: slices.Clone(b.Records), Parcels: slices.Clone(b.Parcels)}
	return command(ctx, s, "Restore", func() error {
		s.p.progressAt = s.p.Now()
		return s.p.store.Restore(ctx, scope, &sent)
	})
}

func (s storeLink) Read(ctx context.Context, scope string, keys []string, ids []store.TokenID) ([]store.Entity, []store.TokenRecord, error) {
	return query(ctx, s, "Read", func() ([]store.Entity, []store.TokenRecord, error) { return s.p.store.Read(ctx, scope, keys, ids) })
}

func (s storeLink) Groups(ctx context.Context) ([]string, error) {
	return call(ctx, s, "Groups", func() ([]string, error) { return s.p.store.Groups(ctx) })
}

func (s storeLink) Walk(ctx context.Context, scope string, w store.Walk) error {
	return visitHits(ctx, s, "Walk", func(h store.Hit) error { return w.Visit(h.Key, h.Entity) }, func(add func(store.Hit) error) error {
		return s.p.store.Walk(ctx, scope, store.Walk{Prefix: w.Prefix, Visit: func(key string, e store.Entity) error {
			return add(store.Hit{Key: key, Entity: e})
		}})
	})
}

func (s storeLink) Indexed(ctx context.Context, scope string, term index.Term, visit func(store.Hit) error) error {
	return visitHits(ctx, s, "Indexed", visit, func(add func(store.Hit) error) error { return s.p.store.Indexed(ctx, scope, term, add) })
}

// visitHits is call for a method that visits what it finds.
func visitHits(ctx context.Context, s storeLink, method string, visit func(store.Hit) error, serve func(add func(store.Hit) error) error) error {
	hits, err := call(ctx, s, method, func() (hits []store.Hit, _ error) {
		err := serve(func(h store.Hit) error {
			hits = append(hits, h)
			return nil
		})
		return hits, err
	})
	for i := 0; err == nil && i < len(hits); i++ {
		err = visit(hits[i])
	}
	return err
}

func (s storeLink) CountIndexed(ctx context.Context, scope string, terms []index.Term, most int) ([]int, error) {
	return call(ctx, s, "CountIndexed", func() ([]int, error) { return s.p.store.CountIndexed(ctx, scope, terms, most) })
}

func (s storeLink) Amend(ctx context.Context, scope store.Scope, amendments []store.Amendment) error {
	sent := slices.Clone(amendments)
	err := command(ctx, s, "Amend", func() error { return s.p.store.Amend(ctx, scope, sent) })
	if err == nil {
		copy(amendments, sent)
	}
	return err
}
