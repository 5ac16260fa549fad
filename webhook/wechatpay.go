package webhook

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// WeChatPayConfig configures [WeChatPay]. It needs a certificate or a public key,
// and both while an account moves from one to the other.
type WeChatPayConfig struct {
	// MerchantID is your mchid or, as a service provider, your sp_mchid.
	MerchantID string
	// SubMerchantIDs are the sub-merchants (sub_mchid) whose callbacks are accepted. The
	// default is all the service provider's, whose order numbers can collide.
	SubMerchantIDs []string
	// AppIDs are the apps whose callbacks are accepted. The default is all the merchant's.
	AppIDs []string
	// APIv3Keys decrypt callbacks. Any one may match.
	APIv3Keys []string
	// Certificates are WeChat Pay's platform certificates in PEM, one or more in each.
	Certificates []string
	// PublicKeys are WeChat Pay's public keys in PEM, by their ids (PUB_KEY_ID_...).
	PublicKeys map[string]string
	// Tolerance is how far a request's timestamp may be from now, either way. The
	// default is 5 minutes.
	Tolerance time.Duration
}

// WeChatPay returns the provider "wechatpay", for API v3. Its delivery id is the
// notification's id. Its data is the notification, with the decrypted JSON as the
// value of "resource".
func WeChatPay(cfg WeChatPayConfig) (Provider, error) {
	w := wechatPay{
		merchant: trim(cfg.MerchantID), subMerchants: slices.Clone(cfg.SubMerchantIDs), apps: slices.Clone(cfg.AppIDs),
		keys: map[string]publicKey{}, tolerance: cmp.Or(cfg.Tolerance, defaultTolerance),
	}
	if err := w.configure(cfg); err != nil {
		return Provider{}, fmt.Errorf("webhook: %w", err)
	}
	return Provider{Name: "wechatpay", Verify: w.verify}, nil
}

type wechatPay struct {
	merchant     string
	subMerchants []string
	apps         []string
	ciphers      []cipher.AEAD
	keys         map[string]publicKey // by serialKey
	tolerance    time.Duration
}

func (w *wechatPay) configure(cfg WeChatPayConfig) error {
	switch {
	case w.merchant == "":
		return errors.New("WeChatPayConfig.MerchantID is empty")
	case len(cfg.APIv3Keys) == 0:
		return errors.New("WeChatPayConfig.APIv3Keys is empty")
	case len(cfg.Certificates)+len(cfg.PublicKeys) == 0:
		return errors.New("WeChatPayConfig.Certificates and PublicKeys are both empty")
	case cfg.Tolerance < 0:
		return fmt.Errorf("WeChatPayConfig.Tolerance is %v: it must not be negative", cfg.Tolerance)
	}
	for i, key := range cfg.APIv3Keys {
		block, err := aes.NewCipher([]byte(trim(key)))
		if err != nil {
			return fmt.Errorf("WeChatPayConfig.APIv3Keys[%d] has %d bytes; an APIv3 key has 32", i, len(trim(key)))
		}
		gcm, err := cipher.NewGCM(block)
		if err != nil {
			return fmt.Errorf("WeChatPayConfig.APIv3Keys[%d]: %w", i, err)
		}
		w.ciphers = append(w.ciphers, gcm)
	}
	for i, text := range cfg.Certificates {
		keys, err := parseKeys(text)
		if err != nil {
			return fmt.Errorf("WeChatPayConfig.Certificates[%d]: %w", i, err)
		}
		for _, key := range keys {
			if key.cert == nil {
				return fmt.Errorf("WeChatPayConfig.Certificates[%d] is a public key, which must be given with its id", i)
			}
			w.keys[serialKey(key.cert.SerialNumber.Text(16))] = key
		}
	}
	for id, text := range cfg.PublicKeys {
		switch keys, err := parseKeys(text); {
		case err != nil:
			return fmt.Errorf("WeChatPayConfig.PublicKeys[%.64q]: %w", id, err)
		case len(keys) != 1 || serialKey(id) == "":
			return fmt.Errorf("WeChatPayConfig.PublicKeys[%.64q]: give each key an id of its own", id)
		default:
			w.keys[serialKey(id)] = keys[0]
		}
	}
	return nil
}

// serialKey gives one spelling to a key's id or a certificate's serial number in hex.
func serialKey(serial string) string { return strings.TrimLeft(strings.ToUpper(trim(serial)), "0") }

