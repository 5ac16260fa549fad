package consumer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// This file has users' functions that misbehave.

type ownError struct{ cause error }

func (e *ownError) Error() string { return e.cause.Error() }
func (e *ownError) Unwrap() error { return e.cause }

// misbehaviours each end a user's function in a way that is no ordinary error.
var misbehaviours = map[string]func() error{
	"panic":       func() error { panic("bug") },
	"Goexit":      func() error { runtime.Goexit(); return nil },
	"nil pointer": func() error { return (*ownError)(nil) },
}

// program is a consumer in which one function misbehaves for the message "bad".
type program struct {
	cfg        consumer.Config
	key, id    func(*msg) string
	handle     func(context.Context, *msg, *total) error
	misbehave  func(id string) error
	keepsGoing bool // the message is done all the same
}

var places = map[string]func(*program){
	"handler": func(p *program) {
		p.handle = func(ctx context.Context, m *msg, e *total) error {
			if err := add(ctx, m, e); err != nil {
				return err
			}
			return p.misbehave(m.ID)
		}
	},
	"key": func(p *program) { p.key = func(m *msg) string { return m.Data.Key + p.text(m.Data.ID) } },
	"id":  func(p *program) { p.id = func(m *msg) string { return m.Data.ID + p.text(m.Data.ID) } },
	"codec": func(p *program) {
		p.cfg.Codec = consumer.NewCodec(func(e *event) ([]byte, error) { return json.Marshal(e) }, func(data []byte, e *event) error {
			if err := json.Unmarshal(data, e); err != nil {
				return err
			}
			return p.misbehave(e.ID)
		})
	},
	"entity codec": func(p *program) {
		p.cfg.EntityCodec = consumer.NewCodec(func(n *int) ([]byte, error) {
			if *n > 100 {
				return nil, p.misbehave("bad")
			}
			return json.Marshal(n)
		}, func(data []byte, n *int) error { return json.Unmarshal(data, n) })
	},
	"Around": func(p *program) {
		p.hook(consumer.Hooks{Around: func(ctx context.Context, m consumer.Meta, next func(context.Context) error) error {
			if err := next(ctx); err != nil {
				return err
			}
			return p.misbehave(m.ID)
		}})
	},
	"Inject": func(p *program) {
		type idKey struct{}
		p.hook(consumer.Hooks{
			Around: func(ctx context.Context, m consumer.Meta, next func(context.Context) error) error {
				return next(context.WithValue(ctx, idKey{}, m.ID))
			},
			Inject: func(ctx context.Context, _ nats.Header) { p.text(ctx.Value(idKey{}).(string)) },
		})
	},
	"Backoff": func(p *program) {
		p.keepsGoing, p.cfg.MaxAttempts = false, 1000
		p.cfg.Backoff = func(int) time.Duration { p.text("bad"); return 0 }
		p.handle = func(ctx context.Context, m *msg, e *total) error {
			if m.ID == "bad" {
				return errors.New("no")
			}
			return add(ctx, m, e)
		}
	},
	"Settled": func(p *program) {
		p.keepsGoing = true
		p.hook(consumer.Hooks{Settled: func(m consumer.Meta, _ consumer.Outcome, _ error) { p.text(m.ID) }})
	},
	"Committed": func(p *program) {
		p.keepsGoing = true
		p.hook(consumer.Hooks{Committed: func(consumer.Commit) { p.text("bad") }})
	},
}

// hook puts hooks before the rig's own, which must still be called.
func (p *program) hook(h consumer.Hooks) { p.cfg.Hooks = append([]consumer.Hooks{h}, p.cfg.Hooks...) }

// text misbehaves in a function that returns no error, and uses any that it gets.
func (p *program) text(id string) string {
	if err := p.misbehave(id); err != nil {
		return err.Error()
	}
	return ""
}

