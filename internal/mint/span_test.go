package mint

import (
	"sync"
	"testing"
	"time"
)

// Each new span has a lower node than the last, and comes while calls are under way.
func TestIDsRiseAcrossChangesOfNode(t *testing.T) {
	m, err := New(Settings{TimeBits: 41, NodeBits: 10, SequenceBits: 12, Policy: Weak, Now: time.Now})
	if err != nil {
		t.Fatal(err)
	}
	m.Attach(func() error { return nil })
	span := Span{Node: 1023, From: 1, Until: 1 << 40}
	m.Grant(span)

	rise := func(last int64) int64 {
		id, err := m.Next()
		if err == nil && id <= last {
			t.Errorf("%d came after %d", id, last)
		}
		return max(id, last)
	}
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			for last := int64(0); !m.closed.Load(); {
				last = rise(last)
			}
		})
	}
	for last := int64(0); span.Node > 0 && !t.Failed(); {
		span.Node--
		m.Grant(span)
		last = rise(last)
	}
	if err := m.Close(); err != nil {
		t.Error(err)
	}
	callers.Wait()
}
