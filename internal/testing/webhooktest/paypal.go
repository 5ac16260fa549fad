package webhooktest

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// The tests' webhook at PayPal, and the name that signs its events.
const (
	PayPalWebhook = "1TESTS0NLY2345678"
	PayPalCerts   = "https://api.paypal.com/v1/notifications/certs/"
	PayPalSigner  = "messageverificationcerts.paypal.com"
)

// PayPal signs an event, and names the certificate that a [PayPalServer] has for [ProviderKey].
func (k Key) PayPal(webhookID, event string, at time.Time) Request {
	id, sent := rand.Text(), at.UTC().Format(time.RFC3339)
	return Request{Body: event, Header: http.Header{
		"Paypal-Transmission-Id": {id}, "Paypal-Transmission-Time": {sent},
		"Paypal-Auth-Algo": {"SHA256withRSA"}, "Paypal-Cert-Url": {PayPalCerts + "CERT-1"},
		"Paypal-Transmission-Sig": {k.sign(fmt.Sprint(id, "|", sent, "|", webhookID, "|", crc32.ChecksumIEEE([]byte(event))))},
	}}
}

// PayPalServer stands in for PayPal's hosts, on loopback and under an authority of its own.
type PayPalServer struct {
	// Roots holds the authority.
	Roots *x509.CertPool
	// Transport connects to this server and nothing else, whatever host a URL names.
	Transport *http.Transport
	// Dials counts the connections that Transport was asked for. It uses each once.
	Dials atomic.Int64

	server       *httptest.Server
	mux          *http.ServeMux
	root, issuer *x509.Certificate
}

// NewPayPalServer serves the certificate of [ProviderKey] as CERT-1, until the test ends.
func NewPayPalServer(t testing.TB) *PayPalServer {
	s := &PayPalServer{Roots: x509.NewCertPool(), mux: http.NewServeMux()}
	authority := func(name string) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	}
	later, root := time.Now().Add(30*24*time.Hour), authority("root for tests")
	s.root = issue(root, root, OtherKey(), later)
	s.issuer = issue(authority("issuer for tests"), s.root, OtherKey(), later)
	s.Roots.AddCert(s.root)
	s.Serve("CERT-1", s.Certificate(PayPalSigner, later))

	hosts := issue(&x509.Certificate{DNSNames: []string{"*.paypal.com", "*.sandbox.paypal.com"}}, s.root, ProviderKey(), later)
	s.server = httptest.NewUnstartedServer(s.mux)
	s.server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{hosts.Raw}, PrivateKey: ProviderKey().private}}}
	s.server.StartTLS()
	t.Cleanup(s.server.Close)
	s.Transport = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: s.Roots}, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx) },
	}
	return s
}

func (s *PayPalServer) dial(ctx context.Context) (net.Conn, error) {
	s.Dials.Add(1)
	return new(net.Dialer).DialContext(ctx, "tcp", s.server.Listener.Addr().String())
}

func issue(template, issuer *x509.Certificate, subject Key, expires time.Time) *x509.Certificate {
	template.NotBefore, template.NotAfter = time.Now().Add(-30*24*time.Hour), expires
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, issuer, subject.private.Public(), OtherKey().private))))
}

// Certificate returns, in PEM, a certificate of [ProviderKey] for a name, and then its issuer's.
func (s *PayPalServer) Certificate(name string, expires time.Time) string {
	leaf := issue(&x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}}, s.issuer, ProviderKey(), expires)
	return toPEM("CERTIFICATE", leaf.Raw) + toPEM("CERTIFICATE", s.issuer.Raw)
}

// Handle answers the requests for a name under [PayPalCerts].
func (s *PayPalServer) Handle(name string, h http.HandlerFunc) {
	s.mux.Handle("GET /v1/notifications/certs/"+name, h)
}

// Serve puts a file under [PayPalCerts].
func (s *PayPalServer) Serve(name, file string) {
	s.Handle(name, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, file) })
}

// Environment does for another process on Linux what Transport and Roots do for this one.
// It names a proxy that leads every tunnel to this server.
func (s *PayPalServer) Environment(t testing.TB) []string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		server, err := s.dial(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(err)
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		var copies sync.WaitGroup
		for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
			copies.Go(func() {
				defer ends[0].Close()
				_, _ = io.Copy(ends[0], ends[1])
			})
		}
		copies.Wait()
	}))
	t.Cleanup(proxy.Close)
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, []byte(toPEM("CERTIFICATE", s.root.Raw)), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"HTTPS_PROXY=" + proxy.URL, "NO_PROXY=", "no_proxy=", "SSL_CERT_FILE=" + roots}
}
