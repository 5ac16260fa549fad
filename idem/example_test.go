package idem_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
	"github.com/onceflow/onceflow/idgen"
)

// openStore returns a store in a temporary SQLite file, and a function that
// removes it.
func openStore() (*idem.Store, func()) {
	dir, err := os.MkdirTemp("", "idem")
	if err != nil {
		log.Fatal(err)
	}
	db, err := sql.Open("sqlite", filepath.Join(dir, "store.db"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.New(context.Background(), db, sqlstore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return store, func() { _, _ = db.Close(), os.RemoveAll(dir) }
}

func ExampleDo() {
	ctx := context.Background()
	store, remove := openStore()
	defer remove()

	for _, cents := range []int{500, 500, 900} {
		req := idem.Request{Scope: "refund", ID: "order-17", Fingerprint: fmt.Append(nil, cents)}
		receipt, err := idem.Do(ctx, store, req, func(context.Context) (string, error) {
			fmt.Println("refunding", cents)
			return "receipt 1", nil
		})
		fmt.Printf("%q, mismatch: %v\n", receipt, errors.Is(err, idem.ErrMismatch))
	}
	// Output:
	// refunding 500
	// "receipt 1", mismatch: false
	// "receipt 1", mismatch: false
	// "", mismatch: true
}

// An id from several fields and a time window: one reminder per account, invoice
// and day. The quotes keep ("ab", "c") apart from ("a", "bc").
func ExampleDo_fieldsAndTimeWindow() {
	ctx := context.Background()
	store, remove := openStore()
	defer remove()

	remind := func(account, invoice string, at time.Time) {
		day := at.UTC().Format(time.DateOnly)
		req := idem.Request{Scope: "reminder", ID: fmt.Sprintf("%q %q %s", account, invoice, day), Retention: 48 * time.Hour}
		_, err := idem.Do(ctx, store, req, func(context.Context) (struct{}, error) {
			fmt.Println("reminding", account, "of", invoice, "on", day)
			return struct{}{}, nil
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	morning := time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)
	remind("a-1", "inv-7", morning)
	remind("a-1", "inv-7", morning.Add(8*time.Hour))
	remind("a-1", "inv-7", morning.Add(24*time.Hour))
	// Output:
	// reminding a-1 of inv-7 on 2026-03-01
	// reminding a-1 of inv-7 on 2026-03-02
}

func ExampleRedeem() {
	ctx := context.Background()
	store, remove := openStore()
	defer remove()

	token, err := idem.Issue(ctx, store, "checkout", time.Hour) // goes into the form
	if err != nil {
		log.Fatal(err)
	}
	orders := 0
	for _, sent := range []string{token, token, "made up"} {
		number, err := idem.Redeem(ctx, store, idem.Request{Scope: "checkout", ID: sent}, func(context.Context) (int, error) {
			orders++
			return orders, nil
		})
		fmt.Println(number, err)
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// 0 idem: the token is unknown or has expired
}

func ExampleNewGenerator() {
	ctx := context.Background()
	store, remove := openStore()
	defer remove()

	// Any free worker id of datacenter 2.
	g, err := idem.NewGenerator(ctx, store, idgen.Config{Datacenter: new(2)})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	id, err := g.Next()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("datacenter", idgen.Layout{}.Split(id).Datacenter)
	// Output: datacenter 2
}

func ExampleSecret() {
	ctx := context.Background()
	store, remove := openStore()
	defer remove()

	made, _ := idem.Secret(ctx, store, "references")
	read, _ := idem.Secret(ctx, store, "references")
	fmt.Println(len(made), string(made) == string(read))
	// Output: 64 true
}
