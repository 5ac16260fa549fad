package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Move is the note that a copy or an import leaves in a store; see package moving.
type Move struct {
	// Arriving says that the data is coming to this store. Otherwise it is leaving it.
	Arriving bool      `json:"arriving,omitempty"`
	At       time.Time `json:"at"`
	// Own is when the consumer's own stream was created. It is zero for an import.
	Own time.Time `json:"own_created,omitzero"`
	// File is the id of the file that is being imported.
	File uint64 `json:"file,string,omitempty"`

	// From is the id that this store had before, or zero. While data arrives it has the id Interim.
	// To is the id of the store that the consumer has afterwards.
	From    uint64 `json:"from,string"`
	Interim uint64 `json:"interim,string,omitempty"`
	To      uint64 `json:"to,string"`
	// Complete says that all the data has arrived, and has been checked.
	Complete bool `json:"complete,omitempty"`
}

// Moving returns the store's note of a move, or nil.
func (r Registry) Moving(ctx context.Context) (*Move, error) {
	move, _, _, err := read[*Move](ctx, r, "move")
	return move, err
}

// SetMoving replaces the store's note of a move. Nil deletes it.
func (r Registry) SetMoving(ctx context.Context, move *Move) (err error) {
	var value []byte
	if move != nil {
		if value, err = json.Marshal(move); err != nil {
			return err
		}
	}
	return r.set(ctx, "move", value)
}

func (r Registry) set(ctx context.Context, name string, value []byte) error {
	for {
		_, prev, _, err := read[json.RawMessage](ctx, r, name)
		if err != nil {
			return err
		}
		if swapped, err := r.Store.Swap(ctx, r.group(), name, prev, value); err != nil {
			return fmt.Errorf("write the consumer's %s: %w", name, err)
		} else if swapped {
			return nil
		}
	}
}

// Stand is where a consumer stood at some time, as in package export.
type Stand struct {
	At       time.Time `json:"at"`
	Position uint64    `json:"position,string"`
}

// Ahead reports whether the consumer had gone on from where it stood earlier.
func (s Stand) Ahead(earlier Stand) bool {
	return s.At.After(earlier.At) && s.Position != earlier.Position
}

// Origins says how old the consumer's data in this store was when it was brought here.
type Origins struct {
	// Imported is the stand of the file that it was imported from.
	Imported Stand `json:"imported,omitzero"`
	// Tokens is the latest stand of those of its tokens that came along with another consumer.
	Tokens Stand `json:"tokens,omitzero"`
}

// Origins returns the consumer's Origins.
func (r Registry) Origins(ctx context.Context) (Origins, error) {
	origins, _, _, err := read[Origins](ctx, r, "origins")
	return origins, err
}

// UpdateOrigins changes the consumer's Origins.
func (r Registry) UpdateOrigins(ctx context.Context, change func(*Origins)) error {
	_, err := update(ctx, r, "origins", func(origins *Origins, _ time.Time) error {
		change(origins)
		return nil
	})
	return err
}

// local is the registers that speak of one store, and not of the consumer's data.
var local = []string{"owner", "move", "origins", "healing", "unhealed"}

// Portable returns the consumer's registers that go with it to another store, and their group.
func (r Registry) Portable(ctx context.Context) (group string, values map[string][]byte, err error) {
	values, _, err = r.Store.Registers(ctx, r.group())
	maps.DeleteFunc(values, func(name string, _ []byte) bool { return slices.Contains(local, name) })
	if err == nil && values["progress"] != nil {
		values["progress"], err = withoutCoverage(values["progress"])
	}
	return r.group(), values, err
}

// SetPortable makes values all that Portable returns.
func (r Registry) SetPortable(ctx context.Context, values map[string][]byte) error {
	_, had, err := r.Portable(ctx)
	names := slices.AppendSeq(slices.Collect(maps.Keys(had)), maps.Keys(values))
	for i := 0; i < len(names) && err == nil; i++ {
		err = r.set(ctx, names[i], values[names[i]])
	}
	return err
}

// ConsumerOf returns the consumer whose registers a group has, if it is such a group.
func ConsumerOf(group string) (string, bool) { return strings.CutPrefix(group, Registry{}.group()) }
