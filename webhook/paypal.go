package webhook

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"time"
)

// PayPalConfig configures [PayPal].
type PayPalConfig struct {
	// WebhookIDs are the ids that PayPal gave your webhooks. Any one may match. The id
	// is signed, and is all that tells your events from another merchant's.
	WebhookIDs []string
	// Tolerance is how far a request's transmission time may be from now, either way.
	// The default is 4 days: PayPal retries for 3, and does not promise a retry a new time.
	Tolerance time.Duration

	// Transport fetches certificates. The default is http.DefaultTransport.
	Transport http.RoundTripper
	// Roots are the authorities to which a certificate must lead. The default is the system's.
	Roots *x509.CertPool
}

// PayPal returns the provider "paypal", for REST webhooks. Its delivery id is the
// event's id, and its data is the event as it was sent.
//
// A request names the URL of its certificate. That is fetched only over HTTPS from
// PayPal's API hosts, with no redirect, within 5 seconds and 64 KiB. It must lead to
// one of the roots, and be issued to PayPal for verifying messages. The last 32 are kept.
//
// PayPal signs only the CRC-32 of a body, so whoever has seen one request can make
// another body for its signature. Keep the requests' headers out of logs.
func PayPal(cfg PayPalConfig) (Provider, error) {
	if len(cfg.WebhookIDs) == 0 {
		return Provider{}, errors.New("webhook: PayPalConfig.WebhookIDs is empty")
	}
	if cfg.Tolerance < 0 {
		return Provider{}, fmt.Errorf("webhook: PayPalConfig.Tolerance is %v: it must not be negative", cfg.Tolerance)
	}
	p := payPal{tolerance: cmp.Or(cfg.Tolerance, 4*24*time.Hour), certificates: newPayPalCertificates(cfg.Transport, cfg.Roots)}
	for i, id := range cfg.WebhookIDs {
		if trim(id) == "" {
			return Provider{}, fmt.Errorf("webhook: PayPalConfig.WebhookIDs[%d] is empty", i)
		}
		p.webhooks = append(p.webhooks, trim(id))
	}
	return Provider{Name: "paypal", Verify: p.verify}, nil
}

type payPal struct {
	webhooks     []string
	tolerance    time.Duration
	certificates *payPalCertificates
}

func (p payPal) verify(ctx context.Context, r Request) (Callback, error) {
	id, timestamp := r.Header.Get("Paypal-Transmission-Id"), r.Header.Get("Paypal-Transmission-Time")
	signature, url := r.Header.Get("Paypal-Transmission-Sig"), r.Header.Get("Paypal-Cert-Url")
	if id == "" || timestamp == "" || signature == "" || url == "" {
		return Callback{}, errors.New("the headers lack Paypal-Transmission-Id, -Time, -Sig or Paypal-Cert-Url")
	}
	sent, err := time.Parse(time.RFC3339, timestamp)
	if err != nil {
		return Callback{}, errors.New("the transmission time is not in the form of RFC 3339")
	}
	if err := checkUnixAge(sent.Unix(), r.Now, p.tolerance); err != nil {
		return Callback{}, err
	}
	key, err := p.certificates.key(ctx, url, r.Now)
	if err != nil {
		return Callback{}, err
	}
	checksum := crc32.ChecksumIEEE(r.Body)
	if !slices.ContainsFunc(p.webhooks, func(webhook string) bool {
		return matchRSA(key, signature, fmt.Sprintf("%s|%s|%s|%d", id, timestamp, webhook, checksum))
	}) {
		return Callback{}, errors.New("the signature does not match: the webhook id is wrong, or the body was changed on its way")
	}
	var event struct {
		ID string `json:"id"`
	}
	if err := json.Unmarshal(r.Body, &event); err != nil {
		return Callback{}, fmt.Errorf("the body is not a PayPal event: %w", err)
	}
	return Callback{ID: event.ID, Data: r.Body}, nil
}
