package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// Bind implements store.Permits.
func (b *backend) Bind(ctx context.Context, scope string, proposed uint64) (uint64, error) {
	var id int64
	err := b.call(ctx, "bind", durable, func(s session) error {
		if err := errors.Join(checkName("scope", scope), checkFormat(ctx, s)); err != nil {
			return err
		}
		if found, err := one(ctx, s, "read_permit", []any{blob(scope)}, &id, new(int64)); found || err != nil {
			s.confirm()
			return err
		}
		id = int64(proposed)
		return insert(ctx, s, "insert_permit", blob(scope), id)
	})
	return uint64(id), err
}

// Rebind implements store.Permits. It waits for transactions that have checked the permit as SetEpoch does.
func (b *backend) Rebind(ctx context.Context, scope string, from, to uint64) error {
	return b.call(ctx, "replace the store's id", durable, func(s session) error {
		if err := errors.Join(checkName("scope", scope), s.exclude(ctx, scope)); err != nil {
			return err
		}
		var id int64
		found, err := one(ctx, s, "lock_permit", []any{blob(scope)}, &id)
		switch {
		case err != nil:
		case uint64(id) == to:
			s.confirm()
		case uint64(id) != from:
			err = store.ErrForgot
		case found:
			_, err = s.exec(ctx, "set_store_id", int64(to), blob(scope))
		default:
			err = insert(ctx, s, "insert_permit", blob(scope), int64(to))
		}
		return err
	})
}

// Verify implements store.Permits.
func (b *backend) Verify(ctx context.Context, scope store.Scope) error {
	return b.call(ctx, "verify", reading, func(s session) error {
		if err := checkFormat(ctx, s); err != nil {
			return err
		}
		rows := batch{scope: scope}
		if _, err := one(ctx, s, "read_permit", []any{blob(scope.Name)}, &rows.storeID, &rows.epoch); err != nil {
			return err
		}
		return rows.checkPermit(ctx, s)
	})
}

// SetEpoch implements store.Permits. Every transaction that checks the permit has a
// shared lock from before it reads it until it ends, and this takes that lock
// exclusively.
func (b *backend) SetEpoch(ctx context.Context, scope store.Scope) error {
	return b.call(ctx, "set the epoch", durable, func(s session) error {
		if err := s.exclude(ctx, scope.Name); err != nil {
			return err
		}
		var id int64
		found, err := one(ctx, s, "lock_permit", []any{blob(scope.Name)}, &id)
		if err != nil {
			return err
		}
		if !found || uint64(id) != scope.StoreID {
			return store.ErrForgot
		}
		s.confirm() // MySQL writes nothing if the epoch is the same
		_, err = s.exec(ctx, "set_epoch", int64(scope.Epoch), blob(scope.Name))
		return err
	})
}

// sharesGroup has a register for each scope with shares.
const sharesGroup = "shares"

func readShares(ctx context.Context, s session, scope string) (store.Shares, error) {
	var shares []byte
	_, err := one(ctx, s, "read_range", []any{blob(sharesGroup), blob(scope), blob(scope)}, new([]byte), &shares)
	return shares, err
}

// Admit implements store.Permits. It waits for transactions that have checked the permit as SetEpoch does.
func (b *backend) Admit(ctx context.Context, scope store.Scope) error {
	return b.call(ctx, "admit a share", durable, func(s session) error {
		rows := batch{scope: store.Scope{StoreID: scope.StoreID, Epoch: scope.Epoch}}
		err := s.exclude(ctx, scope.Name)
		if err == nil {
			_, err = one(ctx, s, "lock_permit", []any{blob(scope.Name)}, new(int64))
		}
		if err == nil {
			_, err = one(ctx, s, "read_permit", []any{blob(scope.Name)}, &rows.storeID, &rows.epoch)
		}
		if err = cmp.Or(err, rows.checkPermit(ctx, s)); err != nil {
			return err
		}
		held, err := readShares(ctx, s, scope.Name)
		if err != nil {
			return err
		}
		next, err := held.With(scope)
		if err != nil {
			return err
		}
		return setRegister(ctx, s, blob(sharesGroup), blob(scope.Name), held, next)
	})
}

// Registers implements store.Registers.
func (b *backend) Registers(ctx context.Context, group string, names ...string) (map[string][]byte, time.Time, error) {
	values := map[string][]byte{}
	var now int64
	err := b.call(ctx, "read registers", reading, func(s session) error {
		clear(values)
		stmt, args := "read_group", []any{blob(group)}
		if len(names) > 0 {
			stmt, args = "read_range", append(args, blob(slices.Min(names)), blob(slices.Max(names)))
		}
		var name string
		var value []byte
		err := each(ctx, s, stmt, args, []any{&name, &value}, func() error {
			if len(names) == 0 || slices.Contains(names, name) {
				values[name] = value
			}
			return nil
		})
		if err == nil {
			now, err = clock(ctx, s)
		}
		return err
	})
	return values, time.UnixMilli(now), err
}

// Swap implements store.Registers.
func (b *backend) Swap(ctx context.Context, group, name string, prev, next []byte) (swapped bool, err error) {
	err = b.call(ctx, "swap a register", durable, func(s session) error {
		if err := errors.Join(checkName("group", group), checkName("register's name", name)); err != nil {
			return err
		}
		var held []byte
		_, err := one(ctx, s, "lock_register", []any{blob(group), blob(name)}, &held)
		swapped = bytes.Equal(held, prev) || bytes.Equal(held, next)
		if err != nil || !swapped {
			return err
		}
		return setRegister(ctx, s, blob(group), blob(name), held, next)
	})
	return swapped && err == nil, err
}

// setRegister changes a register that has been locked and found to hold held. Nil stands for absent.
func setRegister(ctx context.Context, s session, group, name, held, next []byte) (err error) {
	switch {
	case bytes.Equal(held, next):
		s.confirm()
	case held == nil:
		err = insert(ctx, s, "insert_register", group, name, next)
	case len(next) == 0:
		_, err = s.exec(ctx, "delete_register", group, name)
	default:
		_, err = s.exec(ctx, "update_register", next, group, name)
	}
	return err
}

func clock(ctx context.Context, s session) (now int64, err error) {
	_, err = one(ctx, s, "clock", nil, &now)
	return now, err
}
