package webhook_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceflow/onceflow/internal/testing/webhooktest"
	"github.com/onceflow/onceflow/webhook"
)

// payPal returns a provider that can reach only the server that comes with it.
func payPal(t *testing.T) (webhook.Provider, *webhooktest.PayPalServer) {
	t.Parallel()
	s := webhooktest.NewPayPalServer(t)
	return must(webhook.PayPal(webhook.PayPalConfig{
		WebhookIDs: []string{"RETIRED", webhooktest.PayPalWebhook + "\n"}, Transport: s.Transport, Roots: s.Roots,
	})), s
}

func payPalEvent(certificateURL string, at time.Time) request {
	r := webhooktest.ProviderKey().PayPal(webhooktest.PayPalWebhook, `{"id": "WH-1"}`, at)
	r.Header.Set("Paypal-Cert-Url", certificateURL)
	return r
}

const goodCertificate = webhooktest.PayPalCerts + "CERT-1"

func TestPayPalSignatures(t *testing.T) {
	p, _ := payPal(t)
	now := time.Now()
	if got := check(t, p, payPalEvent(goodCertificate, now), now, ""); got.ID != "WH-1" || string(got.Data) != `{"id": "WH-1"}` {
		t.Errorf("stored %s as %q", got.Data, got.ID)
	}
	check(t, p, payPalEvent(goodCertificate, now.Add(-72*time.Hour)), now, "")
	check(t, p, payPalEvent(goodCertificate, now.Add(-97*time.Hour)), now, "old")
	check(t, p, webhooktest.ProviderKey().PayPal("ANOTHER-MERCHANTS", "{}", now), now, "does not match")
	check(t, p, webhooktest.OtherKey().PayPal(webhooktest.PayPalWebhook, "{}", now), now, "does not match")
	check(t, p, webhooktest.ProviderKey().PayPal(webhooktest.PayPalWebhook, "text", now), now, "not a PayPal event")
	check(t, p, request{}, now, "lack")

	r := payPalEvent(goodCertificate, now)
	r.Body += " "
	check(t, p, r, now, "does not match")
	for name, value := range map[string]string{"Paypal-Transmission-Id": "other", "Paypal-Transmission-Time": now.Add(time.Hour).Format(time.RFC3339)} {
		r := payPalEvent(goodCertificate, now)
		r.Header.Set(name, value)
		check(t, p, r, now, "does not match")
	}
	for _, cfg := range []webhook.PayPalConfig{{}, {WebhookIDs: []string{" "}}, {WebhookIDs: []string{"1"}, Tolerance: -1}} {
		if _, err := webhook.PayPal(cfg); err == nil {
			t.Errorf("%+v is accepted", cfg)
		}
	}
}

func TestPayPalFetchesOnlyFromItsOwnHosts(t *testing.T) {
	p, s := payPal(t)
	const path = "/v1/notifications/certs/CERT-1"
	now := time.Now()
	for _, url := range []string{
		"http://api.paypal.com" + path, "https://other.example" + path, "https://api.paypal.com.other.example" + path,
		"https://api.paypal.com@other.example" + path, "https://api.notpaypal.com" + path, "https://api-paypal.com" + path,
		"https://api.paypal.com:8443" + path, "https://www.paypal.com" + path, "https://other.example/" + goodCertificate,
		"https://api.paypal.com/uploads/CERT-1", webhooktest.PayPalCerts + "..", webhooktest.PayPalCerts + "x/../../y",
		goodCertificate + "?again", goodCertificate + "\n",
	} {
		check(t, p, payPalEvent(url, now), now, "not one of PayPal's")
	}
	if n := s.Dials.Load(); n != 0 {
		t.Errorf("%d connections were made", n)
	}
	for _, host := range []string{"api", "api-m", "api.sandbox", "api-m.sandbox"} {
		check(t, p, payPalEvent("https://"+host+".paypal.com"+path, now), now, "")
	}
}

func TestPayPalCertificatesThatAreRefused(t *testing.T) {
	p, s := payPal(t)
	now := time.Now()
	good := s.Certificate(webhooktest.PayPalSigner, now.Add(time.Hour))
	s.Serve("expired", s.Certificate(webhooktest.PayPalSigner, now.Add(-time.Hour)))
	s.Serve("other-name", s.Certificate("shop.example", now.Add(time.Hour)))
	s.Serve("no-issuer", good[:strings.LastIndex(good, "-----BEGIN")])
	s.Serve("bare-key", webhooktest.ProviderKey().PEM())
	s.Serve("large", good+strings.Repeat("\n", 64<<10))
	s.Handle("moved", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, goodCertificate, http.StatusFound) })
	for name, refusal := range map[string]string{
		"expired": "expired", "other-name": "not issued to", "no-issuer": "unknown authority", "bare-key": "not a certificate",
		"large": "larger than", "moved": "302", "absent": "404",
	} {
		check(t, p, payPalEvent(webhooktest.PayPalCerts+name, now), now, refusal)
	}
	systemRoots := must(webhook.PayPal(webhook.PayPalConfig{WebhookIDs: []string{webhooktest.PayPalWebhook}, Transport: s.Transport}))
	check(t, systemRoots, payPalEvent(goodCertificate, now), now, "not trusted")
}

func TestPayPalKeepsFewCertificatesAndNoneTooLong(t *testing.T) {
	p, s := payPal(t)
	now := time.Now()
	file, failed := s.Certificate(webhooktest.PayPalSigner, now.Add(time.Hour)), atomic.Bool{}
	s.Handle("{name}", func(w http.ResponseWriter, _ *http.Request) {
		if failed.CompareAndSwap(false, true) {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, file)
	})
	r := payPalEvent("", now)
	fetches := func(name int, at time.Time, refusal string) int64 {
		before := s.Dials.Load()
		r.Header.Set("Paypal-Cert-Url", fmt.Sprint(webhooktest.PayPalCerts, name))
		check(t, p, r, at, refusal)
		return s.Dials.Load() - before
	}
	fetches(0, now, webhook.ErrUnavailable.Error())
	if first, second := fetches(0, now, ""), fetches(0, now, ""); first != 1 || second != 0 {
		t.Errorf("two requests made %d and %d fetches", first, second)
	}
	fetches(0, now.Add(2*time.Hour), "expired")
	for name := range 32 {
		fetches(name+1, now, "")
	}
	if fetches(0, now, "") != 1 {
		t.Error("more than 32 certificates are kept")
	}
}

// stalled is a transport that reaches nothing, and never answers.
type stalled struct{ calls atomic.Int64 }

func (s *stalled) RoundTrip(r *http.Request) (*http.Response, error) {
	s.calls.Add(1)
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestPayPalFetchesAreFewAndShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, start := new(stalled), time.Now()
		p := must(webhook.PayPal(webhook.PayPalConfig{WebhookIDs: []string{"1"}, Transport: transport}))
		r := payPalEvent(goodCertificate, start)
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() {
				if _, err := p.Verify(t.Context(), webhook.Request{Header: r.Header, Now: start}); !errors.Is(err, webhook.ErrUnavailable) {
					t.Errorf("got %v", err)
				}
			})
		}
		synctest.Wait()
		atOnce := transport.calls.Load()
		requests.Wait()
		if took := time.Since(start); atOnce != 4 || took != 5*time.Second {
			t.Errorf("%d fetches ran at once, and the last request ended after %v", atOnce, took)
		}
	})
}
