package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/partition"
)

// While a consumer is partitioned, nobody reads its own durable consumer, which is then an anchor: it
// holds the settings and the pause, and follows the slowest partition, so that an interest stream keeps
// what is still wanted. Each turn of a worker at some partitions has a durable consumer of its own, a
// share, which is never rewound and never given another filter.

// The metadata of an anchor, and of a share.
const (
	anchorKey     = "onceflow.anchor"
	partitionsKey = "onceflow.partitions"
	eraKey        = "onceflow.era"
	startKey      = "onceflow.start"
)

// IsAnchor reports whether a durable consumer, which may be nil, stands for shares.
func IsAnchor(info *jetstream.ConsumerInfo) bool {
	return info != nil && info.Config.Metadata[anchorKey] != ""
}

// SetAnchor makes the feed an anchor, or ends that.
func (f *Feed) SetAnchor(ctx context.Context, on bool) error {
	cfg := f.Latest().Config
	cfg.Metadata = maps.Collect(maps.All(cfg.Metadata))
	if delete(cfg.Metadata, anchorKey); on {
		cfg.Metadata[anchorKey] = "true"
	}
	if on != IsAnchor(f.Latest()) {
		if _, err := f.broker.UpdateConsumer(ctx, f.Stream, cfg); err != nil {
			return fmt.Errorf("update durable consumer %s: %w", f.Name, err)
		}
	}
	_, err := f.Look(ctx, nil)
	return err
}

// Movable reports whether a durable consumer's start lets it follow shares.
func Movable(info *jetstream.ConsumerInfo) bool {
	policy := info.Config.DeliverPolicy
	return policy == jetstream.DeliverAllPolicy || policy == jetstream.DeliverByStartSequencePolicy || policy == jetstream.DeliverByStartTimePolicy
}

// MakeMovable has the next Plan put a durable consumer that is Movable in the place of one that is not.
func (t *Track) MakeMovable() { t.rewind(t.floor() + 1) }

// Follow moves an anchor to the floor of its line.
func (f *Feed) Follow(ctx context.Context, l *Line) error {
	if info := f.Latest(); info.NumAckPending == 0 && (floor(info) == l.floor() || floor(info) < l.floor() && info.NumPending == 0) {
		return nil
	}
	err := f.broker.ResetConsumer(ctx, f.Stream, f.Name, l.floor()+1)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) { // as it is below the anchor's start
		return fmt.Errorf("move durable consumer %s: %w", f.Name, err)
	}
	return nil
}

// Share is the durable consumer of a turn at some partitions.
type Share struct {
	*jetstream.ConsumerInfo
	Set partition.Set
	era int64
}

// ShareName names the share with a serial.
func ShareName(anchor string, serial uint64) string {
	return anchor + "_" + strconv.FormatUint(serial, 36)
}

// AsShare reports false for a durable consumer that is no share.
func AsShare(info *jetstream.ConsumerInfo) (s Share, ok bool) {
	s.ConsumerInfo = info
	s.era, _ = strconv.ParseInt(info.Config.Metadata[eraKey], 10, 64)
	return s, s.Set.UnmarshalText([]byte(info.Config.Metadata[partitionsKey])) == nil
}

// Shares returns an anchor's shares, oldest first. Those that have ended are among them.
func Shares(ctx context.Context, b broker.Broker, anchor *jetstream.ConsumerInfo) (shares []Share, err error) {
	names, err := b.ConsumerNames(ctx, anchor.Stream)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, anchor.Name+"_") {
			continue
		}
		info, err := b.Consumer(ctx, anchor.Stream, name)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		if s, ok := AsShare(info); ok && name[:strings.LastIndexByte(name, '_')] == anchor.Name {
			shares = append(shares, s)
		}
	}
	slices.SortFunc(shares, func(a, b Share) int { return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.Name, b.Name)) })
	return shares, nil
}

