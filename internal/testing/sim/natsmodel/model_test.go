package natsmodel_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

const (
	short = 100 * time.Millisecond
	long  = time.Hour
)

// stories are played on the model and on a real server. Each step says what it expects, and waits
// for it where a real server may take a moment.
var stories = map[string]func(*stage){
	"acks move the floor only without a gap": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long}, 3)
		got := s.pull("1#1 2#2 3#3")
		s.answer(got[1], broker.Ack, 0)
		s.durable("floor 0, reached 3, deliveries 3, unacked 2, pending 0")
		s.answer(got[0], broker.Ack, 0)
		s.durable("floor 2, reached 3, deliveries 3, unacked 1, pending 0")
	},
	"a cumulative ack settles all before it, unless it lies beyond what is delivered": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long, AckPolicy: jetstream.AckAllPolicy}, 4)
		got := s.pull("1#1 2#2 3#3 4#4")
		s.answer(got[1], broker.Ack, 0)
		s.durable("floor 2, reached 4, deliveries 4, unacked 2, pending 0")
		s.is(s.ResetConsumer(s.ctx, "S", "d", 0), nil)
		again := s.pull("3#1")
		s.answer(got[3], broker.Ack, 0)
		s.answer(again[0], broker.Nak, 0)
		s.durable("floor 2, reached 3, deliveries 1, unacked 1, pending 1")
		s.answer(got[2], broker.Ack, 0)
		s.durable("floor 3, reached 3, deliveries 1, unacked 0, pending 1")
	},
	"an unacked message comes again, and an old ack settles it": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: short}, 1)
		first := s.pull("1#1")
		s.pull("1#2")
		s.answer(first[0], broker.Ack, 0)
		s.durable("floor 1, reached 1, deliveries 2, unacked 0, pending 0")
	},
	"a nak comes before new messages, and a delayed one keeps its slot": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long, MaxAckPending: 2}, 3)
		got := s.pull("1#1 2#2")
		s.answer(got[0], broker.Nak, long)
		s.answer(got[1], broker.Nak, short)
		s.pull("2#3")
		s.pull("")
		s.answer(got[1], broker.Nak, 0) // which is stale
		s.answer(got[0], broker.Ack, 0)
		s.durable("floor 1, reached 2, deliveries 3, unacked 1, pending 1")
		s.pull("2#4 3#5")
	},
	"an extension puts off a delayed nak": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long}, 2)
		got := s.pull("1#1 2#2")
		s.answer(got[0], broker.Nak, 2*time.Second)
		s.answer(got[0], broker.Extend, 0)
		s.answer(got[1], broker.Nak, 2*time.Second)
		s.pull("2#3")
	},
	"max_deliver passes over a message": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: short, MaxDeliver: 1}, 1)
		s.pull("1#1")
		// A real server shows the floor's move only with the next ack.
		s.await("0 <nil>", func() string {
			d, err := s.Consumer(s.ctx, "S", "d")
			return fmt.Sprint(cmp.Or(d, &jetstream.ConsumerInfo{}).NumAckPending, err)
		})
		s.pull("")
	},
	"a reset goes back to the floor, and counts from one": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long}, 3)
		got := s.pull("1#1 2#2 3#3")
		s.answer(got[0], broker.Ack, 0)
		s.answer(got[2], broker.Ack, 0)
		s.durable("floor 1, reached 3, deliveries 3, unacked 1, pending 0")
		s.is(s.ResetConsumer(s.ctx, "S", "d", 0), nil)
		s.answer(got[1], broker.Ack, 0) // which is for nothing that it has delivered
		s.durable("floor 1, reached 1, deliveries 0, unacked 0, pending 2")
		s.pull("2#1 3#2")
	},
	"a reset cannot go before the start": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 2}, 3)
		s.is(s.ResetConsumer(s.ctx, "S", "d", 1), errors.ErrUnsupported)
		s.is(s.ResetConsumer(s.ctx, "S", "d", 3), nil)
		s.pull("3#1")
	},
	"an ack settles a message of the durable consumer's namesake": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long}, 1)
		old := s.pull("1#1")
		s.is(s.DeleteConsumer(s.ctx, "S", "d"), nil)
		_, err := s.UpdateConsumer(s.ctx, "S", jetstream.ConsumerConfig{Durable: "d"})
		s.is(err, jetstream.ErrConsumerDoesNotExist)
		s.begin(jetstream.ConsumerConfig{AckWait: long}, 0)
		_, err = s.CreateConsumer(s.ctx, "S", jetstream.ConsumerConfig{Durable: "d", AckWait: short})
		s.is(err, jetstream.ErrConsumerExists)
		s.pull("1#1")
		s.answer(old[0], broker.Ack, 0)
		s.durable("floor 1, reached 1, deliveries 1, unacked 0, pending 0")
	},
	"a filter and a purge pass over messages": func(s *stage) {
		s.begin(jetstream.ConsumerConfig{AckWait: long, FilterSubject: "s.a"}, 1)
		s.is(s.publish("s.b", ""), nil)
		s.is(s.publish("s.a", ""), nil)
		s.pull("1#1 3#2")
		s.is(s.Purge(s.ctx, "S", "s.a", 3), nil)
		s.stream("2 messages, 2 to 3")
		s.durable("floor 2, reached 3, deliveries 2, unacked 1, pending 0")
	},
	"a copy is dropped within the window, and stored after it": func(s *stage) {
		s.is(s.CreateStream(s.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Duplicates: long}), nil)
		s.is(s.publish("s.a", "id"), nil)
		s.is(s.publish("s.b", "id"), nil)
		s.stream("1 messages, 1 to 1")
		s.is(s.CreateStream(s.ctx, jetstream.StreamConfig{Name: "T", Subjects: []string{"t.>"}, Duplicates: short}), nil)
		s.await("2", func() string {
			n, err := s.Subjects(s.ctx, "T", "t.a")
			return fmt.Sprint(n["t.a"]) + text(errors.Join(err, s.publish("t.a", "id")))
		})
	},
	"a full stream refuses, and no stream does not answer": func(s *stage) {
		s.is(s.CreateStream(s.ctx, jetstream.StreamConfig{
			Name: "S", Subjects: []string{"s.>"}, Duplicates: long, MaxMsgs: 1, Discard: jetstream.DiscardNew,
		}), nil)
		s.is(s.publish("s.a", "first"), nil)
		s.is(s.publish("s.a", "second"), &jetstream.APIError{ErrorCode: 10077})
		s.is(s.publish("s.a", "first"), nil)
		s.is(s.publish("other", ""), broker.ErrNoStream)
		s.is(s.Delete(s.ctx, "S", 1), nil)
		s.stream("0 messages, 2 to 1")
		s.is(s.publish("s.a", "second"), nil)
		s.stream("1 messages, 2 to 2")
	},
	"a stream limits max_ack_pending": func(s *stage) {
		s.is(s.CreateStream(s.ctx, jetstream.StreamConfig{
			Name: "S", Subjects: []string{"s.>"}, ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: 7},
		}), nil)
		_, err := s.CreateConsumer(s.ctx, "S", jetstream.ConsumerConfig{Durable: "d", MaxAckPending: 8})
		s.is(err, &jetstream.APIError{ErrorCode: 10121})
		s.await("true", func() string { return fmt.Sprint(strings.HasSuffix(text(err), " 7")) })
	},
}

