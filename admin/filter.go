package admin

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/onceflow/onceflow/idgen"
)

// Filter chooses the dead letters that meet all its conditions. The zero Filter
// chooses every one.
type Filter struct {
	IDs          []idgen.ID
	Since, Until time.Time // of the letter; Until is excluded
	Key          string    // or the message's id, for a letter without a key
	Mentions     string    // a whole word or value in the message's id, subject, header or data
	Error        string    // part of the error, in any case
	Cause        string    // a Cause's ID
	Build        string    // part of the build

	// SkipReusedIDs leaves out the letters whose message has the id of one that was
	// handled. Such a message may be a producer's retry in other bytes, and a redrive
	// would then double its effect, so an operator has to ask for it.
	SkipReusedIDs bool
	// Limit, unless it is zero, chooses only that many of the rest, in stream order.
	Limit int
	// AsOf, unless it is zero, is the AsOf of an earlier Selection, and leaves out the letters that
	// have arrived since. Until cannot do that, since a letter arrives some time after it has died.
	AsOf uint64
}

// IsZero reports whether the filter has no condition, other than SkipReusedIDs, Limit and AsOf.
func (f Filter) IsZero() bool {
	return len(f.IDs) == 0 && f.Since.IsZero() && f.Until.IsZero() && f.Key+f.Mentions+f.Error+f.Cause+f.Build == ""
}

func (f Filter) match(l *Letter) bool {
	return (len(f.IDs) == 0 || slices.Contains(f.IDs, l.ID)) && (f.AsOf == 0 || l.seq <= f.AsOf) &&
		!l.Time.Before(f.Since) && (f.Until.IsZero() || l.Time.Before(f.Until)) &&
		(f.Key == "" || cmp.Or(l.Key, l.MessageID) == asInJSON(f.Key)) && (f.Mentions == "" || l.mentions(f.Mentions)) &&
		(f.Cause == "" || l.Cause == f.Cause) &&
		(f.Error == "" || strings.Contains(strings.ToLower(l.Error), strings.ToLower(f.Error))) &&
		strings.Contains(l.Build, f.Build)
}

func (l *Letter) mentions(text string) bool {
	in := func(field string) bool { return mentions([]byte(field), text) }
	for _, values := range l.header {
		if slices.ContainsFunc(values, in) {
			return true
		}
	}
	return in(l.MessageID) || in(l.Subject) || mentions(l.data, text)
}

func (f Filter) skips(l *Letter) bool { return f.SkipReusedIDs && l.ReusedID }

// asInJSON replaces each byte that is not UTF-8, as a letter's head has it.
func asInJSON(text string) string { return string([]rune(text)) }

// mentions reports whether data holds the key, other than as part of a longer word.
func mentions(data []byte, key string) bool {
	inWord := func(i int) bool {
		return i >= 0 && i < len(data) && strings.IndexByte(wordBytes, data[i]) >= 0
	}
	for from := 0; ; {
		i := bytes.Index(data[from:], []byte(key))
		if i < 0 {
			return false
		}
		if i += from; !inWord(i-1) && !inWord(i+len(key)) {
			return true
		}
		from = i + 1
	}
}

const wordBytes = "-_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
