package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// bureau is orders that are created, paid and shipped, or expire. Their data is their events' paddings,
// and each transition emits the key and its new state.
type bureau struct {
	*rig.Rig
	cfg consumer.Config
	// before is called before the machine, and after with its error. Either may be nil.
	before func(*msg) error
	after  func(error) error
}

type bureauStep = fsm.Step[event, []string]

func newBureau(r *rig.Rig) *bureau { return &bureau{Rig: r, cfg: r.Config()} }

func (d *bureau) start() *rig.Worker {
	d.T.Helper()
	note := func(_ context.Context, s *bureauStep) error {
		if s.Entity.Data = append(s.Entity.Data, s.Msg.Data.Padding); s.Event == "create" {
			s.Entity.SetTimer("expire", time.Hour)
		}
		return nil
	}
	machine := rig.Must(fsm.New(fsm.Config[event, []string]{
		Initial: "new",
		Event:   func(e event) (string, string) { return e.Name, "once" },
		Transitions: []fsm.Transition[event, []string]{
			{From: []string{"new"}, Event: "create", To: "unpaid", Do: note},
			{From: []string{"unpaid"}, Event: "pay", To: "paid", Do: note},
			{From: []string{"unpaid"}, Event: "expire", To: "expired", Timer: true},
			{From: []string{"paid"}, Event: "ship", To: "shipped", Do: note},
			{From: []string{"shipped"}, Event: "deliver", To: "delivered", Do: note},
		},
		OnTransition: func(_ context.Context, s *bureauStep) error {
			if s.Event == fsm.RepairEvent && s.To == "new" {
				return errors.New("an order cannot begin again")
			}
			return s.Msg.Emit("out.order", []byte(s.Msg.Key+" "+s.To))
		},
	}))(d.T)
	w := d.Start(consumer.NewKeyed(d.JS, d.Store, d.cfg, func(m *msg) string { return m.Data.Key + m.Header.Get("Suffix") },
		func(ctx context.Context, m *msg, e *consumer.Entity[[]string]) error {
			if d.before != nil {
				if err := d.before(m); err != nil {
					return err
				}
			}
			if e.Version == 0 {
				e.SetAttribute("first", m.Data.Padding)
			}
			err := machine.Handle(ctx, m, e)
			if d.after != nil {
				return d.after(err)
			}
			return err
		}, consumer.WithOnDead(func(m *msg, _ error) error { return m.Emit("out.dead", []byte(m.Key+" dead")) })))
	w.AwaitReady()
	return w
}

// do sends a key's events one after another, under their names as ids, and waits until they are settled.
func (d *bureau) do(w *rig.Worker, key string, names ...string) {
	d.T.Helper()
	for _, name := range names {
		d.Publish(&nats.Msg{Subject: "in.test", Header: nats.Header{nats.MsgIdHdr: {key + "-" + name}}, Data: fmt.Appendf(nil, `{"Key":%q,"Name":%q,"Padding":%[2]q}`, key, name)})
		d.OK(w.WaitCaughtUp(d.T.Context()))
	}
	d.Settle(w)
}

func (d *bureau) order(key string) *fsm.Snapshot[[]string] {
	d.T.Helper()
	return rig.Must(fsm.Get[[]string](d.T.Context(), d.Store, d.cfg, key))(d.T)
}

// repair makes a change to an entity as it is now.
func (d *bureau) repair(key string, r Repair) error {
	d.T.Helper()
	if r.Version = d.order(key).Version; r.Why == "" {
		r.Why = "a test"
	}
	return lookUp(d.Rig).Repair(d.T.Context(), key, r)
}

func (d *bureau) wantOut(want ...string) {
	d.T.Helper()
	d.AwaitOut(len(want))
	if got := d.Out(); !slices.Equal(got, want) {
		d.T.Errorf("the emits are %q, want %q", got, want)
	}
}

// hold has the handler wait at the first event with a name, until release is called.
func (d *bureau) hold(name string) (held <-chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	d.before = func(m *msg) error {
		if m.Data.Name == name {
			close(reached)
			<-released
		}
		return nil
	}
	return reached, func() { close(released) }
}

func (d *bureau) awaitOwn(subject string) {
	d.T.Helper()
	testenv.Eventually(d.T, "a message on "+subject, func() bool {
		msg, _ := lookUp(d.Rig).broker.Last(d.T.Context(), "ONCEFLOW_test", "onceflow.test."+subject)
		return msg != nil
	})
}

func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func redriveAll(ctx context.Context, c *Consumer) error {
	s, err := c.Select(ctx, Filter{})
	if err == nil {
		_, err = s.Redrive(ctx, Pace{})
	}
	return err
}
