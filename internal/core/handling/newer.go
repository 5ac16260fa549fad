package handling

import (
	"fmt"
	"time"
)

// NewerCode is what has become of the workers with a higher Version than this one's.
type NewerCode uint8

const (
	// NoNewerCode has ever run.
	NoNewerCode NewerCode = iota
	// NewerCodeRuns now, or has lately. It is left whatever this code would refuse.
	NewerCodeRuns
	// NewerCodeGone has been rolled back. What it would be left becomes a dead letter, and is never
	// dropped, so that it can be redriven if that code returns.
	NewerCodeGone
)

// NewerCodeMissedFor judges newer code of which no worker has been seen for a while. One that has
// died may take a lease to come back.
func NewerCodeMissedFor(missed, lease time.Duration) NewerCode {
	if missed < max(lease, 10*time.Second) {
		return NewerCodeRuns
	}
	return NewerCodeGone
}

// RolledBack explains why a message that would otherwise be dropped is a dead letter.
func RolledBack(cause error) error {
	return Permanentf("%w; a higher Config.Version, which was rolled back, may take it", cause)
}

// DeferToNewerCode is called before a dead letter that newer code might not make. If
// such code runs, it makes the run fail, and returns why.
func (r *Run) DeferToNewerCode(cause error) error {
	_, err := r.AskNewerCode(cause)
	return err
}

// AskNewerCode is DeferToNewerCode for a verdict that may drop the message, which it must not if
// the answer is NewerCodeGone.
func (r *Run) AskNewerCode(cause error) (NewerCode, error) {
	newer, err := r.world.NewerCode(r)
	if err == nil && newer != NewerCodeRuns {
		return newer, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure, r.fault = err, err != nil; err == nil {
		r.failure = fmt.Errorf("%w: %w", ErrNeedsNewerCode, cause)
	}
	return newer, r.failure
}

// UnfitError snoozes a message whose entity this code cannot handle. Its text says what would help,
// which is not just any later version.
type UnfitError struct{ text string }

// Unfitf formats an UnfitError.
func Unfitf(format string, args ...any) error { return &UnfitError{fmt.Sprintf(format, args...)} }

func (e *UnfitError) Error() string { return e.text }

// Is matches ErrNeedsNewerCode.
func (e *UnfitError) Is(target error) bool { return target == ErrNeedsNewerCode }
