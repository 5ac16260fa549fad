package webhook_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/testing/webhooktest"
	"github.com/onceflow/onceflow/webhook"
)

type request = webhooktest.Request

// scheme is a provider, and a callback with delivery id d-1 that is signed by it
// or forged with another secret.
type scheme struct {
	name, reply, data string
	provider          webhook.Provider
	sign, forge       func(time.Time) request
}

// schemes gives each provider a retired secret before the one in use, which is
// written as an editor may have saved it.
func schemes() []scheme {
	saved := func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") + "\r\n" }
	key, other := webhooktest.ProviderKey(), webhooktest.OtherKey()
	stripe := func(secret string) func(time.Time) request {
		return func(at time.Time) request { return webhooktest.Stripe(secret, `{"id": "d-1"}`, at) }
	}
	standard := func(secret string) func(time.Time) request {
		return func(at time.Time) request { return webhooktest.Standard(secret, "d-1", "any text", at) }
	}
	wechat := func(k webhooktest.Key) func(time.Time) request {
		return func(at time.Time) request {
			return k.WeChatPay(webhooktest.KeyID, webhooktest.APIv3Key, "d-1", "TEST", `{"n":9007199254740993}`, at)
		}
	}
	alipay := func(k webhooktest.Key) func(time.Time) request {
		return func(time.Time) request { return k.Alipay(map[string]string{"notify_id": "d-1", "app_id": "7"}) }
	}
	return []scheme{{
		name: "stripe", data: `{"id": "d-1"}`, sign: stripe(webhooktest.StripeSecret), forge: stripe("whsec_guess"),
		provider: must(webhook.Stripe(webhook.StripeConfig{Secrets: []string{"whsec_old", saved(webhooktest.StripeSecret)}})),
	}, {
		name: "standard", data: "any text", sign: standard(webhooktest.StandardSecret), forge: standard("whsec_Z3Vlc3M="),
		provider: must(webhook.Standard(webhook.StandardConfig{Secrets: []string{"b2xk", saved(webhooktest.StandardSecret)}})),
	}, {
		name: "wechatpay", sign: wechat(key), forge: wechat(other),
		data: `{"event_type":"TEST","id":"d-1","resource":{"n":9007199254740993},"resource_type":"encrypt-resource"}`,
		provider: must(webhook.WeChatPay(webhook.WeChatPayConfig{
			MerchantID: webhooktest.Merchant, APIv3Keys: []string{strings.Repeat("0", 32), saved(webhooktest.APIv3Key)},
			PublicKeys: map[string]string{"PUB_KEY_ID_OLD": other.PEM(), webhooktest.KeyID: saved(key.PEM())},
		})),
	}, {
		name: "alipay", reply: "success", data: `{"app_id":"7","notify_id":"d-1"}`, sign: alipay(key), forge: alipay(other),
		provider: must(webhook.Alipay(webhook.AlipayConfig{AppIDs: []string{"7"}, PublicKeys: []string{saved(key.Base64())}})),
	}}
}

// check verifies a request. With refusal "" it must pass, and otherwise fail with that text.
func check(t *testing.T, p webhook.Provider, r request, now time.Time, refusal string) webhook.Callback {
	t.Helper()
	callback, err := p.Verify(t.Context(), webhook.Request{Header: r.Header, Body: []byte(r.Body), Now: now})
	if (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
		t.Errorf("%s: got error %v, want %q, for %v", p.Name, err, refusal, r)
	}
	return callback
}

func TestAgeLimitHoldsBothWays(t *testing.T) {
	now := time.Now()
	for _, s := range schemes()[:3] {
		for offset, refusal := range map[int64]string{-301: "old", -300: "", 300: "", 301: "ahead"} {
			check(t, s.provider, s.sign(time.Unix(now.Unix()+offset, 0)), now, refusal)
		}
		check(t, s.provider, s.sign(time.Unix(1<<63-1, 0)), now, "ahead")
	}
	strict := must(webhook.Stripe(webhook.StripeConfig{Secrets: []string{"s"}, Tolerance: time.Second}))
	check(t, strict, webhooktest.Stripe("s", "{}", now.Add(-2*time.Second)), now, "old")
}

