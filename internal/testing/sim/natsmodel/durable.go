package natsmodel

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
)

// Durable is a durable pull consumer with explicit or cumulative acks.
type Durable struct {
	stream  *Stream
	config  jetstream.ConsumerConfig
	filters []string
	created time.Time
	start   uint64 // the sequence after which it began

	position
	rewinds        int           // of it or its stream
	backlog        uint64        // messages that it has yet to deliver for the first time
	uncountedUntil time.Duration // until when it says that there are none
	queue          []uint64      // to be delivered again
	pulls          []*pull

	check    *loop.Event // of the ack deadlines
	checkAt  time.Duration
	sendSoon bool
}

// position is what a durable consumer keeps on disk.
type position struct {
	reached    uint64 // the highest sequence that it has delivered
	floor      uint64
	deliveries uint64
	unacked    map[uint64]unacked // by sequence
}

type unacked struct {
	due        time.Duration // for its next delivery
	deliveries int
	queued     bool
}

// Durable returns nil if there is none of that name.
func (s *Stream) Durable(name string) *Durable {
	for _, d := range s.durables {
		if d.config.Durable == name {
			return d
		}
	}
	return nil
}

// Durables returns all, the oldest first. The slice must not be kept.
func (s *Stream) Durables() []*Durable { return s.durables }

// complete checks a configuration against the stream's limits, and gives it the defaults.
func (s *Stream) complete(cfg jetstream.ConsumerConfig) (jetstream.ConsumerConfig, error) {
	limit := s.Config.ConsumerLimits.MaxAckPending
	if limit > 0 && cfg.MaxAckPending > limit {
		return cfg, refusal(http.StatusBadRequest, 10121, fmt.Sprint("consumer max ack pending exceeds system limit of ", limit))
	}
	cfg.Name, cfg.AckWait, cfg.MaxDeliver = cfg.Durable, cmp.Or(cfg.AckWait, 30*time.Second), cmp.Or(cfg.MaxDeliver, -1)
	cfg.MaxAckPending = cmp.Or(cfg.MaxAckPending, limit, 1000)
	return cfg, nil
}

// CreateDurable creates a durable consumer, unless it exists with the same settings. Of these it
// obeys the filters, AckPolicy, AckWait, MaxDeliver, MaxAckPending, HeadersOnly, PauseUntil, and a start at
// the first message, at a sequence or after the last.
func (s *Stream) CreateDurable(cfg jetstream.ConsumerConfig) (*Durable, error) {
	cfg, err := s.complete(cfg)
	if err != nil {
		return nil, err
	}
	if d := s.Durable(cfg.Durable); d != nil {
		if !reflect.DeepEqual(d.config, cfg) {
			return nil, errDurableExists
		}
		return d, nil
	}
	start := max(cfg.OptStartSeq, s.first)
	if cfg.DeliverPolicy == jetstream.DeliverNewPolicy {
		start = s.Last() + 1
	}
	d := &Durable{stream: s, created: s.server.now(), start: start - 1}
	s.durables = append(s.durables, d)
	d.restart(start)
	d.configure(cfg)
	return d, nil
}

// Config returns the settings.
func (d *Durable) Config() jetstream.ConsumerConfig { return d.config }

// Update changes the settings.
func (d *Durable) Update(cfg jetstream.ConsumerConfig) error {
	cfg, err := d.stream.complete(cfg)
	if cfg.DeliverPolicy != d.config.DeliverPolicy || cfg.OptStartSeq != d.config.OptStartSeq {
		err = errUnalterable
	}
	if err == nil {
		d.configure(cfg)
	}
	return err
}

func (d *Durable) configure(cfg jetstream.ConsumerConfig) {
	if d.config, d.filters = cfg, cfg.FilterSubjects; len(d.filters) == 0 {
		d.filters = []string{cmp.Or(cfg.FilterSubject, ">")}
	}
	d.recount()
}

// Delete deletes the durable consumer. Only the pulls that are waiting hear of it.
func (d *Durable) Delete() {
	d.endPulls(broker.ErrDeleted)
	d.unacked = nil
	d.stream.durables = slices.DeleteFunc(d.stream.durables, func(other *Durable) bool { return other == d })
}

