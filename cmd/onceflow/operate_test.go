package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// site is real servers, and a consumer that notes each key's numbers.
type site struct {
	*rig.Rig
	redis *testenv.RedisServer
	fixed atomic.Bool // until then, an event with Fail set is a dead letter
}

type event struct {
	Key, Fail string
	N         int
}

func newSite(t *testing.T) *site {
	t.Parallel()
	r, redis := rig.OnRedis(t)
	return &site{Rig: r, redis: redis}
}

func (s *site) start(cfg consumer.Config) *rig.Worker {
	return s.Start(consumer.NewKeyed(s.JS, s.Store, cfg, func(m *consumer.Msg[event]) string { return m.Data.Key },
		func(_ context.Context, m *consumer.Msg[event], e *consumer.Entity[[]int]) error {
			if m.Data.Fail != "" && !s.fixed.Load() {
				return consumer.Permanent(errors.New(m.Data.Fail))
			}
			e.Data = append(e.Data, m.Data.N)
			return m.Emit("out.seen", m.Data.N)
		}))
}

func (s *site) seen(key string) []int {
	e, err := consumer.Get[[]int](s.T.Context(), s.Store, s.Config(), key)
	if err != nil {
		return nil
	}
	return e.Data
}

func (s *site) args(line string, more ...string) []string {
	return slices.Concat(strings.Fields(line), []string{"--nats", s.NATS.URL(), "--store", s.redis.URL()}, more)
}

func (s *site) run(line string, more ...string) result {
	s.T.Helper()
	return onceflow(s.T, s.args(line, more...)...)
}

// says fails the test unless the command ended with code and printed each text.
func (r result) says(t *testing.T, code int, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if r.code != code || !strings.Contains(r.stdout+r.stderr, text) {
			t.Fatalf("got exit code %d and\n%s%s\nwant %d and %q", r.code, r.stdout, r.stderr, code, text)
		}
	}
}

func objects[T any](t *testing.T, r result) (values []T) {
	t.Helper()
	if r.code != 0 {
		t.Fatalf("got %+v", r)
	}
	for line := range strings.Lines(r.stdout) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		values = append(values, v)
	}
	return values
}

func (s *site) status() admin.Status { return objects[admin.Status](s.T, s.run("status --json"))[0] }

func (s *site) awaitStalls(codes ...string) {
	s.T.Helper()
	testenv.Eventually(s.T, fmt.Sprint("stalls ", codes), func() bool {
		return slices.EqualFunc(s.status().Stalls, codes, func(stall admin.Notice, code string) bool { return stall.Code == code })
	})
}

