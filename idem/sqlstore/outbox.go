package sqlstore

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// partSize is the most bytes of a parcel in one row, which keeps a parcel of any
// size within MySQL's max_allowed_packet.
const partSize = 1 << 20

// part is a row of the parcel table. Part zero stands for the whole parcel: it
// is the one that is locked, and only its times and counts are read. The indexes
// of the others need not be consecutive; see join.
type part struct {
	nonce, index, due, created, since, entries, size int64
	body                                             []byte
}

func (p part) values(scope string) []any {
	return []any{blob(scope), p.nonce, p.index, p.due, p.created, p.since, p.entries, p.size, p.body}
}

func split(p store.Parcel, created, since, due int64) []part {
	var parts []part
	for body := blob(p.Body); len(parts) == 0 || len(body) > 0; {
		n := min(len(body), partSize)
		parts = append(parts, part{
			nonce: int64(p.ID.Nonce), index: int64(len(parts)), due: due, created: created, since: since,
			entries: int64(p.Entries), size: int64(len(p.Body)), body: body[:n],
		})
		body = body[n:]
	}
	return parts
}

// Sweep implements store.Outbox. It looks before it locks, since nearly every
// sweep finds nothing and on SQLite a lock stops all writers.
func (b *backend) Sweep(ctx context.Context, scope string, limit int, hold time.Duration) ([]store.Parcel, time.Time, error) {
	b.purge(ctx, 0, idleStep)

	var now, due int64
	err := b.call(ctx, "sweep", reading, func(s session) error {
		return each(ctx, s, "any_due", []any{blob(scope)}, []any{&now, &due}, nil)
	})
	if err != nil || due == 0 {
		return nil, time.UnixMilli(now), err
	}
	var parcels []store.Parcel
	err = b.call(ctx, "sweep", lazy, func(s session) (err error) {
		if parcels, now, err = listParcels(ctx, s, "lock_due", scope, limit); err != nil || len(parcels) == 0 {
			return err
		}
		nonces := make([]int64, len(parcels))
		for i, p := range parcels {
			nonces[i] = int64(p.ID.Nonce)
		}
		_, err = s.exec(ctx, "postpone_parcels", now+store.Millis(hold), blob(scope), nonces)
		return err
	})
	if err != nil {
		return nil, time.Time{}, err
	}
	return parcels, time.UnixMilli(now), nil
}

// Parcels implements store.Outbox. The order is that of the nonces as signed
// numbers.
func (b *backend) Parcels(ctx context.Context, scope string, after store.ParcelID, limit int) ([]store.Parcel, time.Time, error) {
	from := int64(after.Nonce) + 1
	switch after.Nonce {
	case 0:
		from = math.MinInt64
	case math.MaxInt64:
		limit = 0
	}
	var parcels []store.Parcel
	var now int64
	err := b.call(ctx, "list parcels", reading, func(s session) (err error) {
		parcels, now, err = listParcels(ctx, s, "list_parcels", scope, limit, from)
		return err
	})
	return parcels, time.UnixMilli(now), err
}

