package webhook

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"
)

// StandardConfig configures [Standard].
type StandardConfig struct {
	// Secrets are keys in base64, with or without the prefix whsec_. Any one may match.
	Secrets []string
	// Tolerance is how far a request's timestamp may be from now, either way. The
	// default is 5 minutes.
	Tolerance time.Duration
}

// Standard returns the provider "standard", for the v1 (HMAC) signatures of Standard
// Webhooks. Its delivery id is the Webhook-Id header, and its data is the body. Give
// each of several senders a Provider.Name of its own, or their ids may collide.
func Standard(cfg StandardConfig) (Provider, error) {
	if len(cfg.Secrets) == 0 {
		return Provider{}, errors.New("webhook: StandardConfig.Secrets is empty")
	}
	if cfg.Tolerance < 0 {
		return Provider{}, fmt.Errorf("webhook: StandardConfig.Tolerance is %v: it must not be negative", cfg.Tolerance)
	}
	s := standard{tolerance: cmp.Or(cfg.Tolerance, defaultTolerance)}
	for i, secret := range cfg.Secrets {
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(trim(secret), "whsec_"), "="))
		switch {
		case err != nil:
			return Provider{}, fmt.Errorf("webhook: StandardConfig.Secrets[%d] is not base64, with or without whsec_ before it", i)
		case len(key) == 0:
			return Provider{}, fmt.Errorf("webhook: StandardConfig.Secrets[%d] is empty", i)
		}
		s.keys = append(s.keys, key)
	}
	return Provider{Name: "standard", Verify: s.verify}, nil
}

type standard struct {
	keys      [][]byte
	tolerance time.Duration
}

func (s standard) verify(_ context.Context, r Request) (Callback, error) {
	id, timestamp := r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp")
	var signatures [][]byte
	for part := range strings.FieldsSeq(r.Header.Get("Webhook-Signature")) {
		if value, ok := strings.CutPrefix(part, "v1,"); ok {
			if signature, err := base64.StdEncoding.DecodeString(value); err == nil {
				signatures = append(signatures, signature)
			}
		}
	}
	if id == "" || timestamp == "" || len(signatures) == 0 {
		return Callback{}, errors.New("the headers lack Webhook-Id, Webhook-Timestamp or a v1 Webhook-Signature")
	}
	if !matchHMAC(s.keys, signatures, id+"."+timestamp+".", r.Body) {
		return Callback{}, errSignature
	}
	if err := checkAge(timestamp, r.Now, s.tolerance); err != nil {
		return Callback{}, err
	}
	return Callback{ID: id, Data: r.Body}, nil
}