func TestTheModelDoesWhatAServerDoes(t *testing.T) {
	t.Parallel()
	for name, story := range stories {
		t.Run(name+"/model", func(t *testing.T) {
			l := loop.New(1)
			p, links := l.NewProcess("client"), [2]loop.Link{{Latency: time.Millisecond}, {Latency: time.Millisecond}}
			conn := natsmodel.NewServer(l, broker.Server{Version: "2.15.0"}).Connect(p, &links[0], &links[1])
			finished := false
			p.Go(func() {
				story(&stage{Broker: conn, t: t, host: p, ctx: t.Context()})
				finished = true
			})
			if err := l.Run(); err != nil || !finished {
				t.Errorf("the story has not come to its end: %v", err)
			}
		})
		t.Run(name+"/real", func(t *testing.T) {
			t.Parallel()
			_, js := testenv.NATS(t).Connect(t)
			story(&stage{Broker: broker.New(js), t: t, host: host.Real, ctx: t.Context()})
		})
	}
}

// stage has stream S, and its durable consumer d.
type stage struct {
	broker.Broker
	t      *testing.T
	host   host.Host
	ctx    context.Context
	puller broker.Puller
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (s *stage) is(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Errorf("got the error %v, want %v", err, want)
	}
}

func (s *stage) await(want string, look func() string) {
	s.t.Helper()
	began := s.host.Now()
	for got := look(); got != want; got = look() {
		if s.t.Failed() || s.host.Now().Sub(began) > testenv.Patience {
			s.t.Errorf("got %q, want %q", got, want)
			return
		}
		host.Sleep(s.ctx, s.host, 10*time.Millisecond)
	}
}

