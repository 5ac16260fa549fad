// Package chaos is the fault suite. Its tests run real workers (the program in
// ./worker) against real servers, kill and freeze them, break their connections,
// and then compare the output stream, the store and the dead letters with the input.
//
// `make chaos` runs the short part, and `make chaos-long` everything. Each scenario
// logs its seed, and ONCEFLOW_CHAOS_SEED sets it. The suite needs Linux.
//
// The package itself holds only what the tests and the worker agree on.
package chaos

import "time"

// Names in NATS and the store.
const (
	Consumer   = "ledger"
	InStream   = "IN"
	InSubject  = "in"
	OutStream  = "OUT"
	OutSubject = "out"
)

// Event is a message of the input.
type Event struct {
	N   int    `json:"n"` // its id, counted from 1
	Key string `json:"key"`
	Pad string `json:"pad,omitempty"`

	Timer  bool `json:"timer,omitempty"`  // it sets a timer, whose firing is posted as -N
	Fact   bool `json:"fact,omitempty"`   // a machine remembers it
	Review bool `json:"review,omitempty"` // only version 2 of the machine knows it

	Sleep  time.Duration `json:"sleep,omitempty"`  // how long its handler takes
	Fail   int           `json:"fail,omitempty"`   // how many attempts fail
	Gated  bool          `json:"gated,omitempty"`  // it fails until Settings.Gate exists
	Stall  bool          `json:"stall,omitempty"`  // until then, it waits for its context to end
	Reject bool          `json:"reject,omitempty"` // it fails for good
	Kill   bool          `json:"kill,omitempty"`   // its handler kills the process
}

// Account is a key's state. Hash depends on what was posted and in which order, so
// no two events commute.
type Account struct {
	Count int    `json:"count"`
	Hash  uint64 `json:"hash"`
}

// Post returns the account after event n.
func (a Account) Post(n int) Account {
	return Account{Count: a.Count + 1, Hash: (a.Hash ^ uint64(n)) * 0x100000001b3}
}

// Reviewed is an Account as version 2 of the machine keeps it.
type Reviewed struct {
	Account
	Reviews int `json:"reviews"`
}

// Posted is a message of the output: each event and each firing emits one.
type Posted struct {
	N       int     `json:"n"`
	Attempt int     `json:"attempt"`
	After   Account `json:"after"` // zero without keys
	Pad     string  `json:"pad,omitempty"`
}

// Handler chooses what a worker runs.
type Handler string

// The handlers.
const (
	Keyed   Handler = "keyed"
	Unkeyed Handler = "unkeyed" // with no entity's version to check, only the fence protects it
	Rows    Handler = "rows"    // Keyed, and inserts N into the table postings
	Machine Handler = "machine" // in the version that Settings gives
)

// Settings is a worker's one argument, in JSON.
type Settings struct {
	NATS, Store   string // URLs
	MaxReconnects int

	Handler          Handler
	Ordered          bool
	Partitions       int
	Version          int
	Lease, Retention time.Duration
	Journal          time.Duration
	Backoff          time.Duration // after the first attempt; it doubles twice

	Gate   string // a file's path
	RunLog string // a file that gains a line "N attempt UnixNano" at each run of a body
}

// A worker reads commands from its standard input, one a line.
const (
	// Die, with a point and a count, has it send itself SIGKILL at that pass of the point.
	Die = "die"
	// Hold, likewise, keeps every message from passing any point until Proceed.
	Hold    = "hold"
	Proceed = "proceed"
)

// It reports on its standard output, in lines that begin like this.
const (
	SaysStarted   = "started" // it handles SIGTERM from here on
	SaysReady     = "health: ready"
	SaysNotReady  = "health: not ready"
	SaysDying     = "dying"
	SaysHolding   = "holding"
	SaysStalling  = "stalling"
	SaysCancelled = "cancelled"
	SaysRedial    = "redial" // one attempt to reconnect to NATS has failed
)
