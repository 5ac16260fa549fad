package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/internal/testing/webhooktest"
)

// callbackWorker is an `orderworker run` with payment providers in its environment.
type callbackWorker struct {
	t   *testing.T
	url string
	js  jetstream.JetStream
}

// startCallbackWorker also checks that the worker exits cleanly and logs no secret.
func startCallbackWorker(t *testing.T, environment []string, args ...string) *callbackWorker {
	server := testenv.NATS(t)
	cmd := exec.Command(testenv.Build(t, "github.com/onceflow/onceflow/cmd/orderworker"), append([]string{
		"run", "--nats", server.URL(), "--data", t.TempDir(), "--log-level", "debug", "--public-url", "https://shop.example",
	}, args...)...)
	var log bytes.Buffer
	cmd.Env, cmd.Stderr = environment, io.MultiWriter(&log, t.Output())
	stdout := rig.Must(cmd.StdoutPipe())(t)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil {
			t.Errorf("the worker: %v", err)
		}
		if strings.Contains(log.String(), "whsec_") || strings.Contains(log.String(), webhooktest.APIv3Key) {
			t.Error("a secret reached the log")
		}
	})
	line := strings.Fields(rig.Must(bufio.NewReader(stdout).ReadString('\n'))(t))
	w := &callbackWorker{t: t, url: line[len(line)-1]}
	_, w.js = server.Connect(t)
	testenv.Eventually(t, "the worker to be ready", func() bool {
		status, _ := w.get("/readyz", "")
		return status == http.StatusOK
	})
	return w
}

func (w *callbackWorker) get(path, forwardedFor string) (int, string) {
	req := rig.Must(http.NewRequestWithContext(w.t.Context(), http.MethodGet, w.url+path, nil))(w.t)
	req.Header, req.Close = http.Header{"Accept": {"application/json"}, "X-Forwarded-For": {forwardedFor}}, true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		w.t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(rig.Must(io.ReadAll(resp.Body))(w.t))
}

// post retries a 503, as a provider would.
func (w *callbackWorker) post(provider string, r webhooktest.Request, want int) {
	w.t.Helper()
	testenv.Eventually(w.t, "an answer from /webhooks/"+provider, func() bool {
		status, body := r.Post(w.t, w.url+"/webhooks/"+provider)
		if status != want && status != http.StatusServiceUnavailable {
			w.t.Fatalf("/webhooks/%s: status %d (%s), want %d", provider, status, body, want)
		}
		return status == want
	})
}

// awaitPaid follows the link of an order.paid notification, and returns its path.
func (w *callbackWorker) awaitPaid(n order.Namespace) string {
	w.t.Helper()
	stream := rig.Must(w.js.Stream(w.t.Context(), n.NotificationStream()))(w.t)
	var paid order.Notification
	testenv.Eventually(w.t, "order.paid", func() bool {
		msg, err := stream.GetLastMsgForSubject(w.t.Context(), n.NotificationSubject(order.OrderPaid))
		return err == nil && json.Unmarshal(msg.Data, &paid) == nil
	})
	path := strings.TrimPrefix(paid.Link, "https://shop.example")
	if status, body := w.get(path, ""); status != http.StatusOK || !strings.Contains(body, `"state":"paid"`) {
		w.t.Errorf("%s: status %d: %s", paid.Link, status, body)
	}
	return path
}

func TestCallbackRecipeInTheDocs(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"sh", "curl", "openssl"} {
		if _, err := exec.LookPath(program); err != nil {
			testenv.Skip(t, "the recipe needs %s: %v", program, err)
		}
	}
	blocks := strings.Split(string(rig.Must(os.ReadFile("../../docs/webhooks.md"))(t)), "```sh\n")
	exports, _, _ := strings.Cut(blocks[1], "\n")
	recipe, _, _ := strings.Cut(blocks[2], "```")
	adyenRecipe, _, _ := strings.Cut(blocks[3], "```")
	secrets := strings.Fields(exports + " " + regexp.MustCompile(`ONCEFLOW_ADYEN_HMAC_KEY=\w+`).FindString(blocks[2]))[1:]

	w := startCallbackWorker(t, secrets)
	testenv.Eventually(t, "the recipe to print 200 twice", func() bool {
		cmd := exec.Command("sh", "-ec", recipe+adyenRecipe)
		cmd.Env = append([]string{"URL=" + w.url, "PATH=" + os.Getenv("PATH")}, secrets...)
		out, err := cmd.CombinedOutput()
		if string(out) != "200\n200\n[accepted]" && !regexp.MustCompile("503|send it again").Match(out) {
			t.Fatalf("the recipe printed %q (%v)", out, err)
		}
		return string(out) == "200\n200\n[accepted]"
	})
	w.awaitPaid("")
	w.post("alipay", webhooktest.Request{}, http.StatusNotFound)
	w.post("wechatpay", webhooktest.Request{}, http.StatusNotFound)
}

