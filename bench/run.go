package main

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/bench/internal/job"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// defaultLease is onceflow's, and every contender's ack deadline.
const defaultLease = 15 * time.Second

// run is one contender on fresh servers.
type run struct {
	*scope
	contender
	binary   string
	profile  string // where profiles go, less their suffix
	settings job.Settings

	nats     *natsServer
	redis    *testenv.RedisServer
	database *testenv.Database
	storePID int
	storeLog string
	process  *testenv.Process
	others   []*testenv.Process // the further workers of a partitioned consumer
	paused   []string           // the durable consumers that resume ends the pause of
}

// startServers starts NATS on a copy of the loaded folder, and the contender's store.
func (r *run) startServers(loaded string) {
	dir := r.TempDir()
	r.check(os.CopyFS(filepath.Join(dir, "nats"), os.DirFS(loaded)), "copy the input")
	r.nats = startNATS(r.scope, filepath.Join(dir, "nats"))
	r.settings.NATS, r.settings.TallyFile = r.nats.url, filepath.Join(dir, "tally")
	switch {
	case r.store.postgres:
		server := testenv.Postgres(r)
		r.database = server.NewDatabase(r)
		r.settings.Store, r.storePID, r.storeLog = r.database.URL, server.PID(), server.Output()
	case r.store.redis != "":
		r.redis = testenv.Redis(r, r.store.redis, strings.Fields(r.store.args)...)
		r.settings.Store, r.storePID, r.storeLog = r.redis.URL(), r.redis.PID(), r.redis.Output()
	}
}

// createDurable makes the consumer that the contender would make, but paused, so that
// the contender can start up before the clock does.
func (r *run) createDurable() {
	var err error
	cfg := jetstream.ConsumerConfig{
		Durable: job.Durable, AckPolicy: jetstream.AckExplicitPolicy,
		AckWait: r.settings.Lease, MaxAckPending: cmp.Or(r.maxAckPending, 250_000),
	}
	switch {
	case r.program != peer:
		spec := durable.Spec{Owner: job.Durable, Stream: job.Events, Name: job.Durable, Subjects: job.Subjects(r.settings), AckWait: r.settings.Lease}
		spec.Cumulative = r.ordered && r.work == job.Count // which has no keys
		_, err = r.nats.js.CreateConsumer(r.ctx, spec.Stream, spec.Config())
	case r.push:
		cfg.DeliverSubject, cfg.DeliverGroup = "deliver.orders", job.Durable
		_, err = r.nats.js.CreatePushConsumer(r.ctx, job.Events, cfg)
	default:
		_, err = r.nats.js.CreateConsumer(r.ctx, job.Events, cfg)
	}
	r.check(err, "create the durable consumer")
	_, err = r.nats.js.PauseConsumer(r.ctx, job.Events, job.Durable, time.Now().Add(time.Hour))
	r.check(err, "pause the durable consumer")
	r.paused = []string{job.Durable}
}

func (r *run) resume() {
	for _, name := range r.paused {
		_, err := r.nats.js.ResumeConsumer(r.ctx, job.Events, name)
		r.check(err, "resume the durable consumer")
	}
}

func (r *run) launch() {
	settings, err := json.Marshal(r.settings)
	r.check(err, "encode the settings")
	cmd := exec.Command(r.binary, string(settings))
	if r.program == orderworker {
		cmd = exec.Command(r.binary, "run", "--nats", r.settings.NATS, "--store", r.settings.Store,
			"--http", "127.0.0.1:0", "--lease", r.settings.Lease.String())
		if r.ordered {
			cmd.Args = append(cmd.Args, "--ordered")
		}
		if r.journal {
			cmd.Args = append(cmd.Args, "--journal", "1h")
		}
	}
	// orderworker would take these as flags.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ONCEFLOW_") })
	cmd.Env = append(cmd.Env, "BENCH_PROFILE="+r.profile)
	r.process = testenv.StartCmd(r, cmd)
}

// prepare leaves the contender waiting for its first message.
func (r *run) prepare() {
	r.createDurable()
	r.launch()
	r.await("the contender to ask for messages", func() bool {
		if r.push {
			return strings.Contains(r.process.Stdout(), job.Subscribed)
		}
		return r.nats.durable(r.scope).NumWaiting > 0
	})
}

func (r *run) await(what string, cond func() bool) {
	r.nats.await(r.scope, what, func() bool { r.checkAlive(); return cond() })
}

func (r *run) checkAlive() {
	if r.process.Exited() {
		r.Fatal("the contender has exited")
	}
}

func (r *run) stop() {
	for _, p := range append(r.others, r.process) {
		p.Signal(syscall.SIGTERM)
		if code := p.Wait(); code != 0 {
			r.Fatalf("the contender exited with code %d", code)
		}
	}
}

func (r *run) cpu() cpu {
	workers := []int{r.process.PID()}
	for _, p := range r.others {
		workers = append(workers, p.PID())
	}
	return readCPU(r.scope, r.nats.PID(), r.storePID, workers)
}

// toggleProfile starts or ends the profile, if there is one, and waits for the answer.
func (r *run) toggleProfile(answer string) {
	if r.profile != "" {
		r.process.Signal(syscall.SIGUSR1)
		r.process.WaitOutput(answer)
	}
}

// timed measures work, with the disk clean and the profile running.
func (r *run) timed(work func()) sample {
	syscall.Sync()
	r.toggleProfile("profile started")
	before := r.cpu()
	began := time.Now()
	r.resume()
	work()
	result := sample{Events: r.input.events, Seconds: time.Since(began).Seconds()}
	result.CPU = r.cpu().minus(before)
	r.toggleProfile("profile written")
	return result
}

// remaining is zero once all is acked and published.
func (r *run) remaining() (left int) {
	if r.workers == 0 { // the consumer's own durable consumer follows partitions only once a second
		left = r.nats.unacked(r.scope)
	}
	if r.work == job.Notify {
		left = max(left, r.input.distinct().events-r.nats.stored(r.scope, job.Notifications))
	}
	return left
}

// awaitDone asks seldom at first and every few milliseconds near the end, so that it
// is both idle and exact.
func (r *run) awaitDone() {
	const shortest, longest = 3 * time.Millisecond, 100 * time.Millisecond
	began := time.Now()
	least, progressed := r.input.events, began
	for left := r.remaining(); left > 0; left = r.remaining() {
		r.checkAlive()
		if left < least {
			least, progressed = left, time.Now()
		} else if time.Since(progressed) > testenv.Patience {
			r.Fatalf("no progress for %v, with %d events to go", testenv.Patience, left)
		}
		elapsed := time.Since(began)
		toGo := elapsed * time.Duration(left) / time.Duration(max(1, r.input.events-left))
		r.sleep(max(shortest, min(toGo/4, elapsed, longest)))
	}
}

// audit judges the output of a contender that has stopped.
func (r *run) audit() faults {
	switch {
	case r.work == job.Notify:
		return auditNotifications(r.input.distinct(), r.nats.notifications(r.scope), r.ordered)
	case r.work == job.Insert:
		return r.auditRows()
	case r.store == noStore:
		return r.auditTally(r.input.copies)
	}
	return r.auditTally(func(int) int { return 1 })
}

func (r *run) auditTally(want func(event int) int) faults {
	tally, err := os.ReadFile(r.settings.TallyFile)
	r.check(err, "read the tally")
	return auditTally(r.input, tally, want)
}

func (r *run) require(f faults) {
	if f != (faults{}) {
		r.Fatalf("the output is wrong: %v", f)
	}
}