func (s *stage) begin(cfg jetstream.ConsumerConfig, messages int) {
	s.t.Helper()
	s.is(s.CreateStream(s.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}}), nil)
	for range messages {
		s.is(s.publish("s.a", ""), nil)
	}
	cfg.Durable = "d"
	_, err := s.CreateConsumer(s.ctx, "S", cfg)
	s.is(err, nil)
	s.puller, err = s.NewPuller("S", "d")
	s.is(err, nil)
}

func (s *stage) publish(subject, id string) error {
	publisher, err := s.NewPublisher(testenv.Patience)
	if err != nil {
		return err
	}
	defer publisher.Close()
	msg, batch := nats.NewMsg(subject), publisher.Begin(1)
	if id != "" {
		msg.Header.Set(nats.MsgIdHdr, id)
	}
	batch.Send(0, msg)
	return batch.Wait(s.ctx)[0]
}

// pull expects deliveries such as "3#5", for sequence 3 as the fifth delivery, or none for a moment.
func (s *stage) pull(want string) []broker.Delivery {
	s.t.Helper()
	var got []broker.Delivery
	n, expiry := len(strings.Fields(want)), testenv.Patience
	if n == 0 {
		expiry = short
	}
	_ = s.puller.Pull(&jetstream.ConsumerConfig{}, max(n, 1), expiry, func(d broker.Delivery, _ bool) { got = append(got, d) })
	var names []string
	for _, d := range got {
		names = append(names, fmt.Sprint(d.Sequence, "#", d.Number))
	}
	if strings.Join(names, " ") != want {
		s.t.Errorf("pulled %v, want %s", names, want)
	}
	return append(got, make([]broker.Delivery, n)...)
}

func (s *stage) answer(d broker.Delivery, verb broker.Verb, delay time.Duration) {
	s.Answer(broker.Answer{Reply: d.Reply, Verb: verb, Delay: delay})
}

func (s *stage) durable(want string) {
	s.t.Helper()
	s.await(want, func() string {
		d, err := s.Consumer(s.ctx, "S", "d")
		if err != nil {
			return err.Error()
		}
		return fmt.Sprintf("floor %d, reached %d, deliveries %d, unacked %d, pending %d",
			d.AckFloor.Stream, d.Delivered.Stream, d.Delivered.Consumer, d.NumAckPending, d.NumPending)
	})
}

func (s *stage) stream(want string) {
	s.t.Helper()
	s.await(want, func() string {
		info, err := s.Stream(s.ctx, "S")
		if err != nil {
			return err.Error()
		}
		return fmt.Sprintf("%d messages, %d to %d", info.State.Msgs, info.State.FirstSeq, info.State.LastSeq)
	})
}
