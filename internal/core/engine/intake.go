package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/format/message"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/untrusted"
)

var errYield = fmt.Errorf("%w: the next message cannot be decoded, and is left to a worker with a higher Config.Version", errRestart)

// markerHeader is on the empty message that a server leaves in place of a subject's last one.
const markerHeader = "Nats-Marker-Reason"

// intake pulls one feed's messages, and finds out what each is.
type intake struct {
	*env
	life          *life
	pipeline      *pipeline
	feed          scheduler.Feed
	from          *durable.Feed
	own           *ownstream.Stream
	progress      *progress
	replay        *message.Replay // or nil
	marks         *rollback.Writer
	world         *world
	heartbeat     *heartbeat
	echo          *echo
	needsEveryKey bool

	filter   []string
	arrivals []arrival
	batch    []*scheduler.Delivery
}

// arrival is a delivery with what its job is to be made of.
type arrival struct {
	*scheduler.Delivery
	meta    handling.Meta
	data    []byte
	foreign bool // it is another partition's

	// Of an inbox message.
	kind    ownmsg.Kind
	letter  *ownmsg.Letter
	verdict *ownmsg.Verdict // on a repair
}

func (in *intake) run() {
	puller, err := in.Broker.NewPuller(in.from.Stream, in.from.Name)
	if err != nil {
		in.life.fail(fmt.Errorf("%w: %w", errRestart, err))
		return
	}
	defer puller.Close()
	in.filter = in.from.Filter()
	room := in.pipeline.newStep(func(s *scheduler.Scheduler, now time.Time) bool { return s.Stopping() || s.Room(now, in.feed) > 0 })
	task := "pull from " + in.from.Name

	for failures := 0; in.life.open.Err() == nil; {
		var n int
		in.pipeline.await(room, func(s *scheduler.Scheduler, now time.Time) { n = s.Room(now, in.feed) })
		if n == 0 {
			return
		}
		switch err := in.pull(puller, n); {
		case errors.Is(err, errYield):
			in.finishEarlier()
			in.life.fail(err)
		case incurable(err):
			in.life.fail(err)
		case err != nil: // one or two are what a change of leader or of limits costs
			if failures++; failures > 2 {
				in.calls.health.report(task, err)
			}
			host.Sleep(in.life.open, in.Host, in.cfg.tick()/2)
		case failures > 0:
			failures = 0
			in.calls.health.report(task, nil)
		}
	}
}

// pull makes one pull. It is short, and never cut off: a stopping worker waits for
// its end, or what was on the wire would wait for a lease, and a frozen worker's pull
// takes messages until it expires.
func (in *intake) pull(puller broker.Puller, n int) error {
	if err := in.Broker.Connected(); err != nil {
		return err
	}
	var refused error // after which the rest of the pull is left to come again
	err := puller.Pull(&in.from.Latest().Config, n, in.cfg.tick(), func(d broker.Delivery, more bool) {
		if refused == nil {
			refused = in.receive(&d)
		}
		if !more || len(in.arrivals) == 128 {
			refused = cmp.Or(in.flush(), refused)
		}
	})
	refused = cmp.Or(in.flush(), refused)
	in.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { s.Pulled(now, in.feed) })
	return cmp.Or(refused, err)
}

// receive does all that a message needs before it is shown to the user's functions.
func (in *intake) receive(msg *broker.Delivery) error {
	if !slices.ContainsFunc(in.filter, func(filter string) bool { return subject.Matches(filter, msg.Subject) }) {
		return fmt.Errorf("%w: durable consumer %s has been given another filter", durable.ErrChanged, in.from.Name)
	}
	if len(msg.Data) == 0 && msg.Header.Get(nats.MsgSize) != "" { // the durable consumer may have been given headers_only
		whole, err := in.Broker.Get(in.life.open, in.from.Stream, msg.Sequence)
		if whole == nil {
			return fmt.Errorf("%w: a message came without its content: %w", errRestart, cmp.Or[error](err, jetstream.ErrMsgNotFound))
		}
		msg.Header, msg.Data = whole.Header, whole.Data
	}

	a := arrival{
		Delivery: spareDeliveries.take(),
		meta:     handling.Meta{Consumer: in.cfg.Name, Subject: msg.Subject, Header: msg.Header, Stream: in.from.Stream, Sequence: msg.Sequence, Stored: msg.Stored},
		data:     msg.Data,
	}
	a.Feed, a.Sequence, a.Number, a.Reply, a.Again, a.Size = in.feed, msg.Sequence, msg.Number, msg.Reply, msg.Again, len(msg.Data)
	for name, values := range msg.Header {
		for _, value := range values {
			a.Size += len(name) + len(value)
		}
	}
	settled := in.progress.settled(in.feed, durable.Position{Sequence: msg.Sequence, Stored: msg.Stored})
	switch {
	case len(msg.Data) == 0 && msg.Header.Get(markerHeader) != "", settled && in.feed == scheduler.Inbox:
		a.Skip = handling.Skipped
	case settled:
		a.Skip = handling.Duplicate
	case in.feed == scheduler.Inbox:
		in.openInbox(&a)
	}
	in.arrivals = append(in.arrivals, a)
	return nil
}

