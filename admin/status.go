package admin

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/fault"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/standing"
	"github.com/onceflow/onceflow/internal/text"
)

// Status is how a consumer stands, across all its workers.
type Status struct {
	Consumer string `json:"consumer"`
	Stream   string `json:"stream"`
	Durable  string `json:"durable"`
	Ordered  bool   `json:"ordered"`
	Paused   bool   `json:"paused"`

	Backlog  int `json:"backlog"`
	InFlight int `json:"in_flight"`
	// Retrying is what the server counts as unacked and no live worker holds, and
	// what a worker keeps to try again, as an ordered one does.
	Retrying    int     `json:"retrying"`
	ParkedKeys  int     `json:"parked_keys"`
	Overdue     int     `json:"overdue"`
	OutboxAge   float64 `json:"outbox_age_seconds"`
	Timers      int     `json:"timers"`
	DeadLetters int     `json:"dead_letters"`
	// Lost is about how many messages the stream has ever lost before they were handled.
	Lost int `json:"messages_lost"`
	// Throttled is the messages in flight that wait for a rate or a breaker.
	Throttled int       `json:"throttled"`
	Breakers  []Breaker `json:"breakers"`
	// States is how many entities are in each state, as consumer.Consumer.States counts them. Unless
	// StatesAsOf is zero, some are as of then: they are from an audit of the index, or took so much
	// reading that this Admin keeps them, for up to 20 seconds.
	States     map[string]int `json:"states"`
	StatesAsOf time.Time      `json:"states_as_of,omitzero"`

	// Partitions is empty unless the consumer is partitioned.
	Partitions []Partition `json:"partitions"`

	Workers      []Worker `json:"workers"`
	BlockedKeys  []string `json:"blocked_keys"`
	RetryingKeys []string `json:"retrying_keys"`
	// Stalls is the reasons why the consumer, or part of its work, stands still.
	Stalls []Notice `json:"stalls"`
	// Notes is what an operator should know, although it stalls nothing.
	Notes []Notice `json:"notes"`
	// Rollback is nil unless the store has gone back in time.
	Rollback *Rollback `json:"rollback,omitempty"`
}

// Notice is a stall or a note of a Status. Its Code is for programs, and its Message for people.
type Notice struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (s *Status) stall(code, format string, args ...any) {
	s.Stalls = append(s.Stalls, Notice{Code: code, Message: fmt.Sprintf(format, args...)})
}

func (s *Status) note(code, format string, args ...any) {
	s.Notes = append(s.Notes, Notice{Code: code, Message: fmt.Sprintf(format, args...)})
}

// Status asks NATS and the store how the consumer stands. Unlike a worker's stats,
// it has an answer when the store or the durable consumer is gone.
func (c *Consumer) Status(ctx context.Context) (s Status, err error) {
	s = Status{
		Consumer: c.name, Stream: c.binding.Stream, Durable: c.binding.Durable, Ordered: c.binding.Ordered,
		Workers: []Worker{}, BlockedKeys: []string{}, RetryingKeys: []string{}, Stalls: []Notice{}, Notes: []Notice{}, Breakers: []Breaker{},
		Partitions: []Partition{},
	}
	for _, step := range []func(context.Context, *Status) error{c.readWorkers, c.readLoss, c.readFeeds, c.readOutbox, c.readLetters, c.readMending, c.readFlow, c.readStates} {
		if err := step(ctx, &s); err != nil {
			return s, fmt.Errorf("read the status of consumer %s: %w", c.name, err)
		}
	}
	return s, nil
}

func (c *Consumer) readLoss(ctx context.Context, s *Status) error {
	loss, err := c.Loss(ctx)
	if loss.StoreLost || loss.moved != "" {
		s.Stalls = s.Stalls[:0] // what this store says of workers is beside the point
	}
	if loss.moved != "" {
		s.stall("moved", "%s", loss.moved)
	} else if loss.StoreLost {
		s.stall("store_lost", "The store is not the one that this consumer has used, and workers refuse to run on it. "+
			"Check --store; if its data is gone for good, run `onceflow accept-loss %s`.", c.name)
	}
	if s.Rollback = loss.rollback; loss.RolledBack {
		s.Stalls = slices.DeleteFunc(s.Stalls, func(stall Notice) bool { return stall.Code != "no_workers" }) // they would say the same
		mend := fmt.Sprintf("To handle those messages again, run `onceflow recover %s --emits mute` or `--emits resend`; "+
			"to go on without their effects, `onceflow accept-loss %[1]s`.", c.name)
		if c.binding.Journal > 0 && s.Rollback.Unhealed == nil {
			mend = "A worker that runs with the journal will heal it, and then nothing need be done. " + mend
		}
		s.stall("rolled_back", "%v Nothing is handled. %s", s.Rollback, mend)
	}
	if loss.OtherNATS {
		s.stall("other_nats", "In this store, the consumer belongs to another NATS installation, and workers refuse to run on this one. "+
			"Check --nats and --store; to move it here for good, run `onceflow accept-loss %s`.", c.name)
	}
	if loss.Lapsed {
		s.stall("lapsed", "Deliveries have been unacked for longer than tokens are kept, and workers refuse to start. "+
			"Run `onceflow accept-loss %s`.", c.name)
	}
	if s.Lost = int(loss.lostInAll); loss.Messages > 0 {
		s.stall("messages_lost", "Stream %s has lost about %s that had not been handled, to its limits, a purge, a deletion or a crash. "+
			"Have the producer send them again, and run `onceflow accept-loss %s`.", s.Stream, text.Count(loss.Messages, "message"), c.name)
	}
	return err
}

