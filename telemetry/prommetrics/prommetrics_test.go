package prommetrics_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.yaml.in/yaml/v3"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/producer"
	"github.com/onceflow/onceflow/telemetry/prommetrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newMetrics(t testing.TB, timeout time.Duration) (*prommetrics.Metrics, *prometheus.Registry) {
	registry := prometheus.NewPedanticRegistry()
	return rig.Must(prommetrics.New(prommetrics.Config{Registerer: registry, Timeout: timeout}))(t), registry
}

// scrape returns one consumer's series by name, followed by any other label's value.
func scrape(t *testing.T, registry *prometheus.Registry, name string) map[string]float64 {
	t.Helper()
	series := map[string]float64{}
	for _, family := range rig.Must(registry.Gather())(t) {
		for _, m := range family.GetMetric() {
			id, labels := family.GetName(), m.GetLabel()
			if kind := labels[0].GetName(); kind != "consumer" && kind != "producer" || labels[0].GetValue() != name {
				continue
			}
			for _, l := range labels[1:] {
				id += " " + l.GetValue()
			}
			if h := m.GetHistogram(); h != nil {
				series[id+"_count"], series[id+"_sum"] = float64(h.GetSampleCount()), h.GetSampleSum()
			} else {
				series[id] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return series
}

// await scrapes until the wanted series have their values, and returns that scrape.
func await(t *testing.T, registry *prometheus.Registry, name string, want map[string]float64) (got map[string]float64) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("got %v, want %v", got, want)
		}
	}()
	testenv.Eventually(t, "the metrics of "+name, func() bool {
		got = scrape(t, registry, name)
		for id, value := range want {
			if have, ok := got[id]; !ok || have != value {
				return false
			}
		}
		return true
	})
	return got
}

type event struct{ ID, Key, Do string }

func idle(context.Context, *consumer.Msg[event]) error { return nil }

func TestMetricsFollowAConsumer(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	metrics, registry := newMetrics(t, testenv.Patience)
	act := func(_ context.Context, s *fsm.Step[event, int]) error {
		switch s.Msg.Data.Do {
		case "fail":
			return errors.New("no")
		case "snooze":
			return consumer.Snooze(time.Hour)
		case "refuse":
			return consumer.Permanent(errors.New("never"))
		}
		time.Sleep(10 * time.Millisecond)
		s.Entity.SetTimer("one", time.Hour)
		s.Entity.SetTimer("two", time.Hour)
		return nil
	}
	machine := rig.Must(fsm.New(fsm.Config[event, int]{
		Initial: "a",
		Event: func(e event) (string, string) {
			return map[bool]string{true: "close", false: "open"}[e.Do == "park"], ""
		},
		Transitions: []fsm.Transition[event, int]{
			{Event: "open", From: []string{"a"}, To: "b", Do: act},
			{Event: "close", From: []string{"b"}, To: "c"},
		},
	}))(t)
	cfg := r.Config()
	cfg.Backoff, cfg.Hooks = func(int) time.Duration { return time.Hour }, []consumer.Hooks{metrics.Hooks(cfg.Name)}
	w := r.Start(consumer.NewKeyed(r.JS, r.Store, cfg, func(m *consumer.Msg[event]) string { return m.Data.Key }, machine.Handle,
		consumer.WithID(func(m *consumer.Msg[event]) string { return m.Data.ID })))
	metrics.Watch(w.Consumer)

	// Every count differs, so that no two series can be swapped unnoticed.
	for do, n := range map[string]int{"ok": 4, "park": 6, "fail": 2, "snooze": 3, "refuse": 7} {
		for i := range n {
			r.Publish(event{"1", do + string(rune('a'+i)), do})
		}
	}
	r.Publish(event{"1", "oka", "ok"})
	got := await(t, registry, cfg.Name, map[string]float64{
		"onceflow_deliveries_total done": 10, "onceflow_deliveries_total duplicate": 1, "onceflow_deliveries_total retry": 2,
		"onceflow_deliveries_total snoozed": 3, "onceflow_deliveries_total dead": 7,
		"onceflow_handler_duration_seconds_count": 22, "onceflow_commit_batch_messages_sum": 22,
		"onceflow_backlog_messages": 0, "onceflow_unsettled_messages": 5, "onceflow_timers": 8, "onceflow_parked_keys": 6,
		"onceflow_dead_letters": 7, "onceflow_outbox_overdue_entries": 0, "onceflow_outbox_age_seconds": 0,
		"onceflow_entities a": 6, "onceflow_entities b": 4, "onceflow_entities c": 0,
		"onceflow_ready": 1, "onceflow_stats_up": 1,
	})
	if got["onceflow_handler_duration_seconds_sum"] < 0.04 || got["onceflow_commit_duration_seconds_sum"] <= 0 {
		t.Errorf("the times are less than the work took: %v", got)
	}

	w.Stop()
	r.Publish(event{}, event{})
	await(t, registry, cfg.Name, map[string]float64{"onceflow_ready": 0, "onceflow_stats_up": 1, "onceflow_backlog_messages": 2})
}

