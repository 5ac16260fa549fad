package main_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/internal/cli/streams"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

const (
	modulePath = "github.com/onceflow/onceflow"
	siteLease  = 2 * time.Second
	ordinary   = order.Namespace("")
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a folder to run the real program in, with the environment that leads it to
// its servers.
type site struct {
	t       *testing.T
	program string
	dir     string
	env     []string
	js      jetstream.JetStream

	launched []*testenv.Process
}

// bareSite has no servers, so the program uses its embedded ones.
func bareSite(t *testing.T) *site {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "ONCEFLOW_") })
	return &site{t: t, program: testenv.Build(t, modulePath+"/cmd/orderworker"), dir: t.TempDir(), env: env}
}

// newSite runs NATS as a process, which the race detector does not slow.
func newSite(t *testing.T, storeURL string) *site {
	return newSiteOn(t, testenv.NATSProcess(t), storeURL)
}

type natsServer interface {
	rig.Connector
	URL() string
}

func newSiteOn(t *testing.T, server natsServer, storeURL string) *site {
	s := bareSite(t)
	_, s.js = server.Connect(t)
	s.env = append(s.env, "ONCEFLOW_NATS="+server.URL(), "ONCEFLOW_STORE="+storeURL, "ONCEFLOW_LEASE="+siteLease.String())
	return s
}

// running returns the site with another program in it.
func (s *site) running(program string) *site {
	return &site{t: s.t, program: program, dir: s.dir, env: slices.Clone(s.env), js: s.js}
}

func (s *site) operator() *site { return s.running(testenv.Build(s.t, modulePath+"/cmd/onceflow")) }

func (s *site) firstRelease() *site {
	return s.running(testenv.BuildRelease(s.t, "release-1", "cmd/orderworker"))
}

func (s *site) launch(stdin io.Reader, args ...string) *testenv.Process {
	cmd := exec.Command(s.program, args...)
	cmd.Dir, cmd.Env, cmd.Stdin = s.dir, s.env, stdin
	p := testenv.StartCmd(s.t, cmd)
	s.launched = append(s.launched, p)
	return p
}

// command runs the program to its end, and checks its exit code and that its output
// has each of the texts.
func (s *site) command(stdin string, args []string, code int, texts ...string) *testenv.Process {
	s.t.Helper()
	p := s.launch(strings.NewReader(stdin), args...)
	if got := p.Wait(); got != code {
		s.t.Fatalf("%q exits %d, not %d:\n%s", args, got, code, p.Output())
	}
	for _, text := range texts {
		if !strings.Contains(p.Output(), text) {
			s.t.Errorf("%q does not print %q:\n%s", args, text, p.Output())
		}
	}
	return p
}

type runningWorker struct {
	*testenv.Process
	t   *testing.T
	url string
}

var listeningOn = regexp.MustCompile(`listening on (http://127\.0\.0\.1:\d+)\n`)

// listening runs a worker, and waits until it serves HTTP.
func (s *site) listening(flags ...string) runningWorker {
	s.t.Helper()
	w := runningWorker{Process: s.launch(nil, append([]string{"run"}, flags...)...), t: s.t}
	w.await("a worker that listens", func() bool { return listeningOn.MatchString(w.Stdout()) })
	w.url = listeningOn.FindStringSubmatch(w.Stdout())[1]
	return w
}

// start runs a worker, and waits until it is ready.
func (s *site) start(flags ...string) runningWorker {
	s.t.Helper()
	w := s.listening(flags...)
	w.awaitReady()
	return w
}

func (w runningWorker) awaitReady() {
	w.t.Helper()
	w.await("a ready worker", func() bool { status, _ := w.get("/readyz"); return status == http.StatusOK })
}

func (w runningWorker) await(what string, cond func() bool) {
	w.t.Helper()
	testenv.Eventually(w.t, what, func() bool {
		if w.Exited() {
			w.t.Fatalf("the worker has ended:\n%s", w.Output())
		}
		return cond()
	})
}

func (w runningWorker) get(path string) (status int, body string) {
	resp, err := (&http.Client{Timeout: testenv.Patience}).Get(w.url + path)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

func (w runningWorker) stop() {
	w.t.Helper()
	w.Signal(syscall.SIGTERM)
	if code := w.Wait(); code != 0 {
		w.t.Errorf("after SIGTERM the worker exits %d", code)
	}
}

func (s *site) publish(messages ...[]byte) {
	s.t.Helper()
	s.publishTo(ordinary, messages...)
}

func (s *site) publishTo(ns order.Namespace, messages ...[]byte) {
	s.t.Helper()
	publisher, err := streams.NewPublisher(s.js.Conn(), ns.EventSubject())
	succeed(s.t, err)
	_, err = publisher.Publish(s.t.Context(), messages)
	succeed(s.t, err)
}

// audit waits for the workers to finish, and fails the test on any finding.
func (s *site) audit(watch traffic.Watch) (*traffic.Streams, traffic.Report) {
	s.t.Helper()
	watch.Patience = testenv.Patience
	streams, report, err := watch.Await(s.t.Context(), s.js)
	succeed(s.t, err)
	succeed(s.t, report.Err())
	return streams, report
}

// awaitHealthy waits until `onceflow status --check` passes, and prints a text. It goes by the
// workers' heartbeats, and even a killed worker's lasts a while.
func (s *site) awaitHealthy(text string) {
	s.t.Helper()
	testenv.Eventually(s.t, "a healthy status", func() bool {
		time.Sleep(200 * time.Millisecond) // each try is a process
		status := s.operator().launch(nil, "status", "orders", "--check")
		return status.Wait() == 0 && strings.Contains(status.Stdout(), text)
	})
}

// alarmed reports whether any worker has ever said that the store has gone back in time.
func (s *site) alarmed() bool {
	return slices.ContainsFunc(s.launched, func(p *testenv.Process) bool { return strings.Contains(p.Output(), "until the store is mended") })
}

func (s *site) progress() traffic.Progress {
	s.t.Helper()
	progress, err := traffic.ReadProgress(s.t.Context(), s.js, ordinary)
	succeed(s.t, err)
	return progress
}

func olistFile(t *testing.T) string { return testenv.Shared(t, "data/olist-events.jsonl") }

func realOrders(t *testing.T) (events []order.Event) {
	file, err := os.ReadFile(olistFile(t))
	succeed(t, err)
	for line := range bytes.Lines(file) {
		e, err := order.ParseEvent(line)
		succeed(t, err)
		events = append(events, e)
	}
	return events
}

// fewOrders stands in for the real orders, which a checkout may lack.
func fewOrders(*testing.T) []order.Event { return traffic.Generate(1, 300) }

// redisToKill writes each command to its file before it answers. With everysec it may put the write
// off, and then a kill is a rollback, and a backup lacks the last commits.
func redisToKill(t *testing.T) *testenv.RedisServer {
	return testenv.Redis(t, testenv.Redis7, "--appendfsync", "no")
}

func redisURL(t *testing.T) string    { return testenv.Redis(t, testenv.Redis7).URL() }
func sqliteURL(t *testing.T) string   { return testenv.SQLite(t).URL }
func postgresURL(t *testing.T) string { return testenv.Postgres(t).NewDatabase(t).URL }