func (c *Consumer) readWorkers(ctx context.Context, s *Status) error {
	workers, err := c.registry.Workers(ctx)
	if err != nil {
		return err
	}
	if len(workers) == 0 {
		s.stall("no_workers", "No worker is running.")
	}
	if len(workers) > 0 && !slices.ContainsFunc(workers, func(w registry.Worker) bool { return !w.Standby }) {
		s.stall("no_owner", "Every worker is standing by. One takes over when the last owner's lease (%v) has run out.", c.binding.Lease)
	}
	s.noteDisagreement(workers)
	if i := slices.IndexFunc(workers, func(w registry.Worker) bool { return w.Format < registry.Format && w.Standby }); i >= 0 {
		if barred, err := c.registry.Format1Barred(ctx); err != nil {
			return err
		} else if barred {
			s.note("outdated_standby", "The worker on %s (pid %d) is of the first release, and can never take over. Replace it.", workers[i].Host, workers[i].PID)
		}
	}
	someReady := slices.ContainsFunc(workers, func(w registry.Worker) bool { return w.Trouble == "" })
	for _, w := range workers {
		shown := newWorker(w)
		s.Workers, s.InFlight = append(s.Workers, shown), s.InFlight+shown.InFlight
		s.BlockedKeys = append(s.BlockedKeys, w.BlockedKeys...)
		who := fmt.Sprintf("The worker on %s (pid %d)", w.Host, w.PID)
		s.readHandlers(who, &w)
		if w.Losing != nil {
			s.stall("losing_leases", "%s has held %s, and loses its lease each time before it can commit. "+
				"Raise Config.Lease (%v), or find what slows the store or pauses the worker.", who, nameHandlers([]registry.Handler{*w.Losing}, 1), c.binding.Lease)
		}
		// Whether the store has gone back is read from the store: a heartbeat may be older than the mending.
		if w.Trouble != "" && (!someReady || !comingOrGoing(w)) && !strings.HasPrefix(w.Trouble, fault.ErrRolledBack.Error()) {
			s.stall("worker_trouble", "%s is not ready: %s.", who, w.Trouble)
		}
		if c.binding.Ordered && w.Retrying > 0 {
			s.RetryingKeys = append(s.RetryingKeys, w.RetryingKeys...)
			s.stall("retrying_keys", "A retry or a snooze holds back %s, with %s behind. The worker on %s (pid %d) logs each failure.",
				c.nameKeys(w.RetryingKeys, w.Retrying > len(w.RetryingKeys)), text.Count(w.BehindRetries, "message"), w.Host, w.PID)
		}
		if w.Full && w.HeldBack > w.InFlight/2 {
			s.stall("worker_full", "%s has stopped pulling: it is full, and %d of its messages wait for a retry, "+
				"an unsent emit or a dead letter of their key.", who, w.HeldBack)
		} else if w.Full && w.InFlight == 0 {
			s.stall("worker_full", "%s has stopped pulling: it is full of emitted messages that it cannot publish.", who)
		}
		if w.Unfit != "" {
			s.stall("unfit_entities", "%s puts off messages whose entities it cannot handle, such as %s.", who, w.Unfit)
		}
		if w.AwaitingNewerCode && w.Version >= c.binding.Version { // as the first release says of any entity that it cannot handle
			s.stall("newer_code", "%s puts off messages whose entities it cannot handle, although no higher version has run. Its log says why.", who)
		} else if w.AwaitingNewerCode {
			s.stall("newer_code", "%s runs version %d, and puts off messages that need newer code. Deploy version %d.",
				who, w.Version, c.binding.Version)
		}
	}
	return nil
}

