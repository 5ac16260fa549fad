package scheduler

import (
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/store"
)

// Feed is a durable consumer that a worker reads.
type Feed uint8

// The feeds.
const (
	Source Feed = iota // on the user's stream
	Inbox              // of timers and redrives
)

// Delivery is a message that has come from a feed.
type Delivery struct {
	handling.Job
	Feed     Feed
	Sequence uint64 // in the feed's stream
	Number   uint64 // as the server counts its deliveries
	Reply    string // the subject of its answers
	Again    bool   // the server has delivered it before
	Size     int

	// One of these is set if the message is to be answered without a claim.
	Skip  handling.Outcome // ack it, with this outcome
	Retry time.Duration    // have it come again after this long

	lane    *lane // while it is held
	arrived time.Time
	touched time.Time // when JetStream last heard about it
	runs    int       // how often a turn has come to it
	suspect bool      // it has been taken over so often that it must run alone
	failed  bool      // a handler has failed at it, or put it off

	rival *store.ClaimToken // of the message whose id it reuses
}

// Obstacle is a reason why messages would be better off with another worker.
type Obstacle uint8

// The obstacles.
const (
	ClaimsFail  Obstacle = iota
	CommitsFail          // to the store, like claims
	AcksFail
	Paused        // the anchor of a share is
	OutboxFull    // an ordered relay keeps all that it may
	OutboxOverdue // too many entries are; this only slows the source down
	obstacles
)

// While the outbox is overdue, a worker pulls this many messages in that time.
const trickle, trickleEvery = 50, 500 * time.Millisecond

type intake struct {
	since      [obstacles]time.Time // zero if it is not in the way
	ownedUntil time.Time            // zero if the consumer has no owner
	trickleAt  time.Time            // of the next pull; zero if that may be now
	deliveries [2]uint64            // of each feed
	newest     [2]uint64            // the highest sequence among them
	number     uint64               // of the source's last
	inbox      map[uint64]time.Time // when each of its messages that is not acked first came, if the policy can tell
	idleSince  time.Time            // since when there has been a backlog, and no delivery or handler has got anywhere
}

func (in *intake) has(o Obstacle) bool { return !in.since[o].IsZero() }

// storeFailingFor returns for how long claims or commits have been failing.
func (in *intake) storeFailingFor(now time.Time) (longest time.Duration) {
	for _, since := range in.since[ClaimsFail : CommitsFail+1] {
		if !since.IsZero() {
			longest = max(longest, now.Sub(since), 1)
		}
	}
	return longest
}

// SetObstacle says whether an obstacle is in the way.
func (s *Scheduler) SetObstacle(now time.Time, o Obstacle, inTheWay bool) {
	if !inTheWay {
		s.intake.since[o] = time.Time{}
	} else if !s.intake.has(o) {
		s.intake.since[o] = now
	}
}

// Unable reports whether the worker has been cut off from NATS, or unable to claim, commit or ack, for
// a lease. It should then let go of what others could do.
func (s *Scheduler) Unable(now time.Time) bool {
	in, long := &s.intake, func(since time.Time) bool { return !since.IsZero() && now.Sub(since) > s.cfg.Lease }
	return long(s.gate.confirmed) || long(in.since[ClaimsFail]) || long(in.since[CommitsFail]) || long(in.since[AcksFail])
}

// SetBacklog says whether the source has messages that have not been delivered.
func (s *Scheduler) SetBacklog(now time.Time, some bool) {
	if !some {
		s.intake.idleSince = time.Time{}
	} else if s.intake.idleSince.IsZero() {
		s.intake.idleSince = now
	}
}

// Owned says until when this worker owns an ordered consumer.
func (s *Scheduler) Owned(until time.Time) { s.intake.ownedUntil = until }

// OwnedUntil returns what Owned was last told.
func (s *Scheduler) OwnedUntil() time.Time { return s.intake.ownedUntil }

// Room returns how many messages to pull from a feed, or zero to wait. It is no more than can
// be worked on soon, so that none waits in a buffer while its ack deadline runs.
func (s *Scheduler) Room(now time.Time, feed Feed) int {
	switch in := &s.intake; {
	case s.stopping, s.givesUp(), !s.gate.open(now), in.has(ClaimsFail), in.has(CommitsFail), in.has(AcksFail), in.has(Paused):
		return 0
	case !in.ownedUntil.IsZero() && !now.Before(in.ownedUntil):
		return 0
	case feed == Inbox && s.replay.until != 0:
		return 0
	case feed == Inbox:
		return s.load.inboxRoom()
	case in.has(OutboxFull), !in.trickleAt.IsZero():
		return 0
	case in.has(OutboxOverdue):
		return min(s.load.sourceRoom(), trickle)
	}
	return s.load.sourceRoom()
}

