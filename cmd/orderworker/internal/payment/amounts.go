package payment

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

func isCurrency(code string) bool {
	return len(code) == 3 && strings.Trim(strings.ToUpper(code), "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}

// minorUnits reads a JSON integer digit for digit.
func minorUnits(field string, n json.Number) (int64, error) {
	if n == "" {
		return 0, fmt.Errorf("%s is missing", field)
	}
	amount, err := strconv.ParseUint(string(n), 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%s is %.32s, not whole minor units from 0 to 2^63-1", field, n)
	}
	return int64(amount), nil
}

// decimal reads text such as 19.99 digit for digit, and returns minor units.
func decimal(field, text, currency string) (int64, error) {
	decimals := order.Decimals(strings.ToUpper(currency))
	whole, fraction, _ := strings.Cut(text, ".")
	if fraction = strings.TrimRight(fraction, "0"); whole != "" && len(fraction) <= decimals {
		if amount, err := strconv.ParseUint(whole+(fraction + "000")[:decimals], 10, 63); err == nil {
			return int64(amount), nil
		}
	}
	return 0, fmt.Errorf("%s is %.32q, not an amount of %.16s with at most %d decimals", field, text, currency, decimals)
}

// units has the decimals of the currencies in which a provider departs from ISO 4217.
// It always does so by two.
type units map[string]int

// toISO converts amounts from the provider's unit.
func (u units) toISO(currency string, amounts ...*int64) error {
	currency = strings.ToUpper(currency)
	decimals, departs := u[currency]
	if !departs {
		return nil
	}
	for _, amount := range amounts {
		switch finer := decimals > order.Decimals(currency); {
		case finer && *amount%100 != 0:
			return fmt.Errorf("an amount of %d is not a whole number of %s, which the provider counts in hundredths", *amount, currency)
		case finer:
			*amount /= 100
		case *amount > math.MaxInt64/100:
			return fmt.Errorf("an amount of %d %s is above 2^63-1 minor units", *amount, currency)
		default:
			*amount *= 100
		}
	}
	return nil
}

// price is what an order cost, where its payer was charged in another currency.
type price struct {
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Charged  int64  `json:"charged"` // for Amount, in the payer's currency; above zero
}

// of converts a part of what was charged, rounding down. With no price it changes nothing.
func (p *price) of(charged int64) int64 {
	if p == nil {
		return charged
	}
	part := new(big.Int).Mul(big.NewInt(min(charged, p.Charged)), big.NewInt(p.Amount))
	return part.Div(part, big.NewInt(p.Charged)).Int64()
}
