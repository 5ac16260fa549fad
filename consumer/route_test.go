package consumer_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
)

type (
	deposit struct {
		Account, ID string
		Cents       int
	}
	withdrawal struct {
		From, Ref string
		Cents     int
		Note      string
	}
	fee     struct{ Cents int }
	balance = consumer.Entity[int]
)

var (
	deposited = consumer.Type[deposit]{
		Name: "in.*.deposit",
		Key:  func(m *consumer.Msg[deposit]) string { return m.Data.Account },
		ID:   func(m *consumer.Msg[deposit]) string { return m.Data.ID },
	}
	withdrawn = consumer.Type[withdrawal]{
		Name: "bank.withdrawal", By: consumer.ByCloudEvent,
		Key:         func(m *consumer.Msg[withdrawal]) string { return m.Data.From },
		ID:          func(m *consumer.Msg[withdrawal]) string { return m.Data.Ref },
		Fingerprint: func(w withdrawal) []byte { return fmt.Append(nil, w.Cents) },
	}
	closed = consumer.Type[[]byte]{
		Name: "close", By: consumer.ByHeader("Kind"),
		Key: func(m *consumer.Msg[[]byte]) string { return string(m.Data) },
	}
	feeDue = consumer.Type[fee]{Name: "fee", By: consumer.ByTimer}
)

// accounts charges a tenth of the last deposit a moment after it.
func accounts() []consumer.Route[int] {
	return []consumer.Route[int]{
		consumer.OnKeyed(deposited, func(_ context.Context, m *consumer.Msg[deposit], e *balance) error {
			e.Data += m.Data.Cents
			consumer.SetTimer(e, feeDue, m.Now.Add(100*time.Millisecond), fee{m.Data.Cents / 10})
			return nil
		}),
		consumer.OnKeyed(withdrawn, func(_ context.Context, m *consumer.Msg[withdrawal], e *balance) error {
			e.Data -= m.Data.Cents
			return nil
		}),
		consumer.OnKeyed(closed, func(_ context.Context, m *consumer.Msg[[]byte], _ *balance) error {
			return consumer.Permanent(errors.New("cannot " + m.Type))
		}),
		consumer.OnKeyed(feeDue, func(_ context.Context, m *consumer.Msg[fee], e *balance) error {
			e.Data -= m.Data.Cents
			return m.Emit("out.fee", m.Data.Cents)
		}),
	}
}

var routedConfig = consumer.Config{Name: rig.Name, Stream: "IN"}

func routed[S any](cfg consumer.Config, routes []consumer.Route[S], opts ...consumer.Option[any]) consumertest.Constructor {
	return func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewRouted(js, s, cfg, routes, opts...)
	}
}

func raw(subject, data string, header ...string) *nats.Msg {
	m := nats.NewMsg(subject)
	for i := 0; i < len(header); i += 2 {
		m.Header.Set(header[i], header[i+1])
	}
	m.Data = []byte(data)
	return m
}

func TestEachTypeHasItsHandlerKeyAndID(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		r.Publish(
			raw("in.eu.deposit", `{"Account":"a","ID":"1","Cents":1000}`),
			raw("in.us.deposit", `{"Account":"a","ID":"1","Cents":1000}`),
			raw("in.x", `{"From":"a","Ref":"2","Cents":10}`, "Ce-Type", "bank.withdrawal", "ce-id", "x"),
			raw("in.x", `{"specversion":"1.0","type":"bank.withdrawal","data":{"From":"a","Ref":"2","Cents":10,"Note":"again"}}`),
			raw("in.x", `{"specversion":"1.0","type":"bank.withdrawal","data_base64":"`+base64.StdEncoding.EncodeToString([]byte(`{"From":"a","Ref":"3","Cents":1}`))+`"}`),
			raw("in.x", "a", "Kind", "close"),
			raw("in.x", "a", "Kind", "open"),
		)
		w := r.Start(consumer.NewRouted(r.JS, r.Store, r.Config(), accounts(), consumer.WithOnDead(func(m *consumer.Msg[any], _ error) error {
			account, _ := consumer.As[[]byte](m)
			return account.Emit("out.dead", account.Data)
		})))
		r.AwaitOut(2)
		r.Await(consumer.Duplicate, 2)
		r.Settle(w)
		wantOut(t, r, "100", "a")
		if e := rig.Must(consumer.Get[int](t.Context(), r.Store, r.Config(), "a"))(t); e.Data != 889 {
			t.Errorf("the balance is %d", e.Data)
		}
		var causes []string
		for _, l := range r.Letters(2) {
			causes = append(causes, l.Error)
		}
		slices.Sort(causes)
		if want := []string{"cannot close", `cannot decode the message: no route takes CloudEvents type "" or header Kind "open" or subject "in.x"`}; !slices.Equal(causes, want) {
			t.Errorf("the letters say %q", causes)
		}
	})
}

