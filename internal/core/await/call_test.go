package await_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/core/await"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestARepeatGetsTheFirstAnswer(t *testing.T) {
	rig.Each(t, func(t *testing.T, r *rig.Rig) {
		b := newBank(r)
		check := func() {
			t.Helper()
			b.wantReply("1", deposit{Account: "a", N: 5}, 5)
			b.wantReply("2", deposit{Account: "a", N: 2, Do: "fail once"}, 7)
			wantError(t, second(b.call("3", deposit{Account: "a", Do: "say nothing"})), consumer.ErrNoReply)
			wantError(t, second(b.call("4", deposit{Account: "a", Do: "refuse"})), consumer.ErrDeadLetter)
			wantError(t, second(b.call("1", deposit{Account: "a", N: 6})), idem.ErrMismatch, "already used")
			if runs := b.runs.Load(); runs != 5 {
				t.Errorf("the handler has run %d times, want 5", runs)
			}
		}
		w := b.start()
		check()
		w.Stop()
		check() // from the answers in the stream

		b.forget()
		b.start().AwaitReady()
		b.wantReply("1", deposit{Account: "a", N: 5}, 5) // from the token
		check()
	})
}

func TestTheConsumerAloneWorksOutKeyAndID(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.cfg.Ordered = true
	b.start(consumer.WithID(func(*msg) string { return "the same" }))
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() { b.wantReply(fmt.Sprint("id ", i%10), deposit{Account: "a", N: 5}, 5) })
	}
	callers.Wait()

	err := second(b.call("other", deposit{Account: "a", N: 6}))
	wantError(t, err, consumer.ErrDeadLetter, "other content")
	wantError(t, err, idem.ErrMismatch)
}

func TestEachPartitionAnswersItsCalls(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	b := newBank(rig.New(t))
	b.cfg.Ordered, b.cfg.Partitions = true, 2
	b.start()
	w := b.start()
	b.AwaitShares(1, 1)
	check := func() {
		t.Helper()
		for p := range 2 {
			b.wantReply(fmt.Sprint(p), deposit{Account: rig.KeyIn(p, 2), N: 5 + p}, 5+p)
		}
		wantError(t, second(b.call("no key", deposit{})), consumer.ErrDeadLetter)
	}
	check()
	w.Stop()
	check()
	b.Publish(&nats.Msg{Subject: request("", deposit{}).Subject, Header: nats.Header{nats.MsgIdHdr: {"plain"}}, Data: []byte(`{"Account":"a"}`)})
	wantError(t, second(b.call("plain", deposit{Account: "a"})), nil, "has left no answer")
}

func TestADeadLetterIsAnAnswer(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	w := b.start()
	refused := deposit{Account: "a", N: 1, Do: "refuse"}
	wantError(t, second(b.call("1", refused)), consumer.ErrDeadLetter, "the account is closed")
	wantError(t, second(b.call("2", []byte("{"))), consumer.ErrDeadLetter, "cannot decode")
	wantError(t, second(b.call("3", deposit{})), consumer.ErrDeadLetter, "key is empty")
	wantError(t, second(b.call("4", deposit{Account: "a", Do: "say too much"})), consumer.ErrDeadLetter, "the limit is 65536")

	// The first answer stands, although a redrive carries the request out.
	b.fixed.Store(true)
	b.OK(b.Own().Redrive(t.Context(), b.Letters(4)[0]))
	b.Await(consumer.Done, 1)
	b.Settle(w)
	wantError(t, second(b.call("1", refused)), consumer.ErrDeadLetter)
}

func TestTheRedriveOfAnUnreadableRequestAnswersIt(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	w := b.start(consumer.WithID(func(*msg) string { panic("a bug") }))
	d := deposit{Account: "a", N: 1}
	wantError(t, second(b.call("1", d)), consumer.ErrDeadLetter, "a bug")
	letter := b.Letters(1)[0]
	w.Stop()
	b.start()
	b.OK(b.Own().Redrive(t.Context(), letter))
	testenv.Eventually(t, "the reply", func() bool {
		n, err := b.call("1", d)
		return n == 1 && err == nil
	})
}

func TestACallOutlivesItsTimeoutAndItsWorker(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	w := b.start()
	w.AwaitReady()
	w.Stop()
	d := deposit{Account: "a", N: 3}
	ctx, cancel := context.WithCancel(t.Context())
	first := inBackground(func() (int, error) { return consumer.Call[int](ctx, b.JS, b.cfg, request("1", d)) })
	testenv.Eventually(t, "the request", func() bool { return len(b.Messages("IN")) == 1 })
	cancel()
	wantError(t, rig.Receive(t, first).err, context.Canceled)

	again := inBackground(func() (int, error) { return b.call("1", d) })
	b.start()
	wantOutcome(t, again, 3)
}

