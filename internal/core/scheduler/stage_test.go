package scheduler_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/gate"
	"github.com/onceflow/onceflow/internal/core/handling"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/scheduler"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// stage plays the driver, the store and the handler to a scheduler, as a scenario tells it to.
// A message is written key/id, or /id if it has no key, with any other content after a colon.
type stage struct {
	t   *testing.T
	out io.Writer
	s   *scheduler.Scheduler

	rules       handling.Rules
	now         time.Time
	confirming  bool // the server confirms the durable consumers whenever time passes
	sequence    uint64
	deliveries  uint64
	lastID      idgen.ID
	claim       scheduler.Claim
	commit      scheduler.Commit
	running     []*scheduler.Turn
	entities    map[string]store.Entity
	handlerDoes []string
	lastSlot    time.Time
	breakers    gate.Breakers
	group       string // of every message
}

const lease = 8 * time.Second

func newStage(t *testing.T, out io.Writer) *stage {
	return &stage{t: t, out: out, now: time.Unix(1e9, 0), entities: map[string]store.Entity{}}
}

func (s *stage) say(format string, args ...any) { fmt.Fprintf(s.out, "  "+format+"\n", args...) }

func (s *stage) command(name string, args []string) {
	do := map[string]func([]string){
		"start": s.start, "deliver": s.deliver, "redrive": s.redrive, "room": s.room,
		"claim": s.nextClaim, "claimed": s.claimed, "run": s.run, "handle": s.handle, "commit": s.nextCommit, "committed": s.committed,
		"wait": s.wait, "renew": s.renew, "obstacle": s.obstacle, "describe": s.describe,
		"grant": s.grant, "share": s.share, "overdue": s.overdue, "unable": func([]string) { s.say("%t", s.s.Unable(s.now)) },
		"published": func(keys []string) { s.s.Published(keys) },
		"adopted":   func(keys []string) { s.s.Unpublished(keys) },
		"owned":     func(args []string) { s.s.Owned(s.now.Add(s.duration(args[0]))) },
		"silence":   func([]string) { s.confirming = false },
		"confirm":   func([]string) { s.confirming = true; s.s.Confirmed(s.now, s.now, lease) },
		"changed":   func([]string) { s.s.Changed() },
		"stop":      func(args []string) { s.s.Stop(s.now.Add(s.duration(args[0]))) },
		"abandon":   func([]string) { s.s.Abandon(fault.ErrLeaseLost) },
		"leave":     func([]string) { s.s.Leave(s.now) },
		"drained":   func([]string) { s.say("%t; cancelled handlers: %t", s.s.Drained(), s.s.CancelledHandlers()) },
	}[name]
	if do == nil {
		s.t.Fatalf("there is no command %q", name)
	}
	do(args)
	s.act()
}

// act prints the scheduler's actions.
func (s *stage) act() {
	actions := s.s.Actions(s.now)
	for _, t := range actions.Interrupts {
		s.say("interrupt: %v", t.Cause)
	}
	var answers []broker.Answer
	if actions.Answer {
		answers = s.s.TakeAnswers(s.now)
	}
	for _, a := range answers {
		verb := map[broker.Verb]string{broker.Ack: "ack", broker.Nak: "nak", broker.Extend: "extend"}[a.Verb]
		if a.Delay > 0 {
			a.Reply += " for " + a.Delay.String()
		}
		if a.Notice != nil {
			a.Reply += " after its notice"
		}
		s.say("%s %s", verb, a.Reply)
	}
	for _, o := range actions.Outcomes {
		s.say("outcome %d: %s", o.Meta.Sequence, o.Outcome)
	}
	for _, lost := range actions.Forgive {
		s.say("forgive %s", lost.Key)
	}
	if actions.Rewind {
		s.say("rewind")
	}
}

func (s *stage) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

func (s *stage) number(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

// settings reads arguments of the form name=value. A bare name has the value "true".
func settings(args []string) map[string]string {
	set := map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		set[name] = cmp.Or(value, "true")
	}
	return set
}

// start [ordered] [cumulative] [blocking] [concurrency=N] [timeout=D] [rate=N] [breaker] [held=N] [group=NAME]
func (s *stage) start(args []string) {
	set := settings(args)
	s.rules = handling.Rules{
		Name: "test", Ordered: set["ordered"] != "", BlockOnFailure: set["blocking"] != "", MaxAttempts: 10,
		Backoff: func(int) time.Duration { return time.Second },
		Handler: handling.Handler{
			Decode: func(_ *handling.Meta, data []byte) (handling.Decoded, error) {
				name, _, _ := strings.Cut(string(data), ":")
				key, id, _ := strings.Cut(name, "/")
				return handling.Decoded{Value: name, Key: key, ID: id, Content: data}, nil
			},
			Attach: func(value any, _ *handling.Meta, _ *handling.Run) any { return value },
			Handle: s.handler,
		},
	}
	cfg := scheduler.Config{Rules: &s.rules, Policy: scheduler.Unordered{}, Lease: lease, Concurrency: int(s.number(cmp.Or(set["concurrency"], "4")))}
	cfg.Timeout, cfg.Breaker, cfg.MaxHeld = s.duration(cmp.Or(set["timeout"], "0")), set["breaker"] != "", int(s.number(cmp.Or(set["held"], "0")))
	cfg.NewTurn = func() *scheduler.Turn { return new(scheduler.Turn) }
	cfg.AckSubject = func(sequence, _ uint64) string { return fmt.Sprint(sequence) }
	if s.group = set["group"]; set["rate"] != "" {
		s.rules.Rate = gate.Rate{N: int(s.number(set["rate"])), Per: time.Second}
	}
	if s.rules.Ordered {
		cfg.Policy, cfg.Cumulative = scheduler.Ordered{}, set["cumulative"] != ""
		s.rules.Handler.Keyed = !cfg.Cumulative
	}
	s.s, s.confirming = scheduler.New(s.now, cfg), true
	s.s.Confirmed(s.now, s.now, lease)
}

