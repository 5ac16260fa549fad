package webhook

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// StripeConfig configures [Stripe].
type StripeConfig struct {
	// Secrets are the endpoint's signing secrets (whsec_...). Any one may match.
	Secrets []string
	// Accounts are the connected accounts (acct_...) whose events are accepted besides
	// your own, or "*" for all. Whoever runs such an account chooses its events' metadata.
	// An organization's endpoint needs each of its accounts here, since its events name
	// theirs in "context".
	Accounts []string
	// Tolerance is how far a request's timestamp may be from now, either way. The
	// default is 5 minutes.
	Tolerance time.Duration
}

// Stripe returns the provider "stripe". Its delivery id is the event's id, and its
// data is the event as it was sent, in any API version.
func Stripe(cfg StripeConfig) (Provider, error) {
	if len(cfg.Secrets) == 0 {
		return Provider{}, errors.New("webhook: StripeConfig.Secrets is empty")
	}
	if cfg.Tolerance < 0 {
		return Provider{}, fmt.Errorf("webhook: StripeConfig.Tolerance is %v: it must not be negative", cfg.Tolerance)
	}
	s := stripe{accounts: slices.Clone(cfg.Accounts), tolerance: cmp.Or(cfg.Tolerance, defaultTolerance)}
	for i, secret := range cfg.Secrets {
		switch secret = trim(secret); {
		case strings.TrimPrefix(secret, "whsec_") == "":
			return Provider{}, fmt.Errorf("webhook: StripeConfig.Secrets[%d] is empty", i)
		case strings.HasPrefix(secret, "sk_"), strings.HasPrefix(secret, "rk_"), strings.HasPrefix(secret, "pk_"):
			return Provider{}, fmt.Errorf("webhook: StripeConfig.Secrets[%d] is an API key; give the endpoint's signing secret, which begins with whsec_", i)
		}
		s.keys = append(s.keys, []byte(secret))
	}
	return Provider{Name: "stripe", Verify: s.verify}, nil
}

type stripe struct {
	keys      [][]byte
	accounts  []string
	tolerance time.Duration
}

func (s stripe) verify(_ context.Context, r Request) (Callback, error) {
	var (
		timestamp  string
		signatures [][]byte
	)
	for part := range strings.SplitSeq(r.Header.Get("Stripe-Signature"), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); name {
		case "t":
			timestamp = value
		case "v1":
			if signature, err := hex.DecodeString(value); err == nil {
				signatures = append(signatures, signature)
			}
		}
	}
	if timestamp == "" || len(signatures) == 0 {
		return Callback{}, errors.New("the Stripe-Signature header is missing, or lacks t or v1")
	}
	if !matchHMAC(s.keys, signatures, timestamp+".", r.Body) {
		return Callback{}, errSignature
	}
	if err := checkAge(timestamp, r.Now, s.tolerance); err != nil {
		return Callback{}, err
	}

	var event struct {
		ID      string `json:"id"`
		Account string `json:"account"`
		Context string `json:"context"` // a path, from the outermost account to the event's own
	}
	if err := json.Unmarshal(r.Body, &event); err != nil {
		return Callback{}, fmt.Errorf("the body is not a Stripe event: %w", err)
	}
	for _, account := range []string{event.Account, event.Context[strings.LastIndex(event.Context, "/")+1:]} {
		if account != "" && !slices.Contains(s.accounts, account) && !slices.Contains(s.accounts, "*") {
			return Callback{}, fmt.Errorf("the event belongs to account %.64q, which is not among the accepted accounts", account)
		}
	}
	return Callback{ID: event.ID, Data: r.Body}, nil
}