func TestARequestThatCannotBeAnsweredIsNotPublished(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.start().AwaitReady()
	for _, c := range []struct {
		req  consumer.Request
		want error
		text string
	}{
		{consumer.Request{Subject: "in.other", ID: "1"}, consumer.ErrWrongSubject, `filter is ["in.test"]`},
		{consumer.Request{Subject: "out.test", ID: "1"}, consumer.ErrWrongSubject, "stream IN takes"},
		{consumer.Request{Subject: "in.*", ID: "1"}, consumer.ErrConfig, "wildcard"},
		{request("", nil), consumer.ErrConfig, "Request.ID"},
		{request(" 1", nil), consumer.ErrConfig, "Request.ID"},
		{request("1\r\nA: b", nil), consumer.ErrConfig, "Request.ID"},
		{request(strings.Repeat("1", 1025), nil), consumer.ErrConfig, "Request.ID"},
		{request("1", make([]byte, 1<<20)), consumer.ErrConfig, "max_payload"},
		{request("1", func() {}), nil, "unsupported type"},
		{consumer.Request{Subject: "in.test", ID: "1", Header: nats.Header{nats.MsgIdHdr: {"2"}}}, consumer.ErrConfig, nats.MsgIdHdr},
	} {
		wantError(t, second(consumer.Call[int](patient(t), b.JS, b.cfg, c.req)), c.want, c.text)
	}
	wantError(t, second(consumer.Call[int](t.Context(), nil, b.cfg, request("1", nil))), consumer.ErrConfig, "nil")
	if n := len(b.Messages("IN")) + len(b.Messages("OUT")); n != 0 {
		t.Errorf("%d requests were published", n)
	}
	wantError(t, second(consumer.Call[string](patient(t), b.JS, b.cfg, request("1", deposit{Account: "a"}))), nil, "decode the reply")
}

func TestTheStoredSubjectCounts(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.CreateStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, SubjectTransform: &jetstream.SubjectTransformConfig{Source: "in.>", Destination: "kept.>"}})
	b.cfg.Subjects = []string{"kept.test"}
	b.start()
	b.wantReply("1", deposit{Account: "a", N: 1}, 1)
	wantError(t, second(consumer.Call[int](patient(t), b.JS, b.cfg, consumer.Request{Subject: "in.other", ID: "2"})), consumer.ErrWrongSubject)
}

func TestARepeatMayDifferOnlyInInjectedHeaders(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.ReplaceStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
	b.start()
	cfg, traces := b.cfg, 0
	cfg.Hooks = []consumer.Hooks{{Inject: func(_ context.Context, h nats.Header) { traces++; h.Set("Trace", fmt.Sprint(traces)) }}}
	req := request("1", deposit{Account: "a", N: 1})
	req.Header = nats.Header{"A": {"1"}, "B": {"2"}, "C": {"3"}}
	for range 10 {
		rig.Must(consumer.Call[int](patient(t), b.JS, cfg, req))(t)
	}
	if traces != 10 || len(req.Header) != 3 {
		t.Errorf("Inject was called %d times, and the caller's header is %v", traces, req.Header)
	}
	req.Header.Set("A", "other")
	wantError(t, second(consumer.Call[int](patient(t), b.JS, cfg, req)), idem.ErrMismatch)
}

func TestSilenceEndsInAnError(t *testing.T) {
	await.Hurry(t)
	b := newBank(rig.New(t))
	d := deposit{Account: "a", N: 1}
	wantError(t, second(b.call("1", d)), consumer.ErrNotRunning, "ONCEFLOW_test")
	wantError(t, second(b.wait(b.Store, "a", 1)), consumer.ErrNotRunning)

	b.start().AwaitReady()
	wantError(t, second(b.wait(rig.SQLite(t), "a", 1)), consumer.ErrNotRunning, "this store")
	b.Publish(&nats.Msg{Subject: "in.test", Header: nats.Header{nats.MsgIdHdr: {"1"}}, Data: []byte(`{"Account":"a","N":1}`)})
	wantError(t, second(b.call("1", d)), nil, "without Call")
}

func TestThePollsFindWhatWasNotHeard(t *testing.T) {
	await.Hurry(t)
	b := newBank(rig.New(t))
	w := b.start()
	w.AwaitReady()
	w.Stop()

	// The server now hands what the worker says to the stream, and to no subscriber of those subjects.
	own := rig.Must(b.JS.Stream(t.Context(), "ONCEFLOW_test"))(t).CachedInfo().Config
	own.Subjects = append(own.Subjects, "unheard.>")
	own.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "unheard.>", Destination: "onceflow.test.>"}
	b.CreateStream(own)
	for _, kind := range []string{"mark", "answer"} {
		b.OK(b.NATS.Server().GlobalAccount().AddMapping("onceflow.test."+kind+".*", "unheard."+kind+".$1"))
	}
	waiter, _, _ := b.waiting("a", 1)
	caller := inBackground(func() (int, error) { return b.call("1", deposit{Account: "a", N: 1}) })
	testenv.Eventually(t, "the request", func() bool { return len(b.Messages("IN")) == 1 })
	b.start()
	wantOutcome(t, caller, 1)
	wantOutcome(t, waiter, 1)
}

