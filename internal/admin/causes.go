package admin

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Cause is the dead letters whose errors differ only in ids and numbers.
type Cause struct {
	ID      string    `json:"cause"`
	Pattern string    `json:"pattern"`
	Count   int       `json:"count"`
	Keys    int       `json:"keys"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	Builds  []string  `json:"builds"`
	Example string    `json:"example"` // one letter's error
}

// Causes groups dead letters by error, the largest group first.
func Causes(letters []Letter) []Cause {
	causes, index, keys := []Cause{}, map[string]int{}, map[[2]string]bool{}
	for i := range letters {
		l := &letters[i]
		if _, ok := index[l.Cause]; !ok {
			index[l.Cause] = len(causes)
			causes = append(causes, Cause{ID: l.Cause, Pattern: Pattern(l.Error), First: l.Time, Last: l.Time, Example: l.Error})
		}
		c := &causes[index[l.Cause]]
		c.Count++
		if key := [2]string{l.Cause, l.Key}; l.Key != "" && !keys[key] {
			keys[key] = true
			c.Keys++
		}
		if l.Time.Before(c.First) {
			c.First = l.Time
		}
		if l.Time.After(c.Last) {
			c.Last = l.Time
		}
		if !slices.Contains(c.Builds, l.Build) {
			c.Builds = append(c.Builds, l.Build)
		}
	}
	slices.SortStableFunc(causes, func(a, b Cause) int { return cmp.Compare(b.Count, a.Count) })
	return causes
}

// Pattern is the first line of an error, with # for each word that holds a digit
// or is a run of hex digits. A panic's stack, which follows that line, is left out.
func Pattern(message string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(message), "\n")
	var b strings.Builder
	for line != "" {
		end := wordEnd(line)
		switch word := line[:end]; {
		case end == 0:
			end = 1
			b.WriteByte(line[0])
		case strings.ContainsFunc(word, unicode.IsDigit), len(word) >= 8 && strings.Trim(word, "abcdefABCDEF-") == "":
			b.WriteByte('#')
		default:
			b.WriteString(word)
		}
		line = line[end:]
	}
	return strings.ReplaceAll(b.String(), " -#", " #")
}

// wordEnd returns the length of the word that text begins with. Punctuation inside
// a word belongs to it, as in a UUID, an address or a time.
func wordEnd(text string) (end int) {
	for i, r := range text {
		switch {
		case unicode.IsLetter(r) || unicode.IsDigit(r):
			end = i + len(string(r))
		case end == 0 || !strings.ContainsRune("-_.:+@", r):
			return end
		}
	}
	return end
}

func causeID(pattern string) string {
	sum := sha256.Sum256([]byte(pattern))
	return hex.EncodeToString(sum[:4])
}
