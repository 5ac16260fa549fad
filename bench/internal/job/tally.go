package job

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
)

// ID returns the id of event number n, at least length bytes long.
func ID(n, length int) string {
	id := fmt.Sprintf("evt-%08d", n)
	return strings.Repeat("x", max(0, length-len(id))) + id
}

// Number undoes ID. It returns -1 for any other text.
func Number(id string) int {
	_, digits, _ := strings.Cut(id, "evt-")
	n, err := strconv.Atoi(digits)
	if err != nil {
		return -1
	}
	return n
}

// Tally counts how often the handler ran for each event. It is the effect of work
// that publishes nothing.
type Tally []atomic.Uint32

// Add counts one run of the handler.
func (t Tally) Add(e Event) { t[Number(e.ID)].Add(1) }

// save writes a byte for each event.
func (t Tally) save(file string) error {
	counts := make([]byte, len(t))
	for i := range t {
		counts[i] = byte(min(t[i].Load(), math.MaxUint8))
	}
	return os.WriteFile(file, counts, 0o600)
}
