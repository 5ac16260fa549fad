package webhooktest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// AdyenKey is the HMAC key that the tests' shop has configured.
const AdyenKey = "6F6E6C7920666F722074657374732C206E6576657220666F72206D6F6E657921"

// Adyen signs items, each a JSON object, and puts them in one request.
func Adyen(key string, items ...string) Request {
	var batch []map[string]any
	for _, text := range items {
		var item map[string]any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(&item); err != nil {
			panic(err)
		}
		amount, _ := item["amount"].(map[string]any)
		var values []string
		for _, value := range []any{
			item["pspReference"], item["originalReference"], item["merchantAccountCode"], item["merchantReference"],
			amount["value"], amount["currency"], item["eventCode"], item["success"],
		} {
			if value == nil {
				value = ""
			}
			values = append(values, fmt.Sprint(value))
		}
		mac := hmac.New(sha256.New, must(hex.DecodeString(key)))
		mac.Write([]byte(strings.Join(values, ":")))
		item["additionalData"] = map[string]string{"hmacSignature": base64.StdEncoding.EncodeToString(mac.Sum(nil)), "note": "unsigned"}
		batch = append(batch, map[string]any{"NotificationRequestItem": item})
	}
	body := must(json.Marshal(map[string]any{"live": "true", "notificationItems": batch}))
	return Request{Body: string(body), Header: http.Header{"Content-Type": {"application/json"}}}
}
