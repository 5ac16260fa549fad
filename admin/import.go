package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/core/standing"
	"github.com/onceflow/onceflow/internal/format/export"
	"github.com/onceflow/onceflow/internal/store"
)

// Import writes a consumer's export to a store that does not know the consumer. The store then has
// the counts of the one that was exported. So if the consumer has gone on since, or has been copied,
// its workers find a store that has gone back in time.
//
// All of the file is checked before anything is written. One that cannot seek is kept in a
// temporary file for that. If Import fails or is interrupted, workers refuse the store until a
// call with the same file has finished.
func (a *Admin) Import(ctx context.Context, consumer string, file io.Reader, settings Transfer) (Transferred, error) {
	in := &importer{servers: a.servers, name: consumer}
	result := Transferred{Consumer: consumer}
	if err := in.run(ctx, file, settings, &result); err != nil {
		return result, fmt.Errorf("import consumer %s: %w", consumer, err)
	}
	return result, nil
}

// importer is one call of Import.
type importer struct {
	servers
	name string

	head    export.Head
	tail    export.Tail
	own     *ownstream.Stream // nil if the consumer has never run on this NATS
	inForce uint64            // the id in it, or zero
}

func (in *importer) run(ctx context.Context, file io.Reader, settings Transfer, result *Transferred) error {
	checked, err := in.checkFile(ctx, file)
	if err != nil {
		return err
	}
	defer checked.Close()
	if in.own, err = ownstream.Open(ctx, in.broker, in.name); err == nil {
		in.inForce, err = in.own.StoreID(ctx)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	to, err := in.newArrival(ctx, in.backend, in.name, settings)
	switch {
	case err != nil:
		return err
	case to.again && to.move.File != in.head.ID, !to.again && to.binding.Stream != "":
		return to.occupied()
	case !to.again:
		to.move = registry.Move{File: in.head.ID, Interim: store.Nonce()}
		if to.move.To, err = in.storeID(ctx); err != nil {
			return err
		}
	}

	result.Already = to.move.Complete
	if !result.Already {
		if err := in.prepare(ctx, to); err != nil {
			return err
		}
		err = in.fill(ctx, to, checked)
		result.Totals = to.totals
		if err != nil {
			return err
		}
	}
	if err := in.backend.Rebind(ctx, in.name, to.move.Interim, to.move.To); err != nil {
		return err
	}
	return to.registry.SetMoving(ctx, nil)
}

// storeID returns the id to give the store. The file of a store that the consumer had earlier gets
// the id in force, if workers are then sure to find a rollback and to leave it to a replay: the
// file's counts cannot cover any mark of that id, and one that names no journal rules out healing.
func (in *importer) storeID(ctx context.Context) (uint64, error) {
	if in.inForce == 0 || in.inForce == in.head.StoreID {
		return in.head.StoreID, nil
	}
	var home registry.Home
	if err := in.register("home", &home); err != nil || !home.Own.Equal(in.own.Info().Created) {
		return in.head.StoreID, err
	}
	marks, err := in.own.Marks(ctx)
	if slices.ContainsFunc(marks, func(m ownstream.StoredMark) bool {
		return m.StoreID == in.inForce && len(m.Counts) > 0 && m.Note.Journal == 0
	}) {
		return in.inForce, nil
	}
	return in.head.StoreID, err
}

// register decodes one of the consumer's own registers, if the file has it.
func (in *importer) register(name string, value any) error {
	for _, r := range in.head.Registers {
		if consumer, _ := registry.ConsumerOf(r.Group); consumer != in.name || r.Name != name {
			continue
		}
		if err := json.Unmarshal(r.Value, value); err != nil {
			return fmt.Errorf("read the consumer's %s in the file: %w", name, err)
		}
	}
	return nil
}

// checkFile reads all of the file, and returns it for a second reading.
func (in *importer) checkFile(ctx context.Context, file io.Reader) (_ io.ReadCloser, err error) {
	again, start, err := rereadable(file)
	if err != nil {
		return nil, err
	}
	in.head, in.tail, err = export.Read(again.first, func(page *export.Page) error {
		return errors.Join(ctx.Err(), fromPage(page, (*store.Batch).Check))
	})
	switch {
	case err != nil:
	case in.head.Consumer != in.name:
		err = fmt.Errorf("the file is an export of consumer %.100q", in.head.Consumer)
	default:
		_, err = again.Seek(start, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, again.Close())
	}
	return again, nil
}

// twice is a file that is read through first, and can then be read again.
type twice struct {
	first io.Reader
	io.ReadSeeker
	spool *os.File
}

// rereadable also returns where the second reading starts.
func rereadable(file io.Reader) (t twice, start int64, err error) {
	if seeker, ok := file.(io.ReadSeeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil { // a pipe has the method too
			return twice{first: file, ReadSeeker: seeker}, start, nil
		}
	}
	spool, err := os.CreateTemp("", "onceflow-import-")
	if err != nil {
		return t, 0, err
	}
	_ = os.Remove(spool.Name()) // at once where that is possible, so that no kill leaves secrets behind
	return twice{first: io.TeeReader(file, spool), ReadSeeker: spool, spool: spool}, 0, nil
}

func (t twice) Close() error {
	if t.spool == nil {
		return nil
	}
	defer os.Remove(t.spool.Name())
	return t.spool.Close()
}

// prepare makes every check that needs no write, and asks for confirmation.
func (in *importer) prepare(ctx context.Context, to *arrival) error {
	if err := errors.Join(in.checkPulls(ctx), in.checkTokens(ctx, to)); err != nil {
		return err
	}
	warnings, err := to.check(ctx, in.head.Registers)
	if err != nil {
		return err
	}
	if in.inForce != 0 && in.inForce != to.move.To {
		warnings = append(warnings, fmt.Sprintf("The export is of another NATS installation, or from before an accepted loss, "+
			"so nothing can tell what it lacks. Workers will refuse this store until you run `onceflow accept-loss %s`.", in.name))
	}
	return to.settings.confirm(ctx, warnings)
}

// checkPulls notices workers on any store, by their requests for messages.
func (in *importer) checkPulls(ctx context.Context) error {
	c := &Consumer{servers: in.servers, name: in.name}
	if err := in.register("binding", &c.binding); err != nil {
		return err
	}
	feeds, err := c.feeds(ctx)
	for _, feed := range feeds {
		shares, err := standing.SharesOf(ctx, c.broker, feed)
		if err != nil {
			return err
		}
		if !feed.Paused && (feed.NumWaiting > 0 || slices.ContainsFunc(shares, func(s durable.Share) bool { return s.NumWaiting > 0 })) {
			return fmt.Errorf("%w: they are asking NATS for messages. Stop them, or run `onceflow pause %s`", ErrRunning, in.name)
		}
	}
	return err
}

// checkTokens refuses to leave a consumer with tokens that are newer than its entities. Its messages
// since then would be dropped as duplicates when they are replayed.
func (in *importer) checkTokens(ctx context.Context, to *arrival) error {
	refuse := func(what string, tokens, entities time.Time) error {
		return fmt.Errorf("%w: %s as of %s, and its export is of %s. Use a new prefix; once the consumers run again, "+
			"`onceflow copy` can bring them together", ErrOccupied, what, tokens.UTC().Format(time.RFC3339), entities.UTC().Format(time.RFC3339))
	}
	origins, err := to.registry.Origins(ctx)
	if origins.Tokens.Ahead(standOf(in.head.Stand)) {
		return refuse("it has been given the tokens of consumer "+in.name, origins.Tokens.At, in.head.At)
	}
	for i := 0; i < len(in.tail.Others) && err == nil; i++ {
		other := in.tail.Others[i]
		origins, err = registry.Registry{Store: in.backend, Consumer: other.Consumer}.Origins(ctx)
		if !origins.Imported.At.IsZero() && standOf(other).Ahead(origins.Imported) {
			return refuse("consumer "+other.Consumer+" has been imported into it, but this file has that consumer's tokens", other.At, origins.Imported.At)
		}
	}
	return err
}

// fill writes all but the store's id.
func (in *importer) fill(ctx context.Context, to *arrival, file io.Reader) error {
	if err := to.begin(ctx); err != nil {
		return err
	}
	if err := to.noteOthers(ctx, in.tail.Others); err != nil {
		return err
	}
	if err := to.registry.UpdateOrigins(ctx, func(o *registry.Origins) { o.Imported = standOf(in.head.Stand) }); err != nil {
		return err
	}
	head, _, err := export.Read(file, func(page *export.Page) error {
		return fromPage(page, func(b *store.Batch) error { return to.write(ctx, b) })
	})
	if err == nil && head.ID != in.head.ID {
		err = errors.New("the file has been replaced since it was checked")
	}
	if err == nil {
		err = to.finish(ctx, in.head.Registers)
	}
	if err == nil && to.upgraded && in.own != nil && (in.inForce == 0 || in.inForce == to.move.To) {
		_, err = in.own.ReplaceStoreID(ctx, in.inForce, to.move.To, true)
	}
	if err != nil {
		return err
	}
	return to.complete(ctx, fromCounts(in.head.Counts))
}
