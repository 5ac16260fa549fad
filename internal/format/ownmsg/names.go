// Package ownmsg is the messages of the stream that onceflow keeps for each consumer. For a
// consumer named billing it is ONCEFLOW_billing, with these subjects:
//
//	onceflow.billing.store           the id of the store; the last message counts
//	onceflow.billing.inbox.timer     a timer that has come due
//	onceflow.billing.inbox.redrive   a dead letter to handle again
//	onceflow.billing.inbox.discard   a dead letter that should stop blocking its key
//	onceflow.billing.inbox.delay     an emit to publish later
//	onceflow.billing.inbox.repair    an operator's change of an entity
//	onceflow.billing.verdict.ID      whether that was made
//	onceflow.billing.erasure.HASH    a key that is erased, or whose tombstone is lifted
//	onceflow.billing.dead            dead letters
//	onceflow.billing.part.ID.N       the pieces of a letter too large for one message
//	onceflow.billing.mark.WRITER     which of a worker's calls the store must still have
//	onceflow.billing.answer.HASH     how a request has ended, for its caller
package ownmsg

import (
	"strings"

	"github.com/onceflow/onceflow/internal/format/limit"
)

// Format is the version of what a consumer's workers store, in NATS and in the store. It stands
// beside the store's id. Each consumer of a store moves to a new one by itself.
const Format = 2

// InboxDurable is the durable consumer that reads the inbox.
const InboxDurable = "inbox"

const namePrefix = "ONCEFLOW_"

// Names derives the stream's name and subjects from a consumer's name.
type Names string

// Check refuses a name that no consumer can have.
func (n Names) Check() error { return limit.CheckName("Config.Name", string(n)) }

// Stream is the stream's name.
func (n Names) Stream() string { return namePrefix + string(n) }

// Inbox is the filter that matches the whole inbox.
func (n Names) Inbox() string { return n.subject("inbox.*") }

// Dead is the subject of dead letters.
func (n Names) Dead() string { return n.subject("dead") }

// Store is the subject of the store's id.
func (n Names) Store() string { return n.subject("store") }

// Probe is a subject on which nothing is ever stored.
func (n Names) Probe() string { return n.subject("probe") }

// All is the filter that matches every subject of the stream.
func (n Names) All() string { return n.subject(">") }

func (n Names) subject(rest string) string { return "onceflow." + string(n) + "." + rest }

// Consumer returns the consumer that a stream belongs to, if it is one of onceflow's.
func Consumer(stream string) (string, bool) { return strings.CutPrefix(stream, namePrefix) }
