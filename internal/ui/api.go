package ui

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/admin"
)

//go:embed page
var files embed.FS

const (
	// readTimeout lets the page say that NATS or the store is away.
	readTimeout = 30 * time.Second
	maxLetters  = 100
	maxCauses   = 50
)

var errRequest = errors.New("bad request")

// routes is the page and its API. The API is the page's own, and promised to nobody.
func routes(a *admin.Admin, readOnly bool) http.Handler {
	mux := http.NewServeMux()
	page, _ := fs.Sub(files, "page") // the name is valid
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /api/consumers", func(w http.ResponseWriter, r *http.Request) {
		names, err := a.Names(r.Context())
		respond(w, map[string]any{"names": append([]string{}, names...), "read_only": readOnly}, err)
	})
	for path, read := range map[string]endpoint{
		"status":  func(r *http.Request, c *admin.Consumer) (any, error) { return c.Status(r.Context()) },
		"diagram": func(r *http.Request, c *admin.Consumer) (any, error) { return c.Diagram(r.Context()) },
		"explain": func(r *http.Request, c *admin.Consumer) (any, error) {
			return c.Explain(r.Context(), r.URL.Query().Get("key"))
		},
		"dead":      listLetters,
		"dead/{id}": showLetter,
	} {
		mux.HandleFunc("GET /api/consumers/{name}/"+path, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
			defer cancel()
			read.serve(w, r.WithContext(ctx), a)
		})
	}
	for path, write := range map[string]endpoint{
		"redrive": dispose((*admin.Consumer).Redrive, admin.WithoutReusedIDs),
		"discard": dispose((*admin.Consumer).Discard, nil),
		"pause":   func(r *http.Request, c *admin.Consumer) (any, error) { return nil, c.Pause(r.Context(), 0) },
		"resume":  func(r *http.Request, c *admin.Consumer) (any, error) { return nil, c.Resume(r.Context()) },
	} {
		mux.HandleFunc("POST /api/consumers/{name}/"+path, func(w http.ResponseWriter, r *http.Request) {
			if readOnly {
				fail(w, http.StatusForbidden, "this page is read-only")
				return
			}
			r.Body = http.MaxBytesReader(w, r.Body, 16<<10)
			write.serve(w, r, a)
		})
	}
	return mux
}

// endpoint answers a request about one consumer.
type endpoint func(*http.Request, *admin.Consumer) (any, error)

func (e endpoint) serve(w http.ResponseWriter, r *http.Request, a *admin.Admin) {
	var answer any
	c, err := a.Consumer(r.Context(), r.PathValue("name"))
	if err == nil {
		answer, err = e(r, c)
	}
	respond(w, answer, err)
}

// letterList is the start of a list of dead letters.
type letterList struct {
	Causes  []admin.Cause  `json:"causes"` // of all the letters, whatever was asked for
	Letters []admin.Letter `json:"letters"`
	Matched int            `json:"matched"`
	Total   int            `json:"total"`
	// Until lets a redrive or a discard leave alone what has died since this list.
	Until time.Time `json:"until"`
}

func listLetters(r *http.Request, c *admin.Consumer) (any, error) {
	letters, err := c.Letters(r.Context(), admin.Filter{})
	list := letterList{Causes: admin.Causes(letters), Total: len(letters)}
	for _, cause := range list.Causes {
		if !cause.Last.Before(list.Until) {
			list.Until = cause.Last.Add(time.Nanosecond)
		}
	}
	if cause := r.URL.Query().Get("cause"); cause != "" {
		letters = slices.DeleteFunc(letters, func(l admin.Letter) bool { return l.Cause != cause })
	}
	list.Causes = list.Causes[:min(len(list.Causes), maxCauses)]
	list.Letters, list.Matched = letters[:min(len(letters), maxLetters)], len(letters)
	return list, err
}

func showLetter(r *http.Request, c *admin.Consumer) (any, error) {
	id, err := idgen.Parse(r.PathValue("id"))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errRequest, err)
	}
	return c.Letter(r.Context(), id)
}

// dispose redrives or discards. Letters that are not chosen by id go through sift, if
// there is one.
func dispose(
	do func(*admin.Consumer, context.Context, []admin.Letter, admin.Pace) (admin.Tally, error),
	sift func([]admin.Letter) (rest []admin.Letter, skipped int),
) endpoint {
	return func(r *http.Request, c *admin.Consumer) (any, error) {
		var choice struct {
			IDs   []idgen.ID `json:"ids"`
			Cause string     `json:"cause"`
			Until time.Time  `json:"until"`
		}
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&choice); err != nil {
			return nil, fmt.Errorf("%w: %w", errRequest, err)
		}
		filter := admin.Filter{IDs: choice.IDs, Cause: choice.Cause, Until: choice.Until}
		if filter.IsZero() {
			return nil, fmt.Errorf("%w: it chooses no letters", errRequest)
		}
		letters, err := c.Letters(r.Context(), filter)
		if err != nil {
			return nil, err
		}
		var answer struct {
			admin.Tally
			Skipped int `json:"skipped"`
		}
		if sift != nil && len(choice.IDs) == 0 {
			letters, answer.Skipped = sift(letters)
		}
		answer.Tally, err = do(c, r.Context(), letters, admin.Pace{})
		return answer, err
	}
}

func respond(w http.ResponseWriter, answer any, err error) {
	switch {
	case errors.Is(err, admin.ErrNotFound):
		fail(w, http.StatusNotFound, err.Error())
	case errors.Is(err, errRequest):
		fail(w, http.StatusBadRequest, err.Error())
	case err != nil:
		fail(w, http.StatusBadGateway, err.Error())
	default:
		writeJSON(w, http.StatusOK, answer)
	}
}

func fail(w http.ResponseWriter, code int, message string) {
	writeJSON(w, code, map[string]string{"error": message})
}

func writeJSON(w http.ResponseWriter, code int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(v) // the browser has gone
}
