package webhook

import (
	"crypto"
	"crypto/hmac"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/onceflow/onceflow/internal/text"
)

// defaultTolerance is the age limit that the providers' own libraries apply.
const defaultTolerance = 5 * time.Minute

var errSignature = errors.New("the signature does not match: the secret or key is wrong, or the body was changed on its way")

// checkAge refuses a signed Unix time that is further than tolerance from now.
func checkAge(timestamp string, now time.Time, tolerance time.Duration) error {
	signed, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil {
		return errors.New("the timestamp is not a number of seconds")
	}
	return checkUnixAge(signed, now, tolerance)
}

func checkUnixAge(signed int64, now time.Time, tolerance time.Duration) error {
	switch {
	case signed < now.Add(-tolerance).Unix():
		return fmt.Errorf("the timestamp is more than %v old: this is a replay, or a clock is wrong", tolerance)
	case signed > now.Add(tolerance).Unix():
		return fmt.Errorf("the timestamp is more than %v ahead: a clock is wrong", tolerance)
	}
	return nil
}

// matchHMAC reports whether any signature is the HMAC-SHA256 of prefix and body
// under any key. Each comparison takes constant time.
func matchHMAC(keys, signatures [][]byte, prefix string, body []byte) bool {
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(prefix))
		mac.Write(body)
		want := mac.Sum(nil)
		for _, signature := range signatures {
			if hmac.Equal(signature, want) {
				return true
			}
		}
	}
	return false
}

// matchRSA reports whether signature, in base64, is key's RSA-SHA256 of message.
func matchRSA(key *rsa.PublicKey, signature, message string) bool {
	raw, err := base64.StdEncoding.DecodeString(signature)
	digest := sha256.Sum256([]byte(message))
	return err == nil && rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], raw) == nil
}

// trim removes what an editor or a shell leaves around a secret.
func trim(s string) string { return strings.TrimSpace(text.TrimBOM(s)) }

// publicKey is a provider's key, and the certificate that it came in, if any.
type publicKey struct {
	*rsa.PublicKey
	cert *x509.Certificate
}

// parseKeys reads PEM public keys and certificates, or keys in bare base64, one to
// a line or one over many. Its errors never quote the text, which may be a private key.
func parseKeys(list string) ([]publicKey, error) {
	var blocks []*pem.Block
	list = strings.TrimSpace(text.Unjoin(list))
	for block, rest := pem.Decode([]byte(list)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) != strings.Count(list, "-----BEGIN") {
		return nil, errors.New("a PEM block is damaged; check its line breaks")
	}
	if len(blocks) == 0 {
		blocks = bareKeys(strings.Fields(list))
	}
	if len(blocks) == 0 {
		return nil, errors.New("it is not a PEM public key, a PEM certificate or a public key in base64")
	}
	keys := make([]publicKey, len(blocks))
	for i, block := range blocks {
		var err error
		if keys[i], err = parseKey(block); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// bareKeys returns nothing unless every line belongs to a key.
func bareKeys(lines []string) (blocks []*pem.Block) {
	var pending string
	for _, line := range lines {
		pending += line
		if der, err := base64.StdEncoding.DecodeString(pending); err == nil {
			if _, err := x509.ParsePKIXPublicKey(der); err == nil {
				blocks, pending = append(blocks, &pem.Block{Type: "PUBLIC KEY", Bytes: der}), ""
			}
		}
	}
	if pending != "" {
		return nil
	}
	return blocks
}

func parseKey(block *pem.Block) (key publicKey, err error) {
	var parsed crypto.PublicKey
	switch block.Type {
	case "PUBLIC KEY":
		parsed, err = x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		parsed, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		if key.cert, err = x509.ParseCertificate(block.Bytes); err == nil {
			parsed = key.cert.PublicKey
		}
	default:
		return key, fmt.Errorf("it holds a %.40q; give the provider's public key or certificate", block.Type)
	}
	if err != nil {
		return key, err
	}
	if key.PublicKey, _ = parsed.(*rsa.PublicKey); key.PublicKey == nil || key.N.BitLen() < 2048 {
		return key, errors.New("it is not an RSA key of at least 2048 bits")
	}
	return key, nil
}