func TestEverythingIsSigned(t *testing.T) {
	now := time.Now()
	for _, s := range schemes() {
		check(t, s.provider, s.forge(now), now, "does not match")
		check(t, s.provider, request{}, now, "lack")

		r := s.sign(now)
		r.Body = strings.NewReplacer("d-1", "d-2", "any", "no").Replace(r.Body)
		check(t, s.provider, r, now, "does not match")

		// A replay cannot be made fresh, or be given another id.
		then := now.Add(-time.Hour)
		r = s.sign(then)
		for name, values := range r.Header {
			r.Header.Set(name, strings.Replace(values[0], fmt.Sprint(then.Unix()), fmt.Sprint(now.Unix()), 1))
		}
		if s.name != "alipay" {
			check(t, s.provider, r, now, "does not match")
		}
		if r = s.sign(now); s.name == "standard" {
			r.Header.Set("Webhook-Id", "d-2")
			check(t, s.provider, r, now, "does not match")
		}
	}
}

func TestSeveralSignatures(t *testing.T) {
	now, stripe, standard := time.Now(), schemes()[0], schemes()[1]
	r := stripe.sign(now)
	timestamp, good, _ := strings.Cut(r.Header.Get("Stripe-Signature"), ",v1=")
	r.Header.Set("Stripe-Signature", timestamp+",v1=00,v1=zz, v1="+good+",v0=00")
	check(t, stripe.provider, r, now, "")
	r.Header.Set("Stripe-Signature", timestamp+",v1=,v1="+good[:32]+",v0="+good)
	check(t, stripe.provider, r, now, "does not match")

	r = standard.sign(now)
	good = strings.TrimPrefix(r.Header.Get("Webhook-Signature"), "v1,")
	r.Header.Set("Webhook-Signature", "v1a,AAAA v1,AAAA v1,"+good)
	check(t, standard.provider, r, now, "")
	r.Header.Set("Webhook-Signature", "v1, v2,"+good)
	check(t, standard.provider, r, now, "does not match")
}

func TestStripeConnectedAccounts(t *testing.T) {
	now := time.Now()
	r := webhooktest.Stripe("s", `{"id":"evt_1","account":"acct_1"}`, now)
	for accounts, refusal := range map[string]string{"": "acct_1", "acct_2": "acct_1", "acct_2 acct_1": "", "*": ""} {
		check(t, must(webhook.Stripe(webhook.StripeConfig{Secrets: []string{"s"}, Accounts: strings.Fields(accounts)})), r, now, refusal)
	}
}

func TestStripeOrganizations(t *testing.T) {
	now := time.Now()
	p := must(webhook.Stripe(webhook.StripeConfig{Secrets: []string{"s"}, Accounts: []string{"acct_1"}}))
	for fields, refusal := range map[string]string{
		`"context":null`:                        "",
		`"context":"acct_1"`:                    "",
		`"context":"acct_2"`:                    "acct_2",
		`"context":"acct_1/acct_2"`:             "acct_2",
		`"context":"acct_2/acct_1"`:             "",
		`"context":"acct_2","account":"acct_1"`: "acct_2",
		`"context":"acct_1","account":"acct_2"`: "acct_2",
	} {
		check(t, p, webhooktest.Stripe("s", `{"id":"evt_1",`+fields+`}`, now), now, refusal)
	}
}

func TestWeChatPaySubMerchants(t *testing.T) {
	now, key := time.Now(), webhooktest.ProviderKey()
	p := must(webhook.WeChatPay(webhook.WeChatPayConfig{
		MerchantID: "19", SubMerchantIDs: []string{"20", "21"},
		APIv3Keys: []string{webhooktest.APIv3Key}, PublicKeys: map[string]string{webhooktest.KeyID: key.PEM()},
	}))
	for resource, refusal := range map[string]string{
		`{"sp_mchid":"19","sub_mchid":"21"}`: "",
		`{"mchid":"19"}`:                     "",
		`{"sp_mchid":"19","sub_mchid":"22"}`: "another sub-merchant",
		`{"sp_mchid":"18","sub_mchid":"21"}`: "another merchant",
	} {
		check(t, p, key.WeChatPay(webhooktest.KeyID, webhooktest.APIv3Key, "d-1", "REFUND.SUCCESS", resource, now), now, refusal)
	}
}

