package admin

import (
	"maps"
	"time"

	"github.com/onceflow/onceflow/internal/core/registry"
)

// Worker is a live worker, as of its last heartbeat.
type Worker struct {
	ID      string    `json:"id"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Build   string    `json:"build"`
	Version uint32    `json:"version"`
	Started time.Time `json:"started"`
	Seen    time.Time `json:"seen"`

	Standby           bool   `json:"standby"`
	Trouble           string `json:"trouble"` // why it is not ready
	OutboxError       string `json:"outbox_error"`
	AwaitingNewerCode bool   `json:"awaiting_newer_code"`

	// Retrying is the messages that it keeps to try again, and InFlight all its others.
	Retrying int  `json:"retrying"`
	InFlight int  `json:"in_flight"`
	HeldBack int  `json:"held_back"` // of those in flight
	Full     bool `json:"full"`

	// Stuck and Abandoned are some of its handlers that have run for too long, without a timeout and with one.
	Stuck     []SlowHandler `json:"stuck"`
	Abandoned []SlowHandler `json:"abandoned"`
	// LongestKey is the key with the most messages waiting, if those are many.
	LongestKey   string `json:"longest_key"`
	LongestQueue int    `json:"longest_queue"`

	// PartitionsWanted is its Config.Partitions, which may not be the number in force.
	PartitionsWanted int `json:"partitions_wanted,omitempty"`

	// Outcomes counts its deliveries since it started: done, duplicate, retry, snoozed, dead and erased.
	Outcomes map[string]int64 `json:"outcomes"`

	idleFor time.Duration
}

// SlowHandler is a handler that is still running, and its message or timer.
type SlowHandler struct {
	Key       string  `json:"key"`
	MessageID string  `json:"message_id"`
	Timer     string  `json:"timer"`
	Sequence  uint64  `json:"sequence"`
	Seconds   float64 `json:"seconds"`
}

func slowHandlers(stored []registry.Handler) []SlowHandler {
	handlers := make([]SlowHandler, len(stored))
	for i, h := range stored {
		handlers[i] = SlowHandler{Key: h.Key, MessageID: h.ID, Timer: h.Timer, Sequence: h.Sequence, Seconds: h.Seconds}
	}
	return handlers
}

func newWorker(w registry.Worker) Worker {
	outcomes := map[string]int64{}
	maps.Copy(outcomes, w.Outcomes)
	return Worker{
		ID: w.ID, Host: w.Host, PID: w.PID, Build: w.Build, Version: w.Version, Started: w.Started.UTC(), Seen: w.Seen.UTC(),
		Standby: w.Standby, Trouble: w.Trouble, OutboxError: w.OutboxError, AwaitingNewerCode: w.AwaitingNewerCode || w.Unfit != "",
		Retrying: w.Retrying, InFlight: w.InFlight - w.Retrying, HeldBack: w.HeldBack - w.Retrying, Full: w.Full, Outcomes: outcomes,
		Stuck: slowHandlers(w.Stuck), Abandoned: slowHandlers(w.Abandoned),
		LongestKey: w.LongestKey, LongestQueue: w.LongestQueue, PartitionsWanted: w.Partitions.Count, idleFor: w.IdleFor,
	}
}
