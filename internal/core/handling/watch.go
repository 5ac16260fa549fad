package handling

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Supervisor is whoever decides for how long a turn's handlers may run, and whether their failures count.
type Supervisor interface {
	// SetTimeout gives the running handler that long from now.
	SetTimeout(run *Run, d time.Duration)
	// Spare is told of a handler's failure, and reports whether its service is taken to be down.
	Spare(err error) bool
}

// Watch lets another goroutine take a turn away from a handler that does not return.
type Watch struct {
	Supervisor
	run atomic.Pointer[Run]
}

func (w *Watch) begin(run *Run) {
	if w != nil {
		w.run.Store(run)
	}
}

// end reports whether the run's turn is still its own.
func (w *Watch) end(run *Run) bool { return w == nil || w.run.CompareAndSwap(run, nil) }

// Watches reports whether a run's handler is still running, and still counts.
func (w *Watch) Watches(run *Run) bool { return w.run.Load() == run }

// Seize returns the turn as it was before its running handler, whose Play then changes nothing,
// and returns Abandoned. The run is nil if no handler is running, and must otherwise be voided.
func (w *Watch) Seize() (Turn, *Run) {
	run := w.run.Swap(nil)
	if run == nil {
		return Turn{}, nil
	}
	t := *run.turn
	t.running, t.outbox = nil, slices.Clip(t.outbox) // the handler may still append to its own
	return t, run
}

// Void refuses the further calls of a run that has been seized, and ends its transaction. That
// can take as long as a statement does.
func (r *Run) Void() {
	r.mu.Lock()
	r.finished = true
	r.mu.Unlock()
	if tx, _ := r.slot.Take(); tx != nil {
		tx.Rollback()
	}
}

// SetTimeout gives the handler that long from now.
func (r *Run) SetTimeout(d time.Duration) {
	if r.watch != nil {
		r.watch.SetTimeout(r, max(d, 1))
	}
}

// ErrTimeout is consumer.ErrTimeout.
var ErrTimeout = errors.New("the handler has timed out")

// timedOut returns the error of an attempt whose context has ended with ErrTimeout.
func timedOut(err error) error {
	if errors.Is(err, ErrTimeout) {
		return err
	}
	if errors.Is(err, ErrPermanent) || errors.Is(err, ErrSnoozed) { // which it no longer is
		return fmt.Errorf("%w: %s", ErrTimeout, err.Error())
	}
	return fmt.Errorf("%w: %w", ErrTimeout, err)
}

// DownError says that a handler's service is down.
type DownError struct {
	Err error
	For time.Duration
}

func (e *DownError) Error() string { return e.Err.Error() }
func (e *DownError) Unwrap() error { return e.Err }