func TestNoUserFunctionKillsTheProcessOrStallsAKey(t *testing.T) {
	t.Parallel()
	for place, put := range places {
		for how, misbehave := range misbehaviours {
			t.Run(place+" "+how, func(t *testing.T) {
				t.Parallel()
				r := rig.New(t)
				p := &program{cfg: r.Config(), key: byKey, id: func(m *msg) string { return m.Data.ID }, handle: add}
				p.cfg.Concurrency, p.cfg.MaxAttempts = 1, 2
				p.misbehave = func(id string) error {
					if id == "bad" {
						return misbehave()
					}
					return nil
				}
				put(p)
				r.Publish(event{"before", "k", 1}, event{"bad", "k", 1000}, event{"after", "k", 1})
				w := r.Start(consumer.NewKeyed(r.JS, r.Store, p.cfg, p.key, p.handle, consumer.WithID(p.id)))
				switch {
				case p.keepsGoing:
					r.Await(consumer.Done, 3)
					r.AwaitLog("a hook failed")
					r.Settle(w)
					wantOut(t, r, "before", "bad", "after")
					return
				case place == "Backoff":
					r.AwaitLog("Config.Backoff")
					r.AwaitOut(2)
				default:
					if l := r.Letters(1)[0]; !strings.Contains(string(l.Data), "bad") || !strings.Contains(l.Error, how) {
						t.Errorf("the dead letter of %s says %q", l.Data, l.Error)
					}
					r.Settle(w)
				}
				wantOut(t, r, "before", "after")
				wantTotal(t, r, "k", 2)
			})
		}
	}
}

func TestAForgivenErrorCommitsNoneOfItsEffects(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t).Open(t)
	rig.Must(db.ExecContext(t.Context(), "CREATE TABLE seen (id text)"))(t)
	r := rig.On(t, rig.Must(sqlstore.New(t.Context(), db, sqlstore.Config{}))(t))
	cfg := r.Config()
	cfg.Hooks = append(cfg.Hooks, consumer.Hooks{Around: func(ctx context.Context, _ consumer.Meta, next func(context.Context) error) error {
		_ = next(ctx)
		return nil
	}})
	r.Publish(event{"good", "k", 1}, event{"bad", "k", 10}, event{"bad", "unknown", 10})
	w := startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
		tx, err := sqlstore.Tx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, "INSERT INTO seen VALUES (?)", m.ID)
		}
		if m.ID == "bad" {
			e.SetTimer("t", time.Hour)
			err = errors.New("no")
		}
		return errors.Join(err, add(ctx, m, e))
	})
	r.Await(consumer.Done, 3)
	r.Settle(w)
	wantOut(t, r, "good")
	wantTotal(t, r, "k", 1)
	var rows int
	r.OK(db.QueryRowContext(t.Context(), "SELECT count(*) FROM seen").Scan(&rows))
	if _, err := consumer.Get[int](t.Context(), r.Store, cfg, "unknown"); rows != 1 || !errors.Is(err, idem.ErrNotFound) || rig.Must(w.Stats(t.Context()))(t).Timers > 0 {
		t.Errorf("%d rows, or a timer, or an entity (%v)", rows, err)
	}
}

func TestAnEntityOutlastsItsExpiryWhileItsHandlerRuns(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		var runs atomic.Int64
		w := startKeyed(r, r.Config(), func(ctx context.Context, m *msg, e *total) error {
			e.Data++
			if m.ID == "first" {
				e.ExpireAfter(time.Duration(m.Data.N) * time.Second)
				return nil
			}
			for runs.Add(1); ; time.Sleep(10 * time.Millisecond) {
				if _, err := consumer.Get[int](ctx, r.Store, r.Config(), m.Key); err != nil {
					e.ExpireAfter(0)
					return m.Emit("out.x", fmt.Append(nil, e.Version))
				}
			}
		})
		// On a slow machine the entity is gone before the second message is claimed.
		for life, done := 1, 0; ; life, done = 2*life, done+2 {
			key := fmt.Sprint(life)
			r.Publish(event{"first", key, life})
			r.Await(consumer.Done, done+1)
			runs.Store(0)
			r.Publish(event{"second", key, 0})
			r.Await(consumer.Done, done+2)
			r.Settle(w)
			if runs.Load() != 1 {
				t.Fatalf("the handler ran %d times", runs.Load())
			}
			if out := r.Out(); out[len(out)-1] != "0" {
				wantTotal(t, r, key, 2)
				return
			}
		}
	})
}

func TestAStoreThatNoConstructorMadeIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	_, err := consumer.New(r.JS, &idem.Store{}, r.Config(), echo)
	wantError(t, err, "redisstore.New")
}
