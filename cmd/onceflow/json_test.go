package main

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

const workerNames = "id host pid build version started seen standby trouble outbox_error awaiting_newer_code " +
	"retrying in_flight held_back full stuck abandoned longest_key longest_queue outcomes"

// jsonNames lists a struct's names, with a question mark after each that may be left out.
func jsonNames(typ reflect.Type) (names []string) {
	for _, field := range reflect.VisibleFields(typ) {
		if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); strings.Contains(options, "omit") {
			names = append(names, name+"?")
		} else if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Scripts depend on these names. Add to them, but change none.
func TestJSONNamesOfNestedObjects(t *testing.T) {
	page := string(rig.Must(os.ReadFile("../../docs/operations.md"))(t))
	status, explanation := admin.Status{}, admin.Explanation{}
	for _, c := range []struct {
		name  string
		value any
		names string
	}{
		{"workers", status.Workers, strings.Replace(workerNames, "outcomes", "partitions_wanted? outcomes", 1)},
		{"partitions", status.Partitions, "partition owner host pid backlog unsettled oldest_sequence oldest_age_seconds"},
		{"stuck", admin.Worker{}.Stuck, "key message_id timer sequence seconds"},
		{"breakers", status.Breakers, "group since error probe_at"},
		{"stalls", status.Stalls, "code message"},
		{"entity", explanation.Entity, "state? number version schema expires? blocked_by? attributes? data? data_base64?"},
		{"timeline", explanation.Timeline, "time event outcome message_id stamp from? to? emitted? note? dead_letter?"},
		{"parked", explanation.Parked, "event fact? message_id deadline waits_for"},
		{"timers", explanation.Timers, "name due"},
		{"unsent", explanation.Unsent, "id subject committed"},
		{"position", &admin.Position{}, "stream sequence stored"},
	} {
		if got := strings.Join(jsonNames(reflect.TypeOf(c.value).Elem()), " "); got != c.names {
			t.Errorf("%s: got %q, want %q", c.name, got, c.names)
		}
		_, row, _ := strings.Cut(page, "\n| `"+c.name+"` |")
		row, _, _ = strings.Cut(row, "\n")
		for name := range strings.FieldsSeq(c.names) {
			if !strings.Contains(row, "`"+strings.TrimSuffix(name, "?")+"`") {
				t.Errorf("%s: docs/operations.md does not list %s", c.name, name)
			}
		}
	}
}

func TestJSONNamesOfAnIdleWorker(t *testing.T) {
	s := newSite(t)
	s.start(s.Config()).AwaitReady()
	testenv.Eventually(t, "a heartbeat", func() bool { return len(s.status().Workers) == 1 })
	worker := objects[struct{ Workers []map[string]any }](t, s.run("status --json"))[0].Workers[0]
	outcomes, _ := worker["outcomes"].(map[string]any)
	for names, object := range map[string]map[string]any{workerNames: worker, "done duplicate retry snoozed dead erased": outcomes} {
		if got, want := slices.Sorted(maps.Keys(object)), slices.Sorted(strings.FieldsSeq(names)); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
