package order

import (
	"slices"
	"strings"
)

// Decimals is the number of decimals of a currency's minor unit in ISO 4217. Locale data
// would not do: it gives the digits in everyday use, which for IDR or IQD are fewer.
func Decimals(currency string) int {
	among := func(codes string) bool { return slices.Contains(strings.Fields(codes), currency) }
	switch {
	case among("BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF"):
		return 0
	case among("BHD IQD JOD KWD LYD OMR TND"):
		return 3
	}
	return 2
}
