package consumer

import "github.com/onceflow/onceflow/internal/core/handling"

// Upgrade is one change to the shape of entities' data, for [Config.Upgrades].
type Upgrade struct{ upgrade }

type upgrade = handling.Upgrade

// NewUpgrade makes an Upgrade of a function, which is given the data as Config.EntityCodec decodes
// it. With []byte for a type, it takes or returns the stored bytes.
//
// The function must depend on nothing but its argument. Its result is stored once, but it also runs
// for readers and after a failed attempt. If it fails, the key's messages wait until it is corrected.
func NewUpgrade[Old, New any](change func(Old) (New, error)) Upgrade {
	return Upgrade{handling.NewUpgrade(change)}
}
