package ownmsg

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// Change is an operator's repair of one entity, as it is stored in JSON.
type Change struct {
	ID  string `json:"id"`
	Key []byte `json:"key"`
	Who string `json:"who"`
	Why string `json:"why"`
	// Seen is the entity that the change was made for.
	Seen Seen `json:"seen"`

	State        string        `json:"state,omitempty"`
	Data         []byte        `json:"data"`               // nil leaves it as it is
	Upgrades     int           `json:"upgrades,omitempty"` // how many of Config.Upgrades that data has had
	Emits        []ChangeEmit  `json:"emits,omitempty"`
	SetTimers    []ChangeTimer `json:"set_timers,omitempty"`
	CancelTimers []string      `json:"cancel_timers,omitempty"`
	// Release and Drop are the message ids of parked events.
	Release []string `json:"release,omitempty"`
	Drop    []string `json:"drop,omitempty"`
}

// Seen stands for an entity. A replay gives it another number and version, so only the rest counts there.
type Seen struct {
	Number  int64  `json:"number,string"`
	Version int64  `json:"version"`
	State   string `json:"state,omitempty"`
	Data    uint64 `json:"data,string"` // a fingerprint
}

// ChangeEmit is a message to publish.
type ChangeEmit struct {
	Subject string        `json:"subject"`
	Header  nats.Header   `json:"header,omitempty"`
	Data    []byte        `json:"data"`
	Delay   time.Duration `json:"delay_ns,omitempty"`
}

// ChangeTimer is a timer to set.
type ChangeTimer struct {
	Name string    `json:"name"`
	Due  time.Time `json:"due"`
}

// Note is what the history says of the change.
func (c *Change) Note() string { return c.Who + ": " + c.Why }

// DecodeChange reads a change.
func DecodeChange(data []byte) (*Change, error) {
	c := new(Change)
	if err := json.Unmarshal(data, c); err != nil {
		return nil, fmt.Errorf("read a repair: %w", err)
	}
	return c, nil
}

// Verdict is what a worker has made of a Change, in JSON. It is committed as an emit is. So once an
// operator has been told, it is in the stream, where a replay finds it.
type Verdict struct {
	// Refusal is why nothing was changed, or empty.
	Refusal string `json:"refusal,omitempty"`
	// Changed says that the reason is an entity which is no longer as it was Seen.
	Changed bool `json:"changed,omitempty"`
}

// Verdict is the subject of the verdict on a change.
func (n Names) Verdict(id string) string { return n.subject("verdict." + id) }

// Verdicts is the filter that matches all verdicts.
func (n Names) Verdicts() string { return n.subject("verdict.*") }