func TestAnUnknownTypeIsIgnoredUnlessNewerCodeMayKnowIt(t *testing.T) {
	t.Parallel()
	newer := routedConfig
	newer.Version = 1
	k := consumertest.New(t, routed(routedConfig, accounts()[1:], consumer.WithIgnoreUnknown()))
	message := raw("in.eu.deposit", `{"Account":"a","ID":"1","Cents":10}`)
	if got := k.Deliver(message); got.Outcome != consumer.Done || len(k.DeadLetters()) > 0 {
		t.Fatalf("an unknown type: %+v", got)
	}
	if got := k.Deliver(raw("in.x", "{", "ce-type", "bank.withdrawal")); got.Outcome != consumer.Dead {
		t.Errorf("a known type that cannot be decoded: %+v", got)
	}
	k.Deploy(routed(newer, accounts()))
	k.Deploy(routed(routedConfig, accounts()[1:], consumer.WithIgnoreUnknown()))
	if got := k.Deliver(message); got.Outcome != consumer.Snoozed {
		t.Fatalf("beside newer code: %+v", got)
	}
	k.Deploy(routed(newer, accounts()))
	k.Advance(time.Minute)
	if fees := consumertest.Emitted[int](k, "out.fee"); !slices.Equal(fees, []int{1}) {
		t.Errorf("the newer code charged %v", fees)
	}

	k.Deploy(routed(routedConfig, accounts()[1:], consumer.WithIgnoreUnknown()))
	k.Deliver(message)
	if k.Advance(time.Minute); len(k.DeadLetters()) != 2 || k.DeadLetters()[1].Subject != "in.eu.deposit" {
		t.Errorf("after a rollback, the dead letters are %+v", k.DeadLetters())
	}
}

func TestAnOrderedConsumerPassesOverAnUnknownType(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := r.Config()
	cfg.Ordered, cfg.BlockOnFailure = true, true
	r.Publish(raw("in.x", "?"), raw("in.eu.deposit", `{"Account":"a","ID":"1","Cents":10}`))
	w := r.Start(consumer.NewRouted(r.JS, r.Store, cfg, accounts(), consumer.WithIgnoreUnknown()))
	r.AwaitOut(1)
	r.Settle(w)
	if n := r.Count(consumer.Dead); n > 0 {
		t.Errorf("%d dead letters", n)
	}
}

func TestATimerKeepsItsDataThroughADeadLetterAndFromOldWorkers(t *testing.T) {
	t.Parallel()
	k := consumertest.New(t, routed(routedConfig, accounts()))
	k.Deliver(raw("in.eu.deposit", `{"Account":"a","ID":"1","Cents":70}`))
	stored := func() store.Entity { return rig.Must(store.Unwrap(k.Store()).Entity(t.Context(), rig.Name, "a"))(t) }
	if stored().Schema <= math.MaxInt32 {
		t.Errorf("schema %d lets in a worker that would drop the timer's data", stored().Schema)
	}
	k.Deploy(routed(routedConfig, accounts()[:3]))
	k.Advance(time.Second)
	letters := k.DeadLetters()
	if len(letters) != 1 || !strings.Contains(letters[0].Error, "no route takes this timer") {
		t.Fatalf("without the timer's route: %+v", letters)
	}
	if got := k.Deliver(raw("in.eu.deposit", `{"Account":"b","ID":"1","Cents":70}`)); got.Outcome != consumer.Dead {
		t.Errorf("setting a timer that has no route: %+v", got)
	}
	k.Deploy(routed(routedConfig, accounts()))
	k.Redrive(letters[0])
	if fees := consumertest.Emitted[int](k, "out.fee"); !slices.Equal(fees, []int{7}) {
		t.Errorf("charged %v", fees)
	}
}

