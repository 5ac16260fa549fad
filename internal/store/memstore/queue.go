package memstore

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

var _ store.Queues = (*Store)(nil)

// CommitQueued implements store.Queues. The store has no transactions.
func (s *Store) CommitQueued(_ context.Context, _ store.Tx, c *store.Commit, msgs []store.Queued) error {
	sc, now := s.begin(c.Scope.Name)
	defer s.end()
	repeat, _ := sc.inspectTokens(&c.Groups[0], now)
	if err := sc.commit(c, now); err != nil || repeat || !c.Groups[0].Committed {
		return err
	}
	for _, m := range msgs {
		queue, position := s.scope(m.Scope), int64(0)
		if m.Entry.Key != "" {
			key := m.PositionKey()
			position = max(now.UnixMicro(), queue.entities[string(key[:])].Version+1)
			queue.entities[string(key[:])] = store.Entity{Version: position}
		}
		queue.addParcel(parcel{due: now, Parcel: store.Parcel{
			ID: store.ParcelID{Nonce: m.Nonce}, Created: now, Since: now, Entries: 1, Body: m.Body(position),
		}})
	}
	return nil
}

// ParcelIDs implements store.Queues.
func (s *Store) ParcelIDs(_ context.Context, name string) (ids []store.ParcelID, _ error) {
	sc, _ := s.begin(name)
	defer s.end()
	for _, p := range sc.parcels {
		ids = append(ids, p.ID)
	}
	return ids, nil
}

// ReadParcels implements store.Outbox.
func (s *Store) ReadParcels(_ context.Context, name string, ids []store.ParcelID) (parcels []store.Parcel, _ time.Time, _ error) {
	sc, now := s.begin(name)
	defer s.end()
	size := 0
	for _, id := range ids {
		if i, found := sc.findParcel(id); found && size < store.MaxSweepBytes {
			p := sc.parcels[i].Parcel
			p.Body = bytes.Clone(p.Body)
			parcels, size = append(parcels, p), size+len(p.Body)
		}
	}
	return parcels, now, nil
}

// QueueScopes implements store.Queues.
func (s *Store) QueueScopes(context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.scopes)), func(name string) bool {
		return !strings.HasPrefix(name, store.QueuePrefix) || len(s.scopes[name].parcels) == 0
	}), nil
}
