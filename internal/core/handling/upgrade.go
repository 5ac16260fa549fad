package handling

import (
	"bytes"
	"fmt"

	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// Upgrade is one change to the shape of entities' data. consumer.Upgrade embeds it.
type Upgrade struct {
	apply func(Codec, []byte) ([]byte, error)
}

func (u Upgrade) self() Upgrade { return u }

// NewUpgrade takes the types off a user's function.
func NewUpgrade[Old, New any](change func(Old) (New, error)) Upgrade {
	if change == nil {
		return Upgrade{}
	}
	return Upgrade{apply: func(c Codec, data []byte) (_ []byte, err error) {
		defer untrusted.Recover(&err)
		var before Old
		if err := UnmarshalEntity(c, bytes.Clone(data), &before); err != nil {
			return nil, err
		}
		after, err := change(before)
		if err != nil {
			return nil, untrusted.Error(err)
		}
		return MarshalEntity(c, &after)
	}}
}

// Upgrades is consumer.Config.Upgrades.
type Upgrades []Upgrade

// UpgradesOf converts a consumer.Config's.
func UpgradesOf[U interface{ self() Upgrade }](list []U) (upgrades Upgrades) {
	for _, u := range list {
		upgrades = append(upgrades, u.self())
	}
	return upgrades
}

// Check refuses an upgrade without a function.
func (u Upgrades) Check() error {
	for i := range u {
		if u[i].apply == nil {
			return fmt.Errorf("Config.Upgrades[%d] has no function; make it with NewUpgrade", i)
		}
	}
	return nil
}

// Apply brings an entity's data up to date, or leaves it as it is and returns an UnfitError. The
// entity counts the upgrades that it has had, so none is applied twice, whatever else writes it.
func (u Upgrades) Apply(c Codec, e *envelope.Envelope) (err error) {
	switch {
	case e.Upgrades == len(u):
		return nil
	case e.Upgrades > len(u):
		return Unfitf("the entity's data has had Config.Upgrades[%d], which this code lacks; deploy code that has it", len(u))
	}
	if err := u.Check(); err != nil { // a reader's Config has not been checked
		return err
	}
	data := e.Data
	for i := e.Upgrades; i < len(u) && len(e.Data) > 0; i++ {
		if data, err = u[i].apply(c, data); err != nil {
			return Unfitf("Config.Upgrades[%d] fails on the entity's data, and must be corrected: %v", i, err)
		}
	}
	e.Data, e.Upgrades = data, len(u)
	return nil
}

// Renames returns the old names of the machine's states.
func (r *Run) Renames() machine.Renames { return r.rules.Renames }
