package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/handling"
	"github.com/onceflow/onceflow/internal/ownstream"
	"github.com/onceflow/onceflow/internal/probe"
)

const (
	// maxOverdue is how many overdue outbox entries slow the intake to a trickle.
	maxOverdue = 10_000
	trickle    = 50
)

var (
	errGap   = fmt.Errorf("%w: a delivery of the ordered consumer went astray", errRestart)
	errYield = fmt.Errorf("%w: the next message cannot be decoded, and is left to a worker with a higher Config.Version", errRestart)
)

// pull asks a feed for as many messages as there is room for, so that none waits in
// a buffer while its ack deadline runs.
func (s *session) pull(f *feed) {
	puller, err := newPuller(s.js, f)
	if err != nil {
		s.fail(fmt.Errorf("%w: %w", errRestart, err))
		return
	}
	defer puller.close()
	in := intake{session: s, feed: f, puller: puller}
	for {
		n := s.lanes.awaitRoom(f == s.inbox)
		switch {
		case n == 0 || s.intake.Err() != nil:
			return
		case !s.mayPull(), f == s.source && s.relay.Full():
			sleep(s.intake, s.tick()/4)
			continue
		case f == s.source && s.overdue.Load() > maxOverdue:
			n = min(n, trickle)
			sleep(s.intake, s.tick())
		}
		switch err := in.fetch(n); {
		case errors.Is(err, errYield):
			s.awaitedNewer.Store(time.Now().Unix())
			for end := time.Now().Add(s.cfg.Lease); s.lanes.busy() && time.Now().Before(end) && sleep(s.intake, 10*time.Millisecond); {
				continue // with the messages before it
			}
			s.fail(err)
		case incurable(err):
			s.fail(err)
		case err != nil: // the watch tells an outage from a deletion, and reports it
			s.cfg.Logger.Debug("a pull failed", "durable", f.spec.Name, "error", err)
			sleep(s.intake, s.tick()/4)
		}
	}
}

// mayPull is false while messages would be better off with another worker.
func (s *session) mayPull() bool {
	return s.acks.confirmed() && s.health.failingFor(taskClaim, taskCommit) == 0 &&
		(!s.cfg.Ordered || s.ownedUntil.Left() > 0)
}

// awaitRoom returns how many messages to pull, or zero once the lanes are closed.
func (l *lanes) awaitRoom(inbox bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; !l.closed; l.canPull.Wait() {
		if n := l.room(inbox); n > 0 {
			return n
		}
	}
	return 0
}

func (l *lanes) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.active > 0
}

// intake turns one feed's messages into deliveries.
type intake struct {
	*session
	feed       *feed
	puller     *puller
	deliveries uint64 // how many the server has made since the rewind
	batch      []*delivery
}

// fetch makes one pull. It is short, and never cut off: a stopping worker waits for
// its end, or what was on the wire would wait for a lease, and a frozen worker's pull
// takes messages until it expires.
func (in *intake) fetch(n int) error {
	expiry, bytes := in.tick(), max(pullBytes, in.MaxPayload()+8<<10)
	limits := &in.feed.opened.Config // zero for none
	if limits.MaxRequestExpires > 0 {
		expiry = min(expiry, limits.MaxRequestExpires)
	}
	if limits.MaxRequestMaxBytes > 0 {
		bytes = min(bytes, limits.MaxRequestMaxBytes)
	}
	if limits.MaxRequestBatch > 0 {
		n = min(n, limits.MaxRequestBatch)
	}
	var refused error // after which the rest of the pull is left to come again
	err := in.puller.pull(n, bytes, expiry, func(msg *nats.Msg, more bool) {
		if refused == nil {
			refused = in.receive(msg)
		}
		if !more || len(in.batch) == 128 {
			in.flush()
		}
	})
	in.flush()
	return cmp.Or(refused, err)
}

func (in *intake) flush() {
	if len(in.batch) > 0 {
		probe.At(probe.Pulled)
		in.lanes.add(in.batch)
		clear(in.batch)
		in.batch = in.batch[:0]
	}
}

func (in *intake) receive(msg *nats.Msg) error {
	md, err := msg.Metadata()
	if err != nil {
		return err
	}
	meta := handling.Meta{Subject: msg.Subject, Header: msg.Header, Stream: md.Stream, Sequence: md.Sequence.Stream, Stored: md.Timestamp}
	d := &delivery{place: place{inbox: in.feed == in.inbox, sequence: md.Sequence.Stream}, reply: msg.Reply, size: len(msg.Data)}
	for name, values := range meta.Header {
		for _, value := range values {
			d.size += len(name) + len(value)
		}
	}
	if d.inbox {
		return in.receiveInbox(d, meta, msg.Data)
	}

	// The server numbers its deliveries. If one is missing, a later message of its
	// key must not overtake it.
	if in.deliveries++; in.cfg.Ordered && md.Sequence.Consumer != in.deliveries {
		return errGap
	}
	if in.settled.Load().Contains(meta.Sequence, meta.Stored) {
		meta.Consumer = in.cfg.Name
		d.Meta = meta
		in.ack(d, handling.Duplicate, nil)
		return nil
	}
	in.cfg.Identify(&d.Job, meta, msg.Data)
	if d.Unread() && in.cfg.Ordered && in.cfg.Handler.Keyed {
		// Its key is unknown, so nothing behind it is safe if newer code is to read it.
		var newer bool
		err := in.retry(in.intake, in.intake, "look for newer code", func(ctx context.Context) (err error) {
			newer, err = in.NewerCodeExists(ctx)
			return err
		})
		if err != nil || newer {
			return cmp.Or(err, errYield)
		}
		d.Final = true
	}
	in.batch = append(in.batch, d)
	return nil
}

func (in *intake) receiveInbox(d *delivery, meta handling.Meta, data []byte) error {
	kind, letter, err := ownstream.ParseInbox(meta.Subject, data)
	if err != nil { // perhaps a later release can read it
		in.cfg.Logger.Error("a message in the inbox cannot be read, and stays there", "sequence", meta.Sequence, "error", err)
		in.nak(d, time.Minute)
		return nil
	}
	switch letter, err = in.own.Fill(in.intake, letter); {
	case errors.Is(err, ownstream.ErrPartsGone): // a copy of a redrive that is settled
		in.ack(d, handling.Skipped, nil)
	case err != nil:
		in.nak(d, in.tick())
	default:
		in.cfg.IdentifyInbox(&d.Job, meta, kind, &letter)
		d.size, d.parts = d.size+len(letter.Data), letter.Parts > 0
		in.batch = append(in.batch, d)
	}
	return nil
}
