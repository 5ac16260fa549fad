package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// lookUp readies entries that may have been published before. It marks those that
// it finds in their stream as sent, and says until when the others may be.
func (r *Relay) lookUp(ctx context.Context, parcels []*parcel) {
	began := time.Now()
	var (
		streams  = streamFinder{js: r.JetStream, missing: map[string]bool{}}
		searches = map[*target][]*entry{}
		unsure   = map[*parcel]bool{} // some entry may be in its stream after all
	)
	for _, e := range unsent(parcels) {
		t, err := streams.find(ctx, e.Subject)
		e.until, e.err = time.Time{}, err
		switch {
		case err != nil:
			unsure[e.parcel] = true
		case t == nil: // let the server say so, or map the subject to some stream
			e.until = began.Add(r.Lease)
		case time.Since(e.parcel.since) < t.window()/2: // the stream would still drop a copy
			e.until, unsure[e.parcel] = e.parcel.since.Add(t.window()*3/4), true
		default:
			searches[t] = append(searches[t], e)
		}
	}
	for t, entries := range searches {
		searched, err := t.search(ctx, entries)
		for _, e := range entries {
			if err != nil {
				e.err, unsure[e.parcel] = fmt.Errorf("look for it in stream %s: %w", t.info.Config.Name, err), true
			} else {
				e.until = searched.Add(cmp.Or(t.window()/2, withoutWindow))
			}
		}
	}
	for _, p := range parcels {
		if !unsure[p] { // the next search can begin here
			p.storeSince, p.since = p.storeSince.Add(began.Sub(p.since)), began
		}
	}
}

// withoutWindow is for how long a search is trusted on a stream that drops no
// duplicates, as is the default for one with sources.
const withoutWindow = time.Second

// target is a stream that entries are published to.
type target struct {
	stream jetstream.Stream
	info   *jetstream.StreamInfo
	read   time.Time // just after the server made info, by the local clock
}

func (t *target) window() time.Duration { return t.info.Config.Duplicates }

// streamFinder finds subjects' streams, asking the server as little as it can.
type streamFinder struct {
	js      jetstream.JetStream
	known   []*target
	missing map[string]bool
	err     error
}

// find returns nil if no stream takes the subject.
func (f *streamFinder) find(ctx context.Context, subject string) (*target, error) {
	for _, t := range f.known {
		if slices.ContainsFunc(t.info.Config.Subjects, func(filter string) bool { return matches(filter, subject) }) {
			return t, nil
		}
	}
	if f.missing[subject] {
		return nil, nil
	}
	if f.err == nil && !f.js.Conn().IsConnected() {
		f.err = errDisconnected
	}
	if f.err != nil { // one timeout is enough
		return nil, f.err
	}
	name, err := f.js.StreamNameBySubject(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		f.missing[subject] = true
		return nil, nil
	}
	var stream jetstream.Stream
	if err == nil {
		stream, err = f.js.Stream(ctx, name)
	}
	if err != nil {
		f.err = fmt.Errorf("find the subject's stream: %w", err)
		return nil, f.err
	}
	t := &target{stream: stream, info: stream.CachedInfo(), read: time.Now()}
	f.known = append(f.known, t)
	return t, nil
}

// matches reports whether a filter takes a subject.
func matches(filter, subject string) bool {
	for {
		want, filterRest, moreFilter := strings.Cut(filter, ".")
		have, subjectRest, moreSubject := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case want != "*" && want != have, moreFilter != moreSubject:
			return false
		case !moreFilter:
			return true
		}
		filter, subject = filterRest, subjectRest
	}
}