func TestMetricsFollowPartitions(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	metrics, registry := newMetrics(t, testenv.Patience)
	cfg := r.Config()
	cfg.Ordered, cfg.Partitions = true, 2
	w := r.Start(consumer.NewKeyed(r.JS, r.Store, cfg, func(m *consumer.Msg[event]) string { return m.Data.Key },
		func(context.Context, *consumer.Msg[event], *consumer.Entity[int]) error {
			return consumer.Snooze(time.Hour)
		}))
	metrics.Watch(w.Consumer)
	r.Publish(event{Key: rig.KeyIn(1, 2)}, event{Key: rig.KeyIn(1, 2)}, event{Key: rig.KeyIn(1, 2)})
	owner := fmt.Sprint(rig.Must(os.Hostname())(t), ":", os.Getpid())
	got := await(t, registry, cfg.Name, map[string]float64{
		"onceflow_partitions_wanted": 2, "onceflow_partition_owned " + owner + " 1": 1, "onceflow_backlog_messages": 0, "onceflow_unsettled_messages": 3,
		"onceflow_partition_unsettled_messages 0": 0, "onceflow_partition_unsettled_messages 1": 3, "onceflow_partition_oldest_age_seconds 0": 0,
	})
	if got["onceflow_partition_oldest_age_seconds 1"] <= 0 {
		t.Errorf("the oldest message has no age: %v", got)
	}
	w.Stop()
	r.Publish(event{}, event{}, event{}, event{})
	await(t, registry, cfg.Name, map[string]float64{"onceflow_partition_owned  1": 0, "onceflow_partition_backlog_messages 1": 2, "onceflow_backlog_messages": 4})
}

func TestConsumersShareARegistry(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	metrics, registry := newMetrics(t, testenv.Patience)
	for name, emits := range map[string]int{"stuck": 3, "fine": 0} {
		cfg := r.Config()
		cfg.Name, cfg.Lease, cfg.Hooks = name, time.Second, []consumer.Hooks{metrics.Hooks(name)}
		metrics.Watch(r.Start(consumer.New(r.JS, r.Store, cfg, func(_ context.Context, m *consumer.Msg[int]) (err error) {
			for range emits {
				err = errors.Join(err, m.Emit("no.stream", 1))
			}
			return err
		})).Consumer)
	}
	r.Publish(1)
	stuck := await(t, registry, "stuck", map[string]float64{"onceflow_deliveries_total done": 1, "onceflow_outbox_overdue_entries": 3})
	if age := stuck["onceflow_outbox_age_seconds"]; age < 1 || age > 900 {
		t.Errorf("entries that are overdue after a second are %v seconds old", age)
	}
	await(t, registry, "fine", map[string]float64{"onceflow_deliveries_total done": 1, "onceflow_outbox_overdue_entries": 0})
}