func TestRoutesWithoutAnEntity(t *testing.T) {
	t.Parallel()
	k := consumertest.New(t, routed(routedConfig, []consumer.Route[struct{}]{
		consumer.On(deposited, func(_ context.Context, m *consumer.Msg[deposit]) error { return m.Emit("out.x", m.Key+m.Type) }),
		consumer.On(consumer.Type[int]{Name: "in.>"}, func(_ context.Context, m *consumer.Msg[int]) error { return m.Emit("out.x", m.ID) }),
	}, consumer.WithID(func(m *consumer.Msg[any]) string { return fmt.Sprint(m.Data) })))
	for range 2 {
		k.Deliver(raw("in.eu.deposit", `{"Account":"a","ID":"1"}`))
		k.Deliver(raw("in.count", "7"))
	}
	if got := consumertest.Emitted[string](k, "out.x"); !slices.Equal(got, []string{"in.*.deposit", "7"}) {
		t.Errorf("emitted %q", got)
	}
}

func TestBadRoutesAreRefused(t *testing.T) {
	t.Parallel()
	type routes = []consumer.Route[struct{}]
	key := func(*consumer.Msg[int]) string { return "k" }
	plain := func(t consumer.Type[int]) consumer.Route[struct{}] {
		return consumer.On(t, func(context.Context, *consumer.Msg[int]) error { return nil })
	}
	keyed := func(t consumer.Type[int]) consumer.Route[struct{}] {
		return consumer.OnKeyed(t, func(context.Context, *consumer.Msg[int], *consumer.Entity[struct{}]) error { return nil })
	}
	on := func(name string) consumer.Route[struct{}] { return plain(consumer.Type[int]{Name: name}) }
	cfg := routedConfig
	cfg.Subjects = []string{"in.*", "in.a.>"}
	r := rig.New(t)
	for want, bad := range map[string]routes{
		"no route takes messages":  {keyed(consumer.Type[int]{Name: "t", By: consumer.ByTimer})},
		"not made by On":           {{}},
		"Name is empty":            {on("")},
		"empty token":              {on("in..a")},
		"handler is nil":           {consumer.On(consumer.Type[int]{Name: "in.a"}, nil)},
		"its By is none":           {plain(consumer.Type[int]{Name: "a", By: consumer.ByHeader("")})},
		"Key is nil":               {keyed(consumer.Type[int]{Name: "in.a"})},
		"only a machine":           {plain(consumer.Type[int]{Name: "in.a", Fact: key})},
		"a timer needs OnKeyed":    {plain(consumer.Type[int]{Name: "t", By: consumer.ByTimer})},
		"cannot share":             {on("in.a"), keyed(consumer.Type[int]{Name: "in.b", Key: key})},
		"another route has":        {on("in.a"), plain(consumer.Type[int]{Name: "in.a", By: consumer.ByCloudEvent})},
		`for "in.*" comes first`:   {on("in.*"), on("in.a")},
		"since Config.Subjects is": {on("in.b.c")},
	} {
		if _, err := consumer.NewRouted(r.JS, r.Store, cfg, bad); !errors.Is(err, consumer.ErrConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	rig.Must(consumer.NewRouted(r.JS, r.Store, cfg, routes{on("in.*"), on("*.a.b"), on("in.>")}))(t)
}

func TestATimerOfAnotherTypeThanItsRoutesIsRefused(t *testing.T) {
	t.Parallel()
	type renewal struct{ Cycle int }
	type start struct{ Plan string }
	k := consumertest.New(t, func(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
		return consumer.NewRouted(js, s, routedConfig, []consumer.Route[int]{
			consumer.OnKeyed(consumer.Type[int]{Name: "in.a", Key: func(*consumer.Msg[int]) string { return "k" }},
				func(_ context.Context, m *consumer.Msg[int], e *consumer.Entity[int]) error {
					consumer.SetTimer(e, consumer.Type[renewal]{Name: "renew", By: consumer.ByTimer}, m.Now, renewal{1})
					return nil
				}),
			consumer.OnKeyed(consumer.Type[start]{Name: "renew", By: consumer.ByTimer},
				func(context.Context, *consumer.Msg[start], *consumer.Entity[int]) error { return nil }),
		})
	})
	if r := k.Deliver(consumertest.Message{Subject: "in.a", Data: 1}); r.Outcome != consumer.Dead || !strings.Contains(r.Err.Error(), "its route takes") {
		t.Errorf("it is %s: %v", r.Outcome, r.Err)
	}
}
