//go:build linux

package chaos

import (
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"

	"github.com/onceflow/onceflow/internal/testenv"
)

// proxy stands between the workers and one server. Stop cuts all connections and
// refuses new ones until Start.
type proxy struct {
	*toxiproxy.Proxy
	loss    atomic.Pointer[loss]
	removal atomic.Pointer[removal]
	newest  *wire // toxiproxy sets up a connection's two directions one after the other
}

// loss picks a request that the server carries out, and whose reply never arrives.
type loss struct {
	// The request is the first to match last since one on its connection, which may be
	// the same, matched first.
	first, last *regexp.Regexp
	skip        int64 // how many such requests are answered before it
	// silent leaves the client waiting, where otherwise its connection is cut.
	silent bool

	seen    atomic.Int64
	dropped atomic.Bool
}

// removal takes frames out of the NATS protocol, and leaves the connection alone.
type removal struct {
	frame   *regexp.Regexp
	removed atomic.Int64
}

// wire is one connection.
type wire struct {
	marked *loss // whose first has matched; only for the upstream direction
	doomed atomic.Pointer[loss]
}

func init() { toxics.Register("tap", new(tap)) }

func newProxy(t testing.TB, upstream string) *proxy {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &proxy{Proxy: toxiproxy.NewProxy(server, "proxy", fmt.Sprint("127.0.0.1:", testenv.Port(t)), upstream)}
	for _, direction := range []string{"upstream", "downstream"} {
		toxic, err := p.Toxics.AddToxicJson(strings.NewReader(`{"type": "tap", "stream": "` + direction + `"}`))
		if err != nil {
			t.Fatal(err)
		}
		*toxic.Toxic.(*tap) = tap{proxy: p, upstream: direction == "upstream"}
	}
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return p
}

// tap is the toxic that applies a proxy's loss and removal to one direction.
type tap struct {
	proxy    *proxy
	upstream bool
}

func (t *tap) NewState() any {
	if t.upstream {
		t.proxy.newest = new(wire)
	}
	return t.proxy.newest
}

func (t *tap) Pipe(stub *toxics.ToxicStub) {
	w, silent := stub.State.(*wire), false
	for chunk := range stub.Input {
		if t.upstream {
			w.read(t.proxy.loss.Load(), chunk.Data)
		} else if l := w.doomed.Load(); l != nil {
			l.dropped.Store(true)
			if silent = l.silent; !silent {
				stub.Close()
			}
			continue
		}
		if r := t.proxy.removal.Load(); r != nil {
			chunk.Data = r.frame.ReplaceAllFunc(chunk.Data, func([]byte) []byte {
				r.removed.Add(1)
				return nil
			})
		}
		if len(chunk.Data) > 0 {
			stub.Output <- chunk
		}
	}
	if !silent { // a silent connection does not even tell of the server's hanging up
		stub.Close()
	}
}

func (w *wire) read(l *loss, request []byte) {
	if l == nil || l.seen.Load() > l.skip {
		return
	}
	if l.first.Match(request) {
		w.marked = l
	}
	if w.marked == l && l.last.Match(request) {
		if w.marked = nil; l.seen.Add(1) == l.skip+1 {
			w.doomed.Store(l)
		}
	}
}

// loseReply loses the reply to a call of the store that mentions text: on Redis a
// script's answer, on PostgreSQL the answer to the transaction's COMMIT.
func (r *rig) loseReply(text string, skip int, silent bool) *loss {
	l := &loss{first: regexp.MustCompile(text), skip: int64(skip), silent: silent}
	if l.last = l.first; r.store == onPostgres {
		l.last = regexp.MustCompile(`(?i)commit\x00`)
	}
	r.storeProxy.loss.Store(l)
	return l
}

// Frames that remove can take out.
var (
	publishReplies = regexp.MustCompile(`MSG \S+ \d+ \d+\r\n\{"stream":"` + OutStream + `"[^\r]*\r\n`)
	acks           = regexp.MustCompile(`PUB \$JS\.ACK\.\S+ 4\r\n\+ACK\r\n`)
)

// remove drops frames until restore.
func (p *proxy) remove(frame *regexp.Regexp) *removal {
	r := &removal{frame: frame}
	p.removal.Store(r)
	return r
}

func (p *proxy) restore() { p.removal.Store(nil) }
