// Package repair hands an operator's change of one entity to the workers, and waits for their
// verdict. Package handling makes the change.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/rollback"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/machine"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// ErrRefused matches the error of a repair on which a worker has given that verdict.
var ErrRefused = errors.New("the repair was refused")

// Client repairs one consumer's entities.
type Client struct {
	Host     host.Host
	Broker   broker.Broker
	Store    store.Backend
	Consumer string
}

// Make has a change made to an entity, unless that is no longer as it is given. It fills in the
// change's ID, and what Prepare does. Its Data has had at least the entity's upgrades.
func (c Client) Make(ctx context.Context, entity store.Entity, change *ownmsg.Change) error {
	if ctx.Value(store.TxSlotKey{}) != nil {
		return errors.New("a handler cannot wait for a repair; emit a message to the entity instead")
	}
	change.ID = strconv.FormatUint(c.Host.Nonce(), 36)
	if err := Prepare(entity, change); err != nil {
		return err
	}
	own, err := ownstream.Open(ctx, c.Broker, c.Consumer)
	if err == nil {
		_, err = rollback.Sound(ctx, own, c.Store, c.Consumer)
	}
	if err == nil {
		err = c.checkWorkers(ctx)
	}
	if err != nil {
		return err
	}
	switch err := own.Repair(ctx, change); {
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("with its data and emits in base64, a repair must fit in one message: %w", err)
	case err != nil:
		return undecided(change, err)
	}
	return c.await(ctx, own, change)
}

func whoAmI() string {
	name := "uid " + strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	machine, _ := os.Hostname()
	return name + "@" + machine
}

// Prepare checks a change against its entity, and fills in its Seen and an empty Who.
func Prepare(entity store.Entity, c *ownmsg.Change) error {
	c.Who = cmp.Or(c.Who, whoAmI())
	body, err := envelope.Decode(entity.Body)
	if err != nil {
		return err
	}
	ledger, err := machine.Decode(body.Machine)
	if err != nil {
		return err
	}
	c.Seen = ownmsg.Seen{Number: entity.Number, Version: entity.Version, State: ledger.State, Data: store.Fingerprint(body.Data)}
	c.Upgrades = max(c.Upgrades, body.Upgrades)
	if c.State != "" && ledger.State == "" {
		return errors.New("the entity has no state machine, and so no state")
	}
	for _, name := range c.CancelTimers {
		if body.Timer(name).ID == 0 || strings.HasPrefix(name, envelope.OwnPrefix) {
			return fmt.Errorf("the entity has no timer %.100q", name)
		}
	}
	ids := slices.Concat(c.Release, c.Drop)
	for i, id := range ids {
		if !slices.ContainsFunc(ledger.Parked, func(p machine.Parked) bool { return p.Meta.ID == id }) {
			return fmt.Errorf("the entity has no parked event with the message id %.100q", id)
		}
		if slices.Contains(ids[:i], id) {
			return fmt.Errorf("parked event %.100q is named twice", id)
		}
	}
	return check(c)
}

// check refuses a change that is wrong for any entity.
func check(c *ownmsg.Change) error {
	texts := slices.Concat([]string{c.Note(), c.State}, c.CancelTimers, c.Release, c.Drop)
	for _, t := range c.SetTimers {
		if texts = append(texts, t.Name); t.Due.IsZero() || t.Due.Year() > 9999 {
			return fmt.Errorf("timer %.100q: its time is %v", t.Name, t.Due)
		}
	}
	for _, e := range c.Emits {
		texts = append(texts, e.Subject)
		for _, values := range e.Header {
			texts = append(texts, values...)
		}
	}
	switch i := slices.IndexFunc(texts, func(s string) bool { return !utf8.ValidString(s) }); {
	case strings.TrimSpace(c.Why) == "":
		return errors.New("a repair needs a reason, for the history")
	case len(c.Note()) > limit.Note:
		return fmt.Errorf("who and why take %d bytes, and the history keeps %d", len(c.Note()), limit.Note)
	case i >= 0:
		return fmt.Errorf("%.100q is not UTF-8", texts[i])
	case c.State == "" && c.Data == nil && len(c.Emits)+len(c.SetTimers)+len(c.CancelTimers)+len(c.Release)+len(c.Drop) == 0:
		return errors.New("the repair changes nothing")
	}
	return nil
}

// workerGrace is how long a worker that is starting is waited for.
const workerGrace = time.Second

func (c Client) checkWorkers(ctx context.Context) error {
	for end := c.Host.Now().Add(workerGrace); ; {
		workers, err := registry.Registry{Store: c.Store, Consumer: c.Consumer}.Workers(ctx)
		if err != nil || len(workers) > 0 {
			return cmp.Or(err, registry.RefuseEarlier(workers, "repairs"))
		}
		if c.Host.Now().After(end) || !host.Sleep(ctx, c.Host, workerGrace/10) {
			return fmt.Errorf("%w, and only a worker can make a repair", fault.ErrNotRunning)
		}
	}
}

// await waits for the verdict, through outages.
func (c Client) await(ctx context.Context, own *ownstream.Stream, change *ownmsg.Change) error {
	var trouble error
	for pause := 2 * time.Millisecond; host.Sleep(ctx, c.Host, pause); pause = min(2*pause, 250*time.Millisecond) {
		call, cancel := c.Host.Timeout(ctx, 5*time.Second)
		v, err := c.look(call, own, change)
		switch cancel(); {
		case v == nil && ctx.Err() == nil:
			trouble = err
		case v == nil:
		case v.Changed:
			return fault.Mark(ErrRefused, fault.Mark(handling.ErrChanged, errors.New(v.Refusal)))
		case v.Refusal != "":
			return fmt.Errorf("%w: %s", ErrRefused, v.Refusal)
		default:
			return nil
		}
	}
	return undecided(change, errors.Join(ctx.Err(), trouble))
}

// look returns the verdict, or nil.
func (c Client) look(ctx context.Context, own *ownstream.Stream, change *ownmsg.Change) (*ownmsg.Verdict, error) {
	v, err := own.Verdict(ctx, change.ID)
	if err != nil || v != nil && !v.Changed {
		return v, err
	}
	entity, err := c.Store.Entity(ctx, c.Consumer, string(change.Key))
	if err != nil || !envelope.IsTombstone(entity.Body) {
		return v, err
	}
	// The erasure has deleted the repair, or has come too soon for that.
	if _, err := own.DropRepairs(ctx, string(change.Key)); err != nil {
		return nil, err
	}
	return &ownmsg.Verdict{Refusal: "the key has been erased meanwhile, and the repair with it", Changed: true}, nil
}

func undecided(change *ownmsg.Change, cause error) error {
	return fmt.Errorf("no worker has answered, but one may yet make the repair if the entity does not change before; "+
		"its history then has the message %s: %w", change.ID, cause)
}
