// Package webhook takes signed callbacks from payment providers into JetStream.
//
// The handler of [New] verifies a request, publishes it under the provider's
// delivery id, and gives the provider's success reply only once a stream has
// stored it. Otherwise the provider sends it again. So a callback is in the stream
// at least once, and a consumer of that stream gives it its effect exactly once.
//
// [Stripe], [Adyen], [PayPal], [WeChatPay], [Alipay] and [Standard] make a [Provider].
// For another scheme, write a [Verifier].
//
// A retry can come days later and with other bytes, so give the consumer a
// fingerprint that leaves out what varies: see consumer.WithFingerprint.
package webhook

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/inflight"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// Callback is a request that has been verified.
type Callback struct {
	// ID is the provider's delivery id: any text that is the same on every retry.
	ID string
	// Data is what the stream stores.
	Data []byte
	// More are the further callbacks of a request that holds a batch. Each becomes a
	// message of its own, in order, and the reply waits for the last.
	More []Callback
}

// all returns c and the callbacks that came with it.
func (c Callback) all() []Callback {
	list := []Callback{c}
	for _, more := range c.More {
		list = append(list, more.all()...)
	}
	return list
}

// Request is a POST that has been read and is yet to be verified.
type Request struct {
	Header http.Header
	// URL is the http.Request's: a path and a query, usually with no scheme or host.
	// A scheme that signs those needs the public URL from your own configuration.
	URL  *url.URL
	Body []byte
	// Now is the time against which to check the request's age.
	Now time.Time
}

// Verifier returns the callback in a request, or an error unless the request comes
// from the provider, is meant for this account and is fresh. The error's text is
// logged and sent to the caller, so it must hold no secret. If it cannot tell, it
// returns an error that wraps [ErrUnavailable].
//
// A Verifier is called concurrently. Its context is the HTTP request's. If it panics,
// calls runtime.Goexit or returns a nil pointer as its error, the answer is 503.
type Verifier func(ctx context.Context, r Request) (Callback, error)

// ErrUnavailable says that a [Verifier] could not judge a request, as when it failed
// to fetch the provider's keys. The handler answers 503 instead of 400, and keeps the
// text of an error that wraps it for the log.
var ErrUnavailable = errors.New("the callback cannot be verified now")

// Provider is a sender of callbacks.
type Provider struct {
	// Name scopes delivery ids, so that providers can share a stream.
	Name   string
	Verify Verifier
	// Reply is the text that the provider expects with status 200, if any.
	Reply string
}

// Config configures a handler. Only Subject is required.
type Config struct {
	// Subject is where callbacks are published. A stream must take it.
	Subject string
	// KeepChanged adds a digest of the callback to its Nats-Msg-Id. The stream then
	// drops only exact repeats, and a delivery id that is reused for other content
	// reaches the consumer. Set it if the consumer takes ids from the content.
	KeepChanged bool

	// MaxRequestBytes limits a request's body. The default is 512 KiB. Keep it
	// below the NATS server's max_payload.
	MaxRequestBytes int64
	// MaxInFlightBytes limits the bodies of all the handler's requests together, from
	// their arrival until their answer. The default is 64 times MaxRequestBytes, and
	// 32 MiB at least.
	MaxInFlightBytes int64
	// ReadTimeout is how long the body may take to arrive. The default is 10 seconds.
	// Middleware that wraps the http.ResponseWriter must offer Unwrap for it to hold.
	// The time for the headers is http.Server.ReadHeaderTimeout.
	ReadTimeout time.Duration
	// PublishTimeout is how long the stream may take to store a callback. The default
	// is 3 seconds, inside the 5 that WeChat Pay waits.
	PublishTimeout time.Duration

	// Logger is told of each refusal and failure. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	c.MaxRequestBytes = cmp.Or(c.MaxRequestBytes, 512<<10)
	c.ReadTimeout = cmp.Or(c.ReadTimeout, 10*time.Second)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 3*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) validate() error {
	if err := subject.Check(c.Subject); err != nil {
		return fmt.Errorf("Config.Subject %q: %w", c.Subject, err)
	}
	if c.PublishTimeout < 0 {
		return fmt.Errorf("Config.PublishTimeout is %v: it must not be negative", c.PublishTimeout)
	}
	return nil
}

