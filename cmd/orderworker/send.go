package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/eventfile"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
	"github.com/onceflow/onceflow/internal/cli/streams"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

const (
	sendBatch     = 256
	mostReported  = 100 // bad events that are described one by one
	progressEvery = 10_000
)

func sendCommand() *cli.Command {
	return &cli.Command{
		Name:      "send",
		Usage:     "publish events from JSON Lines, a JSON array or CSV",
		ArgsUsage: "FILE",
		Description: `FILE is - for standard input. A bad event is reported by its line or row, and the exit
code is 1. The other events of JSON are still sent; CSV is sent whole or not at all.
Sending a file again does no harm.

CSV needs a header row with the events' field names, and amounts in whole minor units.

   orderworker send events.jsonl
   orderworker send export.csv
   echo '{"id":"e1","type":"order.created","order_id":"A-1","amount":4999,"currency":"EUR"}' | orderworker send -`,
		Action: send,
	}
}

func send(ctx context.Context, cmd *cli.Command) (err error) {
	if cmd.NArg() != 1 {
		return command.UsageError(cmd, "send takes one file, or - for standard input, but got %d", cmd.NArg())
	}
	logger, err := newLogger(cmd, slog.LevelWarn)
	if err != nil {
		return err
	}
	input, err := openInput(cmd.Args().First())
	if err != nil {
		return fmt.Errorf("%w; nothing was sent", err)
	}
	defer input.Close()
	nats, err := connect.FromCommand(cmd).OpenNATS(ctx, logger)
	if err != nil {
		return fmt.Errorf("%w; nothing was sent", err)
	}
	defer func() { err = errors.Join(err, nats.Close()) }()
	names := namespace(cmd)
	if err := names.EnsureStreams(ctx, nats.JS, cmd.Int("replicas")); err != nil {
		return fmt.Errorf("%w; nothing was sent", err)
	}
	publisher, err := streams.NewPublisher(nats.Conn, names.EventSubject())
	if err != nil {
		return err
	}

	s := &sender{publisher: publisher, progress: newProgress(os.Stderr), shown: time.Now()}
	err = s.sendAll(ctx, eventfile.Read(input, int(nats.Conn.MaxPayload())))
	s.progress.clear()
	if err == nil && s.sent+s.bad == 0 {
		s.progress.note("the input is empty: it holds no events")
	}
	fmt.Printf("sent %s to %s\n", terminal.Count(s.sent, "event"), names.EventStream())
	return s.outcome(err)
}

func openInput(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory, not a file of events", path)
	}
	return os.Open(path)
}

type sender struct {
	publisher *streams.Publisher
	progress  *progress
	shown     time.Time

	sent, bad int
	last      string // the place of the last event that is confirmed
}

func (s *sender) sendAll(ctx context.Context, file iter.Seq2[eventfile.Record, error]) error {
	// Nothing can interrupt a read of standard input, so after a failure this goroutine
	// is left to the end of the process.
	records := make(chan eventfile.Record, sendBatch)
	var readErr error
	go func() {
		defer close(records)
		for r, err := range file {
			if readErr = err; err == nil {
				records <- r
			}
		}
	}()

	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case r, more := <-records:
			if !more {
				return readErr
			}
			batch := []eventfile.Record{r}
			for range len(records) {
				batch = append(batch, <-records)
			}
			if err := s.publish(ctx, batch); err != nil {
				return err
			}
		}
	}
}

func (s *sender) publish(ctx context.Context, batch []eventfile.Record) error {
	var messages [][]byte
	good := batch[:0]
	for _, r := range batch {
		if r.Err != nil {
			s.reject(r, r.Err)
		} else {
			good, messages = append(good, r), append(messages, r.Data)
		}
	}
	for len(good) > 0 {
		n, err := s.publisher.Publish(ctx, messages)
		if n > 0 {
			s.confirm(n, good[n-1])
		}
		if _, refused := errors.AsType[*streams.RefusedError](err); !refused {
			return err
		}
		s.reject(good[n], err)
		good, messages = good[n+1:], messages[n+1:]
	}
	return nil
}

func (s *sender) confirm(n int, last eventfile.Record) {
	milestone := (s.sent+n)/progressEvery > s.sent/progressEvery
	s.sent, s.last = s.sent+n, last.Place()
	if milestone || time.Since(s.shown) > 2*time.Second {
		s.shown = time.Now()
		s.progress.update(fmt.Sprintf("sending: %s so far, at %s", terminal.Count(s.sent, "event"), s.last))
	}
}

func (s *sender) reject(r eventfile.Record, why error) {
	if slices.Contains(r.Data, 0) {
		why = fmt.Errorf("%w; if the file is UTF-16, save it with a byte order mark, or as UTF-8", why)
	}
	switch s.bad++; {
	case s.bad <= mostReported:
		s.progress.note(fmt.Sprintf("%s: not sent: %v", r.Place(), why))
	case s.bad == mostReported+1:
		s.progress.note("further bad events are only counted")
	}
}

// outcome says what was not sent.
func (s *sender) outcome(err error) error {
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if errors.Is(err, eventfile.ErrRefused) {
		return fmt.Errorf("nothing was sent, since %w; correct %s and send it again", err, terminal.Count(s.bad, "row"))
	}
	var bad error
	if s.bad > 0 {
		bad = fmt.Errorf("%s not sent; correct the file and send it again, which repeats nothing", terminal.Count(s.bad, "bad event"))
	}
	switch {
	case err == nil:
		return bad
	case s.sent == 0:
		return errors.Join(fmt.Errorf("%w; no event is confirmed as sent", err), bad)
	}
	return errors.Join(fmt.Errorf("%w; the events after %s are not confirmed as sent, and sending the whole file again is safe", err, s.last), bad)
}