func (w *wechatPay) verify(_ context.Context, r Request) (Callback, error) {
	if err := w.checkSignature(r); err != nil {
		return Callback{}, err
	}
	var (
		fields       map[string]json.RawMessage
		notification struct {
			ID       string         `json:"id"`
			Resource sealedResource `json:"resource"`
		}
	)
	if err := cmp.Or(json.Unmarshal(r.Body, &fields), json.Unmarshal(r.Body, &notification)); err != nil {
		return Callback{}, fmt.Errorf("the body is not a WeChat Pay notification: %w", err)
	}
	resource, err := w.decrypt(notification.Resource)
	if err != nil {
		return Callback{}, err
	}
	if err := w.checkAddressee(resource); err != nil {
		return Callback{}, err
	}
	fields["resource"] = resource
	data, err := json.Marshal(fields)
	return Callback{ID: notification.ID, Data: data}, err
}

func (w *wechatPay) checkSignature(r Request) error {
	serial, signature := r.Header.Get("Wechatpay-Serial"), r.Header.Get("Wechatpay-Signature")
	timestamp, nonce := r.Header.Get("Wechatpay-Timestamp"), r.Header.Get("Wechatpay-Nonce")
	switch key, known := w.keys[serialKey(serial)]; {
	case serial == "" || signature == "" || timestamp == "" || nonce == "":
		return errors.New("the headers lack Wechatpay-Serial, -Signature, -Timestamp or -Nonce")
	case strings.HasPrefix(signature, "WECHATPAY/SIGNTEST/"):
		return errors.New("the signature is one of WeChat Pay's probes, which are meant to be refused")
	case !known:
		return fmt.Errorf("no certificate or public key is configured for serial %.64q", serial)
	case !matchRSA(key.PublicKey, signature, timestamp+"\n"+nonce+"\n"+string(r.Body)+"\n"):
		return errSignature
	case key.cert != nil && r.Now.After(key.cert.NotAfter):
		return fmt.Errorf("certificate %.64q has expired; configure its successor", serial)
	}
	return checkAge(timestamp, r.Now, w.tolerance)
}

type sealedResource struct {
	Algorithm      string `json:"algorithm"`
	Ciphertext     []byte `json:"ciphertext"`
	Nonce          string `json:"nonce"`
	AssociatedData string `json:"associated_data"`
}

func (w *wechatPay) decrypt(r sealedResource) ([]byte, error) {
	if r.Algorithm != "AEAD_AES_256_GCM" || len(r.Nonce) != w.ciphers[0].NonceSize() {
		return nil, errors.New("the resource is not AEAD_AES_256_GCM with a nonce of 12 bytes")
	}
	for _, gcm := range w.ciphers {
		if plain, err := gcm.Open(nil, []byte(r.Nonce), r.Ciphertext, []byte(r.AssociatedData)); err == nil {
			return plain, nil
		}
	}
	return nil, errors.New("the signature is good, but no APIv3 key decrypts the resource")
}

// checkAddressee checks the ids that a resource has. A refund names no app.
func (w *wechatPay) checkAddressee(resource []byte) error {
	var to struct {
		Merchant         string `json:"mchid"`
		ProviderMerchant string `json:"sp_mchid"`
		CombinedMerchant string `json:"combine_mchid"`
		SubMerchant      string `json:"sub_mchid"`
		App              string `json:"appid"`
		ProviderApp      string `json:"sp_appid"`
		CombinedApp      string `json:"combine_appid"`
	}
	if err := json.Unmarshal(resource, &to); err != nil {
		return fmt.Errorf("the decrypted resource is unreadable: %w", err)
	}
	if merchant := cmp.Or(to.ProviderMerchant, to.CombinedMerchant, to.Merchant, w.merchant); merchant != w.merchant {
		return fmt.Errorf("the callback is for another merchant, %.64q", merchant)
	}
	if excludes(w.subMerchants, to.SubMerchant) {
		return fmt.Errorf("the callback is for another sub-merchant, %.64q", to.SubMerchant)
	}
	if app := cmp.Or(to.ProviderApp, to.CombinedApp, to.App); excludes(w.apps, app) {
		return fmt.Errorf("the callback is for another app, %.64q", app)
	}
	return nil
}

// excludes reports whether a callback names an id that is not in an optional list.
func excludes(accepted []string, id string) bool {
	return id != "" && len(accepted) > 0 && !slices.Contains(accepted, id)
}
