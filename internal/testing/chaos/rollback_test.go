//go:build linux

package chaos

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onceflow/onceflow/admin"
)

// The ways to mend a rollback. The last two are values of `onceflow recover --emits`.
const byJournal, byMuting, byResending = "journal", "mute", "resend"

func TestTheStoreGoesBackUnderLoad(t *testing.T) {
	t.Parallel()
	var (
		staleReplica = func(r *rig) func() { return r.sentinel.StallReplicas() }
		cutFile      = func(r *rig) func() { return r.redis.NoteAppendOnlyFile() }
		oneShard     = func(r *rig) func() { return r.cluster.Masters[1].Backup() }
		postgres     = func(r *rig) func() { return r.postgres.BackupPostgres() }
		sqlite       = func(r *rig) func() { return r.sqlite.BackupSQLite(r.t) }
	)
	for _, c := range []struct {
		store    string
		backup   func(*rig) (restore func())
		mend     string
		settings Settings
	}{
		{onSentinel, staleReplica, byJournal, Settings{}},
		{onSentinel, staleReplica, byMuting, Settings{}},
		{onRedis, cutFile, byJournal, Settings{}},
		{onRedis, cutFile, byJournal, Settings{Ordered: true}},
		{onRedis, cutFile, byResending, Settings{}},
		{onCluster, oneShard, byJournal, Settings{}},
		{onCluster, oneShard, byMuting, Settings{Ordered: true}},
		{onCluster, oneShard, byResending, Settings{}},
		{onPostgres, postgres, byJournal, Settings{}},
		{onPostgres, postgres, byMuting, Settings{Handler: Rows}},
		{onSQLite, sqlite, byJournal, Settings{}},
		{onSQLite, sqlite, byResending, Settings{Handler: Rows}},
	} {
		name := c.mend
		if c.mend == byJournal {
			name, c.settings.Journal = "", time.Hour
		}
		scenario(t, name, setup{store: c.store, Settings: c.settings, long: true}, func(r *rig) { r.goBack(c.backup, c.mend) })
	}
	s := setup{store: onRedis, Settings: Settings{Journal: time.Hour, Lease: 5 * time.Second}, long: true}
	scenario(t, "fork", s, func(r *rig) { r.goBack(cutFileUnderAnUnwittingWorker, byJournal) })
}

// cutFileUnderAnUnwittingWorker makes forks likely. One worker loses none of its own calls, and is
// alone with the older state until it next reads the marks.
func cutFileUnderAnUnwittingWorker(r *rig) (cut func()) {
	unwitting, others := r.workers[0], r.workers[1:]
	unwitting.freeze()
	cutFile := r.redis.NoteAppendOnlyFile()
	return func() {
		for _, w := range others {
			w.freeze()
			defer w.Thaw()
		}
		cutFile()
		unwitting.Thaw()
		r.await("the alarm", r.alarmed)
	}
}

// goBack backs the store up and puts it back, both under load, and has it mended.
func (r *rig) goBack(backup func(*rig) (restore func()), mend string) {
	r.keys, r.RunLog = 50, ""
	crew := []*worker{r.start(), r.start(), r.start()}
	r.publish(r.traffic(100)...)
	r.settle()
	damage := &rollback{mend: mend, sound: len(r.events)}

	var restore func()
	r.underLoad(func() {
		r.awaitNewAcks()
		restore = backup(r)
		r.awaitNewAcks()
	})
	if mend == byMuting { // so that the replay has emits which it must mute
		r.settle()
		damage.sound = len(r.events)
	}
	r.underLoad(func() {
		r.awaitNewAcks()
		restore()
		r.await("the alarm", r.alarmed)
	})

	emits := mend
	if mend == byJournal {
		damage.named, emits = r.awaitHealing(), byMuting
	}
	if mend != byJournal || damage.named != nil {
		for _, w := range crew {
			r.await("each worker to say how to go on", func() bool { return strings.Contains(w.trouble(), "onceflow recover "+Consumer) })
		}
		damage.noticed = len(r.events)
		r.publish(r.traffic(100)...)
		r.operate("recover", Consumer, "--yes", "--emits", emits)
	}
	r.expect.rollback = damage
	input := r.events
	r.events = nil
	r.publish(input...) // under the same ids, so a token that is missing doubles its event
	r.publish(r.traffic(100)...)
	r.finish()
}

// underLoad keeps traffic coming while f runs, no faster than the workers take it.
func (r *rig) underLoad(f func()) {
	r.t.Helper()
	ctx, stop := context.WithCancel(r.t.Context())
	var feeder errgroup.Group
	feeder.Go(func() (err error) {
		for ; err == nil && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if d := r.durable(); int(d.NumPending)+d.NumAckPending < 200 {
				err = r.send(r.traffic(10))
			}
		}
		return err
	})
	defer func() {
		stop()
		r.must(feeder.Wait())
	}()
	f()
}

// awaitNewAcks waits until some dozens of messages are acked that are not yet in the stream.
func (r *rig) awaitNewAcks() {
	r.t.Helper()
	in, err := r.js.Stream(r.t.Context(), InStream)
	r.must(err)
	r.await("new messages to be acked", func() bool {
		d := r.durable()
		return d.Delivered.Stream > in.CachedInfo().State.LastSeq+40+uint64(d.NumAckPending)
	})
}

// awaitHealing returns the keys that the journal has left and named, or nil once it has healed all.
func (r *rig) awaitHealing() []string {
	r.t.Helper()
	var left *admin.Unhealed
	r.await("the journal to be tried", func() bool {
		c, err := admin.New(r.js, r.kept).Consumer(r.t.Context(), Consumer)
		if err != nil {
			return false
		}
		status, err := c.Status(r.t.Context())
		loss := status.Rollback
		if loss != nil {
			left = loss.Unhealed
		}
		return err == nil && (loss == nil || left != nil)
	})
	if left == nil {
		return nil
	}
	r.t.Logf("the journal has left %+v", *left)
	named := slices.Concat(left.Forks.First, left.Gaps.First)
	if left.Reason != "" || len(named) != left.Forks.Count+left.Gaps.Count+left.Rows.Count {
		r.t.Fatal("only forks and gaps may be left, each with its key")
	}
	return named
}

// rollback is what docs/rollback.md lets a mended rollback leave behind. In the store, each event
// has always taken effect exactly once. Only its emits can be amiss.
type rollback struct {
	mend  string
	named []string // the keys that the journal has left to a replay
	// Events up to sound were settled before anything that the replay may send again or mute
	// wrongly. Those after noticed were published when all workers had stopped.
	sound, noticed int
}

// replayed reports whether a key's events may have been handled again, and so in another order.
func (d *rollback) replayed(key string) bool {
	return d != nil && (d.mend != byJournal || slices.Contains(d.named, key))
}

// excuses reports whether an event, or its timer, may have emitted so many times.
func (d *rollback) excuses(e Event, times int) bool {
	return d.replayed(e.Key) && d.sound < e.N && e.N <= d.noticed && (times == 2 || times == 0 && d.mend != byResending)
}
