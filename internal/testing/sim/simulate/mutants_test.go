package main

import (
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/internal/testing/overlay"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// seedsToFail is within how many seeds each mutant must fail.
const seedsToFail = 1000

// mutant is onceflow without one safeguard.
type mutant struct {
	name string
	// checks is those that may notice it.
	checks string
	// only narrows the seeds to what shows it, where that is too rare otherwise.
	only    string
	patches []overlay.Patch
}

func core(file, old, replacement string) []overlay.Patch {
	return []overlay.Patch{{File: "internal/core/" + file, Old: old, New: replacement}}
}

func memstore(file, old, replacement string) []overlay.Patch {
	return []overlay.Patch{{File: "internal/store/memstore/" + file, Old: old, New: replacement}}
}

var producerMutants = []mutant{
	{"producer/one-listing", "reordered", "producer", core("producing/queue.go", "|| m.found < q.listings", "|| true")},
	{"producer/unsorted", "reordered", "producer", core("producing/queue.go", "if q.unsorted {", "if false {")},
	{"producer/passes-a-failure", "reordered", "producer", core("producing/queue.go", `held[m.key] = m.key != ""`, "held[m.key] = false")},
	{"producer/no-look-up", "copied", "producer", core("relay/deliver.go", "r.lookUp(ctx, parcels)",
		"for _, e := range unsent(parcels) { e.until = began.Add(r.Lease) }")},
	{"producer/skips-missed-ticks", "reordered", "producer", core("producing/schedule.go", "from := stored.Last", "from := latest(stored.Last, now.Add(-2*time.Second))")},
}

var mutants = []mutant{
	{"scheduler/ack-before-commit", "lost crashed", "", core("scheduler/claim.go", "s.runnable.push(t)",
		"s.runnable.push(t); for i := range t.items { s.ack(t.items[i].Delivery, handling.Skipped, nil, nil) }")},
	{"scheduler/ack-a-refused-commit", "lost", "short-lease,unordered,keyed,store-late,freeze", core("scheduler/commit.go", "case !g.Committed:", "case !g.Committed && false:")},
	{"scheduler/no-ack-gate", "lost unnoticed", "short-lease,slow,source-recreated,nats-cut,freeze", core("scheduler/ack.go", "return !g.shut && now.Before(g.until)", "return true")},
	{"scheduler/cumulative-ack-at-once", "lost unnoticed crashed", "plain,ordered,duplicate,fails,slow,kill,short-lease", core("scheduler/ack.go", "s.cumulative.of(d.Sequence).ack = a", "s.cumulative.of(d.Sequence).ack = a; s.send(a)")},
	{"scheduler/twins-in-one-turn", "doubled", "", core("scheduler/turn.go", "seen[d.Token]; known {", "seen[d.Token]; known && false {")},
	{"scheduler/no-gap-check", "reordered", "short-lease,keyed,ordered,nats-loss", core("scheduler/policy.go", "d.Feed == Inbox || d.Number == deliveries+1", "true")},
	{"scheduler/retry-out-of-order", "reordered lost", "", core("scheduler/commit.go", "|| s.cfg.Policy.keepsOrder() {", "{")},
	{"scheduler/turn-passes-a-failure", "reordered", "", core("scheduler/handle.go", "if !result.Final() || ", "if ")},
	{"scheduler/turn-passes-a-wait", "reordered", "keyed,ordered,fails,stop,kill", core("scheduler/claim.go", "t.playable, t.rest, t.wait = i, retrying,", "t.rest, t.wait = retrying,")},
	{"scheduler/turn-passes-a-reused-id", "reordered", "", core("scheduler/claim.go", "if keepsOrder {", "if false {")},
	{"scheduler/no-wait-for-emits", "reordered", "", core("scheduler/commit.go", "t.OutboxSize() > 0 && s.cfg.Policy.awaitsEmits()", "false")},
	{"scheduler/redrive-not-first", "stuck", "", core("scheduler/lanes.go", "if ln.urgent {", "if ln.urgent = false; false {")},
	{"scheduler/no-renewal", "rerun stuck", "short-lease,slow", core("scheduler/lease.go", "> s.cfg.Lease*3/4 {", "> -time.Hour {")},
	{"scheduler/no-suspects", "stuck", "short-lease,kills", core("scheduler/lanes.go", "if ln.queue[0].suspect {", "if false {")},
	{"scheduler/suspect-not-alone", "misjudged", "short-lease,unordered,kills,busy,redeliver", core("scheduler/claim.go", "return len(s.leased) == 0", "return true")},
	{"scheduler/unordered-settles-above", "lost", "short-lease,unordered,short-retention,slow,fails", core("scheduler/report.go", "if !s.cfg.Policy.holdsAllUnacked(feed) {", "if false {")},
	{"scheduler/timers-pass-slow-handlers", "mistimed", "short-lease,keyed,unordered,calm,slow,timer", core("scheduler/report.go", "if d.Feed == Source && !troubled", "if false && !troubled")},

	{"engine/new-nonce-for-a-repeat", "doubled", "short-lease,store-loss", core("engine/commit.go", "error { return c.Store.Commit(ctx, &commit.Commit) }",
		"error { commit.Nonce = c.Host.Nonce(); return c.Store.Commit(ctx, &commit.Commit) }")},
	{"engine/one-fence", "doubled torn stuck", "short-lease", core("engine/claim.go", "c.scope, c.Host.Nonce(),", "c.scope, 1,")},
	{"engine/failed-tx-keeps-effects", "torn doubled", "short-lease,row,store-loss", core("engine/handle.go", "t.Turn = before", "_ = before")},
	{"engine/no-rewind", "stuck reordered", "short-lease,ordered,kill", core("engine/mode.go", "err := e.Broker.ResetConsumer(ctx, b.source.Stream, b.source.Name, 0)", "var err error")},
	{"engine/no-adoption", "stuck reordered", "short-lease,ordered,kill", core("engine/mode.go", "err := r.Adopt(ctx); err != nil", "err := error(nil); err != nil")},
	{"engine/no-wait-for-adopted", "reordered", "short-lease,ordered,kill,output-full", core("engine/mode.go", "s.Unpublished(keys)", "")},
	{"engine/no-settled-range", "doubled", "short-lease,short-retention,delete-durable", core("engine/intake.go", "case settled:", "case false:")},
	{"engine/no-lapse-while-running", "doubled", "short-lease,short-retention,nats-cut,freeze", core("engine/progress.go", "return errLapsed", "return nil")},
	{"engine/headers-only", "misjudged doubled", "short-lease,edit-durable", core("engine/intake.go", "if len(msg.Data) == 0 && msg.Header.Get(nats.MsgSize)", "if false && msg.Header.Get(nats.MsgSize)")},
	{"engine/any-subject", "misjudged", "short-lease,edit-durable", core("engine/intake.go", "return subject.Matches(filter, msg.Subject)", `return subject.Matches(">", msg.Subject)`)},
	{"engine/no-horizon", "mistimed", "", core("engine/timers.go", "t.cfg.Name, horizon, timerBatch", "t.cfg.Name, now, timerBatch")},
	{"engine/clear-unsent-timers", "lost", "short-lease,keyed,timer,output-full,nats-loss", core("engine/timers.go", "if stored {", "if stored || true {")},
	{"engine/no-store-id", "lost doubled torn stuck exited", "short-lease,unordered,wrong-store", core("engine/bind.go", "made.scope = store.Scope{Name: b.cfg.Name, StoreID: id}", "made.scope = store.Scope{Name: b.cfg.Name}")},
	{"registry/no-lapse", "doubled", "short-lease,short-retention,outage,nats-loss", core("registry/progress.go", "return unacked && !p.Durable.IsZero() && now", "return false && unacked && now")},

	{"relay/no-sweep", "stuck", "short-lease,unordered,kill", core("relay/sweep.go", "Sweep(ctx context.Context) error {", "Sweep(ctx context.Context) error { return nil;")},
	{"relay/no-look-up", "copied", "short-lease,short-window,freeze,nats-cut,outage", core("relay/search.go", "e.sent = true", "_ = e")},
	{"relay/always-within-window", "copied", "short-window,outage,kill", core("relay/lookup.go", "case !old[e.parcel] && r.dropsCopies(t, e.parcel):",
		"case true:\ne.until = began.Add(r.Lease)\ncase false:")},
	{"relay/never-too-old", "copied", "short-lease,short-window,freeze,nats-cut,outage", core("relay/publish.go", "case now.After(e.until) || now.Round(0).After(e.until.Round(0)):", "case now.IsZero():")},
	{"relay/send-without-a-search", "copied", "", core("relay/publish.go", "case e.until.IsZero():", "case e.until.IsZero():\ncase false:")},
	{"relay/unsure-is-absent", "copied", "short-window,unordered,nats-cut", core("relay/lookup.go", "if !unsure[p] {", "if true {")},
	{"relay/no-receipt-needed", "lost", "", core("relay/publish.go", "e.sent, e.err = err == nil, err", "e.sent, e.err = true, err")},
	{"relay/no-message-id", "copied doubled", "", core("relay/publish.go", "e.MsgID(e.parcel.id.Nonce), id", `"", id`)},
	{"relay/no-waves", "reordered", "", core("relay/ordered.go", "wave = append(wave, r.link(c)...)", "wave = append(wave, c.entries...)")},
	{"broker/trust-a-replica", "copied stuck", "", core("broker/scan.go", "c.Skim(ctx, span, see)", "c.Skim(ctx, span, see); return nil")},
	{"broker/trust-sequence-zero", "lost", "short-lease,old-server,output-full", core("broker/receipt.go", " || err == nil && ack.Sequence == 0", "")},

	{"durable/no-lost-tail", "lost mistimed stuck", "", core("durable/open.go", "if !lost && !ahead(p.found, p.stream) {", "if true || lost {")},
	{"durable/settled-by-sequence", "lost mistimed", "", core("durable/settled.go", " && !p.Stored.After(cmp.Or(l.Ranges[i].Through, l.Through))", "")},
	{"durable/no-rewind-after-an-edit", "lost mistimed", "", core("durable/open.go", "if t.known() {\n\t\t\tt.rewind(resume)", "if false {\n\t\t\tt.rewind(resume)")},
	{"durable/any-start", "lost mistimed", "", core("durable/open.go", "if p.resume > 0 && !p.found.Created.Equal(t.Durable)", "if false && !p.found.Created.Equal(t.Durable)")},
	{"durable/any-incarnation", "lost mistimed", "", core("durable/feed.go", "case !v.Durable.Created.Equal(f.Opened.Created), ", "case ")},
	{"durable/any-settings", "lost mistimed stuck", "", core("durable/feed.go", "range f.faults(v.Durable.Config) {", "range f.faults(v.Durable.Config)[:0] {")},
	{"durable/no-recount", "mistimed lost", "", core("durable/backlog.go", "if info.NumPending > 0 || info.Delivered.Stream >= last {", "if true {")},
	{"durable/settle-the-unacked", "lost mistimed", "short-lease,unordered,slow,kill", core("durable/backlog.go", "if info.NumAckPending == 0 {", "if true {")},

	{"ownership/no-epoch", "reordered stuck", "short-lease,ordered,freeze,store-late", core("ownership/ownership.go", "return e.Scope, err == nil, err\n}\n\nfunc (e exclusive) Renew",
		"return store.Scope{Name: e.Scope.Name}, err == nil, err\n}\n\nfunc (e exclusive) Renew")},
	{"ownership/no-lease", "stuck", "", core("registry/owner.go", "takeOver && !owner.Until.After(now)", "takeOver")},

	{"handling/failure-keeps-effects", "lost torn doubled reordered", "", core("handling/turn.go", "return t.fail(ctx, job, token, err, blameless)",
		"t.applyEffects(run, false); return t.fail(ctx, job, token, err, blameless)")},
	{"handling/cancelled-timers-fire", "mistimed", "short-lease,keyed,timer,nats-late,freeze", core("handling/turn.go", "case job.discard, job.timerID != 0 && t.Entity.Timer(job.Meta.Timer).ID != int64(job.timerID):", "case job.discard:")},
	{"handling/no-blocking", "reordered", "", core("handling/turn.go", "t.rules.Ordered && blocked != 0 &&", "false &&")},
	{"handling/old-code-writes", "reordered", "", core("handling/turn.go", "version > t.rules.Version && ", "false && ")},
	{"handling/interrupts-count", "misjudged", "short-lease,slow,store-cut,freeze", core("handling/turn.go", "case blameless, ctx.Err() != nil, errors", "case blameless, errors")},
	{"handling/deaths-do-not-count", "stuck", "", core("handling/turn.go", "case token.Deaths >= MaxDeaths:", "case false:")},
	{"handling/effects-without-an-id", "lost torn misjudged", "", core("handling/run.go", "r.failure, r.fault = err, true", "")},

	{"store/no-token-fence", "doubled", "short-lease,plain,unordered,store-late,freeze", memstore("commit.go", "held = held && t.claimedUnder(g.Fence)", "")},
	{"store/no-key-fence-or-version", "torn", "short-lease,keyed,unordered,store-late,freeze", memstore("commit.go", " && sc.holdsKey(g.Key, g.Fence) && sc.atVersion(g, now)", "")},
	{"store/no-epoch", "reordered stuck", "short-lease,ordered,freeze,store-late", memstore("memstore.go", "case guard.Epoch != sc.epoch:", "case false:")},
	{"store/no-id", "lost doubled torn stuck exited", "", memstore("memstore.go", "case guard.StoreID != sc.storeID:", "case guard.StoreID != sc.storeID:\nreturn nil\ncase false:")},
	{"store/repeat-is-refused", "stuck reordered", "short-lease,ordered,store-loss", memstore("commit.go", "case repeat:", "case repeat && false:")},
	{"store/finished-is-free", "doubled", "", memstore("claim.go", "case t.State.Final():", "case false:")},
	{"store/no-fingerprint", "lost", "", memstore("claim.go", "case t.Fingerprint != asked.Fingerprint:", "case false:")},
}

// The patches are checked in the short part too, so that none goes stale.
func TestEachMutantFails(t *testing.T) {
	t.Parallel()
	mutants := slices.Concat(mutants, rollbackMutants, flowMutants, sagaMutants, rowsMutants, producerMutants, deskMutants, partitionMutants)
	patched := map[string]overlay.Overlay{}
	for _, m := range mutants {
		patched[m.name] = overlay.New(t, m.patches...)
	}
	merged := overlay.Merge(t, patched)
	testenv.Long(t)
	program := merged.Build(t, ".")
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			run := exec.Command(program, "-seeds", strconv.Itoa(seedsToFail), "-size", m.size(), "-only", m.only, "-parallel", "1")
			run.Env = append(run.Environ(), overlay.Choice+"="+m.name)
			out, _ := run.CombinedOutput()
			failure := regexp.MustCompile(`(?m)^seed \d+ fails: (\w+): .{0,120}`).FindStringSubmatch(string(out))
			if failure == nil {
				t.Fatalf("no seed fails:\n%.500s", out)
			}
			if t.Log(failure[0]); !slices.Contains(strings.Fields(m.checks), failure[1]) {
				t.Errorf("it should have been one of: %s", m.checks)
			}
		})
	}
}
