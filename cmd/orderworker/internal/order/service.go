package order

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idgen"
)

// The defaults of Config.
const (
	DefaultPayWithin  = 30 * time.Minute
	DefaultParkFor    = 72 * time.Hour
	DefaultPendingFor = 30 * 24 * time.Hour // as long as a card's authorisation can last
)

// Config configures the application. The zero value is ready to use.
type Config struct {
	Namespace Namespace
	// PayWithin is how long after its confirmation an unpaid order expires.
	PayWithin time.Duration
	// PendingFor is how much longer an order waits while a payment is under way.
	PendingFor time.Duration
	// ParkFor is how long an early event waits for its turn.
	ParkFor time.Duration
	// PublicURL, if set, gives each notification a link: PublicURL + "/r/" + ref.
	PublicURL string
	// Secrets seal references, oldest first. The last seals, and all open; an empty
	// one is retired. Before them all comes one that is made once and kept in the
	// store, so that references outlive the move to secrets of one's own.
	Secrets [][]byte
}

// rules is the application without its servers.
type rules struct {
	Config
	refs    *references
	machine *fsm.Machine[Event, Order]

	callbacks *upstream // nil unless payments come by callback
}

func newRules(cfg Config, storeSecret func(context.Context) ([]byte, error)) (*rules, error) {
	cfg.PayWithin, cfg.ParkFor = cmp.Or(cfg.PayWithin, DefaultPayWithin), cmp.Or(cfg.ParkFor, DefaultParkFor)
	cfg.PendingFor = cmp.Or(cfg.PendingFor, DefaultPendingFor)
	cfg.PublicURL = strings.TrimRight(cfg.PublicURL, "/")
	err := cfg.check()
	if err != nil {
		return nil, err
	}
	r := &rules{Config: cfg, refs: &references{storeSecret: storeSecret, secrets: cfg.Secrets}}
	r.machine, err = fsm.New(fsm.Config[Event, Order]{
		Initial:      StateAwaitingOrder,
		Event:        func(e Event) (string, string) { return e.Type, e.Fact() },
		Fingerprint:  Event.fingerprint,
		Transitions:  r.table(),
		ParkFor:      cfg.ParkFor,
		OnConflict:   r.onConflict,
		OnTransition: r.onRepair,
	})
	return r, err
}

func (c Config) check() error {
	if c.PayWithin < 0 || c.PendingFor < 0 || c.ParkFor < 0 {
		return fmt.Errorf("PayWithin %v, PendingFor %v and ParkFor %v must not be negative", c.PayWithin, c.PendingFor, c.ParkFor)
	}
	if c.PublicURL != "" {
		u, err := url.Parse(c.PublicURL)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(c.PublicURL, "?#") {
			return errors.New("the public URL must be like https://shop.example.com, with no user, query or fragment")
		}
	}
	return c.Namespace.Check()
}

// handle gives an order its reference with its first event of any type.
func (r *rules) handle(ctx context.Context, m *consumer.Msg[Event], e *consumer.Entity[Order]) (err error) {
	if e.Data.Ref == "" {
		if e.Data.Ref, err = r.refs.seal(ctx, e.Number); err != nil {
			return err
		}
	}
	switch {
	case m.Timer == payWithin && r.callbacks != nil:
		r.awaitCallbacks(ctx, e)
		return nil
	case m.Timer == lastCall:
		m.Timer = payWithin
	}
	e.Data.noteEarlyDispute(&m.Data)
	if err = r.machine.Handle(ctx, m, e); err == nil {
		setAttributes(m, e)
	}
	return err
}

var (
	eventCodec = consumer.NewCodec((*Event).MarshalJSON, func(data []byte, e *Event) error { return e.UnmarshalJSON(data) })
	orderCodec = consumer.NewCodec(encodeOrder, decodeOrder)

	eventOptions = []consumer.Option[Event]{
		consumer.WithID(func(m *consumer.Msg[Event]) string { return m.Data.ID }),
		consumer.WithFingerprint(Event.fingerprint),
	}
)

