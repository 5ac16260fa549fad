// Package idemhttp is net/http middleware for the Idempotency-Key header, after
// the IETF draft "The Idempotency-Key HTTP Header Field". A client that sends a
// request again with the same key gets the first response, and the handler does
// not run again.
//
// The middleware's own answers are application/problem+json:
//
//	400  the key is malformed, longer than 255 bytes, or missing where required
//	403  Config.Caller does not know the caller
//	409  the first request is still running
//	410  the first request was carried out, but its response was too large to keep
//	413  the body is too large
//	422  the key was used for another request
//	503  the store is away
package idemhttp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/once"
	"github.com/onceflow/onceflow/internal/store"
)

const (
	defaultMaxBytes = 1 << 20
	maxResponse     = once.MaxResult / 2
)

// Config describes the middleware. Only Caller is required.
type Config struct {
	// Caller says who sent a request, such as the id of the authenticated account.
	// Each caller has keys of its own, so nobody is given another's response or
	// cookie. It must be the same on a retry. If it is empty, a request with a key
	// is refused.
	Caller func(*http.Request) string

	// Required refuses a POST or PATCH that has no key. Otherwise such a request
	// goes straight to the handler, as GET, HEAD, OPTIONS and TRACE always do.
	Required bool

	// Scope keeps apart the keys of services that share a store. It defaults to
	// "default".
	Scope string

	// Fingerprint returns the part of a request that a retry must repeat, besides
	// its method, path and query. By default that is the whole body.
	Fingerprint func(r *http.Request, body []byte) []byte

	// Retention is how long a response is kept: 24 hours by default. Lease is how
	// long a server that died holds a key: 15 seconds by default.
	Retention, Lease time.Duration

	// MaxRequestBytes limits the body of a request with a key, and defaults to
	// 1 MiB. MaxResponseBytes limits the headers and body that are kept, defaults
	// to 1 MiB and is at most 4 MiB. A larger response reaches the first request
	// only.
	MaxRequestBytes, MaxResponseBytes int64

	// Logger is told when the store fails. It defaults to slog.Default().
	Logger *slog.Logger
}

// New returns the middleware. Put it inside authentication and compression.
//
// For a request with a key, the handler's response is held back until it is
// stored, so it cannot be streamed. A 5xx, 408, 425 or 429 is not stored, and frees
// the key. The handler's context is not cancelled when the client hangs up, since
// the retry will want the response, and it works with sqlstore.Tx.
func New(s *idem.Store, cfg Config) (func(http.Handler) http.Handler, error) {
	if err := (*store.Handle)(s).Check(); err != nil {
		return nil, fmt.Errorf("idemhttp: %w", err)
	}
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return &middleware{cfg: cfg, backend: (*store.Handle)(s).Backend(), next: next}
	}, nil
}

func (c Config) withDefaults() Config {
	c.Scope = cmp.Or(c.Scope, "default")
	c.Retention = cmp.Or(c.Retention, 24*time.Hour)
	c.MaxRequestBytes = cmp.Or(c.MaxRequestBytes, defaultMaxBytes)
	c.MaxResponseBytes = cmp.Or(c.MaxResponseBytes, defaultMaxBytes)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Fingerprint == nil {
		c.Fingerprint = func(_ *http.Request, body []byte) []byte { return body }
	}
	return c
}

func (c Config) validate() error {
	switch {
	case c.Caller == nil:
		return errors.New("idemhttp: Config.Caller is nil: it must say who sent a request, or one client could get another's response")
	case c.MaxRequestBytes < 0:
		return fmt.Errorf("idemhttp: Config.MaxRequestBytes is %d: it must not be negative", c.MaxRequestBytes)
	case c.MaxResponseBytes < 0 || c.MaxResponseBytes > maxResponse:
		return fmt.Errorf("idemhttp: Config.MaxResponseBytes is %d: it must be from 0 to %d", c.MaxResponseBytes, maxResponse)
	}
	return c.call().Validate("idemhttp: Config")
}

func (c Config) call() once.Call {
	return once.Call{Kind: once.HTTP, Scope: c.Scope, Lease: c.Lease, Retention: c.Retention, NoWait: true, Bounded: true}
}

