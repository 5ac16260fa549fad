package engine

import (
	"context"
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

var errLeaseLost = errors.New("the message's lease was lost, and another worker may have it")

// renewLeases extends the leases of turns that have used up a quarter of theirs.
func (s *session) renewLeases(ctx context.Context) error {
	var (
		turns  []*turn
		held   []store.Held
		tokens int
	)
	flush := func() error {
		if len(turns) == 0 {
			return nil
		}
		began := time.Now()
		if err := s.backend.Renew(ctx, s.scope, s.cfg.Lease, held); err != nil {
			return err
		}
		for i, t := range turns {
			if held[i].Lost {
				t.interrupt(errLeaseLost)
			} else {
				t.leasedUntil.Store(began.Add(s.cfg.Lease))
			}
		}
		turns, held, tokens = nil, nil, 0
		return nil
	}
	for _, t := range s.lanes.leased() {
		if t.leasedUntil.Left() > s.cfg.Lease*3/4 {
			continue
		}
		leases := t.held()
		if tokens+len(leases.Tokens) > store.MaxBatch {
			if err := flush(); err != nil {
				return err
			}
		}
		turns, held, tokens = append(turns, t), append(held, leases), tokens+len(leases.Tokens)
	}
	return flush()
}

// renewDeliveries puts off the ack deadlines of what the worker holds, and cancels
// the handlers whose leases have run out. It never waits for the store.
func (s *session) renewDeliveries(context.Context) error {
	for _, t := range s.lanes.leased() {
		if t.leasedUntil.Left() <= 0 {
			t.interrupt(errLeaseLost)
		}
	}
	// If only this worker has lost the store, others should get its messages.
	if !s.acks.confirmed() || s.health.failingFor(taskClaim, taskCommit) > s.cfg.Lease {
		return nil
	}
	for _, d := range s.lanes.untouchedSince(time.Now().Add(-s.ackWait() / 4)) {
		_ = d.msg.InProgress() // without it, a copy comes, and is dropped or finds the key busy
	}
	return nil
}

// ackWait is the shortest ack deadline, which an adopted durable consumer may set.
func (s *session) ackWait() time.Duration { return min(s.cfg.Lease, s.source.config.AckWait) }
