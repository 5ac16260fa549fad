package main

import "github.com/onceflow/onceflow/internal/testing/overlay"

const plainSubjects, routed = "short-lease,plain-subjects,ordered,", "short-lease,routed,ordered,"

var partitionMutants = []mutant{
	{"partitions/no-fence", "reordered", plainSubjects + "keyed,busy,freeze,store-late", core("ownership/partitioned.go", ", Partitions: p.set.Bits}",
		", Partitions: func() (stray [32]byte) { n := p.cfg.Host.Nonce() % 256; stray[n/8] = 1 << (n % 8); return stray }()}")},
	{"partitions/store-has-no-fence", "reordered", plainSubjects + "keyed,busy,freeze,store-late", memstore("memstore.go", "return sc.shares.Check(guard)", "return nil")},
	{"partitions/no-agreement", "stuck", plainSubjects + "keyed,emits,resize", core("ownership/partitioned.go", "\tbalance(t)\n\treturn seat",
		"t.Layout = p.seat.Layout; balance(t); return seat")},
	{"partitions/first-takes-all", "stuck", plainSubjects + "keyed,emits,join", core("ownership/balance.go", "(t.Layout.Count + len(willing) - 1 - i) / len(willing)", "t.Layout.Count")},
	{"partitions/no-tidying", "stuck", plainSubjects + "keyed,emits,leave", core("engine/share.go", "range spent {", "range spent[:0] {")},
	{"partitions/seat-runs-out", "stuck", plainSubjects + "keyed,emits,journal,join", core("engine/seat.go", "if k.cancel != nil || ", "if true || ")},

	{"partitions/start-at-the-fastest", "lost mistimed reordered", plainSubjects + "keyed,slow,kill,leave", core("durable/part.go", "return max(lowest, l.floor())",
		"for _, part := range l.Parts { lowest = max(lowest, part.Floor) }; return max(lowest, l.floor())")},
	{"partitions/no-eras", "lost mistimed reordered", plainSubjects + "keyed,emits,source-tail,rollback", core("durable/share.go", "return s.era >= l.Era && began", "return began")},
	{"partitions/any-start", "lost mistimed reordered", plainSubjects + "keyed,snoozes,delete-durable", core("durable/share.go", " && began && ", " && (began || true) && ")},
	{"partitions/any-settings", "lost mistimed reordered", plainSubjects + "keyed,slow,edit-durable,redeliver,freeze", core("durable/share.go", " && len(spec.faults(s.Config)) == 0", " && len(spec.faults(s.Config)) >= 0")},
	{"partitions/no-harvest", "doubled", plainSubjects + "keyed,busy,short-retention,outage,nats-loss", core("durable/census.go", "if !IsAnchor(anchor) {", "if true {")},
	{"partitions/no-lapse", "doubled", plainSubjects + "keyed,emits,short-retention,outage,nats-loss", core("registry/progress.go", "if p.Unsettled() || p.Inbox.Unsettled() {", "if false {")},
	{"partitions/no-settled-parts", "doubled", plainSubjects + "keyed,slow,fails,blocking,short-retention,kill,resize", core("engine/progress.go", "return track.Parts != nil && ", "return false && ")},
	{"partitions/settled-for-all", "lost mistimed reordered", plainSubjects + "keyed,slow,kill,leave", core("durable/part.go", "} else if part.Set.Has(n) {", "} else if n >= 0 {")},
	{"partitions/keyless-is-nobodys", "lost", plainSubjects + "keyed,garbled,calm", []overlay.Patch{
		{File: "internal/format/partition/partition.go", Old: "return every || s.Has(p)", New: "return !every && s.Has(p)"},
	}},
	{"partitions/misplaced-is-handled", "reordered", routed + "keyed,misplaced,calm", core("engine/intake.go", "case l.Token > 0 && ", "case false && ")},

	{"partitions/no-adoption", "reordered", plainSubjects + "keyed,emits,kill,output-full", core("relay/share.go", `return e.Key != "" && r.Mine(e.Key)`, "return false")},
	{"partitions/clears-a-shared-parcel", "lost stuck", plainSubjects + "keyed,emits,leave,join,output-full", core("relay/sweep.go", "p.shared = true", "")},
	{"partitions/no-sweep", "stuck", plainSubjects + "keyed,garbled,kill,output-full", core("engine/mode.go", "return r.SweepShare(ctx)", "return nil")},
	{"partitions/timers-behind-one-share", "mistimed", plainSubjects + "keyed,timer,slow,freeze", core("engine/horizon.go", "if err == nil && h.share != nil {", "if false {")},
	{"partitions/no-gap-check", "reordered", plainSubjects + "keyed,nats-loss", core("scheduler/policy.go", "{ return d.Number == deliveries+1 }", "{ return true }")},
	{"partitions/replay-without-shares", "doubled", plainSubjects + "keyed,emits,no-journal,rollback", core("rollback/prepare.go", "range f.shares {\n\t\t\tif unacked", "range f.shares[:0] {\n\t\t\tif unacked")},
	{"partitions/replay-by-any-share", "lost", plainSubjects + "keyed,busy,no-journal,rollback", []overlay.Patch{
		{File: "internal/format/message/replay.go", Old: " && share.Set.Takes(p.Subject, p.Key)", New: ""},
	}},
}