func TestWeChatPay(t *testing.T) {
	now, key, other := time.Now(), webhooktest.ProviderKey(), webhooktest.OtherKey()
	p := must(webhook.WeChatPay(webhook.WeChatPayConfig{
		MerchantID: "19", AppIDs: []string{"wx1"}, APIv3Keys: []string{webhooktest.APIv3Key},
		Certificates: []string{other.Certificate(1, now.Add(-time.Hour), false) + key.Certificate(0x0abc, now.Add(time.Hour), false)},
	}))
	sign := func(k webhooktest.Key, serial, resource string) request {
		return k.WeChatPay(serial, webhooktest.APIv3Key, "d-1", "TRANSACTION.SUCCESS", resource, now)
	}
	for resource, refusal := range map[string]string{
		`{"mchid":"19","appid":"wx1"}`:       "",
		`{"mchid":"19"}`:                     "",
		`{"sp_mchid":"19","sub_mchid":"20"}`: "",
		`{"mchid":"20","appid":"wx1"}`:       "another merchant",
		`{"sp_mchid":"20"}`:                  "another merchant",
		`{"combine_mchid":"20"}`:             "another merchant",
		`{"mchid":"19","appid":"wx2"}`:       "another app",
		`{"sp_mchid":"19","sp_appid":"wx2"}`: "another app",
		`not JSON`:                           "unreadable",
	} {
		check(t, p, sign(key, "0ABC", resource), now, refusal)
	}
	check(t, p, sign(key, "ABD", "{}"), now, `serial "ABD"`)
	check(t, p, sign(other, "01", "{}"), now, "expired")
	check(t, p, key.WeChatPay("ABC", strings.Repeat("x", 32), "d-1", "TEST", "{}", now), now, "no APIv3 key")
	check(t, p, key.WeChatPayBody("ABC", `{"resource":{"algorithm":"AEAD_AES_256_GCM","nonce":"short"}}`, now), now, "nonce")
	check(t, p, key.WeChatPayBody("ABC", `null`, now), now, "resource")

	probe := sign(key, "ABC", "{}")
	probe.Header.Set("Wechatpay-Signature", "WECHATPAY/SIGNTEST/"+probe.Header.Get("Wechatpay-Signature"))
	check(t, p, probe, now, "probes")
}

func TestAlipay(t *testing.T) {
	now, key, other := time.Now(), webhooktest.ProviderKey(), webhooktest.OtherKey()
	provider := func(keys string) webhook.Provider {
		return must(webhook.Alipay(webhook.AlipayConfig{AppIDs: []string{"7", "8"}, SellerID: "2088", PublicKeys: []string{keys}}))
	}
	p := provider(other.Base64() + "\n" + key.Base64()[:64] + "\n" + key.Base64()[64:])
	form := func(more ...string) map[string]string {
		fields := map[string]string{"notify_id": "d-1", "app_id": "8", "seller_id": "2088"}
		for i := 0; i < len(more); i += 2 {
			fields[more[i]] = more[i+1]
		}
		return fields
	}
	extend := func(r request, text string) request { return request{Header: http.Header{}, Body: r.Body + text} }

	const gbk = "\xb6\xa9\xb5\xa5"
	for name, c := range map[string]struct {
		r    request
		want map[string]string
	}{
		"UTF-8":            {key.Alipay(form("charset", "utf-8", "subject", "订单 a+b&c=100%")), form("charset", "utf-8", "subject", "订单 a+b&c=100%")},
		"GBK":              {key.Alipay(form("charset", "GBK", "subject", gbk)), form("charset", "GBK", "subject", "订单")},
		"GBK like UTF-8":   {key.Alipay(form("charset", "gbk", "subject", "\xc3\xab")), form("charset", "gbk", "subject", "毛")},
		"GBK, undeclared":  {key.Alipay(form("subject", gbk)), form("subject", "订单")},
		"empty and signed": {key.Alipay(form("body", "")), form("body", "")},
		"sign_type signed": {key.Alipay(form("sign_type", "RSA2")), form()},
		"both at once":     {extend(key.Alipay(form("sign_type", "RSA2")), "&refund_fee="), form()},
		"empty, unsigned":  {extend(key.Alipay(form()), "&refund_fee="), form()},
	} {
		var got map[string]string
		if err := json.Unmarshal(check(t, p, c.r, now, "").Data, &got); err != nil || !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v (%v), want %v", name, got, err, c.want)
		}
	}
	check(t, p, key.Alipay(form("app_id", "9")), now, "another app")
	check(t, p, key.Alipay(map[string]string{"notify_id": "d-1"}), now, "another app")
	check(t, p, key.Alipay(form("seller_id", "2089")), now, "another seller")
	check(t, p, extend(key.Alipay(form()), "&refund_fee=1.00"), now, "does not match")
	check(t, p, extend(key.Alipay(form()), "&app_id=9"), now, "repeated")
	check(t, p, key.Alipay(form("refund_fee=1&s", "x")), now, "misnamed")
	check(t, p, request{Body: strings.Replace(key.Alipay(form()).Body, "RSA2", "RSA", 1)}, now, "RSA2")
	check(t, p, request{Body: "a=%zz"}, now, "form")

	chain := provider(key.Certificate(1, now, false) + other.Certificate(2, now, true))
	check(t, chain, key.Alipay(form()), now, "")
	check(t, chain, other.Alipay(form()), now, "does not match")
}