func TestOperatorsCommandLines(t *testing.T) {
	s := newSite(t)
	s.run("status").says(t, 0, "No consumer has run")
	s.run("status orders").fails(t, command.ExitFailure, "none has run")
	s.start(s.Config()).AwaitReady()

	s.run("status orders").fails(t, command.ExitFailure, `no consumer "orders"; there are: test`)
	s.run("explain test nobody").fails(t, command.ExitFailure, `no entity, dead letter or unsent message for "nobody"`)
	s.run("dead show test 42").fails(t, command.ExitFailure, "no dead letter 42")
	s.run("dead redrive test 42 --yes").fails(t, command.ExitFailure, "no dead letter 42")
	s.run("dead redrive test --all").says(t, 0, "nothing was done")
	s.run("dead discard test --yes", "--key", "").fails(t, command.ExitUsage, "--key is empty")
	for line, want := range map[string]string{
		"explain test":                    "CONSUMER KEY|NUMBER",
		"dead discard test --yes":         "say which letters",
		"dead discard test A-1":           "use --key",
		"dead list test --since tomorrow": "is no time",
		"dead list test --limit 0":        "not above zero",
		"dead redrive test --rate NaN":    "not above zero",
		"pause test --for -1s":            "not above zero",
	} {
		s.run(line).fails(t, command.ExitUsage, want)
	}

	missing := filepath.Join(t.TempDir(), "missing")
	onceflow(t, "status", "--data", missing).fails(t, command.ExitFailure, "no data folder")
	if _, err := os.Stat(missing); err == nil {
		t.Error("looking at a data folder created it")
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 12, 25, 6, 0, 0, 0, time.UTC)
	for text, ago := range map[string]time.Duration{
		"90m": 90 * time.Minute, "2d": 48 * time.Hour, "2026-12-25": 6 * time.Hour, "2026-12-25 05:00": time.Hour,
		"2026-12-25 05:00:00Z": time.Hour, "2026-12-25T05:00:00+01:00": 2 * time.Hour,
	} {
		if got, err := parseTime(text, now); err != nil || now.Sub(got) != ago {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"-1h", "2000000d", "d", "5"} {
		if got, err := parseTime(text, now); err == nil {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

// Scripts depend on these names. Add to them, but change none.
func TestJSONNames(t *testing.T) {
	s := newSite(t)
	s.start(s.Config())
	s.Publish(event{Key: "a", N: 1}, event{Key: "a", Fail: "no"})
	id := s.Letters(1)[0].ID.String()
	const letter = "id time consumer key message_id stamp error cause attempts build subject blocking reused_id position"
	for line, names := range map[string]string{
		"status": "consumer stream durable ordered paused backlog in_flight retrying parked_keys overdue outbox_age_seconds " +
			"timers dead_letters partitions workers blocked_keys retrying_keys stalls",
		"explain test a":                    "consumer key entity timeline truncated parked timers unsent dead_letters",
		"dead list test":                    letter,
		"dead list test --group":            "cause pattern count keys first last builds example",
		"dead show test " + id:              letter + " data",
		"dead discard test --all --dry-run": "consumer action dry_run matched missing skipped done gone",
		"resume test":                       "consumer paused",
		"accept-loss test":                  "consumer store_lost lapsed details",
		"doctor":                            "level part setting",
	} {
		object := objects[map[string]any](t, s.run(line, "--json"))[0]
		for name := range strings.FieldsSeq(names) {
			if object[name] == nil {
				t.Errorf("%s: no %s in %v", line, name, object)
			}
		}
		if got, ok := object["id"]; ok && got != id {
			t.Errorf("%s: the id is %#v, not the string %s", line, got, id)
		}
	}
}

func TestUsersTextNeverSteersTheTerminal(t *testing.T) {
	const text = "a\x1b[2J\u009b31m\x7f\u202e\r\a\tz"
	s := newSite(t)
	cfg := s.Config()
	cfg.Ordered, cfg.BlockOnFailure = true, true
	s.start(cfg)
	data := strings.ReplaceAll(string(rig.Must(json.Marshal(event{Key: text, Fail: text}))(t)), `\u009b`, "\u009b")
	s.Publish(&nats.Msg{Subject: "in.test", Data: []byte(data), Header: nats.Header{"Note": {"a\x1b[2Jz"}}})
	id := s.Letters(1)[0].ID.String()

	for _, args := range [][]string{
		{"status"}, {"dead list test"}, {"dead list test --group"}, {"dead show test", id},
		{"dead redrive test --all --dry-run"}, {"explain test", text},
	} {
		for _, flags := range []string{"", " --json"} {
			r := s.run(args[0]+flags, args[1:]...)
			if r.code != 0 || strings.ContainsFunc(r.stdout+r.stderr, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%s%s: got %#v", args[0], flags, r)
			}
		}
	}
	s.run("dead list test").says(t, 0, `a\x1b[2J\u009b31m\x7f\u202e\r\a\tz`)
	if got := objects[admin.Letter](t, s.run("dead list test --json"))[0].Key; got != text {
		t.Errorf("JSON changed the key to %q", got)
	}
	s.run("dead show test --raw", id).prints(t, data)
}

func TestAcceptLossAfterTheStoreIsFlushed(t *testing.T) {
	s := newSite(t)
	w := s.start(s.Config())
	s.Publish(event{Key: "a", N: 1}, event{Key: "b", N: 2, Fail: "no"})
	s.Letters(1)
	s.Settle(w)
	recorded := rig.Must(s.Own().StoreID(t.Context()))(t)
	s.run("accept-loss test --yes").says(t, 0, "no loss to accept")
	if now := rig.Must(s.Own().StoreID(t.Context()))(t); now != recorded {
		t.Fatal("accept-loss forgot a store that was well")
	}

	s.OK(s.redis.Client(t).FlushAll(t.Context()).Err())
	if err := w.Wait(); !errors.Is(err, store.ErrForgot) || !strings.Contains(err.Error(), "onceflow accept-loss test") {
		t.Fatalf("the worker ended with %v", err)
	}
	s.awaitStalls("store_lost")
	s.run("doctor").says(t, command.ExitFailure, "UNSAFE", "accept-loss test")
	s.run("explain test a").fails(t, command.ExitFailure, "check --store")
	s.run("accept-loss test").says(t, command.ExitUsage, "entities, the timers", "add --yes")
	if err := s.start(s.Config()).Wait(); !errors.Is(err, store.ErrForgot) {
		t.Fatalf("before the loss was accepted, a worker ended with %v", err)
	}

	s.run("accept-loss test --yes").says(t, 0, "The loss is accepted")
	s.fixed.Store(true)
	w = s.start(s.Config())
	s.Publish(event{Key: "a", N: 3})
	s.run("dead redrive test --all --yes").says(t, 0, "Redrove 1 dead letter")
	s.Settle(w)
	if got := slices.Sorted(slices.Values(s.Out())); !slices.Equal(got, []string{"1", "2", "3"}) {
		t.Errorf("emitted %v", got)
	}
	s.awaitStalls()
	s.run("doctor").says(t, 0, "0 unsafe")
}

func TestAcceptLossAfterALapse(t *testing.T) {
	s := newSite(t)
	cfg := s.Config()
	cfg.Retention, cfg.Lease = time.Second, time.Second
	w := s.start(cfg)
	w.AwaitReady()
	w.Stop()
	// A worker takes a message, and dies.
	s.Publish(event{Key: "a", N: 1})
	rig.Must(rig.Must(s.JS.Consumer(t.Context(), "IN", rig.Name))(t).Next())(t)

	s.awaitStalls("no_workers", "lapsed")
	if err := s.start(cfg).Wait(); err == nil || !strings.Contains(err.Error(), "accept-loss") {
		t.Fatalf("the worker ended with %v", err)
	}
	before := s.progress()
	s.run("accept-loss test --yes").says(t, 0, "1 message of stream IN", "The loss is accepted")
	if got := rig.Must(s.Own().StoreID(t.Context()))(t); got == 0 {
		t.Error("accepting a lapse forgot the store")
	}
	if after := s.progress(); !after.Seen.After(before.Seen) {
		t.Errorf("the lapse still counts from %v", after.Seen)
	}
}

func (s *site) progress() registry.Progress {
	p, _, err := registry.Registry{Store: s.Backend(), Consumer: rig.Name}.Progress(s.T.Context())
	s.OK(err)
	return p
}

func TestDoctorLooksAtAStoreThatWorkersRefuse(t *testing.T) {
	s := newSite(t)
	s.OK(s.redis.Client(t).ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	s.run("doctor").says(t, command.ExitFailure, "UNSAFE   store: maxmemory-policy allkeys-lru", "fix:  set maxmemory-policy noeviction")
}