func TestSeriesStartAtZero(t *testing.T) {
	metrics, registry := newMetrics(t, 0)
	metrics.Hooks("new")
	metrics.Hooks("new") // as a second worker in the process does
	want := map[string]float64{}
	for _, outcome := range []string{"done", "duplicate", "retry", "snoozed", "dead"} {
		want["onceflow_deliveries_total "+outcome] = 0
	}
	for _, h := range []string{"onceflow_handler_duration_seconds", "onceflow_commit_duration_seconds", "onceflow_commit_batch_messages"} {
		want[h+"_count"], want[h+"_sum"] = 0, 0
	}
	if got := scrape(t, registry, "new"); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestScrapeSurvivesAnOutage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	metrics, registry := newMetrics(t, time.Second)
	cfg := r.Config()
	cfg.Hooks = []consumer.Hooks{metrics.Hooks(cfg.Name)}
	metrics.Watch(r.Start(consumer.New(r.JS, r.Store, cfg, idle)).Consumer)
	r.Publish(event{})
	up := map[string]float64{"onceflow_ready": 1, "onceflow_stats_up": 1, "onceflow_deliveries_total done": 1, "onceflow_backlog_messages": 0}
	await(t, registry, cfg.Name, up)

	r.NATS.Stop()
	got := await(t, registry, cfg.Name, map[string]float64{"onceflow_ready": 0, "onceflow_stats_up": 0, "onceflow_deliveries_total done": 1})
	if _, ok := got["onceflow_backlog_messages"]; ok {
		t.Error("a backlog is reported that nobody could read")
	}
	r.NATS.Start()
	await(t, registry, cfg.Name, up)
}

// deaf is a store whose client hangs and ignores its context.
type deaf struct {
	store.Backend
	calls   atomic.Int32
	release chan struct{}
}

func (d *deaf) CountTimers(ctx context.Context, scope string) (timers, parking int, err error) {
	d.calls.Add(1)
	<-d.release
	return d.Backend.CountTimers(ctx, scope)
}

func TestScrapeDoesNotWaitForAHungStore(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Start(consumer.New(r.JS, r.Store, r.Config(), idle)).AwaitReady()
	hung := &deaf{Backend: r.Backend(), release: make(chan struct{})}
	metrics, registry := newMetrics(t, 500*time.Millisecond)
	metrics.Watch(rig.Must(consumer.New(r.JS, store.Wrap[idem.Store](hung), r.Config(), idle))(t))

	testenv.Eventually(t, "a read to hang", func() bool { return len(scrape(t, registry, rig.Name)) > 0 && hung.calls.Load() > 0 })
	for range 2 {
		await(t, registry, rig.Name, map[string]float64{"onceflow_stats_up": 0})
	}
	if n := hung.calls.Load(); n != 1 {
		t.Errorf("%d reads have piled up, want 1", n)
	}
	close(hung.release)
	await(t, registry, rig.Name, map[string]float64{"onceflow_stats_up": 1})
}

