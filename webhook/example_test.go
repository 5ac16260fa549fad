package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	stripe "github.com/stripe/stripe-go/v85/webhook"

	"github.com/onceflow/onceflow/webhook"
)

func ExampleNew() {
	nc, err := nats.Connect(nats.DefaultURL, nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	js, err := jetstream.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	provider, err := webhook.Stripe(webhook.StripeConfig{Secrets: []string{"whsec_example"}})
	if err != nil {
		log.Fatal(err)
	}
	handler, err := webhook.New(js, provider, webhook.Config{Subject: "webhooks.stripe"})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/webhooks/stripe", handler)
}

func ExampleStripe() {
	provider, err := webhook.Stripe(webhook.StripeConfig{Secrets: []string{"whsec_retiring", "whsec_new"}})
	if err != nil {
		log.Fatal(err)
	}
	sent := stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: []byte(`{"id":"evt_1"}`), Secret: "whsec_new"})
	r := webhook.Request{Header: http.Header{"Stripe-Signature": {sent.Header}}, Body: sent.Payload, Now: time.Now()}

	callback, err := provider.Verify(context.Background(), r)
	fmt.Println(callback.ID, err)
	r.Now = r.Now.Add(time.Hour)
	_, err = provider.Verify(context.Background(), r)
	fmt.Println(err)
	// Output:
	// evt_1 <nil>
	// the timestamp is more than 5m0s old: this is a replay, or a clock is wrong
}

// A provider that signs the body alone, and repeats it byte for byte.
func ExampleVerifier() {
	secret := []byte("example")
	provider := webhook.Provider{
		Name: "acme",
		Verify: func(_ context.Context, r webhook.Request) (webhook.Callback, error) {
			mac := hmac.New(sha256.New, secret)
			mac.Write(r.Body)
			want := hex.EncodeToString(mac.Sum(nil))
			if !hmac.Equal([]byte(r.Header.Get("Acme-Signature")), []byte(want)) {
				return webhook.Callback{}, errors.New("the signature does not match")
			}
			return webhook.Callback{ID: fmt.Sprintf("%x", sha256.Sum256(r.Body)), Data: r.Body}, nil
		},
	}

	forged := webhook.Request{Header: http.Header{"Acme-Signature": {"forged"}}, Body: []byte("paid")}
	_, err := provider.Verify(context.Background(), forged)
	fmt.Println(err)
	// Output: the signature does not match
}
