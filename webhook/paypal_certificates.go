package webhook

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Anyone can make the handler fetch a certificate, so each cost of that has a limit.
const (
	fetchTimeout        = 5 * time.Second
	maxFetches          = 4 // at once
	maxCertificateBytes = 64 << 10
	maxCertificates     = 32
)

// payPalCertificateURL is matched against the whole text, which leaves no room for a
// user, a port, a query or another path on the same host.
var payPalCertificateURL = regexp.MustCompile(`^https://api(-m)?(\.sandbox)?\.paypal\.com/v1/notifications/certs/[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}$`)

// payPalCertificates fetches, checks and keeps the certificates that requests name.
type payPalCertificates struct {
	client   *http.Client
	roots    *x509.CertPool
	fetching chan struct{}
	trusted  *lru.Cache[string, trustedKey] // by URL
}

type trustedKey struct {
	key   *rsa.PublicKey
	until time.Time // when the first certificate of its chain expires
}

func newPayPalCertificates(transport http.RoundTripper, roots *x509.CertPool) *payPalCertificates {
	trusted, _ := lru.New[string, trustedKey](maxCertificates) // it fails only for a size below 1
	return &payPalCertificates{
		client: &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		roots: roots, fetching: make(chan struct{}, maxFetches), trusted: trusted,
	}
}

// key returns the key of the certificate at a URL, if PayPal may sign with it now.
func (c *payPalCertificates) key(ctx context.Context, url string, now time.Time) (*rsa.PublicKey, error) {
	if !payPalCertificateURL.MatchString(url) {
		return nil, fmt.Errorf("the certificate's URL %.128q is not one of PayPal's", url)
	}
	if kept, ok := c.trusted.Get(url); ok && now.Before(kept.until) {
		return kept.key, nil
	}
	file, err := c.fetch(ctx, url)
	if err != nil {
		return nil, err
	}
	checked, err := c.check(file, now)
	if err != nil {
		return nil, fmt.Errorf("the certificate at %s is not trusted: %w", url, err)
	}
	c.trusted.Add(url, checked)
	return checked.key, nil
}

func (c *payPalCertificates) fetch(ctx context.Context, url string) ([]byte, error) {
	unavailable := func(err error) error { return fmt.Errorf("%w: fetch %s: %w", ErrUnavailable, url, err) }
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	select {
	case c.fetching <- struct{}{}:
		defer func() { <-c.fetching }()
	case <-ctx.Done():
		return nil, unavailable(ctx.Err())
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, unavailable(err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
		return nil, unavailable(fmt.Errorf("status %d", status))
	case status != http.StatusOK:
		return nil, fmt.Errorf("there is no certificate at %s: the status is %d", url, status)
	}
	file, err := io.ReadAll(io.LimitReader(response.Body, maxCertificateBytes+1))
	switch {
	case err != nil:
		return nil, unavailable(err)
	case len(file) > maxCertificateBytes:
		return nil, fmt.Errorf("the certificate at %s is larger than %d bytes", url, maxCertificateBytes)
	}
	return file, nil
}

// check reads a certificate in PEM, followed by its issuers'.
func (c *payPalCertificates) check(file []byte, now time.Time) (trustedKey, error) {
	block, issuers := pem.Decode(file)
	if block == nil || block.Type != "CERTIFICATE" {
		return trustedKey{}, errors.New("it is not a certificate in PEM")
	}
	leaf, err := parseKey(block)
	if err != nil {
		return trustedKey{}, err
	}
	if leaf.cert.VerifyHostname("messageverificationcerts.paypal.com") != nil &&
		leaf.cert.VerifyHostname("messageverificationcerts.sandbox.paypal.com") != nil {
		return trustedKey{}, errors.New("it was not issued to messageverificationcerts.paypal.com")
	}
	options := x509.VerifyOptions{Roots: c.roots, Intermediates: x509.NewCertPool(), CurrentTime: now}
	options.Intermediates.AppendCertsFromPEM(issuers)
	chains, err := leaf.cert.Verify(options)
	if err != nil {
		return trustedKey{}, err
	}
	checked := trustedKey{key: leaf.PublicKey, until: leaf.cert.NotAfter}
	for _, cert := range chains[0] {
		if cert.NotAfter.Before(checked.until) {
			checked.until = cert.NotAfter
		}
	}
	return checked, nil
}