// deliver MESSAGE... A message takes the next sequence, or with @N that one again. The word
// "astray" stands for a delivery that is lost on the way, and "settled" for one that needs only an ack.
// A message that ends in ? has a caller.
func (s *stage) deliver(messages []string) {
	var batch []*scheduler.Delivery
	for _, message := range messages {
		message, again, redelivered := strings.Cut(message, "@")
		seq := s.sequence + 1
		if redelivered {
			seq = s.number(again)
		}
		s.sequence, s.deliveries = max(s.sequence, seq), s.deliveries+1
		d := &scheduler.Delivery{Sequence: seq, Number: s.deliveries, Reply: fmt.Sprint(seq)}
		meta := handling.Meta{Consumer: s.rules.Name, Sequence: seq}
		if strings.HasSuffix(message, "?") {
			meta.Header = nats.Header{ownmsg.CallHeader: {ownmsg.Names(s.rules.Name).Call("digest")}}
		}
		s.rules.Identify(&d.Job, meta, []byte(message))
		d.Gate.Name = s.group
		if message == "settled" {
			d.Skip = handling.Duplicate
		}
		if message != "astray" {
			batch = append(batch, d)
		}
	}
	if err := s.s.Delivered(s.now, batch); err != nil {
		s.say("%v", err)
	}
}

// redrive MESSAGE brings the dead letter that blocks the message's key back through the inbox.
func (s *stage) redrive(args []string) {
	key, id, _ := strings.Cut(args[0], "/")
	body, _ := envelope.Decode(s.entities[key].Body)
	d := &scheduler.Delivery{Feed: scheduler.Inbox, Sequence: 1, Reply: "inbox"}
	s.rules.IdentifyInbox(&d.Job, handling.Meta{}, ownmsg.Redrive, &ownmsg.Letter{ID: idgen.ID(body.Blocked), Key: key, MessageID: id, Data: []byte(args[0]), Blocking: true})
	if err := s.s.Delivered(s.now, []*scheduler.Delivery{d}); err != nil {
		s.say("%v", err)
	}
}

func (s *stage) room([]string) {
	s.say("source %d, inbox %d", s.s.Room(s.now, scheduler.Source), s.s.Room(s.now, scheduler.Inbox))
	s.s.Pulled(s.now, scheduler.Source)
}

func keyName(key string) string {
	return cmp.Or(strings.TrimPrefix(key, handling.WholeStream), "no key")
}

func names(t *scheduler.Turn) (ids []string) {
	for _, it := range t.Items() {
		ids = append(ids, it.Meta.ID)
	}
	return ids
}

func (s *stage) nextClaim([]string) {
	if !s.s.NextClaim(&s.claim) {
		s.say("nothing")
	}
	for i, t := range s.claim.Turns {
		alone := map[bool]string{true: " alone"}[s.claim.Alone]
		s.say("%s: %s%s", keyName(s.claim.Groups[i].Key), strings.Join(names(t), " "), alone)
	}
}

// claimed [KEY=busy] [ID=finished|mismatch|later|suspect]... Every other token is the worker's.
func (s *stage) claimed(args []string) {
	answers := settings(args)
	for i, t := range s.claim.Turns {
		g := &s.claim.Groups[i]
		g.Busy = answers[g.Key] == "busy"
		for j, id := range names(t) {
			token := &g.Tokens[j]
			token.Answer, token.Token, token.Wait = store.Yours, store.Token{State: store.Claimed, Stamp: 1}, 0
			switch answers[id] {
			case "finished":
				token.Answer = store.Finished
			case "mismatch":
				token.Answer = store.Mismatch
			case "later":
				token.Answer, token.Wait = store.Later, 5*time.Second
			case "suspect":
				token.Token.Strikes = handling.MaxStrikes
			}
		}
		t.Begin(handling.NewSetting(&s.rules, s, s), s.entities[g.Key])
	}
	s.s.Claimed(s.now, s.now, &s.claim)
}

// run starts every turn that may run.
func (s *stage) run([]string) {
	before := len(s.running)
	for t := s.s.NextTurn(s.now); t != nil; t = s.s.NextTurn(s.now) {
		s.running = append(s.running, t)
		s.say("handler for %s", t.Current().Meta.ID)
	}
	if len(s.running) == before {
		s.say("nothing")
	}
}