// Believed reports whether a share's acks still say what is settled in a line. They do not if
// somebody has edited it, or made it again with another start.
func (s Share) Believed(anchor *jetstream.ConsumerInfo, l *Line) bool {
	filter := Filter(anchor.Config)
	if s.Set.Layout.Check(filter) != nil { // somebody has edited the anchor
		return false
	}
	spec := Spec{Subjects: s.Set.Narrow(filter)}
	start, _ := strconv.ParseUint(s.Config.Metadata[startKey], 10, 64)
	began := Movable(s.ConsumerInfo) && s.Config.OptStartTime == nil && s.Config.OptStartSeq == start
	return s.era >= l.Era && began && len(spec.faults(s.Config)) == 0
}

// OpenShare creates an anchor's share, which begins where the slowest of its partitions is.
func (f *Feed) OpenShare(ctx context.Context, serial uint64, set partition.Set, l *Line) (*Feed, error) {
	spec := f.Spec
	spec.Name, spec.Subjects = ShareName(f.Name, serial), set.Narrow(f.Filter())
	f.mu.Lock()
	cfg, stream := f.durable.Config, f.stream
	f.mu.Unlock()
	cfg.Name, cfg.Durable, cfg.PauseUntil = spec.Name, spec.Name, nil
	cfg.AckWait, cfg.BackOff, cfg.InactiveThreshold = spec.AckWait, nil, 0
	startAt(&cfg, l.floorOf(set)+1)
	cfg.Metadata = map[string]string{
		ownerKey: spec.Owner, partitionsKey: set.String(), eraKey: strconv.FormatInt(l.Era, 10), startKey: strconv.FormatUint(cfg.OptStartSeq, 10),
	}
	setFilter(&cfg, spec.Subjects)

	info, err := spec.Find(ctx, f.broker) // an earlier try may have made it
	if info == nil && err == nil {
		info, err = f.broker.CreateConsumer(ctx, f.Stream, cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("set up durable consumer %s on stream %s: %w", spec.Name, spec.Stream, err)
	}
	if share, ok := AsShare(info); !ok || !share.Believed(f.Latest(), l) {
		return nil, f.changed("has changed while a share was made")
	}
	return &Feed{Spec: spec, Opened: info, broker: f.broker, stream: stream, durable: info, tip: tip(stream)}, nil
}

// maxEnded is how many shares that have ended are kept for their successors to catch up with.
const maxEnded = 16

// Spent returns the ended shares that are of no more use. One is kept until its successors have read as far, since
// it says which messages were acked if the store goes back in time.
func Spent(shares []Share, anchor *jetstream.ConsumerInfo, l *Line, live func(Share) bool) (spent []Share, kept int) {
	for _, s := range slices.Backward(shares) {
		if live(s) {
			continue
		}
		var caughtUp []partition.Set
		if !IsAnchor(anchor) && Delivered(anchor, s.Delivered.Stream) {
			caughtUp = append(caughtUp, s.Set)
		}
		for _, next := range shares {
			if live(next) && Delivered(next.ConsumerInfo, s.Delivered.Stream) {
				caughtUp = append(caughtUp, next.Set)
			}
		}
		if kept == maxEnded || !s.Believed(anchor, l) || s.Set.CoveredBy(caughtUp) {
			spent = append(spent, s)
		} else {
			kept++
		}
	}
	return spent, kept
}

// Overall returns what a single durable consumer would show in place of shares, up to the sequence last.
func Overall(shares []Share, last uint64) *jetstream.ConsumerInfo {
	all := new(jetstream.ConsumerInfo)
	all.Delivered.Stream, all.AckFloor.Stream = last, last
	for _, s := range shares {
		all.NumPending, all.NumAckPending = all.NumPending+s.NumPending, all.NumAckPending+s.NumAckPending
		if !Delivered(s.ConsumerInfo, last) {
			all.Delivered.Stream = min(all.Delivered.Stream, s.Delivered.Stream)
		}
		if !Acked(s.ConsumerInfo, last) {
			all.AckFloor.Stream = min(all.AckFloor.Stream, floor(s.ConsumerInfo))
		}
	}
	return all
}
