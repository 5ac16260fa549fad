package consumer

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/await"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

// Permanent wraps an error that no retry will cure. A handler that returns it,
// wrapped further or not, makes its message a dead letter at once. Permanent(nil)
// is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &handling.PermanentError{Err: err}
}

// Snooze returns an error that makes the message come again after d, with no
// attempt counted. As with any error, the handler's effects are dropped.
func Snooze(d time.Duration) error { return &handling.SnoozeError{For: d} }

// ErrSnoozed matches the errors of [Snooze], so that a hook can tell them from
// failures with errors.Is. It is not for a handler to return.
var ErrSnoozed = handling.ErrSnoozed

// ErrPermanent matches the errors of [Permanent], and those for which onceflow itself makes a
// dead letter at once. It is not for a handler to return.
var ErrPermanent = handling.ErrPermanent

// Errors of [New], [Consumer.Run] and [Consumer.Ready], to be matched with errors.Is.
var (
	// ErrConfig is a wrong argument or Config, or one that contradicts what the consumer's name
	// or its durable consumer has been used for.
	ErrConfig = fault.ErrConfig
	// ErrStoreLost means that the store has lost all its data, or is not the one that the
	// consumer has used.
	ErrStoreLost = store.ErrForgot
	// ErrNewerFormat means that a later release of onceflow has written the store or the
	// consumer's own stream.
	ErrNewerFormat = store.ErrNewerFormat

	// ErrRefused means that the worker will not run as things are. Such an error also matches
	// ErrConfig or one of the next five.
	ErrRefused = fault.ErrRefused
	// ErrStreamNotFound means that Config.Stream does not exist. It is jetstream.ErrStreamNotFound.
	ErrStreamNotFound error = jetstream.ErrStreamNotFound
	// ErrServerRefused means that NATS refuses what the consumer needs, or is too old for it.
	// The server's own answer, if there is one, is a *jetstream.APIError in the error's chain.
	ErrServerRefused = fault.ErrServerRefused
	// ErrOtherNATS means that, in this store, the consumer belongs to another NATS installation.
	ErrOtherNATS = fault.ErrOtherNATS
	// ErrMoved means that `onceflow copy` has moved the consumer away from this store, or that a
	// copy or an import into it has not finished.
	ErrMoved = fault.ErrMoved
	// ErrLapsed means that deliveries have been left unacked for longer than tokens are kept.
	ErrLapsed = fault.ErrLapsed

	// ErrRolledBack means that the store has lost commits which acks or emits rest on, as after a
	// backup has been restored. The worker handles nothing until that is mended, by
	// `onceflow recover` or from the journal; see Config.Journal.
	ErrRolledBack = fault.ErrRolledBack
	// ErrNotRunning means that Run has not been called, is starting or stopping, or has returned.
	ErrNotRunning = fault.ErrNotRunning
	// ErrStandby means that another worker owns the ordered consumer, or that one of the first
	// release is still running; see [Consumer.Active].
	ErrStandby = fault.ErrStandby
)

// Errors of [Call] and [Wait]. They also return ErrConfig for a wrong argument, and ErrNotRunning
// for a consumer that has never run and does not start within five seconds.
var (
	// ErrDeadLetter means that the request, or a message of the key that is waited for, has ended as
	// a dead letter. An operator's redrive may still carry it out.
	ErrDeadLetter = await.ErrDeadLetter
	// ErrNoReply means that the request is done, and its handler did not call [Msg.Reply], or its key
	// has been erased.
	ErrNoReply = await.ErrNoReply
	// ErrParked means that a state machine has parked the request as early. It may yet apply, and
	// fsm.Wait can tell.
	ErrParked = await.ErrParked
	// ErrWrongSubject means that the consumer does not read the request's subject.
	ErrWrongSubject = await.ErrWrongSubject
	// ErrWouldBlock means that the context is that of a handler, of idem.Do or of idemhttp, whose rows
	// and emits are not committed until it returns. See idemhttp.Then.
	ErrWouldBlock = await.ErrWouldBlock
)

// Why a handler's context has ended, as context.Cause gives it.
var (
	// ErrLeaseLost means that another worker may have the message, so that this run's effects
	// will be refused.
	ErrLeaseLost = fault.ErrLeaseLost
	// ErrDrainTimeout means that Run's context ended more than Config.DrainTimeout ago. Run
	// returns it too.
	ErrDrainTimeout = fault.ErrDrainTimeout
)
