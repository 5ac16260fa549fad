package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/simplifiedchinese"
)

// AlipayConfig configures [Alipay].
type AlipayConfig struct {
	// AppIDs are your apps. One is required: a signature shows that Alipay sent a
	// notification, but not to whom.
	AppIDs []string
	// SellerID, if set, must be the seller_id of every notification that has one.
	SellerID string
	// PublicKeys are Alipay's public keys, not your app's: in base64 as its console
	// shows them, or PEM keys or certificates. Any one may match.
	PublicKeys []string
}

// Alipay returns the provider "alipay", for notifications signed with RSA2. Its
// delivery id is notify_id. Its data is a JSON object of the signed fields, in UTF-8
// even if the form was in GBK.
//
// Alipay's scheme has no age limit, so a consumer must recognise a replay at any
// time, as a state machine does.
func Alipay(cfg AlipayConfig) (Provider, error) {
	switch {
	case len(cfg.AppIDs) == 0 || slices.Contains(cfg.AppIDs, ""):
		return Provider{}, errors.New("webhook: AlipayConfig.AppIDs is empty, or has an empty id")
	case len(cfg.PublicKeys) == 0:
		return Provider{}, errors.New("webhook: AlipayConfig.PublicKeys is empty")
	}
	a := alipay{apps: slices.Clone(cfg.AppIDs), seller: cfg.SellerID}
	for i, text := range cfg.PublicKeys {
		keys, err := parseKeys(text)
		if err != nil {
			return Provider{}, fmt.Errorf("webhook: AlipayConfig.PublicKeys[%d]: %w", i, err)
		}
		// Alipay's certificate file ends with its issuer's, which signs no notifications.
		if len(keys) > 1 {
			keys = slices.DeleteFunc(keys, func(k publicKey) bool { return k.cert != nil && k.cert.IsCA })
		}
		if len(keys) == 0 {
			return Provider{}, fmt.Errorf("webhook: AlipayConfig.PublicKeys[%d] holds root certificates; give Alipay's public key certificate", i)
		}
		a.keys = append(a.keys, keys...)
	}
	return Provider{Name: "alipay", Verify: a.verify, Reply: "success"}, nil
}

type alipay struct {
	apps   []string
	seller string
	keys   []publicKey
}

func (a alipay) verify(_ context.Context, r Request) (Callback, error) {
	fields, err := parseForm(r.Body)
	if err != nil {
		return Callback{}, err
	}
	signature, scheme := fields["sign"], fields["sign_type"]
	if signature == "" || scheme != "RSA2" {
		return Callback{}, errors.New("the form lacks sign, or its sign_type is not RSA2")
	}
	delete(fields, "sign")

	// Some of Alipay's libraries sign empty fields and some leave them out.
	if !a.signed(fields, signature) {
		all := len(fields)
		maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
		if len(fields) == all || !a.signed(fields, signature) {
			return Callback{}, errSignature
		}
	}
	delete(fields, "sign_type")
	if app := fields["app_id"]; !slices.Contains(a.apps, app) {
		return Callback{}, fmt.Errorf("the callback is for another app, %.64q", app)
	}
	if seller := fields["seller_id"]; a.seller != "" && seller != "" && seller != a.seller {
		return Callback{}, fmt.Errorf("the callback is for another seller, %.64q", seller)
	}
	if err := toUTF8(fields); err != nil {
		return Callback{}, err
	}
	data, err := json.Marshal(fields)
	return Callback{ID: fields["notify_id"], Data: data}, err
}

// parseForm leaves each value in the form's own charset, in which it was signed.
func parseForm(body []byte) (map[string]string, error) {
	form, err := url.ParseQuery(string(body))
	if err != nil {
		return nil, errors.New("the body is not a URL-encoded form")
	}
	fields := make(map[string]string, len(form))
	for name, values := range form {
		// Either would let a signed text be read as other fields than were signed.
		if len(values) != 1 || strings.ContainsAny(name, "=&") {
			return nil, fmt.Errorf("the form's field %.64q is repeated or misnamed", name)
		}
		fields[name] = values[0]
	}
	return fields, nil
}

// signed tries the fields without sign_type and with it, as Alipay's libraries do in
// rsaCheckV1 and rsaCheckV2. Which one applies depends on the product.
func (a alipay) signed(fields map[string]string, signature string) bool {
	var without, with []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		pair := name + "=" + fields[name]
		with = append(with, pair)
		if name != "sign_type" {
			without = append(without, pair)
		}
	}
	return slices.ContainsFunc(a.keys, func(k publicKey) bool {
		return matchRSA(k.PublicKey, signature, strings.Join(without, "&")) || matchRSA(k.PublicKey, signature, strings.Join(with, "&"))
	})
}

// toUTF8 converts the values if the form says that they are GBK, or says nothing
// and they are not UTF-8.
func toUTF8(fields map[string]string) error {
	charset := strings.ToUpper(fields["charset"])
	invalid := slices.ContainsFunc(slices.Collect(maps.Values(fields)), func(s string) bool { return !utf8.ValidString(s) })
	if gbk := strings.HasPrefix(charset, "GB") || charset == "" && invalid; !gbk {
		return nil
	}
	decoder := simplifiedchinese.GB18030.NewDecoder() // which includes GBK and GB2312
	for name, value := range fields {
		var err error
		if fields[name], err = decoder.String(value); err != nil {
			return fmt.Errorf("the form's field %.64q is not GBK: %w", name, err)
		}
	}
	return nil
}
