package webhook

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// AdyenConfig configures [Adyen].
type AdyenConfig struct {
	// HMACKeys are the webhook's keys, in hex. Any one may match.
	HMACKeys []string
}

// Adyen returns the provider "adyen", for standard webhooks in JSON. Each item of a
// request is a callback, and one item that is refused refuses the request.
//
// An item's delivery id is made of its eventCode, pspReference, originalReference and
// success. Its data is the item with only the fields that are signed: those four,
// merchantAccountCode, merchantReference and amount.
//
// A company's webhook signs for all its merchant accounts. Tell them apart in the
// consumer: to refuse another account's item would hold up your own in the same batch.
//
// Adyen's scheme has no age limit and it retries for 30 days, so a consumer must
// recognise a repeat at any time, as a state machine does.
func Adyen(cfg AdyenConfig) (Provider, error) {
	if len(cfg.HMACKeys) == 0 {
		return Provider{}, errors.New("webhook: AdyenConfig.HMACKeys is empty")
	}
	var a adyen
	for i, text := range cfg.HMACKeys {
		key, err := hex.DecodeString(trim(text))
		if err != nil || len(key) == 0 {
			return Provider{}, fmt.Errorf("webhook: AdyenConfig.HMACKeys[%d] is not a key in hex; give the webhook's HMAC key, not an API key", i)
		}
		a.keys = append(a.keys, key)
	}
	return Provider{Name: "adyen", Verify: a.verify, Reply: "[accepted]"}, nil
}

type adyen struct{ keys [][]byte }

// adyenItem is all that a signature covers.
type adyenItem struct {
	PSPReference      string `json:"pspReference"`
	OriginalReference string `json:"originalReference,omitempty"`
	MerchantAccount   string `json:"merchantAccountCode"`
	MerchantReference string `json:"merchantReference,omitempty"`
	Amount            struct {
		Value    json.Number `json:"value,omitempty"`
		Currency string      `json:"currency,omitempty"`
	} `json:"amount"`
	EventCode string `json:"eventCode"`
	Success   string `json:"success"`
}

func (a adyen) verify(_ context.Context, r Request) (Callback, error) {
	var batch struct {
		Items []struct {
			Item struct {
				adyenItem
				AdditionalData struct {
					Signature string `json:"hmacSignature"`
				} `json:"additionalData"`
			} `json:"NotificationRequestItem"`
		} `json:"notificationItems"`
	}
	if err := json.Unmarshal(r.Body, &batch); err != nil {
		return Callback{}, fmt.Errorf("the body is not an Adyen webhook in JSON: %.200s", err.Error())
	}
	if len(batch.Items) == 0 {
		return Callback{}, errors.New("the body lacks notificationItems")
	}
	var callbacks []Callback
	for i, entry := range batch.Items {
		callback, err := a.verifyItem(entry.Item.adyenItem, entry.Item.AdditionalData.Signature)
		if err != nil {
			return Callback{}, fmt.Errorf("item %d, pspReference %.64q: %w", i+1, entry.Item.PSPReference, err)
		}
		callbacks = append(callbacks, callback)
	}
	first := callbacks[0]
	first.More = callbacks[1:]
	return first, nil
}

func (a adyen) verifyItem(item adyenItem, encodedSignature string) (Callback, error) {
	signature, err := base64.StdEncoding.DecodeString(encodedSignature)
	if err != nil || len(signature) == 0 {
		return Callback{}, errors.New("it lacks additionalData.hmacSignature in base64; give the webhook an HMAC key at Adyen")
	}
	values := []string{
		item.PSPReference, item.OriginalReference, item.MerchantAccount, item.MerchantReference,
		item.Amount.Value.String(), item.Amount.Currency, item.EventCode, item.Success,
	}
	signed := strings.Join(values, ":")
	// Colons are not escaped. With one in a second field, a signed text could be read as
	// other values than were signed.
	if strings.Count(signed, ":") != len(values)-1+strings.Count(item.MerchantReference, ":") {
		return Callback{}, errors.New("a signed field other than merchantReference has a colon")
	}
	if !matchHMAC(a.keys, [][]byte{signature}, signed, nil) {
		return Callback{}, errSignature
	}
	data, err := json.Marshal(item)
	return Callback{ID: strings.Join([]string{item.EventCode, item.PSPReference, item.OriginalReference, item.Success}, ":"), Data: data}, err
}