func TestCallbacksOfEveryProviderPayOneOrder(t *testing.T) {
	t.Parallel()
	key := webhooktest.ProviderKey()
	w := startCallbackWorker(t, []string{
		"ONCEFLOW_STRIPE_SECRET_FILE=" + saveLikeNotepad(t, "# until March\nwhsec_retiring\n\n"+webhooktest.StripeSecret+" # new\n"),
		"ONCEFLOW_STANDARD_SECRET=whsec_cmV0aXJpbmc=," + webhooktest.StandardSecret,
		"ONCEFLOW_WECHATPAY_MCHID=" + webhooktest.Merchant,
		"ONCEFLOW_WECHATPAY_APIV3_KEY_FILE=" + saveLikeNotepad(t, webhooktest.APIv3Key+"\n"),
		"ONCEFLOW_WECHATPAY_PUBLIC_KEY_FILE=" + saveLikeNotepad(t, key.PEM()+key.PEM()),
		"ONCEFLOW_WECHATPAY_PUBLIC_KEY_ID=PUB_KEY_ID_OLD," + webhooktest.KeyID,
		"ONCEFLOW_ALIPAY_APP_ID=" + webhooktest.App,
		"ONCEFLOW_ALIPAY_PUBLIC_KEY=" + key.Base64(),
	}, "--namespace", "east", "--trusted-proxies", "127.0.0.1, 10.0.0.0/8")

	// All four use one delivery id.
	const created = `{"id":"1","type":"order.created","order_id":"A-1","amount":%d,"currency":"CNY"}`
	w.post("standard", webhooktest.Standard(webhooktest.StandardSecret, "1", fmt.Sprintf(created, 2299), time.Now()), http.StatusOK)
	const intent = `{"id":"1","type":"payment_intent.succeeded","data":{"object":{"id":"p1","amount":100,"currency":"cny","metadata":{"order_id":"A-1"}}}}`
	w.post("stripe", webhooktest.Stripe("until", intent, time.Now()), http.StatusBadRequest)
	w.post("stripe", webhooktest.Stripe(webhooktest.StripeSecret, intent, time.Now()), http.StatusOK)
	w.post("wechatpay", key.WeChatPay(webhooktest.KeyID, webhooktest.APIv3Key, "1", "TRANSACTION.SUCCESS",
		`{"transaction_id":"p2","out_trade_no":"A-1","trade_state":"SUCCESS","amount":{"total":200}}`, time.Now()), http.StatusOK)
	w.post("alipay", key.Alipay(map[string]string{
		"notify_id": "1", "app_id": webhooktest.App, "trade_no": "p3", "out_trade_no": "A-1", "trade_status": "TRADE_SUCCESS", "total_amount": "19.99",
	}), http.StatusOK)
	link := w.awaitPaid("east")

	w.post("standard", webhooktest.Standard(webhooktest.StandardSecret, "1", fmt.Sprintf(created, 1), time.Now()), http.StatusOK)
	own := rig.Must(ownstream.Open(t.Context(), broker.New(w.js), order.Namespace("east").Consumer()))(t)
	testenv.Eventually(t, "the reused id to become a dead letter", func() bool {
		for _, err := range own.Letters(t.Context()) {
			return err == nil
		}
		return false
	})

	testenv.Eventually(t, "a guesser to be throttled", func() bool {
		status, _ := w.get("/r/wrong/guess", "192.0.2.1")
		return status == http.StatusTooManyRequests
	})
	if status, _ := w.get(link, "192.0.2.2"); status != http.StatusOK {
		t.Errorf("another client of the same proxy got status %d", status)
	}
}

