package consumer_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/format/partition"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// The next share reads the inbox again from its floor, perhaps after the tokens have expired.
func TestAShareRecordsWhatItsInboxHasAckedAboveAStuckTimer(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := partitioned(r, 2)
	cfg.Lease, cfg.Retention = 15*time.Second, time.Minute // a hundredth of which is long for a timer
	stuck := make(chan struct{}, 1)
	startKeyed(r, cfg, func(ctx context.Context, m *msg, e *total) error {
		if m.Key == "stuck" && m.Timer != "" {
			stuck <- struct{}{}
			return consumer.Snooze(time.Hour)
		}
		return deadline(ctx, m, e)
	})
	r.Publish(event{"open", "stuck", 1})
	rig.Receive(t, stuck)
	r.Publish(event{"open", "other", 1})
	r.AwaitOut(1)

	firings := slices.DeleteFunc(r.Messages(r.Own().Info().Config.Name), func(m *jetstream.RawStreamMsg) bool { return m.Subject != "onceflow."+rig.Name+".inbox.timer" })
	var inbox durable.Track
	settled := func(i int, key string) bool {
		return inbox.SettledInPart(durable.Position{Sequence: firings[i].Sequence, Stored: firings[i].Time}, "", key, partition.Set{})
	}
	testenv.Eventually(t, "the second firing to be settled", func() bool {
		progress, _, _ := registry.Registry{Store: r.Backend(), Consumer: rig.Name}.Progress(t.Context())
		inbox = progress.Inbox
		return settled(1, "other")
	})
	if settled(0, "stuck") {
		t.Error("so is the first")
	}
}

// A durable consumer's position does not move for messages outside its filter.
func TestATimerFiresWhenTheLastMessageIsAnotherPartitions(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cfg := partitioned(r, 2)
	cfg.Subjects, cfg.PartitionToken = []string{"in.*"}, 2
	startKeyed(r, cfg, deadline)
	startKeyed(r, cfg, deadline)
	r.AwaitShares(1, 1)
	for p, subject := range []string{"in.0", "in.1"} {
		r.Publish(&nats.Msg{Subject: subject, Data: rig.Must(json.Marshal(event{"open", rig.KeyIn(p, 2), 1}))(t)})
	}
	r.AwaitOut(2)
}

func TestADurableConsumerThatBeganWithNewMessagesCanBePartitioned(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Publish(event{"before", "k", 1})
	rig.Must(r.JS.CreateConsumer(t.Context(), "IN", jetstream.ConsumerConfig{Durable: rig.Name, DeliverPolicy: jetstream.DeliverNewPolicy}))(t)
	r.Publish(event{"after", "k", 1})
	r.Settle(startKeyed(r, partitioned(r, 2), keyed(echo)))
	wantOut(t, r, "after")
}

// Such a message is named by its position, under its key by one worker and under none by the other.
func TestALetterOfAMessageThatItsPartitionHasHandledIsRedrivenWithoutEffect(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	w := r.Start(consumer.NewKeyed(r.JS, r.Store, partitioned(r, 2), byKey, keyed(echo)))
	r.AwaitShares(2)
	blind := r.Start(consumer.NewKeyed(r.JS, r.Store, partitioned(r, 2), func(*msg) string { return "" }, keyed(echo)))
	r.AwaitShares(1, 1)
	r.Publish(event{Key: rig.KeyIn(0, 2)})
	r.AwaitOut(1)
	letter := r.Letters(1)[0]
	blind.Stop()
	r.AwaitShares(2)
	r.OK(r.Own().Redrive(t.Context(), letter))
	r.Settle(w)
	if out := r.Out(); len(out) != 1 {
		t.Errorf("OUT has %q", out)
	}
}
