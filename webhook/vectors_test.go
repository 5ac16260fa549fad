package webhook_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/internal/testing/webhooktest"
	"github.com/onceflow/onceflow/webhook"
)

// vector is a signed sample from a provider's own library.
type vector struct {
	ID, Secret, Payload, Header, Signature, Body, Plaintext string
	Timestamp                                               int64
	Headers, Params                                         map[string]string

	APIv3Key    string `json:"api_v3_key"`
	Certificate string `json:"certificate_pem"`
	PublicKey   string `json:"public_key_spki_base64"`

	HexKey string `json:"key_hex"`
	Item   json.RawMessage

	WebhookID         string `json:"webhook_id"`
	TransmissionID    string `json:"transmission_id"`
	TransmissionTime  string `json:"transmission_time"`
	PayPalCertificate string `json:"certificate"`
}

func eachVector(t *testing.T, name string, test func(*testing.T, vector)) {
	t.Run(name, func(t *testing.T) {
		var file struct{ Vectors []vector }
		if err := json.Unmarshal(must(os.ReadFile(testenv.Shared(t, "vectors/"+name+".json"))), &file); err != nil || len(file.Vectors) == 0 {
			t.Fatalf("no vectors: %v", err)
		}
		for _, v := range file.Vectors {
			test(t, v)
		}
	})
}

func TestProvidersOwnSamples(t *testing.T) {
	eachVector(t, "stripe", func(t *testing.T, v vector) {
		p := must(webhook.Stripe(webhook.StripeConfig{Secrets: []string{v.Secret}, Accounts: []string{"*"}}))
		check(t, p, request{Body: v.Payload, Header: http.Header{"Stripe-Signature": {v.Header}}}, time.Unix(v.Timestamp, 0), "")
	})
	eachVector(t, "standard-webhooks", func(t *testing.T, v vector) {
		p := must(webhook.Standard(webhook.StandardConfig{Secrets: []string{v.Secret}}))
		check(t, p, request{Body: v.Payload, Header: http.Header{
			"Webhook-Id": {v.ID}, "Webhook-Timestamp": {fmt.Sprint(v.Timestamp)}, "Webhook-Signature": {v.Signature},
		}}, time.Unix(v.Timestamp, 0), "")
	})
	eachVector(t, "wechatpay-v3", func(t *testing.T, v vector) {
		var want struct{ MchID string }
		if err := json.Unmarshal([]byte(v.Plaintext), &want); err != nil {
			t.Fatal(err)
		}
		p := must(webhook.WeChatPay(webhook.WeChatPayConfig{
			MerchantID: want.MchID, APIv3Keys: []string{v.APIv3Key}, Certificates: []string{v.Certificate},
		}))
		r := request{Body: v.Body, Header: http.Header{}}
		for name, value := range v.Headers {
			r.Header.Set(name, value)
		}
		signed := time.Unix(must(strconv.ParseInt(v.Headers["Wechatpay-Timestamp"], 10, 64)), 0)
		var got struct{ Resource json.RawMessage }
		if err := json.Unmarshal(check(t, p, r, signed, "").Data, &got); err != nil || string(got.Resource) != v.Plaintext {
			t.Errorf("resource %s (%v), want %s", got.Resource, err, v.Plaintext)
		}
	})
	eachVector(t, "adyen", func(t *testing.T, v vector) {
		const form = `{"notificationItems":[{"NotificationRequestItem":{"additionalData":{"hmacSignature":%q},%s}]}`
		p := must(webhook.Adyen(webhook.AdyenConfig{HMACKeys: []string{v.HexKey}}))
		check(t, p, request{Body: fmt.Sprintf(form, v.Signature, v.Item[1:])}, time.Now(), "")
	})
	eachVector(t, "paypal", func(t *testing.T, v vector) {
		// The sample lacks its issuer, so the certificate is its own root.
		server, roots := webhooktest.NewPayPalServer(t), x509.NewCertPool()
		server.Serve("sample", v.PayPalCertificate)
		roots.AppendCertsFromPEM([]byte(v.PayPalCertificate))
		p := must(webhook.PayPal(webhook.PayPalConfig{WebhookIDs: []string{v.WebhookID}, Transport: server.Transport, Roots: roots}))
		check(t, p, request{Body: v.Body, Header: http.Header{
			"Paypal-Transmission-Id": {v.TransmissionID}, "Paypal-Transmission-Time": {v.TransmissionTime},
			"Paypal-Transmission-Sig": {v.Signature}, "Paypal-Cert-Url": {webhooktest.PayPalCerts + "sample"},
		}}, must(time.Parse(time.RFC3339, v.TransmissionTime)), "")
	})
	eachVector(t, "alipay-rsa2", func(t *testing.T, v vector) {
		p := must(webhook.Alipay(webhook.AlipayConfig{
			AppIDs: []string{v.Params["app_id"]}, SellerID: v.Params["seller_id"], PublicKeys: []string{v.PublicKey},
		}))
		form := url.Values{}
		for name, value := range v.Params {
			form.Set(name, value)
		}
		if got := check(t, p, request{Body: form.Encode()}, time.Now(), ""); got.ID != v.Params["notify_id"] {
			t.Errorf("delivery id %q", got.ID)
		}
	})
}
