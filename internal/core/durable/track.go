package durable

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
)

// Track is what the store remembers of a durable consumer, so that its work can go on
// whatever happens to it or to its stream. It is stored as JSON.
type Track struct {
	Line
	// Earlier is the lines of streams that have been deleted, the latest first. One of them
	// may yet be restored.
	Earlier []Line `json:"earlier,omitempty"`
	// Rewind is a sequence that the durable consumer must go back to, or zero. Until it has,
	// nothing that it says is believed.
	Rewind uint64 `json:"rewind,omitempty"`
	Lost   Lost   `json:"lost,omitzero"`
	// Partitioned says that the durable consumer is or has lately been an anchor, and so may have shares.
	Partitioned bool `json:"partitioned,omitempty"`
}

// maxEarlier is how many deleted streams a Track remembers.
const maxEarlier = 4

// Line is the settled messages of one stream, or of its copies.
type Line struct {
	Stream time.Time `json:"stream_created"`
	Ranges []Range   `json:"ranges"`

	// The rest is as of the last observation, which was made at Through by the server's clock.
	Through time.Time `json:"through"`
	// Durable is when the durable consumer was created, and First the sequence at which it began.
	Durable time.Time `json:"durable_created"`
	First   uint64    `json:"first"`
	Last    *Reading  `json:"last,omitempty"` // nil in format 1

	// Parts and Shares are left by partitions: what is settled beyond the floor, and the last reading of
	// each share. No share that was made before the Era is believed.
	Parts  []Part              `json:"parts,omitempty"`
	Shares map[string]*Reading `json:"shares,omitempty"`
	Era    int64               `json:"era,omitempty"`
}

// Reading is how a durable consumer and its stream stood at one moment.
type Reading struct {
	Head Position `json:"head,omitzero"` // the stream's first message
	Tip  Position `json:"tip,omitzero"`  // and its last
	// Floor is the sequence up to which nothing more is wanted.
	Floor uint64 `json:"floor"`

	// The rest is for noticing messages that the stream removes too soon.
	Reached    uint64 `json:"reached"`         // up to here, nothing is left to deliver for the first time
	Deliveries uint64 `json:"deliveries"`      // so far, counting redeliveries
	Pending    uint64 `json:"pending"`         // messages not yet delivered
	Unacked    uint64 `json:"unacked"`         // messages delivered and not acked
	Removed    uint64 `json:"removed"`         // messages that the stream has had and no longer has
	Stuck      bool   `json:"stuck,omitempty"` // the reading before had unacked messages, and the same floor
	// Stale says that later readings were lost with the store, so nothing can be counted from this one.
	Stale bool `json:"stale,omitempty"`
}

// gone returns the sequence up to which the stream had removed everything.
func (r *Reading) gone() uint64 {
	if r.Head.Sequence == 0 {
		return r.Tip.Sequence
	}
	return r.Head.Sequence - 1
}

// View is a durable consumer between two looks at its stream.
type View struct {
	Before  *jetstream.StreamInfo
	Durable *jetstream.ConsumerInfo
	Stream  *jetstream.StreamInfo
	// Uncounted says that the server had not counted the durable consumer's backlog.
	Uncounted bool
}

// known reports whether the line has been observed.
func (l *Line) known() bool { return !l.Durable.IsZero() }

// floor returns the sequence after which the work goes on.
func (l *Line) floor() uint64 {
	if l.Last != nil {
		return l.Last.Floor
	}
	for _, r := range l.Ranges {
		if r.First <= l.First && l.First <= r.Last {
			return r.Last
		}
	}
	return max(l.First, 1) - 1
}

// Floor returns the messages that were all acked at the last observation.
func (l *Line) Floor() ownmsg.Floor {
	if l.Last == nil {
		return ownmsg.Floor{Sequence: l.floor(), Stored: l.Through}
	}
	return ownmsg.Floor{Sequence: l.floor(), Stored: l.Last.Tip.Stored}
}

// Replay has a stream's messages from a sequence on delivered again, and no longer settled.
func (t *Track) Replay(stream *jetstream.StreamInfo, from uint64) {
	if !t.Stream.Equal(stream.Created) {
		t.Line = Line{Stream: stream.Created}
	}
	t.Ranges = slices.DeleteFunc(t.Ranges, func(r Range) bool { return r.First >= from })
	if n := len(t.Ranges); n > 0 {
		t.Ranges[n-1].Last = min(t.Ranges[n-1].Last, from-1)
	}
	if t.Last != nil {
		t.Last.Floor = min(t.Last.Floor, from-1)
	}
	t.Parts = nil
	t.rewind(from)
}

// WentBack notes that the track is an earlier one than workers have had. Its reading still says
// where the work goes on, which the ranges cannot if the stream has lost messages.
func (t *Track) WentBack() {
	if t.Last != nil {
		t.Last.Stale = true
	}
	for _, r := range t.Shares {
		r.Stale = true
	}
}

// tip returns a position that the stream has reached.
func (l *Line) tip() Position {
	switch {
	case l.Last != nil:
		return l.Last.Tip
	case len(l.Ranges) > 0:
		return Position{l.Ranges[len(l.Ranges)-1].Last, l.Through}
	}
	return Position{}
}