// New returns the handler for one provider's callbacks. It does no I/O. The handler
// answers:
//
//	200  stored, now or by an earlier delivery
//	400  forged, stale, meant for another account, or unreadable
//	405  not a POST
//	408  the body took longer than Config.ReadTimeout
//	413  the body is larger than Config.MaxRequestBytes
//	503  not known to be stored: the stream is absent, full, slow or out of reach,
//	     the Verifier returned ErrUnavailable or is broken, or other requests'
//	     bodies leave no room within Config.MaxInFlightBytes
//
// A message's Nats-Msg-Id is the provider's name, a colon and the delivery id, both
// query-escaped. A very long id is replaced by its SHA-256.
func New(js jetstream.JetStream, p Provider, cfg Config) (http.Handler, error) {
	switch {
	case js == nil:
		return nil, errors.New("webhook: the JetStream handle is nil")
	case p.Name == "":
		return nil, errors.New("webhook: Provider.Name is empty")
	case p.Verify == nil:
		return nil, errors.New("webhook: Provider.Verify is nil")
	}
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	bodies, err := inflight.New(inflight.Limits{
		MaxRequestBytes: cfg.MaxRequestBytes, MaxInFlightBytes: cfg.MaxInFlightBytes, ReadTimeout: cfg.ReadTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return &handler{js: js, provider: p, cfg: cfg, bodies: bodies, log: cfg.Logger.With("provider", p.Name)}, nil
}

type handler struct {
	js       jetstream.JetStream
	provider Provider
	cfg      Config
	bodies   *inflight.Pool
	log      *slog.Logger
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	incoming := h.bodies.Begin(w, r)
	defer incoming.Release()
	callbacks, status, err := h.receive(w, r, incoming)
	if errors.Is(err, ErrUnavailable) || errors.Is(err, untrusted.ErrBroken) {
		h.log.Error("callback not verified, and left to the provider's retry", "remote", r.RemoteAddr, "error", err)
		http.Error(w, "the callback could not be verified; send it again", http.StatusServiceUnavailable)
		return
	}
	if err != nil {
		h.log.Warn("callback refused", "status", status, "remote", r.RemoteAddr, "error", err)
		http.Error(w, err.Error(), status)
		return
	}
	for _, callback := range callbacks {
		if err := h.publish(r.Context(), callback); err != nil {
			h.log.Error("callback not stored, and left to the provider's retry; check that a stream takes the subject and has room",
				"subject", h.cfg.Subject, "id", h.messageID(callback), "error", err)
			http.Error(w, "the callback could not be stored; send it again", http.StatusServiceUnavailable)
			return
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, h.provider.Reply) // a provider that misses the reply retries
}

// receive reads and verifies a request. A refusal comes with the status to answer.
func (h *handler) receive(w http.ResponseWriter, r *http.Request, incoming *inflight.Body) ([]Callback, int, error) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, http.StatusMethodNotAllowed, errors.New("a callback is a POST")
	}
	body, refusal := incoming.Read()
	if refusal != nil {
		return nil, refusal.Status, errors.New(refusal.Reason)
	}
	var callback Callback
	err := untrusted.Call(func() (err error) {
		callback, err = h.provider.Verify(r.Context(), Request{Header: r.Header, URL: r.URL, Body: body, Now: time.Now()})
		return err
	})
	callbacks := callback.all()
	if err == nil && slices.ContainsFunc(callbacks, func(c Callback) bool { return c.ID == "" }) {
		err = errors.New("the callback has no delivery id")
	}
	return callbacks, http.StatusBadRequest, err
}

func (h *handler) publish(ctx context.Context, c Callback) error {
	ctx, cancel := context.WithTimeout(ctx, h.cfg.PublishTimeout)
	defer cancel()
	msg := &nats.Msg{Subject: h.cfg.Subject, Data: c.Data, Header: nats.Header{jetstream.MsgIDHeader: {h.messageID(c)}}}
	return broker.New(h.js).Publish(ctx, msg)
}

// maxID is the longest escaped delivery id that a header carries as it is.
const maxID = 256

// messageID gives different deliveries different ids. Escaping sees to that: NATS
// trims a header's value and replaces its line breaks.
func (h *handler) messageID(c Callback) string {
	id := url.QueryEscape(c.ID)
	if len(id) > maxID {
		id = fmt.Sprintf("#%x", sha256.Sum256([]byte(c.ID)))
	}
	if h.cfg.KeepChanged {
		id = fmt.Sprintf("%s:%x", id, sha256.Sum256(c.Data))
	}
	return url.QueryEscape(h.provider.Name) + ":" + id
}