// Each order is authorised in time, and captured once another order has expired.
func TestAdyenAndPayPalFromCallbackToLink(t *testing.T) {
	if runtime.GOOS != "linux" {
		testenv.Skip(t, "only on Linux does SSL_CERT_FILE give a process its roots")
	}
	const fromAuthorization = `,"supplementary_data":{"related_ids":{"authorization_id":"AUTH~"}}`
	key := webhooktest.ProviderKey()
	for provider, sign := range map[string]func(captured bool) webhooktest.Request{
		"adyen": func(captured bool) webhooktest.Request {
			if captured {
				return webhooktest.Adyen(webhooktest.AdyenKey, adyen("CAPTURE", "C", 400).body, adyen("CAPTURE", "D", 500).body)
			}
			return webhooktest.Adyen(webhooktest.AdyenKey, adyen("REPORT_AVAILABLE", "", 0).body, authorised.body)
		},
		"paypal": func(captured bool) webhooktest.Request {
			if captured {
				return key.PayPal(webhooktest.PayPalWebhook, capture("COMPLETED", "9.00", fromAuthorization).body, time.Now())
			}
			return key.PayPal(webhooktest.PayPalWebhook, authorization("CREATED").body, time.Now())
		},
	} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			w := startCallbackWorker(t, append(webhooktest.NewPayPalServer(t).Environment(t),
				"ONCEFLOW_STANDARD_SECRET="+webhooktest.StandardSecret, "ONCEFLOW_PAYPAL_WEBHOOK_ID="+webhooktest.PayPalWebhook,
				"ONCEFLOW_ADYEN_HMAC_KEY="+webhooktest.AdyenKey, "ONCEFLOW_ADYEN_MERCHANT_ACCOUNT=Shop", "ONCEFLOW_ADYEN_CAPTURE=manual",
			), "--pay-within", "100ms")
			forged := sign(true)
			forged.Body = strings.Replace(forged.Body, "EUR", "USD", 1)
			w.post(provider, forged, http.StatusBadRequest)
			w.post(provider, sign(false), http.StatusOK)
			for i, created := range []post{inEuros, inEuros.with("o~", "unpaid")} {
				w.post("standard", webhooktest.Standard(webhooktest.StandardSecret, fmt.Sprint(i), created.body, time.Now()), http.StatusOK)
			}
			w.awaitExpired("unpaid")
			for range 2 {
				w.post(provider, sign(true), http.StatusOK)
			}
			w.awaitPaid("")
			const ignored = `orderworker_callbacks_ignored_total{provider="adyen",reason="unused"} `
			if _, metrics := w.get("/metrics", ""); strings.Contains(metrics, ignored) != (provider == "adyen") {
				t.Errorf("the metrics are wrong about %s", ignored)
			}
		})
	}
}

func (w *callbackWorker) awaitExpired(orderID string) {
	notifications := rig.Must(w.js.Stream(w.t.Context(), "NOTIFICATIONS"))(w.t)
	testenv.Eventually(w.t, "order "+orderID+" to expire", func() bool {
		msg, err := notifications.GetLastMsgForSubject(w.t.Context(), "notifications."+order.OrderExpired)
		return err == nil && bytes.Contains(msg.Data, []byte(`"order_id":"`+orderID+`"`))
	})
}

func TestAnOrderDoesNotExpireWhileItsCallbackWaits(t *testing.T) {
	expiryAwaitsCallback(t)
}

func TestAnOrderDoesNotExpireWhileItsCallbackWaitsInAPartition(t *testing.T) {
	testenv.Long(t)
	expiryAwaitsCallback(t, "--ordered", "--partitions", "4")
}

func expiryAwaitsCallback(t *testing.T, flags ...string) {
	t.Parallel()
	w := startCallbackWorker(t, []string{
		"ONCEFLOW_STRIPE_SECRET=" + webhooktest.StripeSecret, "ONCEFLOW_STANDARD_SECRET=" + webhooktest.StandardSecret,
	}, append(flags, "--pay-within", "100ms")...)
	pause := func(until time.Time) { // with partitions, there are several
		for name := range rig.Must(w.js.Stream(t.Context(), "WEBHOOKS"))(t).ConsumerNames(t.Context()).Name() {
			rig.Must(w.js.PauseConsumer(t.Context(), "WEBHOOKS", name, until))(t)
		}
	}
	pause(time.Now().Add(time.Hour))
	const intent = `{"id":"1","type":"payment_intent.succeeded","data":{"object":{"id":"p1","amount":100,"currency":"eur","metadata":{"order_id":"A-1"}}}}`
	w.post("stripe", webhooktest.Stripe(webhooktest.StripeSecret, intent, time.Now()), http.StatusOK)
	for _, id := range []string{"A-1", "unpaid"} {
		created := fmt.Sprintf(`{"id":"1","type":"order.created","order_id":%q,"amount":100,"currency":"EUR"}`, id)
		w.post("standard", webhooktest.Standard(webhooktest.StandardSecret, id, created, time.Now()), http.StatusOK)
	}
	awaitMetric := func(line string) {
		testenv.Eventually(t, line, func() bool {
			_, metrics := w.get("/metrics", "")
			return regexp.MustCompile(`onceflow_deliveries_total\{` + line).MatchString(metrics)
		})
	}
	// Two creations and two expiries would be all, were the timers not set again.
	awaitMetric(`consumer="orders",outcome="done"} ([5-9]|\d\d)`)

	pause(time.Time{})
	w.awaitPaid("")
	awaitMetric(`consumer="payments",outcome="done"} 1\n`)
	w.awaitExpired("unpaid")
}

