package consumertest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/consumer/consumertest"
	"github.com/onceflow/onceflow/idem"
)

// echo emits each payload. Its messages have no ids, so duplicates show.
func echo(js jetstream.JetStream, s *idem.Store) (*consumer.Consumer, error) {
	return consumer.New(js, s, config, func(_ context.Context, m *consumer.Msg[[]byte]) error { return m.Emit("out", m.Data) })
}

func spelled(k *consumertest.Kit) string {
	return string(slices.Concat(consumertest.Emitted[[]byte](k, "out")...))
}

// seen returns the orderings of single letters, as the handler saw them.
func seen(t *testing.T, letters string) (words []string, log string) {
	var events [][]byte
	for letter := range slices.Chunk([]byte(letters), 1) {
		events = append(events, letter)
	}
	played := 0
	log, failed := record(func(r consumertest.T) {
		played = consumertest.Orderings(r, echo, events, func(k *consumertest.Kit) error {
			words = append(words, spelled(k))
			return nil
		})
	})
	equal(t, log, failed, false)
	equal(t, "played", played, len(words))
	for _, word := range words {
		for _, letter := range letters {
			if n := strings.Count(word, string(letter)); n < 1 || n > 2 {
				t.Fatalf("%s has %c %d times", word, letter, n)
			}
		}
	}
	return words, log
}

func distinct(words []string) int { return len(slices.Compact(slices.Sorted(slices.Values(words)))) }

func TestOrderingsAreComplete(t *testing.T) {
	t.Parallel()
	words, _ := seen(t, "ab")
	equal(t, "orderings", strings.Join(words, " "), "ab ba aab aba baa abb bab bba aabb abab abba baab baba bbaa")

	// The sum over k of C(4,k) (4+k)! / 2^k.
	words, log := seen(t, "abcd")
	equal(t, "played, distinct and logged", []int{len(words), distinct(words), len(log)}, []int{6384, 6384, 0})
}

func TestOrderingsAreSampledPastTheLimit(t *testing.T) {
	t.Parallel()
	words, log := seen(t, "abcde")
	equal(t, "played, and distinct without duplicates", []int{len(words), distinct(words[:120])}, []int{2120, 120})
	if !strings.Contains(log, "2000 drawn at random") || distinct(words) < 1900 {
		t.Errorf("%d distinct orderings, and the log says %q", distinct(words), log)
	}
	first, _ := seen(t, "abcdefgh")
	second, _ := seen(t, "abcdefgh")
	equal(t, "the same sample of 2,000", len(first) == 2000 && slices.Equal(first, second), true)
}

func TestFailureShowsTheOrdering(t *testing.T) {
	const ordering = "in the ordering [1 0 0]:\n  events[1] done \"\\x1b\"\n  events[0] done a\n  events[0] done a"
	for want, fail := range map[string]func(consumertest.T) error{
		"broken\n" + ordering: func(consumertest.T) error { return errors.New("broken") },
		ordering:              func(consumertest.T) error { panic("broken") },
	} {
		output, failed := record(func(r consumertest.T) {
			consumertest.Orderings(r, echo, [][]byte{{'a'}, {0x1b}}, func(k *consumertest.Kit) error {
				if strings.HasPrefix(spelled(k), "\x1baa") {
					return fail(r)
				}
				return nil
			})
		})
		equal(t, "output", output, want)
		equal(t, "failed", failed, true)
	}
	_, failed := record(func(r consumertest.T) { consumertest.Orderings(r, echo, []int{}, nil) })
	equal(t, "failed without events", failed, true)
}

func TestOrderingsRaceTheClock(t *testing.T) {
	waits, ends := 0, map[string]bool{}
	played := consumertest.Orderings(t, newOrders, []any{
		Event{ID: "e1", Order: "A", Type: "place"},
		Event{ID: "e2", Order: "A", Type: "pay", Cents: 9},
		func(k *consumertest.Kit) { waits++; k.Advance(time.Hour) },
	}, func(k *consumertest.Kit) error {
		ends[fmt.Sprint(len(k.Emits()), " receipts, ", len(k.DeadLetters()), " letters")] = true
		return nil
	})
	equal(t, "waits", waits, played)
	equal(t, "endings", ends, map[string]bool{"1 receipts, 0 letters": true, "0 receipts, 1 letters": true})
}
