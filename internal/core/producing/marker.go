package producing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/store"
)

// markPause is the least time between two marks.
const markPause = 100 * time.Millisecond

// counterID is shared by all relays, since each goes on from the mark of the last.
var counterID = store.CounterID{Writer: 1}

// mark is the one message of a producer's stream.
type mark struct {
	Counts   [store.Shards]uint64 `json:"counts"`
	WentBack time.Time            `json:"went_back,omitzero"`
}

// marker notices a store that has gone back in time. After messages have been published it raises a
// count in the store, and keeps that in NATS as a mark. A store that has lost their commits has lost the count too.
//
// The relay does not wait for it, and goes on after a loss: what is left in the store is as true as its rows are.
type marker struct {
	*Producer
	wake    host.Signal
	raise   atomic.Bool // something has been published since the count was last raised
	counter store.Counter
	stored  mark // as far as is known
}

// StreamPrefix begins the name of the stream that has a producer's mark.
const StreamPrefix = "ONCEFLOW-PRODUCER_"

func (m *marker) stream() string  { return StreamPrefix + m.Name }
func (m *marker) subject() string { return NoticeSubject(m.Name) + ".mark" }

// published is called after messages have been.
func (m *marker) published() {
	m.raise.Store(true)
	m.wake.Notify()
}

func (m *marker) run(ctx context.Context) {
	for ctx.Err() == nil {
		m.note(ctx, marking, m.step(ctx))
		if host.Sleep(ctx, m.Host, markPause) {
			m.Host.Wait(ctx, m.wake, m.Lease/4)
		}
	}
}

// step has the store check the count, and raise it if it is time.
func (m *marker) step(ctx context.Context) error {
	ctx, cancel := m.Host.Timeout(ctx, callTimeout)
	defer cancel()
	if m.counter.Next == 0 {
		if err := m.load(ctx); err != nil {
			return err
		}
	}
	if m.raise.Swap(false) {
		m.counter.Next++
	}
	scope := store.Scope{Name: m.scope}
	err := m.Store.Count(ctx, scope, &m.counter)
	if errors.Is(err, store.ErrWentBack) {
		err = m.wentBackNow(ctx)
	}
	if err != nil {
		return fmt.Errorf("count in the store: %w", err)
	}
	next := mark{Counts: m.counter.Seen, WentBack: m.lastWentBack(time.Time{})}
	if next == m.stored {
		return nil
	}
	data, _ := json.Marshal(next)
	if err := m.Broker.Publish(ctx, &nats.Msg{Subject: m.subject(), Data: data}); err != nil {
		return errors.Join(fmt.Errorf("publish to %s: %w", m.subject(), err), m.create(ctx)) // it may have been deleted
	}
	m.stored = next
	return nil
}

// wentBackNow records a loss, and has the next count begin afresh.
func (m *marker) wentBackNow(ctx context.Context) error {
	_, now, err := m.Store.Counts(ctx, m.scope)
	if err != nil {
		return err
	}
	m.Logger.Error("the store has gone back in time: messages may have been published whose rows or results it no longer has, " +
		"and unpublished ones may be lost; the producer goes on")
	m.lastWentBack(now)
	m.counter.Seen = [store.Shards]uint64{}
	return m.Store.Count(ctx, store.Scope{Name: m.scope}, &m.counter)
}

// load goes on from the last mark. The relay before may have published more than it has marked.
func (m *marker) load(ctx context.Context) error {
	msg, err := m.Broker.Last(ctx, m.stream(), m.subject())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = m.create(ctx)
	}
	if err != nil {
		return err
	}
	if msg != nil && json.Unmarshal(msg.Data, &m.stored) != nil {
		return fmt.Errorf("the message in stream %s is no mark: purge the stream", m.stream())
	}
	counts, _, err := m.Store.Counts(ctx, m.scope)
	if err != nil {
		return fmt.Errorf("read the store's counts: %w", err)
	}
	var highest uint64
	for _, c := range counts {
		highest = max(highest, c.Value)
	}
	for _, value := range m.stored.Counts {
		highest = max(highest, value)
	}
	m.lastWentBack(m.stored.WentBack)
	m.counter = store.Counter{ID: counterID, Next: highest + 1, Seen: m.stored.Counts}
	return nil
}

func (m *marker) create(ctx context.Context) error {
	return ownstream.Create(ctx, m.Broker, jetstream.StreamConfig{}, jetstream.StreamConfig{
		Name: m.stream(), Description: "Shows when the store of producer " + m.Name + " goes back in time",
		Subjects: []string{m.subject()}, MaxMsgsPerSubject: 1, MaxBytes: 64 << 10,
	})
}

// lastWentBack returns when the store was last found to have gone back, which is at the given time at the earliest.
func (p *Producer) lastWentBack(at time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wentBack = latest(p.wentBack, at.UTC())
	return p.wentBack
}