// Believes reports whether a durable consumer's acks can be taken at their word, as far as the
// track can tell.
func (t *Track) Believes(ctx context.Context, r broker.Reader, info *jetstream.ConsumerInfo) (bool, error) {
	if !t.known() || t.Rewind != 0 || !info.Created.Equal(t.Durable) {
		return !t.known() && t.Rewind == 0 && len(t.Earlier) == 0, nil
	}
	stream, err := r.Stream(ctx, info.Stream)
	if err != nil {
		return false, err
	}
	lost, err := lostTail(ctx, r, stream, t.tip())
	return !lost && err == nil, err
}

// Sighting is what a worker knows beyond a View.
type Sighting struct {
	// First says that no worker may have been watching since the last observation.
	First bool
	// Above is ranges above the ack floor, in rising order, that are known to be acked.
	Above []Range
	// Postponed is the sequences that the worker has put off, and that are not due again yet.
	Postponed []uint64
	// FirstUnacked returns the first message that awaits the worker's cumulative ack, or zero. It may be nil.
	FirstUnacked func() uint64
}

// Overacked reports whether somebody else's cumulative ack has settled messages that the worker has
// yet to ack, and then demands a rewind. It is called after the view was taken.
func (t *Track) Overacked(v View, s Sighting) bool {
	if s.FirstUnacked == nil {
		return false
	}
	first := s.FirstUnacked()
	if first == 0 || max(first, v.Stream.State.FirstSeq) > floor(v.Durable) {
		return false
	}
	t.rewind(first)
	return true
}

// Observe adds a view that Feed.Look has checked against the track. It returns how many more
// messages have been lost.
func (t *Track) Observe(v View, s Sighting) (lost uint64) {
	info := v.Durable
	if t.Partitioned = t.Partitioned || IsAnchor(info); !IsAnchor(info) {
		t.Shares = nil
	}
	if IsAnchor(info) && t.known() { // a reset may reach it at any time, so it says nothing
		t.advance(v.Stream, t.floor())
		t.Durable, t.Through = info.Created, info.TimeStamp
		return 0
	}
	if !info.Created.Equal(t.Durable) {
		first := firstSequence(info)
		if t.known() { // Plan has seen to it that nothing after the floor is left out
			first = min(first, t.floor()+1)
		}
		t.First = first
	}
	now, lost := t.read(v, s)
	t.Lost.add(lost, info.TimeStamp)
	t.settle(t.acked(now.Floor, s.Above), now.Tip.Stored)
	t.Durable, t.Through, t.Last = info.Created, info.TimeStamp, &now
	t.dropPassedParts()
	return lost
}

// acked returns the ranges up to a floor, and those of some others that lie above it.
func (l *Line) acked(floor uint64, above []Range) []Range {
	acked := slices.DeleteFunc(slices.Clone(above), func(r Range) bool { return r.Last <= floor })
	if floor >= l.First {
		acked = slices.Insert(acked, 0, Range{First: l.First, Last: floor})
	}
	return acked
}

// firstSequence is where a consumer began. If that cannot be known, onceflow's own
// began where it stands now. Another's may have handled anything below its ack floor,
// and none of that has a token, so all of it counts.
func firstSequence(info *jetstream.ConsumerInfo) uint64 {
	switch cfg := &info.Config; {
	case cfg.DeliverPolicy == jetstream.DeliverByStartSequencePolicy:
		return cfg.OptStartSeq
	case cfg.DeliverPolicy == jetstream.DeliverAllPolicy, Foreign(info):
		return 1
	default:
		return info.Delivered.Stream + 1
	}
}

// follow makes the track's line that of a stream which was created anew: an earlier line if
// the stream was restored from a snapshot, and otherwise an empty one.
func (t *Track) follow(ctx context.Context, r broker.Reader, stream *jetstream.StreamInfo) (restored bool, err error) {
	lines := slices.DeleteFunc(append([]Line{t.Line}, t.Earlier...), func(l Line) bool { return !l.known() })
	next := Line{}
	for i, l := range lines {
		if restored, err = l.mayContinueIn(ctx, r, stream); err != nil {
			return false, err
		} else if restored {
			next, lines = l, slices.Delete(lines, i, i+1)
			break
		}
	}
	next.Stream = stream.Created
	t.Line, t.Earlier, t.Rewind = next, lines[:min(len(lines), maxEarlier)], 0
	return restored, nil
}

// mayContinueIn reports whether a stream begins with a message that is old enough to be the
// line's, and nothing shows it to be another's.
func (l *Line) mayContinueIn(ctx context.Context, r broker.Reader, stream *jetstream.StreamInfo) (bool, error) {
	first := head(stream)
	if first.Sequence == 0 || first.Stored.After(l.Through) {
		return false, nil
	}
	if l.Last == nil || l.Last.Head.Sequence == 0 {
		return !first.Stored.Before(l.Stream) || first.Stored.Before(stream.Created), nil
	}
	stored, err := storedAt(ctx, r, stream, l.Last.Head.Sequence)
	return stored.IsZero() || stored.Equal(l.Last.Head.Stored), err
}

// CopiedIn reports whether a stream has the very message with which the line's stream last
// began or ended, and so is that stream or a copy of it.
func (l *Line) CopiedIn(ctx context.Context, r broker.Reader, stream *jetstream.StreamInfo) (bool, error) {
	if l.Last == nil {
		return false, nil
	}
	for _, p := range []Position{l.Last.Head, l.Last.Tip} {
		if stored, err := storedAt(ctx, r, stream, p.Sequence); err != nil || !stored.IsZero() && stored.Equal(p.Stored) {
			return err == nil, err
		}
	}
	return false, nil
}
