package registry

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/format/message"
	"github.com/onceflow/onceflow/internal/text"
)

// Replay returns the last replay that was prepared, or nil.
func (r Registry) Replay(ctx context.Context) (*message.Replay, error) {
	replay, _, _, err := read[*message.Replay](ctx, r, "replay")
	return replay, err
}

// BeginReplay stores a replay in place of the last.
func (r Registry) BeginReplay(ctx context.Context, replay *message.Replay) error {
	return write(ctx, r, "replay", replay)
}

// EndReplay notes that nothing need wait for the replay any more.
func (r Registry) EndReplay(ctx context.Context) error {
	_, err := update(ctx, r, "replay", func(replay *message.Replay, _ time.Time) error {
		replay.CaughtUp = true
		return nil
	})
	return err
}

// Unhealed is what a journal could not bring back.
type Unhealed struct {
	// Loss names the loss, by the time of its last call.
	Loss time.Time `json:"loss"`
	// Reason is why the journal is of no use, or may lack commits.
	Reason string `json:"reason,omitempty"`
	// Forks have two different commits on one version, Gaps have a version without a record, and
	// Rows have a commit that wrote the user's own SQL rows.
	Forks Keys `json:"forks,omitzero"`
	Gaps  Keys `json:"gaps,omitzero"`
	Rows  Keys `json:"rows,omitzero"`
}

// Keys counts keys, and has the first of them. The empty key stands for messages without one.
type Keys struct {
	Count int      `json:"count"`
	First []string `json:"first"`
}

// Add adds a key.
func (k *Keys) Add(key string) {
	if k.Count++; len(k.First) < 100 {
		k.First = append(k.First, text.Clip(key, 256))
	}
}

// Describe says what is left, naming up to so many keys of each kind. It is empty if nothing is.
func (u *Unhealed) Describe(most int) string {
	var parts []string
	add := func(what string, keys Keys) {
		var names []string
		for _, key := range keys.First[:min(len(keys.First), most)] {
			if name := "key " + strconv.Quote(key); key == "" || key == "\x00" {
				names = append(names, "messages without a key")
			} else {
				names = append(names, name)
			}
		}
		if more := keys.Count - len(names); more > 0 {
			names = append(names, fmt.Sprint(more, " more"))
		}
		if keys.Count > 0 {
			parts = append(parts, what+" at "+strings.Join(names, ", "))
		}
	}
	if u.Reason != "" {
		parts = append(parts, u.Reason)
	}
	add("a fork (two different commits on one version)", u.Forks)
	add("a gap (a version without a record)", u.Gaps)
	add("commits that wrote SQL rows", u.Rows)
	return strings.Join(parts, "; ")
}

// Unhealed returns what the journal has left of a loss, or nil if it has not been tried.
func (r Registry) Unhealed(ctx context.Context, loss time.Time) (*Unhealed, error) {
	left, _, _, err := read[Unhealed](ctx, r, "unhealed")
	if err != nil || !left.Loss.Equal(loss) {
		return nil, err
	}
	return &left, nil
}

// SetUnhealed stores what the journal has left.
func (r Registry) SetUnhealed(ctx context.Context, left Unhealed) error {
	return write(ctx, r, "unhealed", left)
}

// NextHealing returns the serial of a new turn at healing the store. Should only this count have gone
// back, as on one node of a cluster, each refused attempt brings it nearer.
func (r Registry) NextHealing(ctx context.Context) (uint64, error) {
	return update(ctx, r, "healing", func(serial *uint64, _ time.Time) error {
		*serial++
		return nil
	})
}
