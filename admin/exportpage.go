package admin

import (
	"github.com/onceflow/onceflow/internal/format/export"
	"github.com/onceflow/onceflow/internal/store"
)

// This file translates between the store's records and those of an export, which must never change.

func toPage(b *store.Batch) *export.Page {
	page := new(export.Page)
	for _, p := range b.Parcels {
		page.Parcels = append(page.Parcels, export.Parcel{
			Nonce: p.ID.Nonce, Shard: p.ID.Shard, Created: p.Created, Since: p.Since, Entries: p.Entries, Body: p.Body,
		})
	}
	for _, r := range b.Records {
		for _, t := range r.SetTimers {
			page.Timers = append(page.Timers, export.Timer(t))
		}
		if e := r.Entity; e != nil {
			page.Entities = append(page.Entities, export.Entity{
				Key: r.Key, Version: e.Version, Schema: e.Schema, Number: e.Number, Expires: e.Expires, Body: e.Body,
			})
		}
		for _, t := range r.Tokens {
			page.Tokens = append(page.Tokens, export.Token{
				ID: t.ID, State: uint8(t.Token.State), Strikes: t.Token.Strikes, Deaths: t.Token.Deaths, Attempts: t.Token.Attempts,
				Stamp: t.Token.Stamp, Fingerprint: t.Token.Fingerprint, NotBefore: t.NotBefore, Expires: t.Expires, Result: t.Token.Result,
			})
		}
	}
	return page
}

// fromPage visits the batches that a page has.
func fromPage(page *export.Page, visit func(*store.Batch) error) (err error) {
	out := store.NewBatcher(visit)
	for i := 0; i < len(page.Parcels) && err == nil; i++ {
		p := &page.Parcels[i]
		err = out.Parcel(store.Parcel{
			ID: store.ParcelID{Nonce: p.Nonce, Shard: p.Shard}, Created: p.Created, Since: p.Since, Entries: p.Entries, Body: p.Body,
		})
	}
	for i := 0; i < len(page.Timers) && err == nil; i++ {
		err = out.Timer(store.Timer(page.Timers[i]))
	}
	for i := 0; i < len(page.Entities) && err == nil; i++ {
		e := &page.Entities[i]
		err = out.Entity(e.Key, store.Entity{Version: e.Version, Schema: e.Schema, Number: e.Number, Expires: e.Expires, Body: e.Body})
	}
	for i := 0; i < len(page.Tokens) && err == nil; i++ {
		t := &page.Tokens[i]
		err = out.Token(store.TokenRecord{ID: t.ID, NotBefore: t.NotBefore, Expires: t.Expires, Token: store.Token{
			State: store.State(t.State), Strikes: t.Strikes, Deaths: t.Deaths, Attempts: t.Attempts,
			Stamp: t.Stamp, Fingerprint: t.Fingerprint, Result: t.Result,
		}})
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

func toCounts(counts []store.Count) (out []export.Count) {
	for _, c := range counts {
		out = append(out, export.Count{Writer: c.ID.Writer, Index: c.ID.Index, Shard: c.Shard, Value: c.Value, At: c.At, Note: c.Note})
	}
	return out
}

func fromCounts(counts []export.Count) (out []store.Count) {
	for _, c := range counts {
		out = append(out, store.Count{ID: store.CounterID{Writer: c.Writer, Index: c.Index}, Shard: c.Shard, Value: c.Value, At: c.At, Note: c.Note})
	}
	return out
}
