package store

import (
	"context"
	"time"
)

// Entities reads what commits have stored. An expired entity is absent.
type Entities interface {
	// Entity returns the key's entity, or the zero Entity.
	Entity(ctx context.Context, scope, key string) (Entity, error)

	// KeyOf returns the key of the entity with that number, or "".
	KeyOf(ctx context.Context, scope string, number int64) (string, error)
}

// Entity is a key's state.
type Entity struct {
	Version int64     // from 1; every write raises it
	Schema  uint32    // the version of the code that wrote it
	Number  int64     // the stamp of the message that created it; never changes
	Expires time.Time // zero for never
	Body    []byte    // opaque
}
