// Package memstore is a store.Backend in memory, with a clock that the caller supplies. The
// simulation runs on it, and it is the shortest way to read what package store asks of a backend.
//
// It does not depend on the order of a map, so the same calls at the same times get the same
// answers. It never frees an expired record.
package memstore

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// Store is a store.Backend.
type Store struct {
	clock func() time.Time

	mu        sync.Mutex
	scopes    map[string]*scope
	registers map[string]map[string][]byte // by group and name
}

var _ store.Backend = (*Store)(nil)

// scope is what is stored under one Scope.Name. Records are values, and the bytes in them are
// never changed, so a shallow copy is a snapshot.
type scope struct {
	storeID, epoch uint64
	shares         store.Shares

	tokens   map[store.TokenID]token
	leases   map[string]lease // by key
	entities map[string]store.Entity
	index    map[indexed]bool
	parcels  []parcel      // by nonce
	timers   []store.Timer // by due time and ID
	counts   []store.Count // by name
}

// New returns an empty store.
func New(clock func() time.Time) *Store {
	s := &Store{clock: clock}
	s.PutBack(Snapshot{})
	return s
}

// begin locks the store, and returns a scope and the store's time. The caller must call end.
func (s *Store) begin(name string) (*scope, time.Time) {
	s.mu.Lock()
	return s.scope(name), s.now()
}

func (s *Store) scope(name string) *scope {
	sc := s.scopes[name]
	if sc == nil {
		sc = &scope{tokens: map[store.TokenID]token{}, leases: map[string]lease{}, entities: map[string]store.Entity{}, index: map[indexed]bool{}}
		s.scopes[name] = sc
	}
	return sc
}

func (s *Store) end() { s.mu.Unlock() }

func (s *Store) now() time.Time { return time.UnixMilli(s.clock().UnixMilli()).UTC() }

// Snapshot is all that a store held at one moment. The zero Snapshot is that of an empty store.
type Snapshot struct {
	scopes    map[string]*scope
	registers map[string]map[string][]byte
}

// Snapshot copies the store's tables, but none of the bytes in them.
func (s *Store) Snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Snapshot{s.scopes, s.registers}.clone()
}

// PutBack puts the store back to a snapshot, which can be used again. The clock goes on.
func (s *Store) PutBack(to Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to = to.clone()
	s.scopes, s.registers = to.scopes, to.registers
}

func (s Snapshot) clone() Snapshot {
	c := Snapshot{scopes: map[string]*scope{}, registers: map[string]map[string][]byte{}}
	for name, sc := range s.scopes {
		c.scopes[name] = &scope{
			storeID: sc.storeID, epoch: sc.epoch, shares: sc.shares,
			tokens: maps.Clone(sc.tokens), leases: maps.Clone(sc.leases), entities: maps.Clone(sc.entities), index: maps.Clone(sc.index),
			parcels: slices.Clone(sc.parcels), timers: slices.Clone(sc.timers), counts: slices.Clone(sc.counts),
		}
	}
	for group, values := range s.registers {
		c.registers[group] = maps.Clone(values)
	}
	return c
}

// Bind implements store.Permits.
func (s *Store) Bind(_ context.Context, name string, proposed uint64) (uint64, error) {
	sc, _ := s.begin(name)
	defer s.end()
	if sc.storeID == 0 {
		sc.storeID = proposed
	}
	return sc.storeID, nil
}

// Rebind implements store.Permits.
func (s *Store) Rebind(_ context.Context, name string, from, to uint64) error {
	sc, _ := s.begin(name)
	defer s.end()
	if sc.storeID != from && sc.storeID != to {
		return store.ErrForgot
	}
	sc.storeID = to
	return nil
}

// Verify implements store.Permits.
func (s *Store) Verify(_ context.Context, guard store.Scope) error {
	sc, _ := s.begin(guard.Name)
	defer s.end()
	return sc.check(guard)
}

func (sc *scope) check(guard store.Scope) error {
	switch {
	case guard.StoreID == 0:
		return nil
	case guard.StoreID != sc.storeID:
		return store.ErrForgot
	case guard.Epoch != sc.epoch:
		return store.ErrDeposed
	}
	return sc.shares.Check(guard)
}

// Admit implements store.Permits.
func (s *Store) Admit(_ context.Context, guard store.Scope) error {
	sc, _ := s.begin(guard.Name)
	defer s.end()
	err := sc.check(store.Scope{StoreID: guard.StoreID, Epoch: guard.Epoch})
	if err == nil {
		sc.shares, err = sc.shares.With(guard)
	}
	return err
}

// SetEpoch implements store.Permits.
func (s *Store) SetEpoch(_ context.Context, guard store.Scope) error {
	sc, _ := s.begin(guard.Name)
	defer s.end()
	if sc.storeID != guard.StoreID {
		return store.ErrForgot
	}
	sc.epoch = guard.Epoch
	return nil
}

// Registers implements store.Registers.
func (s *Store) Registers(_ context.Context, group string, names ...string) (map[string][]byte, time.Time, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(s.registers[group]))
	}
	found := map[string][]byte{}
	for _, name := range names {
		if value, ok := s.registers[group][name]; ok {
			found[name] = bytes.Clone(value)
		}
	}
	return found, s.now(), nil
}

// Swap implements store.Registers.
func (s *Store) Swap(_ context.Context, group, name string, prev, next []byte) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch value := s.registers[group][name]; {
	case bytes.Equal(value, next):
	case !bytes.Equal(value, prev):
		return false, nil
	case next == nil:
		delete(s.registers[group], name)
	case s.registers[group] == nil:
		s.registers[group] = map[string][]byte{name: bytes.Clone(next)}
	default:
		s.registers[group][name] = bytes.Clone(next)
	}
	return true, nil
}

// Inspect implements store.Backend. The store has no settings.
func (s *Store) Inspect(context.Context) ([]store.Finding, error) { return nil, nil }
