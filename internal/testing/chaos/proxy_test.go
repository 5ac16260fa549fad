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

	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// proxy stands between the workers and one server. Stop cuts all connections and
// refuses new ones until Start.
type proxy struct {
	*toxiproxy.Proxy
	t       testing.TB
	port    int
	loss    atomic.Pointer[loss]
	removal atomic.Pointer[removal]
	newest  *wire // toxiproxy sets up a connection's two directions one after the other
}

// loss picks a request that the server carries out, and whose reply never arrives.
type loss struct {
	// It counts the requests that match, and the COMMIT of a transaction that had one.
	request     *regexp.Regexp
	onlyCommits bool
	skip        int64 // how many of them are answered first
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
	marked *loss // whose request has matched; only for the upstream direction
	doomed atomic.Pointer[loss]
}

func init() { toxics.Register("tap", new(tap)) }

func newProxy(t testing.TB, upstream string) *proxy {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	port := testenv.Port(t)
	p := &proxy{Proxy: toxiproxy.NewProxy(server, "proxy", fmt.Sprint("127.0.0.1:", port), upstream), t: t, port: port}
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

// Start listens, also after Stop.
func (p *proxy) Start() error {
	testenv.AwaitPort(p.t, p.port)
	return p.Proxy.Start()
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

var begin, commit = regexp.MustCompile(`(?i)begin[ ;\x00]`), regexp.MustCompile(`(?i)commit\x00`)

func (w *wire) read(l *loss, request []byte) {
	if l == nil || l.seen.Load() > l.skip {
		return
	}
	counts := false
	switch {
	case l.request.Match(request):
		w.marked, counts = l, !l.onlyCommits
	case begin.Match(request):
		w.marked = nil
	case w.marked == l && commit.Match(request):
		w.marked, counts = nil, true
	}
	if counts && l.seen.Add(1) == l.skip+1 {
		w.doomed.Store(l)
	}
}

// loseReply loses the store's reply to a request that mentions text. With Rows it is
// always a COMMIT's: to lose an earlier one undoes the handler's transaction.
func (r *rig) loseReply(text string, skip int, silent bool) *loss {
	l := &loss{request: regexp.MustCompile(text), onlyCommits: r.Handler == Rows, skip: int64(skip), silent: silent}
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
