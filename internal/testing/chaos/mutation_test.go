//go:build linux

package chaos

import (
	"testing"

	"github.com/onceflow/onceflow/internal/core/probe"
	"github.com/onceflow/onceflow/internal/testing/overlay"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// mutants are workers that each lack one safeguard, with the scenario that notices.
var mutants = []struct {
	name    string
	patches []overlay.Patch
	handler Handler
	play    func(*rig)
	finding string
}{
	{
		name: "no-fences",
		patches: []overlay.Patch{
			// The entities' versions are still compared.
			{File: "idem/redisstore/lua/commit.lua", Old: "if table.concat(heads) ~= ARGV[3] then", New: "if sub(table.concat(heads), (T + K) * HEAD + 1) ~= sub(ARGV[3], (T + K) * HEAD + 1) then"},
			{File: "idem/sqlstore/commit.go", Old: "if !t.claimedBy(g.Fence, b.now) {", New: "if false {"},
		},
		handler: Unkeyed, play: func(r *rig) { r.freezeAt(probe.Handled) }, finding: doubled,
	},
	{
		name: "no-sweep",
		patches: []overlay.Patch{{
			File: "internal/core/relay/sweep.go",
			Old:  "func (r *Relay) Sweep(ctx context.Context) error {", New: "func (r *Relay) Sweep(ctx context.Context) error { return nil;",
		}},
		play: func(r *rig) { r.crashAt(probe.Acked) }, finding: lost,
	},
	{
		name: "ack-before-commit",
		patches: []overlay.Patch{{
			File: "internal/core/scheduler/claim.go",
			Old:  "s.runnable.push(t)", New: "s.runnable.push(t); for i := range t.items { s.ack(t.items[i].Delivery, handling.Skipped, nil, nil) }",
		}},
		play: func(r *rig) { r.crashAt(probe.Handled) }, finding: lost,
	},
	{
		name:    "no-look-up",
		patches: []overlay.Patch{{File: "internal/core/relay/search.go", Old: "e.sent = true", New: "_ = e"}},
		play:    (*rig).downPastWindow, finding: doubled,
	},
}

// The patches are checked in the short part too, so that none goes stale.
func TestRemovingASafeguardFailsTheSuite(t *testing.T) {
	t.Parallel()
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			patched := overlay.New(t, m.patches...)
			testenv.Long(t)
			t.Parallel()
			binary := patched.Build(t, "./worker")
			for _, store := range []string{onRedis, onSQLite} {
				s := setup{Settings: Settings{Handler: m.handler}, store: store, window: shortWindow, binary: binary}
				scenario(t, "", s, func(r *rig) {
					r.duplicates = false // one could make up for a lost message
					m.play(r)
					r.patience = 10 * r.Lease
					f := r.judge()
					if len(f[m.finding]) == 0 {
						r.t.Fatalf("the audit found nothing %s:\n%s", m.finding, f)
					}
					r.t.Logf("the audit found, as it should:\n%s", f)
				})
			}
		})
	}
}