// Pulled says that a pull has ended.
func (s *Scheduler) Pulled(now time.Time, feed Feed) {
	if feed == Source && s.intake.has(OutboxOverdue) {
		s.intake.trickleAt = now.Add(trickleEvery)
	}
}

// ErrGap means that a delivery of an ordered consumer never came.
var ErrGap = errors.New("a delivery of the ordered consumer went astray")

// Delivered queues each message in the lane of its key. After ErrGap the scheduler has stopped
// taking messages, and the durable consumer must be rewound.
func (s *Scheduler) Delivered(now time.Time, deliveries []*Delivery) error {
	for _, d := range deliveries {
		in := &s.intake
		if !s.cfg.Policy.follows(d, in.deliveries[d.Feed]) {
			return ErrGap
		}
		if d.Feed == Source {
			in.number, in.idleSince = d.Number, time.Time{}
		} else if s.cfg.Policy.holdsAllUnacked(Inbox) && in.inbox[d.Sequence].IsZero() {
			in.inbox[d.Sequence] = now
		}
		in.deliveries[d.Feed], in.newest[d.Feed] = in.deliveries[d.Feed]+1, max(in.newest[d.Feed], d.Sequence)
		if s.isCumulative(d) {
			s.cumulative.of(d.Sequence)
		}
		switch {
		case s.lanes.holds(d): // a copy, and the one ack settles both
		case d.Skip != "":
			s.ack(d, d.Skip, nil, nil)
		case d.Retry > 0:
			s.nak(now, d, d.Retry)
		case s.replay.until != 0 && d.Sequence > s.replay.until:
			s.admit(now, d, &s.replay.newer)
		default:
			s.hold(now, d)
		}
	}
	if s.load.full() && s.lanes.spillAt.IsZero() {
		s.lanes.spillAt = now.Add(spillAfter / 4)
	}
	return nil
}

func (s *Scheduler) hold(now time.Time, d *Delivery) {
	ln, fresh := s.lanes.of(d)
	if ln.rest == blocked && d.mustNotWait() || ln.spill != nil && s.spills(now, ln, d) {
		return
	}
	s.admit(now, d, ln)
	if ln.rest == retrying && d.Urgent { // which may be what the failing message needs
		s.lanes.rouse(ln)
	}
	if fresh || ln.rest == recalling || (ln.rest == blocked || ln.rest == retrying) && d.Urgent {
		s.wake(ln)
	}
}

func (s *Scheduler) admit(now time.Time, d *Delivery, ln *lane) {
	d.lane, d.arrived, d.touched = ln, now, now
	s.lanes.deliveries[d.place()] = d
	s.load.count(d, +1)
	ln.queue, ln.urgent = append(ln.queue, d), ln.urgent || d.Urgent
}

// replay keeps newer messages, timers and redrives from overtaking those that are handled again
// after a rollback.
type replay struct {
	until uint64 // the last of those, in the source; zero if nothing waits
	newer lane
}

// CaughtUp says that nothing need wait for Config.ReplayUntil any more.
func (s *Scheduler) CaughtUp(now time.Time) {
	for _, d := range s.replay.newer.queue {
		s.letGo(d)
		touched := d.touched
		s.hold(now, d)
		d.touched = touched
	}
	s.replay = replay{}
}

// letGo forgets a delivery that has been answered, so that a redelivery is not taken for a copy.
func (s *Scheduler) letGo(d *Delivery) {
	if d.lane != nil {
		delete(s.lanes.deliveries, d.place())
		s.load.count(d, -1)
		d.lane = nil
	}
}

// mustNotWait is true of a delivery that is let go when its key is blocked, to come
// again after a lease: the inbox must keep room for the message that unblocks the key.
func (d *Delivery) mustNotWait() bool { return d.Feed == Inbox && !d.Urgent }

// place tells a redelivery from another message. It is one word, which a map hashes quickly.
func (d *Delivery) place() uint64 { return d.Sequence<<1 | uint64(d.Feed) }