func TestNewRefuses(t *testing.T) {
	_, registry := newMetrics(t, 0)
	for want, cfg := range map[string]prommetrics.Config{"Config.Timeout": {Timeout: -1}, "one Metrics serves": {Registerer: registry}} {
		if _, err := prommetrics.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestMetricsFollowAProducer(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	metrics, registry := newMetrics(t, testenv.Patience)
	p := rig.Must(producer.New(r.JS, r.Store, producer.Config{Name: "shop", Logger: rig.Logger(t)}))(t)
	metrics.WatchProducer(p)
	rig.Must(idem.Do(t.Context(), r.Store, idem.Request{Scope: "test", ID: "1"}, func(ctx context.Context) (int, error) {
		return 0, p.Emit(ctx, "out.a", 1)
	}))(t)
	await(t, registry, "shop", map[string]float64{"onceflow_producer_backlog_messages": 1, "onceflow_producer_relaying": 0, "onceflow_producer_ready": 0})
	testenv.Eventually(t, "an age", func() bool { return scrape(t, registry, "shop")["onceflow_producer_backlog_age_seconds"] > 0 })
	done := make(chan error)
	go func() { done <- p.Run(t.Context()) }()
	t.Cleanup(func() { r.OK(<-done) })
	await(t, registry, "shop", map[string]float64{
		"onceflow_producer_backlog_messages": 0, "onceflow_producer_backlog_age_seconds": 0, "onceflow_producer_relaying": 1,
		"onceflow_producer_ready": 1, "onceflow_producer_stats_up": 1, "onceflow_producer_store_rolled_back_timestamp_seconds": 0,
	})
}

func TestAlertsAndDocsNameRealMetrics(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	metrics, registry := newMetrics(t, testenv.Patience)
	metrics.Hooks(rig.Name).Settled(consumer.Meta{}, consumer.Erased, nil) // whose series begins with the first
	machine := rig.Must(fsm.New(fsm.Config[event, int]{
		Initial: "a", Event: func(event) (string, string) { return "open", "" },
		Transitions: []fsm.Transition[event, int]{{Event: "open", From: []string{"a"}, To: "b"}},
	}))(t)
	r.Publish(event{Key: "k"})
	cfg := r.Config()
	cfg.Ordered, cfg.Partitions = true, 2
	metrics.Watch(r.Start(consumer.NewKeyed(r.JS, r.Store, cfg, func(m *consumer.Msg[event]) string { return m.Data.Key }, machine.Handle)).Consumer)
	metrics.WatchProducer(rig.Must(producer.New(r.JS, r.Store, producer.Config{Name: rig.Name}))(t))
	series := await(t, registry, rig.Name, map[string]float64{"onceflow_stats_up": 1, "onceflow_entities b": 1})
	read := func(path string) []byte { return rig.Must(os.ReadFile(filepath.Join(testenv.Root(t), path)))(t) }

	docs, exported := string(read("docs/telemetry.md")), map[string]bool{}
	for _, family := range rig.Must(registry.Gather())(t) {
		name := family.GetName()
		if !strings.Contains(docs, "`"+name+"`") {
			t.Errorf("docs/telemetry.md does not describe %s", name)
		}
		if exported[name] = true; family.GetMetric()[0].GetHistogram() != nil {
			exported[name+"_bucket"], exported[name+"_sum"], exported[name+"_count"] = true, true, true
		}
	}
	metricName := regexp.MustCompile(`onceflow_\w+`)
	for _, name := range metricName.FindAllString(docs, -1) {
		if !exported[name] {
			t.Errorf("docs/telemetry.md names %s, which is not exported", name)
		}
	}

	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	r.OK(yaml.Unmarshal(read("deploy/alerts.yml"), &file))
	for _, rule := range file.Groups[0].Rules {
		names := metricName.FindAllString(rule.Expr, -1)
		if len(names) == 0 {
			t.Errorf("alert %s names no metric", rule.Alert)
		}
		for _, name := range names {
			if !exported[name] {
				t.Errorf("alert %s names %s, which is not exported", rule.Alert, name)
			}
		}
		for _, match := range regexp.MustCompile(`outcome=~?"([^"]*)"`).FindAllStringSubmatch(rule.Expr, -1) {
			for outcome := range strings.SplitSeq(match[1], "|") {
				if _, ok := series["onceflow_deliveries_total "+outcome]; !ok {
					t.Errorf("alert %s names outcome %q, which does not exist", rule.Alert, outcome)
				}
			}
		}
	}
}

func TestAlertsFire(t *testing.T) {
	promtool := testenv.Tool(t, "promtool", "promtool")
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", "testdata/alerts_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// BenchmarkMessage is what the hooks cost for each message.
func BenchmarkMessage(b *testing.B) {
	metrics, _ := newMetrics(b, 0)
	hooks, ctx, next := metrics.Hooks("bench"), b.Context(), func(context.Context) error { return nil }
	b.ReportAllocs()
	for b.Loop() {
		hooks.Settled(consumer.Meta{}, consumer.Done, hooks.Around(ctx, consumer.Meta{}, next))
	}
}