// listParcels reads the parcels that a statement lists by nonce and size, up to
// store.MaxSweepBytes.
func listParcels(ctx context.Context, s session, name, scope string, limit int, where ...any) ([]store.Parcel, int64, error) {
	args := slices.Concat([]any{blob(scope)}, where, []any{int64(max(limit, 0))})
	var parcels []store.Parcel
	// An empty answer ends a listing, so it must not stand for a page that was
	// cleared between the two statements.
	for len(parcels) == 0 {
		var nonces []int64
		var nonce, size, total int64
		err := each(ctx, s, name, args, []any{&nonce, &size}, func() error {
			if total < store.MaxSweepBytes {
				nonces, total = append(nonces, nonce), total+size
			}
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
		if len(nonces) == 0 {
			break
		}
		if parcels, err = readParcels(ctx, s, scope, nonces); err != nil {
			return nil, 0, err
		}
	}
	if len(parcels) > 0 {
		s.confirm()
	}
	now, err := clock(ctx, s)
	return parcels, now, err
}

// readParcels returns those of the parcels that exist, in the order given.
func readParcels(ctx context.Context, s session, scope string, nonces []int64) ([]store.Parcel, error) {
	byNonce := make(map[int64]*store.Parcel, len(nonces))
	var p part
	var body sql.RawBytes
	dest := []any{&p.nonce, &p.index, &p.created, &p.since, &p.entries, &body}
	err := each(ctx, s, "read_parcels", []any{blob(scope), nonces}, dest, func() error {
		if p.index == 0 {
			byNonce[p.nonce] = &store.Parcel{
				ID:      store.ParcelID{Nonce: uint64(p.nonce)},
				Created: time.UnixMilli(p.created), Since: time.UnixMilli(p.since), Entries: int(p.entries),
			}
		}
		if parcel := byNonce[p.nonce]; parcel != nil {
			parcel.Body = append(parcel.Body, body...)
		}
		return nil
	})
	var parcels []store.Parcel
	for _, nonce := range nonces {
		if parcel := byNonce[nonce]; parcel != nil {
			parcels = append(parcels, *parcel)
		}
	}
	return parcels, err
}

// Requeue implements store.Outbox.
func (b *backend) Requeue(ctx context.Context, scope string, p store.Parcel, wait time.Duration) error {
	return b.call(ctx, "requeue a parcel", durable, func(s session) error {
		name, nonce := blob(scope), int64(p.ID.Nonce)
		var created, now int64
		if found, err := one(ctx, s, "lock_parcels", []any{name, []int64{nonce}}, &created, &now); !found || err != nil {
			return err
		}
		parts := split(p, created, p.Since.UnixMilli(), now+store.Millis(wait))
		head := parts[0]
		if _, err := s.exec(ctx, "delete_tail", name, nonce); err != nil {
			return err
		}
		if _, err := s.exec(ctx, "update_head", head.due, head.since, head.entries, head.size, head.body, name, nonce); err != nil {
			return err
		}
		return s.save(ctx, &batch{scope: store.Scope{Name: scope}, parts: parts[1:]})
	})
}

// Clear implements store.Outbox. Locking first lets the DELETE see the parts
// that a racing Requeue adds.
func (b *backend) Clear(ctx context.Context, scope string, ids []store.ParcelID) error {
	if len(ids) == 0 {
		return nil
	}
	nonces := make([]int64, len(ids))
	for i, id := range ids {
		nonces[i] = int64(id.Nonce)
	}
	slices.Sort(nonces)
	return b.call(ctx, "clear parcels", lazy, func(s session) error {
		for nonces := range slices.Chunk(nonces, statementRows) {
			found, err := one(ctx, s, "lock_parcels", []any{blob(scope), nonces}, new(int64), new(int64))
			if found && err == nil {
				_, err = s.exec(ctx, "delete_parcels", blob(scope), nonces)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Overdue implements store.Outbox.
func (b *backend) Overdue(ctx context.Context, scope string, age time.Duration) (entries int, oldest time.Duration, err error) {
	b.purge(ctx, 0, idleStep)

	var ms int64
	err = b.call(ctx, "count overdue entries", reading, func(s session) error {
		return each(ctx, s, "overdue", []any{blob(scope), store.Millis(age)}, []any{&entries, &ms}, nil)
	})
	return entries, time.Duration(ms) * time.Millisecond, err
}

// Timers implements store.Outbox.
func (b *backend) Timers(ctx context.Context, scope string, due time.Time, limit int) (timers []store.Timer, err error) {
	err = b.call(ctx, "read timers", reading, func(s session) error {
		timers = nil
		var t store.Timer
		var ms, parking int64
		args := []any{blob(scope), due.UnixMilli(), int64(max(limit, 0))}
		return each(ctx, s, "read_timers", args, []any{&ms, &t.ID, &t.Key, &t.Name, &parking}, func() error {
			t.Due, t.Parking = time.UnixMilli(ms), parking != 0
			timers = append(timers, t)
			s.confirm()
			return nil
		})
	})
	return timers, err
}

// ClearTimers implements store.Outbox.
func (b *backend) ClearTimers(ctx context.Context, scope string, timers []store.Timer) error {
	if len(timers) == 0 {
		return nil
	}
	return b.call(ctx, "clear timers", lazy, func(s session) error {
		return s.save(ctx, &batch{scope: store.Scope{Name: scope}, cancelTimers: timers})
	})
}

// CountTimers implements store.Outbox.
func (b *backend) CountTimers(ctx context.Context, scope string) (timers, parking int, err error) {
	err = b.call(ctx, "count timers", reading, func(s session) error {
		return each(ctx, s, "count_timers", []any{blob(scope)}, []any{&timers, &parking}, nil)
	})
	return timers - parking, parking, err
}