func orderID(m *consumer.Msg[Event]) string { return m.Data.OrderID }

func (r *rules) consumerConfig(cfg consumer.Config) consumer.Config {
	cfg.Name, cfg.Stream = r.Namespace.Consumer(), r.Namespace.EventStream()
	cfg.Codec, cfg.EntityCodec = eventCodec, orderCodec
	cfg.Index, cfg.References = index, sealing
	return cfg
}

// Service is the order application on one store. It is safe for concurrent use.
type Service struct {
	rules *rules
	store *idem.Store
}

// ErrNoSecret is Open's error when the store fails it, which may pass.
var ErrNoSecret = errors.New("get the secret for references")

// Open returns the application on a store.
func Open(ctx context.Context, store *idem.Store, cfg Config) (*Service, error) {
	rules, err := newRules(cfg, func(ctx context.Context) ([]byte, error) { return idem.Secret(ctx, store, sealing.Secret) })
	if err == nil {
		_, err = rules.refs.codec(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &Service{rules: rules, store: store}, nil
}

// WithSecret is Open for a store that cannot keep a secret, such as consumertest's.
func WithSecret(store *idem.Store, cfg Config, secret []byte) (*Service, error) {
	rules, err := newRules(cfg, func(context.Context) ([]byte, error) { return secret, nil })
	return &Service{rules: rules, store: store}, err
}

// Consumer returns a worker that plays events by the rules. It sets the name,
// stream, codecs, index and references of cfg; the rest is the caller's.
func (s *Service) Consumer(js jetstream.JetStream, cfg consumer.Config) (*consumer.Consumer, error) {
	return consumer.NewKeyed(js, s.store, s.rules.consumerConfig(cfg), orderID, s.rules.handle, eventOptions...)
}

// Config returns the configuration, with its defaults filled in.
func (s *Service) Config() Config { return s.rules.Config }

// Snapshot is an order as it was last committed.
type Snapshot struct {
	ID string
	fsm.Snapshot[Order]
}

// LacksCapture reports whether an order that stands is owed money because a capture has failed.
func (s *Snapshot) LacksCapture() bool {
	return !hasEnded(s.State) && s.Data.Owed() > 0 && slices.ContainsFunc(s.Data.Payments, func(p Payment) bool { return p.Uncollected > 0 })
}

// ByID finds an order. If there is none, the error matches idem.ErrNotFound.
func (s *Service) ByID(ctx context.Context, id string) (*Snapshot, error) {
	if id == "" || len(id) > MaxIdentifier {
		return nil, idem.ErrNotFound
	}
	snapshot, err := fsm.Get[Order](ctx, s.store, s.rules.consumerConfig(consumer.Config{}), id)
	if err != nil {
		return nil, err
	}
	return &Snapshot{ID: id, Snapshot: *snapshot}, nil
}

// ByRef is ByID for a reference. Unlike an id, a reference cannot be guessed, so
// this is the lookup to offer to the public.
func (s *Service) ByRef(ctx context.Context, ref string) (*Snapshot, error) {
	refs, err := s.rules.refs.codec(ctx)
	if err != nil {
		return nil, err
	}
	numbers, err := refs.Decode(ref)
	if err != nil {
		return nil, idem.ErrNotFound
	}
	id, err := consumer.KeyOf(ctx, s.store, s.rules.consumerConfig(consumer.Config{}), idgen.ID(numbers[0]))
	if err != nil {
		return nil, err
	}
	snapshot, err := s.ByID(ctx, id)
	if err == nil && snapshot.Data.Ref != ref {
		return nil, idem.ErrNotFound // it opens under another secret than the order's
	}
	return snapshot, err
}

// Find is ByID and then ByRef.
func (s *Service) Find(ctx context.Context, idOrRef string) (*Snapshot, error) {
	snapshot, err := s.ByID(ctx, idOrRef)
	if errors.Is(err, idem.ErrNotFound) {
		return s.ByRef(ctx, idOrRef)
	}
	return snapshot, err
}
