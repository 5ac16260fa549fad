package idemhttp_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite"

	"github.com/onceflow/onceflow/idem/idemhttp"
	"github.com/onceflow/onceflow/idem/sqlstore"
)

func ExampleNew() {
	dir, err := os.MkdirTemp("", "idemhttp")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "store.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	store, err := sqlstore.New(context.Background(), db, sqlstore.Config{})
	if err != nil {
		log.Fatal(err)
	}

	once, err := idemhttp.New(store, idemhttp.Config{
		Required: true,
		// Return the account that your authentication has established.
		Caller: func(*http.Request) string { return "account-1" },
	})
	if err != nil {
		log.Fatal(err)
	}
	charges := 0
	handler := once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintln(w, "charge", charges)
	}))

	for _, body := range []string{"cents=500", "cents=500", "cents=900"} {
		r := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader(body))
		r.Header.Set("Idempotency-Key", `"7f9c2ba4"`)
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 201 charge 1
	// 201 charge 1
	// 422 {"type":"about:blank","title":"Unprocessable Entity","status":422,"detail":"This Idempotency-Key was used for a different request. Use a new key."}
}
