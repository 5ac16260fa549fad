package main

import (
	"slices"
	"strconv"
	"strings"

	"github.com/onceflow/onceflow/internal/testing/sim"
)

const (
	// The faults under which a commit can be left without its mark, or its record in the journal.
	killAndRollback = "rollback,kill,freeze"
	// How a rollback that goes unnoticed, or is mended wrongly, shows.
	unmended = "unnoticed lost torn doubled mistimed reordered stuck"
)

// rollbackMutants has a mutant for each rule of docs/rollback.md.
var rollbackMutants = []mutant{
	{"marks/a-lower-count-passes", unmended, "rollback", memstore("counter.go", "stored.Value < c.Seen[0]", "false")},
	{"marks/one-count-for-all", unmended, "rollback", core("rollback/writer.go", "id := cfg.Host.Nonce()", "id := uint64(1)")},
	{"marks/none-for-a-commit", unmended, "rollback", core("rollback/writer.go", "return g.Committed && g.Finishes()", "return false")},
	{"marks/none-before-acks", unmended, killAndRollback, slices.Concat(
		core("engine/witness.go", "w.marks.EndCommit(&c.Commit)\n\tw.marks.Flush()", "w.marks.EndCommit(&c.Commit)"), core("engine/ack.go", "a.marks.Flush()", ""))},
	{"marks/none-before-a-second-try", "unnoticed", "rollback,ordered,nats-restart", core("relay/publish.go", "r.Witness.Sending()", "")},
	{"marks/none-for-a-finished-token", unmended, killAndRollback, core("rollback/writer.go", "w.restOn(&w.claims)", "")},
	{"marks/none-for-a-swept-parcel", unmended, killAndRollback, core("rollback/writer.go", "if len(parcels) > 0 {", "if false {")},
	{"marks/no-survey-at-the-start", unmended, "rollback,outage", slices.Concat(
		core("engine/bind.go", "case loss != nil:", "case loss != nil && b.bound:"), core("engine/witness.go", "_, _, err = w.survey(ctx)", ""))},
	{"marks/no-survey-after-the-first-call", unmended, "rollback,outage,unordered", core("engine/witness.go", "_, _, err = w.survey(ctx)", "")},
	{"marks/no-survey-while-running", unmended, "rollback,store-cut,unordered,no-journal", core("engine/witness.go", "survey, mine, err := w.survey(ctx)\n\tif err != nil {", "survey, mine, err := w.survey(ctx)\n\tif survey == nil {")},
	{"marks/no-survey-before-timers", unmended, "rollback,keyed,timer,unordered", core("engine/timers.go", "_, _, err = t.witness.survey(ctx); err == nil", "true")},
	{"marks/a-stranded-parcel-stays", "stuck", "rollback,ordered", core("engine/watch.go", "if stranded && c.stranded {", "if false {")},

	{"replay/no-rewind", unmended, "rollback,no-journal", core("rollback/prepare.go", "p.Replay(r.feeds[0].stream, r.From)", "")},
	{"replay/no-rewind-of-the-inbox", unmended, "rollback,no-journal", core("rollback/prepare.go", "p.Inbox.Replay(r.feeds[1].stream, r.feeds[1].from)", "")},
	{"replay/old-sessions-skip", unmended, "rollback,freeze,unordered,no-journal", core("engine/intake.go", `return a.Skip != "" && !a.foreign })`, "return false })")},
	{"replay/old-sessions-go-on", unmended, "rollback,freeze,unordered,no-journal", core("rollback/survey.go", "c.Value = min(c.Value, max(s.marked(c), 1))", "")},
	{"replay/keeps-lost-letters", unmended, "rollback,permanent,no-journal", core("rollback/prepare.go", "r.survey.own.Forget(ctx, l); err != nil", "error(nil); err != nil && l.Seq > 0")},
	{"replay/waits-although-stalled", "stuck", "rollback,no-journal,plain,blocking,permanent", core("engine/replay.go", " && !r.stalled()", "")},
	{"replay/mutes-nothing", "doubled", "rollback,keyed,no-journal", core("handling/turn.go", "job.replay.Mute, then", "false, then")},
	{"replay/mutes-the-unacked", "lost", "rollback,keyed,no-journal", core("rollback/prepare.go", "Except: unacked}", "Except: unacked[:0]}")},

	{"journal/not-written", unmended, "rollback,journal", core("journal/journal.go", "if !g.Committed || g.Entries == 0 {", "if true {")},
	{"journal/none-for-a-read", unmended, "rollback,kill,journal,emits", core("journal/journal.go", "return e.Subject == j.names.Subject() }", "return false }")},
	{"journal/no-gap-check", unmended, "rollback,kill,journal,keyed,unordered,emits", core("journal/heal.go", "return ahead, nil", "return next, nil")},
	{"journal/no-fork-check", unmended, "rollback,store-cut,journal,keyed,unordered,emits", core("journal/heal.go", "case v == forked:\n\t\t\th.troubled[key] = fork", "case v == forked:")},
	{"journal/no-fork-of-one-claim", unmended, "rollback,store-cut,journal,unordered,duplicate", core("journal/heal.go", "ok && other != digest", "ok && other != digest && false")},
	{"journal/heals-rows", unmended, "rollback,row,journal", core("journal/heal.go", "case r.Rows:", "case false:")},
	{"mend/no-watchdog", "stuck", "rollback,store-loss,journal", core("engine/watchdog.go", "if !moved.Swap(false) {", "if false {")},
	{"journal/forgets-unsent-emits", unmended, "rollback,journal", core("journal/heal.go", "h.unsent[p.ID] = emits", "")},
}

// size is the most messages of a run. A run has few rollbacks however long it is, so short ones find more.
func (m mutant) size() string {
	if strings.Contains(m.only, "rollback") || strings.HasPrefix(m.name, "partitions/") {
		return "200"
	}
	return strconv.Itoa(sim.DefaultSize)
}