func (d *Durable) reset(seq uint64) error {
	switch {
	case seq == 0:
		seq = d.floor + 1
	case d.config.DeliverPolicy == jetstream.DeliverNewPolicy, seq < d.config.OptStartSeq:
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, jetstream.ErrConsumerInvalidReset)
	}
	d.restart(seq)
	d.recount()
	return nil
}

func (d *Durable) restart(seq uint64) {
	d.rewinds++
	d.position, d.queue = position{reached: seq - 1, floor: seq - 1, unacked: map[uint64]unacked{}}, nil
}

// Save returns a function that takes the durable consumer back to where it is now, as the loss of
// its latest writes does. The function does nothing after a reset or a lost tail.
func (d *Durable) Save() (restore func()) {
	saved, rewinds := d.position, d.rewinds
	saved.unacked = maps.Clone(d.unacked)
	return func() {
		if d.rewinds != rewinds {
			return
		}
		d.position, d.queue = saved, nil
		for seq, u := range d.unacked {
			u.queued = false
			d.unacked[seq] = u
		}
		d.recount()
		d.checkDeadlines()
	}
}

// Reconcile takes the durable consumers that are ahead of the stream back to its end, as a single
// server of a recent version does when it starts.
func (s *Stream) Reconcile() {
	for _, d := range s.durables {
		if d.reached > s.Last() {
			maps.DeleteFunc(d.unacked, func(seq uint64, _ unacked) bool { return seq > s.Last() })
			d.floor = min(d.floor, s.Last())
			d.reached = slices.Max(slices.AppendSeq([]uint64{d.floor}, maps.Keys(d.unacked)))
			d.recount()
		}
	}
}

// Floor returns the ack floor.
func (d *Durable) Floor() uint64 { return d.floor }

// Unsettled returns how many messages are unacked or have yet to be delivered.
func (d *Durable) Unsettled() int { return len(d.unacked) + int(d.backlog) }

// Info is what the server says of it.
func (d *Durable) Info() *jetstream.ConsumerInfo {
	server := d.stream.server
	info := &jetstream.ConsumerInfo{
		Stream: d.stream.Config.Name, Name: d.config.Name, Created: d.created, Config: d.config, TimeStamp: server.now(),
		NumAckPending: len(d.unacked), NumPending: d.backlog, Paused: d.paused(),
	}
	info.Delivered.Consumer, info.Delivered.Stream, info.AckFloor.Stream = d.deliveries, d.reached, d.floor
	if d.floor == d.start && server.Info.Version.Before(2, 12) { // until an ack has moved it
		info.AckFloor.Stream = 0
	}
	if server.loop.Now() < d.uncountedUntil {
		info.NumPending = 0
	}
	return info
}

// Pause stops deliveries for a while.
func (d *Durable) Pause(length time.Duration) {
	d.config.PauseUntil = new(d.stream.server.now().Add(length))
}

func (d *Durable) paused() bool {
	return d.config.PauseUntil != nil && d.stream.server.now().Before(*d.config.PauseUntil)
}

// forgetCount is what a new leader does, for a moment after an absence.
func (d *Durable) forgetCount(absence time.Duration) {
	l := d.stream.server.loop
	d.uncountedUntil = l.Now() + absence + l.Within(time.Second)
}

func (d *Durable) recount() {
	d.backlog = 0
	for m := d.stream.next(d.reached+1, d.filters...); m != nil; m = d.stream.next(m.Sequence+1, d.filters...) {
		d.backlog++
	}
	d.stir()
}

func (d *Durable) awaits(m *Message) bool {
	return m.Sequence > d.reached && matchesAny(d.filters, m.Subject)
}

func (d *Durable) added(m *Message) {
	if d.awaits(m) {
		d.backlog++
		d.stir()
	}
}

func (d *Durable) removed(m *Message) {
	if d.awaits(m) {
		d.backlog--
	}
	d.settle(m.Sequence)
}

// settle reports whether the sequence was unacked.
func (d *Durable) settle(seq uint64) bool {
	if _, was := d.unacked[seq]; !was {
		return false
	}
	if len(d.unacked) >= d.config.MaxAckPending {
		d.stir()
	}
	delete(d.unacked, seq)
	for ; d.floor < d.reached; d.floor++ {
		if _, stuck := d.unacked[d.floor+1]; stuck {
			break
		}
	}
	return true
}
