package webhook_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/testing/webhooktest"
	"github.com/onceflow/onceflow/webhook"
)

const adyenItem = `{"pspReference":"P2","originalReference":"P1","merchantAccountCode":"Shop","merchantReference":"A:7",` +
	`"amount":{"value":9007199254740993,"currency":"EUR"},"eventCode":"REFUND","success":"true"}`

func adyen() webhook.Provider {
	return must(webhook.Adyen(webhook.AdyenConfig{HMACKeys: []string{"00ff", webhooktest.AdyenKey + "\r\n"}}))
}

func TestAdyenStoresOnlyWhatIsSigned(t *testing.T) {
	now := time.Now()
	good := webhooktest.Adyen(webhooktest.AdyenKey, strings.Replace(adyenItem, "{", `{"reason":"unsigned","eventDate":"today",`, 1))
	if got := check(t, adyen(), good, now, ""); string(got.Data) != adyenItem || got.ID != "REFUND:P2:P1:true" {
		t.Errorf("stored %s as %q", got.Data, got.ID)
	}
	for _, value := range []string{"P2", "P1", "Shop", "A:7", "9007199254740993", "EUR", `"REFUND`, `"success":"true`} {
		check(t, adyen(), request{Body: strings.Replace(good.Body, value, value+"0", 1)}, now, "does not match")
	}
	// The same signed text, cut at other colons.
	shifted := strings.NewReplacer(`"Shop"`, `"Shop:A"`, `"A:7"`, `"7"`).Replace(good.Body)
	check(t, adyen(), request{Body: shifted}, now, "colon")

	check(t, adyen(), webhooktest.Adyen(webhooktest.AdyenKey, `{"eventCode":"REPORT_AVAILABLE"}`), now, "")
	check(t, adyen(), webhooktest.Adyen("abcd", adyenItem), now, "does not match")
	check(t, adyen(), request{Body: `{"notificationItems":[{"NotificationRequestItem":` + adyenItem + `}]}`}, now, "hmacSignature")
	check(t, adyen(), request{Body: `{"notificationItems":[]}`}, now, "lacks notificationItems")
	check(t, adyen(), request{Body: `eventCode=REFUND`}, now, "JSON")

	for _, keys := range [][]string{nil, {""}, {"AQE-hush"}} {
		_, err := webhook.Adyen(webhook.AdyenConfig{HMACKeys: keys})
		if got := fmt.Sprint(err); !strings.Contains(got, "HMACKeys") || strings.Contains(got, "hush") {
			t.Errorf("keys %q: %s", keys, got)
		}
	}
}

func TestABatchIsAnsweredOnceAllOfItIsStored(t *testing.T) {
	d := newDoor(t)
	url := d.serve(adyen(), webhook.Config{})
	batch := webhooktest.Adyen(webhooktest.AdyenKey, adyenItem, strings.Replace(adyenItem, "P2", "P3", 1), strings.Replace(adyenItem, "P2", "P4", 1))

	if reply := d.post(url, request{Body: strings.Replace(batch.Body, `"P4"`, `"P5"`, 1)}, http.StatusBadRequest); !strings.Contains(reply, `item 3, pspReference "P5"`) {
		t.Errorf("the refusal is %q", reply)
	}
	d.wantStored(0)

	room := func(messages int64) {
		must(d.js.UpdateStream(t.Context(), jetstream.StreamConfig{Name: "HOOKS", Subjects: []string{"hooks"}, MaxMsgs: messages, Discard: jetstream.DiscardNew}))
	}
	room(2)
	d.post(url, batch, http.StatusServiceUnavailable)
	d.wantStored(2)
	room(10)
	if reply := d.post(url, batch, http.StatusOK); reply != "[accepted]" {
		t.Errorf("the reply is %q", reply)
	}
	d.wantStored(3)
}
