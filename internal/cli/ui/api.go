package ui

import (
	"embed"
	"io/fs"
	"net/http"
	"time"

	"github.com/onceflow/onceflow/admin"
)

//go:embed page
var files embed.FS

// routes is the page and its API. The API is the page's own, and promised to nobody.
func routes(a *admin.Admin, readOnly bool, sendTimeout time.Duration) http.Handler {
	calls := api{places: make(chan struct{}, maxCalls), sendTimeout: sendTimeout}
	mux := http.NewServeMux()
	page, _ := fs.Sub(files, "page") // the name is valid
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /api/consumers", calls.handler(func(r *http.Request) (any, error) {
		names, err := a.ConsumerNames(r.Context())
		return map[string]any{"names": append([]string{}, names...), "read_only": readOnly}, err
	}))
	for path, read := range map[string]endpoint{
		"status":  func(r *http.Request, c *admin.Consumer) (any, error) { return c.Status(r.Context()) },
		"diagram": func(r *http.Request, c *admin.Consumer) (any, error) { return c.Diagram(r.Context()) },
		"explain": func(r *http.Request, c *admin.Consumer) (any, error) {
			return c.Explain(r.Context(), r.URL.Query().Get("key"))
		},
		"keys":      listKeys,
		"outbox":    listEmits,
		"dead":      listLetters,
		"dead/{id}": showLetter,
	} {
		mux.Handle("GET /api/consumers/{name}/"+path, calls.handler(read.on(a)))
	}
	for path, write := range map[string]endpoint{
		"redrive": dispose((*admin.Selection).Redrive, true),
		"discard": dispose((*admin.Selection).Discard, false),
		"erase":   erase,
		"pause":   func(r *http.Request, c *admin.Consumer) (any, error) { return nil, c.Pause(r.Context(), 0) },
		"resume":  func(r *http.Request, c *admin.Consumer) (any, error) { return nil, c.Resume(r.Context()) },
	} {
		handler := calls.handler(write.on(a))
		if readOnly {
			handler = func(w http.ResponseWriter, _ *http.Request) { fail(w, http.StatusForbidden, "this page is read-only") }
		}
		mux.Handle("POST /api/consumers/{name}/"+path, handler)
	}
	return mux
}

// endpoint answers a request about one consumer.
type endpoint func(*http.Request, *admin.Consumer) (any, error)

func (e endpoint) on(a *admin.Admin) call {
	return func(r *http.Request) (any, error) {
		c, err := a.Consumer(r.Context(), r.PathValue("name"))
		if err != nil {
			return nil, err
		}
		return e(r, c)
	}
}
