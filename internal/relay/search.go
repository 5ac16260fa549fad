package relay

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// searchSlack is how much earlier than needed a search begins, since the servers of a
// NATS cluster do not share one clock.
const searchSlack = 2 * time.Second

// search reads the stream from before the entries can have been published to its
// end, and marks those that it finds as sent. It returns a time at which the
// others were still absent.
func (t *target) search(ctx context.Context, entries []*entry) (time.Time, error) {
	wanted, since := map[string]*entry{}, time.Now()
	for _, e := range entries {
		wanted[e.MsgID(e.parcel.id.Nonce)] = e
		if e.parcel.since.Before(since) {
			since = e.parcel.since
		}
	}
	see := func(header nats.Header) (more bool) {
		if id := header.Get(nats.MsgIdHdr); wanted[id] != nil {
			wanted[id].sent = true
			delete(wanted, id)
		}
		return len(wanted) > 0
	}
	from := t.info.TimeStamp.Add(since.Sub(t.read) - searchSlack) // by the server's clock

	if t.info.Config.Retention == jetstream.WorkQueuePolicy { // which allows no second consumer
		return t.walk(ctx, from, see)
	}
	return t.scan(ctx, from, see)
}

// scan reads headers through a temporary consumer. It has no filter, since the server
// may have stored an entry under a mapped subject.
func (t *target) scan(ctx context.Context, from time.Time, see func(nats.Header) bool) (time.Time, error) {
	absent := time.Now()
	c, err := t.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Description:   "onceflow: looking for messages that may have been published already",
		DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &from,
		AckPolicy: jetstream.AckNonePolicy, HeadersOnly: true, MemoryStorage: true, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return absent, err
	}
	defer t.stream.DeleteConsumer(ctx, c.CachedInfo().Name) //nolint:errcheck // it expires by itself

	for info, read := c.CachedInfo(), uint64(0); info.NumPending > 0 || info.Delivered.Consumer > read; {
		if info.Delivered.Consumer > read {
			return absent, errors.New("some of its messages were lost on the way")
		}
		batch, err := c.Fetch(int(min(info.NumPending, 4096)), jetstream.FetchMaxWait(time.Second))
		if err != nil {
			return absent, err
		}
		more := true
		for msg := range batch.Messages() {
			read, more = read+1, see(msg.Headers())
		}
		if absent = time.Now(); !more || batch.Error() != nil {
			return absent, batch.Error()
		}
		if info, err = c.Info(ctx); err != nil {
			return absent, err
		}
		// A busy stream has no end, but a copy sent during so short a time is still
		// inside the duplicate window.
		if last := info.Delivered.Stream; last >= t.info.State.LastSeq && info.Delivered.Consumer == read {
			if age, err := t.ageOf(ctx, last, info.TimeStamp); err == nil && age < t.window()/8 {
				return absent.Add(-age), nil
			}
		}
	}
	return absent, nil
}

// ageOf returns how long before now, by the server's clock, a message was stored.
func (t *target) ageOf(ctx context.Context, seq uint64, now time.Time) (time.Duration, error) {
	msg, err := t.stream.GetMsg(ctx, seq)
	if err != nil {
		return 0, err
	}
	return max(now.Sub(msg.Time), 0), nil
}

// walk reads messages one request at a time.
func (t *target) walk(ctx context.Context, from time.Time, see func(nats.Header) bool) (time.Time, error) {
	next := func(seq uint64) (*jetstream.RawStreamMsg, error) {
		msg, err := t.stream.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(">"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, nil
		}
		return msg, err
	}
	seq := max(t.info.State.FirstSeq, 1)
	for end := t.info.State.LastSeq + 1; seq < end; { // bisect for the first message stored since from
		middle := seq + (end-seq)/2
		switch msg, err := next(middle); {
		case err != nil:
			return time.Time{}, err
		case msg != nil && msg.Time.Before(from):
			seq = msg.Sequence + 1
		default:
			end = middle
		}
	}
	for {
		absent := time.Now()
		msg, err := next(seq)
		if msg == nil || !see(msg.Header) {
			return absent, err
		}
		seq = msg.Sequence + 1
	}
}
