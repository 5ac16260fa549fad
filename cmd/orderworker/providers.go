package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/payment"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/webhook"
)

// providers lists the routes under /webhooks/. Their settings have no flags, since
// every local user can read a command line.
var providers = []struct {
	name string
	open func(*settings) (webhook.Provider, error)
}{
	{"stripe", func(s *settings) (webhook.Provider, error) {
		s.reading.StripeMode = s.oneOf("MODE", "live", "test")
		s.reading.StripeMatchKey, s.reading.StripeMatchValue = s.pair("MATCH")
		return webhook.Stripe(webhook.StripeConfig{Secrets: s.secrets("SECRET"), Accounts: splitList(s.get("ACCOUNTS"))})
	}},
	{"adyen", func(s *settings) (webhook.Provider, error) {
		s.reading.AdyenManualCapture = s.oneOf("CAPTURE", "automatic", "manual") == "manual"
		s.reading.AdyenAccounts = splitList(s.get("MERCHANT_ACCOUNT"))
		return webhook.Adyen(webhook.AdyenConfig{HMACKeys: s.secrets("HMAC_KEY")})
	}},
	{"paypal", func(s *settings) (webhook.Provider, error) {
		return webhook.PayPal(webhook.PayPalConfig{WebhookIDs: splitList(s.need("WEBHOOK_ID"))})
	}},
	{"wechatpay", func(s *settings) (webhook.Provider, error) {
		s.reading.WeChatPayAttach = s.oneOf("ORDER_FIELD", "out_trade_no", "attach") == "attach"
		cfg := webhook.WeChatPayConfig{
			MerchantID: s.need("MCHID"), SubMerchantIDs: splitList(s.get("SUB_MCHID")),
			AppIDs: splitList(s.get("APPID")), APIv3Keys: s.secrets("APIV3_KEY"),
		}
		if certificates := s.get("CERTIFICATE"); certificates != "" {
			cfg.Certificates = []string{certificates}
		}
		if s.get("PUBLIC_KEY") != "" || s.get("PUBLIC_KEY_ID") != "" {
			cfg.PublicKeys = s.keysByID("PUBLIC_KEY", "PUBLIC_KEY_ID")
		} else if cfg.Certificates == nil {
			s.missing = append(s.missing, s.prefix+"CERTIFICATE or "+s.prefix+"PUBLIC_KEY")
		}
		return webhook.WeChatPay(cfg)
	}},
	{"alipay", func(s *settings) (webhook.Provider, error) {
		return webhook.Alipay(webhook.AlipayConfig{
			AppIDs: splitList(s.need("APP_ID")), SellerID: s.get("SELLER_ID"), PublicKeys: []string{s.need("PUBLIC_KEY")},
		})
	}},
	{standardProvider, func(s *settings) (webhook.Provider, error) {
		return webhook.Standard(webhook.StandardConfig{Secrets: s.secrets("SECRET")})
	}},
}

// standardProvider sends order events, and not payment callbacks.
const standardProvider = "standard"

// callbacks is the providers that have a route, and how what they send is read.
type callbacks struct {
	providers []webhook.Provider
	reading   payment.Settings
}

// openProviders returns the providers that the environment mentions. One that is
// mentioned must be complete: a secret that is set but empty is an error.
func openProviders(lookup func(string) (string, bool)) (open callbacks, err error) {
	for _, p := range providers {
		s := &settings{prefix: command.EnvName(p.name) + "_", lookup: lookup, reading: &open.reading}
		switch provider, err := p.open(s); {
		case s.err != nil:
			return callbacks{}, s.err
		case !s.mentioned:
		case len(s.missing) > 0:
			return callbacks{}, fmt.Errorf("/webhooks/%s also needs %s, each as a value or as a file with _FILE after the name",
				p.name, strings.Join(s.missing, ", and "))
		case err != nil:
			return callbacks{}, fmt.Errorf("check %s*: %w", s.prefix, err)
		default:
			open.providers = append(open.providers, provider)
		}
	}
	return open, nil
}

// settings reads one provider's variables, each from NAME or the file of NAME_FILE.
type settings struct {
	prefix  string
	lookup  func(string) (string, bool)
	reading *payment.Settings // filled in by the provider

	mentioned bool
	missing   []string
	err       error // the first
}

func (s *settings) need(name string) string {
	value := s.get(name)
	if value == "" {
		s.missing = append(s.missing, s.prefix+name)
	}
	return value
}

// secrets reads a list. A stray word in it must not become a secret that opens the route.
func (s *settings) secrets(name string) []string {
	const shortest = 8
	list := splitList(s.need(name))
	if i := slices.IndexFunc(list, func(secret string) bool { return len(secret) < shortest }); i >= 0 {
		s.err = cmp.Or(s.err, fmt.Errorf("%s%s: entry %d is too short to be a secret; a comment begins with #", s.prefix, name, i+1))
	}
	return list
}

// oneOf reads an optional choice.
func (s *settings) oneOf(name string, choices ...string) string {
	value := strings.ToLower(s.get(name))
	if value != "" && !slices.Contains(choices, value) {
		s.err = cmp.Or(s.err, fmt.Errorf("%s%s must be %s", s.prefix, name, strings.Join(choices, " or ")))
	}
	return value
}

// pair reads an optional KEY=VALUE.
func (s *settings) pair(name string) (key, value string) {
	text := s.get(name)
	key, value, _ = strings.Cut(text, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if text != "" && (key == "" || value == "" || strings.Contains(text, "\n")) {
		s.err = cmp.Or(s.err, fmt.Errorf("%s%s must be one KEY=VALUE, such as site_url=https://shop.example", s.prefix, name))
	}
	return key, value
}

var pemBlock = regexp.MustCompile(`(?s)-----BEGIN .*?-----END [A-Z ]+-----`)

// keysByID pairs a list of PEM keys with a list of their ids.
func (s *settings) keysByID(keysName, idsName string) map[string]string {
	ids, text := splitList(s.need(idsName)), s.need(keysName)
	keys := pemBlock.FindAllString(text, -1)
	if keys == nil {
		keys = []string{text} // base64 alone, or something that the provider will refuse
	}
	if len(ids) > 0 && text != "" && len(ids) != len(keys) {
		s.err = cmp.Or(s.err, fmt.Errorf("%s%s has %d ids, and %s%s %d keys; give an id for each key, in the same order",
			s.prefix, idsName, len(ids), s.prefix, keysName, len(keys)))
	}
	byID := map[string]string{}
	for i := range min(len(ids), len(keys)) {
		byID[ids[i]] = keys[i]
	}
	return byID
}

func (s *settings) get(name string) string {
	value, err := s.read(s.prefix + name)
	s.err = cmp.Or(s.err, err)
	return value
}

func (s *settings) read(name string) (string, error) {
	value, direct := s.lookup(name)
	path, inFile := s.lookup(name + "_FILE")
	s.mentioned = s.mentioned || direct || inFile
	switch {
	case direct && inFile:
		return "", fmt.Errorf("set %s or %s_FILE, not both", name, name)
	case inFile:
		name += "_FILE"
		content, err := command.ReadSecret(path)
		if err != nil {
			if failure, ok := errors.AsType[*os.PathError](err); ok {
				err = failure.Err // the path may be a secret in the wrong variable
			}
			return "", fmt.Errorf("read the file that %s names: %w", name, err)
		}
		value = string(content)
	case !direct:
		return "", nil
	}
	value, err := command.SecretText(name, value)
	if err == nil && value == "" {
		err = fmt.Errorf("%s is set but holds nothing; give it a value, or unset it", name)
	}
	return value, err
}

// splitList splits at commas and white space.
func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