// comingOrGoing reports whether a worker is merely starting or stopping, as in any deploy.
func comingOrGoing(w registry.Worker) bool { return strings.HasPrefix(w.Trouble, "the consumer is ") }

func (c *Consumer) readFeeds(ctx context.Context, s *Status) error {
	stands, err := c.standing(ctx)
	if err != nil {
		return err
	}
	source, inbox := stands.Source.Own, stands.Inbox.Own
	if source == nil && s.Stream != "" {
		s.stall("no_durable", "Stream %s or its durable consumer %s does not exist. "+
			"A worker creates the durable consumer, but not the stream.", s.Stream, s.Durable)
	}
	for _, feed := range []*jetstream.ConsumerInfo{source, inbox} {
		if feed != nil && feed.Paused && !s.Paused {
			s.Paused = true
			s.stall("paused", "The consumer is paused%s. Run `onceflow resume %s`.", pausedFor(feed), c.name)
		}
	}
	for _, feed := range []standing.Feed{stands.Source, stands.Inbox} {
		for _, reader := range feed.Readers {
			if !durable.Stalled(reader) {
				continue
			}
			where := ""
			if reader != feed.Own {
				where = fmt.Sprintf(" there and on %s, from which it is copied", feed.Own.Name)
			}
			s.stall("max_ack_pending", "Durable consumer %s has reached its MaxAckPending of %d, so nothing new is delivered.%s "+
				"Raise it%s, or cure what keeps those messages waiting.", reader.Name, reader.Config.MaxAckPending, s.longestQueue(), where)
		}
	}
	// Heartbeats are up to a second older than the server's count.
	total := stands.Total()
	s.Backlog, s.InFlight = total.Backlog, min(s.InFlight, total.Unsettled)
	s.Retrying = total.Unsettled - s.InFlight
	return c.readPartitions(ctx, s, stands)
}

func pausedFor(feed *jetstream.ConsumerInfo) string {
	if feed.PauseRemaining > forever/2 {
		return ""
	}
	return fmt.Sprint(" for another ", feed.PauseRemaining.Round(time.Second))
}

func (c *Consumer) readOutbox(ctx context.Context, s *Status) (err error) {
	if s.Timers, s.ParkedKeys, err = c.backend.CountTimers(ctx, c.name); err != nil {
		return err
	}
	overdue, age, err := c.backend.Overdue(ctx, c.name, c.binding.Lease)
	if s.Overdue, s.OutboxAge = overdue, age.Seconds(); err != nil || overdue == 0 {
		return err
	}
	why := "no worker reports an error, so a sweep should publish them soon"
	if len(s.Workers) == 0 {
		why = "there is no worker to publish them"
	}
	for _, w := range s.Workers {
		if w.OutboxError != "" {
			why = w.OutboxError
		}
	}
	s.stall("overdue_outbox", "The outbox has %s, the oldest from %v ago: %s. %s", text.Count(overdue, "overdue message"), age.Round(time.Second), why, outboxAdvice(c.name))
	return nil
}

// maxBlockedKeys bounds the keys that a status names.
const maxBlockedKeys = 20

func (c *Consumer) readLetters(ctx context.Context, s *Status) (err error) {
	if s.DeadLetters, err = c.own.CountLetters(ctx); err != nil {
		return err
	}
	// A worker knows of a blocked key only while further messages wait behind it.
	if c.binding.Ordered && s.DeadLetters > 0 {
		err := c.scan(ctx, func(l *Letter) bool {
			if l.Blocking {
				s.BlockedKeys = append(s.BlockedKeys, l.Key)
			}
			return len(s.BlockedKeys) < maxBlockedKeys
		})
		if err != nil {
			return err
		}
	}
	if len(s.BlockedKeys) == 0 {
		return nil
	}
	more := len(s.BlockedKeys) >= maxBlockedKeys
	slices.Sort(s.BlockedKeys)
	s.BlockedKeys = slices.Compact(s.BlockedKeys)
	s.stall("blocked_keys", "A dead letter holds back %s until it is redriven or discarded. See `onceflow dead list %s`.",
		c.nameKeys(s.BlockedKeys, more), c.name)
	return nil
}

// nameKeys words a sample of keys for a stall.
func (c *Consumer) nameKeys(keys []string, more bool) string {
	if c.binding.Keying == registry.WholeStream {
		return "the whole stream"
	}
	var quoted []string
	for _, key := range keys[:min(len(keys), 5)] {
		quoted = append(quoted, strconv.Quote(key))
	}
	what := "key " + strings.Join(quoted, ", ")
	if more || len(quoted) < len(keys) {
		what += " and perhaps more"
	}
	return what
}