type middleware struct {
	cfg     Config
	backend store.Backend
	next    http.Handler
}

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	values := r.Header.Values(keyHeader)
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		values = nil
	case http.MethodPost, http.MethodPatch:
		if len(values) == 0 && m.cfg.Required {
			problem(w, http.StatusBadRequest, "This request needs an Idempotency-Key header, such as a new UUID.")
			return
		}
	}
	if len(values) == 0 {
		m.next.ServeHTTP(w, r)
		return
	}
	key, err := parseKey(values)
	if err != nil {
		problem(w, http.StatusBadRequest, fmt.Sprintf("The Idempotency-Key header %v.", err))
		return
	}
	caller := m.cfg.Caller(r)
	if caller == "" {
		problem(w, http.StatusForbidden, "Only an identified caller can use an Idempotency-Key.")
		return
	}
	body, ok := m.readBody(w, r)
	if !ok {
		return
	}
	call := m.cfg.call()
	call.ID = key + "\x00" + caller // a key has no NUL
	said := body
	if len(body) == 0 { // outer middleware, or Caller, may have read it as a form
		said = []byte(r.PostForm.Encode())
	}
	content := sha256.Sum256(m.cfg.Fingerprint(withBody(r.Context(), r, said), said))
	call.Fingerprint = fmt.Appendf(content[:], "%s %s", r.Method, r.URL.RequestURI())
	m.serveOnce(w, r, call, body)
}

func (m *middleware) readBody(w http.ResponseWriter, r *http.Request) (body []byte, ok bool) {
	limit := m.cfg.MaxRequestBytes
	var err error
	if r.ContentLength > limit {
		err = &http.MaxBytesError{Limit: limit}
	} else if r.Body != nil {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if large, is := errors.AsType[*http.MaxBytesError](err); is {
		problem(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is larger than %d bytes.", large.Limit))
	} else if err != nil {
		problem(w, http.StatusBadRequest, "The body did not arrive whole. Send the request again.")
	}
	return body, err == nil
}

func withBody(ctx context.Context, r *http.Request, body []byte) *http.Request {
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r
}

var errNotKept = errors.New("the response asks for a retry")

// serveOnce runs the handler, or replays what it answered.
func (m *middleware) serveOnce(w http.ResponseWriter, r *http.Request, call once.Call, body []byte) {
	ctx := context.WithoutCancel(r.Context())
	if deadline, ok := r.Context().Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	var fresh *response
	stored, err := once.Run(ctx, m.backend, call, func(ctx context.Context) ([]byte, time.Duration, error) {
		rec := newRecorder(w.Header())
		req := withBody(ctx, r, body)
		defer func() {
			// The server cleans up only after the request that it made.
			if req.MultipartForm != nil && req.MultipartForm != r.MultipartForm {
				_ = req.MultipartForm.RemoveAll()
			}
		}()
		m.next.ServeHTTP(rec, req)
		if rec.status == 0 && ctx.Err() != nil {
			return nil, 0, ctx.Err() // it gave up: that is no empty 200
		}
		if fresh = rec.finish(); fresh.asksForRetry() {
			return nil, 0, errNotKept
		}
		encoded, err := fresh.encode(m.cfg.MaxResponseBytes)
		return encoded, 0, err
	})
	switch {
	case errors.Is(err, once.ErrNotStored):
		// The effects stand, and an error would invite their repetition.
		m.log(r, "idemhttp: a response was sent but may not be stored", err)
		fresh.send(w)
	case errors.Is(err, errNotKept), err == nil && fresh != nil:
		fresh.send(w)
	case errors.Is(err, once.ErrBusy):
		w.Header().Set("Retry-After", "1")
		problem(w, http.StatusConflict, "The first request with this Idempotency-Key is still running. Send it again shortly.")
	case errors.Is(err, once.ErrMismatch):
		problem(w, http.StatusUnprocessableEntity, "This Idempotency-Key was used for a different request. Use a new key.")
	case err != nil:
		m.log(r, "idemhttp: a request could not be protected", err)
		w.Header().Set("Retry-After", "1")
		problem(w, http.StatusServiceUnavailable, "The request could not be completed. Send it again with the same Idempotency-Key.")
	default:
		m.replay(w, r, stored)
	}
}

func (m *middleware) replay(w http.ResponseWriter, r *http.Request, stored []byte) {
	first, err := decodeResponse(stored)
	switch {
	case err != nil:
		m.log(r, "idemhttp: a stored response cannot be read", err)
		problem(w, http.StatusGone, "The first request with this Idempotency-Key was carried out, but its response cannot be read.")
	case first.TooLarge:
		problem(w, http.StatusGone, fmt.Sprintf("The first request with this Idempotency-Key was answered with status %d, but its response was too large to keep.", first.Status))
	default:
		w.Header().Set(replayedHeader, "true")
		first.send(w)
	}
}

func (m *middleware) log(r *http.Request, message string, err error) {
	m.cfg.Logger.ErrorContext(r.Context(), message, "method", r.Method, "path", r.URL.Path, "error", err)
}
