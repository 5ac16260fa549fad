package admin

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/outbox"
	"github.com/onceflow/onceflow/internal/format/record"
	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/store"
)

// Outbox is what a consumer or a producer has committed, and has yet to publish. It is safe for
// concurrent use.
type Outbox struct {
	servers
	owner  string // in errors
	docket registry.Docket
	lease  time.Duration
}

// Outbox returns the consumer's outbox.
func (c *Consumer) Outbox() *Outbox {
	return &Outbox{servers: c.servers, owner: "consumer " + c.name, docket: registry.Docket{Store: c.backend, Scope: c.name}, lease: c.binding.Lease}
}

// outboxAdvice names the commands for an outbox, given their arguments.
func outboxAdvice(args string) string {
	return fmt.Sprintf("See `onceflow outbox list %s`. For what can never be delivered, run `onceflow outbox redirect %[1]s` or `onceflow outbox discard %[1]s`.", args)
}

// Emit is a message that is still in an outbox a lease after its commit.
type Emit struct {
	// ID names it in the outbox. It is also its Nats-Msg-Id, unless a producer has given it another.
	ID        string    `json:"id"`
	Key       string    `json:"key"`
	Subject   string    `json:"subject"`
	Committed time.Time `json:"committed"`
	Size      int       `json:"size"` // in bytes, with its headers
	// Problem says why it cannot be delivered while the streams stay as they are. If it is empty, the
	// message waits for something else: a stream that is full, a permission, or an earlier one of its key.
	Problem string `json:"problem"`
	// Discarded and RedirectedTo are what an operator has decided, and no relay has carried out yet.
	Discarded    bool   `json:"discarded"`
	RedirectedTo string `json:"redirected_to"`

	Header nats.Header `json:"header,omitempty"`
	Content

	nonce uint64
	entry int64
}

// Overdue lists the outbox's overdue messages, in no fixed order.
func (o *Outbox) Overdue(ctx context.Context) iter.Seq2[Emit, error] {
	return func(yield func(Emit, error) bool) {
		streams := &outlets{servers: o.servers}
		for e, err := range o.scan(ctx, nil) {
			if err == nil && !e.Discarded {
				e.Problem, err = streams.problem(ctx, cmp.Or(e.RedirectedTo, e.Subject), e.Size)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// scan is Overdue without the problems. It calls each, unless that is nil, for every parcel.
func (o *Outbox) scan(ctx context.Context, each func(nonce uint64)) iter.Seq2[Emit, error] {
	return func(yield func(Emit, error) bool) {
		for after := (store.ParcelID{}); ; {
			parcels, now, err := o.backend.Parcels(ctx, o.docket.Scope, after, scanBatch)
			var emits []Emit
			if err == nil {
				emits, err = o.unpack(ctx, parcels, now)
			}
			if err != nil {
				yield(Emit{}, fmt.Errorf("read the outbox of %s: %w", o.owner, err))
			}
			if err != nil || len(parcels) == 0 || slices.ContainsFunc(emits, func(e Emit) bool { return !yield(e, nil) }) {
				return
			}
			for _, p := range parcels {
				if after = p.ID; each != nil {
					each(p.ID.Nonce)
				}
			}
		}
	}
}

func (o *Outbox) unpack(ctx context.Context, parcels []store.Parcel, now time.Time) (emits []Emit, err error) {
	var nonces []uint64
	for _, p := range parcels {
		if now.Sub(p.Created) < o.lease {
			continue
		}
		entries, err := outbox.Decode(nil, p.Body)
		if err != nil {
			return nil, err
		}
		nonces = append(nonces, p.ID.Nonce)
		for _, e := range entries {
			if e.Subject != record.Names(o.docket.Scope).Subject() { // which is the journal's
				emits = append(emits, Emit{
					ID: strconv.FormatInt(e.ID, 10) + "." + strconv.FormatUint(p.ID.Nonce, 36), Key: userKey(e.Key), Subject: e.Subject,
					Committed: p.Created.UTC(), Size: sizeOf(&e, p.ID.Nonce), Header: e.Header, Content: newContent(e.Data), nonce: p.ID.Nonce, entry: e.ID,
				})
			}
		}
	}
	rulings, _, err := o.docket.Read(ctx, nonces)
	for i := range emits {
		e := &emits[i]
		if on := rulings[e.nonce].On(e.entry); on != nil {
			e.RedirectedTo = on[len(on)-1].To
			e.Discarded = e.RedirectedTo == ""
		}
	}
	return emits, err
}

// userKey hides the keys that onceflow makes up.
func userKey(key string) string {
	if key == handling.WholeStream || handling.IsDelayedKey(key) {
		return ""
	}
	return key
}

// sizeOf returns the size that the server compares with its limits.
func sizeOf(e *outbox.Entry, nonce uint64) int {
	header := nats.Header{}
	maps.Copy(header, e.Header)
	header[nats.MsgIdHdr] = []string{e.MsgID(nonce)}
	return (&nats.Msg{Header: header, Data: e.Data}).Size()
}

// outlets finds the streams that take subjects.
type outlets struct {
	servers
	known   []*jetstream.StreamInfo
	missing string // the last subject that none takes
}

// find returns nil if no stream takes the subject.
func (o *outlets) find(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	for _, info := range o.known {
		if slices.ContainsFunc(info.Config.Subjects, func(filter string) bool { return subject.Matches(filter, name) }) {
			return info, nil
		}
	}
	if name == o.missing {
		return nil, nil
	}
	stream, err := o.broker.StreamOf(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("find the stream of subject %q: %w", name, err)
	}
	info, err := o.stream(ctx, stream)
	if info == nil {
		o.missing = name
	} else {
		o.known = append(o.known, info)
	}
	return info, err
}

// problem says why a message of some size cannot be stored under a subject, or is empty.
func (o *outlets) problem(ctx context.Context, name string, size int) (string, error) {
	switch info, err := o.find(ctx, name); {
	case err != nil:
		return "", err
	case info == nil:
		return "no stream takes the subject", nil
	case info.Config.Sealed:
		return fmt.Sprintf("stream %s is sealed", info.Config.Name), nil
	case info.Config.MaxMsgSize > 0 && size > int(info.Config.MaxMsgSize):
		return fmt.Sprintf("it is too large for stream %s, whose max_msg_size is %d", info.Config.Name, info.Config.MaxMsgSize), nil
	case size > o.broker.Server().MaxPayload:
		return fmt.Sprintf("it is too large for the server, whose max_payload is %d", o.broker.Server().MaxPayload), nil
	}
	return "", nil
}
