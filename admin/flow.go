package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/text"
)

// This file is what a status says of handlers that do not return, and of messages that may not run.

// Breaker is a group whose service is taken to be down.
type Breaker struct {
	Group   string    `json:"group"`
	Since   time.Time `json:"since"`
	Error   string    `json:"error"`
	ProbeAt time.Time `json:"probe_at"`
}

func (s *Status) readHandlers(who string, w *registry.Worker) {
	if s.Throttled += w.Throttled; w.StuckCount > 0 {
		s.stall("stuck_handlers", "%s has %s stuck: %s. Make the handler return, or give it a timeout, which also declares it slow.",
			who, text.Count(w.StuckCount, "handler"), nameHandlers(w.Stuck, w.StuckCount))
	}
	if w.AbandonedCount == 0 {
		return
	}
	say, rest := s.note, ""
	if w.Jammed {
		say, rest = s.stall, " It starts no more until they return; restart it."
	}
	say("abandoned_handlers", "%s has abandoned %s that ignored a timeout: %s.%s",
		who, text.Count(w.AbandonedCount, "handler"), nameHandlers(w.Abandoned, w.AbandonedCount), rest)
}

func nameHandlers(handlers []registry.Handler, of int) string {
	var names []string
	for _, h := range handlers[:min(len(handlers), 5)] {
		name := fmt.Sprintf("message %q (sequence %d)", text.Clip(h.ID, 100), h.Sequence)
		if h.Timer != "" {
			name = fmt.Sprintf("timer %q", h.Timer)
		}
		if h.Key != "" {
			name += fmt.Sprintf(" of key %q", text.Clip(h.Key, 100))
		}
		names = append(names, fmt.Sprintf("%s for %v", name, time.Duration(h.Seconds*float64(time.Second)).Round(100*time.Millisecond)))
	}
	if of > len(names) {
		names = append(names, fmt.Sprintf("%d more", of-len(names)))
	}
	return strings.Join(names, ", ")
}

// longestQueue names the key with the most messages waiting, in a sentence, or is empty.
func (s *Status) longestQueue() string {
	if len(s.Workers) == 0 {
		return ""
	}
	w := slices.MaxFunc(s.Workers, func(a, b Worker) int { return cmp.Compare(a.LongestQueue, b.LongestQueue) })
	if w.LongestKey == "" {
		return ""
	}
	return fmt.Sprintf(" At least %d of them wait behind key %q.", w.LongestQueue, text.Clip(w.LongestKey, 100))
}

// readFlow comes last, since it speaks of a standstill only if nothing else explains it.
func (c *Consumer) readFlow(ctx context.Context, s *Status) error {
	open, err := c.registry.Breakers(ctx)
	for i, b := range open {
		s.Breakers = append(s.Breakers, Breaker{Group: b.Group, Since: b.Since.UTC(), Error: b.Error, ProbeAt: b.ProbeAt.UTC()})
		whose := "The breaker"
		if b.Group != "" {
			whose += fmt.Sprintf(" of group %q", b.Group)
		}
		if i < 10 {
			s.stall("breaker_open", "%s has been open since %s, after: %s. Its messages wait and use no attempts; the next probe is at %s.",
				whose, b.Since.UTC().Format(time.RFC3339), b.Error, b.ProbeAt.UTC().Format(time.RFC3339))
		}
	}
	if s.Throttled > 0 && len(open) == 0 {
		s.note("throttled", "A rate limit holds back %s.", text.Count(s.Throttled, "message"))
	}
	active := slices.DeleteFunc(slices.Clone(s.Workers), func(w Worker) bool { return w.Standby })
	if len(s.Partitions) > 0 { // nobody else does an idle worker's work
		active = slices.DeleteFunc(active, func(w Worker) bool { return w.idleFor == 0 })
	}
	if len(s.Stalls) == 0 && len(active) > 0 && !slices.ContainsFunc(active, func(w Worker) bool { return w.idleFor == 0 }) {
		nobody := "no worker has"
		if len(s.Partitions) > 0 {
			nobody = "the owner of some partitions has not"
		}
		s.stall("no_progress", "There is a backlog, and %s taken or finished a message for %v. "+
			"A codec, a key or id function or a hook may be hanging; a goroutine dump of the worker on %s (pid %d) shows where.",
			nobody, active[0].idleFor.Round(time.Second), active[0].Host, active[0].PID)
	}
	return err
}
