package fsm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

type (
	placed  struct{ Order string }
	payment struct {
		For, ID string
		Cents   int
	}
	notice struct{ Level int }
)

var (
	orderPlaced = consumer.Type[placed]{Name: "in.placed.*", Key: func(m *consumer.Msg[placed]) string { return m.Data.Order }}
	orderPaid   = consumer.Type[payment]{
		Name: "paid", By: consumer.ByHeader("Type"),
		Key:         func(m *consumer.Msg[payment]) string { return m.Data.For },
		Fact:        func(m *consumer.Msg[payment]) string { return m.Data.ID },
		Fingerprint: func(p payment) []byte { return fmt.Append(nil, p.Cents) },
	}
	dun = consumer.Type[notice]{Name: "dun", By: consumer.ByTimer}
)

type change struct {
	What string
	Seq  int64
}

// invoices is a typed machine that emits each of its transitions.
func invoices() fsm.Config[any, int] {
	open := []string{"open"}
	return fsm.Config[any, int]{
		Initial: "new", ParkFor: time.Hour,
		Transitions: []fsm.Transition[any, int]{
			fsm.On(orderPlaced, fsm.Transition[placed, int]{From: []string{"new"}, To: "open", Do: func(_ context.Context, s *fsm.Step[placed, int]) error {
				consumer.SetTimer(s.Entity, dun, s.Msg.Now.Add(time.Minute), notice{2})
				return nil
			}}),
			fsm.On(orderPaid, fsm.Transition[payment, int]{From: open, Ignore: true, If: func(s *fsm.Step[payment, int]) bool { return s.Msg.Header.Get("Mode") == "test" }}),
			fsm.On(orderPaid, fsm.Transition[payment, int]{From: open, Do: func(_ context.Context, s *fsm.Step[payment, int]) error {
				s.Entity.Data += s.Msg.Data.Cents
				return s.Msg.Emit("receipt", s.Msg.Data.ID)
			}}),
			fsm.On(dun, fsm.Transition[notice, int]{From: open, To: "late", If: func(s *fsm.Step[notice, int]) bool { return s.Msg.Data.Level == 2 }}),
		},
		OnTransition: func(_ context.Context, s *fsm.Step[any, int]) error {
			if p, ok := consumer.As[payment](s.Msg); ok && p.Data.Cents < 0 {
				return fsm.ErrIgnore
			}
			return s.Msg.Emit("change", change{fmt.Sprint(s.Event, " ", s.To, " ", s.Entity.Data), s.Seq})
		},
	}
}

func invoiceKit(t *testing.T) *consumertest.Kit {
	return consumertest.New(t, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewRouted(js, s, consumer.Config{Name: rig.Name, Stream: "IN"}, fsm.Routes(rig.Must(fsm.New(invoices()))(t)),
			consumer.WithOnDead(func(m *consumer.Msg[any], _ error) error { return m.Emit("undo", m.Type+" "+m.Key) }))
	})
}

func pay(id string, cents int, mode string) consumertest.Message {
	return consumertest.Message{Header: nats.Header{"Type": {"paid"}, "Mode": {mode}}, Data: payment{"o", id, cents}}
}

func TestATypedMachineParksReleasesAndNumbersItsTransitions(t *testing.T) {
	t.Parallel()
	k := invoiceKit(t)
	for _, m := range []consumertest.Message{
		pay("a", 1, ""), pay("a", 1, "again"), pay("b", 20, "test"), pay("c", -5, ""), pay("d", 300, ""),
		{Subject: "in.placed.eu", Data: placed{"o"}}, pay("e", 4000, ""),
	} {
		if got := k.Deliver(m); got.Outcome != consumer.Done {
			t.Fatalf("%+v: %+v", m, got)
		}
	}
	if got := k.Deliver(pay("a", 2, "")); !errors.Is(got.Err, fsm.ErrFactChanged) {
		t.Errorf("a fact with another amount: %+v", got)
	}
	k.Advance(time.Minute)
	var (
		what []string
		last int64
	)
	for _, c := range consumertest.Emitted[change](k, "change") {
		if c.Seq <= last {
			t.Errorf("%+v follows %d", c, last)
		}
		what, last = append(what, c.What), c.Seq
	}
	if want := []string{"in.placed.* open 0", "paid open 1", "paid open 301", "paid open 4301", "dun late 4301"}; !slices.Equal(what, want) {
		t.Errorf("the transitions are %q", what)
	}
	if got := consumertest.Emitted[string](k, "receipt"); !slices.Equal(got, []string{"a", "d", "e"}) {
		t.Errorf("the receipts are %q", got)
	}
}

func TestAParkedEventIsCompensatedOnceHoweverOftenItDies(t *testing.T) {
	t.Parallel()
	k := invoiceKit(t)
	k.Deliver(pay("a", 1, "live"))
	k.Advance(time.Hour)
	k.Redrive(k.DeadLetters()[0])
	k.Advance(time.Hour)
	if got, letters := consumertest.Emitted[string](k, "undo"), k.DeadLetters(); !slices.Equal(got, []string{"paid o"}) || len(letters) != 1 || len(letters[0].Header) != 2 {
		t.Errorf("emitted %q, with the letters %+v", got, letters)
	}
}

func TestBadTypedTablesAreRefused(t *testing.T) {
	t.Parallel()
	late := []string{"late"}
	for want, row := range map[string]fsm.Transition[any, int]{
		"not made by On":  {Event: "x", From: late},
		"another Type":    fsm.On(consumer.Type[int]{Name: "paid"}, fsm.Transition[int, int]{From: late}),
		"contradicts its": fsm.On(orderPaid, fsm.Transition[payment, int]{Event: "other", From: late}),
	} {
		cfg := invoices()
		cfg.Transitions = append(cfg.Transitions, row)
		if _, err := fsm.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	cfg := invoices()
	cfg.Event = func(any) (string, string) { return "", "" }
	if _, err := fsm.New(cfg); err == nil || !strings.Contains(err.Error(), "must be nil") {
		t.Errorf("with Config.Event: %v", err)
	}
}

func TestATypedMachineNeedsItsRoutes(t *testing.T) {
	t.Parallel()
	k := consumertest.New(t, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		key := func(*consumer.Msg[any]) string { return "o" }
		return consumer.NewKeyed(js, s, consumer.Config{Name: rig.Name, Stream: "IN"}, key, rig.Must(fsm.New(invoices()))(t).Handle)
	})
	if r := k.Deliver(placed{"o"}); r.Outcome != consumer.Dead || !strings.Contains(r.Err.Error(), "fsm.Routes") {
		t.Errorf("it is %s: %v", r.Outcome, r.Err)
	}
}