func TestBadSecretsAreErrorsThatDoNotQuoteThem(t *testing.T) {
	key := webhooktest.ProviderKey()
	stripe := func(secrets ...string) error {
		_, err := webhook.Stripe(webhook.StripeConfig{Secrets: secrets})
		return err
	}
	standard := func(secrets ...string) error {
		_, err := webhook.Standard(webhook.StandardConfig{Secrets: secrets})
		return err
	}
	alipay := func(app string, keys ...string) error {
		_, err := webhook.Alipay(webhook.AlipayConfig{AppIDs: []string{app}, PublicKeys: keys})
		return err
	}
	wechat := func(merchant, apiKey string, certificates ...string) error {
		_, err := webhook.WeChatPay(webhook.WeChatPayConfig{MerchantID: merchant, APIv3Keys: []string{apiKey}, Certificates: certificates})
		return err
	}
	cert, privateLine := key.Certificate(1, time.Now(), true), strings.Split(key.PrivatePEM(), "\n")[9]
	for i, c := range []struct {
		err  error
		want string
	}{
		{stripe(), "Secrets is empty"},
		{stripe("good", " \r\n"), "Secrets[1] is empty"},
		{stripe("whsec_"), "Secrets[0] is empty"},
		{stripe("sk_live_hush"), "API key"},
		{standard(), "Secrets is empty"},
		{standard("whsec_"), "Secrets[0] is empty"},
		{standard("whsec_hush!"), "not base64"},
		{alipay("", key.PEM()), "AppIDs"},
		{alipay("7"), "PublicKeys is empty"},
		{alipay("7", ""), "PublicKeys[0]"},
		{alipay("7", key.Base64()+"\nhush"), "PublicKeys[0]"},
		{alipay("7", key.PrivatePEM()), "PRIVATE KEY"},
		{alipay("7", key.PEM()+key.PEM()[:100]), "damaged"},
		{alipay("7", cert+cert), "root certificates"},
		{wechat("", webhooktest.APIv3Key, cert), "MerchantID"},
		{wechat("19", "", cert), "APIv3Keys[0]"},
		{wechat("19", "hush", cert), "APIv3Keys[0]"},
		{wechat("19", webhooktest.APIv3Key), "both empty"},
		{wechat("19", webhooktest.APIv3Key, key.PEM()), "with its id"},
	} {
		if got := fmt.Sprint(c.err); !strings.Contains(got, c.want) || strings.Contains(got, "hush") || strings.Contains(got, privateLine) {
			t.Errorf("case %d: got %q, want %q and no secret", i, got, c.want)
		}
	}
}