func TestNoAnswerLeavesBeforeTheJournalAndTheMark(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.cfg.Journal = time.Hour
	b.start().AwaitReady()
	sub := rig.Must(b.JS.Conn().SubscribeSync(">"))(t)
	b.wantReply("1", deposit{Account: "a", N: 12345}, 12345)

	journalled, marked := false, false
	for {
		m := rig.Must(sub.NextMsgWithContext(patient(t)))(t)
		mark, _ := ownmsg.DecodeMark(m.Data)
		switch {
		case m.Subject == "onceflow-journal.test" && bytes.Contains(m.Data, []byte("12345")):
			journalled = true
		case strings.HasPrefix(m.Subject, "onceflow.test.mark.") && len(mark.Changed) > 0:
			marked = journalled
		case strings.HasPrefix(m.Subject, "onceflow.test.answer."):
			if !marked {
				t.Errorf("the answer came first; journalled: %v", journalled)
			}
			return
		}
	}
}

// The first worker's commit stands, but the journal does not take it. A second finds the token.
func TestARepeatIsNotAnsweredBeforeTheJournalHasTheCommit(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.cfg.Journal, b.cfg.DrainTimeout = time.Hour, time.Millisecond
	conn, js := b.NATS.Connect(t)
	d, cut := deposit{Account: "a", N: 12345}, make(chan struct{})
	id := consumer.WithID(func(*msg) string { return "the same" })
	first := b.Start(consumer.NewKeyed(js, b.Store, b.cfg, func(m *msg) string { return m.Data.Account }, func(ctx context.Context, m *msg, a *account) error {
		<-cut
		conn.Close()
		return b.handle(ctx, m, a)
	}, id))
	b.Publish(d)
	testenv.Eventually(t, "the delivery", func() bool {
		stats, err := first.Stats(t.Context())
		return err == nil && stats.Unsettled == 1
	})
	b.start(id).AwaitReady()
	close(cut)
	wantError(t, first.Wait(), nats.ErrConnectionClosed)

	b.wantReply("repeat", d, 12345)
	for _, m := range b.Messages("ONCEFLOW-JOURNAL_test") {
		if bytes.Contains(m.Data, []byte("12345")) {
			return
		}
	}
	t.Error("the caller has a reply that the journal lacks")
}

func TestRepliesAreHealedFromTheJournal(t *testing.T) {
	t.Parallel()
	r, redis := rig.OnRedis(t)
	b := newBank(r)
	b.cfg.Journal, b.cfg.Lease = time.Hour, time.Second
	w := b.start()
	b.wantReply("1", deposit{Account: "a", N: 1}, 1)
	restore := redis.Backup()
	b.wantReply("2", deposit{Account: "a", N: 2}, 3)
	b.Settle(w)
	restore()
	b.AwaitLog("healed from the journal\" ")
	w.AwaitReady()
	w.Stop()
	b.forget()
	b.start().AwaitReady()
	b.wantReply("2", deposit{Account: "a", N: 2}, 3)
	if runs := b.runs.Load(); runs != 2 {
		t.Errorf("the handler has run %d times", runs)
	}
}

func TestOldAnswersAreTrimmed(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	b.start()
	wantError(t, second(b.call("1", deposit{Account: "a", Do: "refuse"})), consumer.ErrDeadLetter)
	b.Letters(1)
	if b.OK(b.Own().TrimAnswers(t.Context(), time.Hour)); b.answers() != 1 {
		t.Error("a recent answer was deleted")
	}
	if b.OK(b.Own().TrimAnswers(t.Context(), 0)); b.answers() != 0 {
		t.Error("an old answer was kept")
	}
	b.Letters(1)
}

func TestWaitingInsideAHandlerIsRefused(t *testing.T) {
	t.Parallel()
	b := newBank(rig.New(t))
	both := func(ctx context.Context) error {
		for _, err := range []error{
			second(consumer.Call[int](ctx, b.JS, b.cfg, request("inner", nil))),
			second(consumer.Wait(ctx, b.JS, b.Store, b.cfg, "a", func(*account) bool { return true })),
		} {
			if !errors.Is(err, consumer.ErrWouldBlock) || !strings.Contains(err.Error(), "idemhttp.Then") {
				t.Errorf("the error is %v", err)
			}
		}
		return nil
	}
	rig.Must(idem.Do(patient(t), b.Store, idem.Request{Scope: "s", ID: "1"}, func(ctx context.Context) (int, error) { return 0, both(ctx) }))(t)
	b.Start(consumer.New(b.JS, b.Store, b.cfg, func(ctx context.Context, _ *msg) error { return both(ctx) }))
	wantError(t, second(b.call("1", deposit{})), consumer.ErrNoReply)
	wantError(t, second(b.wait(b.Store, "a", 1)), consumer.ErrConfig, "without keys")
}