// handle ID [emit] [fail|permanent|snooze|down]... has a running handler return.
func (s *stage) handle(args []string) {
	i := slices.IndexFunc(s.running, func(t *scheduler.Turn) bool { return strings.HasPrefix(t.Current().Meta.ID, args[0]) })
	if i < 0 {
		s.t.Fatalf("no handler is running for %s", args[0])
	}
	t := s.running[i]
	s.handlerDoes, t.Watch = args[1:], &handling.Watch{Supervisor: supervisor{s, t}}
	if it := t.Current(); s.s.Handled(s.now, t, t.Play(s.t.Context(), &it.Job, it.Claimed)) {
		s.say("handler for %s", t.Current().Meta.ID)
	} else {
		s.running = slices.Delete(s.running, i, i+1)
	}
}

func (s *stage) handler(_ context.Context, _ any, run *handling.Run) (err error) {
	for _, act := range s.handlerDoes {
		switch act {
		case "emit":
			err = run.Emit("out", nil, []byte("x"), 0)
		case "fail":
			err = errors.New("failed")
		case "permanent":
			err = handling.Permanentf("failed")
		case "down":
			err = &handling.DownError{Err: errors.New("down"), For: 2 * time.Second}
		case "snooze":
			err = &handling.SnoozeError{For: time.Minute}
		}
	}
	return err
}

func (s *stage) nextCommit([]string) {
	if !s.s.NextCommit(&s.commit) {
		s.say("nothing")
	}
	s.commit.Describe()
	for _, g := range s.commit.Groups {
		var states []string
		for _, token := range g.Tokens {
			states = append(states, map[store.State]string{store.Done: "done", store.Dead: "dead", store.Released: "released"}[token.Token.State])
		}
		s.say("%s: %s; entries: %d", keyName(g.Key), strings.Join(states, " "), g.Entries)
	}
}

// committed [KEY=refused]...
func (s *stage) committed(args []string) {
	verdicts := settings(args)
	for i := range s.commit.Groups {
		g := &s.commit.Groups[i]
		if g.Committed = verdicts[g.Key] == ""; g.Committed && g.Entity != nil {
			s.entities[g.Key] = *g.Entity
		}
	}
	s.s.Committed(s.now, &s.commit)
}

// wait DURATION lets time pass, with a tick whenever one is due.
func (s *stage) wait(args []string) {
	for end := s.now.Add(s.duration(args[0])); s.now.Before(end); {
		s.now = slices.MinFunc([]time.Time{end, s.s.NextTick()}, time.Time.Compare)
		if s.confirming {
			s.s.Confirmed(s.now, s.now, lease)
		}
		s.s.Tick(s.now)
	}
}

// renew [KEY=lost]...
func (s *stage) renew(args []string) {
	renewals := s.s.NextRenewals(s.now)
	if renewals == nil {
		s.say("nothing")
	}
	for _, r := range renewals {
		for i := range r.Leased {
			r.Leased[i].Lost = settings(args)[r.Leased[i].Key] != ""
			s.say("%s", r.Leased[i].Key)
		}
		s.s.Renewed(s.now, r)
	}
}

// obstacle claims|commits|acks|full|overdue on|off
func (s *stage) obstacle(args []string) {
	s.s.SetObstacle(s.now, map[string]scheduler.Obstacle{
		"claims": scheduler.ClaimsFail, "commits": scheduler.CommitsFail, "acks": scheduler.AcksFail,
		"full": scheduler.OutboxFull, "overdue": scheduler.OutboxOverdue,
	}[args[0]], args[1] == "on")
}

func (s *stage) describe([]string) {
	var w registry.Worker
	s.s.Describe(s.now, &w)
	s.say("in flight %d, held back %d, retrying %q, blocked %q, oldest at work %d", w.InFlight, w.HeldBack, w.RetryingKeys, w.BlockedKeys, w.OldestAtWork)
	if w.StuckCount+w.Throttled > 0 {
		s.say("stuck %v, jammed %t, throttled %d", w.Stuck, w.Jammed, w.Throttled)
	}
	var acked []string
	for _, r := range s.s.AckedAbove(scheduler.Source, s.now) {
		acked = append(acked, fmt.Sprint(r.First, "-", r.Last))
	}
	s.say("acked above the floor %v, postponed %v", acked, s.s.Postponed(s.now, 0))
}

// The stage is the handler's handling.World and handling.Clock.

func (s *stage) NewID() (idgen.ID, error) { s.lastID++; return s.lastID, nil }
func (s *stage) Nonce() uint64            { return 0 }
func (s *stage) MaxPayload() int          { return 1 << 20 }
func (s *stage) Backend() store.Backend   { return nil }
func (s *stage) NewerCode(context.Context) (handling.NewerCode, error) {
	return handling.NoNewerCode, nil
}
func (s *stage) Describe(*[]byte) {}
func (s *stage) Now() time.Time   { return s.now }
func (s *stage) Began() time.Time { return s.now }