func (in *intake) openInbox(a *arrival) {
	kind, letter, err := ownmsg.ParseInbox(a.meta.Subject, a.data)
	if err != nil { // perhaps a later release can read it
		in.cfg.Logger.Error("a message in the inbox cannot be read, and stays there", "sequence", a.Sequence, "error", err)
		a.Retry = time.Minute
		return
	}
	if letter, err = in.own.Fill(in.life.open, letter); kind == ownmsg.Repair {
		a.verdict, err = in.own.Verdict(in.life.open, letter.MessageID)
	}
	switch {
	case errors.Is(err, ownstream.ErrPartsGone): // a copy of a redrive that has been trimmed
		a.Skip = handling.Skipped
	case err != nil:
		a.Retry = in.cfg.tick()
	default:
		a.kind, a.letter, a.Size = kind, &letter, a.Size+len(letter.Data)
	}
}

// identify makes the job, which calls the user's codec, key and id functions.
func (a *arrival) identify(rules *handling.Rules) {
	switch {
	case a.Skip != "" || a.Retry > 0:
		a.Meta = a.meta
	case a.letter != nil:
		rules.IdentifyInbox(&a.Job, a.meta, a.kind, a.letter)
		if a.verdict != nil {
			a.Judged(a.verdict)
		}
	default:
		rules.Identify(&a.Job, a.meta, a.data)
	}
}

// flush identifies the messages that have come, and gives them to the scheduler.
func (in *intake) flush() (refused error) {
	if len(in.arrivals) == 0 {
		return nil
	}
	last := &in.arrivals[len(in.arrivals)-1]
	in.from.Saw(durable.Position{Sequence: last.Sequence, Stored: last.meta.Stored})
	in.echo.delivered(last.Reply)
	if refused = in.checkFirst(); refused != nil {
		in.arrivals = nil
		return refused
	}
	untrusted.Each(len(in.arrivals),
		func(i int) { in.arrivals[i].identify(&in.cfg.Rules) },
		func(i int, err error) { in.arrivals[i].identify(in.cfg.Unreadable(err)) })
	for i := range in.arrivals {
		in.place(&in.arrivals[i])
	}
	if refused = in.checkSkips(); refused != nil {
		in.arrivals = nil
		return refused
	}

	for i := 0; i < len(in.arrivals) && refused == nil; i++ {
		a := &in.arrivals[i]
		if in.replay != nil {
			a.MayReplay(in.replay, a.meta.Position())
		}
		if refused = in.checkUnread(a.Delivery); refused == nil {
			in.batch = append(in.batch, a.Delivery)
		}
	}
	probe.At(probe.Pulled)
	in.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { refused = cmp.Or(s.Delivered(now, in.batch), refused) })
	clear(in.arrivals)
	clear(in.batch)
	in.arrivals, in.batch = in.arrivals[:0], in.batch[:0]
	return refused
}

// place skips a message that is another partition's, or that its partition has settled.
func (in *intake) place(a *arrival) {
	if a.Skip != "" || a.Retry > 0 {
		return
	}
	var l partition.Layout
	if share := in.progress.share; share != nil {
		set := share.of(in.feed)
		l, a.foreign = set.Layout, !set.Takes(a.meta.Subject, a.Group)
	}
	switch {
	case a.foreign, in.progress.settledInPart(in.feed, a):
		a.Skip = handling.Skipped
	case l.Token > 0 && a.Group != "" && l.InSubject(a.meta.Subject) != l.OfKey(a.Group):
		in.cfg.Misplace(&a.Job, l.InSubject(a.meta.Subject), l.OfKey(a.Group))
	}
}

// checkFirst fails if a first delivery is that of another durable consumer than the session's. Any
// later one would show that by its number. A stopping worker still tries once, or the deliveries
// would wait for a lease.
func (in *intake) checkFirst() error {
	if in.arrivals[0].Number != 1 {
		return nil
	}
	err := in.calls.retry(in.life.work, in.life.open, "look at "+in.from.Name, func(ctx context.Context) error {
		_, err := in.from.Look(ctx, nil)
		return err
	})
	if err != nil && !incurable(err) {
		return fmt.Errorf("%w: %w", errRestart, err)
	}
	return err
}

// checkSkips fails if a replay has been prepared since the session began. A message would then be
// acked, with no call to the store, by a settled range that is no longer true.
func (in *intake) checkSkips() error {
	if !slices.ContainsFunc(in.arrivals, func(a arrival) bool { return a.Skip != "" && !a.foreign }) {
		return nil
	}
	if err := in.calls.retry(in.life.work, in.life.open, "count", in.marks.Beat); err != nil {
		return fmt.Errorf("%w: %w", errRestart, err)
	}
	return nil
}

// checkUnread fails if a message whose key is unknown must be left to newer code.
func (in *intake) checkUnread(d *scheduler.Delivery) error {
	if !d.Unread() || d.Final || d.Skip != "" || d.Feed != scheduler.Source || !in.needsEveryKey {
		return nil
	}
	var newer handling.NewerCode
	err := in.calls.retry(in.life.open, in.life.open, "look for newer code", func(ctx context.Context) (err error) {
		newer, err = in.world.NewerCode(ctx)
		return err
	})
	if err != nil || newer == handling.NewerCodeRuns {
		return cmp.Or(err, errYield)
	}
	d.Final = true
	return nil
}

// finishEarlier gives the messages before one that is left to newer code a lease to finish.
func (in *intake) finishEarlier() {
	in.heartbeat.awaitNewerCode()
	end := in.Host.Now().Add(in.cfg.Lease)
	for busy := true; busy && host.Sleep(in.life.open, in.Host, 10*time.Millisecond); {
		in.pipeline.do(func(s *scheduler.Scheduler, now time.Time) { busy = s.Busy() && now.Before(end) })
	}
}