// saveLikeNotepad writes a file with a byte order mark and CRLF, and returns its path.
func saveLikeNotepad(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "secret.txt")
	if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCallbackSettingsThatAreRefused(t *testing.T) {
	type variables = map[string]string
	open := func(set variables) (int, error) {
		open, err := openProviders(func(name string) (string, bool) {
			value, ok := set[strings.TrimPrefix(name, "ONCEFLOW_")]
			return value, ok
		})
		return len(open.providers), err
	}
	if n, err := open(nil); n != 0 || err != nil {
		t.Errorf("with no settings: %d providers, %v", n, err)
	}
	for want, set := range map[string]variables{
		"ONCEFLOW_STRIPE_SECRET is set but holds nothing":      {"STRIPE_SECRET": ""},
		"ONCEFLOW_STRIPE_SECRET_FILE is set but holds nothing": {"STRIPE_SECRET_FILE": saveLikeNotepad(t, "# none yet\n")},
		"Secrets is empty":                     {"STRIPE_SECRET": ","},
		"entry 2 is too short":                 {"STRIPE_SECRET": "whsec_hush, -"},
		"not both":                             {"STRIPE_SECRET": "whsec_hush", "STRIPE_SECRET_FILE": "file"},
		"ONCEFLOW_STRIPE_SECRET_FILE names":    {"STRIPE_SECRET_FILE": "whsec_hush"},
		"UTF-16":                               {"STRIPE_SECRET_FILE": saveLikeNotepad(t, "h\x00u\x00s\x00h\x00")},
		"needs ONCEFLOW_STRIPE_SECRET":         {"STRIPE_ACCOUNTS": "*"},
		"MODE must be live or test":            {"STRIPE_SECRET": "whsec_hush", "STRIPE_MODE": "production"},
		"MATCH must be one KEY=VALUE":          {"STRIPE_SECRET": "whsec_hush", "STRIPE_MATCH": "site_url"},
		"must be out_trade_no or attach":       {"WECHATPAY_ORDER_FIELD": "description"},
		"must be automatic or manual":          {"ADYEN_HMAC_KEY": webhooktest.AdyenKey, "ADYEN_CAPTURE": "yes"},
		"needs ONCEFLOW_ADYEN_HMAC_KEY":        {"ADYEN_MERCHANT_ACCOUNT": "Shop"},
		"check ONCEFLOW_ADYEN_*":               {"ADYEN_HMAC_KEY": "AQE-hush-hush"},
		"WebhookIDs is empty":                  {"PAYPAL_WEBHOOK_ID": ","},
		"check ONCEFLOW_STANDARD_*":            {"STANDARD_SECRET": "whsec_hush!"},
		"needs ONCEFLOW_ALIPAY_APP_ID":         {"ALIPAY_PUBLIC_KEY": "hush"},
		"needs ONCEFLOW_WECHATPAY_CERTIFICATE": {"WECHATPAY_MCHID": "1", "WECHATPAY_APIV3_KEY": "hush-hush"},
		"an id for each key":                   {"WECHATPAY_PUBLIC_KEY": "hush", "WECHATPAY_PUBLIC_KEY_ID": "a,b"},
		"ONCEFLOW_WECHATPAY_PUBLIC_KEY_ID":     {"WECHATPAY_PUBLIC_KEY": "hush"},
	} {
		if _, err := open(set); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hush") {
			t.Errorf("got %v, want %q and no secret", err, want)
		}
	}
	if _, err := parseProxies("10.0.0.0/8,proxy.example"); !strings.Contains(fmt.Sprint(err), "proxy.example") {
		t.Errorf("a host name among the proxies: %v", err)
	}
}
